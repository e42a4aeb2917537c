"""The options that the page offers for an uncertain arc or tag."""

from typing import NamedTuple

from treebank.annotation.arc_features import Answers
from treebank.annotation.arc_model import ArcPosterior
from treebank.trees.analysis import Arc
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import Distribution

_MAX_OPTIONS = 7  # the keys 8 and 9 take whole trees
_MIN_OPTION_PROBABILITY = 0.002


class Question(NamedTuple):
    """A multiple-choice question about the arc of one word."""

    word: int
    options: list[Arc]  # the current arc first; the correct arc may be absent
    phrase: list[int]  # the ids of the contiguous phrase that `word` heads


def list_tag_options(current_value: str, distribution: Distribution) -> Distribution:
    """Return `current_value` and then the most probable values of `distribution`."""
    ranked = sorted(distribution, key=distribution.__getitem__, reverse=True)
    values = [current_value, *(value for value in ranked if distribution[value] >= _MIN_OPTION_PROBABILITY)]
    return {value: distribution.get(value, 0.0) for value in list(dict.fromkeys(values))[:_MAX_OPTIONS]}


def list_arc_options(word: int, posterior: ArcPosterior, answers: Answers) -> list[Arc]:
    """Return the current arc of `word`, then its most probable arcs that are consistent with `answers`."""
    current_arc = posterior.tree[word - 1]
    alternatives = [
        arc
        for arc in posterior.arcs_by_word.get(word, ())
        if arc != current_arc
        and posterior.arcs[arc] >= _MIN_OPTION_PROBABILITY
        and not find_conflicting_answers(arc, answers)
    ]
    return [current_arc, *sorted(alternatives, key=posterior.arcs.__getitem__, reverse=True)][:_MAX_OPTIONS]


def build_question(word: int, sentence: Sentence, posterior: ArcPosterior, answers: Answers) -> Question:
    """Return the question about the arc of `word`."""
    options, current_arc = list_arc_options(word, posterior, answers), posterior.tree[word - 1]
    # Exclude each candidate head's subtree from the phrase.
    descendants = set(sentence.list_subtree(word))
    for head in descendants & {option.head for option in options}:
        descendants -= set(sentence.list_subtree(head))
    first = last = word
    while current_arc.head and first - 1 in descendants:
        first -= 1
    while current_arc.head and last + 1 in descendants:
        last += 1
    while first < word and sentence.words[first - 1].deprel == "punct":
        first += 1
    while last > word and sentence.words[last - 1].deprel == "punct":
        last -= 1
    return Question(word, options, list(range(first, last + 1)))


def find_conflicting_answers(arc: Arc, answers: Answers) -> list[int]:
    """Return the words whose answers would form a cycle or a second root together with `arc`."""
    if arc.head == 0:
        return [word for word, answer in answers.items() if answer.head == 0 and word != arc.word]
    ancestor = arc.head
    while ancestor in answers and ancestor != arc.word:
        ancestor = answers[ancestor].head
    return [arc.head] if ancestor == arc.word else []

"""A simulated reviewer, who corrects the lemmas at the top of the lexicon before the queue is opened."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from treebank.annotation.lexicon_rules import LexiconRule
from treebank.operations.lexicon.counts import Entry, compute_word_risk
from treebank.operations.lexicon.entries import build_correction
from treebank.selection.metrics import ParseOutcome
from treebank.trees.sentence import BLANK

_DECISION_ACTIONS = 3  # select the cell, type the lemma, and apply the preview
_MIN_EXPECTED_ERRORS = 1.0  # of an entry that is read


class SimulatedLexicon(NamedTuple):
    """The decisions of the simulated reviewer, and their cost."""

    rules: list[LexiconRule]
    entries_read: int
    action_count: int


def simulate_lexicon(outcomes: Sequence[ParseOutcome]) -> SimulatedLexicon:
    """Read each entry that is frequent enough to repay a decision and is expected to have an error.

    Its lemma is corrected if gold has one other lemma for all its occurrences.
    """
    risks, gold_lemmas = defaultdict[Entry, list[float]](list), defaultdict[Entry, Counter[str]](Counter)
    for outcome in outcomes:
        words = zip(
            outcome.parse.sentence.words, outcome.parse.tag_candidates, outcome.gold.words, strict=False
        )
        for word, candidates, gold_word in words:
            entry = Entry(word.form, word.lemma, word.upos, word.feats)
            risks[entry].append(compute_word_risk(word, candidates))
            gold_lemmas[entry][gold_word.lemma] += 1
    read = [
        entry
        for entry, values in risks.items()
        if len(values) >= _DECISION_ACTIONS and sum(values) >= _MIN_EXPECTED_ERRORS
    ]
    rules = [
        build_correction(entry, {"lemma": lemma})
        for entry in read
        for lemma in gold_lemmas[entry]
        if len(gold_lemmas[entry]) == 1 and lemma not in (entry.lemma, BLANK)
    ]
    return SimulatedLexicon(rules, len(read), _DECISION_ACTIONS * len(rules))

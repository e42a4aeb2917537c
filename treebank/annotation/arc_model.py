"""The posterior over each word's arc, given the parsers' analyses and the annotator's answers.

The parsers are arc-factored, so under their scores an answer says little about other words. Here each
word's candidate arcs and a "none of these" outcome compete in a log-linear model. Its features also
depend on the answers and on the other words' arc probabilities (mean-field inference). The best tree
is then decoded again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from more_itertools import map_reduce

from treebank.annotation.arc_features import Answers, ArcFeatures
from treebank.annotation.log_linear import Features, Weights, compute_probabilities, compute_scores
from treebank.trees.analysis import Arc, build_arc_matrix, get_required_head
from treebank.trees.decoding import Matrix, decode_best_tree
from treebank.trees.sentence import BLANK, UNSPECIFIED, Word

_MEAN_FIELD_ITERATIONS = 3
_ANSWER_SCORE = 1e4  # exceeds the total score of all other arcs
_PROVIDED_SCORE = _ANSWER_SCORE / 4  # yields only to an answer that contradicts it


@dataclass
class ArcPosterior:
    """A tree, and the probability of each candidate arc."""

    tree: list[Arc]
    arcs: dict[Arc, float]  # a word's remaining probability mass belongs to its unlisted arcs

    @cached_property
    def arcs_by_word(self) -> dict[int, list[Arc]]:
        """The candidate arcs of each word."""
        return map_reduce(self.arcs, attrgetter("word"))


def run_mean_field(arc_features: ArcFeatures, weights: Weights) -> tuple[Matrix, Features]:
    """Return the probability of each row of `arc_features`, and the feature values that produced it."""
    unary_features = arc_features.compute_unary_features()
    unary_scores = compute_scores(unary_features, weights)
    probabilities = updated = compute_probabilities(unary_scores, arc_features.words)
    for _ in range(_MEAN_FIELD_ITERATIONS):
        probabilities = (probabilities + updated) / 2  # damping prevents oscillation
        features = arc_features.compute_pairwise_features(probabilities)
        updated = compute_probabilities(unary_scores + compute_scores(features, weights), arc_features.words)
    return updated, unary_features | features


def decode_tree(
    initial_tree: Sequence[Arc], arcs: dict[Arc, float], answers: Answers, provided: Sequence[Word] = ()
) -> list[Arc]:
    """Return the tree with the most expected correct arcs. It uses arcs outside `arcs` only where
    necessary, and has the `provided` heads and relations unless `answers` contradict them.
    """
    scores, deprels = build_arc_matrix(arcs, len(initial_tree), missing_score=-1.0)
    for word_id, provided_word in enumerate(provided, 1):
        if word_id in answers:
            continue
        if (required_head := get_required_head(provided_word)) is not None:
            scores[word_id, required_head] = _PROVIDED_SCORE
        elif provided_word.deprel != BLANK:
            scores[word_id, 0] = -_PROVIDED_SCORE
            deprels.update(((word_id, head), provided_word.deprel) for head in range(1, len(scores)))
    for word, head, _ in answers.values():
        scores[word, head] = _ANSWER_SCORE
    root_relation = next(arc.deprel for arc in initial_tree if arc.head == 0)
    return [
        Arc(word, head, deprels.get((word, head), UNSPECIFIED if head else root_relation))
        for word, head in enumerate(decode_best_tree(scores), 1)
    ]

"""A parser's analysis of a sentence, and the combination of several analyses into an ensemble tree."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from treebank.trees.decoding import Matrix, compute_arc_marginals, compute_tree_margin, decode_best_tree
from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.trees.tag_candidates import TagCandidates

ROOT_RELATION = "root"
_MIN_ARC_PROBABILITY = 0.003  # for an arc outside the best tree to be retained
_MIN_PSEUDO_LABEL_WEIGHT = 0.02


class Arc(NamedTuple):
    """A labelled arc. `word` is the dependent's 1-based id, and `head` is 0 for the root."""

    word: int
    head: int
    deprel: str


@dataclass(slots=True)
class Analysis:
    """A best tree with the marginal probabilities of its arcs and of the likely alternatives."""

    heads: list[int]
    deprels: list[str]
    arcs: dict[Arc, float]  # the marginal probability of each retained arc, including the tree's
    entropy: float | None = None  # of the distribution over labelled trees, in nats
    margin: float | None = None  # log ratio of the probabilities of the two best labelled trees
    unconditioned: "Analysis | None" = None  # the parser's output without the provided cells; not stored

    @classmethod
    def from_columns(
        cls,
        tree_size: int,
        words: list[int],
        heads: list[int],
        deprels: list[str],
        probabilities: list[float],
    ) -> "Analysis":
        """Build an analysis from four parallel lists whose first `tree_size` entries are the tree."""
        arcs = dict(zip(map(Arc, words, heads, deprels), probabilities, strict=True))
        return cls(heads[:tree_size], deprels[:tree_size], arcs)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Analysis":
        """Build an analysis from the stored format that `to_dict` returns."""
        return cls.from_columns(
            stored["tree_size"], stored["words"], stored["heads"], stored["deprels"], stored["probabilities"]
        )

    @classmethod
    def from_sentence(cls, sentence: Sentence) -> "Analysis":
        """Return the tree of `sentence` with probability 1 on every arc."""
        analysis = cls(sentence.heads, sentence.deprels, {})
        analysis.arcs = dict.fromkeys(analysis.tree, 1.0)
        return analysis

    def to_dict(self) -> dict[str, Any]:
        """Return the stored format: four parallel lists whose first `tree_size` entries are the tree."""
        arcs = list(dict.fromkeys([*self.tree, *self.arcs]))
        words, heads, deprels = map(list, zip(*arcs, strict=True))
        return {
            "tree_size": len(self.heads),
            "words": words,
            "heads": heads,
            "deprels": deprels,
            "probabilities": [round(self.arcs[arc], 6) for arc in arcs],
        }

    @property
    def tree(self) -> list[Arc]:
        """The arcs of the best tree, in word order."""
        return [Arc(word, *arc) for word, arc in enumerate(zip(self.heads, self.deprels, strict=True), 1)]

    @property
    def word_confidences(self) -> list[float]:
        """The probability of each word's arc in the best tree."""
        return [self.arcs[arc] for arc in self.tree]

    @property
    def confidence(self) -> float:
        """The probability of the full tree, assuming that its arcs are independent."""
        return math.prod(self.word_confidences)

    @property
    def negative_log_likelihood(self) -> float:
        """The negative log-likelihood of the tree, which approximates the expected number of wrong arcs."""
        return -sum(math.log(max(confidence, 1e-6)) for confidence in self.word_confidences)


class SoftTree(NamedTuple):
    """Weighted arcs as a training target. A word may have several arcs, or none."""

    forms: list[str]
    arcs: list[Arc]
    weights: list[float]

    @classmethod
    def from_arcs(cls, forms: list[str], arcs: list[Arc]) -> "SoftTree":
        """Return `arcs` as a hard target, each with weight 1."""
        return cls(forms, arcs, [1.0] * len(arcs))

    @classmethod
    def from_analyses(cls, forms: list[str], analyses: Sequence[Analysis]) -> "SoftTree":
        """Return pseudo-labels from the mean arc probabilities of `analyses`.

        The means are squared and renormalized, so that self-training does not flatten a parser's
        distribution.
        """
        odds = {arc: mean**2 for arc, mean in _average_probabilities(analyses).items() if mean}
        totals: defaultdict[int, float] = defaultdict(float)
        for arc, arc_odds in odds.items():
            totals[arc.word] += arc_odds
        weights = {arc: arc_odds / totals[arc.word] for arc, arc_odds in odds.items()}
        arcs = [arc for arc, weight in weights.items() if weight > _MIN_PSEUDO_LABEL_WEIGHT]
        return cls(forms, arcs, [round(weights[arc], 3) for arc in arcs])


@dataclass(slots=True)
class Parse:
    """The output of the ensemble for one sentence."""

    sentence: Sentence  # with tags, lemmas and the ensemble's tree
    analyses: dict[str, Analysis]  # by parser name
    ensemble: Analysis
    parser_output: bytes | None = None  # the top-ranked HPSG readings, serialized
    # By column (upos, xpos, feats, lemma), each word's probability of being correct. Empty for older models.
    tag_confidences: dict[str, list[float]] = field(default_factory=dict)
    tag_candidates: list[TagCandidates] = field(default_factory=list)  # by word; empty for older models
    scheme_errors: list[str] = field(default_factory=list)  # the violations of the annotation scheme

    @property
    def agreed(self) -> bool:
        """Whether all parsers predict the same labelled tree."""
        return analyses_agree(list(self.analyses.values()))


def list_arcs(sentence: Sentence) -> list[Arc]:
    """Return the arc of each word of `sentence`."""
    return list(map(Arc, range(1, len(sentence.words) + 1), sentence.heads, sentence.deprels))


def replace_arcs(sentence: Sentence, arcs: Sequence[Arc]) -> Sentence:
    """Return a copy of `sentence` with the tree `arcs`."""
    return sentence.with_tree([arc.head for arc in arcs], [arc.deprel for arc in arcs])


def get_required_head(provided: Word) -> int | None:
    """Return the head that a word's `provided` cells require, or None. The relation `root` implies 0."""
    return 0 if provided.head is None and provided.deprel == ROOT_RELATION else provided.head


def allows_arc(provided: Word, arc: Arc) -> bool:
    """Return whether `arc` is consistent with the `provided` cells of its dependent."""
    return get_required_head(provided) in (None, arc.head) and provided.deprel in (BLANK, arc.deprel)


def mask_other_heads(scores: Matrix, provided: Sequence[Word]) -> None:
    """Set the score of each arc that contradicts a required head to -inf, in place."""
    for word_id, word in enumerate(provided, 1):
        if (head := get_required_head(word)) is not None:
            scores[word_id] = -np.inf
            scores[word_id, head] = 0.0


def decode_scores(
    arc_scores: Matrix,
    label_logits: Matrix,
    relations: Sequence[str],
    baselines: bool = False,
    provided: Sequence[Word] = (),
) -> Analysis:
    """Decode a graph parser's scores for a sentence of n words.

    `arc_scores` is `[n + 1, n + 1]`, indexed `[dependent, head]` with the root at 0. `label_logits` is
    `[n + 1, n + 1, len(relations)]`. With `baselines`, also compute `entropy` and `margin`, which cost
    more than the rest. The tree and the probabilities are conditioned on the heads in `provided`, and on
    those of its relations that are in `relations`.
    """
    label_indexes_by_word = {
        word_id: relations.index(word.deprel)
        for word_id, word in enumerate(provided, 1)
        if word.deprel in relations
    }
    unconditioned = decode_scores(arc_scores, label_logits, relations) if provided else None
    if provided:
        arc_scores = arc_scores.astype(np.float64)
        for word_id, label_index in label_indexes_by_word.items():
            by_head = _compute_label_probabilities(
                label_logits[word_id], np.arange(len(arc_scores)), relations
            )
            arc_scores[word_id] += np.log(by_head[:, label_index] + 1e-300)
        mask_other_heads(arc_scores, provided)
    head_probabilities, entropy = compute_arc_marginals(arc_scores)
    heads = decode_best_tree(arc_scores)
    is_candidate = head_probabilities >= _MIN_ARC_PROBABILITY
    is_candidate[np.arange(1, len(arc_scores)), heads] = True
    words, candidate_heads = np.nonzero(is_candidate)
    label_probabilities = _compute_label_probabilities(
        label_logits[words, candidate_heads], candidate_heads, relations
    )
    for word_id, label_index in label_indexes_by_word.items():
        label_probabilities[words == word_id] = np.arange(len(relations)) == label_index
    joint = head_probabilities[words, candidate_heads, None] * label_probabilities
    tree_rows = np.flatnonzero(candidate_heads == np.array(heads)[words - 1])
    label_indexes = label_probabilities[tree_rows].argmax(axis=1)
    is_retained = joint >= _MIN_ARC_PROBABILITY
    is_retained[tree_rows, label_indexes] = True
    analysis = Analysis(
        heads,
        [relations[index] for index in label_indexes],
        {
            Arc(int(words[row]), int(candidate_heads[row]), relations[column]): float(joint[row, column])
            for row, column in zip(*np.nonzero(is_retained), strict=True)
        },
        unconditioned=unconditioned,
    )
    if baselines:
        analysis.entropy = entropy - float((joint * np.log(label_probabilities + 1e-300)).sum())
        analysis.margin = _compute_labelled_margin(arc_scores, label_logits, relations)
    return analysis


def combine_analyses(analyses: Sequence[Analysis]) -> Analysis:
    """Return the tree that maximizes the expected number of correct arcs under the mean probabilities."""
    mean, first = _average_probabilities(analyses), analyses[0]
    if analyses_agree(analyses):
        return Analysis(first.heads, first.deprels, mean)
    scores, deprels = build_arc_matrix(mean, len(first.heads), missing_score=-np.inf)
    heads = decode_best_tree(scores)
    return Analysis(heads, [deprels[arc] for arc in enumerate(heads, 1)], mean)


def build_arc_matrix(
    arcs: Mapping[Arc, float], word_count: int, missing_score: float
) -> tuple[Matrix, dict[tuple[int, int], str]]:
    """Return the probability and the relation of the best labelled arc for each dependent and head.

    The matrix is `[word_count + 1, word_count + 1]`, indexed `[dependent, head]`, and holds
    `missing_score` where `arcs` has no arc. The relations are keyed by `(dependent, head)`.
    """
    scores = np.full((word_count + 1, word_count + 1), missing_score)
    deprels = {}
    for (word, head, deprel), probability in arcs.items():
        if probability > scores[word, head]:
            scores[word, head], deprels[word, head] = probability, deprel
    return scores, deprels


def analyses_agree(analyses: Sequence[Analysis]) -> bool:
    """Return whether all analyses give every word the same HEAD and the same full DEPREL."""
    first, *others = analyses
    return all((other.heads, other.deprels) == (first.heads, first.deprels) for other in others)


def _average_probabilities(analyses: Sequence[Analysis]) -> dict[Arc, float]:
    mean: defaultdict[Arc, float] = defaultdict(float)
    for analysis in analyses:
        for arc, probability in analysis.arcs.items():
            mean[arc] += probability / len(analyses)
    return dict(mean)


def _compute_label_probabilities(logits: Matrix, heads: np.ndarray, relations: Sequence[str]) -> Matrix:
    """Return the softmax of `logits`, `[arcs, relations]`, with `root` allowed if and only if the head is
    0.
    """
    logits = logits.astype(np.float64)
    if ROOT_RELATION in relations and len(relations) > 1:
        is_root = np.array([relation == ROOT_RELATION for relation in relations])
        logits = np.where((heads == 0)[:, None] == is_root, logits, -np.inf)
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _compute_labelled_margin(arc_scores: Matrix, label_logits: Matrix, relations: Sequence[str]) -> float:
    """Return the margin over the second-best labelled tree, which differs in one label or in its heads."""
    heads = np.arange(len(arc_scores))
    top_two = np.stack(
        [np.sort(_compute_label_probabilities(row, heads, relations))[:, -2:] for row in label_logits]
    )
    top_two = np.log(top_two + 1e-300)
    scores = arc_scores + top_two[..., -1]
    tree = decode_best_tree(scores)
    label_margin = np.ptp(top_two[heads[1:], tree], axis=-1).min()
    return compute_tree_margin(scores, tree, max_margin=float(label_margin))

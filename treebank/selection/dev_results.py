"""A model's results on dev for one kind of input, and the thresholds that follow from them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from treebank.selection.length_buckets import LENGTH_BUCKETS, Thresholds
from treebank.selection.logistic import Prior, compute_logits, compute_sigmoid, fit_coefficients
from treebank.selection.rule import TREE_ERROR, Confidence, SelectionRule
from treebank.selection.scored_trees import ScoredTrees

# The margin is that of a one-sided 90% interval.
_SIGNIFICANCE_LEVEL = 0.1
_Z_ONE_SIDED_90 = 1.28
_DEV_WORDS_PER_PSEUDO_TREE = 80
_MAX_PSEUDO_TREES = 200
_RECALIBRATION_PRIORS = (Prior(0, 0.5), Prior(1, 0.15))  # the intercept and the slope


@dataclass(frozen=True, eq=False)
class DevResults:
    """The dev trees that a threshold could accept: agreed, valid and without a disputed boundary."""

    trees: ScoredTrees = field(default_factory=lambda: ScoredTrees.from_rows([]))
    # These cover all of dev. A calibration of format 1 has none of them, and no errors in tag columns.
    sentence_counts: Mapping[str, int] = field(default_factory=dict)  # by length bucket name
    word_count: int = 0
    disputed_count: int = 0  # valid agreed trees with a disputed boundary

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "DevResults":
        """Build the results from the stored format that `to_dict` returns."""
        return cls(
            ScoredTrees.from_dict(stored["trees"]), stored["sentences"], stored["words"], stored["disputed"]
        )

    @classmethod
    def from_format_1(cls, stored: Mapping[str, Any]) -> "DevResults":
        """Build the results from `(confidence, is_correct)` pairs by length bucket name."""
        rows = (
            [
                (bucket.min_words, Confidence(confidence), 0 if is_correct else TREE_ERROR)
                for confidence, is_correct in stored[bucket.name]
            ]
            for bucket in LENGTH_BUCKETS
        )
        return cls(ScoredTrees.from_rows(chain(*rows)))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored format."""
        return {
            "trees": self.trees.to_dict(),
            "sentences": self.sentence_counts,
            "words": self.word_count,
            "disputed": self.disputed_count,
        }

    @property
    def is_empty(self) -> bool:
        """Whether nothing was measured, as when dev is in a related language."""
        return not (self.word_count or len(self.trees))

    @property
    def has_column_errors(self) -> bool:
        """Whether the tag columns of the dev trees were compared with gold."""
        return self.word_count > 0

    @property
    def pseudo_count(self) -> float:
        """The number of observed trees that the calibrated confidences count as.

        They are fitted on all dev words, so they inform about a bucket beyond its own accepted trees.
        """
        return min(self.word_count / _DEV_WORDS_PER_PSEUDO_TREE, _MAX_PSEUDO_TREES)

    def compute_thresholds(self, rule: SelectionRule) -> Thresholds:
        """Return the lowest score in each bucket at which the precision meets `rule`.

        That must hold for the observed precision, and for the lower bound that includes the pseudo-count.
        """
        thresholds = dict.fromkeys(LENGTH_BUCKETS, math.inf if rule.min_precision else 0.0)
        if rule.min_precision == 0 or (rule.columns and not self.has_column_errors):
            return thresholds
        scores, is_correct = self.trees.compute_scores(rule.columns), self.trees.find_correct(rule.columns)
        probabilities = self._recalibrate_scores(rule.columns)
        for bucket in LENGTH_BUCKETS:
            indices = np.flatnonzero(self.trees.find_in_bucket(bucket) & (scores > 0))
            ranked = indices[np.argsort(-scores[indices])]
            counts = np.arange(1, len(ranked) + 1)
            totals = counts + self.pseudo_count
            successes = (
                is_correct[ranked].cumsum() + self.pseudo_count * probabilities[ranked].cumsum() / counts
            )
            qualifies = (
                (np.diff(scores[ranked], append=0) < 0)  # a threshold cannot separate equal scores
                & (100 * is_correct[ranked].cumsum() >= rule.min_precision * counts)
                & (totals >= compute_min_sample_size(rule.min_precision))
                & (100 * _compute_lower_bounds(successes, totals) >= rule.min_precision)
            )
            if qualifies.any():
                thresholds[bucket] = float(scores[ranked[qualifies][-1]])
        return thresholds

    def estimate_precision(self, is_selected: np.ndarray, columns: Collection[str]) -> float:
        """Return the expected fraction of correct trees among new ones like those in the non-empty mask."""
        prior_mean = self._recalibrate_scores(columns)[is_selected].mean()
        successes = self.trees.find_correct(columns)[is_selected].sum() + self.pseudo_count * prior_mean
        return float((successes + 0.5) / (is_selected.sum() + self.pseudo_count + 1))

    def count_accepted(self, rule: SelectionRule) -> tuple[int, int]:
        """Return the number of dev trees that `rule` accepts, and the number of those that are correct."""
        is_accepted = self.trees.find_accepted(self.compute_thresholds(rule), rule.columns)
        return int(is_accepted.sum()), int(self.trees.find_correct(rule.columns)[is_accepted].sum())

    def _recalibrate_scores(self, columns: Collection[str]) -> np.ndarray:
        """Return each tree's probability after Platt scaling.

        A score needs it if it multiplies dependent columns, or if its model was fitted on an earlier dev set.
        """
        scores = self.trees.compute_scores(columns)
        matrix = np.stack([np.ones(len(scores)), compute_logits(scores)], axis=1)
        labels = self.trees.find_correct(columns)
        return compute_sigmoid(
            matrix @ fit_coefficients(matrix[scores > 0], labels[scores > 0], _RECALIBRATION_PRIORS)
        )


def compute_min_sample_size(min_precision: float) -> float:
    """Return the sample size below which even an error-free sample cannot establish `min_precision`.

    The Wilson approximation alone is too permissive for such small samples.
    """
    return (
        math.ceil(math.log(_SIGNIFICANCE_LEVEL) / (math.log(min_precision) - math.log(100)))
        if min_precision < 99.9999
        else math.inf
    )


def _compute_lower_bounds(successes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the lower end of each one-sided Wilson interval, as a fraction. Counts may be fractional."""
    z = _Z_ONE_SIDED_90
    half_widths = z * np.sqrt(np.maximum(successes * (totals - successes), 0) / totals + z * z / 4)
    return (successes + z * z / 2 - half_widths) / (totals + z * z)

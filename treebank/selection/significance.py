"""Test whether one model is significantly worse than another on the same dev sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treebank.selection.dev_results import DevResults
from treebank.selection.layers import get_layer_label
from treebank.selection.rule import TREE_ERROR, Confidence, SelectionRule
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.sentence_scores import SentenceScore

_RESAMPLE_COUNT = 200
_Z_ONE_SIDED_95 = 1.645
MAX_LAS_MARGIN = 1.0  # points; caps the loss that a small dev set would tolerate
_METRIC_LABELS = {
    "las": "LAS",
    "coverage": "coverage on gold tokens",
    "precision": "precision on gold tokens",
}


class MetricDifference(NamedTuple):
    """One metric of two models, in percent. The field names are stored as JSON keys."""

    before: float
    after: float
    noise: float  # the one-sided bootstrap margin: 95% for each metric, or for all layers together


def compare_scores(
    before: Sequence[SentenceScore],
    after: Sequence[SentenceScore],
    min_precision: float,
    max_las_margin: float = MAX_LAS_MARGIN,
) -> dict[str, MetricDifference]:
    """Return the differences by metric, with margins from a paired bootstrap over sentences.

    Thresholds are refitted in each resample. Precision is compared only if `min_precision` is 0:
    thresholds otherwise maintain it, and without them parsers that merely learn to agree would appear
    better.
    """
    samples = np.random.default_rng(0).integers(len(before), size=(_RESAMPLE_COUNT, len(before)))
    old, new = (_BootstrapMetrics(scores, min_precision) for scores in (before, after))
    standard_errors = np.std(
        [new.evaluate_sample(sample) - old.evaluate_sample(sample) for sample in samples], axis=0
    )
    differences = {
        name: MetricDifference(
            float(old_value),
            float(new_value),
            min(_Z_ONE_SIDED_95 * float(standard_error), max_las_margin if name == "las" else 100),
        )
        for name, old_value, new_value, standard_error in zip(
            _METRIC_LABELS, old.observed, new.observed, standard_errors, strict=True
        )
    }
    if min_precision:
        del differences["precision"]
    return differences


def check_no_regression(differences: dict[str, MetricDifference], las_deficit: float) -> tuple[bool, str]:
    """Return whether no metric is worse by more than its margin, and a summary of the deciding metrics.

    `las_deficit` is the LAS lost in earlier promotions. It is counted so that small losses cannot
    accumulate.
    """
    deficits = {"las": las_deficit}
    regressed = [
        name
        for name, difference in differences.items()
        if difference.after < difference.before + deficits.get(name, 0) - difference.noise
    ]
    layers = [name for name in differences if get_layer_label(name)]
    reported = regressed or [name for name in differences if name not in layers]
    summaries = [
        "{} {after:.1f} against {before:.1f} (noise {noise:.1f})".format(
            get_layer_label(name) or _METRIC_LABELS[name], **differences[name]._asdict()
        )
        for name in reported
    ]
    if layers and not regressed:
        summaries.append("and no layer from raw text is worse beyond its margin")
    return not regressed, ", ".join(summaries)


class _BootstrapMetrics:
    """LAS, coverage and precision of one model, on the dev set and on resamples of it."""

    def __init__(self, scores: Sequence[SentenceScore], min_precision: float) -> None:
        self._min_precision = min_precision
        self._word_counts = np.array([score.word_count for score in scores])
        self._las = np.array([score.las for score in scores])
        self._trees = ScoredTrees.from_rows(
            (score.word_count, Confidence(score.confidence), 0 if score.is_correct else TREE_ERROR)
            for score in scores
        )
        self._is_candidate = np.array([score.is_candidate for score in scores])
        accepted = [score.is_correct for score in scores if score.is_accepted]
        self.observed = self._compute_metrics(np.arange(len(scores)), len(accepted), sum(accepted))

    def evaluate_sample(self, sample: np.ndarray) -> np.ndarray:
        trees = self._trees.select_rows(sample[self._is_candidate[sample]])
        results = DevResults(trees, word_count=int(self._word_counts[sample].sum()))
        return self._compute_metrics(sample, *results.count_accepted(SelectionRule(self._min_precision)))

    def _compute_metrics(self, sample: np.ndarray, accepted_count: int, correct_count: int) -> np.ndarray:
        las = np.average(self._las[sample], weights=self._word_counts[sample])
        return np.array(
            [las, 100 * accepted_count / len(sample), 100 * correct_count / max(accepted_count, 1)]
        )

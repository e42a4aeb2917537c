"""Estimate the precision of a corpus's accepted trees, from its audit or from dev."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from treebank.selection.corpus_calibration import OriginCalibration
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.statistics import compute_wilson_interval

_Z_ONE_SIDED_99 = 2.33
_MIN_DEDUCTION = 0.001


class AcceptedSample(NamedTuple):
    """The trees of one model in a random sample of a corpus's accepted trees."""

    model_id: int
    origin: OriginCalibration
    trees: ScoredTrees


class PrecisionEstimate(NamedTuple):
    """A precision with its 95% interval, in percent."""

    percent: float
    interval: tuple[float, float]
    deduction: float = 0.0  # the points by which `percent` is below the audit's own precision


def select_representative_audits(samples: Sequence[AcceptedSample], columns: Collection[str]) -> ScoredTrees:
    """Return the audited trees of the sampled models that reach their own model's current thresholds.

    The result is empty unless the models that have such audits accepted at least half of the sample.
    """
    if (evidence := samples[0].origin.evidence) is None:
        return ScoredTrees.from_rows([])
    masks = np.array(
        [
            np.equal(evidence.audit_model_ids, sample.model_id)
            & evidence.audits.find_accepted(sample.origin.thresholds, columns)
            for sample in samples
        ]
    )
    tree_counts = np.array([len(sample.trees) for sample in samples])
    is_representative = 0 < tree_counts.sum() <= 2 * tree_counts[masks.any(axis=1)].sum()
    return evidence.audits.select_rows(np.flatnonzero(masks.any(axis=0) & is_representative))


def estimate_from_audit(
    samples: Sequence[AcceptedSample], audits: ScoredTrees, columns: Collection[str]
) -> PrecisionEstimate:
    """Return the precision of `audits`, less any significant excess of their mean score over the sample's.

    Audits that were sampled under a higher threshold than the current one have such an excess.
    """
    audited = audits.compute_scores(columns)
    accepted = np.concatenate([sample.trees.compute_scores(columns) for sample in samples])
    # A score of 0 marks an uncertain segmentation, and is no probability.
    excess = _compute_significant_excess(audited[audited > 0], accepted[accepted > 0])
    fraction = float(audits.find_correct(columns).mean())
    deduction = min(excess, fraction)
    return _build_estimate(fraction - deduction, len(audits), 100 * deduction)


def estimate_from_dev(
    samples: Sequence[AcceptedSample], columns: Collection[str]
) -> PrecisionEstimate | None:
    """Return the dev precision of each model and length bucket, weighted by its share of the sample.

    Return None if no dev tree is accepted in any of those.
    """
    weights, fractions, dev_counts = [], [], []
    for _, origin, trees in samples:
        dev_trees = origin.calibration.get_results(origin.input_kind).trees
        is_accepted = dev_trees.find_accepted(origin.dev_thresholds, columns)
        for bucket in LENGTH_BUCKETS:
            correctness = dev_trees.find_correct(columns)[is_accepted & dev_trees.find_in_bucket(bucket)]
            if len(correctness) and (tree_count := int(trees.find_in_bucket(bucket).sum())):
                weights.append(tree_count)
                fractions.append(correctness.mean())
                dev_counts.append(len(correctness))
    if not weights:
        return None
    # The models share one dev set, so their counts are averaged and not added.
    effective_count = 1 / np.average(1 / np.array(dev_counts), weights=weights)
    return _build_estimate(float(np.average(fractions, weights=weights)), float(effective_count))


def _compute_significant_excess(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean of `first` less that of `second`, or 0 unless it is significantly positive."""
    if not (len(first) and len(second)):
        return 0.0
    excess = float(first.mean() - second.mean())
    standard_error = np.concatenate([first, second]).std() * math.sqrt(1 / len(first) + 1 / len(second))
    return excess if excess > max(_Z_ONE_SIDED_99 * standard_error, _MIN_DEDUCTION) else 0.0


def _build_estimate(fraction: float, count: float, deduction: float = 0.0) -> PrecisionEstimate:
    return PrecisionEstimate(100 * fraction, compute_wilson_interval(fraction * count, count), deduction)

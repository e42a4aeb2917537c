"""Adapt the thresholds from dev to one corpus, by its text, its confidences and its audit.

In a corpus, a tree is correct with probability `(1 - error_rate) * sigmoid(logit + shift)`, where `logit`
is its calibrated log-odds. `shift` models overconfidence, and `error_rate` models errors that no confidence
reveals, such as another annotation convention. Both are 0 on dev, and the audit updates their posterior.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from treebank.enums import InputKind
from treebank.selection.calibration import Calibration
from treebank.selection.dev_results import DevResults
from treebank.selection.length_buckets import LENGTH_BUCKETS, Thresholds
from treebank.selection.logistic import compute_logits, compute_sigmoid
from treebank.selection.rule import SelectionRule
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.text_profile import compute_text_distance

_MAX_SIMILAR_DISTANCE = 0.025  # from the dev text; two splits of one treebank are within about 0.01

_SHIFTS, _ERROR_RATES = (
    grid.ravel() for grid in np.meshgrid(np.linspace(0, -3, 16), 0.6 * np.linspace(0, 1, 16) ** 2)
)
_SHIFT_SCALE = 0.8  # of the half-normal prior
_ERROR_RATE_SCALE = 0.04  # of the exponential prior
# The prior probability that a corpus is no worse than dev, by whether its text is unlike dev.
_NO_WORSE_PROBABILITY = {False: 0.97, True: 0.25}
_MIN_POSTERIOR_PROBABILITY = 0.9  # that the accepted trees meet the minimum precision
_OTHER_MODEL_AUDIT_WEIGHT = 0.5
_DEV_POPULATION_WEIGHT = 50  # in each bucket, the dev trees count as this many trees of the corpus
_ERROR_TOLERANCE = 1.05  # times the allowed errors, before a corpus leaves the threshold from dev
# Thresholds are coarse, so that one more audit result rarely moves any tree.
_CANDIDATE_THRESHOLDS = compute_sigmoid(np.arange(-4, 8, 0.2))
_CANDIDATE_OFFSETS = np.linspace(-4, 4, 41)


@dataclass(frozen=True, eq=False)
class CorpusEvidence:
    """What is known about one corpus. It does not depend on the rule, so it can be stored."""

    text_profile: Sequence[int]
    sample: ScoredTrees  # valid agreed trees from all parts of the corpus, accepted or not
    sample_ids: Sequence[int]  # their sentence ids
    audits: ScoredTrees
    audit_model_ids: Sequence[int]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "CorpusEvidence":
        """Build the evidence from the stored format that `to_dict` returns."""
        return cls(
            stored["text_profile"],
            ScoredTrees.from_dict(stored["sample"]),
            stored["sample_ids"],
            ScoredTrees.from_dict(stored["audits"]),
            stored["audit_model_ids"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the format that is stored in `corpus_calibrations.evidence`."""
        return {
            "text_profile": list(self.text_profile),
            "sample": self.sample.to_dict(),
            "sample_ids": list(self.sample_ids),
            "audits": self.audits.to_dict(),
            "audit_model_ids": list(self.audit_model_ids),
        }


class OriginCalibration(NamedTuple):
    """The thresholds of one model in one corpus, and what they were derived from."""

    thresholds: Thresholds
    dev_thresholds: Thresholds
    calibration: Calibration
    input_kind: InputKind
    evidence: CorpusEvidence | None
    is_unlike_dev: bool  # the text is further from the dev text than another split of dev would be

    @property
    def is_stricter(self) -> bool:
        """Whether the corpus has a higher threshold than dev gives."""
        return self.thresholds != self.dev_thresholds


def calibrate_origin(
    calibration: Calibration,
    model_id: int,
    rule: SelectionRule,
    input_kind: InputKind,
    evidence: CorpusEvidence | None,
) -> OriginCalibration:
    """Return the thresholds of model `model_id` in a corpus.

    They are never below those from dev, because annotators overlook errors in an audit.
    """
    results = calibration.get_results(input_kind)
    thresholds = dev_thresholds = results.compute_thresholds(rule)
    distance = compute_text_distance(evidence.text_profile, calibration.text_profile) if evidence else None
    is_unlike_dev = distance is not None and distance > _MAX_SIMILAR_DISTANCE
    if evidence and rule.min_precision:
        thresholds = _adapt_thresholds(dev_thresholds, results, model_id, rule, evidence, is_unlike_dev)
    return OriginCalibration(thresholds, dev_thresholds, calibration, input_kind, evidence, is_unlike_dev)


def _adapt_thresholds(
    dev_thresholds: Thresholds,
    results: DevResults,
    model_id: int,
    rule: SelectionRule,
    evidence: CorpusEvidence,
    is_unlike_dev: bool,
) -> Thresholds:
    thresholds = dict(dev_thresholds)
    is_accepted = results.trees.find_accepted(thresholds, rule.columns)
    masks = [is_accepted & results.trees.find_in_bucket(bucket) for bucket in LENGTH_BUCKETS]
    offsets = np.array([_fit_offset(results, mask, rule) for mask in masks])
    posterior = _compute_posterior(evidence, is_unlike_dev, model_id, rule, offsets)
    dev_scores, sample_scores = (
        trees.compute_scores(rule.columns) for trees in (results.trees, evidence.sample)
    )
    for bucket, mask, offset in zip(LENGTH_BUCKETS, masks, offsets, strict=True):
        if dev_count := int(mask.sum()):
            scores = sample_scores[
                evidence.sample.find_in_bucket(bucket) & (sample_scores >= thresholds[bucket])
            ]
            weights = np.repeat([1, _DEV_POPULATION_WEIGHT / dev_count], [len(scores), dev_count])
            thresholds[bucket] = _raise_threshold(
                thresholds[bucket], np.append(scores, dev_scores[mask]), weights, offset, posterior, rule
            )
    return thresholds


def _fit_offset(results: DevResults, is_accepted: np.ndarray, rule: SelectionRule) -> float:
    """Return the log-odds offset with which the accepted trees' scores average their precision on dev."""
    if not is_accepted.any():
        return 0.0
    logits = compute_logits(results.trees.compute_scores(rule.columns)[is_accepted])
    means = compute_sigmoid(logits + _CANDIDATE_OFFSETS[:, None]).mean(axis=1)
    return float(np.interp(results.estimate_precision(is_accepted, rule.columns), means, _CANDIDATE_OFFSETS))


def _compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return `[hypothesis, tree]` probabilities of being correct, for each shift and error rate."""
    return (1 - _ERROR_RATES[:, None]) * compute_sigmoid(logits + _SHIFTS[:, None])


def _compute_posterior(
    evidence: CorpusEvidence, is_unlike_dev: bool, model_id: int, rule: SelectionRule, offsets: np.ndarray
) -> np.ndarray:
    """Return the probability of each shift and error rate, given the audit."""
    prior = np.exp(-((_SHIFTS / _SHIFT_SCALE) ** 2) / 2 - _ERROR_RATES / _ERROR_RATE_SCALE)
    prior *= (1 - _NO_WORSE_PROBABILITY[is_unlike_dev]) / prior.sum()
    prior[0] += _NO_WORSE_PROBABILITY[is_unlike_dev]
    audits = evidence.audits
    scores = audits.compute_scores(rule.columns)
    probabilities = _compute_probabilities(compute_logits(scores) + offsets[audits.bucket_indices])
    likelihoods = np.where(audits.find_correct(rule.columns), probabilities, 1 - probabilities)
    weights = np.where(np.equal(evidence.audit_model_ids, model_id), 1, _OTHER_MODEL_AUDIT_WEIGHT) * (
        scores > 0
    )
    log_posterior = np.log(prior) + np.log(likelihoods) @ weights
    posterior = np.exp(log_posterior - log_posterior.max())
    return posterior / posterior.sum()


def _raise_threshold(
    dev_threshold: float,
    scores: np.ndarray,
    weights: np.ndarray,
    offset: float,
    posterior: np.ndarray,
    rule: SelectionRule,
) -> float:
    """Return the lowest threshold from `dev_threshold` up at which the trees probably meet `rule`."""
    candidates = np.append(dev_threshold, _CANDIDATE_THRESHOLDS[dev_threshold < _CANDIDATE_THRESHOLDS])
    accepted_weights = weights[:, None] * (scores[:, None] >= candidates)
    error_counts = (1 - _compute_probabilities(compute_logits(scores) + offset)) @ accepted_weights
    allowed_counts = (1 - rule.min_precision / 100) * accepted_weights.sum(axis=0)
    allowed_counts[0] *= _ERROR_TOLERANCE
    qualifies = posterior @ (error_counts < allowed_counts) >= _MIN_POSTERIOR_PROBABILITY
    return float(candidates[qualifies.argmax()]) if qualifies.any() else math.inf

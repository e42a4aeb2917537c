"""Fit a model's risk model on dev, and measure the effort of a review with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treebank.annotation.effort import EffortCurves
from treebank.annotation.label_statistics import LabelStatistics
from treebank.annotation.risk_fitting import fit_risk_model, measure_effort, sample_for_fitting
from treebank.annotation.risk_model import RiskModel
from treebank.enums import InputKind
from treebank.models.tagging.supervision import MASKED, blank_masked_cells
from treebank.selection.acceptance_report import TABLE_PRECISIONS
from treebank.selection.calibration import Calibration
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.metrics import ParseOutcome
from treebank.selection.rule import SelectionRule
from treebank.trees.sentence import BLANK, Sentence


class ReviewCalibration(NamedTuple):
    """The stored formats of a risk model and of its effort curves."""

    risk_model: dict[str, Any]
    effort: list[dict[str, Any]]  # for each of several minimum precisions; empty if it was not measured


def calibrate_review(
    outcomes: Sequence[ParseOutcome],
    train: Sequence[Sentence],
    calibration: Calibration,
    min_precision: float,
) -> ReviewCalibration:
    """Fit and measure a risk model on a sample of the dev `outcomes`, which may be empty."""
    indices = sample_for_fitting(
        [outcome.parse for outcome in outcomes], [outcome.gold for outcome in outcomes]
    )
    sample = [outcomes[index] for index in indices]
    model = fit_risk_model(
        [outcome.parse for outcome in sample],
        [outcome.gold for outcome in sample],
        RiskModel(statistics=LabelStatistics.from_sentences(map(_hide_unverified_words, train))),
    )
    counts = np.array([measure_effort(outcome.parse, outcome.gold, model) for outcome in sample])
    word_count, effort = sum(len(outcome.gold.words) for outcome in sample), []
    for precision in sorted({*TABLE_PRECISIONS, 100, min_precision}) if sample else ():
        thresholds = calibration.get_results(InputKind.TOKENS).compute_thresholds(SelectionRule(precision))
        is_queued = np.array(
            [
                not selection.is_valid_agreement
                or selection.confidence < thresholds[get_length_bucket(len(gold.words))]
                for gold, selection in ((outcome.gold, outcome.selection) for outcome in sample)
            ]
        )
        total = counts[is_queued].sum(axis=0) + counts[~is_queued, :, :1].sum(axis=0)
        effort.append(
            {"min_precision": precision, **EffortCurves(word_count, int(is_queued.sum()), total).to_dict()}
        )
    return ReviewCalibration(model.to_dict(), effort)


def _hide_unverified_words(sentence: Sentence) -> Sentence:
    """Return `sentence` without the UPOS of words whose features are masked, so that they are not counted."""
    words = [replace(word, upos=BLANK) if word.feats == MASKED else word for word in sentence.words]
    return blank_masked_cells(replace(sentence, words=words))

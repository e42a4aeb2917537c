"""Evaluate and calibrate a model on the dev set, and decide whether it replaces the active model."""

from typing import Any, NamedTuple

from sqlalchemy import exists, select

from treebank.enums import InputKind, ModelState
from treebank.operations.inference.parser import load_ensemble, unload_ensemble
from treebank.operations.training.datasets import Datasets, DevSource
from treebank.operations.training.dev_predictions import NO_PREDICTIONS, DevPredictions, predict_dev
from treebank.operations.training.review_calibration import calibrate_review
from treebank.project import Project
from treebank.selection.calibration import Calibration
from treebank.selection.confidence import DevParse
from treebank.selection.layer_comparison import compare_layers
from treebank.selection.metrics import ParseOutcome, tabulate_outcomes
from treebank.selection.selector import Selector, find_obstacle
from treebank.selection.sentence_scores import SentenceScore, SentenceScores, assign_sentence_ids
from treebank.selection.significance import (
    MAX_LAS_MARGIN,
    MetricDifference,
    check_no_regression,
    compare_scores,
)
from treebank.selection.ud_metrics import count_layer_matches
from treebank.storage.model_files import read_training_keys
from treebank.storage.tables.core import ModelRow, RevisionRow
from treebank.trees.sentence import compute_sentence_key

OUT_OF_FOLD_KEY = "out_of_fold"  # in `models.scores`: the sentence scores from a cross-validation

# A model is recalibrated only on a dev set that reaches one of these sizes.
_MIN_DEV_FRACTION = 0.9  # of the dev set that it was last calibrated on
_SUFFICIENT_DEV_SENTENCES = 300
_MIN_REPORTED_LAS_DEFICIT = 0.05


class DevEvaluation(NamedTuple):
    """A model's scores on the dev sentences that it was not trained on."""

    scores: SentenceScores
    columns: dict[str, Any]  # new values for the model's row; empty if it keeps the stored ones


class PromotionDecision(NamedTuple):
    """Whether a model qualifies for promotion, with the reason that is stored and shown."""

    qualifies: bool
    reason: str
    las_deficit: float = 0.0  # LAS points below the best earlier model, accumulated over promotions


def evaluate_predictions(
    predictions: DevPredictions,
    model: ModelRow,
    datasets: Datasets,
    min_precision: float,
    has_stored_trees: bool = False,
) -> DevEvaluation:
    """Score `predictions`, and calibrate `model` on them.

    `model` keeps an existing calibration if the sentences are too few, or unrepresentative of its
    input. If it `has_stored_trees`, it keeps its confidence model, and only its thresholds change.
    """
    dev, sentence_ids = predictions.gold, assign_sentence_ids(predictions.gold)
    dev_source = datasets.dev_source
    is_unrepresentative = dev_source in (DevSource.PRETRAINING, DevSource.THINNED)
    keeps_calibration = model.calibration and (
        is_unrepresentative
        or len(dev) < min(_MIN_DEV_FRACTION * model.scores["sentences"], _SUFFICIENT_DEV_SENTENCES)
    )
    prose = [item.sentence for item in predictions.parses.get(InputKind.TEXT, ())]
    layer_counts = count_layer_matches(dev, prose, sentence_ids) if prose else None
    if keeps_calibration:
        calibration = Calibration.from_dict(model.calibration)
    elif is_unrepresentative:
        calibration = Calibration()
    else:
        calibration = Calibration.fit(
            _collect_dev_parses(predictions, model.validity_level),
            Calibration.from_dict(model.calibration).model if has_stored_trees else None,
        )
    selector = Selector(model.validity_level, calibration, min_precision)
    outcomes = [
        ParseOutcome(gold, parse, selector.classify_parse(parse))
        for gold, parse in zip(dev, predictions.list_token_parses(), strict=True)
    ]
    columns = {}
    if not keeps_calibration:
        raw_text_scores = {"from_raw_text": layer_counts.compute_scores()} if layer_counts else {}
        origin = {"is_foreign": True} if dev_source == DevSource.PRETRAINING else {}
        columns = {
            "scores": tabulate_outcomes(outcomes) | raw_text_scores | origin,
            "calibration": calibration.to_dict(),
        }
        if model.state == ModelState.ACTIVE and model.scores.get("effort"):
            columns["scores"]["effort"] = model.scores["effort"]
        elif not any(sentence.parser_input for sentence in dev):
            columns["risk_model"], columns["scores"]["effort"] = calibrate_review(
                [] if is_unrepresentative else outcomes, datasets.train, calibration, min_precision
            )
    scores = dict(zip(sentence_ids, map(SentenceScore.from_outcome, outcomes), strict=True))
    return DevEvaluation(SentenceScores(scores, layer_counts), columns)


def _collect_dev_parses(predictions: DevPredictions, validity_level: int) -> dict[InputKind, list[DevParse]]:
    return {
        kind: [
            DevParse(
                item.parse, item.gold, item.gold_indices.start, not find_obstacle(item.parse, validity_level)
            )
            for item in items
            if item.parse
        ]
        for kind, items in predictions.parses.items()
    }


def evaluate_stored_model(
    project: Project, model: ModelRow, datasets: Datasets, min_precision: float
) -> DevEvaluation:
    """Evaluate the stored `model` on the dev sentences that it was not trained on.

    A cross-validated model also has its out-of-fold scores, of the sentences that it was trained on.
    """
    with project.sessions() as session:
        training_keys = read_training_keys(session, model)
        has_stored_trees = model.state == ModelState.ACTIVE or bool(
            session.scalar(select(exists().where(RevisionRow.model_id == model.id)))
        )
    unseen = [tree for tree in datasets.dev if compute_sentence_key(tree) not in training_keys]
    try:
        predictions = predict_dev(load_ensemble(project, model.id), unseen) if unseen else NO_PREDICTIONS
    finally:
        unload_ensemble()
    scores, columns = evaluate_predictions(predictions, model, datasets, min_precision, has_stored_trees)
    if OUT_OF_FOLD_KEY in model.scores:
        scores = scores.merge(SentenceScores.from_dict(model.scores[OUT_OF_FOLD_KEY]))
        if columns:
            columns["scores"][OUT_OF_FOLD_KEY] = model.scores[OUT_OF_FOLD_KEY]
    return DevEvaluation(scores, columns)


def compare_evaluations(
    before: DevEvaluation, after: DevEvaluation, min_precision: float, max_las_margin: float = MAX_LAS_MARGIN
) -> dict[str, MetricDifference]:
    """Return the difference in each metric on the dev sentences common to both. Empty if there are none."""
    common_ids = [sentence_id for sentence_id in after.scores.trees if sentence_id in before.scores.trees]
    if not common_ids:
        return {}
    old, new = ([side.scores.trees[sentence_id] for sentence_id in common_ids] for side in (before, after))
    layer_differences = compare_layers(before.scores.layer_counts, after.scores.layer_counts)
    return compare_scores(old, new, min_precision, max_las_margin) | layer_differences


def decide_promotion(
    project: Project,
    candidate: DevEvaluation,
    active_model: ModelRow | None,
    datasets: Datasets,
    min_precision: float,
    force: bool,
    default_reason: str,
    has_grown: bool = False,
) -> tuple[PromotionDecision, DevEvaluation | None]:
    """Decide whether `candidate` replaces `active_model`. Also return the active model's evaluation, if made.

    With `force`, or without an active model, the candidate qualifies unchecked, for `default_reason`.
    If a small treebank `has_grown` since `active_model`, only a significant loss rejects the candidate.
    """
    if active_model is None or force:
        return PromotionDecision(True, default_reason), None
    if datasets.dev_source == DevSource.PRETRAINING and _has_dev_results(active_model):
        reason = f"the project has no dev trees to compare it with model {active_model.id} on"
        return PromotionDecision(False, reason), None
    baseline = evaluate_stored_model(project, active_model, datasets, min_precision)
    return _compare_with_active(candidate, baseline, active_model, min_precision, has_grown), baseline


def _has_dev_results(model: ModelRow) -> bool:
    """Return whether `model` was calibrated on its own language, so other treebanks cannot measure it."""
    return not Calibration.from_dict(model.calibration).get_results(InputKind.TOKENS).is_empty


def _compare_with_active(
    candidate: DevEvaluation,
    baseline: DevEvaluation,
    active_model: ModelRow,
    min_precision: float,
    has_grown: bool,
) -> PromotionDecision:
    metric_differences = compare_evaluations(
        baseline, candidate, min_precision, 100 if has_grown else MAX_LAS_MARGIN
    )
    if not metric_differences:
        return PromotionDecision(
            False, f"no dev sentence is new to both it and model {active_model.id}, to compare them on"
        )
    qualifies, metrics_text = check_no_regression(metric_differences, active_model.shortfall)
    comparison = "no worse" if qualifies else "worse"
    deficit_note = ""
    if active_model.shortfall >= _MIN_REPORTED_LAS_DEFICIT:
        deficit_note = f", which is {active_model.shortfall:.1f} LAS below the best before it"
    las_deficit = max(
        active_model.shortfall + metric_differences["las"].before - metric_differences["las"].after, 0
    )
    return PromotionDecision(
        qualifies,
        f"{comparison} on dev than model {active_model.id}{deficit_note}: {metrics_text}",
        0 if has_grown else las_deficit,  # a loss on a few sentences is mostly noise
    )

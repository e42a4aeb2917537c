"""The model registry: list, compare, promote, roll back and prune the stored models."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, exists, func, select, update
from sqlalchemy.orm import Session

from treebank.enums import ModelState
from treebank.errors import ConflictError, TreebankError
from treebank.operations.inference.parser import require_active_model
from treebank.operations.jobs.leases import retry_failed_batches
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.pipeline.retry_job import schedule_unparsable
from treebank.operations.revisions.state_changes import enforce_thresholds
from treebank.operations.revisions.thresholds import get_rule, lock_rule
from treebank.operations.training.datasets import load_datasets
from treebank.operations.training.model_summary import describe_model
from treebank.operations.training.validation import (
    DevEvaluation,
    PromotionDecision,
    compare_evaluations,
    decide_promotion,
    evaluate_stored_model,
)
from treebank.project import Project
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import MODEL_LOCK, drop_model_files, get_active_model, read_model_sizes
from treebank.storage.tables.core import ModelFileRow, ModelRow, RevisionRow

_RETAINED_REJECTED_MODELS = 2
_HAS_FILES = exists().where(ModelFileRow.model_id == ModelRow.id)


def list_models(session: Session) -> list[dict[str, Any]]:
    """Return the summary and the stored size of every model, newest first."""
    rule, sizes = get_rule(session), read_model_sizes(session)
    models = session.scalars(select(ModelRow).order_by(ModelRow.id.desc()))
    return [{**describe_model(model, *rule), "bytes": sizes.get(model.id, 0)} for model in models]


def require_stored_model(session: Session, model_id: int) -> ModelRow:
    """Return model `model_id`. Raise a `TreebankError` if it does not exist or its files are pruned."""
    row = session.execute(select(ModelRow, _HAS_FILES).where(ModelRow.id == model_id)).first()
    if row is None:
        raise TreebankError(f"There is no model {model_id}. `treebank models` lists them.")
    if not row[1]:
        raise TreebankError(f"Model {model_id} has been pruned: only its record is left.")
    return row[0]


def compare_models(project: Project, first_id: int, second_id: int) -> dict[str, Any]:
    """Evaluate two stored models on the current dev set, and return their summaries and differences."""
    with project.sessions() as session:
        models = [require_stored_model(session, model_id) for model_id in (first_id, second_id)]
        datasets, rule = load_datasets(session, datetime.now(UTC)), get_rule(session)
    first, second = (evaluate_stored_model(project, model, datasets, rule.min_precision) for model in models)
    if not (metric_differences := compare_evaluations(first, second, rule.min_precision)):
        raise TreebankError(
            "There are no dev sentences that are new to both. Import some with `--split dev`."
        )
    return {
        "models": [describe_model(model, *rule) for model in models],
        "sentences": len(first.scores.trees.keys() & second.scores.trees.keys()),
        "differences": {name: difference._asdict() for name, difference in metric_differences.items()},
    }


def promote_stored_model(project: Project, model_id: int, force: bool) -> ModelRow:
    """Calibrate a stored model on the current dev set, and activate it if it is no worse than the active one.

    `force` skips the comparison. The returned model's `state` and `reason` give the outcome. An active
    model is only calibrated, and only if its review effort was never measured.
    """
    with project.sessions() as session:
        model, active_model = require_stored_model(session, model_id), get_active_model(session)
        if model.state == ModelState.ACTIVE and "effort" in model.scores:
            return model
        datasets, rule = load_datasets(session, datetime.now(UTC)), get_rule(session)
    evaluation = evaluate_stored_model(project, model, datasets, rule.min_precision)
    if model.state == ModelState.ACTIVE:
        with project.sessions.begin() as session:
            acquire_advisory_lock(session, MODEL_LOCK)
            _store_evaluation(session, model, evaluation)
            return require_stored_model(session, model_id)
    default_reason = "forced" if active_model else "it is the first"
    decision, baseline = decide_promotion(
        project, evaluation, active_model, datasets, rule.min_precision, force, default_reason
    )
    with project.sessions.begin() as session:
        acquire_advisory_lock(session, MODEL_LOCK)
        model = require_stored_model(session, model_id)
        _store_evaluation(session, model, evaluation)
        apply_promotion_decision(session, model, decision, active_model, baseline)
    return model


def apply_promotion_decision(
    session: Session,
    model: ModelRow,
    decision: PromotionDecision,
    baseline_model: ModelRow | None,
    baseline: DevEvaluation | None,
) -> None:
    """Record `decision` on `model`, and activate the model if it qualifies.

    `baseline_model` was active when the decision was made; if another has been activated since,
    `model` is not promoted. `baseline` is the evaluation of `baseline_model`, which updates its
    calibration.
    """
    acquire_advisory_lock(session, MODEL_LOCK)
    active_model = get_active_model(session)
    if active_model and (baseline_model is None or baseline_model.id != active_model.id):
        decision = PromotionDecision(False, f"model {active_model.id} entered service in the meantime")
    elif active_model and baseline:
        _store_evaluation(session, active_model, baseline)
    if active_model is model:
        return
    model.reason = decision.reason
    if decision.qualifies:
        model.shortfall = decision.las_deficit
        _activate_model(session, active_model, model, ModelState.RETIRED)


def roll_back_model(session: Session) -> ModelRow:
    """Reactivate and return the last retired model, unchanged. Each call goes one model further back."""
    acquire_advisory_lock(session, MODEL_LOCK)
    active_model = require_active_model(session)
    previous_model = session.scalar(_select_retired_models().limit(1))
    if previous_model is None:
        raise ConflictError("No earlier model is stored to roll back to. `treebank models` lists the models.")
    active_model.reason, previous_model.reason = (
        "it was rolled back",
        f"model {active_model.id} was rolled back",
    )
    _activate_model(session, active_model, previous_model, ModelState.REJECTED)
    return previous_model


def prune_models(session: Session, keep: int) -> Sequence[int]:
    """Delete the files of rejected models and of all but the last `keep` retired ones. Return their ids."""
    acquire_advisory_lock(session, MODEL_LOCK)
    rejected = select(ModelRow).where(ModelRow.state == ModelState.REJECTED, _HAS_FILES)
    model_ids = sorted(
        model.id
        for query in (rejected, _select_retired_models().offset(keep))
        for model in session.scalars(query)
    )
    drop_model_files(session, model_ids)
    return model_ids


def prune_rejected_models(session: Session) -> None:
    """Delete the files of older rejected models, so that scheduled retraining cannot fill the disk."""
    is_trained_locally = ModelRow.snapshot.has_key("as_of") & ~ModelRow.snapshot.has_key("imported_from")
    never_active = select(ModelRow.id).where(
        ModelRow.state == ModelState.REJECTED, ModelRow.served_at.is_(None)
    )
    expired = (
        never_active.where(is_trained_locally, _HAS_FILES)
        .order_by(ModelRow.id.desc())
        .offset(_RETAINED_REJECTED_MODELS)
    )
    drop_model_files(session, session.scalars(expired).all())


def _select_retired_models() -> Select[ModelRow]:
    retired = select(ModelRow).where(ModelRow.state == ModelState.RETIRED, _HAS_FILES)
    return retired.order_by(ModelRow.served_at.desc().nulls_last(), ModelRow.id.desc())


def _store_evaluation(session: Session, model: ModelRow, evaluation: DevEvaluation) -> None:
    if evaluation.columns:
        lock_rule(session, exclusive=True)
        session.execute(update(ModelRow).filter_by(id=model.id).values(evaluation.columns))
        enforce_thresholds(
            session, RevisionRow.model_id == model.id
        )  # the new calibration has other thresholds


def _activate_model(
    session: Session, active_model: ModelRow | None, model: ModelRow, replaced_state: ModelState
) -> None:
    """Activate `model`, give `active_model` the `replaced_state`, and schedule reparses and retries."""
    if active_model:
        active_model.state = replaced_state
        session.flush()
    model.state = ModelState.ACTIVE
    model.served_at = session.execute(select(func.clock_timestamp())).scalar_one()
    session.flush()
    retry_failed_batches(session)
    schedule_reparse_jobs(session)
    schedule_unparsable(session)

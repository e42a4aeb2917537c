"""The training job: train a model on the treebank, and promote it if it is no worse on dev."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from treebank.enums import ModelState
from treebank.errors import TreebankError
from treebank.models.presets import TrainingOptions
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.jobs.leases import Lease, acquire_lease
from treebank.operations.revisions.thresholds import get_min_precision
from treebank.operations.training.adaptation import plan_adaptation
from treebank.operations.training.budget_cap import apply_budget_cap, select_warm_start_model
from treebank.operations.training.cross_validation import add_cross_validation
from treebank.operations.training.datasets import DevSource
from treebank.operations.training.options import read_job_options, read_retraining_options
from treebank.operations.training.planner import plan_training
from treebank.operations.training.registry import apply_promotion_decision, prune_rejected_models
from treebank.operations.training.runs import delete_workspaces, execute_plan
from treebank.operations.training.scheduler import create_foreground_training_job
from treebank.operations.training.validation import OUT_OF_FOLD_KEY, decide_promotion, evaluate_predictions
from treebank.project import Project
from treebank.storage.model_files import get_active_model, store_model_files
from treebank.storage.tables.core import ModelRow
from treebank.utils.file_lock import acquire_file_lock
from treebank.utils.progress import ProgressCallback, ignore_progress

log = logging.getLogger(__name__)

_MIN_GROWTH_FACTOR = 1.2


def train_model(
    project: Project,
    options: TrainingOptions,
    force: bool = False,
    report: ProgressCallback = ignore_progress,
    from_scratch: bool = False,
) -> ModelRow:
    """Train a model under this process's lease, and return it, whether promoted or rejected.

    `force` promotes it without a comparison, and `from_scratch` disables the warm start.
    """
    job_id = create_foreground_training_job(project)
    with acquire_lease(project.sessions, job_id, project.settings.workers.lease_seconds) as lease:
        if lease is None:
            raise TreebankError("The training was cancelled.")
        return _run_training(project, lease, options, force, from_scratch, report)


def run_retraining_job(project: Project, job_id: int) -> None:
    """Run the retraining job `job_id` with the options that `read_job_options` returns."""
    with acquire_lease(project.sessions, job_id, project.settings.workers.lease_seconds) as lease:
        if lease:
            options = read_job_options(project, job_id)
            model = _run_training(
                project, lease, options, force=False, from_scratch=False, report=ignore_progress
            )
            log.info("Model %d is %s: %s", model.id, model.state.replace("_", " "), model.reason)


def _run_training(
    project: Project,
    lease: Lease,
    options: TrainingOptions,
    force: bool,
    from_scratch: bool,
    report: ProgressCallback,
) -> ModelRow:
    start_time = time.monotonic()

    def on_progress(done: float, total: float) -> None:
        lease.require_held()
        lease.progress = done / total
        report(lease.progress, 1)

    with project.sessions() as session:
        active_model, min_precision = get_active_model(session), get_min_precision(session)
        open_ensemble = get_project_type(session).open_ensemble
        options = _inherit_pretraining(options, active_model)
        parent = None if from_scratch else select_warm_start_model(session, lease.job, active_model)
        plan = plan_training(session, project.settings, lease.job.created_at, options, parent)
        plan = add_cross_validation(session, lease.job.created_at, apply_budget_cap(session, lease.job, plan))
    project.cache_directory.mkdir(exist_ok=True)
    with acquire_file_lock(
        project.cache_directory / "training.lock"
    ):  # a cancelled run may still be stopping
        adaptation = plan_adaptation(project, options, plan)
        if adaptation or (plan.parent and plan.parent.snapshot.get("is_adapted")):
            plan.snapshot["is_adapted"] = True
        directory, predictions = execute_plan(project, plan, adaptation, open_ensemble, on_progress)
        model = plan.build_model_row(options, active_model)
        evaluation = evaluate_predictions(predictions, model, plan.datasets, min_precision)
        model.scores, model.calibration = evaluation.columns["scores"], evaluation.columns["calibration"]
        model.risk_model = evaluation.columns.get("risk_model")
        if plan.folds:
            model.scores[OUT_OF_FOLD_KEY] = evaluation.scores.to_dict()
        default_reason = f"dev LAS is {model.scores['ensemble']['las']:.1f}"
        if plan.datasets.dev_source == DevSource.PRETRAINING:
            default_reason = (
                "the project has no dev trees yet, so these scores are of the pretraining treebanks"
            )
        # A few dev trees, or those of other treebanks, cannot show the gain from the project's first labels.
        if plan.pretraining and active_model and active_model.snapshot.get("has_base_labels"):
            force = force or _list_sources(active_model.snapshot) == _list_sources(plan.snapshot)
        decision, baseline = decide_promotion(
            project,
            evaluation,
            active_model,
            plan.datasets,
            min_precision,
            force,
            default_reason,
            _has_grown(model, active_model),
        )
        model.training_seconds = time.monotonic() - start_time
        with project.sessions.begin() as session:
            session.add(model)
            session.flush()
            store_model_files(session, model, directory)
            lease.finish_job(session)
            apply_promotion_decision(session, model, decision, active_model, baseline)
            prune_rejected_models(session)
        if model.state == ModelState.ACTIVE:  # otherwise `train --force` reuses the workspace
            delete_workspaces(project)
    return model


def _has_grown(model: ModelRow, active_model: ModelRow | None) -> bool:
    """Return whether two cross-validated models differ only in that `model` has clearly more data."""
    return (
        active_model is not None
        and "folds" in model.snapshot.keys() & active_model.snapshot.keys()
        and model.options == active_model.options
        and model.snapshot["words"] >= _MIN_GROWTH_FACTOR * active_model.snapshot["words"]
    )


def _list_sources(snapshot: Mapping[str, Any]) -> list[str]:
    return [source["name"] for source in snapshot["pretraining"]]


def _inherit_pretraining(options: TrainingOptions, active_model: ModelRow | None) -> TrainingOptions:
    """Return `options` with the `pretrain` of `active_model`, unless they have one."""
    if options.pretrain or active_model is None:
        return options
    return replace(options, pretrain=read_retraining_options(active_model).pretrain)

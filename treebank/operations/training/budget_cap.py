"""Limit a scheduled retraining to a few minutes while the treebank is small.

Only the plan changes. The model keeps the user's options, so later runs get the preset's full budget.
"""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy.orm import Session

from treebank.models.presets import (
    AUTO_ENCODER,
    NO_ENCODER,
    PARSER_COMPONENTS,
    WARM_START_BUDGET_FRACTION,
    TrainingConfig,
    TrainingOptions,
    make_training_configs,
)
from treebank.operations.annotation.treebank_size import measure_treebank
from treebank.operations.training.plan import TrainingPlan
from treebank.operations.training.scheduler import is_scheduled_job
from treebank.storage.tables.core import JobRow, ModelRow
from treebank.trees.sentence import count_words

_BASE_WORDS = 5000  # above this many words of the project's own trees, the cap grows in proportion
_REFERENCE_OPTIONS = TrainingOptions("", "quick", AUTO_ENCODER, seed=0)


def select_warm_start_model(session: Session, job: JobRow, active_model: ModelRow | None) -> ModelRow | None:
    """Return `active_model`, or None if it is provisional and `job` has the full budget.

    A model is provisional if it descends from a capped run from scratch. A small budget drops the top
    layers of a pretrained encoder, and a warm start cannot restore them.
    """
    if active_model and active_model.snapshot.get("is_provisional") and not _is_capped(session, job):
        return None
    return active_model


def apply_budget_cap(session: Session, job: JobRow, plan: TrainingPlan) -> TrainingPlan:
    """Return `plan`, reduced if the scheduler created `job` while the treebank was small."""
    if not _is_capped(session, job):
        return plan
    scale = max(count_words(plan.datasets.project_trees) / _BASE_WORDS, 1)
    configs = cap_configs(plan.configs, scale)
    if plan.parent:
        is_provisional = bool(plan.parent.snapshot.get("is_provisional"))
    else:  # a base model that was pretrained on other treebanks has already fixed the encoder's depth
        is_provisional = "pretraining" not in plan.snapshot and any(
            config.encoder != NO_ENCODER and config != plan.configs[component]
            for component, config in configs.items()
            if component in PARSER_COMPONENTS
        )
    return replace(plan, configs=configs, snapshot={**plan.snapshot, "is_provisional": is_provisional})


def cap_configs(configs: Mapping[str, TrainingConfig], scale: float) -> dict[str, TrainingConfig]:
    """Return `configs` with each time budget at most `scale` times that of the `quick` preset.

    A parser's budget includes its pseudo-labels. Components that the preset lacks are unchanged.
    """
    capped = dict(configs)
    for component, reference in make_training_configs(_REFERENCE_OPTIONS, "").items():
        if config := configs.get(component):
            is_warm_parser = config.is_warm_start and component in PARSER_COMPONENTS
            max_seconds = (
                scale * reference.budget_seconds * (WARM_START_BUDGET_FRACTION if is_warm_parser else 1)
            )
            capped[component] = replace(config, budget_seconds=min(config.budget_seconds, max_seconds))
    return capped


def _is_capped(session: Session, job: JobRow) -> bool:
    return is_scheduled_job(job) and measure_treebank(session, job.created_at).is_small

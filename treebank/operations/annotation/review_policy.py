"""Derive the queue's risk thresholds from the active model and the settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.annotation.effort import DEFAULT_MIN_RISK, ColumnEffort, EffortCurves, select_curves
from treebank.annotation.risk_model import ReviewPolicy, RiskModel
from treebank.config import AnnotationSettings
from treebank.enums import ModelState
from treebank.operations.revisions.thresholds import get_min_precision
from treebank.storage.tables.core import ModelRow
from treebank.trees.cells import ARC

_TABLE_ACCURACIES = (95, 97, 98, 98.5, 99, 99.5)

_risk_models: dict[object, RiskModel] = {}  # holds only the last one loaded


def load_review_policy(session: Session, settings: AnnotationSettings) -> ReviewPolicy:
    """Return the policy of the queue, for the columns that `settings` reviews."""
    columns = (ModelRow.id, ModelRow.created_at, ModelRow.served_at, ModelRow.scores["effort"])
    *key, stored_effort = session.execute(select(*columns).filter_by(state=ModelState.ACTIVE)).first() or [
        None
    ]
    cache_key = (*key, bool(stored_effort))
    if (model := _risk_models.get(cache_key)) is None:
        stored = session.scalar(select(ModelRow.risk_model).filter_by(id=key[0])) if key else None
        _risk_models.clear()
        model = _risk_models[cache_key] = RiskModel.from_dict(stored) if stored else RiskModel()
    curves = select_curves(stored_effort, get_min_precision(session))
    fixed_risk = DEFAULT_MIN_RISK if settings.min_risk == "auto" else settings.min_risk / 100
    efforts = compute_efforts(curves, settings) if curves else {}
    min_risks = {
        column: efforts[column].min_risk if efforts else fixed_risk
        for column in (ARC, *settings.column_names)
    }
    return ReviewPolicy(min_risks, model)


def compute_efforts(curves: EffortCurves, settings: AnnotationSettings) -> dict[str, ColumnEffort]:
    """Return the threshold and the effort of each reviewed column."""
    return {
        column: curves.find_effort(column, settings.accuracy)
        if settings.min_risk == "auto"
        else curves.get_effort_at(column, settings.min_risk / 100)
        for column in (ARC, *settings.column_names)
    }


def tabulate_effort(
    stored_effort: Sequence[Mapping[str, Any]] | None, min_precision: float, settings: AnnotationSettings
) -> list[dict[str, Any]]:
    """Return the work on dev for the current settings and for a range of target accuracies, as JSON rows."""
    if (curves := select_curves(stored_effort, min_precision)) is None:
        return []
    is_auto = settings.min_risk == "auto"
    variants = [
        settings.model_copy(update={"accuracy": accuracy, "min_risk": "auto"})
        for accuracy in sorted({*_TABLE_ACCURACIES, settings.accuracy})
    ]
    rows = []
    for variant in variants if is_auto else [settings, *variants]:
        efforts = compute_efforts(curves, variant)
        save_actions = 100 * curves.queued_count / curves.word_count
        rows.append(
            {
                "accuracy": variant.accuracy if variant.min_risk == "auto" else None,
                "is_current": variant == settings,
                "actions_per_100_words": save_actions + sum(effort.actions for effort in efforts.values()),
                "columns": {
                    column: {"min_risk": 100 * min_risk, "accuracy": accuracy, "words_read": words_read}
                    for column, (min_risk, accuracy, words_read, _) in efforts.items()
                },
            }
        )
    return rows

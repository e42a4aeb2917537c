"""The dashboard: sentence counts, growth, annotator statistics, corpora and models."""

from datetime import date, timedelta
from typing import Any

from flask import Blueprint, render_template
from markupsafe import Markup

from treebank.enums import TIERS, ModelState, Role, State
from treebank.operations.admin.first_steps import get_first_steps
from treebank.operations.admin.status import get_project_status
from treebank.operations.annotation.queue import list_drafted_sentences
from treebank.operations.annotation.statistics import compute_daily_growth
from treebank.operations.corpora.summary import count_training_only
from treebank.operations.revisions.thresholds import get_columns
from treebank.selection.acceptance_report import compute_precision_curve
from treebank.selection.calibration import Calibration
from treebank.selection.layers import list_scored_layers
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import ModelRow
from treebank.utils.charts import render_line_chart, render_scores_chart
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project, get_current_user, get_database_session

pages = Blueprint("dashboard", __name__)

_GROWTH_BAR_COUNT = 21


@pages.get("/", endpoint="overview")
@require_role(Role.ANNOTATOR)
def show_dashboard() -> str:
    """Render the dashboard."""
    status = get_project_status(get_database_session(), get_current_user(), get_current_project().settings)
    context: dict[str, Any] = {}
    if model := get_active_model(get_database_session()):
        model_summary = next(summary for summary in status["models"] if summary["id"] == model.id)
        context = {
            "model": model_summary,
            "acceptance_chart": _render_acceptance_chart(model, model_summary["dev"]["selection"]),
            "layer_labels": list_scored_layers(
                summary["dev"]["from_raw_text"] for summary in status["models"]
            ),
            "model_history_chart": _render_model_history_chart(status["models"]),
        }
    growth_bars = _sample_growth(compute_daily_growth(get_database_session()))
    return render_template(
        "dashboard.html",
        status=status,
        first_steps=get_first_steps(get_database_session()),
        training_only=count_training_only(get_database_session()),
        queue_settings=get_current_project().settings.queue,
        drafts=list_drafted_sentences(get_database_session(), get_current_user()),
        growth_bars=growth_bars,
        max_word_count=max(sum(words.values()) for _, words in growth_bars),
        **context,
    )


def _render_acceptance_chart(model: ModelRow, selection: dict[str, Any]) -> Markup:
    return render_line_chart(
        "Precision against coverage on dev",
        "% of dev sentences accepted",
        range(0, 101, 25),
        {
            "% exact match": compute_precision_curve(
                Calibration.from_dict(model.calibration),
                get_columns(get_database_session()),
                model.scores["sentences"],
            )
        },
        {} if selection["precision"] is None else {"now": (selection["coverage"], selection["precision"])},
    )


def _render_model_history_chart(models: list[dict[str, Any]]) -> Markup | None:
    dev_scores = {
        summary["id"]: summary["dev"]
        for summary in reversed(models)
        if summary["state"] != ModelState.REJECTED
    }
    scores = {model_id: {**dev["ensemble"], **dev["selection"]} for model_id, dev in dev_scores.items()}
    return (
        render_scores_chart("Dev scores of each model that has been active", "Model", scores)
        if len(dev_scores) > 1
        else None
    )


def _sample_growth(daily_counts: list[tuple[date, dict[State, int]]]) -> list[tuple[date, dict[State, int]]]:
    """Return the word count of each tier on evenly spaced days that end today."""
    today = max([date.today(), *(day for day, _ in daily_counts)])
    step_days = ((today - daily_counts[0][0]).days if daily_counts else 0) // (_GROWTH_BAR_COUNT - 1) + 1
    sampled_days = (
        today - timedelta(days=step_days * offset) for offset in reversed(range(_GROWTH_BAR_COUNT))
    )
    zero_counts = dict.fromkeys(TIERS, 0)
    return [
        (
            day,
            next(
                (words for recorded_day, words in reversed(daily_counts) if recorded_day <= day), zero_counts
            ),
        )
        for day in sampled_days
    ]

"""The summary of a stored model, as `status`, `models` and the dashboard report it."""

from typing import Any

from treebank.annotation.effort import select_curves
from treebank.config import AnnotationSettings
from treebank.enums import ModelState
from treebank.operations.annotation.review_policy import compute_efforts, tabulate_effort
from treebank.selection.acceptance_report import explain_thresholds, summarize_acceptance, tabulate_acceptance
from treebank.selection.calibration import Calibration
from treebank.selection.rule import SelectionRule
from treebank.storage.tables.core import ModelRow
from treebank.trees.cells import ARC


def describe_model(
    model: ModelRow,
    min_precision: float,
    columns: tuple[str, ...] = (),
    with_table: bool = False,
    queue_settings: AnnotationSettings | None = None,
) -> dict[str, Any]:
    """Return the JSON summary of `model`, with its dev coverage and precision under the given rule.

    The tables are empty unless the model is active or `with_table` is set. Their effort is that under
    `queue_settings`, or under the defaults.
    """
    calibration, sentence_count = Calibration.from_dict(model.calibration), model.scores["sentences"]
    results, rule = calibration.get_results(calibration.primary_kind), SelectionRule(min_precision, columns)
    acceptance = summarize_acceptance(results, rule, sentence_count)
    has_table = with_table or model.state == ModelState.ACTIVE
    queue_settings, effort = queue_settings or AnnotationSettings(), model.scores.get("effort")
    acceptance_rows = tabulate_acceptance(results, rule, sentence_count) if has_table else []
    for row in acceptance_rows:
        curves = select_curves(effort, row["min_precision"])
        row["words_to_ask"] = compute_efforts(curves, queue_settings)[ARC].words_read if curves else None
    return {
        "id": model.id,
        "state": model.state,
        "reason": model.reason,
        "trained_at": model.created_at.isoformat(timespec="seconds"),
        "training_seconds": round(model.training_seconds),
        "parent": model.parent_id,
        "options": model.options,
        "snapshot": model.snapshot,
        "trained_on": model.trained_on,
        "dev": {
            **{key: model.scores[key] for key in ("sentences", "parsers", "ensemble", "agreement")},
            "is_foreign": model.scores.get("is_foreign", False),
            "from_raw_text": model.scores.get("from_raw_text"),
            "selection": {
                "input": calibration.primary_kind.value,
                **{key: acceptance[key] for key in ("coverage", "precision", "by_length")},
            },
        },
        "explanation": explain_thresholds(calibration, rule),
        "min_precision_table": acceptance_rows,
        "effort_table": tabulate_effort(effort, min_precision, queue_settings) if has_table else [],
    }

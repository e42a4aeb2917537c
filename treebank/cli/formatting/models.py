"""Format models and training results for a terminal. Each function takes what `--json` prints."""

from collections.abc import Iterable, Mapping, Sequence

from treebank.cli.formatting.metrics import (
    JsonObject,
    format_layer_table,
    format_metrics,
    format_parser_table,
    format_table,
)
from treebank.enums import InputKind, ModelState
from treebank.models.pretraining.provenance import format_source
from treebank.selection.layers import get_layer_label

_MIN_RELIABLE_SENTENCES = 30
_COLUMN_LABELS = {"arc": "arcs", "upos": "UPOS", "feats": "features", "lemma": "lemmas"}


def format_model_table(models: Iterable[JsonObject]) -> str:
    """Return a table of the state and dev scores of each model."""
    headers = ("model", "state", "preset", "trained", "dev LAS", "coverage", "precision")
    return format_table(headers, map(_format_model_row, models))


def format_model_list(result: JsonObject) -> str:
    """Return the output of `treebank models list`."""
    if not result["models"]:
        return "There are no parsers yet. Run `treebank train` or `treebank models import FILE`."
    layer_scores = {
        f"model {model['id']}": model["dev"]["from_raw_text"]
        for model in result["models"]
        if not model["dev"]["is_foreign"]
    }
    return "\n\n".join(
        [
            format_model_table(result["models"]),
            *_format_layer_sections(layer_scores),
            "\n".join(map(_format_provenance, result["models"])),
        ]
    )


def format_model_comparison(result: JsonObject) -> str:
    """Return the output of `treebank models compare`."""
    first, second = result["models"]
    rows = [
        (
            get_layer_label(name) or name,
            *format_metrics(difference, ("before", "after")),
            f"{difference['after'] - difference['before']:+.1f}",
            *format_metrics(difference, ["noise"]),
        )
        for name, difference in result["differences"].items()
    ]
    headers = (f"{result['sentences']:,} dev sentences", f"model {first['id']}", f"model {second['id']}")
    return "\n\n".join(
        [
            format_table((*headers, "change", "bootstrap margin"), rows),
            "\n".join(map(_format_provenance, result["models"])),
        ]
    )


def format_training_result(model: JsonObject) -> str:
    """Return the dev scores and the promotion outcome of a newly trained model."""
    dev = model["dev"]
    origin = "held-out sentences of the pretraining treebanks" if dev["is_foreign"] else "dev sentences"
    if "folds" in model["snapshot"]:
        origin = "sentences of the seed, each held out of one run"
    heading = f"On {dev['sentences']:,} {origin}, after {model['training_seconds']:,} seconds of training:"
    if dev["sentences"] < _MIN_RELIABLE_SENTENCES:
        heading = f"So few sentences give only a rough estimate, which can be off by ten points.\n{heading}"
    return "\n\n".join(
        [
            heading,
            format_parser_table(dev),
            *_format_layer_sections({"ensemble": dev["from_raw_text"]}),
            *([format_min_precision_table(model)] if model["min_precision_table"] else []),
            "\n".join(model["explanation"]),
            *([format_effort_table(model["effort_table"])] if model["effort_table"] else []),
            format_promotion_outcome(model),
        ]
    )


def format_min_precision_table(model: JsonObject) -> str:
    """Return what each minimum precision would accept on dev, and what it would leave to annotators."""
    rows = [
        (
            f"{row['min_precision']:g}",
            f"{row['accepted']:,}" if row["accepted"] else "nothing",
            *format_metrics(row if row["accepted"] else None, ("coverage", "precision")),
            *format_metrics(row, ["words_to_ask"]),
        )
        for row in model["min_precision_table"]
    ]
    headers = ("minimum precision", "accepted", "% of sentences", "% exactly correct", "% of words to ask")
    input_label = (
        "from raw text" if model["dev"]["selection"]["input"] == InputKind.TEXT else "on gold tokens"
    )
    return f"Acceptance on dev, {input_label}:\n{format_table(headers, rows)}"


def format_effort_table(rows: Sequence[JsonObject]) -> str:
    """Return the work that each target accuracy takes on dev."""
    table = [
        (
            ("queue.min_risk" if row["accuracy"] is None else f"{row['accuracy']:g}")
            + " (set)" * row["is_current"],
            *("{words_read:.0f} -> {accuracy:.1f}".format(**effort) for effort in row["columns"].values()),
            f"{row['actions_per_100_words']:.0f}",
        )
        for row in rows
    ]
    headers = [_COLUMN_LABELS[column] for column in rows[0]["columns"]]
    return "Simulated review of dev, as % of words to read -> % correct afterwards:\n" + format_table(
        ("queue.accuracy", *headers, "actions per 100 words"), table
    )


def format_promotion_outcome(model: JsonObject) -> str:
    """Return whether `model` is active, and why."""
    if model["state"] == ModelState.ACTIVE:
        return f"Model {model['id']} is active: {model['reason']}."
    return (
        f"Model {model['id']} was not activated: {model['reason']}. "
        f"`treebank models promote {model['id']} --force` activates it anyway."
    )


def format_pruned_models(result: JsonObject) -> str:
    """Return the output of `treebank models prune`."""
    ids = ", ".join(map(str, result["pruned"]))
    return f"Deleted the weights of these models: {ids}." if ids else "There is nothing to prune."


def format_learning_curves(result: JsonObject) -> str:
    """Return a table with one row for each round of a simulation."""
    headers = (
        "round",
        "words asked",
        "promoted",
        "test LAS",
        "coverage",
        "precision",
        "low",
        "high",
        "agreed",
        "correct",
    )
    rows = [
        (
            str(row["round"]),
            f"{row['words_asked']:,}",
            {True: "yes", False: "no", None: "-"}[row["promoted"]],
            *format_metrics(row, ("las", "coverage", "precision", "precision_low", "precision_high")),
            f"{row['agreed']:,}",
            *format_metrics(row, ["agreed_right"]),
        )
        for row in result["rounds"]
    ]
    return format_table(headers, rows)


def _format_layer_sections(scores_by_name: Mapping[str, JsonObject | None]) -> list[str]:
    """Return the table of layers, or no section if no model has such scores, as in an HPSG project."""
    return (
        [format_layer_table("dev F1 from raw text", scores_by_name)] if any(scores_by_name.values()) else []
    )


def _format_model_row(model: JsonObject) -> tuple[str, ...]:
    dev, trained_at = model["dev"], model["trained_at"][:16].replace("T", " ")
    metadata = (
        str(model["id"]),
        ModelState(model["state"]).name.lower(),
        model["options"]["preset"],
        trained_at,
    )
    coverage, precision = format_metrics(dev["selection"], ["coverage", "precision"])
    return (
        *metadata,
        *format_metrics(None if dev["is_foreign"] else dev["ensemble"], ["las"]),
        coverage if dev["selection"]["coverage"] else "nothing",
        precision,
    )


def _format_provenance(model: JsonObject) -> str:
    snapshot = model["snapshot"]
    origin = (
        f"warm start from model {model['parent']}, trained"
        if snapshot.get("is_warm")
        else "pretrained, then trained"
        if "pretraining" in snapshot
        else "trained from scratch"
    )
    if "imported_from" in snapshot:
        origin = f"imported from {snapshot['imported_from']}, trained"
    counts = (
        ", ".join(f"{count:,} {kind}" for kind, count in model["trained_on"].items() if count)
        or "no sentences"
    )
    size = ""
    if "bytes" in model:
        size = f"; {model['bytes'] / 1e6:,.0f} MB" if model["bytes"] else "; pruned"
    sources = "".join(
        f"\n  Pretrained on {format_source(source)}" for source in snapshot.get("pretraining", ())
    )
    return f"{model['id']}: {origin} on {counts}{size}; {model['reason']}.{sources}"

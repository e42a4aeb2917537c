"""Format evaluation metrics as tables for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from treebank.selection.layers import list_scored_layers

JsonObject = Mapping[str, Any]

_SELECTION_RULE_LABELS = {"agreement": "plain agreement", "selection": "accepted"}
_SCORE_LABELS = {"las": "LAS", "uas": "UAS", "label": "label", "exact": "exact"}
_SELECTION_METRICS = ("coverage", "precision", "recall")


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a text table with the first column left-aligned and the others right-aligned."""
    from tabulate import tabulate

    return tabulate(
        list(rows), headers, disable_numparse=True, colalign=("left", *["right"] * (len(headers) - 1))
    )


def format_metrics(scores: JsonObject | None, keys: Iterable[str]) -> list[str]:
    """Return the `scores` under `keys` with one decimal place, and "-" for a missing value."""
    return ["-" if not scores or scores[key] is None else f"{scores[key]:.1f}" for key in keys]


def format_parser_table(metrics: JsonObject) -> str:
    """Return a table of the attachment scores of each parser and the ensemble."""
    scores = {**metrics["parsers"], "ensemble": metrics["ensemble"]}
    return format_table(
        ("", *_SCORE_LABELS.values()),
        [(name, *format_metrics(values, _SCORE_LABELS)) for name, values in scores.items()],
    )


def format_layer_table(title: str, scores_by_name: Mapping[str, JsonObject | None]) -> str:
    """Return a row of F1 scores from raw text for each name, without the layers that no row has."""
    labels = list_scored_layers(scores_by_name.values())
    return format_table(
        (title, *labels.values()),
        [(name, *format_metrics(scores, labels)) for name, scores in scores_by_name.items()],
    )


def format_evaluation(metrics: JsonObject) -> str:
    """Return the output of `treebank evaluate`."""
    sections = [f"Model {metrics['model']}, minimum precision {metrics['min_precision']:g}, gold tokens."]
    for name, bucket in {"any number of": metrics, **metrics["by_length"]}.items():
        sections.append(
            f"== Sentences of {name} words: {bucket['sentences']:,}, with {bucket['words']:,} words =="
        )
        sections += _format_length_bucket(bucket)
    if readings := metrics.get("readings"):
        sections += ["== Readings ==", _format_reading_table(readings)]
    if raw_text_scores := metrics.get("from_raw_text"):
        sections += [
            f"== From raw text: {metrics['acceptance_from_raw_text']['sentences']:,} sentences found ==",
            format_layer_table("F1 by UD's scorer", {"ensemble": raw_text_scores}),
            *_format_raw_text_acceptance(metrics),
        ]
    return "\n\n".join([*sections, "\n".join(metrics["explanation"])])


def _format_raw_text_acceptance(metrics: JsonObject) -> Iterator[str]:
    acceptance = metrics["acceptance_from_raw_text"]
    inputs = {"from raw text": acceptance, "on gold tokens": metrics}
    selections = {
        f"{rule_label}, {input_label}": input_metrics[rule]
        for rule, rule_label in _SELECTION_RULE_LABELS.items()
        for input_label, input_metrics in inputs.items()
    } | {f"accepted, from raw text, {name} words": bucket for name, bucket in acceptance["by_length"].items()}
    yield format_table(
        ("95% intervals", *_SELECTION_METRICS),
        [(label, *_format_with_intervals(selection)) for label, selection in selections.items()],
    )
    if wrong_count := acceptance["selection"]["confusion"]["accepted_wrong"]:
        yield (
            f"Incorrect trees accepted from raw text: {wrong_count:,}, of which "
            f"{acceptance['accepted_missegmented']:,} with wrong sentence or word boundaries."
        )


def _format_reading_table(scores: JsonObject) -> str:
    values = {**scores, **scores["precision"]}
    labels = {
        "ranked_first": "gold derivation first, % of ambiguous items",
        "by_chance": "the same by chance",
        "among_those_kept": "gold derivation among those kept",
        "agreement": "gold derivation, % of agreed",
        "selection": "gold derivation, % of accepted",
        "answers": "answers of a simulated annotator",
        "log2_readings": "log2 of the readings",
    }
    rows = zip(labels.values(), format_metrics(values, labels), strict=True)
    return format_table((f"{scores['ambiguous']:,} ambiguous items", ""), rows)


def _format_length_bucket(bucket: JsonObject) -> Iterator[str]:
    yield format_parser_table(bucket)
    yield format_table(
        ("95% intervals", *_SELECTION_METRICS),
        [(name, *_format_with_intervals(bucket[key])) for key, name in _SELECTION_RULE_LABELS.items()],
    )
    counts = bucket["selection"]["confusion"]
    rows = [
        (decision, f"{counts[decision + '_right']:,}", f"{counts[decision + '_wrong']:,}")
        for decision in ("accepted", "queued")
    ]
    yield format_table(("best tree", "exact match", "incorrect"), rows)
    yield _format_precision_curves(bucket)
    tags = {"all": bucket["tags"], "accepted": bucket["tags_in_accepted"]}
    yield format_table(
        ("tags in", *bucket["tags"]),
        [(name, *format_metrics(values, values)) for name, values in tags.items()],
    )


def _format_with_intervals(selection: JsonObject) -> list[str]:
    return [
        "-"
        if selection[key] is None
        else "{:.1f} ({:.1f}-{:.1f})".format(selection[key], *selection["intervals"][key])
        for key in _SELECTION_METRICS
    ]


def _format_precision_curves(bucket: JsonObject) -> str:
    curves = {"agreement": bucket["curve"]} | {
        f"{parser} {method}": curve
        for parser, methods in bucket["baselines"].items()
        for method, curve in methods.items()
    }
    coverages = sorted({point["coverage"] for curve in curves.values() for point in curve["points"]})
    rows = []
    for name, curve in curves.items():
        points = {point["coverage"]: point for point in curve["points"]}
        cells = [*map(points.get, coverages), curve["at_equal_coverage"]]
        rows.append((name, *(format_metrics(point, ["precision"])[0] for point in cells)))
    return format_table(
        ("precision at coverage", *(f"{coverage:g}" for coverage in coverages), "as accepted"), rows
    )


def format_simulation(costs: JsonObject) -> str:
    """Return a table of the cost and accuracy of each simulated annotation strategy."""
    labels = {
        "no_person": "no annotation",
        "questions": "reviewing the uncertain cells",
        "correcting": "correcting the better parser's tree",
        "choosing": "choosing between two trees",
        "choosing_and_correcting": "choosing, then correcting",
    }
    rows = [
        (
            labels[key],
            *format_metrics(strategy, ["words_read"]),
            f"{strategy['actions']:,}",
            *format_metrics(strategy, ["las", "exact"]),
        )
        for key, strategy in costs["ways"].items()
    ]
    heading = (
        f"Of {costs['sentences']:,} sentences, {costs['queued']:,} were queued. The simulated annotator was "
        f"shown the arcs of {costs['asked']:,} of {costs['words']:,} words."
    )
    column_rows = [
        (
            labels[key],
            *format_metrics(strategy, ["words_read"]),
            f"{strategy['actions']:,}",
            *format_metrics(strategy, ["las", "upos", "feats", "lemma"]),
        )
        for key, strategy in costs["all_columns"].items()
    ]
    headers = ("% of words read", "actions", "LAS")
    tables = (
        format_table(("arcs alone", *headers, "exact"), rows),
        format_table(("all columns", *headers, "UPOS", "features", "lemmas"), column_rows),
    )
    return "\n\n".join([heading, *tables])

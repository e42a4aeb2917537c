"""The `treebank fluency` commands, which classify and score sentences by fluency."""

import click

from treebank.cli.formatting.metrics import JsonObject, format_metrics, format_table
from treebank.cli.options import (
    encoding_option,
    format_option,
    json_option,
    open_current_project,
    print_result,
)
from treebank.cli.parallel_options import method_option, open_files, parallel_arguments, read_pairs
from treebank.enums import FragmenterMethod, InputFormat
from treebank.utils.progress import open_progress_bar


@click.group()
def fluency() -> None:
    """Predict the fluency of sentences from their fragments. Requires `fragments train`."""


@fluency.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@format_option
@method_option
@encoding_option
@json_option
def predict(
    files: tuple[str, ...],
    format: InputFormat | None,
    method: FragmenterMethod | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Print a fluency class and a score from 0 to 100 for each sentence."""
    from treebank.formats.files import open_sources
    from treebank.operations.ungrammatical import fragmenting

    with (
        open_current_project() as project,
        open_sources(files, encoding) as sources,
        open_progress_bar("Parsing") as report,
    ):
        rows = [
            {
                "sent_id": sentence.get_comment("sent_id"),
                "class": diagnosis.fluency.kind if diagnosis else None,
                "score": diagnosis.fluency.score if diagnosis else None,
                "fragments": len(diagnosis.fragments.cut) + 1 if diagnosis else None,
                "text": sentence.text,
            }
            for sentence, diagnosis in fragmenting.predict_fragments(project, sources, format, method, report)
        ]
    print_result({"sentences": rows}, as_json, lambda _: "\n".join(map(_format_prediction, rows)))


@fluency.command()
@parallel_arguments
@click.option(
    "--rates",
    metavar="FILE",
    help="File with one edit rate per line, such as HTER, to use as the prediction target "
    "(default: the number of errors).",
)
@method_option
@json_option
def evaluate(
    source: str,
    corrected: str | None,
    annotator: int,
    encoding: str,
    rates: str | None,
    method: FragmenterMethod | None,
    as_json: bool,
) -> None:
    """Cross-validate the class and the score in 10 folds, against chance and length baselines."""
    from treebank.formats.parallel import read_edit_rates
    from treebank.operations.ungrammatical.fragmenting import evaluate_fluency

    pairs = read_pairs(source, corrected, annotator, encoding)
    with open_files([rates] if rates else [], encoding) as sources:
        edit_rates = read_edit_rates(sources[0], len(pairs)) if rates else None
    with open_current_project() as project, open_progress_bar("Parsing") as report:
        result = evaluate_fluency(project, pairs, edit_rates, method, report)
    print_result(result, as_json, _format_evaluation)


def _format_prediction(row: JsonObject) -> str:
    return f"{row['class'] or '-':9}  {format_metrics(row, ['score'])[0]:>5}  {row['text']}"


def _format_evaluation(result: JsonObject) -> str:
    rows = [
        (
            name,
            *format_metrics(feature_scores, ["accuracy"]),
            "-" if feature_scores["r"] is None else f"{feature_scores['r']:.3f}",
        )
        for name, feature_scores in result["features"].items()
    ]
    classes = " and ".join(f"{count:,} {class_name}" for class_name, count in result["classes"].items())
    measure = "the edit rate" if result["measure"] == "rate" else "the error count"
    score_table = format_table(("features", "accuracy", f"Pearson's r with {measure}"), rows)
    return f"{result['sentences']:,} sentences, including {classes}.\n\n{score_table}"

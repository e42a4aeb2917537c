"""`treebank robustness`: measure parser robustness on parallel text."""

from pathlib import Path

import click

from treebank.cli.formatting.metrics import JsonObject, format_metrics, format_table
from treebank.cli.options import json_option, open_current_project, open_output, print_result
from treebank.cli.parallel_options import parallel_arguments, read_pairs
from treebank.enums import MAX_ERROR_BUCKET
from treebank.utils.progress import open_progress_bar


@click.command()
@parallel_arguments
@click.option(
    "--parse",
    is_flag=True,
    help="Parse the words of CoNLL-U files with the project's parsers, and use SOURCE's trees as gold "
    "(default: score the trees in the files).",
)
@click.option(
    "--plot",
    type=Path,
    metavar="FILE",
    help="Write an SVG plot of F1 by number of errors to FILE (default: no plot).",
)
@json_option
def robustness(
    source: str,
    corrected: str | None,
    annotator: int,
    parse: bool,
    plot: Path | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Compare the parses of sentences with those of their corrections.

    Pass two files with one tokenized sentence per line, or one M2 file. Two CoNLL-U files are scored
    by their own trees and need no project.
    """
    from treebank.operations.ungrammatical.robustness import of_parsers, of_trees
    from treebank.utils.charts import render_line_chart

    pairs = read_pairs(source, corrected, annotator, encoding)
    if pairs[0].has_trees and not parse:
        result = of_trees(pairs)
    else:
        with open_current_project() as project, open_progress_bar("Parsing") as report:
            result = of_parsers(project, pairs, report)
    if plot:
        lines = {
            name: [
                (error_count, group_scores["f1"])
                for error_count, group_scores in scores["by_errors"].items()
                if group_scores["f1"] is not None
            ]
            for name, scores in result["parsers"].items()
        }
        with open_output(plot) as file:
            file.write(
                render_line_chart(
                    "Robustness F1", "Errors in the sentence", range(1, MAX_ERROR_BUCKET + 1), lines
                )
            )
    print_result(result, as_json, _format_result)


def _format_result(result: JsonObject) -> str:
    parsers = result["parsers"]
    first_scores = next(iter(parsers.values()))
    headers = {"precision": "precision", "recall": "recall", "f1": "F1"}
    if "gold_uas" in first_scores:
        headers["gold_uas"] = "UAS against gold"
    sections = [
        f"{result['edited']:,} of {result['sentences']:,} sentences have errors and are scored.",
        format_table(
            ("", *headers.values()),
            [(name, *format_metrics(scores, headers)) for name, scores in parsers.items()],
        ),
    ]
    for key, heading in (("by_errors", "F1 by number of errors"), ("by_type", "F1 by sole error type")):
        rows = [
            (
                f"{group}{'+' if group == MAX_ERROR_BUCKET else ''}",
                f"{group_scores['sentences']:,}",
                *(format_metrics(scores[key][group], ["f1"])[0] for scores in parsers.values()),
            )
            for group, group_scores in first_scores[key].items()
        ]
        if rows:
            sections.append(format_table((heading, "sentences", *parsers), rows))
    return "\n\n".join(sections)

"""`treebank simulate`: simulate annotation or active learning, with gold trees as the oracle."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from treebank.cli.formatting import metrics, models
from treebank.cli.options import (
    encoding_option,
    json_option,
    open_current_project,
    open_output,
    print_message,
    print_result,
)
from treebank.utils.progress import open_progress_bar


@click.command()
@click.argument("files", metavar="[GOLD]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    help="Write the finished trees to FILE, with Asked=Yes in MISC on each queried word (default: not "
    "written).",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    help="Load GOLD as raw text and run this many rounds of annotation and retraining (default: one "
    "pass over the queue, without retraining).",
)
@click.option(
    "--words",
    type=click.IntRange(0),
    default=2000,
    help="Number of words to query in each round (default: 2000).",
)
@click.option(
    "--effort",
    type=click.FloatRange(0.1, 100),
    help="Training budget factor of each round (default: that of the active model).",
)
@click.option(
    "--curves",
    type=Path,
    metavar="DIR",
    help="Directory for the learning curves, curves.tsv and curves.svg (default: the project directory).",
)
@encoding_option
@json_option
def simulate(
    files: tuple[str, ...],
    output: Path | None,
    rounds: int | None,
    words: int,
    effort: float | None,
    curves: Path | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Simulate annotation with gold trees as the oracle, and report its cost.

    GOLD is a CoNLL-U file or a directory (default: the test split). Nothing is stored in the project.
    """
    from treebank.formats import conllu
    from treebank.formats.files import open_sources
    from treebank.operations.simulation import queue
    from treebank.operations.simulation.active_learning import open_simulation

    with (
        open_current_project() as project,
        open_sources(files, encoding, ".conllu") as sources,
        open_output(output or Path(os.devnull)) as file,
    ):
        if rounds:
            directory, rows = curves or project.directory, []
            directory.mkdir(parents=True, exist_ok=True)
            with open_simulation(project, sources, effort) as loop:
                for row in loop.run_rounds(rounds, words):
                    rows.append(row)
                    _write_curves(rows, directory)
                file.writelines(map(conllu.encode, loop.iter_finished_trees()))
            print_message(f"The curves are in {directory / 'curves.tsv'} and curves.svg.")
            result: dict[str, Any] = {"rounds": rows}
        else:
            with open_progress_bar("Parsing") as on_progress:
                finished_trees, result = queue.simulate_queue(project, sources, on_progress)
            file.writelines(map(conllu.encode, finished_trees))
    print_result(result, as_json, models.format_learning_curves if rounds else metrics.format_simulation)


def _write_curves(rows: Sequence[dict[str, Any]], directory: Path) -> None:
    from treebank.utils.charts import render_scores_chart

    with open_output(directory / "curves.tsv") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows(
            [round(value, 2) if isinstance(value, float) else value for value in row.values()] for row in rows
        )
    with open_output(directory / "curves.svg") as file:
        file.write(render_scores_chart("Scores on test after each round", "Round", dict(enumerate(rows))))

"""Compare words per second from raw text: `load --wait`, up to committed rows, against baseline.py.

    python benchmarks/throughput.py PROJECT FILE [--json]

Both use the project's active model and every core, and run alternately. Each repeats FILE until its startup
is under a tenth of its time. Neither caches parses, and the project is not modified. For a CoNLL-U file, the
text is parsed with one sentence per line, and the gold trees give each system's LAS.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from commands import run_treebank
from sqlalchemy import select
from tabulate import tabulate

from treebank.config import read_settings
from treebank.enums import InputFormat
from treebank.formats import conllu
from treebank.formats import text as text_format
from treebank.formats.files import Source
from treebank.project import open_project
from treebank.selection.statistics import compute_percent
from treebank.selection.ud_metrics import compute_ud_scores
from treebank.standalone.archive import open_archive
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, count_states, read_batch_analyses
from treebank.storage.tables import core
from treebank.trees.sentence import Sentence
from treebank.utils.system import configure_numeric_libraries, count_cores

_PARSERS = ("stanza", "supar")
_MAX_STARTUP_FRACTION = 0.1
_MAX_COMPARED_SENTENCES = 20_000

Trees = list[tuple[Sentence, ...]]  # for each sentence, one tree per parser


class TimedRun(NamedTuple):
    """The duration and output of one run."""

    seconds: float
    words: int
    trees: Trees
    tagger_encoder_seconds: float = 0


class ThroughputComparison:
    """Run either system on the same text with the same exported model."""

    def __init__(self, project: Path, texts: list[str], format: InputFormat, temp_directory: Path) -> None:
        self.texts, self.format, self.temp_directory = texts, format, temp_directory
        self.settings = read_settings(project)
        run_treebank(project, "models", "export", temp_directory / "pair.zip")
        with open_archive(temp_directory / "pair.zip") as archive:
            archive.extract(temp_directory / "pair")

    def _write_input(self, copies: int) -> Path:
        """Write `copies` copies of the text. With 0, write two words, to time the startup."""
        gap = "\n\n" if self.format.is_running_text else "\n"
        (path := self.temp_directory / "text.txt").write_text(
            gap.join(self.texts * copies or ["A start"]), "utf-8"
        )
        return path

    def run_baseline(self, copies: int) -> TimedRun:
        """Time baseline.py on `copies` copies of the text."""
        output = self.temp_directory / "baseline.conllu"
        arguments = (
            Path(__file__).with_name("baseline.py"),
            self.temp_directory / "pair",
            self._write_input(copies),
        )
        environment = {**os.environ, "OMP_NUM_THREADS": str(count_cores()), "OMP_WAIT_POLICY": "ACTIVE"}
        started = time.perf_counter()
        stdout = subprocess.check_output([sys.executable, *arguments, self.format, output], env=environment)
        seconds = time.perf_counter() - started
        sentences = conllu.loads(output.read_text("utf-8"))
        trees = [
            tuple(sentence.with_tree(*json.loads(sentence.get_comment(name) or "")) for name in _PARSERS)
            for sentence in sentences[:_MAX_COMPARED_SENTENCES]
        ]
        return TimedRun(seconds, sum(len(sentence.words) for sentence in sentences), trees, float(stdout))

    def run_load(self, copies: int) -> TimedRun:
        """Time `treebank load --wait` on `copies` copies of the text, in a new project."""
        with tempfile.TemporaryDirectory(dir=self.temp_directory) as name:
            directory, text = Path(name), self._write_input(copies)
            run_treebank(Path(), "init", directory, "--lang", self.settings.language)
            run_treebank(directory, "config", "workers.parsing", str(self.settings.workers.parsing))
            run_treebank(directory, "models", "import", self.temp_directory / "pair.zip")
            started = time.perf_counter()
            run_treebank(directory, "load", text, "--format", self.format, "--wait")
            return TimedRun(time.perf_counter() - started, *_read_stored_trees(directory))


def _read_stored_trees(directory: Path) -> tuple[int, Trees]:
    query = select(core.SentenceRow.id, core.RevisionRow.conllu).join(core.RevisionRow, IS_CURRENT_REVISION)
    with open_project(directory) as project, project.sessions() as session:
        rows = session.execute(query.order_by(*CORPUS_ORDER).limit(_MAX_COMPARED_SENTENCES)).all()
        analyses = read_batch_analyses(session, [row.id for row in rows])
        return sum(count_states(session).words.values()), [
            tuple(
                conllu.decode(text).with_tree(analysis.heads, analysis.deprels)
                for analysis in analyses[id_].values()
            )
            for id_, text in rows
            if text and analyses[id_]
        ]


class TimedSystem:
    """The runs of one system, with the number of copies that makes its startup negligible."""

    def __init__(self, run: Callable[[int], TimedRun], copies: int) -> None:
        self.run, self.copies, self.startup_seconds = run, copies, run(0).seconds
        self.runs: list[TimedRun] = []

    def run_once(self) -> None:
        """Record one run, first increasing the copies until startup is a small enough fraction."""
        while self.startup_seconds > _MAX_STARTUP_FRACTION * (run := self.run(self.copies)).seconds:
            parsing_seconds = max(run.seconds - self.startup_seconds, self.startup_seconds / 2)
            self.copies = math.ceil(
                self.copies * self.startup_seconds / _MAX_STARTUP_FRACTION / parsing_seconds
            )
        self.runs.append(run)

    def compute_metrics(self, gold: list[Sentence]) -> dict[str, float | None]:
        """Return the median speed, the parsers' agreement and, if there is `gold`, their LAS."""
        trees = self.runs[0].trees[: len(gold) or None]
        return {
            "words_a_second": statistics.median(run.words / run.seconds for run in self.runs),
            "words": self.runs[-1].words,
            "start_up_share": compute_percent(self.startup_seconds, self.runs[-1].seconds),
            "parsers_agree": compute_percent(
                sum(_get_arcs(first) == _get_arcs(second) for first, second in trees), len(trees)
            ),
            **{
                f"las_{name}": compute_ud_scores(
                    gold[: len(trees)], [parser_trees[index] for parser_trees in trees]
                )["las"]
                for index, name in enumerate(_PARSERS)
                if gold
            },
        }


def _get_arcs(sentence: Sentence) -> tuple[list[int], list[str]]:
    return sentence.heads, sentence.deprels


def _measure_batch_invariance(system: TimedSystem) -> float | None:
    """Return the percentage of repeated sentences that get the same trees in a different batch."""
    first_arcs: dict[tuple[str, ...], list[object]] = {}
    matches = [
        first_arcs[key] == arcs
        for parser_trees in system.runs[-1].trees
        if first_arcs.setdefault(
            key := tuple(parser_trees[0].forms), arcs := list[object](map(_get_arcs, parser_trees))
        )
        is not arcs
    ]
    return compute_percent(sum(matches), len(matches))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("project", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--format", "name", type=click.Choice(list(map(str, InputFormat))), help="As for `load`.")
@click.option("--turns", default=2, help="Number of runs of each system.")
@click.option(
    "--copies",
    type=(int, int),
    default=(1, 1),
    help="Initial copies of FILE for the baseline and for `load`.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def main(
    project: Path, file: Path, name: str | None, turns: int, copies: tuple[int, int], as_json: bool
) -> None:
    configure_numeric_libraries()
    source = Source(file, file.name)
    format = InputFormat(name) if name else text_format.infer_format(source)
    texts = [passage.text for passage in text_format.read(source, format)]
    gold = (
        [entry.sentence for entry in conllu.read(source.read_lines(), file.name)]
        if format == "conllu"
        else []
    )
    with tempfile.TemporaryDirectory() as temp_directory:
        comparison = ThroughputComparison(
            project,
            texts,
            InputFormat.TEXT if format.is_running_text else InputFormat.LINES,
            Path(temp_directory),
        )
        systems = {
            "baseline": TimedSystem(comparison.run_baseline, copies[0]),
            "ours": TimedSystem(comparison.run_load, copies[1]),
        }
        for system in [*systems.values()] * turns:
            system.run_once()
    metrics = {key: system.compute_metrics(gold) for key, system in systems.items()}
    ratio = (metrics["ours"]["words_a_second"] or 0) / (metrics["baseline"]["words_a_second"] or 0)
    encoder_fraction = statistics.median(
        run.tagger_encoder_seconds / run.seconds for run in systems["baseline"].runs
    )
    overall: dict[str, Any] = {
        "ratio": ratio,
        "ratio_if_the_baseline_shared_its_encoder": ratio * (1 - encoder_fraction),
        "same_whatever_the_batch": _measure_batch_invariance(systems["ours"]),
    }
    if as_json:
        click.echo(json.dumps(overall | metrics, indent=2))
    else:
        click.echo(tabulate([{"": key, **row} for key, row in metrics.items()], "keys", floatfmt=".2f"))
        click.echo(tabulate(overall.items(), floatfmt=".2f"))


if __name__ == "__main__":
    main()

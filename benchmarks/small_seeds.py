"""Measure learning curves from small seeds, with and without pretraining and raw text.

    python benchmarks/small_seeds.py WORK TREEBANK_DIRECTORY... --pretrain SOURCE [--pretrain SOURCE]...

plain: the seed alone. pretrained: with --pretrain. raw-text: plain, with the rest of train as raw text.
equal-time: plain, with the budget that raw-text adds. loop: no seed, and a simulated annotator who fully
reviews the sentences that the queue serves.

Each seed is a random sample of the train file, and a larger seed contains the smaller ones. Scores are on
the test file, with gold tokens. No SOURCE may be in the language of a treebank. All projects have the
language `und`, so they share one base model, which is not weighted toward their families. Results are kept
in WORK, with a plot for each treebank. The table and the plots include those of earlier runs.
"""

import json
import random
from collections import defaultdict
from itertools import groupby, product
from pathlib import Path
from typing import Any

import click
from commands import measure_training, run_treebank
from tabulate import tabulate
from ud_files import read_split

from treebank.formats import conllu
from treebank.models.presets import (
    PARSER_COMPONENTS,
    TrainingOptions,
    make_adaptation_configs,
    make_training_configs,
)
from treebank.selection.ud_metrics import compute_ud_scores
from treebank.trees.sentence import Sentence, count_words
from treebank.utils.charts import render_line_chart
from treebank.utils.system import count_cores

VARIANTS = ("plain", "pretrained", "raw-text", "equal-time", "loop")
PLOTTED_VARIANTS = ("plain", "pretrained", "loop")
COLUMNS = {
    "treebank": "treebank", "variant": "variant", "sentences": "sentences", "words": "words",
    "cpu_minutes": "CPU minutes", "las": "LAS", "upos": "UPOS", "ufeats": "features",
}  # fmt: skip


def write_trees(path: Path, trees: list[Sentence]) -> Path:
    path.write_text(conllu.dumps(trees), "utf-8")
    return path


def compute_equal_time_effort(preset: Any) -> float:
    """Return the effort that gives the parsers the CPU time of adapting the encoder too."""
    options = TrainingOptions("und", preset, "encoder", seed=0)
    configs = make_training_configs(options, "")
    adaptation = list(make_adaptation_configs(["encoder"], options).values())[-1]
    parser_seconds = sum(configs[component].budget_seconds for component in PARSER_COMPONENTS)
    return 1 + count_cores() * adaptation.budget_seconds / parser_seconds


def measure_seed(
    project: Path, seed: list[Sentence], raw: list[Sentence], test: list[Sentence], options: list[str]
) -> dict[str, Any]:
    """Train `project` on `seed` with `raw` as its raw text, and return the cost and the scores."""
    if seed:
        run_treebank(project, "import", write_trees(project / "seed.conllu", seed), "--split", "train")
    if raw:
        run_treebank(project, "config", "splits.held_out", "0")
        (project / "raw.txt").write_text("\n".join(tree.text for tree in raw), "utf-8")
        run_treebank(project, "load", project / "raw.txt", "--format", "lines")
    result = measure_training(project, *options)
    test_path = write_trees(project / "test.conllu", [tree.copy_unannotated() for tree in test])
    scores = compute_ud_scores(test, conllu.loads(run_treebank(project, "parse", test_path)[0]))
    return {**result, **scores, "sentences": len(seed), "words": count_words(seed)}


def simulate_loop(
    project: Path, pool: list[Sentence], test: list[Sentence], options: list[str], loop_options: list[str]
) -> list[dict[str, Any]]:
    """Run the simulated loop from no seed, and return the annotated words and LAS of each round."""
    run_treebank(project, "config", "queue.goal", "ud")
    run_treebank(project, "import", write_trees(project / "test.conllu", test), "--split", "test")
    run_treebank(project, "train", *options)
    pool_path = write_trees(project / "pool.conllu", pool)
    rounds = json.loads(run_treebank(project, "simulate", pool_path, "--json", *loop_options)[0])["rounds"]
    return [{"words": row["words_settled"], "las": row["las"]} for row in rounds]


def write_plots(work: Path, rows: list[dict[str, Any]]) -> None:
    """Plot LAS against annotated words for each treebank of the sorted `rows`."""
    plotted_rows = (row for row in rows if row["variant"] in PLOTTED_VARIANTS)
    for treebank, group in groupby(plotted_rows, lambda row: row["treebank"]):
        lines = defaultdict(list)
        for row in group:
            lines[row["variant"]].append((row["words"], row["las"]))
        max_words = max(words for line in lines.values() for words, _ in line)
        ticks = range(0, max_words + 1000, 1000)
        chart = render_line_chart(f"LAS on {treebank}", "Annotated words", ticks, lines)
        (work / f"{treebank}.svg").write_text(chart, "utf-8")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument(
    "treebank_directories", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--pretrain", "sources", multiple=True, required=True, help="As for `treebank train`.")
@click.option(
    "--size", "sizes", multiple=True, type=click.IntRange(0), default=(0, 50, 200), help="Sentences."
)
@click.option("--variant", "variants", multiple=True, type=click.Choice(VARIANTS), default=VARIANTS)
@click.option("--preset", default="quick", help="Training preset.")
@click.option("--rounds", default=4, help="Rounds of the loop.")
@click.option("--words", default=1000, help="Words that are annotated in each round.")
@click.option("--pool", type=int, help="Sentences that the loop chooses from (default: all of train).")
def main(
    work: Path,
    treebank_directories: tuple[Path, ...],
    sources: tuple[str, ...],
    sizes: tuple[int, ...],
    variants: tuple[str, ...],
    preset: str,
    rounds: int,
    words: int,
    pool: int | None,
) -> None:
    work /= preset
    for directory, variant in product(treebank_directories, variants):
        train, test = (read_split(directory, split) for split in ("train", "test"))
        random.Random(1).shuffle(train)
        options = [
            f"--preset={preset}",
            *(f"--pretrain={name}" for name in (sources if variant in ("pretrained", "loop") else ["none"])),
        ]
        if variant == "equal-time":
            options.append(f"--effort={compute_equal_time_effort(preset)}")
        for size in [0] if variant == "loop" else sizes:
            project = work / f"{directory.name}-{variant}-{size}"
            result_path = project.with_name(f"{project.name}.json")
            if result_path.exists() or not (size or variant in ("pretrained", "loop")):
                continue
            if not project.exists():
                run_treebank(Path(), "init", project, "--lang", "und")
            if variant == "loop":
                loop_options = [f"--rounds={rounds}", f"--words={words}"]
                results = simulate_loop(project, train[:pool], test, options, loop_options)
            else:
                raw = train[size:] if variant == "raw-text" else []
                results = [measure_seed(project, train[:size], raw, test, options)]
            labels = {"treebank": directory.name, "variant": variant}
            result_path.write_text(json.dumps([labels | result for result in results], indent=1))
    rows = [row for path in work.glob("*.json") for row in json.loads(path.read_text())]
    rows.sort(key=lambda row: (row["treebank"], VARIANTS.index(row["variant"]), row["words"]))
    write_plots(work, rows)
    table = [list(map(row.get, COLUMNS)) for row in rows]
    click.echo(tabulate(table, list(COLUMNS.values()), tablefmt="github", floatfmt=".1f", missingval="-"))


if __name__ == "__main__":
    main()

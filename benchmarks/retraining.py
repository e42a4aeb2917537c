"""Compare the training loop from a small seed with baselines. The rest of the train split is the raw text.

    python benchmarks/retraining.py WORK TREEBANK_DIRECTORY [--only RUN]...

alone: self-training rounds with no annotator. equal-time: the seed alone, with the budget of the seed and of
all rounds. annotated: rounds with a simulated annotator. full: four times the seed, fully annotated.
full-equal-time: those trees, with the budget of the seed and of all rounds.
Projects, curves and results are kept in WORK, and a run that has a result there is not repeated.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from commands import run_treebank
from tabulate import tabulate
from ud_files import find_split_file, read_trees

from treebank.formats import conllu
from treebank.models.presets import WARM_START_BUDGET_FRACTION
from treebank.trees.sentence import Sentence

RUNS = ("alone", "equal-time", "annotated", "full", "full-equal-time")


class RetrainingExperiment:
    """A shuffled UD treebank, and a directory for the projects and results that are made from it."""

    def __init__(self, work_directory: Path, treebank_directory: Path, options: list[str]) -> None:
        self.work_directory, self.options = work_directory, options
        train, self.dev, self.test = (
            find_split_file(treebank_directory, split) for split in ("train", "dev", "test")
        )
        self.trees = read_trees(train)
        random.Random(1).shuffle(self.trees)
        work_directory.mkdir(parents=True, exist_ok=True)

    def run_cached(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the saved JSON result `name`, calling `compute` first if there is none."""
        if not (result_path := self.work_directory / f"{name}.json").exists():
            result_path.write_text(json.dumps(compute(), indent=1))
        return json.loads(result_path.read_text())

    def write_trees(self, name: str, trees: list[Sentence]) -> Path:
        """Write `trees` to a CoNLL-U file in the work directory, and return its path."""
        (path := self.work_directory / f"{name}.conllu").write_text(conllu.dumps(trees), "utf-8")
        return path

    def train(self, name: str, sentences: int, effort: float = 1) -> dict[str, Any]:
        """Train the project `name` on the first `sentences` trees, and return its time and test scores."""
        project = self.work_directory / name
        if not project.exists():
            run_treebank(Path(), "init", project, "--lang", self.test.name.partition("_")[0])
        run_treebank(
            project, "import", self.write_trees(f"{name}-train", self.trees[:sentences]), self.dev, self.test
        )
        model = json.loads(
            run_treebank(project, "train", "--json", "--effort", str(effort), *self.options)[0]
        )
        scores = json.loads(run_treebank(project, "evaluate", "--json")[0])
        selection = {key: scores["selection"][key] for key in ("coverage", "precision")}
        return {"training_seconds": model["training_seconds"], "las": scores["ensemble"]["las"], **selection}

    def simulate_rounds(self, name: str, raw: list[Sentence], *options: object) -> list[dict[str, Any]]:
        """Run `treebank simulate` from the seed project on `raw`, and return each round's metrics."""
        arguments = (self.write_trees("raw", raw), "--json", "--curves", self.work_directory / name, *options)
        return json.loads(run_treebank(self.work_directory / "seed", "simulate", *map(str, arguments))[0])[
            "rounds"
        ]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument("treebank_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only", "runs", type=click.Choice(RUNS), multiple=True, default=RUNS, help="Run only this variant."
)
@click.option("--preset", default="standard", help="Training preset.")
@click.option("--encoder", default="auto", help="Encoder name or directory.")
@click.option("--sentences", default=500, help="Number of sentences in the seed.")
@click.option("--raw", type=int, help="Maximum number of raw sentences to load.")
@click.option("--rounds", default=3, help="Number of retraining rounds.")
@click.option("--effort", default=1.0, help="Scale of each round's training budget.")
def main(
    work: Path,
    treebank_directory: Path,
    runs: tuple[str, ...],
    preset: str,
    encoder: str,
    sentences: int,
    raw: int | None,
    rounds: int,
    effort: float,
) -> None:
    experiment = RetrainingExperiment(
        work.resolve(), treebank_directory, ["--preset", preset, "--encoder", encoder]
    )
    seed = experiment.run_cached("seed", lambda: experiment.train("seed", sentences))
    text, common_options = experiment.trees[sentences:][:raw], ("--rounds", rounds, "--effort", effort)
    added_word_count = sum(len(tree.words) for tree in experiment.trees[sentences : 4 * sentences])
    query_word_budget = added_word_count // 2 - max(
        len(tree.words) for tree in text
    )  # the annotator finishes a sentence once begun
    total_effort = 1 + rounds * effort * WARM_START_BUDGET_FRACTION

    def train_on_full_annotation(name: str, effort: float) -> list[dict[str, Any]]:
        return [{"words_asked": added_word_count, **experiment.train(name, 4 * sentences, effort)}]

    run_functions = {
        "alone": lambda: experiment.simulate_rounds("alone", text, *common_options, "--words", 0),
        "equal-time": lambda: [experiment.train("equal-time", sentences, total_effort)],
        "annotated": lambda: experiment.simulate_rounds(
            "annotated", text, *common_options, "--words", query_word_budget // rounds
        ),
        "full": lambda: train_on_full_annotation("full", 1),
        "full-equal-time": lambda: train_on_full_annotation("full-equal-time", total_effort),
    }
    rows = [{"run": run, **row} for run in runs for row in experiment.run_cached(run, run_functions[run])]
    click.echo(tabulate([{"run": "seed", **seed}, *rows], "keys", "github", floatfmt=".1f", missingval="-"))


if __name__ == "__main__":
    main()

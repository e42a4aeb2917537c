"""Evaluate robustness, fragments, fluency and roles on an English project, replacing its fragmenters.

    python benchmarks/ungrammatical.py PROJECT DATA WORK [--only NAME]...

DATA holds jfleg, cweb, mlqe_pe and up_en_ewt. A NAME is `robustness`, or a text and a fragmenter, such as
`learner-all`. Each result stays in WORK, and a run that has its results there is not repeated.
"""

import json
from pathlib import Path
from typing import Any

import click
from commands import run_treebank

FRAGMENTER_OPTIONS = {
    "basic": ("--features", "basic"),
    "ensemble": ("--features", "ensemble"),
    "parser": ("--method", "parser"),
    "seq2seq": ("--method", "seq2seq"),
    "all": (),
}
RUNS = (
    "robustness",
    *(f"{text}-{name}" for text in ("learner", "translation") for name in FRAGMENTER_OPTIONS),
)


class UngrammaticalExperiment:
    """A project with the training and test files of learner text and of machine translation."""

    def __init__(self, project: Path, data: Path, work: Path) -> None:
        self.project, self.data_directory, self.work_directory = project, data, work
        learner, translation = data / "jfleg", data / "mlqe_pe" / "ro-en"
        self.train = {
            "learner": [learner / "dev.src", *sorted(learner.glob("dev.ref?"))],
            "translation": [translation / "train.mt", translation / "train.pe"],
        }
        self.test = {
            "learner": [learner / "test.src", learner / "test.ref0"],
            "translation": [translation / "test.mt", translation / "test.pe"],
        }

    def run_json_command(self, *arguments: str | Path) -> Any:
        """Run a `treebank` command with `--json`, and return its parsed output."""
        return json.loads(run_treebank(self.project, *arguments, "--json")[0])

    def evaluate_robustness(self) -> dict[str, Any]:
        """Return the parsers' robustness on each test set."""
        tests = {path.stem: [path] for path in sorted(self.data_directory.glob("cweb/*.test.m2"))} | self.test
        return {name: self.run_json_command("robustness", *files) for name, files in tests.items()}

    def evaluate_fragmenter(self, text: str, name: str) -> dict[str, Any]:
        """Train the fragmenter variant `name` on the text type `text`, and return its scores."""
        test = self.test[text]
        results = {
            "training": self.run_json_command(
                "fragments", "train", *self.train[text], *FRAGMENTER_OPTIONS[name]
            )
        }
        results["fragments"] = self.run_json_command("fragments", "evaluate", *test)
        if name in ("basic", "all"):
            rates = ("--rates", test[0].with_suffix(".hter")) if text == "translation" else ()
            results["fluency"] = self.run_json_command("fluency", "evaluate", *test, *rates)
        return results | (self.evaluate_roles(text) if (text, name) == ("learner", "all") else {})

    def evaluate_roles(self, text: str) -> dict[str, Any]:
        """Train the role labeler, and return its scores and those of the role filter."""
        labeler = self.run_json_command(
            "roles", "train-labeller", *sorted(self.data_directory.glob("up_en_ewt/*.conllu*"))
        )
        files = [self.work_directory / f"{path.name}.roles" for path in self.test[text]]
        for path, labeled_path in zip(self.test[text], files, strict=True):
            run_treebank(self.project, "roles", "label", path, "--format", "tokens", "-o", labeled_path)
        return {"labeller": labeler, "roles": self.run_json_command("roles", "evaluate", *files)}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("project", type=Path)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=Path)
@click.option(
    "--only", "runs", type=click.Choice(RUNS), multiple=True, default=RUNS, help="Run only this variant."
)
def main(project: Path, data: Path, work: Path, runs: tuple[str, ...]) -> None:
    experiment = UngrammaticalExperiment(project, data, work)
    work.mkdir(parents=True, exist_ok=True)
    for run in runs:
        if not (result_path := work / f"{run}.json").exists():
            result = (
                experiment.evaluate_robustness()
                if run == "robustness"
                else experiment.evaluate_fragmenter(*run.split("-"))
            )
            result_path.write_text(json.dumps(result, indent=1))
        click.echo(f"{run}: {result_path.read_text()}")


if __name__ == "__main__":
    main()

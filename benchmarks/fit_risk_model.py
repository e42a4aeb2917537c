"""Fit the shipped weights of the risk model on the dev sets of trained projects, and print them as JSON.

    python benchmarks/fit_risk_model.py PROJECT... > weights.json

Each project contributes a sample of the same size as in its own training. The output replaces
treebank/annotation/risk_weights.json, from which the fit starts.
"""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import click

from treebank.annotation.label_statistics import LabelStatistics
from treebank.annotation.log_linear import Choices, fit_weights
from treebank.annotation.risk_fitting import collect_examples, sample_for_fitting
from treebank.annotation.risk_model import REVIEWED_COLUMNS, SHIPPED_WEIGHTS, RiskModel
from treebank.operations.inference.parser import load_ensemble, require_active_model
from treebank.operations.training.datasets import load_datasets
from treebank.operations.training.raw_text import parse_in_batches
from treebank.project import open_project
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence

ParsedDev = tuple[Sequence[Sentence], Sequence[Sentence], Sequence[Parse]]  # train, dev and the parses of dev

MIN_RELATION_WEIGHT = 0.1  # a smaller weight of a single relation is not shipped


def parse_dev(project_directory: Path) -> ParsedDev:
    with open_project(project_directory) as project, project.sessions() as session:
        datasets = load_datasets(session, datetime.now(UTC))
        ensemble = load_ensemble(project, require_active_model(session).id)
        return datasets.project_trees, datasets.dev, parse_in_batches(ensemble, datasets.dev)


def fit_pooled_weights(projects: Iterable[ParsedDev]) -> dict[str, dict[str, float]]:
    examples: dict[str, list[Choices]] = {column: [] for column in REVIEWED_COLUMNS}
    for train, dev, parses in projects:
        indices, model = (
            sample_for_fitting(parses, dev),
            RiskModel(statistics=LabelStatistics.from_sentences(train)),
        )
        sample = collect_examples(
            [parses[index] for index in indices], [dev[index] for index in indices], model
        )
        for column in examples:
            examples[column] += sample[column]
    return {
        column: {
            name: weight
            for name, weight in fit_weights(examples[column], SHIPPED_WEIGHTS[column]).items()
            if abs(weight) >= (MIN_RELATION_WEIGHT if "=" in name else 0.001)
        }
        for column in examples
    }


@click.command(help=__doc__)
@click.argument("project_directories", nargs=-1, required=True, type=Path)
def main(project_directories: tuple[Path, ...]) -> None:
    click.echo(json.dumps(fit_pooled_weights(map(parse_dev, project_directories)), indent=1))


if __name__ == "__main__":
    main()

"""Compare self-training strategies over one round from a seed model. Scores are on the dev split.

    python benchmarks/self_training.py WORK TREEBANK_DIRECTORY [--only STRATEGY]...

WORK is shared with retraining.py. The time limit is disabled, so all strategies get the same computation.
"""

import math
import pickle
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import click
import torch
from retraining import RetrainingExperiment
from tabulate import tabulate

from treebank.models.encoders import subword
from treebank.models.ensemble import PARSER_CLASSES, open_text_ensemble
from treebank.models.presets import (
    TrainingConfig,
    TrainingOptions,
    make_training_configs,
    make_warm_start_configs,
)
from treebank.models.training import parser_training, schedule
from treebank.operations.inference.parser import require_active_model
from treebank.operations.revisions.thresholds import get_min_precision
from treebank.operations.training.datasets import load_datasets
from treebank.operations.training.dev_predictions import predict_dev
from treebank.operations.training.raw_text import parse_in_batches
from treebank.operations.training.validation import evaluate_predictions
from treebank.project import open_project
from treebank.storage.model_files import open_cached_model
from treebank.trees.analysis import Parse, SoftTree
from treebank.trees.sentence import Sentence, compute_sentence_key
from treebank.utils.progress import ignore_progress

LabelFunction = Callable[[Sequence[Parse], str], list[SoftTree]]  # the str names the parser to train


def make_no_labels(parses: Sequence[Parse], parser: str) -> list[SoftTree]:
    """Return no pseudo-labels, as the control."""
    return []


def label_agreed_sentences(parses: Sequence[Parse], parser: str) -> list[SoftTree]:
    """Return the trees on which both parsers agree fully."""
    return label_agreed_arcs([parse for parse in parses if parse.agreed], parser)


def label_agreed_arcs(parses: Sequence[Parse], parser: str) -> list[SoftTree]:
    """Return partial trees of the arcs on which both parsers agree."""
    trees = []
    for parse in parses:
        first, second = (set(analysis.tree) for analysis in parse.analyses.values())
        trees.append(SoftTree.from_arcs(parse.sentence.forms, sorted(first & second)))
    return [tree for tree in trees if tree.arcs]


def label_with_probabilities(parses: Sequence[Parse], parser: str) -> list[SoftTree]:
    """Return soft trees weighted by the parsers' arc probabilities."""
    return [SoftTree.from_analyses(parse.sentence.forms, list(parse.analyses.values())) for parse in parses]


def label_largest_deficits(parses: Sequence[Parse], parser: str) -> list[SoftTree]:
    """Return soft trees for the 40% of sentences where `parser` is furthest behind the ensemble."""

    def compute_deficit(parse: Parse) -> float:
        parser_arcs, ensemble_analysis = parse.analyses[parser].arcs, parse.ensemble
        return sum(
            max(ensemble_analysis.arcs[arc] - parser_arcs.get(arc, 0), 0) for arc in ensemble_analysis.tree
        ) / (len(ensemble_analysis.heads) + 4)

    return label_with_probabilities(
        sorted(parses, key=compute_deficit, reverse=True)[: len(parses) * 2 // 5], parser
    )


class Strategy(NamedTuple):
    """A self-training variant. The defaults are those of `treebank train`."""

    make_labels: LabelFunction = label_with_probabilities
    word_dropout_rate: float = subword._WORD_DROPOUT_RATE
    synthetic_fraction: float = schedule._MAX_SYNTHETIC_FRACTION
    is_mixed: bool = False
    is_warm_start: bool = True


STRATEGIES = {
    "people-only": Strategy(make_no_labels),
    "agreed-sentences": Strategy(label_agreed_sentences, 0.15, 0.7, is_mixed=True),
    "agreed-arcs": Strategy(label_agreed_arcs, 0.15, 0.7, is_mixed=True),
    "own-samples": Strategy(label_largest_deficits, 0.15, 0.7, is_mixed=True),
    "mixed": Strategy(synthetic_fraction=0.7, is_mixed=True),
    "people-last": Strategy(),
    "half-the-share": Strategy(synthetic_fraction=0.3),
    "from-nothing": Strategy(is_warm_start=False),
}


def train_with_strategy(
    parser: str,
    strategy: Strategy,
    config: TrainingConfig,
    seed_trees: list[Sentence],
    soft_trees: list[SoftTree],
    old_directory: Path,
    new_directory: Path,
) -> None:
    """Train one parser. This overrides module constants, so it must run in a separate process."""

    def build_schedule(*arguments: Any) -> schedule.Schedule:
        steps = schedule.build_parser_schedule(*arguments)._replace(time_limit=math.inf)
        streams = [
            [step for step in steps.batches if step.is_synthetic == is_synthetic]
            for is_synthetic in (False, True)
        ]
        interleaved = sorted(
            ((index + 0.5) / len(stream), step) for stream in streams for index, step in enumerate(stream)
        )
        return steps._replace(batches=[step for _, step in interleaved]) if strategy.is_mixed else steps

    torch.set_num_threads(1)
    subword._WORD_DROPOUT_RATE, schedule._MAX_SYNTHETIC_FRACTION = (
        strategy.word_dropout_rate,
        strategy.synthetic_fraction,
    )
    config, parent = (
        replace(config, is_warm_start=strategy.is_warm_start),
        old_directory / parser if strategy.is_warm_start else None,
    )
    with patch.object(parser_training, schedule.build_parser_schedule.__name__, build_schedule):
        parser_training.train_parser(
            PARSER_CLASSES[parser],
            seed_trees,
            config,
            new_directory / parser,
            ignore_progress,
            (),
            soft_trees,
            parent,
        )


class SelfTrainingRound:
    """The seed model and its cached parses of the raw sentences."""

    def __init__(self, experiment: RetrainingExperiment, raw: list[Sentence]) -> None:
        self._directory = experiment.work_directory / "lessons"
        with open_project(experiment.work_directory / "seed") as project, project.sessions() as session:
            self._model = require_active_model(session)
            self._data = load_datasets(session, self._model.created_at)
            self._min_precision = get_min_precision(session)
            with open_cached_model(session, self._model, project.cache_directory / "models") as files:
                shutil.copytree(files, self._directory / "seed", dirs_exist_ok=True)
        if not (parses_path := self._directory / f"{len(raw)}.pickle").exists():
            unseen = [
                sentence for sentence in raw if compute_sentence_key(sentence) not in self._data.excluded_keys
            ]
            parses_path.write_bytes(
                pickle.dumps(parse_in_batches(open_text_ensemble(self._directory / "seed"), unseen))
            )
        self._parses = pickle.loads(parses_path.read_bytes())

    def evaluate_strategy(self, strategy: Strategy) -> dict[str, float]:
        """Train both parsers with `strategy`, and return their dev scores."""
        old_directory, new_directory, seed_trees = (
            self._directory / "seed",
            self._directory / "new",
            self._data.train,
        )
        shutil.rmtree(new_directory, ignore_errors=True)
        shutil.copytree(old_directory, new_directory)
        configs = make_warm_start_configs(
            make_training_configs(TrainingOptions.from_dict(self._model.options), seed_trees[0].text),
            generation=1,
        )
        with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
            futures = [
                pool.submit(
                    train_with_strategy,
                    parser,
                    strategy,
                    config,
                    seed_trees,
                    strategy.make_labels(self._parses, parser),
                    old_directory,
                    new_directory,
                )
                for parser, config in configs.items()
            ]
        for future in futures:
            future.result()
        predictions = predict_dev(open_text_ensemble(new_directory), self._data.dev)
        tables = evaluate_predictions(predictions, self._model, self._data, self._min_precision).columns[
            "scores"
        ]
        return {
            **{name: scores["las"] for name, scores in tables["parsers"].items()},
            "ensemble": tables["ensemble"]["las"],
            "agree": tables["agreement"]["coverage"],
            "right": tables["agreement"]["precision"],
            "accepted": tables["selection"]["coverage"],
        }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument("treebank_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only",
    "strategies",
    type=click.Choice(list(STRATEGIES)),
    multiple=True,
    default=list(STRATEGIES),
    help="Run only this variant.",
)
@click.option("--preset", default="quick", help="Training preset.")
@click.option("--sentences", default=500, help="Number of sentences in the seed.")
@click.option("--raw", default=4000, help="Number of sentences that the seed model parses.")
def main(
    work: Path, treebank_directory: Path, strategies: tuple[str, ...], preset: str, sentences: int, raw: int
) -> None:
    experiment = RetrainingExperiment(work.resolve(), treebank_directory, ["--preset", preset])
    experiment.run_cached("seed", lambda: experiment.train("seed", sentences))
    training_round = SelfTrainingRound(experiment, experiment.trees[sentences:][:raw])
    rows = [
        {
            "way": strategy,
            **experiment.run_cached(
                strategy, partial(training_round.evaluate_strategy, STRATEGIES[strategy])
            ),
        }
        for strategy in strategies
    ]
    click.echo(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()

"""Cross-validate the ranker, the dependency parser and their agreement on the ambiguous items, in 5 folds.

    python benchmarks/hpsg.py WORK PROFILE... [--also PROFILE]... [--preset quick] [--fold N]...

Each fold trains both on all other items and on the gold of `--also`, but never on a text that it tests.
There is no minimum precision. Each fold's results are kept in WORK, so that folds can run in parallel.
"""

import pickle
import random
from pathlib import Path

import click

from treebank.cli.formatting import metrics
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.items import load_item
from treebank.hpsg.metrics import compute_reading_metrics
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profiles import Profile, find_profiles
from treebank.hpsg.ranker import Ranker
from treebank.models.presets import GRAMMAR_COMPONENT, Preset, TrainingOptions, make_training_configs
from treebank.selection.calibration import Calibration
from treebank.selection.metrics import ParseOutcome, tabulate_outcomes
from treebank.selection.selector import Selector
from treebank.trees.sentence import Sentence, compute_sentence_key
from treebank.utils.progress import ignore_progress
from treebank.utils.system import configure_numeric_libraries

_FOLD_COUNT = 5


def read_gold_trees(names: tuple[str, ...]) -> list[Sentence]:
    """Return the gold trees of the profiles at the paths `names`."""
    return [
        tree
        for directory in find_profiles(names)
        for tree in read_profile(Profile(directory)).build_gold_trees()
    ]


def run_fold(
    train: list[Sentence], test: list[Sentence], options: TrainingOptions, directory: Path
) -> list[ParseOutcome]:
    """Train the ranker and the parser in `directory`, and return the outcomes on `test`."""
    from treebank.hpsg.ensemble import open_grammar_ensemble
    from treebank.models.ensemble import PARSER_CLASSES
    from treebank.models.training.parser_training import train_parser

    (directory / GRAMMAR_COMPONENT).mkdir(parents=True, exist_ok=True)
    Ranker.fit(
        [(tree.parser_input, gold) for tree in train if tree.parser_input and (gold := read_derivation(tree))]
    ).save(directory / GRAMMAR_COMPONENT)
    config = make_training_configs(options, "".join(tree.text for tree in train))["supar"]
    train_parser(PARSER_CLASSES["supar"], train, config, directory / "supar", ignore_progress)
    selector = Selector(0, Calibration(), 0)
    parses = open_grammar_ensemble(directory).parse(test, baselines=True)
    return [
        ParseOutcome(tree, parse, selector.classify_parse(parse))
        for tree, parse in zip(test, parses, strict=True)
    ]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument("profiles", nargs=-1, required=True)
@click.option("--also", multiple=True, help="A profile whose gold is added to the training data.")
@click.option("--lang", default="es", help="Language code of the profiles.")
@click.option("--preset", default="quick", help="Training preset.")
@click.option("--encoder", default="auto", help="Encoder name or directory.")
@click.option(
    "--fold", "folds", type=click.IntRange(0, _FOLD_COUNT - 1), multiple=True, default=range(_FOLD_COUNT)
)
def main(
    work: Path,
    profiles: tuple[str, ...],
    also: tuple[str, ...],
    lang: str,
    preset: Preset,
    encoder: str,
    folds: tuple[int, ...],
) -> None:
    configure_numeric_libraries()
    result_paths = [work / f"{fold}.pickle" for fold in range(_FOLD_COUNT)]
    if pending_folds := [fold for fold in folds if not result_paths[fold].exists()]:
        gold, extra_gold = read_gold_trees(profiles), read_gold_trees(also)
        ambiguous = [tree for tree in gold if load_item(tree).forest.count_readings() > 1]
        random.Random(1).shuffle(ambiguous)
        for fold in pending_folds:
            test_keys = set(map(compute_sentence_key, test := ambiguous[fold::_FOLD_COUNT]))
            train = [tree for tree in gold + extra_gold if compute_sentence_key(tree) not in test_keys]
            outcomes = run_fold(train, test, TrainingOptions(lang, preset, encoder, 1), work / f"{fold}")
            result_paths[fold].write_bytes(pickle.dumps(outcomes))
    outcomes = [
        outcome for path in result_paths if path.exists() for outcome in pickle.loads(path.read_bytes())
    ]
    tables = tabulate_outcomes(outcomes) | {"readings": compute_reading_metrics(outcomes)}
    click.echo(
        metrics.format_evaluation(tables | {"model": "of each fold", "min_precision": 0, "explanation": []})
    )


if __name__ == "__main__":
    main()

"""Cross-validate a small seed without a dev split, and train the final model on all of it.

Each fold is held out of one training run. The final model continues the run of the first fold, which is the
held-out dev set, so that most of the budget still goes into the model that is kept.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from more_itertools import divide
from sqlalchemy.orm import Session

from treebank.enums import SMALL_SEED_WORDS, State
from treebank.models.presets import GRAMMAR_COMPONENT, NO_ENCODER, PARSER_COMPONENTS, TrainingConfig
from treebank.models.training.orchestrator import TrainingData
from treebank.operations.training.datasets import Datasets, DevSource, filter_scorable, load_datasets
from treebank.operations.training.plan import TrainingPlan, TrainingRun, hash_trees
from treebank.trees.sentence import Sentence, compute_sentence_key, count_words

log = logging.getLogger(__name__)

_MAX_FOLDS = 5
_FINAL_BUDGET_FRACTION = 0.25  # of a parser's budget; a fold's run gets the remainder
_FINAL_EPOCH_FRACTION = 0.2
_HELD_OUT_REPETITIONS = 3  # in the final run, which is the only one that trains on the first fold
# The cost of a fold's run, on the reference core for budgets.
_WORDS_PER_SECOND = 150
_FIXED_SECONDS = 100  # for the components other than the parsers


def add_cross_validation(session: Session, as_of: datetime, plan: TrainingPlan) -> TrainingPlan:
    """Return `plan` with folds and a final run on the whole seed, or unchanged if it does not qualify."""
    if not _can_cross_validate(plan):
        return plan
    complete = load_datasets(session, as_of, holds_out_dev=False)
    word_count = count_words(complete.train)
    if word_count >= SMALL_SEED_WORDS or complete.dev:
        return plan
    fold_configs = {
        component: replace(config, budget_seconds=config.budget_seconds * (1 - _FINAL_BUDGET_FRACTION))
        if component in PARSER_COMPONENTS
        else config
        for component, config in plan.configs.items()
    }
    folds = _split_folds(plan, _count_affordable_folds(plan.configs, word_count))
    log.info(
        "The seed is small, so it is cross-validated: %s sentences in %d %s. "
        "The final model is then trained on all %s.",
        f"{sum(map(len, folds)):,}",
        len(folds),
        "fold" if len(folds) == 1 else "folds",
        f"{len(complete.train):,}",
    )
    return replace(
        plan,
        datasets=replace(
            plan.datasets, project_trees=complete.project_trees, tier_counts=complete.tier_counts
        ),
        training_data=_build_final_data(plan, complete),
        configs=_make_final_configs(plan.configs),
        folds=[TrainingRun(_build_fold_data(plan, complete, fold), fold_configs) for fold in folds],
        training_keys=plan.training_keys | set(map(compute_sentence_key, complete.train)),
        trained_on=plan.trained_on | complete.tier_counts,
        snapshot={
            **plan.snapshot,
            "trees_sha256": hash_trees(complete.train),
            "words": word_count,
            "text_pipeline_words": word_count,
            "folds": len(folds),
        },
    )


def _count_affordable_folds(configs: Mapping[str, TrainingConfig], word_count: int) -> int:
    """Return how many runs on `word_count` words fit the budget of `configs`, and at least 1."""
    config = configs[PARSER_COMPONENTS[0]]
    run_seconds = _FIXED_SECONDS + config.max_epochs * word_count / _WORDS_PER_SECOND
    return min(max(int((1 - _FINAL_BUDGET_FRACTION) * config.budget_seconds / run_seconds), 1), _MAX_FOLDS)


def _can_cross_validate(plan: TrainingPlan) -> bool:
    """Return whether dev is held out of the seed, and training on it later is possible and useful.

    A warm start may depend on data that the project lacks, so its parent could not be retrained without a
    fold. An encoder without pretrained weights has a closed vocabulary, which the final run cannot extend.
    """
    return (
        plan.datasets.dev_source == DevSource.HELD_OUT
        and plan.parent is None
        and not plan.snapshot.get("has_base_labels")
        and plan.snapshot["words"] < SMALL_SEED_WORDS
        and GRAMMAR_COMPONENT not in plan.configs
        and all(plan.configs[component].encoder != NO_ENCODER for component in PARSER_COMPONENTS)
    )


def _split_folds(plan: TrainingPlan, fold_count: int) -> list[list[Sentence]]:
    """Return up to `fold_count` folds: the dev set, and runs of consecutive gold trees.

    Other reviewed trees are in no fold, because the queue selects sentences that are easier than the corpus.
    """
    datasets = plan.datasets
    pretrained_keys = plan.pretraining.mixture.compute_keys() if plan.pretraining else set()
    gold = filter_scorable(datasets.project_trees[: datasets.tier_counts[State.GOLD]])
    distinct = {compute_sentence_key(tree): tree for tree in gold}
    folds = (
        [tree for tree in fold if compute_sentence_key(tree) not in pretrained_keys]
        for fold in (datasets.dev, *divide(_MAX_FOLDS - 1, distinct.values()))
    )
    return list(filter(None, folds))[:fold_count]


def _build_fold_data(plan: TrainingPlan, complete: Datasets, fold: Sequence[Sentence]) -> TrainingData:
    """Return the data of `plan` with `fold` as its dev set, and the rest of the seed as training trees."""
    fold_keys = set(map(compute_sentence_key, fold))
    added = _list_held_out_trees(plan, complete)

    def select_training_trees(trees: Sequence[Sentence]) -> list[Sentence]:
        return [tree for tree in (*trees, *added) if compute_sentence_key(tree) not in fold_keys]

    data = plan.training_data
    return data._replace(
        trees=select_training_trees(data.trees),
        dev=fold,
        samples={component: select_training_trees(trees) for component, trees in data.samples.items()},
    )


def _build_final_data(plan: TrainingPlan, complete: Datasets) -> TrainingData:
    repeated = _list_held_out_trees(plan, complete) * (_HELD_OUT_REPETITIONS - 1)
    data = _build_fold_data(plan, complete, [])
    samples = {**data.samples, **dict.fromkeys(PARSER_COMPONENTS, (*data.trees, *repeated))}
    return data._replace(soft_trees=[], samples=samples)


def _list_held_out_trees(plan: TrainingPlan, complete: Datasets) -> list[Sentence]:
    """Return the training trees of `complete` that are missing from those of `plan`."""
    dev_keys = set(map(compute_sentence_key, plan.datasets.dev))
    return [tree for tree in complete.train if compute_sentence_key(tree) in dev_keys]


def _make_final_configs(configs: Mapping[str, TrainingConfig]) -> dict[str, TrainingConfig]:
    """Return the configs of the final run, whose parent is the model of the first fold."""
    # Stanza's tokenizer cannot continue a run, and would take as long again as the rest of the final run.
    final = {component: config for component, config in configs.items() if component != "tokenizer"}
    for component in (*PARSER_COMPONENTS, "segmenter"):
        if config := configs.get(component):
            final[component] = replace(
                config,
                budget_seconds=config.budget_seconds * _FINAL_BUDGET_FRACTION,
                max_epochs=config.max_epochs * _FINAL_EPOCH_FRACTION,
                is_warm_start=True,
            )
    final["tagger"] = replace(configs["tagger"], base_id="first fold")
    return final

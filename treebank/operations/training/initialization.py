"""Adapt a training plan to the model that it starts from: the active model, or a base model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from treebank.enums import MACHINE_STATES, MIN_SEED_WORDS
from treebank.models.presets import (
    GRAMMAR_COMPONENT,
    TEXT_COMPONENTS,
    TrainingOptions,
    make_head_configs,
    make_warm_start_configs,
)
from treebank.models.tagging.supervision import blank_masked_cells, count_tagged_words, iter_labels
from treebank.operations.training.datasets import Datasets, DevSource
from treebank.operations.training.plan import NO_TEXT, TrainingPlan, TrainingSnapshot, hash_trees
from treebank.operations.training.pretraining import PretrainingPlan, mark_base_start
from treebank.storage.tables.core import ModelRow
from treebank.trees.analysis import SoftTree
from treebank.trees.sentence import Sentence, compute_sentence_key, count_words

# A warm start requires that the parent was trained on at most this fraction of the dev set,
_MAX_SEEN_DEV_FRACTION = 0.1
# and that the raw text has grown to at most twice its size plus this margin.
_RAW_TEXT_MARGIN_CHARACTERS = 50_000
# The text components are retrained only on at least this fraction of the words that they were trained on.
_MIN_TEXT_PIPELINE_FRACTION = 0.9
_MIN_TOKENIZATION_WORDS = 500
_MAX_OVERSAMPLING_FACTOR = 10


def start_from_parent(plan: TrainingPlan, parent: ModelRow, parent_keys: set[int]) -> None:
    """Change `plan` to a warm start from `parent`."""
    snapshot, configs = plan.snapshot, plan.configs
    has_sufficient_words = (
        snapshot["words"] >= _MIN_TEXT_PIPELINE_FRACTION * parent.snapshot["text_pipeline_words"]
    )
    # The parent's segmentation has also learned from other treebanks, which a warm start does not read.
    keeps_segmentation = (
        "pretraining" in parent.snapshot
        and not plan.datasets.related
        and snapshot["words"] < _MIN_TOKENIZATION_WORDS
    )
    retrains_text_pipeline = (
        has_sufficient_words
        and not keeps_segmentation
        and parent.snapshot["trees_sha256"] != snapshot["trees_sha256"]
    )
    from_scratch = (GRAMMAR_COMPONENT, *TEXT_COMPONENTS) if retrains_text_pipeline else (GRAMMAR_COMPONENT,)
    plan.configs = (
        make_warm_start_configs(configs, parent.id)
        | {component: config for component, config in configs.items() if component in from_scratch}
        | make_head_configs(configs, is_warm_start=not has_sufficient_words)
    )
    if keeps_segmentation and "segmenter" in plan.configs:
        plan.configs["segmenter"] = replace(plan.configs["segmenter"], is_warm_start=True)
    snapshot["is_warm"], snapshot["raw_characters"] = True, parent.snapshot["raw_characters"]
    if not retrains_text_pipeline:
        snapshot["text_pipeline_words"] = parent.snapshot["text_pipeline_words"]
    plan.training_data = plan.training_data._replace(raw_text=NO_TEXT)
    plan.parent, plan.training_keys = parent, plan.training_keys | parent_keys
    if "pretraining" in parent.snapshot:
        snapshot["pretraining"] = parent.snapshot["pretraining"]
        snapshot["related_sha256"] = parent.snapshot["related_sha256"]
        # A tagger that started from scratch would lose what pretraining taught its parent.
        plan.configs["tagger"] = replace(plan.configs["tagger"], base_id=f"model {parent.id}")
        restrict_soft_trees(plan, parent.labels["deprel"])
        _add_text_samples(plan, plan.datasets.related)


def start_from_base(plan: TrainingPlan, pretraining: PretrainingPlan) -> None:
    """Change `plan` to start from the base model of `pretraining`."""
    datasets, mixture = plan.datasets, pretraining.mixture
    has_base_labels = count_tagged_words(datasets.train) < MIN_SEED_WORDS
    plan.pretraining, plan.configs = pretraining, mark_base_start(plan.configs, pretraining, has_base_labels)
    plan.snapshot["pretraining"], plan.snapshot["has_base_labels"] = pretraining.sources, has_base_labels
    plan.snapshot["related_sha256"] = hash_trees(datasets.related)
    plan.training_keys.update(mixture.compute_keys())
    plan.training_data = plan.training_data._replace(raw_text=NO_TEXT)
    # Dev may be empty, or have only short sentences that are also in the mixture.
    if plan.training_keys.issuperset(map(compute_sentence_key, datasets.dev)):
        datasets.dev, datasets.dev_source = list(map(blank_masked_cells, mixture.dev)), DevSource.PRETRAINING
        plan.training_data = plan.training_data._replace(dev=mixture.dev)
    if has_base_labels:
        # The base model's Stanza package is reused. A new copy would predict only the project's columns.
        plan.configs = {name: config for name, config in plan.configs.items() if not config.stanza_package}
        if plan.snapshot["words"] < MIN_SEED_WORDS:  # the base model is used unchanged
            plan.configs = {name: config for name, config in plan.configs.items() if not config.base_id}
            plan.trained_on |= dict.fromkeys(MACHINE_STATES, 0)
    else:
        restrict_soft_trees(plan, ())
    # Other languages' tokenization stands in until the project's own can be learned.
    _add_text_samples(
        plan, mixture.text_trees if plan.snapshot["words"] < _MIN_TOKENIZATION_WORDS else datasets.related
    )


def restrict_soft_trees(plan: TrainingPlan, other_deprels: Iterable[str]) -> None:
    """Keep the pseudo-labels with a relation that is in the training trees or in `other_deprels`.

    Text that a base model parsed also has the relations of other treebanks.
    """
    deprels = {*iter_labels(plan.training_data.trees, "deprel"), *other_deprels}
    soft_trees = []
    for tree in plan.training_data.soft_trees:
        has_known_deprel = [arc.deprel in deprels for arc in tree.arcs]
        if any(has_known_deprel):
            soft_trees.append(
                SoftTree(
                    tree.forms,
                    list(compress(tree.arcs, has_known_deprel)),
                    list(compress(tree.weights, has_known_deprel)),
                )
            )
    plan.training_data = plan.training_data._replace(soft_trees=soft_trees)


def _add_text_samples(plan: TrainingPlan, other_trees: Sequence[Sentence]) -> None:
    """Train segmentation on `other_trees` too, with the project's oversampled toward a third of the words."""
    if other_trees:
        repeat_count = count_words(other_trees) // (2 * plan.snapshot["words"] or 1)
        trees = [*plan.datasets.train * min(max(repeat_count, 1), _MAX_OVERSAMPLING_FACTOR), *other_trees]
        components = [name for name in (*TEXT_COMPONENTS, "segmenter") if name in plan.configs]
        plan.training_data = plan.training_data._replace(samples=dict.fromkeys(components, trees))
        plan.training_keys.update(map(compute_sentence_key, other_trees))


def can_warm_start(
    parent: ModelRow,
    training_keys: set[int],
    options: TrainingOptions,
    datasets: Datasets,
    snapshot: TrainingSnapshot,
) -> bool:
    """Return whether `parent` has the same architecture, pretraining and raw text, and saw little of dev."""
    options = options.strip_directory_paths() if "imported_from" in parent.snapshot else options
    parent_options = TrainingOptions.from_dict(parent.options)
    is_compatible = all(
        getattr(parent_options, key) == getattr(options, key)
        for key in ("preset", "encoder", "stanza_package")
    )
    has_same_pretraining = (
        not options.pretrain or set(options.pretraining_sources) == set(parent_options.pretraining_sources)
    ) and (not datasets.related or parent.snapshot.get("related_sha256") == hash_trees(datasets.related))
    return (
        is_compatible
        and has_same_pretraining
        and bool(parent.snapshot and datasets.train and datasets.dev)
        and not parent.snapshot.get("has_base_labels")
        and snapshot["raw_characters"] <= 2 * parent.snapshot["raw_characters"] + _RAW_TEXT_MARGIN_CHARACTERS
        and sum(compute_sentence_key(sentence) in training_keys for sentence in datasets.dev)
        <= _MAX_SEEN_DEV_FRACTION * len(datasets.dev)
    )

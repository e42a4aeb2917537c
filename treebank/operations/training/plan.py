"""The inputs of a training run, and the row of the model that it produces."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple, NotRequired, TypedDict

from sqlalchemy.orm import Session

from treebank.enums import ModelState, State
from treebank.formats import conllu
from treebank.models.presets import (
    TrainingConfig,
    TrainingOptions,
)
from treebank.models.pretraining.provenance import SourceRecord
from treebank.models.tagging.supervision import iter_labels
from treebank.models.training.orchestrator import RawText, TrainingData
from treebank.operations.revisions.validation import infer_validity_level
from treebank.operations.training.datasets import Datasets, load_soft_trees
from treebank.operations.training.model_card import list_encoder_names
from treebank.operations.training.pretraining import PretrainingPlan
from treebank.storage.tables.core import ModelRow
from treebank.trees.sentence import Sentence, compute_sentence_key, count_words

NO_TEXT = RawText([], [])


class TrainingSnapshot(TypedDict):
    """The format of `models.snapshot`, which identifies the training data. An import adds `imported_from`."""

    as_of: str  # ISO 8601
    trees_sha256: str
    partial_sha256: str  # of the soft trees
    dev_sha256: str
    words: int
    partial_arcs: int
    raw_characters: int
    is_warm: bool
    text_pipeline_words: int  # `words` when the text components were last trained
    encoders: NotRequired[list[str]]  # the parsers' pretrained encoders, without paths
    is_provisional: NotRequired[bool]  # descends from a run from scratch with a capped budget
    is_adapted: NotRequired[bool]  # the encoders' pretraining was continued on the project's raw text
    folds: NotRequired[int]  # of a cross-validation, after which the model was also trained on dev
    # Only a model that descends from a base model has these.
    pretraining: NotRequired[list[SourceRecord]]
    related_sha256: NotRequired[str]
    has_base_labels: NotRequired[bool]  # the project had too few tagged words to replace them


class TrainingRun(NamedTuple):
    """The data and the configs of one workspace."""

    training_data: TrainingData
    configs: dict[str, TrainingConfig]


@dataclass
class TrainingPlan:
    """The inputs of one training run."""

    datasets: Datasets
    training_data: TrainingData
    configs: dict[str, TrainingConfig]
    training_keys: set[int]  # the text keys of all sentences trained on, including the parent's
    trained_on: dict[str, int]  # sentence counts by source
    snapshot: TrainingSnapshot
    parent: ModelRow | None = None  # the model to warm-start from
    pretraining: PretrainingPlan | None = None  # of the base model to start from, without a parent
    folds: Sequence[TrainingRun] = ()  # of a cross-validation; the model then continues the first

    def build_model_row(self, options: TrainingOptions, active_model: ModelRow | None) -> ModelRow:
        """Return the row of the new model, without scores. It is rejected until it is promoted."""
        trees = list(self.training_data.trees)
        if self.pretraining and self.snapshot["has_base_labels"]:
            trees += chain(*self.pretraining.mixture.samples)
        labels = {key: set(iter_labels(trees, key)) for key in ("deprel", "upos", "xpos")}
        labels["feats"] = {feature for bundle in iter_labels(trees, "feats") for feature in bundle.split("|")}
        inherited = self.parent.labels if self.parent else {}
        return ModelRow(
            parent_id=active_model.id if active_model else None,
            state=ModelState.REJECTED,
            reason="",
            options=options.to_dict(),
            trained_on=self.trained_on,
            snapshot=self.snapshot,
            learnt=sorted(self.training_keys),
            labels={key: sorted(values.union(inherited.get(key, ()))) for key, values in labels.items()},
            validity_level=infer_validity_level(
                self.datasets.project_trees[: self.datasets.tier_counts[State.GOLD]] or self.datasets.related,
                self.datasets.project_trees,
            ),
        )


def plan_from_scratch(
    session: Session,
    as_of: datetime,
    datasets: Datasets,
    configs: dict[str, TrainingConfig],
    raw_text: RawText,
) -> TrainingPlan:
    """Return the plan to train `configs` from scratch on `datasets` and the pseudo-labels at `as_of`."""
    soft_trees, state_counts = load_soft_trees(session, as_of, datasets)
    training_data = TrainingData(datasets.train, list(soft_trees.values()), raw_text, datasets.dev)
    word_count = count_words(datasets.train)
    snapshot: TrainingSnapshot = {
        "as_of": as_of.isoformat(),
        "trees_sha256": hash_trees(datasets.train),
        "partial_sha256": _hash_text(json.dumps(training_data.soft_trees)),
        "dev_sha256": hash_trees(datasets.dev),
        "words": word_count,
        "partial_arcs": sum(len(tree.arcs) for tree in training_data.soft_trees),
        "raw_characters": sum(map(len, raw_text.passages)),
        "is_warm": False,
        "text_pipeline_words": word_count,
        "encoders": list_encoder_names(configs),
    }
    training_keys = {*map(compute_sentence_key, datasets.train), *soft_trees}
    trained_on = {
        **datasets.tier_counts,
        **({"related": len(datasets.related)} if datasets.related else {}),
        **state_counts,
    }
    return TrainingPlan(datasets, training_data, configs, training_keys, trained_on, snapshot)


def hash_trees(trees: Sequence[Sentence]) -> str:
    """Return the SHA-256 of `trees` without their comments."""
    return _hash_text(conllu.dumps(replace(tree, comments=[]) for tree in trees))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

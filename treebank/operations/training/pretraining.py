"""Plan and train a base model: the parsers and the tagger, pretrained on other treebanks.

A base model is cached under the hash of its data and configs.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from treebank.config import Settings
from treebank.enums import MIN_SEED_WORDS
from treebank.errors import TreebankError
from treebank.models.presets import (
    PARSER_COMPONENTS,
    TrainingConfig,
    TrainingOptions,
    get_pretraining_words,
    make_pretraining_configs,
)
from treebank.models.pretraining.mixture import Mixture, SourceTreebank, build_mixture
from treebank.models.pretraining.provenance import SourceRecord, format_source
from treebank.models.tagging.supervision import mask_unannotated_columns
from treebank.models.training.orchestrator import (
    RawText,
    TrainingData,
    are_trained,
    prepare_workspace,
    train_ensemble,
)
from treebank.operations.training.datasets import Datasets
from treebank.operations.training.pretraining_sources import read_pretraining_treebanks
from treebank.project import Project
from treebank.trees.sentence import count_words
from treebank.utils.file_lock import acquire_file_lock
from treebank.utils.progress import ProgressCallback
from treebank.utils.system import get_user_cache_directory

log = logging.getLogger(__name__)

RELATED_SOURCE_NAME = "the imported related trees"


@dataclass
class PretrainingPlan:
    """The inputs of a base model."""

    mixture: Mixture
    training_data: TrainingData
    configs: dict[str, TrainingConfig]
    sources: list[SourceRecord]
    shared_key: str | None  # in the user's cache; None if the project's own data is among the inputs

    @cached_property
    def base_id(self) -> str:
        """The hash of the base model's data and configs."""
        return self.training_data.compute_id(self.configs)

    def get_cache_directory(self, project: Project) -> Path:
        """Return the directory of the base model, which is replaced when the sources' content changes."""
        if self.shared_key is None:
            return project.cache_directory / "base-model"
        return get_user_cache_directory() / "base-models" / self.shared_key


def plan_pretraining(
    settings: Settings,
    options: TrainingOptions,
    configs: dict[str, TrainingConfig],
    datasets: Datasets,
    script: str,
    raw_text: RawText,
) -> PretrainingPlan:
    """Plan the base model for `configs`, from `options.pretraining_sources` and the related trees."""
    sample_words = get_pretraining_words(options)
    treebanks = read_pretraining_treebanks(options.pretraining_sources, settings, script, sample_words)
    if datasets.related:
        licence = " and ".join(datasets.related_licences)
        treebanks.append(SourceTreebank(RELATED_SOURCE_NAME, "", licence, datasets.related, is_close=True))
    mixture = build_mixture(treebanks, options.language, script, sample_words, datasets.excluded_keys)
    if not mixture.dev or sum(map(count_words, mixture.samples)) < MIN_SEED_WORDS:
        raise TreebankError(
            f"Pretraining needs at least {MIN_SEED_WORDS} words in several sentences. "
            "Copies of dev and test sentences do not count."
        )
    # An encoder without pretrained weights has a closed vocabulary, which must cover the project's text.
    has_closed_vocabulary = any(config.reads_raw_text for config in configs.values())
    if has_closed_vocabulary and not mixture.has_script and not datasets.train:
        raise TreebankError(
            f"No treebank for pretraining is in the {script.title()} script, and there is no pretrained "
            "encoder to transfer across scripts. Annotate a seed first."
        )
    project_trees = datasets.train if has_closed_vocabulary else []
    first, second = (mask_unannotated_columns(sample) + project_trees for sample in mixture.samples)
    samples = {"stanza": first, "supar": second, "tagger": first}
    base_configs = make_pretraining_configs(configs, options)
    identity = [
        options.language,
        [treebank.name for treebank in treebanks],
        [base_configs[component].to_dict() for component in PARSER_COMPONENTS],
    ]
    return PretrainingPlan(
        mixture,
        TrainingData(mixture.text_trees + project_trees, [], raw_text, mixture.dev, samples),
        base_configs,
        [
            {"name": treebank.name, "licence": treebank.licence, "words": word_count}
            for treebank, word_count in zip(treebanks, mixture.word_counts, strict=True)
        ],
        None
        if datasets.related or has_closed_vocabulary
        else hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
    )


def mark_base_start(
    configs: dict[str, TrainingConfig], plan: PretrainingPlan, keeps_labels: bool
) -> dict[str, TrainingConfig]:
    """Return `configs` with the parsers and the tagger starting from the base model of `plan`.

    If `keeps_labels`, the base model's labels stay beside the project's, as in a warm start.
    """
    return {
        component: replace(config, base_id=plan.base_id, is_warm_start=keeps_labels, reads_raw_text=False)
        if component in plan.training_data.samples and not config.stanza_package
        else config
        for component, config in configs.items()
    }


def is_cached(project: Project, plan: PretrainingPlan) -> bool:
    """Return whether the base model of `plan` is completely trained."""
    workspace = plan.get_cache_directory(project) / plan.base_id
    return are_trained(workspace, plan.configs)


@contextmanager
def open_base_model(project: Project, plan: PretrainingPlan, on_progress: ProgressCallback) -> Iterator[Path]:
    """Yield the directory of the base model, locked during the block. Train it first unless it is cached."""
    cache_directory = plan.get_cache_directory(project)
    cache_directory.mkdir(parents=True, exist_ok=True)
    sources = "".join(f"\n  {format_source(source)}" for source in plan.sources)
    with acquire_file_lock(cache_directory.with_suffix(".lock")):
        if is_cached(project, plan):
            log.info("Starting from the cached base model, which was pretrained on:%s", sources)
        else:
            log.info("Pretraining a base model, which is cached in %s, on:%s", cache_directory, sources)
        workspace = prepare_workspace(plan.training_data, plan.configs, cache_directory, None)
        yield train_ensemble(workspace, plan.configs, on_progress)

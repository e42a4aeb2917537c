"""Plan a training run: load its data, and choose the model that it starts from."""

import logging
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.config import Settings
from treebank.enums import MAX_PRETRAINING_SEED_WORDS, MIN_SEED_WORDS
from treebank.errors import TreebankError
from treebank.models.device_selection import get_cuda_memory_gib
from treebank.models.presets import (
    GRAMMAR_COMPONENT,
    TrainingOptions,
    make_training_configs,
)
from treebank.models.pretraining.catalog import guess_script
from treebank.models.scripts import find_main_script
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.training.datasets import (
    Datasets,
    DevSource,
    load_datasets,
    load_raw_text,
    require_sufficient_data,
)
from treebank.operations.training.initialization import (
    can_warm_start,
    restrict_soft_trees,
    start_from_base,
    start_from_parent,
)
from treebank.operations.training.options import suggest_pretraining_source
from treebank.operations.training.plan import NO_TEXT, TrainingPlan, plan_from_scratch
from treebank.operations.training.pretraining import plan_pretraining
from treebank.storage.model_files import read_training_keys
from treebank.storage.tables.core import ModelRow
from treebank.trees.sentence import count_words

log = logging.getLogger(__name__)

_TEXT_SAMPLE_CHARACTERS = 20_000


def plan_training(
    session: Session,
    settings: Settings,
    as_of: datetime,
    options: TrainingOptions,
    active_model: ModelRow | None,
) -> TrainingPlan:
    """Plan a run on the treebank as it was at `as_of`.

    It starts from `active_model` if possible, or else from a base model if there is anything to pretrain on.
    A plan with a base model ends the transaction of `session`.
    """
    datasets = load_datasets(session, as_of)
    if 0 < count_words(datasets.related) < MIN_SEED_WORDS:
        log.warning("The related trees are not used, because they have fewer than %d words.", MIN_SEED_WORDS)
        datasets.related = []
    has_pretraining = bool(options.pretraining_sources or datasets.related)
    if not has_pretraining:
        require_sufficient_data(datasets)
    if options.stanza_package and (datasets.dev_source != DevSource.SPLIT or not datasets.dev):
        raise TreebankError(
            "With a Stanza package the project needs a dev split, since the package may have been trained on "
            "your seed. Run `treebank import FILE --split dev` with trees that it has not seen."
        )
    text_sample = _load_text_sample(session, datasets)
    configs = make_training_configs(options, text_sample, get_cuda_memory_gib())
    configs = get_project_type(session).configure_training(configs)
    if has_pretraining and GRAMMAR_COMPONENT in configs:
        raise TreebankError(
            "An HPSG project cannot use `--pretrain`, because its relations are the grammar's."
        )
    reads_raw_text = any(config.reads_raw_text for config in configs.values())
    raw_text = load_raw_text(session, datasets.excluded_keys) if reads_raw_text else NO_TEXT
    plan = plan_from_scratch(session, as_of, datasets, configs, raw_text)
    parent_keys = read_training_keys(session, active_model) if active_model else set()
    if active_model and can_warm_start(active_model, parent_keys, options, datasets, plan.snapshot):
        start_from_parent(plan, active_model, parent_keys)
    elif has_pretraining:
        script = find_main_script(text_sample) or guess_script(options.language)
        session.commit()  # otherwise the transaction would be idle during the downloads
        start_from_base(plan, plan_pretraining(settings, options, configs, datasets, script, raw_text))
    if "pretraining" not in plan.snapshot and _has_model_with_base_labels(session):
        restrict_soft_trees(plan, plan.parent.labels["deprel"] if plan.parent else ())
    _log_plan(plan, options, reads_raw_text)
    return plan


def _has_model_with_base_labels(session: Session) -> bool:
    """Return whether any stored parse may have the relations of other treebanks."""
    return bool(session.scalar(select(exists().where(ModelRow.snapshot.contains({"has_base_labels": True})))))


def _load_text_sample(session: Session, datasets: Datasets) -> str:
    """Return text that shows the project's script: of its trees, its raw text, or the related trees."""
    return (
        "".join(sentence.text for sentence in datasets.project_trees or datasets.dev)
        or "".join(load_raw_text(session, set(), _TEXT_SAMPLE_CHARACTERS).passages)
        or "".join(sentence.text for sentence in datasets.related)
    )


def _log_plan(plan: TrainingPlan, options: TrainingOptions, reads_raw_text: bool) -> None:
    initialization = (
        f"from model {plan.parent.id}"
        if plan.parent
        else "from a base model"
        if plan.pretraining
        else "from scratch"
    )
    counts = ", ".join(f"{count:,} {kind}" for kind, count in plan.trained_on.items() if count) or "no"
    dev = f"{len(plan.datasets.dev):,} {plan.datasets.dev_source.value}"
    log.info(f"Training ({options.preset}, {initialization}) on {counts} sentences; evaluating on {dev}.")
    if reads_raw_text and not plan.parent:
        log.info(
            "Without a pretrained encoder, word vectors are also trained on loaded text: "
            f"{plan.snapshot['raw_characters']:,} characters of it. "
            "More helps: load it before training."
        )
    can_gain = (
        not reads_raw_text and GRAMMAR_COMPONENT not in plan.configs and "pretraining" not in plan.snapshot
    )
    is_small = max(plan.snapshot["words"], plan.snapshot["text_pipeline_words"]) < MAX_PRETRAINING_SEED_WORDS
    if can_gain and is_small and not options.pretrain:
        source = suggest_pretraining_source(options.language)
        log.info(
            f"The seed has only {plan.snapshot['words']:,} words. `treebank train --pretrain {source}` first "
            "trains on other treebanks, which makes a model from so small a seed more accurate."
        )

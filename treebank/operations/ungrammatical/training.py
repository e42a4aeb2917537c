"""Train a fragmenter and activate it for the queue, or delete it."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sqlalchemy import delete

from treebank.enums import ArcFeatureSet, FragmenterMethod
from treebank.errors import TreebankError
from treebank.formats.parallel import SentencePair
from treebank.models.presets import TrainingOptions, make_fragmenter_config
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.training.datasets import MAX_TRAINING_WORDS, load_datasets
from treebank.operations.ungrammatical.tools import parse_words, require_text_model
from treebank.project import Project
from treebank.storage.auxiliary_models import (
    create_temp_directory,
    drop_auxiliary_models,
    get_latest_auxiliary_model,
    store_auxiliary_model,
)
from treebank.storage.model_files import open_cached_model
from treebank.storage.tables.diagnoses import DiagnosisRow
from treebank.trees.sentence import compute_text_key
from treebank.utils.progress import ProgressCallback, ignore_progress

_MIN_TRAINING_SENTENCES = 20  # for the treebank, and for real corrections if there are any
_MAX_TREEBANK_SENTENCES = 50_000


def train_fragmenter(
    project: Project,
    real: Sequence[SentencePair],
    method: FragmenterMethod = FragmenterMethod.CLASSIFICATION,
    features: ArcFeatureSet = ArcFeatureSet.ALL,
    effort: float = 1,
    report: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Train and store a fragmenter, schedule a reparse of the queue, and return its metadata.

    `real` holds sentences with their corrections; if it is empty, only synthetic errors are used.
    `effort` multiplies the training budget.
    """
    model = require_text_model(project)
    usable_pairs = [
        pair for pair in real if max(len(sentence.words) for sentence in pair) <= MAX_TRAINING_WORDS
    ]
    edited_keys = {
        compute_text_key(pair.source.text)
        for pair in usable_pairs
        if pair.source.forms != pair.corrected.forms
    }
    if real and len(edited_keys) < _MIN_TRAINING_SENTENCES:
        raise TreebankError(
            f"Training needs {_MIN_TRAINING_SENTENCES} different sentences with errors, "
            f"and has {len(edited_keys)}."
        )
    with project.sessions() as session:
        datasets = load_datasets(session, datetime.now(UTC))
    if len(treebank := datasets.project_trees or datasets.related) < _MIN_TRAINING_SENTENCES:
        raise TreebankError(
            f"Error injection needs at least {_MIN_TRAINING_SENTENCES} human-annotated trees "
            f"in the train split, but it has {len(treebank)}. "
            "Run `treebank import SEED.conllu --split train` first."
        )
    from treebank.ungrammatical.fragmenter_training import FragmenterTrainer, copy_parser  # imports torch

    config = make_fragmenter_config(TrainingOptions.from_dict(model.options), effort)
    grammatical_trees = random.Random(config.seed).sample(
        treebank, min(len(treebank), _MAX_TREEBANK_SENTENCES)
    )
    plan = FragmenterTrainer(
        method, features, config, grammatical_trees, usable_pairs, partial(parse_words, project)
    )
    with (
        create_temp_directory(project.cache_directory) as output_directory,
        create_temp_directory(project.cache_directory) as parser_directory,
    ):
        with (
            project.sessions() as session,
            open_cached_model(session, model, project.cache_directory / "models") as files,
        ):
            copy_parser(files, parser_directory)  # avoids holding the cache lock during training
        metadata = {
            "method": method,
            "features": features,
            "model": model.id,
            **plan.fit(parser_directory, output_directory, report),
        }
        with project.sessions.begin() as session:
            store_auxiliary_model(session, method, output_directory, metadata)
            schedule_reparse_jobs(session)
    return metadata


def drop_fragmenter(project: Project, method: FragmenterMethod | None) -> None:
    """Delete the fragmenter of `method`, or all if it is None. The latest remaining one becomes active."""
    names = [method] if method else list(FragmenterMethod)
    with project.sessions.begin() as session:
        if not get_latest_auxiliary_model(session, names):
            raise TreebankError(
                "There is no such fragmenter. `treebank fragments list` shows the stored ones."
            )
        active_fragmenter = get_latest_auxiliary_model(session, list(FragmenterMethod))
        drop_auxiliary_models(session, names)
        if not get_latest_auxiliary_model(session, list(FragmenterMethod)):
            session.execute(delete(DiagnosisRow))
        elif active_fragmenter and active_fragmenter.name in names:
            schedule_reparse_jobs(session)

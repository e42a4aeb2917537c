"""Collect the facts of a stored model's card: what it was made from, and under which licenses."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import PurePath

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit
from treebank.models.presets import (
    NO_ENCODER,
    PARSER_COMPONENTS,
    TrainingConfig,
    TrainingOptions,
    make_training_configs,
)
from treebank.standalone.card import ModelCard, build_model_card
from treebank.standalone.manifest import ModelSource
from treebank.storage.tables.core import CorpusRow, DocumentRow, ModelFileRow, ModelRow

IMPORTED_SOURCES_KEY = "imported_sources"  # in the snapshot of an imported model

_ENCODER_LICENSES = {
    "FacebookAI/roberta-base": "MIT",
    "FacebookAI/xlm-roberta-base": "MIT",
    "FacebookAI/xlm-roberta-large": "MIT",
    "distilbert/distilroberta-base": "Apache 2.0",
    "sentence-transformers/all-MiniLM-L12-v2": "Apache 2.0",
}


def get_model_card(session: Session, model: ModelRow) -> ModelCard:
    """Return the card of `model`, as its archive has it."""
    sources = list_model_sources(session, model)
    return build_model_card(model.options, model.trained_on, model.snapshot, model.scores, sources)


def list_model_sources(session: Session, model: ModelRow) -> list[ModelSource]:
    """Return the sources of `model`, and those of an imported model that it was warm-started from."""
    ancestor = model
    while (
        "imported_from" not in ancestor.snapshot and ancestor.snapshot.get("is_warm") and ancestor.parent_id
    ):
        ancestor = session.get_one(ModelRow, ancestor.parent_id)
    sources = list(map(ModelSource.model_validate, ancestor.snapshot.get(IMPORTED_SOURCES_KEY, ())))
    if "imported_from" not in model.snapshot:
        sources += _iter_corpus_sources(session, model)
    sources += (
        ModelSource(kind="pretraining", name=PurePath(record["name"]).name, license=record["licence"])
        for record in model.snapshot.get("pretraining", ())
    )
    return list(dict.fromkeys([*sources, *_iter_encoder_sources(session, model)]))


def _iter_corpus_sources(session: Session, model: ModelRow) -> Iterator[ModelSource]:
    """Yield the corpora that were stored before the training. The names of loaded ones stay private."""
    as_of = model.snapshot.get("as_of")
    uses_loaded_text = (
        model.snapshot.get("raw_characters")
        or model.snapshot.get("is_adapted")
        or any(model.trained_on.get(tier) for tier in ("human", "agreed", "queued"))
    )
    splits = [DataSplit.TRAIN, *([DataSplit.DEV] if "folds" in model.snapshot else [])]
    is_training_document = (DocumentRow.corpus_id == CorpusRow.id) & DocumentRow.split.in_(splits)
    corpora = select(CorpusRow).where(
        CorpusRow.created_at <= (datetime.fromisoformat(as_of) if as_of else model.created_at),
        ~CorpusRow.is_related,  # the snapshot has these
        exists().where(is_training_document),
    )
    for corpus in session.scalars(corpora.order_by(CorpusRow.is_gold.desc(), CorpusRow.id)).all():
        if not (corpus.is_gold or uses_loaded_text):
            continue
        document_licenses = select(DocumentRow.meta["licence"].as_string()).where(
            DocumentRow.corpus_id == corpus.id, DocumentRow.split.in_(splits)
        )
        corpus_license = corpus.meta.get("licence", "")
        for license in sorted(
            {name or corpus_license for name in session.scalars(document_licenses.distinct())}
        ):
            if corpus.is_gold:
                yield ModelSource(kind="seed", name=PurePath(corpus.name).name, license=license)
            else:
                yield ModelSource(kind="text", name="the project's text", license=license)


def _iter_encoder_sources(session: Session, model: ModelRow) -> Iterator[ModelSource]:
    names = model.snapshot.get("encoders")
    if names is None:  # an older model, whose default depended only on whether its script had an encoder
        paths = set(session.scalars(select(ModelFileRow.path).filter_by(model_id=model.id)))
        configs = make_training_configs(TrainingOptions.from_dict(model.options), "a")
        names = list_encoder_names(
            {key: config for key, config in configs.items() if f"{key}/encoder/characters.json" not in paths}
        )
    return (ModelSource(kind="encoder", name=name, license=_ENCODER_LICENSES.get(name, "")) for name in names)


def list_encoder_names(configs: Mapping[str, TrainingConfig]) -> list[str]:
    """Return the pretrained encoder or Stanza package of each parser that has one, without directories."""
    names = []
    for config in (configs[component] for component in PARSER_COMPONENTS if component in configs):
        encoder_path = PurePath(config.encoder)
        if config.stanza_package:
            names.append(f"Stanza package {PurePath(config.stanza_package).name}")
        elif config.encoder != NO_ENCODER:
            names.append(encoder_path.name if encoder_path.is_absolute() else config.encoder)
    return names

"""Store the project's annotation scheme, and derive its default from the seed."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sqlalchemy import select, text
from sqlalchemy.orm import Session

from treebank.enums import ModelState, format_count
from treebank.errors import TreebankError
from treebank.formats.ud_validation import STRUCTURE_ONLY, UD_FORMAT, find_validation_errors
from treebank.operations.extensions.project_types import Feature, get_project_type, require_feature
from treebank.operations.revisions.validation import get_project_level
from treebank.scheme.checks import LabelKind, Scheme
from treebank.scheme.declaration import ANY_UPOS, Declaration
from treebank.scheme.defaults import SeedLabels, build_default_declaration
from treebank.storage.database import acquire_advisory_lock, read_project_state, write_project_state
from treebank.storage.tables.core import CorpusRow, ModelRow
from treebank.trees.analysis import ROOT_RELATION
from treebank.trees.sentence import Sentence, Word

# Keys of the project state. The added labels are separate, so that they do not freeze a default section.
_DECLARED_KEY, _ADDED_KEY = "scheme", "scheme_additions"
_MAX_LISTED_LABELS = 12

_SELECT_CORPUS_LABELS = text(r"""
    SELECT DISTINCT
        split_part(word_line, E'\t', 8), split_part(word_line, E'\t', 4), split_part(word_line, E'\t', 6)
    FROM sentences
    JOIN revisions ON revisions.sentence_id = sentences.id AND revisions.number = 1,
    string_to_table(revisions.conllu, E'\n') AS word_line
    WHERE sentences.corpus_id = :corpus_id AND ltrim(word_line, '0123456789') LIKE E'\t%'
""")


def load_scheme(session: Session) -> Scheme | None:
    """Return the project's scheme, or None if its labels come from a grammar."""
    if not get_project_type(session).supports(Feature.EDIT_TREES):
        return None
    stored = [read_project_state(session, key) or {} for key in ("language", _DECLARED_KEY, _ADDED_KEY)]
    return _build_scheme(json.dumps([*stored, _read_seed_labels(session)]))


def require_scheme(session: Session) -> Scheme:
    """Return the project's scheme, or raise `TreebankError` if its type has none."""
    require_feature(session, Feature.EDIT_TREES)
    scheme = load_scheme(session)
    assert scheme
    return scheme


def declare_scheme(session: Session, declaration: Declaration) -> str:
    """Replace the declared sections, and drop the labels that reviewers added to those of `declaration`.

    Return a message, which names the labels of the seed that the scheme lacks.
    """
    require_feature(session, Feature.EDIT_TREES)
    acquire_advisory_lock(session, _DECLARED_KEY)
    added = read_project_state(session, _ADDED_KEY) or {}
    values = declaration.to_dict()
    write_project_state(session, _DECLARED_KEY, values)
    write_project_state(
        session, _ADDED_KEY, {key: added[key] for key in added if values and key not in values}
    )
    scheme = require_scheme(session)
    for upos in declaration.features or ():
        if upos != ANY_UPOS and not scheme.allows_tag("upos", upos):
            raise TreebankError(f"Invalid scheme at features.{upos}: the scheme has no UPOS {upos}.")
    missing = sorted(
        {name for labels in _read_seed_labels(session) for name in _iter_missing_labels(scheme, labels)}
    )
    message = "The scheme applies to all edits and parses from now on."
    if missing:
        listed = ", ".join(missing[:_MAX_LISTED_LABELS]) + (", …" if missing[_MAX_LISTED_LABELS:] else "")
        message += f" It lacks {format_count(len(missing), 'label')} of the seed: {listed}"
    return message


def _iter_missing_labels(scheme: Scheme, labels: dict[str, Any]) -> Iterator[str]:
    yield from (name for name in labels["relations"] if name not in scheme.relations)
    yield from (tag for tag in labels["upos"] if not scheme.allows_tag("upos", tag))
    for upos, item in labels["features"]:
        if upos != ANY_UPOS and scheme.list_unknown_features(item, upos):
            yield f"{item} for {upos}"


def _require_ud_format(session: Session, kind: LabelKind, name: str) -> None:
    """Raise `TreebankError` if the project is validated as UD, whose format does not allow `name`."""
    word = Word("b", "b", "X", head=1, deprel="dep")
    setattr(word, {"relation": "deprel", "feature": "feats"}.get(kind, kind), name)
    errors = find_validation_errors(Sentence([Word("a", "a", "X", head=0, deprel="root"), word]), UD_FORMAT)
    if errors and name != ROOT_RELATION and get_project_level(session) != STRUCTURE_ONLY:
        raise TreebankError(f"The project's trees must be valid UD, and {name} is not: {errors[0].message}")


def add_label(
    session: Session, kind: LabelKind, name: str, upos: str = "", description: str = "", link: str = ""
) -> None:
    """Add a label to the scheme. A feature is `Name=Value`, and applies to `upos` or else to every UPOS."""
    acquire_advisory_lock(session, _DECLARED_KEY)
    scheme, label = require_scheme(session), {"description": description, "link": link}
    if kind == "xpos" and not scheme.declaration.xpos:
        raise TreebankError("The scheme declares no XPOS tags, so it allows any.")
    if upos not in ("", ANY_UPOS) and not scheme.allows_tag("upos", upos):
        raise TreebankError(f"The scheme has no UPOS {upos}.")
    values: dict[str, Any] = {"relations" if kind == "relation" else kind: {name: label}}
    if kind == "feature":
        feature, separator, value = name.partition("=")
        values = {
            "features": {
                upos or ANY_UPOS: {feature: {**label, "values": value.split(",") if separator else []}}
            }
        }
    added = Declaration.from_values(read_project_state(session, _ADDED_KEY) or {})
    added = added.add_labels(Declaration.from_values(values))
    _require_ud_format(session, kind, name)
    write_project_state(session, _ADDED_KEY, added.to_dict())


def update_corpus_labels(session: Session, corpus_id: int) -> None:
    """Store the labels of the imported trees of a corpus."""
    rows = session.execute(_SELECT_CORPUS_LABELS, {"corpus_id": corpus_id}).all()
    session.get_one(CorpusRow, corpus_id).labels = SeedLabels(
        sorted({deprel for deprel, _, _ in rows}),
        sorted({upos for _, upos, _ in rows}),
        sorted({(upos, item) for _, upos, bundle in rows for item in bundle.split("|")}),
    )._asdict()


def _read_seed_labels(session: Session) -> list[dict[str, Any]]:
    """Return the labels of each gold corpus, and those of an active model that learned others."""
    query = select(CorpusRow.labels).where(CorpusRow.labels.is_not(None), ~CorpusRow.is_related)
    seeds = [labels for labels in session.scalars(query.order_by(CorpusRow.id)) if labels]
    model_labels = select(ModelRow.labels).where(
        ModelRow.state == ModelState.ACTIVE, ~ModelRow.snapshot.contains({"has_base_labels": True})
    )
    if labels := session.scalar(
        model_labels.where(ModelRow.snapshot.has_key("imported_from")) if seeds else model_labels
    ):
        seeds.append(SeedLabels.from_model_labels(labels)._asdict())
    return seeds


@lru_cache(maxsize=2)
def _build_scheme(inputs: str) -> Scheme:
    language, declared, added, seeds = json.loads(inputs)
    seed = SeedLabels(*([label for labels in seeds for label in labels[key]] for key in SeedLabels._fields))
    declaration = Declaration.from_values(declared).fill_sections(build_default_declaration(language, seed))
    return Scheme(declaration.add_labels(Declaration.from_values(added)))

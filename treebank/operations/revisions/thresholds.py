"""Read the project's acceptance rule, and the confidence thresholds that follow from it in each corpus."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Text, case, cast, func, select
from sqlalchemy.orm import Session

from treebank.enums import SELECTION_COLUMNS, InputFormat, InputKind
from treebank.selection.calibration import Calibration
from treebank.selection.corpus_calibration import CorpusEvidence, OriginCalibration, calibrate_origin
from treebank.selection.length_buckets import Thresholds
from treebank.selection.rule import Confidence, SelectionRule
from treebank.storage.database import read_project_state
from treebank.storage.tables.core import CorpusRow, ModelRow, RevisionRow
from treebank.storage.tables.selection import CorpusCalibrationRow

COLUMNS_KEY = "selection_columns"  # in the project state
CONFIDENCE_COLUMNS = (  # what `get_confidence` reads
    RevisionRow.confidence,
    RevisionRow.column_confidences,
    RevisionRow.has_uncertain_segmentation,
)

_LOCK_KEY = func.hashtext("treebank min_precision")


class Origin(NamedTuple):
    """A corpus and a model. The trees of one origin share their thresholds."""

    corpus_id: int
    model_id: int


def get_min_precision(session: Session) -> float:
    """Return `selection.min_precision` in percent. The database holds the only value."""
    return read_project_state(session, "min_precision")


def get_columns(session: Session) -> tuple[str, ...]:
    """Return `selection.columns`. The database holds the only value."""
    return tuple(read_project_state(session, COLUMNS_KEY) or ())


def get_rule(session: Session) -> SelectionRule:
    """Return the project's acceptance rule."""
    return SelectionRule(get_min_precision(session), get_columns(session))


def lock_rule(session: Session, exclusive: bool = False) -> SelectionRule:
    """Return the rule, and keep it and all calibrations unchanged until the transaction ends.

    `exclusive` is for changing them. Acquire this lock before locking sentences that are agreed.
    """
    acquire = func.pg_advisory_xact_lock if exclusive else func.pg_advisory_xact_lock_shared
    session.execute(select(acquire(_LOCK_KEY)))
    return get_rule(session)


def read_thresholds(
    session: Session, rule: SelectionRule, origins: Collection[Origin]
) -> dict[Origin, Thresholds]:
    """Return the lowest accepted score in each length bucket, for each of `origins`."""
    return {origin: value.thresholds for origin, value in read_calibrations(session, rule, origins).items()}


def read_calibrations(
    session: Session, rule: SelectionRule, origins: Collection[Origin]
) -> dict[Origin, OriginCalibration]:
    """Return the thresholds under `rule`, with their sources, for each of `origins`."""
    model_query = select(ModelRow.id, cast(ModelRow.calibration, Text))
    models = dict(
        session.execute(model_query.where(ModelRow.id.in_({key.model_id for key in origins}))).all()
    )
    corpus_query = (
        select(CorpusRow.id, CorpusRow.format, cast(CorpusCalibrationRow.evidence, Text))
        .outerjoin(CorpusCalibrationRow)
        .where(CorpusRow.id.in_({key.corpus_id for key in origins}))
    )
    corpora = {
        corpus_id: (InputFormat(format).kind, evidence)
        for corpus_id, format, evidence in session.execute(corpus_query)
    }
    return {
        origin: _decode_and_calibrate(
            models[origin.model_id], origin.model_id, rule, *corpora[origin.corpus_id]
        )
        for origin in origins
    }


def get_confidence(revision: Any) -> Confidence:
    """Return the confidence of a revision of a valid agreed tree, whether it is stored or new."""
    return Confidence(
        revision.confidence or 0,
        tuple(revision.column_confidences or ()),
        revision.has_uncertain_segmentation,
    )


def build_score_expression(columns: Collection[str]) -> ColumnElement[float]:
    """Return `Confidence.compute_score` of a `RevisionRow` in SQL, with the same order of operations."""
    score: ColumnElement[Any] = func.coalesce(RevisionRow.confidence, 0)
    for position, column in enumerate(SELECTION_COLUMNS, 1):
        if column in columns:
            score = score * func.coalesce(RevisionRow.column_confidences[position], 1)
    return case((RevisionRow.has_uncertain_segmentation, 0), else_=score)


# The caches are keyed by the stored JSON itself, so an entry cannot be stale.
@lru_cache(maxsize=160)  # `status` needs up to 150
def _decode_and_calibrate(
    calibration_json: str,
    model_id: int,
    rule: SelectionRule,
    input_kind: InputKind,
    evidence_json: str | None,
) -> OriginCalibration:
    evidence = CorpusEvidence.from_dict(json.loads(evidence_json)) if evidence_json else None
    return calibrate_origin(_decode_calibration(calibration_json), model_id, rule, input_kind, evidence)


@lru_cache(maxsize=8)
def _decode_calibration(calibration_json: str) -> Calibration:
    return Calibration.from_dict(json.loads(calibration_json))

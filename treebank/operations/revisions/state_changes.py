"""Move parsers' trees between `agreed` and `queued` in bulk: by their thresholds, or by request."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from more_itertools import chunked
from sqlalchemy import ColumnElement, Double, Integer, and_, column, func, literal, select, true
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from treebank.enums import Reason, State
from treebank.operations.revisions.thresholds import (
    COLUMNS_KEY,
    Origin,
    build_score_expression,
    lock_rule,
    read_thresholds,
)
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.selection.rule import SelectionRule
from treebank.storage.database import read_project_state, write_project_state
from treebank.storage.sentences import IS_CURRENT_REVISION, is_any_of
from treebank.storage.tables.core import RevisionRow, SentenceRow, UserRow

_BATCH_SIZE_SENTENCES = 5000
_SEND_BACK_KEY = "last_send_back {}"  # with a corpus id
_THRESHOLD_COLUMNS: dict[str, Any] = {
    "corpus_id": Integer,
    "model_id": Integer,
    "min_words": Integer,
    "max_words": Integer,
    "threshold": Double,
}


class MovedCounts(NamedTuple):
    """The numbers of trees that were newly accepted, newly queued, and left because they were locked."""

    accepted: int
    queued: int
    skipped: int


def set_min_precision(session: Session, min_precision: float) -> tuple[int, int]:
    """Store a new minimum precision and apply it. Return the counts of newly accepted and queued trees."""
    lock_rule(session, exclusive=True)
    write_project_state(session, "min_precision", min_precision)
    return enforce_thresholds(session, true())


def set_columns(session: Session, columns: Sequence[str]) -> tuple[int, int]:
    """Store a new `selection.columns` and apply it. Return the counts of newly accepted and queued trees."""
    lock_rule(session, exclusive=True)
    write_project_state(session, COLUMNS_KEY, list(columns))
    return enforce_thresholds(session, true())


def enforce_thresholds(session: Session, scope: ColumnElement[bool]) -> tuple[int, int]:
    """Apply the current thresholds to the trees in `scope`, including claimed and flagged ones.

    `scope` is a condition on `SentenceRow` and `RevisionRow`. Return the counts of newly accepted and
    newly queued trees.
    """
    sentence_ids = list_misclassified(session, lock_rule(session, exclusive=True), scope)
    counts = [reclassify_sentences(session, batch) for batch in chunked(sentence_ids, _BATCH_SIZE_SENTENCES)]
    return sum(count.accepted for count in counts), sum(count.queued for count in counts)


def list_misclassified(session: Session, rule: SelectionRule, scope: ColumnElement[bool]) -> Sequence[int]:
    """Return the ids of the valid agreed trees in `scope` that are on the wrong side of their thresholds."""
    is_agreed = SentenceRow.state == State.AGREED
    is_held_back = (SentenceRow.state == State.QUEUED) & (RevisionRow.reason == Reason.LOW_CONFIDENCE)
    candidates = (
        select(SentenceRow.id).join(RevisionRow, IS_CURRENT_REVISION).where(scope, is_agreed | is_held_back)
    )
    origin_query = candidates.with_only_columns(SentenceRow.corpus_id, RevisionRow.model_id).distinct()
    origins = [
        Origin(corpus_id, model_id) for corpus_id, model_id in session.execute(origin_query) if model_id
    ]
    rows = [
        (*origin, *bucket, threshold)
        for origin, thresholds in read_thresholds(session, rule, origins).items()
        for bucket, threshold in thresholds.items()
    ]
    if not rows:
        return []
    arrays = zip(zip(*rows, strict=True), _THRESHOLD_COLUMNS.values(), strict=True)
    table = (
        func.unnest(*(literal(list(values), ARRAY(column_type)) for values, column_type in arrays))
        .table_valued(*(column(*item) for item in _THRESHOLD_COLUMNS.items()))
        .render_derived()
    )
    has_threshold = and_(
        SentenceRow.corpus_id == table.c.corpus_id,
        RevisionRow.model_id == table.c.model_id,
        SentenceRow.words.between(table.c.min_words, table.c.max_words),
    )
    is_confident = build_score_expression(rule.columns) >= table.c.threshold
    query = candidates.join(table, has_threshold).where(is_confident != is_agreed)
    return session.scalars(query.order_by(SentenceRow.id)).all()


def reclassify_sentences(
    session: Session, sentence_ids: Sequence[int], skip_locked: bool = False
) -> MovedCounts:
    """Lock the sentences, and accept or queue those that are still on the wrong side of their thresholds."""
    rule = lock_rule(session)
    lock_query = (
        select(SentenceRow.id).where(is_any_of(SentenceRow.id, sentence_ids)).order_by(SentenceRow.id)
    )
    locked_ids = session.scalars(lock_query.with_for_update(key_share=True, skip_locked=skip_locked)).all()
    moved_ids = list_misclassified(session, rule, is_any_of(SentenceRow.id, locked_ids))
    current = select(RevisionRow.__table__).join(SentenceRow, IS_CURRENT_REVISION)
    revisions = [
        NewRevision.copy_from(row, row.number + 1, state=State.QUEUED, reason=Reason.LOW_CONFIDENCE)
        if row.state == State.AGREED
        else NewRevision.copy_from(row, row.number + 1, state=State.AGREED, reason=Reason.AGREEMENT)
        for row in session.execute(current.where(is_any_of(SentenceRow.id, moved_ids)))
    ]
    write_revisions(session, revisions)
    accepted_count = sum(revision.state == State.AGREED for revision in revisions)
    return MovedCounts(accepted_count, len(revisions) - accepted_count, len(sentence_ids) - len(locked_ids))


def count_agreed(session: Session, corpus_id: int, model_id: int | None) -> int:
    """Return how many sentences `requeue_agreed_in_corpus` would queue."""
    query = select(func.count()).select_from(SentenceRow).join(RevisionRow, IS_CURRENT_REVISION)
    query = query.where(SentenceRow.state == State.AGREED, _build_origin_condition(corpus_id, model_id))
    return session.execute(query).scalar_one()


def requeue_agreed_in_corpus(session: Session, user: UserRow, corpus_id: int, model_id: int | None) -> int:
    """Queue the trees that `model_id`, or any model, accepted in a corpus. Return their count."""
    timestamp = session.execute(select(func.now())).scalar_one().isoformat()
    write_project_state(
        session, _SEND_BACK_KEY.format(corpus_id), {"time": timestamp, "detail": f"by {user.name}"}
    )
    return queue_agreed(
        session, _build_origin_condition(corpus_id, model_id), Reason.SENT_BACK, f"by {user.name}"
    )


def find_send_back(session: Session, corpus_id: int, revision: RevisionRow) -> str | None:
    """Return the `detail` of the corpus's last Send back, if that came after `revision`.

    A tree that was split or joined at that time must not return as `agreed`.
    """
    record = read_project_state(session, _SEND_BACK_KEY.format(corpus_id))
    return (
        record["detail"] if record and datetime.fromisoformat(record["time"]) > revision.created_at else None
    )


def queue_agreed(session: Session, condition: ColumnElement[bool], reason: Reason, detail: str) -> int:
    """Queue the agreed trees that meet `condition` on `SentenceRow` and `RevisionRow`. Return their count."""
    lock_rule(session, exclusive=True)  # waits for batches that are being accepted
    condition = condition & (SentenceRow.state == State.AGREED)
    matching = select(SentenceRow.id).join(RevisionRow, IS_CURRENT_REVISION).where(condition)
    ids = session.scalars(matching.order_by(SentenceRow.id)).all()
    changed_count = 0
    for batch in chunked(ids, _BATCH_SIZE_SENTENCES):
        in_batch = is_any_of(SentenceRow.id, batch)
        session.execute(select(SentenceRow.id).where(in_batch).with_for_update(key_share=True))
        current = (
            select(RevisionRow.__table__).join(SentenceRow, IS_CURRENT_REVISION).where(in_batch, condition)
        )
        revisions = [
            NewRevision.copy_from(row, row.number + 1, state=State.QUEUED, reason=reason, detail=detail)
            for row in session.execute(current)
        ]
        write_revisions(session, revisions)
        changed_count += len(revisions)
    return changed_count


def _build_origin_condition(corpus_id: int, model_id: int | None) -> ColumnElement[bool]:
    in_corpus = SentenceRow.corpus_id == corpus_id
    return in_corpus & (RevisionRow.model_id == model_id) if model_id else in_corpus

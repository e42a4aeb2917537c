"""Assign documents to annotators."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Row, delete, exists, func, select, update
from sqlalchemy.orm import Session

from treebank.enums import State
from treebank.errors import TreebankError
from treebank.storage.tables.annotation import ClaimRow
from treebank.storage.tables.core import DocumentRow, SentenceRow, UserRow

DOCUMENTS_PER_PAGE = 100


class AssignmentCounts(NamedTuple):
    """The size of an assignment, which its confirmation page shows."""

    document_count: int  # documents whose assignee changes
    reassigned_count: int  # those of them that have an assignee now
    sentence_count: int  # parsed sentences in them


def list_documents(session: Session, corpus_id: int, page: int) -> Sequence[Row[DocumentRow, str, int]]:
    """Return a page of documents, each with the start of its text and its queued sentence count.

    `page` counts from 1.
    """
    opening_text = select(func.left(SentenceRow.text, 90)).where(SentenceRow.document_id == DocumentRow.id)
    queued_count = select(func.count()).where(
        SentenceRow.document_id == DocumentRow.id, SentenceRow.state == State.QUEUED
    )
    query = select(
        DocumentRow,
        opening_text.order_by(SentenceRow.passage, SentenceRow.start).limit(1).scalar_subquery(),
        queued_count.scalar_subquery(),
    )
    corpus_query = query.where(DocumentRow.corpus_id == corpus_id).order_by(DocumentRow.first_passage)
    return session.execute(
        corpus_query.offset((page - 1) * DOCUMENTS_PER_PAGE).limit(DOCUMENTS_PER_PAGE)
    ).all()


def assign_documents(
    session: Session, corpus_id: int, document_ids: list[int] | None, user: UserRow | None
) -> None:
    """Assign documents to `user`, or unassign them if that is None.

    If `document_ids` is None, all documents of the corpus are affected.
    """
    if user and user.is_disabled:
        raise TreebankError(
            f"The account {user.name!r} is disabled. Enable it under People, or choose another."
        )
    statement = update(DocumentRow).filter_by(corpus_id=corpus_id)
    if document_ids is not None:
        statement = statement.where(DocumentRow.id.in_(document_ids))
    session.execute(statement.values(assignee_id=user.id if user else None))
    if user:  # other users' claims would keep these sentences from the assignee
        assigned = select(SentenceRow.id).join(DocumentRow).where(SentenceRow.id == ClaimRow.sentence_id)
        is_assigned = exists(assigned.where(DocumentRow.assignee_id == user.id))
        session.execute(delete(ClaimRow).where(ClaimRow.user_id != user.id, is_assigned))


def count_assignment(
    session: Session, corpus_id: int, document_ids: list[int] | None, assignee: UserRow | None
) -> AssignmentCounts:
    """Return what `assign_documents` would change when called with the same arguments."""
    conditions = [
        DocumentRow.corpus_id == corpus_id,
        DocumentRow.assignee_id.is_distinct_from(assignee.id if assignee else None),
        *([] if document_ids is None else [DocumentRow.id.in_(document_ids)]),
    ]
    documents = select(func.count(), func.count(DocumentRow.assignee_id)).where(*conditions)
    sentences = (
        select(func.count(SentenceRow.id))
        .join(DocumentRow)
        .where(SentenceRow.state != State.WAITING, *conditions)
    )
    document_count, reassigned_count = session.execute(documents).one()
    return AssignmentCounts(document_count, reassigned_count, session.execute(sentences).scalar_one())

"""The annotation queue: select each annotator's next sentence, and manage claims and skips."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, zip_longest
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, delete, exists, func, or_, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from treebank.config import AnnotationSettings
from treebank.enums import DataSplit, Fluency, Order, State
from treebank.operations.annotation import cold_start, coverage_order
from treebank.operations.annotation.coverage_order import IS_QUEUED
from treebank.operations.annotation.statistics import select_recent_decisions
from treebank.operations.corpora import holdout
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.revisions import audits
from treebank.operations.revisions.double_annotation import build_awaiting_opinion_condition
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.sentences import CORPUS_ORDER
from treebank.storage.tables.annotation import AuditRow, ClaimRow, DraftRow, NoteRow, SkipRow
from treebank.storage.tables.core import DocumentRow, SentenceRow, UserRow

# A SQL literal that matches the partial index. A prepared statement with parameters could not use it.
_IS_NOT_FULLY_REVIEWED = text("(sentences.state IN ('agreed', 'human') AND NOT sentences.checked_whole)")
_IS_REVIEW_REQUESTED = SentenceRow.document_id.in_(select(DocumentRow.id).where(DocumentRow.is_requested))
_MAX_LISTED_DRAFTS = 50
_SORT_KEYS: dict[Order, tuple[Any, ...]] = {
    Order.DOCUMENT: CORPUS_ORDER,
    Order.QUICKEST: (SentenceRow.doubt, SentenceRow.id),
    # Dividing by the square root of the length favors neither very long nor one-word sentences.
    Order.USEFUL: (SentenceRow.doubt.op("/")(func.sqrt(SentenceRow.words)).desc(), SentenceRow.id.desc()),
}


@dataclass(frozen=True)
class QueueFilter:
    """The order in which an annotator receives sentences, and optional filters on them."""

    order: Order = Order.AUTO
    corpus_id: int | None = None
    fluency: Fluency | None = None


def claim_next_sentence(
    session: Session, user: UserRow, settings: AnnotationSettings, queue_filter: QueueFilter
) -> SentenceRow | None:
    """Claim and return the next sentence for `user`, or None if no sentence is available.

    The priority order is: the user's claim and drafts, second opinions, requested held-out reviews,
    assigned documents, and the rest. `settings.audit_share` percent of new claims are blind audits.
    """
    acquire_advisory_lock(session, f"claims of {user.id}")  # two tabs get the same sentence
    available = select(SentenceRow).where(
        ~exists().where(ClaimRow.sentence_id == SentenceRow.id, *_build_other_claim_conditions(user)),
        ~exists().where(SkipRow.sentence_id == SentenceRow.id, SkipRow.user_id == user.id),
        ~exists().where(NoteRow.sentence_id == SentenceRow.id, NoteRow.is_open),
        ~_build_other_assignee_condition(user),
        *([SentenceRow.corpus_id == queue_filter.corpus_id] if queue_filter.corpus_id else []),
    )
    claimed = select(ClaimRow.sentence_id).filter_by(user_id=user.id)
    in_progress_ids = session.scalars(
        claimed.union_all(select(DraftRow.sentence_id).filter_by(user_id=user.id))
    ).all()
    for sentence_id in in_progress_ids:
        if sentence := _claim_first_match(
            session,
            user,
            settings,
            available.where(SentenceRow.id == sentence_id, _build_pending_condition(user, settings)),
        ):
            return sentence
    # Audits are sampled from both fluency classes.
    filtered = (
        available.where(get_postprocessor().create_queue_condition(queue_filter.fluency))
        if queue_filter.fluency
        else available
    )
    for query in _iter_candidate_queries(session, user, settings, queue_filter, filtered):
        if random.random() < settings.audit_share / 100 and session.scalar(query.limit(1)):
            for condition in audits.list_audit_conditions(session, queue_filter.corpus_id):
                candidates = available.where(condition).order_by(func.hashint8(SentenceRow.id))
                if sampled := _claim_first_match(session, user, settings, candidates):
                    audits.open_audit(session, sampled)
                    return sampled
        if sentence := _claim_first_match(session, user, settings, query):
            return sentence
    if not queue_filter.fluency and (
        first_id := cold_start.queue_unparsed_passage(session, user, queue_filter.corpus_id)
    ):
        return _claim_first_match(session, user, settings, available.where(SentenceRow.id == first_id))
    return None


def list_queue_head(session: Session, size: int) -> list[int]:
    """Return the ids of the first `size` queued sentences in each queue order, interleaved.

    While the treebank is small, they include the entire sample that `Order.AUTO` selects from.
    """
    queued = select(SentenceRow.id).where(IS_QUEUED).limit(size)
    assigned = SentenceRow.document_id.in_(select(DocumentRow.id).where(DocumentRow.assignee_id.is_not(None)))
    queries = [
        *(queued.order_by(*keys) for keys in _SORT_KEYS.values()),
        queued.where(assigned).order_by(*CORPUS_ORDER),
    ]
    sampled_ids = coverage_order.list_sampled_ids(session) if coverage_order.is_enabled(session) else []
    by_position = zip_longest(sampled_ids, *(session.scalars(query).all() for query in queries))
    return list(dict.fromkeys(filter(None, chain(*by_position))))


def _iter_candidate_queries(
    session: Session,
    user: UserRow,
    settings: AnnotationSettings,
    queue_filter: QueueFilter,
    available: Select[SentenceRow],
) -> Iterator[Select[SentenceRow]]:
    """Yield the queries that narrow `available` to each category of work, in priority order."""
    in_document = exists().where(DocumentRow.id == SentenceRow.document_id)
    order = Order.DOCUMENT if queue_filter.order == Order.AUTO else queue_filter.order
    categories: list[tuple[Any, Any]] = [(IS_QUEUED, _SORT_KEYS[order])]
    if settings.goal == "ud":
        categories.append((_IS_NOT_FULLY_REVIEWED, CORPUS_ORDER))
    if order == Order.USEFUL:  # dev and test are not trained on
        categories.insert(
            0, (and_(IS_QUEUED, in_document.where(DocumentRow.split == DataSplit.TRAIN)), _SORT_KEYS[order])
        )
    yield available.where(build_awaiting_opinion_condition(user))
    if requested_ids := session.scalars(holdout.select_pending_review_documents()).all():
        requested = available.where(SentenceRow.document_id.in_(requested_ids), holdout.NEEDS_FULL_REVIEW)
        yield requested.order_by(SentenceRow.document_id, *CORPUS_ORDER)
    queries = [available.where(condition).order_by(*keys) for condition, keys in categories]
    if has_assignments := session.scalar(select(exists().where(DocumentRow.assignee_id == user.id))):
        yield from (query.where(in_document.where(DocumentRow.assignee_id == user.id)) for query in queries)
    if queue_filter.order == Order.AUTO and coverage_order.is_enabled(session):
        is_cold_start = cold_start.is_cold_start(session)
        if not (is_cold_start and has_assignments):  # the assigned documents may still be waiting
            for sentence_id in coverage_order.iter_sentence_ids(
                session, user, available, queue_filter.corpus_id, is_cold_start
            ):
                yield available.where(SentenceRow.id == sentence_id, IS_QUEUED)
    yield from queries


def _claim_first_match(
    session: Session, user: UserRow, settings: AnnotationSettings, query: Select[SentenceRow]
) -> SentenceRow | None:
    first_match = query.limit(1).with_for_update(of=SentenceRow, key_share=True, skip_locked=True)
    # Only `acquire_claim` detects a claim that was committed after the query started.
    while (sentence := session.scalar(first_match)) and not acquire_claim(session, user, sentence, settings):
        pass
    return sentence


def _build_pending_condition(user: UserRow, settings: AnnotationSettings) -> ColumnElement[bool]:
    audited = exists().where(
        AuditRow.sentence_id == SentenceRow.id, AuditRow.was_right.is_(None), audits.IS_AGREED
    )
    requested = and_(_IS_NOT_FULLY_REVIEWED, _IS_REVIEW_REQUESTED)
    drafted = exists().where(
        DraftRow.sentence_id == SentenceRow.id, DraftRow.user_id == user.id, audits.IS_AGREED
    )
    conditions: list[Any] = [IS_QUEUED, audited, drafted, requested, build_awaiting_opinion_condition(user)]
    if settings.goal == "ud":
        conditions.append(_IS_NOT_FULLY_REVIEWED)
    return or_(*conditions)


def _build_other_assignee_condition(user: UserRow) -> ColumnElement[bool]:
    is_assigned = DocumentRow.assignee_id.is_not(None)  # as in the partial index
    return exists().where(
        DocumentRow.id == SentenceRow.document_id, is_assigned, DocumentRow.assignee_id != user.id
    )


def _build_other_claim_conditions(user: UserRow) -> tuple[ColumnElement[bool], ...]:
    return ClaimRow.user_id != user.id, ClaimRow.expires_at > func.now()


def acquire_claim(
    session: Session, user: UserRow, sentence: SentenceRow, settings: AnnotationSettings
) -> bool:
    """Acquire or extend the claim on a sentence. Return False if another user has an unexpired claim.

    A user has one claim at a time, so success releases the previous one.
    """
    acquire_advisory_lock(session, f"claims of {user.id}")
    values = {"user_id": user.id, "expires_at": func.now() + timedelta(minutes=settings.claim_minutes)}
    is_acquirable = (ClaimRow.user_id == user.id) | (ClaimRow.expires_at <= func.now())
    statement = insert(ClaimRow).values(sentence_id=sentence.id, **values)
    statement = statement.on_conflict_do_update(
        index_elements=["sentence_id"], set_=values, where=is_acquirable
    )
    with session.begin_nested() as savepoint:
        session.execute(
            delete(ClaimRow).where(ClaimRow.user_id == user.id, ClaimRow.sentence_id != sentence.id)
        )
        if session.scalar(statement.returning(ClaimRow.sentence_id)) is None:
            savepoint.rollback()
            return False
    return True


def claim_if_queued(
    session: Session, user: UserRow, sentence: SentenceRow, settings: AnnotationSettings
) -> None:
    """Claim a sentence that was opened by its URL, if it is queued and not assigned to another user."""
    assignee_id = session.get_one(DocumentRow, sentence.document_id).assignee_id
    if sentence.state == State.QUEUED and assignee_id in (None, user.id):
        acquire_claim(session, user, sentence, settings)


def extend_claim(
    session: Session, user: UserRow, sentence: SentenceRow, settings: AnnotationSettings
) -> None:
    """Reset the expiry of the user's claim on the sentence, if there is one."""
    statement = update(ClaimRow).filter_by(sentence_id=sentence.id, user_id=user.id)
    session.execute(statement.values(expires_at=func.now() + timedelta(minutes=settings.claim_minutes)))


def is_claimed_by_other_user(session: Session, user: UserRow, sentence: SentenceRow) -> bool:
    """Return whether a user other than `user` has an unexpired claim on the sentence."""
    return bool(
        session.scalar(
            select(exists().where(ClaimRow.sentence_id == sentence.id, *_build_other_claim_conditions(user)))
        )
    )


def clear_claim_and_skips(session: Session, sentence: SentenceRow) -> None:
    """Delete all users' claims and skips of the sentence."""
    session.execute(delete(ClaimRow).filter_by(sentence_id=sentence.id))
    session.execute(delete(SkipRow).filter_by(sentence_id=sentence.id))


def skip_sentence(session: Session, user: UserRow, sentence: SentenceRow) -> None:
    """Release the sentence and exclude it from the user's queue. The user's draft is kept."""
    session.execute(insert(SkipRow).values(user_id=user.id, sentence_id=sentence.id).on_conflict_do_nothing())
    release_claim(session, user, sentence)


def release_claim(session: Session, user: UserRow, sentence: SentenceRow | None = None) -> None:
    """Release the user's claim on `sentence`, or on any sentence if that is None."""
    statement = delete(ClaimRow).filter_by(user_id=user.id)
    session.execute(statement.filter_by(sentence_id=sentence.id) if sentence else statement)


def count_skipped(session: Session, user: UserRow) -> int:
    """Return the number of sentences that the user has skipped."""
    return session.execute(select(func.count()).where(SkipRow.user_id == user.id)).scalar_one()


def clear_skips(session: Session, user: UserRow) -> None:
    """Return the sentences that the user has skipped to the user's queue."""
    session.execute(delete(SkipRow).filter_by(user_id=user.id))


def list_drafted_sentences(session: Session, user: UserRow) -> Sequence[SentenceRow]:
    """Return the first sentences, in corpus order, of which the user has a draft."""
    drafted = select(SentenceRow).join(DraftRow).where(DraftRow.user_id == user.id)
    return session.scalars(drafted.order_by(*CORPUS_ORDER).limit(_MAX_LISTED_DRAFTS)).all()


def find_last_decided_id(session: Session, user: UserRow) -> int | None:
    """Return the id of the sentence that the user last decided or gave a second opinion on."""
    return session.scalar(select(select_recent_decisions(user.id, 1).subquery().c.sentence_id))

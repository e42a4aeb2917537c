"""Queue unparsed text for annotation from scratch while the project has no model and too little seed
data.
"""

from sqlalchemy import ColumnElement, exists, or_, select, true
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, InputFormat, JobKind, JobState, State
from treebank.formats.pretokenized import decode_pretokenized
from treebank.inference.passages import SentenceResult
from treebank.operations.annotation.treebank_size import measure_treebank
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.inference.persistence import PassageRecord, store_results
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import CORPUS_ORDER
from treebank.storage.tables.core import CorpusRow, DocumentRow, JobRow, SentenceRow, UserRow
from treebank.trees import rule_tokenizer

_MAX_SEED_SENTENCES = 100  # with a seed this large, annotators wait for its first model


def is_cold_start(session: Session) -> bool:
    """Return whether the project has no model, and a seed of fewer than `_MAX_SEED_SENTENCES` sentences."""
    return (
        not get_active_model(session) and measure_treebank(session).seed_sentence_count < _MAX_SEED_SENTENCES
    )


def queue_unparsed_sentence(session: Session, user: UserRow, row_id: int, offset: int) -> int | None:
    """Store the waiting passage `row_id`, and return the id of its sentence at character `offset`.

    Return None if the passage is no longer available.
    """
    acquire_advisory_lock(session, "unparsed")
    passage = _lock_next_passage(session, user, SentenceRow.id == row_id)
    if passage is None:
        return None
    _store_passage(session, passage)
    return session.scalar(
        select(SentenceRow.id).filter_by(
            corpus_id=passage.corpus_id, passage=passage.passage, start=passage.start + offset
        )
    )


def queue_unparsed_passage(session: Session, user: UserRow, corpus_id: int | None) -> int | None:
    """Store waiting passages until one yields a queued sentence, and return that sentence's id.

    All other text keeps waiting for the trained tokenizer. Return None if no passage is available, or
    unless `is_cold_start`.
    """
    if not is_cold_start(session):
        return None
    in_corpus = SentenceRow.corpus_id == corpus_id if corpus_id else true()
    acquire_advisory_lock(session, "unparsed")
    while passage := _lock_next_passage(session, user, in_corpus):
        _store_passage(session, passage)
        queued = select(SentenceRow.id).filter_by(
            corpus_id=passage.corpus_id, passage=passage.passage, state=State.QUEUED
        )
        if sentence_id := session.scalar(queued.order_by(SentenceRow.start).limit(1)):
            return sentence_id
    return None


def _lock_next_passage(
    session: Session, user: UserRow, condition: ColumnElement[bool]
) -> PassageRecord | None:
    is_available = or_(DocumentRow.assignee_id.is_(None), DocumentRow.assignee_id == user.id)
    return session.execute(
        select(SentenceRow.__table__, CorpusRow.format)
        .join(CorpusRow, CorpusRow.id == SentenceRow.corpus_id)
        .join(JobRow, JobRow.id == SentenceRow.job_id)
        .where(JobRow.kind == JobKind.PARSE, JobRow.state == JobState.PENDING)
        .where(
            exists().where(
                DocumentRow.id == SentenceRow.document_id, DocumentRow.split == DataSplit.TRAIN, is_available
            )
        )
        .where(condition)
        .order_by(*CORPUS_ORDER)
        .limit(1)
        .with_for_update(of=JobRow)  # prevents a worker from leasing the batch concurrently
    ).first()


def _store_passage(session: Session, passage: PassageRecord) -> None:
    project_type = get_project_type(session)
    if passage.given_words:
        words = decode_pretokenized(passage.given_words)
        segments = [(0, project_type.create_initial_tree(session, passage.id, words))]
    else:
        segments = rule_tokenizer.segment_by_rule(passage.text, InputFormat(passage.format).is_running_text)
    store_results(
        session, None, [passage], [[SentenceResult.from_sentence(*segment) for segment in segments]]
    )
    project_type.after_parse(session, {passage.id: None}, is_first_parse=True)

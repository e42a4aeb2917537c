"""Delete a corpus from the project. Releases keep their copies of its sentences."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    all_,
    any_,
    delete,
    exists,
    func,
    literal,
    or_,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from treebank.enums import JobState, format_count
from treebank.errors import TreebankError
from treebank.operations.lexicon.counts import subtract_sentences
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import drop_model_files
from treebank.storage.schema import list_columns
from treebank.storage.segments import index_stored_text
from treebank.storage.sentences import get_corpus_id
from treebank.storage.tables.annotation import DraftRow, NoteRow
from treebank.storage.tables.core import (
    CorpusRow,
    DocumentRow,
    JobRow,
    PassageLineRow,
    RevisionRow,
    SegmentRow,
    SentenceRow,
)

AnnotationRetention = Literal["keep", "discard"]

_HAS_ANNOTATOR_ACTIVITY = or_(
    exists().where(RevisionRow.sentence_id == SentenceRow.id, RevisionRow.user_id.is_not(None)),
    exists().where(DraftRow.sentence_id == SentenceRow.id),
    exists().where(NoteRow.sentence_id == SentenceRow.id),
)


def count_annotated_sentences(session: Session, corpus_id: int) -> int:
    """Return how many sentences of the corpus `corpus_id` users have decided, drafted or commented on."""
    query = select(func.count()).where(SentenceRow.corpus_id == corpus_id, _HAS_ANNOTATOR_ACTIVITY)
    return session.execute(query).scalar_one()


def delete_corpus(session: Session, name: str, retention: AnnotationRetention | None) -> dict[str, int]:
    """Delete the corpus `name`, and return the counts of withdrawn and kept sentences.

    `retention` applies to sentences that users have decided, drafted or commented on. If it is None
    and such sentences exist, raise `TreebankError`.
    """
    acquire_advisory_lock(session, "corpora")
    corpus_id = get_corpus_id(session, name)
    in_corpus = SentenceRow.corpus_id == corpus_id
    # A worker that is parsing one of its batches loses its lease, and stores nothing.
    is_corpus_job = JobRow.id.in_(select(SentenceRow.job_id).where(in_corpus))
    session.execute(
        update(JobRow).where(is_corpus_job).values(state=JobState.DONE, lease_until=None, error=None)
    )
    sentence_count = session.execute(
        select(func.count()).select_from(select(SentenceRow.id).where(in_corpus).with_for_update().subquery())
    ).scalar_one()
    annotated_ids = session.scalars(select(SentenceRow.id).where(in_corpus, _HAS_ANNOTATOR_ACTIVITY)).all()
    if annotated_ids and retention is None:
        raise TreebankError(
            f"Annotators have worked on {format_count(len(annotated_ids), 'sentence')} of {name}. "
            "Nothing was withdrawn. `--work keep` withdraws only the others, and `--work discard` deletes "
            "that work too."
        )
    retained_ids = annotated_ids if retention == "keep" else []
    session.execute(delete(SegmentRow).filter_by(corpus_id=corpus_id))
    if retained_ids:
        _prepare_retained_sentences(session, corpus_id, retained_ids)
    _delete_sentences(session, in_corpus & (SentenceRow.id != all_(literal(retained_ids, ARRAY(BigInteger)))))
    is_empty = ~exists().where(SentenceRow.document_id == DocumentRow.id)
    session.execute(delete(DocumentRow).where(DocumentRow.corpus_id == corpus_id, is_empty))
    if retained_ids:
        values = {"passages_stored": CorpusRow.passages, "withdrawal_count": CorpusRow.withdrawal_count + 1}
        session.execute(update(CorpusRow).filter_by(id=corpus_id).values(values))
    else:
        # The lock keeps a threshold update from inserting a row that refers to the corpus.
        session.execute(select(CorpusRow.id).filter_by(id=corpus_id).with_for_update())
        for column in list_columns("corpus_id"):
            session.execute(delete(column.table).where(column == corpus_id))
        drop_model_files(session, [])  # deletes the blobs that no file refers to any more
        session.execute(delete(CorpusRow).filter_by(id=corpus_id))
    return {"withdrawn": sentence_count - len(retained_ids), "kept": len(retained_ids)}


def _prepare_retained_sentences(session: Session, corpus_id: int, sentence_ids: Sequence[int]) -> None:
    """Index the text of `sentence_ids` and record their passages' lines, while their neighbors exist."""
    if not session.get_one(CorpusRow, corpus_id).is_training_only:
        index_stored_text(session, corpus_id, set(sentence_ids))
    is_retained = SentenceRow.id == any_(literal(sentence_ids, ARRAY(BigInteger)))
    lines = (
        select(SentenceRow.corpus_id, SentenceRow.passage, func.min(SentenceRow.line))
        .where(SentenceRow.corpus_id == corpus_id)
        .group_by(SentenceRow.corpus_id, SentenceRow.passage)
        .having(func.min(SentenceRow.line) < func.min(SentenceRow.line).filter(is_retained))
    )
    session.execute(
        insert(PassageLineRow).from_select(["corpus_id", "passage", "line"], lines).on_conflict_do_nothing()
    )


def _delete_sentences(session: Session, condition: ColumnElement[bool]) -> None:
    options = {"synchronize_session": False}
    subtract_sentences(session, condition)
    for column in list_columns("sentence_id"):
        session.execute(delete(column.table).where(column.in_(select(SentenceRow.id).where(condition))))
    session.execute(delete(SentenceRow).where(condition), execution_options=options)

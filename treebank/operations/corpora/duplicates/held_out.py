"""Find the sentences of train whose text is also in dev or test."""

from itertools import pairwise

from sqlalchemy import ARRAY, BigInteger, ColumnElement, and_, func, literal, or_, select, union_all
from sqlalchemy.orm import Session, aliased

from treebank.enums import DataSplit, State
from treebank.formats.boundaries import (
    find_line_boundaries,
    find_sentence_boundaries,
    find_terminal_boundaries,
)
from treebank.storage.tables.core import DocumentRow, SentenceRow
from treebank.trees.sentence import compute_text_key

_BATCH_ROWS = 1000


def build_leak_condition(session: Session) -> ColumnElement[bool]:
    """Return a condition on `SentenceRow` joined to `DocumentRow`: in train, with text in dev or test.

    Case and white space are ignored. A rejected sentence is not in dev or test.
    """
    sentence, document = aliased(SentenceRow), aliased(DocumentRow)
    stored_keys = (
        select(sentence.text_key)
        .join(document, document.id == sentence.document_id)
        .where(document.split != DataSplit.TRAIN)
        .where(or_(sentence.state != State.SET_ASIDE, sentence.joined_at.is_not(None)))
    )
    waiting_keys = literal(list(compute_waiting_held_out_keys(session)), ARRAY(BigInteger))
    held_out_keys = union_all(stored_keys, select(func.unnest(waiting_keys)))
    return and_(DocumentRow.split == DataSplit.TRAIN, SentenceRow.text_key.in_(held_out_keys))


def compute_waiting_held_out_keys(session: Session) -> set[int]:
    """Return the text keys of the probable sentences of unparsed paragraphs in dev and test."""
    query = select(SentenceRow.text).join(DocumentRow)
    query = query.where(SentenceRow.job_id.is_not(None), DocumentRow.split != DataSplit.TRAIN)
    return {
        compute_text_key(text[start:stop])
        for text in session.scalars(query.execution_options(yield_per=_BATCH_ROWS))
        for find_boundaries in (find_sentence_boundaries, find_terminal_boundaries, find_line_boundaries)
        if (boundaries := find_boundaries(text))
        for start, stop in pairwise([0, *boundaries, len(text)])
    }

"""Comments on sentences. A flag is a comment that requests a reviewer's attention."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, Select, func, select, update
from sqlalchemy.orm import Session

from treebank.errors import TreebankError
from treebank.formats.ud_validation import AnnotationError
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.annotation import DoubleAnnotationRow, NoteRow
from treebank.storage.tables.core import SentenceRow, UserRow

MAX_COMMENT_CHARACTERS = 2000
_MAX_LISTED_FLAGS = 200
_VALIDATION_PREFIX = "Saved with faults:"


def add_comment(
    session: Session, user: UserRow, sentence: SentenceRow, text: str, is_flag: bool = False
) -> NoteRow:
    """Store a comment or flag. An immediate duplicate, as from a double click, is stored once."""
    return _insert_comment(session, user.id, sentence.id, text, is_flag)


def flag_validation_errors(
    session: Session, user_id: int, sentence_id: int, errors: Sequence[AnnotationError]
) -> None:
    """Open a flag that lists the validation errors that a user has saved."""
    _insert_comment(
        session, user_id, sentence_id, f"{_VALIDATION_PREFIX} {'; '.join(map(str, errors))}", True
    )


def close_validation_flags(session: Session, sentence_ids: Sequence[int]) -> None:
    """Close the flags of `flag_validation_errors` on sentences that no longer have errors."""
    conditions = (is_any_of(NoteRow.sentence_id, sentence_ids), NoteRow.text.startswith(_VALIDATION_PREFIX))
    session.execute(update(NoteRow).where(NoteRow.is_open, *conditions).values(is_open=False))


def copy_open_flags(session: Session, source: SentenceRow, target: SentenceRow) -> None:
    """Flag `target`, which has received text of `source`, with the open flags of `source` that it lacks."""
    flags = select(NoteRow).where(NoteRow.is_open).order_by(NoteRow.id)
    existing_texts = {flag.text for flag in session.scalars(flags.filter_by(sentence_id=target.id))}
    for flag in session.scalars(flags.filter_by(sentence_id=source.id)).all():
        if flag.text not in existing_texts:
            _insert_comment(session, flag.user_id, target.id, flag.text, is_flag=True)


def close_flags(session: Session, sentence: SentenceRow) -> None:
    """Close all flags on the sentence, and any dispute between its two annotators."""
    session.execute(
        update(NoteRow).where(NoteRow.sentence_id == sentence.id, NoteRow.is_open).values(is_open=False)
    )
    disputes = update(DoubleAnnotationRow).filter_by(sentence_id=sentence.id, is_same=False)
    session.execute(disputes.values(is_closed=True))


def _insert_comment(session: Session, user_id: int, sentence_id: int, text: str, is_flag: bool) -> NoteRow:
    text = " ".join(text.split())[:MAX_COMMENT_CHARACTERS]
    if not text and not is_flag:
        raise TreebankError("The comment is empty. Enter its text.")
    values = {"user_id": user_id, "text": text, "is_flag": is_flag, "is_open": is_flag}
    comment = session.scalar(
        select(NoteRow).filter_by(sentence_id=sentence_id).order_by(NoteRow.id.desc()).limit(1)
    )
    if comment is None or any(getattr(comment, key) != value for key, value in values.items()):
        session.add(comment := NoteRow(sentence_id=sentence_id, **values))
        session.flush()
    return comment


def list_comments(session: Session, sentence: SentenceRow) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the comments and flags on the sentence with their authors, oldest first."""
    return session.execute(_select_comments().where(NoteRow.sentence_id == sentence.id)).all()


def list_open_flags(session: Session) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the oldest open flags, each with its sentence's `id`, `sent_id` and text."""
    sentence_columns = (SentenceRow.id, SentenceRow.sent_id, SentenceRow.text.label("sentence"))
    query = (
        _select_comments()
        .add_columns(*sentence_columns)
        .join(SentenceRow, SentenceRow.id == NoteRow.sentence_id)
    )
    return session.execute(query.where(NoteRow.is_open).limit(_MAX_LISTED_FLAGS)).all()


def find_first_open_flag(session: Session, sentence: SentenceRow) -> int | None:
    """Return the id of the sentence's oldest open flag, if it has one."""
    return session.scalar(
        select(func.min(NoteRow.id)).where(NoteRow.sentence_id == sentence.id, NoteRow.is_open)
    )


def find_next_flagged_id(session: Session, after_flag_id: int) -> int | None:
    """Return the id of the sentence whose oldest open flag is the first after `after_flag_id`, cyclically."""
    first_flag = func.min(NoteRow.id)
    flagged = select(NoteRow.sentence_id).where(NoteRow.is_open).group_by(NoteRow.sentence_id)
    return session.scalar(
        flagged.having(first_flag != after_flag_id).order_by(first_flag < after_flag_id, first_flag).limit(1)
    )


def count_flagged_sentences(session: Session) -> int:
    """Return the number of sentences that have an open flag."""
    return session.execute(
        select(func.count(NoteRow.sentence_id.distinct())).where(NoteRow.is_open)
    ).scalar_one()


def _select_comments() -> Select[*tuple[Any, ...]]:
    columns = (
        UserRow.name.label("author"),
        NoteRow.text,
        NoteRow.is_flag,
        NoteRow.is_open,
        NoteRow.created_at,
    )
    return select(*columns).select_from(NoteRow).join(UserRow).order_by(NoteRow.id)

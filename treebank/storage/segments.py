"""Build the content index of a corpus, from a file's segments or from its stored sentences.

A migration calls this, so it reads only columns that schema 0007 has.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from treebank.formats.segments import TextBlock, TextSegment, compute_segments
from treebank.storage.database import copy_rows
from treebank.storage.tables.core import SegmentRow, SentenceRow

_BATCH_ROWS = 5000


class SentenceText(NamedTuple):
    """A stored sentence's text and position. The field names are columns of `sentences`."""

    id: int
    document_id: int
    passage: int
    start: int
    line: int
    text: str
    joined_at: int | None


class _Run(NamedTuple):
    """Consecutive sentences of one passage."""

    start: int
    stop: int
    document_id: int
    is_indexed: bool


def build_segment_rows(
    segments: Iterable[TextSegment], corpus_id: int, document_id: int, start: int, stop: int
) -> Iterator[dict[str, Any]]:
    """Yield the rows for `segments`, which lie in the stored text between the offsets `start` and `stop`.

    A segment comes directly before those nested in it. The caller holds the lock on "corpora", so that the
    rows get consecutive ids.
    """
    ordered = sorted(segments, key=lambda segment: (segment.start, -segment.stop))
    starts = [segment.start for segment in ordered]
    for index, segment in enumerate(ordered):
        yield {
            "corpus_id": corpus_id,
            "document_id": document_id,
            "key": segment.key,
            "size": segment.size,
            "divisions": segment.divisions,
            "nested_count": bisect_left(starts, segment.stop) - index - 1,
            "before_key": segment.before_key,
            "after_key": segment.after_key,
            "is_first": segment.start == start,
            "is_last": segment.stop == stop,
        }


def index_stored_text(session: Session, corpus_id: int, sentence_ids: Collection[int] | None = None) -> None:
    """Add the segments of the corpus's sentences, or only of `sentence_ids`, with the others as context."""
    query = _select_sentence_texts(corpus_id)
    runs: deque[_Run] = deque()

    def read_blocks(sentences: Iterable[SentenceText]) -> Iterator[TextBlock]:
        offset = 0
        for (_, document_id, is_indexed), group in groupby(
            sentences,
            lambda row: (row.passage, row.document_id, sentence_ids is None or row.id in sentence_ids),
        ):
            text = _concatenate_sentences(group).strip()
            runs.append(_Run(offset, offset + len(text), document_id, is_indexed))
            yield TextBlock(offset, text)
            offset += len(text) + 1

    def find_run(segment: TextSegment) -> _Run:
        while runs[0].stop <= segment.start:
            runs.popleft()
        return runs[0]

    rows: list[dict[str, Any]] = []
    with session.execute(query.execution_options(yield_per=_BATCH_ROWS)) as result:
        blocks = read_blocks(_undo_joins(SentenceText(*row) for row in result))
        for run, segments in groupby(compute_segments(blocks), find_run):
            if run.is_indexed:
                rows += build_segment_rows(segments, corpus_id, run.document_id, run.start, run.stop)
            if len(rows) >= _BATCH_ROWS:
                copy_rows(session, SegmentRow, rows)
                rows = []
    copy_rows(session, SegmentRow, rows)


def read_sentence_texts(session: Session, corpus_id: int, first: int, last: int) -> list[SentenceText]:
    """Return the sentences of the passages numbered `first` to `last`, each with its text before any join."""
    unjoined = select(SentenceRow.passage).filter_by(corpus_id=corpus_id, joined_at=None).limit(1)
    before = session.scalar(unjoined.where(SentenceRow.passage < first).order_by(SentenceRow.passage.desc()))
    after = session.scalar(unjoined.where(SentenceRow.passage > last).order_by(SentenceRow.passage))
    query = _select_sentence_texts(corpus_id).where(
        SentenceRow.passage >= (first if before is None else before)
    )
    rows = session.execute(query if after is None else query.where(SentenceRow.passage <= after))
    return [row for row in _undo_joins(map(SentenceText._make, rows)) if first <= row.passage <= last]


def _select_sentence_texts(corpus_id: int) -> Select[*tuple[Any, ...]]:
    columns = (getattr(SentenceRow, name) for name in SentenceText._fields)
    return (
        select(*columns)
        .where(SentenceRow.corpus_id == corpus_id)
        .order_by(SentenceRow.passage, SentenceRow.start)
    )


def _undo_joins(sentences: Iterable[SentenceText]) -> Iterator[SentenceText]:
    """Yield each sentence with only its own text, which a join has moved into the preceding sentence."""
    previous: SentenceText | None = None
    for sentence in sentences:
        if previous and sentence.joined_at is not None:
            visible_indexes = [
                index for index, character in enumerate(previous.text) if not character.isspace()
            ]
            visible_count = sentence.joined_at - (previous.joined_at or 0)
            index = next(iter(visible_indexes[visible_count:]), len(previous.text))
            sentence = sentence._replace(text=previous.text[index:])
            previous = previous._replace(text=previous.text[:index].rstrip())
        if previous:
            yield previous
        previous = sentence
    if previous:
        yield previous


def _concatenate_sentences(sentences: Iterable[SentenceText]) -> str:
    parts: list[str] = []
    previous: SentenceText | None = None
    for sentence in sentences:
        if previous and sentence.start != previous.start + len(previous.text):
            parts.append(" " if sentence.line == previous.line else "\n")
        parts.append(sentence.text)
        previous = sentence
    return "".join(parts)

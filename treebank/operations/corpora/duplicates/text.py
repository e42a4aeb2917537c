"""Find the parts of a file's passages that the project does not hold yet."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from more_itertools import chunked
from sqlalchemy.orm import Session

from treebank.enums import InputFormat
from treebank.errors import InputError
from treebank.formats.boundaries import (
    find_line_boundaries,
    find_sentence_boundaries,
    find_terminal_boundaries,
)
from treebank.formats.segments import TextBlock, TextSegment, compute_segments, merge_wrapped_lines
from treebank.operations.corpora.duplicates.resegmented import ResegmentedText
from treebank.operations.corpora.duplicates.segments import SegmentMatch, SegmentMatcher
from treebank.operations.corpora.ingest import FileSummary, LocatedPassage, batch_passages
from treebank.storage.database import copy_rows
from treebank.storage.segments import SentenceText, build_segment_rows, read_sentence_texts
from treebank.storage.tables.core import SegmentRow
from treebank.trees.sentence import remove_whitespace

Range = tuple[int, int]  # character indexes into a passage; the end is exclusive

_MAX_SENTENCE_CHARACTERS = 1000  # a longer span without a sentence boundary may be cut at a line break
_BATCH_SEGMENTS = 5000


class _StoredText(NamedTuple):
    """The ranges of a passage that the file's corpus already contains."""

    ranges: list[Range]
    document_id: int
    has_same_offsets: bool


@dataclass
class ComparedPassage:
    """A passage, the ranges of it that are new, and where the rest is stored."""

    located: LocatedPassage
    new_ranges: list[Range]  # empty if all of it is stored
    matches: list[SegmentMatch]  # in other corpora
    file_document_id: int | None  # set if the file's corpus holds some of it
    _segments: list[TextSegment]
    _stored_ranges: list[Range]

    @property
    def is_partly_stored(self) -> bool:
        """Whether the passage has both new and already stored text."""
        text = self.located.passage.text
        return bool(
            self.new_ranges and (self.matches or self._stored_ranges) and _find_gaps(text, self.new_ranges)
        )

    def build_segment_rows(self, corpus_id: int, document_id: int) -> Iterator[dict[str, Any]]:
        """Yield the rows that the content index gains when `new_ranges` are stored."""
        offset, text = self.located.offset, self.located.passage.text
        starts = [segment.start for segment in self._segments]
        for start, stop in _merge_ranges([*self.new_ranges, *self._stored_ranges], text):
            first, last = (offset + index for index in _strip_range(text, start, stop))
            starting = self._segments[bisect_left(starts, first) : bisect_left(starts, last)]
            inside = (segment for segment in starting if segment.stop <= last)
            yield from build_segment_rows(inside, corpus_id, document_id, first, last)


class TextComparison:
    """Compares one file with the stored text. The caller holds the lock from `acquire_ingest_lock`.

    `file_corpus_id` is the corpus with the file's digest, if there is one. It lacks text after an interrupted
    load or a partial withdrawal, and is compared by position, which also tells repeated sentences apart.
    """

    def __init__(
        self,
        session: Session,
        file_summary: FileSummary,
        passages: Iterable[LocatedPassage],
        file_corpus_id: int | None,
    ) -> None:
        self._session, self._file_summary, self._file_corpus_id = session, file_summary, file_corpus_id
        # Matches of wrapped lines that continue in the next passage.
        self._open_matches: list[tuple[TextSegment, SegmentMatch]] = []
        self._matcher = SegmentMatcher(session)
        for segments in chunked(self._compute_segments(passages), _BATCH_SEGMENTS):
            self._matcher.add_segments(segments)
        self._resegmented = ResegmentedText(session, self._matcher)

    @property
    def contained_corpus_ids(self) -> set[int]:
        """The corpora of which the file holds more than half: its earlier versions."""
        return self._matcher.contained_corpus_ids

    def match_stored_text(self, excluded_corpus_ids: Sequence[int] = ()) -> None:
        """Look for the file's text in other corpora. Without this call, only the file's corpus counts."""
        self._matcher.match_segments([*excluded_corpus_ids, *filter(None, [self._file_corpus_id])])
        self._resegmented = ResegmentedText(self._session, self._matcher)

    def compare_passages(self, passages: Sequence[LocatedPassage]) -> list[ComparedPassage]:
        """Return what is new of each of the consecutive `passages`. Call it for each batch, in order."""
        stored_texts = self._read_stored_text(passages)
        rows = self._matcher.read_segments(passages[0].offset, passages[-1].next_offset)
        starts = [segment.start for segment, _ in rows]
        compared, unmatched = [], []
        for located in passages:
            passage_rows = rows[
                bisect_left(starts, located.offset) : bisect_left(starts, located.next_offset)
            ]
            matched = [*self._open_matches, *((segment, match) for segment, match in passage_rows if match)]
            self._open_matches = [pair for pair in matched if pair[0].stop > located.next_offset]
            matched += self._resegmented.match_concatenations(located, passage_rows)
            stored_text = stored_texts.get(located.number)
            stored_ranges = stored_text.ranges if stored_text else []
            new_ranges = self._find_new_ranges(located, matched, stored_ranges)
            if new_ranges and stored_text and not stored_text.has_same_offsets:
                raise InputError(
                    self._file_summary.source.name,
                    located.passage.line,
                    "part of this paragraph is stored from a copy of the file with other white space, so "
                    "the offsets of the rest would be wrong. Load that copy, or withdraw its corpus",
                )
            if new_ranges and not self._file_summary.format.is_running_text:
                unmatched.append((located, passage_rows))
            compared.append(
                ComparedPassage(
                    located,
                    new_ranges,
                    [match for _, match in matched],
                    stored_text and stored_text.document_id,
                    [segment for segment, _ in passage_rows],
                    stored_ranges,
                )
            )
        for number, match in self._resegmented.match_sentences(unmatched).items():
            entry = compared[number - passages[0].number]
            entry.new_ranges, entry.matches = [], [match]
        return compared

    def _find_new_ranges(
        self,
        located: LocatedPassage,
        matched: list[tuple[TextSegment, SegmentMatch]],
        stored_ranges: list[Range],
    ) -> list[Range]:
        """Return the unmatched ranges of the passage, each widened to whole sentences."""
        text, offset = located.passage.text, located.offset
        if not matched and not stored_ranges:
            return [(0, len(text))]
        matched_ranges = [(max(segment.start - offset, 0), segment.stop - offset) for segment, _ in matched]
        gaps = _find_gaps(text, [*matched_ranges, *stored_ranges])
        if not gaps or not self._file_summary.format.is_running_text:
            return [(0, len(text))] if gaps else []
        stored_edges = [
            *(index for stored_range in stored_ranges for index in stored_range),
            *(segment.start - offset for segment, match in matched if match.is_first),
            *(segment.stop - offset for segment, match in matched if match.is_last),
        ]
        cuts = sorted({*_find_cuts(text), *stored_edges})
        widened = (
            (cuts[bisect_right(cuts, start) - 1], cuts[bisect_left(cuts, stop)]) for start, stop in gaps
        )
        return [_strip_range(text, start, stop) for start, stop in _merge_ranges(widened, text)]

    def _compute_segments(self, passages: Iterable[LocatedPassage]) -> Iterator[TextSegment]:
        """Yield the file's segments, except those that lie in text that its corpus already has."""
        stored_ranges: deque[Range] = deque()  # as offsets

        def read_lines() -> Iterator[tuple[int, TextBlock]]:
            for batch in batch_passages(passages):
                stored_texts = self._read_stored_text(batch)
                for located in batch:
                    offset = located.offset
                    if stored_text := stored_texts.get(located.number):
                        stored_ranges.extend(
                            (offset + start, offset + stop) for start, stop in stored_text.ranges
                        )
                    yield located.passage.line, TextBlock(offset, located.passage.text)

        is_line_format = self._file_summary.format in (InputFormat.LINES, InputFormat.TOKENS)
        blocks = merge_wrapped_lines(read_lines()) if is_line_format else (block for _, block in read_lines())
        for segment in compute_segments(blocks):
            while stored_ranges and stored_ranges[0][1] <= segment.start:
                stored_ranges.popleft()
            if not (
                stored_ranges and stored_ranges[0][0] <= segment.start and segment.stop <= stored_ranges[0][1]
            ):
                yield segment

    def _read_stored_text(self, passages: Sequence[LocatedPassage]) -> dict[int, _StoredText]:
        if self._file_corpus_id is None:
            return {}
        rows: defaultdict[int, list[SentenceText]] = defaultdict(list)
        for row in read_sentence_texts(
            self._session, self._file_corpus_id, passages[0].number, passages[-1].number
        ):
            rows[row.passage].append(row)
        return {
            located.number: _locate_sentences(located.passage.text, rows[located.number])
            if self._file_summary.format.is_running_text
            else _StoredText([(0, len(located.passage.text))], rows[located.number][0].document_id, True)
            for located in passages
            if located.number in rows
        }


def store_segments(
    session: Session, sentence_rows: Iterable[dict[str, Any]], compared: Iterable[ComparedPassage]
) -> None:
    """Add to the content index the passages of `compared` that `sentence_rows` were made from."""
    rows_by_passage = {row["passage"]: row for row in sentence_rows}
    segment_rows = [
        segment_row
        for entry in compared
        if (row := rows_by_passage.get(entry.located.number))
        for segment_row in entry.build_segment_rows(row["corpus_id"], row["document_id"])
    ]
    copy_rows(session, SegmentRow, segment_rows)


def _locate_sentences(text: str, rows: Sequence[SentenceText]) -> _StoredText:
    """Return the ranges of the paragraph `text` that the stored sentences `rows` cover."""
    visible_indexes = [index for index, character in enumerate(text) if not character.isspace()]
    visible_text = remove_whitespace(text)
    ranges, has_same_offsets, end = [], True, 0
    for row in rows:
        content, start = remove_whitespace(row.text), row.start + len(row.text) - len(row.text.lstrip())
        position = bisect_left(visible_indexes, start)
        if visible_indexes[position : position + 1] != [start] or not visible_text.startswith(
            content, position
        ):
            has_same_offsets = False
            position = visible_text.find(content, end)
        if content and position >= 0:
            end = position + len(content)
            ranges.append((visible_indexes[position], visible_indexes[end - 1] + 1))
    return _StoredText(_merge_ranges(ranges, text), rows[0].document_id, has_same_offsets)


def _find_cuts(text: str) -> set[int]:
    """Return the indexes at which a paragraph may be divided into a stored and a new part."""
    boundaries = [0, *find_sentence_boundaries(text), len(text)]
    cuts = set(boundaries)
    for start, stop in pairwise(boundaries):
        if stop - start > _MAX_SENTENCE_CHARACTERS:
            span = text[start:stop]
            cuts.update(
                start + index for index in (*find_terminal_boundaries(span), *find_line_boundaries(span))
            )
    return cuts


def _find_gaps(text: str, ranges: Iterable[Range]) -> list[Range]:
    """Return the visible parts of `text` that are in none of `ranges`."""
    edges = [0, *(index for merged in _merge_ranges(ranges, text) for index in merged), len(text)]
    return [
        _strip_range(text, start, stop)
        for start, stop in zip(edges[::2], edges[1::2], strict=True)
        if text[start:stop].strip()
    ]


def _merge_ranges(ranges: Iterable[Range], text: str) -> list[Range]:
    """Return the union of `ranges` and of the white space between neighboring ones."""
    merged: list[Range] = []
    for start, stop in sorted(ranges):
        if merged and not text[merged[-1][1] : start].strip():
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged


def _strip_range(text: str, start: int, stop: int) -> Range:
    span = text[start:stop]
    return stop - len(span.lstrip()), start + len(span.rstrip())

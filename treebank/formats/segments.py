"""Divide text into hashed segments that do not depend on the file's format or on a tokenizer.

A text is divided in three ways: at sentence boundaries, at all terminal punctuation, and at terminal
punctuation and line breaks. Its segments are the distinct spans of all three, so they may overlap. The same
sentence then has a segment in common whether it is a line, part of a paragraph or wrapped over several lines.

The keys are stored in the `segments` table, so a change here needs a migration that rebuilds it.
"""

import hashlib
import re
import unicodedata
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from treebank.formats.boundaries import (
    ends_with_terminal,
    find_line_boundaries,
    find_sentence_boundaries,
    find_terminal_boundaries,
)

# UTF-8 without whitespace. Equal text of this size counts as a copy, and shorter text as a coincidence.
DISTINCTIVE_BYTES = 30
NO_CONTEXT = 0  # the context key where less than DISTINCTIVE_BYTES of text precede or follow
BY_LINE = 1  # the division at terminal punctuation and line breaks, which is the finest
BY_TERMINAL = 2
BY_SENTENCE = 4

_MAX_BLOCK_CHARACTERS = 20_000
_MAX_SCANNED_PENDING = 100  # segments; text of only quotation marks adds segments and no context
_QUOTES = "\"'”’“‘„»«›‹"  # which side of a boundary they fall on depends on the spacing
_QUOTE = re.compile(f"[{_QUOTES}]")


class TextBlock(NamedTuple):
    """Text that no segment extends beyond."""

    offset: int  # of its first character among all of the file's passages
    text: str


class TextSegment(NamedTuple):
    """A hashed span of text, with hashes of its context."""

    start: int  # the offset of its first visible character
    stop: int  # the offset after its last visible character
    size: int  # in UTF-8 bytes, without white space
    key: int  # a 64-bit hash of its text, without white space and outer quotation marks
    divisions: int  # a bit mask of BY_LINE, BY_TERMINAL and BY_SENTENCE
    before_key: int  # a hash of the preceding DISTINCTIVE_BYTES of the file
    after_key: int  # a hash of the following DISTINCTIVE_BYTES of the file


def merge_wrapped_lines(lines: Iterable[tuple[int, TextBlock]]) -> Iterator[TextBlock]:
    """Merge each numbered line that has no terminal punctuation with the line directly below it.

    Offsets must advance by the length of each line plus one.
    """
    texts: list[str] = []
    offset = previous_number = 0
    for number, line in lines:
        if texts and (
            number != previous_number + 1
            or ends_with_terminal(texts[-1])
            or line.offset - offset > _MAX_BLOCK_CHARACTERS
        ):
            yield TextBlock(offset, "\n".join(texts))
            texts = []
        if not texts:
            offset = line.offset
        texts.append(line.text)
        previous_number = number
    if texts:
        yield TextBlock(offset, "\n".join(texts))


def compute_segments(blocks: Iterable[TextBlock]) -> Iterator[TextSegment]:
    """Yield the segments of all `blocks` of one file, ordered by `start` and `stop`."""
    context = _ContextBuffer()
    pending: deque[tuple[tuple[int, int, int, int, int, int], int]] = deque()  # lacking `after_key`
    for offset, text in blocks:
        boundaries, spans = _find_spans(text)
        positions = {0: context.end}
        for start, stop in pairwise(boundaries):
            context.append(text[start:stop])
            positions[stop] = context.end
        for (start, stop), divisions in sorted(spans.items()):
            span_text = text[start:stop]
            if content := _normalize_text(span_text):
                encoded = (strip_quotes(content) or content).encode()
                key = compute_key(encoded)
                first = offset + stop - len(span_text.lstrip())
                last = offset + start + len(span_text.rstrip())
                before_key = context.compute_key(positions[start] - DISTINCTIVE_BYTES)
                pending.append(((first, last, len(encoded), key, divisions, before_key), positions[stop]))
        while pending and pending[0][1] + DISTINCTIVE_BYTES <= context.end:
            fields, position = pending.popleft()
            yield TextSegment(*fields, context.compute_key(position))
        if len(pending) < _MAX_SCANNED_PENDING:
            context.discard_before(min([context.end, *(end for _, end in pending)]) - DISTINCTIVE_BYTES)
    for fields, position in pending:
        yield TextSegment(*fields, context.compute_key(position))


def compute_key(encoded: bytes) -> int:
    """Return `TextSegment.key` for text in UTF-8 that has no white space and no outer quotation marks."""
    return int.from_bytes(hashlib.blake2b(encoded, digest_size=8).digest(), signed=True)


def strip_quotes(content: str) -> str:
    """Return `content` without leading and trailing quotation marks."""
    return content.strip(_QUOTES)


def _find_spans(text: str) -> tuple[list[int], dict[tuple[int, int], int]]:
    """Return the finest boundaries of `text`, with 0 and its length, and the divisions of each span."""
    terminal_boundaries = find_terminal_boundaries(text)
    if not terminal_boundaries and "\n" not in text:
        return [0, len(text)], {(0, len(text)): BY_LINE | BY_TERMINAL | BY_SENTENCE}
    finest = sorted({0, *terminal_boundaries, *find_line_boundaries(text), len(text)})
    spans = dict.fromkeys(pairwise(finest), BY_LINE)
    for division, boundaries in (
        (BY_TERMINAL, terminal_boundaries),
        (BY_SENTENCE, find_sentence_boundaries(text)),
    ):
        for span in pairwise([0, *boundaries, len(text)]):
            spans[span] = spans.get(span, 0) | division
    return finest, spans


def _normalize_text(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).split())


class _ContextBuffer:
    """A sliding window over a file's text as UTF-8, without white space and quotation marks."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._start = 0
        self.end = 0

    def append(self, text: str) -> None:
        self._content += _QUOTE.sub("", _normalize_text(text)).encode()
        self.end = self._start + len(self._content)

    def compute_key(self, position: int) -> int:
        """Return a positive 31-bit hash of the DISTINCTIVE_BYTES from `position`, or NO_CONTEXT."""
        if position < 0 or position + DISTINCTIVE_BYTES > self.end:
            return NO_CONTEXT
        index = position - self._start
        return zlib.crc32(self._content[index : index + DISTINCTIVE_BYTES]) >> 1 or 1

    def discard_before(self, position: int) -> None:
        if position > self._start:
            del self._content[: position - self._start]
            self._start = position

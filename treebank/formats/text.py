"""Read raw text as passages: paragraphs or sentences, each of which is tokenized independently."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import Any, NamedTuple

from treebank.enums import InputFormat
from treebank.errors import InputError
from treebank.formats import conllu, conllx, records
from treebank.formats.files import MAX_LINE_CHARACTERS, BytesReadCallback, Source
from treebank.formats.pretokenized import CellCounts, read_pretokenized
from treebank.formats.prose_check import require_prose
from treebank.formats.text_cleaning import clean_text, is_blank
from treebank.trees.origin import is_machine_tree
from treebank.trees.sentence import RESERVED_COMMENT_KEYS, Sentence

NumberedLines = Iterable[tuple[int, str]]

_LONG_PARAGRAPH_CHARACTERS = 20_000
_SENTENCE_END = re.compile(r"[.!?…。！？।؟۔።][\"'”’»)\]]*\s*$")
_BLANK_LINES = re.compile(r"\n\s*\n")
_TOKEN = re.compile(r"\S+(?:[\xa0\u2007\u202f]\S+)*")  # a no-break space does not end it
_MAX_META_CHARACTERS = 1000
# The passage records the boundaries, and comments on the old tree do not apply to the new one.
_DROPPED_COMMENT_KEYS = {*RESERVED_COMMENT_KEYS, "parsers_agree", "confidence"} - {"sent_id", "text"}
_RECORD_READERS = {
    InputFormat.JSONL: records.read_json_lines,
    InputFormat.JSON: records.read_json,
    InputFormat.CSV: records.read_table,
    InputFormat.TSV: records.read_table,
}
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((*conllu.SUFFIXES, *conllx.SUFFIXES), InputFormat.CONLLU),
    **{f".{format}": format for format in _RECORD_READERS},
    ".ndjson": InputFormat.JSONL,
}


class PretokenizedSentence(NamedTuple):
    """A sentence whose tokenization comes from the file, serialized for storage."""

    conllu: str
    sent_id: str | None
    word_count: int
    is_enhanced: bool
    is_machine_tree: bool

    @classmethod
    def from_sentence(cls, sentence: Sentence) -> "PretokenizedSentence":
        """Serialize `sentence`, and record the properties that are needed without decoding it."""
        return cls(
            conllu.encode(sentence),
            sentence.get_comment("sent_id"),
            len(sentence.words),
            sentence.has_enhanced_graph,
            is_machine_tree(sentence),
        )


class Passage(NamedTuple):
    """A paragraph or a sentence of an input file, with the boundaries that precede it."""

    line: int  # the number of its first line in the file
    text: str
    starts_document: bool = False
    document_name: str | None = None
    starts_paragraph: bool = False
    pretokenized: PretokenizedSentence | None = None
    meta: dict[str, str] | None = None  # the metadata of the document that it starts
    removed_offsets: tuple[int, ...] = ()  # as in `CleanedText`
    invisible_count: int = 0
    cell_counts: CellCounts = CellCounts()

    @property
    def sentence(self) -> Sentence | None:
        """The decoded pretokenized sentence, or None for raw text."""
        return self.pretokenized and conllu.decode(self.pretokenized.conllu, trees=False)


def infer_format(source: Source) -> InputFormat:
    """Return the format that the file name's suffix indicates, by default running text."""
    return _FORMATS_BY_SUFFIX.get(source.suffix, InputFormat.TEXT)


def read(
    source: Source,
    format: InputFormat,
    on_bytes: BytesReadCallback = lambda count: None,
    keep_annotation: bool = False,
) -> Iterator[Passage]:
    """Yield the passages of `source` in `format`, normalized to NFC.

    With `keep_annotation`, the sentences of a CoNLL-U file retain their annotation.
    """
    if format.has_records:
        return _read_records(source, _RECORD_READERS[format](source, on_bytes))
    lines = (
        (line_number, unicodedata.normalize("NFC", line)) for line_number, line in source.read_lines(on_bytes)
    )
    if format == InputFormat.CONLLU:
        return _read_conllu(source, lines, keep_annotation)
    return read_prose(source, format, require_prose(source.name, lines))


def read_prose(source: Source, format: InputFormat, lines: NumberedLines) -> Iterator[Passage]:
    """Yield the passages of `lines`, which are in NFC and in a `format` of plain text."""
    return _PROSE_READERS[format](source, lines)


def make_conllu_passage(entry: conllu.NumberedSentence) -> Passage:
    """Return the passage for a CoNLL-U sentence, with its `newdoc` and `newpar` boundaries."""
    line, sentence = entry
    comments = dict(reversed(sentence.parse_comments()))
    starts_document, starts_paragraph = (
        unit in comments or f"{unit} id" in comments for unit in ("newdoc", "newpar")
    )
    return Passage(
        line,
        sentence.text,
        starts_document,
        comments.get("newdoc id"),
        starts_paragraph,
        PretokenizedSentence.from_sentence(sentence),
    )


def normalize_metadata(metadata: Mapping[str, object]) -> dict[str, str]:
    """Return `metadata` with single-word keys and single-line values, as a CoNLL-U comment requires.

    Empty and oversized entries are dropped.
    """
    lines = {
        re.sub(r"[\s=]+", "_", key): " ".join(
            (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split()
        )
        for key, value in metadata.items()
        if value is not None
    }
    return {
        "licence"
        if key.lower() in ("licence", "license")
        else unicodedata.normalize("NFC", key): unicodedata.normalize("NFC", line)
        for key, line in lines.items()
        if key and line and len(key + line) <= _MAX_META_CHARACTERS
    }


def _make_passage(line: int, raw_text: str, **fields: Any) -> Passage:
    text, removed_offsets, invisible_count = clean_text(raw_text)
    return Passage(line, text, removed_offsets=removed_offsets, invisible_count=invisible_count, **fields)


def _read_text(source: Source, lines: NumberedLines) -> Iterator[Passage]:
    """Split at blank lines. A very long paragraph is also split where a line ends with terminal
    punctuation.
    """
    pending_lines: list[str] = []
    first_line = character_count = 0
    starts_document = starts_paragraph = True
    for line_number, line in _append_blank_line(lines):
        if has_text := not is_blank(line):
            first_line = first_line if pending_lines else line_number
            pending_lines.append(line)
            character_count += len(line) + 1
            if character_count > MAX_LINE_CHARACTERS + 1:
                reason = f"the paragraph passes the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise InputError(
                    source.name, first_line, f"{reason}. Use `--format paragraphs` or `--format lines`"
                )
            if character_count < _LONG_PARAGRAPH_CHARACTERS or not _SENTENCE_END.search(line[-20:]):
                continue
        if pending_lines:
            yield _make_passage(
                first_line,
                "\n".join(pending_lines),
                starts_document=starts_document,
                starts_paragraph=starts_paragraph,
            )
            pending_lines, character_count, starts_document = [], 0, False
        starts_paragraph = not has_text


def _read_paragraphs(source: Source, lines: NumberedLines) -> Iterator[Passage]:
    return (passage._replace(starts_paragraph=True) for passage in _read_lines(source, lines))


def _read_lines(source: Source, lines: NumberedLines) -> Iterator[Passage]:
    return (_make_passage(line_number, line) for line_number, line in lines if not is_blank(line))


def _read_tokens(source: Source, lines: NumberedLines) -> Iterator[Passage]:
    for passage in _read_lines(source, lines):
        sentence = Sentence.of_forms(_TOKEN.findall(passage.text))
        if len(sentence.words) > conllu.MAX_SENTENCE_LINES:
            reason = f"it passes the limit of {conllu.MAX_SENTENCE_LINES:,} tokens in a sentence"
            raise InputError(source.name, passage.line, reason)
        pretokenized = PretokenizedSentence.from_sentence(sentence)
        yield passage._replace(text=sentence.text, pretokenized=pretokenized, removed_offsets=())


def _read_conllu(source: Source, lines: NumberedLines, keep_annotation: bool) -> Iterator[Passage]:
    if source.suffix in conllx.SUFFIXES:
        lines = conllx.convert_to_conllu(lines)
    for entry, cell_counts in read_pretokenized(lines, source.name, keep_annotation):
        passage = make_conllu_passage(entry)
        entry.sentence.drop_comments(*_DROPPED_COMMENT_KEYS)
        pretokenized = PretokenizedSentence.from_sentence(entry.sentence)
        yield passage._replace(pretokenized=pretokenized, cell_counts=cell_counts)


def _read_records(source: Source, stream: Iterable[records.Record]) -> Iterator[Passage]:
    for record in stream:
        name = unicodedata.normalize("NFC", "_".join(record.name.split()))
        source.check_text(record.line, name + record.text)
        text = re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", record.text))
        meta = normalize_metadata(record.fields)
        source.check_text(record.line, "".join([*meta, *meta.values()]))
        for index, paragraph in enumerate(filterfalse(is_blank, _BLANK_LINES.split(text))):
            yield _make_passage(
                record.line,
                paragraph,
                starts_document=index == 0,
                document_name=name or None,
                starts_paragraph=True,
                meta=meta or None,
            )


def _append_blank_line(lines: NumberedLines) -> NumberedLines:
    yield from lines
    yield 0, ""


_PROSE_READERS = {
    InputFormat.TEXT: _read_text,
    InputFormat.PARAGRAPHS: _read_paragraphs,
    InputFormat.LINES: _read_lines,
    InputFormat.TOKENS: _read_tokens,
}

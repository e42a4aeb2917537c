"""Refuse a file that is read as prose and plainly has another format."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from treebank.errors import InputError
from treebank.formats import conllu

_SAMPLE_LINES = 100
_SAMPLE_LINE_CHARACTERS = 5000
_MIN_TABLE_ROWS = 3
_MAX_CONTROL_FRACTION = 0.1
_MIN_BINARY_CONTROL_COUNT = 20

_CONLLU_REASON = "this is CoNLL-U, not prose. Use `--format conllu`, or `treebank import`"
_EXTRACT_TEXT = "not prose. Save its text alone first"
_JSON_KEY = r'\{\s*"[^"\n]*"\s*:\s*(?:["\[{\d-]|true|false|null)'
# Each pattern is matched at the start of the sample.
_REASONS_BY_PATTERN = {
    _JSON_KEY + r".*\}\s*(?:\n|\Z)": "this is JSON Lines, not prose. Use `--format jsonl`",
    rf'(?:\[\s*)?{_JSON_KEY}|\[\s*"(?:[^"\\\n]|\\.)*"\s*(?:,\s*"|\]\s*\Z)': (
        "this is JSON, not prose. Use `--format json`"
    ),
    r"#\s*global\.columns\s*=": _CONLLU_REASON,
    r"(?:#.*\n)*1(?: +\S+){5} +(?:\d+|_)(?: +\S+){3} *\n(?:2|2-\d+)(?: +\S+){9} *(?:\n|\Z)": (
        "this is CoNLL-U with spaces between its columns, not prose. Replace them with tabs"
    ),
    r"(?:%.*\n)*\\documentclass[\[{]": f"this is LaTeX, {_EXTRACT_TEXT}",
    r"(?:WEBVTT.*\n)?(?:\d+\s*\n)?[\d:]+[,.]\d{3} --> \d": f"this is a subtitle file, {_EXTRACT_TEXT}",
    r"\((?:[A-Z]+)?\s*\([A-Z][A-Z-]*\s+\([A-Z]": f"this is a file of bracketed trees, {_EXTRACT_TEXT}",
}
_ATTRIBUTES = r"""(?:\s+[\w:.-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'>]+))*+"""
_START_TAG = re.compile(rf"<([A-Za-z][\w:.-]*)({_ATTRIBUTES})\s*/?>")
_TAGGED_LINE = re.compile(r"<[A-Za-z/!?].*>")
_END_TAG = re.compile(r"</[A-Za-z][\w:.-]*>")
_CONTROL = re.compile(r"[\x01-\x06\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")
_COLUMN_NAME = re.compile(r"[\w#-]+(?:[ .][\w-]+){0,2}")
_LIST_MARKER = re.compile(r"\W{0,2}|\(?\w{1,4}[.)]|.{1,30}:")  # a bullet, a number or a speaker
_RULED_ROW = re.compile(r"\|.*\|.*\|")


def require_prose(source_name: str, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield `lines`. Raise `InputError` if they start as markup, data or a table, or contain CoNLL-U."""
    lines = iter(lines)
    head = list(islice(lines, _SAMPLE_LINES))
    sample = [(line_number, line) for line_number, line in head if line.strip()]
    has_word_line = any(conllu.is_word_line(line) for _, line in sample)
    if sample and not has_word_line and (reason := _identify_format([line for _, line in sample])):
        raise InputError(source_name, sample[0][0], reason)
    for line_number, line in chain(head, lines):
        if conllu.is_word_line(line):
            raise InputError(source_name, line_number, _CONLLU_REASON)
        yield line_number, line


def _identify_format(lines: Sequence[str]) -> str | None:
    """Return the reason for which the non-blank `lines` are not prose, or None if they may be."""
    stripped = [_abridge_line(line.strip()) for line in lines]
    text = "\n".join(stripped)
    if len(_CONTROL.findall(text)) > max(_MAX_CONTROL_FRACTION * len(text), _MIN_BINARY_CONTROL_COUNT):
        return "this is binary data, not text"
    for pattern, reason in _REASONS_BY_PATTERN.items():
        if re.match(pattern, text):
            return reason
    if _is_markup(stripped, text):
        return f"this is HTML or XML, {_EXTRACT_TEXT}"
    if format_name := _identify_table(lines):
        return (
            f"this is a table, not prose. Use `--format {format_name}`, with a header row that names "
            'the column to load "text"'
        )
    if len(lines) >= _MIN_TABLE_ROWS and all(map(_RULED_ROW.fullmatch, stripped)):
        return f"this is a table, {_EXTRACT_TEXT}"
    return None


def _abridge_line(line: str) -> str:
    """Return the start and the end of a long `line`, to bound the time of the patterns."""
    half = _SAMPLE_LINE_CHARACTERS // 2
    return line if len(line) <= _SAMPLE_LINE_CHARACTERS else line[:half] + line[-half:]


def _is_markup(lines: Sequence[str], text: str) -> bool:
    """Return whether the first line is a tag of a document, or most lines start and end with a tag."""
    start_tag = _START_TAG.fullmatch(lines[0])
    if start_tag and (start_tag[2] or f"</{start_tag[1]}>" in text):
        return True
    has_element = bool(_END_TAG.search(text))
    if has_element and lines[0].startswith("<") and _END_TAG.fullmatch(text, max(text.rfind("<"), 0)):
        return True
    return has_element and sum(bool(_TAGGED_LINE.fullmatch(line)) for line in lines) > len(lines) / 2


def _identify_table(lines: Sequence[str]) -> str | None:
    """Return `csv` or `tsv` if `lines` are the rows of a table."""
    if len(lines) < 2:
        return None
    for delimiter, format_name in (("\t", "tsv"), (",", "csv"), (";", "csv")):
        try:
            header, *rows = csv.reader(
                (line for line in lines if not line.startswith("# ")),
                delimiter=delimiter,
                quoting=csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL,
            )
        except (csv.Error, ValueError):  # a field over the size limit, or only comments
            continue
        has_names = len(header) > 1 and all(
            _COLUMN_NAME.fullmatch(name.strip('"')) for name in header[not header[0] :]
        )
        if has_names and "text" in (name.strip('"').lower() for name in header):
            return format_name
        if len(rows) + 1 < _MIN_TABLE_ROWS or any(len(row) != len(header) for row in rows):
            continue
        if delimiter == "\t":
            if all(_has_several_cells(row) for row in (header, *rows)):
                return format_name
        elif has_names and delimiter.join(header).isascii():  # CJK prose has no space after a comma either
            return format_name
    return None


def _has_several_cells(row: Sequence[str]) -> bool:
    """Return whether the tabs of `row` separate values, as opposed to indenting text or following a label."""
    cells = [cell for cell in map(str.strip, row) if cell]
    return len(cells) > 2 or (len(cells) == 2 and not _LIST_MARKER.fullmatch(cells[0]))

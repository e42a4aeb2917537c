"""Read documents from CSV, TSV, JSON and JSON Lines: records with a `text` field and any other fields."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from treebank.errors import InputError
from treebank.formats.files import MAX_LINE_CHARACTERS, BytesReadCallback, Source

MAX_JSON_CHARACTERS = 100_000_000  # an array is held in memory

_MAX_LISTED_NAMES = 8
_MAX_LISTED_NAME_CHARACTERS = 30
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"  # occurs in no line, so that a table with one column keeps its commas
_DELIMITER_LINE = re.compile(r"sep=(.)\s*")  # which Excel reads before the header
_JSON_WHITESPACE = re.compile(r"[ \t\n]*")
_UNQUOTED_FIELD_WITH_QUOTE = re.compile(r'(?:^|\t)[^"\t]++"')

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class Record(NamedTuple):
    """A document that starts on line `line`."""

    line: int
    text: str
    name: str  # its `id`, or ""
    fields: dict[str, Any]  # all but `text` and `id`


def read_json_lines(source: Source, on_bytes: BytesReadCallback) -> Iterator[Record]:
    """Yield the record on each non-blank line."""
    for line_number, line in source.read_lines(on_bytes):
        if line.strip():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _make_json_error(source, line_number, error) from None
            if isinstance(value, list):
                raise InputError(source.name, line_number, "this is a JSON array. Use `--format json`")
            yield _build_record(source, line_number, value)


def read_json(source: Source, on_bytes: BytesReadCallback) -> Iterator[Record]:
    """Yield the objects or strings of a JSON array, or a sequence of objects without an array."""
    text = _read_json_text(source, on_bytes)
    decoder, line_number, counted_index = json.JSONDecoder(), 1, 0
    index = _skip_whitespace(text, 0)
    is_array = text.startswith("[", index)
    index = _skip_whitespace(text, index + is_array)
    is_end = text.startswith("]", index) if is_array else index == len(text)
    try:
        while not is_end:
            line_number, counted_index = line_number + text.count("\n", counted_index, index), index
            value, index = decoder.raw_decode(text, index)
            yield _build_record(source, line_number, {"text": value} if isinstance(value, str) else value)
            index = _skip_whitespace(text, index)
            is_end = text.startswith("]", index) if is_array else index == len(text)
            if is_array and not is_end:
                if not text.startswith(",", index):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, index)
                index = _skip_whitespace(text, index + 1)
        if (index := _skip_whitespace(text, index + is_array)) < len(text):
            raise json.JSONDecodeError("Extra data", text, index)
    except (ValueError, RecursionError) as error:
        raise _make_json_error(source, getattr(error, "lineno", line_number), error) from None


def read_table(source: Source, on_bytes: BytesReadCallback) -> Iterator[Record]:
    """Yield the rows of a CSV or TSV file. Its delimiter is the one with which the header has `text`."""
    lines = source.read_lines(on_bytes)
    non_blank = ((line_number, line) for line_number, line in lines if line.strip(_DELIMITERS + " "))
    header_number, header_line = next(non_blank, (0, ""))
    if _DELIMITER_LINE.fullmatch(header_line):
        header_number, header_line = next(non_blank, (0, ""))
    if not header_line:
        return
    delimiter = _find_delimiter(source, header_number, header_line)
    is_quoted = delimiter not in ("\t", _NO_DELIMITER) or _has_spreadsheet_quoting(source, delimiter)
    rows = _read_rows(source, chain([(header_number, header_line)], lines), delimiter, is_quoted)
    names = [_normalize_name(name) for name in next(rows)[1]]
    if repeated := [name for index, name in enumerate(names) if name and name in names[:index]]:
        raise InputError(source.name, header_number, f"the header has two columns named {repeated[0]!r}")
    # Unquoted delimiters or line breaks in the text give too many fields, or none after the text.
    min_field_count = min(names.index("text") + 2, len(names))
    max_field_count = 0  # the first row can have more than the header, if all rows end with a delimiter
    for line_number, row in rows:
        if not any(map(str.strip, row)):
            continue
        max_field_count = max_field_count or max(len(row), len(names))
        if not min_field_count <= len(row) <= max_field_count or any(map(str.strip, row[len(names) :])):
            raise InputError(
                source.name,
                line_number,
                f"the header has {len(names)} columns, and this row has {len(row)}. A value that contains "
                f"{delimiter!r} or a line break must be in double quotes",
            )
        if [_normalize_name(value) for value in row] != names:  # concatenated files repeat the header
            fields = {name: value for name, value in zip(names, row, strict=False) if name}
            yield _build_record(source, line_number, fields)


def _build_record(source: Source, line_number: int, value: object) -> Record:
    fields = dict(value) if isinstance(value, dict) else {}
    has_text = "text" in map(_normalize_name, fields)
    text, name = (_pop_field(fields, key) for key in ("text", "id"))
    text = "" if has_text and text is None else text
    if not isinstance(text, str):
        keys = f". Its keys are {_format_names(value)}" if isinstance(value, dict) and value else ""
        raise InputError(
            source.name, line_number, f'each document must be an object with a string under "text"{keys}'
        )
    return Record(line_number, text, "" if name is None else str(name), fields)


def _pop_field(fields: dict[str, Any], name: str) -> Any:
    """Remove and return the field `name`, or else the first that has this name in another letter case."""
    key = name if name in fields else next((key for key in fields if _normalize_name(key) == name), name)
    return fields.pop(key, None)


def _normalize_name(name: str) -> str:
    """Return `name` without outer whitespace, and in lowercase if it is `text` or `id`."""
    name = name.strip()
    return name.lower() if name.lower() in ("text", "id") else name


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:_MAX_LISTED_NAME_CHARACTERS]) for name in list(names)[:_MAX_LISTED_NAMES])


def _make_json_error(source: Source, line_number: int, error: Exception) -> InputError:
    return InputError(source.name, line_number, f"not JSON: {getattr(error, 'msg', error)}")


def _read_json_text(source: Source, on_bytes: BytesReadCallback) -> str:
    lines, character_count = [], 0
    for line_number, line in source.read_lines(on_bytes, MAX_JSON_CHARACTERS):
        lines.append(line)
        if (character_count := character_count + len(line)) > MAX_JSON_CHARACTERS:
            reason = f"the file passes the limit of {MAX_JSON_CHARACTERS:,} characters for a JSON array"
            raise InputError(source.name, line_number, f"{reason}. Convert it to JSON Lines")
    return "\n".join(lines)


def _skip_whitespace(text: str, index: int) -> int:
    match = _JSON_WHITESPACE.match(text, index)
    return match.end() if match else index


def _find_delimiter(source: Source, line_number: int, header_line: str) -> str:
    headers = {
        delimiter: next(csv.reader([header_line], delimiter=delimiter, skipinitialspace=True))
        for delimiter in (_NO_DELIMITER, *_DELIMITERS)
    }
    for delimiter, names in headers.items():
        if "text" in map(_normalize_name, names):
            return delimiter
    likely_names = max(headers.values(), key=len)
    raise InputError(
        source.name,
        line_number,
        'the first row must be a header with a column named "text", and it has '
        f"{_format_names(likely_names)}. Rename the column to load, or make the header the first row",
    )


def _has_spreadsheet_quoting(source: Source, delimiter: str) -> bool:
    """Return whether every double quote in the file is valid spreadsheet quoting.

    Spreadsheets quote the fields of tab-separated and one-column files. Most other programs do not, and
    their fields can start with a quotation.
    """
    row_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for _, line in source.read_lines():
            row_lines.append(line)
            yield line + "\n"

    try:
        for row in csv.reader(record_lines(), delimiter=delimiter, strict=True):
            if _UNQUOTED_FIELD_WITH_QUOTE.search(row_lines[0]) or any(
                "\n" in value and "\t" in value for value in row
            ):
                return False
            row_lines.clear()
    except csv.Error:
        return False
    return True


def _read_rows(
    source: Source, lines: Iterable[tuple[int, str]], delimiter: str, is_quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of its first line."""
    line_numbers: list[int] = []

    def record_lines() -> Iterator[str]:
        for line_number, line in lines:
            line_numbers.append(line_number)
            yield line + "\n"

    try:
        for row in csv.reader(
            record_lines(),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            strict=True,
            skipinitialspace=is_quoted,
        ):
            yield line_numbers[0], row
            line_numbers.clear()
    except csv.Error as error:
        raise InputError(
            source.name,
            line_numbers[0],
            f"this row is malformed ({error}). A value that starts with a double quote must end with one, "
            "and each double quote inside it must be doubled",
        ) from None

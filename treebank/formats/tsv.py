"""Write tab-separated values that a spreadsheet reads as text, and read them back."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import zip_longest
from textwrap import shorten

from treebank.errors import InputError
from treebank.formats.files import Source

_FORMULA = re.compile(r"[=+\-@\t\r']")
# Also what a spreadsheet would turn into a number, a date or a Boolean, as with 007, 1/2 and true.
_FORMULA_OR_VALUE = re.compile(rf"{_FORMULA.pattern}|\W*\d|(true|false)$", re.IGNORECASE)


def encode_rows(rows: Iterable[Sequence[str | int | None]], escapes_values: bool = False) -> Iterator[str]:
    """Yield a line for each row. Text that could start a formula gets an apostrophe before it.

    With `escapes_values`, so does text that looks like a number.
    """
    line, unsafe = io.StringIO(), _FORMULA_OR_VALUE if escapes_values else _FORMULA
    writer = csv.writer(line, csv.excel_tab, lineterminator="\n")
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and unsafe.match(cell) else cell for cell in row)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def read_records(
    source: Source, required_column: str, optional_columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each row, by the lowercase names in the first row.

    Blank lines and the spaces around a cell are ignored, and the apostrophes of `encode_rows` are removed.
    An unknown column is allowed, unless its name looks like a misspelling of a missing one.
    """
    header: list[str] = []
    for line_number, line in source.read_lines():
        if not line.strip():
            continue
        try:
            cells = [cell.strip() for cell in next(csv.reader([line.rstrip()], csv.excel_tab, strict=True))]
        except csv.Error as error:
            reason = (
                f'{error}. A cell that starts with a quotation mark is quoted, as in """" for the mark itself'
            )
            raise InputError(source.name, line_number, reason) from None
        if not header:
            header = [cell.lower() for cell in cells]
            if header_error := _find_header_error(header, required_column, optional_columns):
                raise InputError(source.name, line_number, header_error)
        elif len(cells) > len(header):
            raise InputError(
                source.name, line_number, f"{len(cells)} cells, but the first row names {len(header)} columns"
            )
        else:
            yield line_number, dict(zip_longest(header, map(_unescape_cell, cells), fillvalue=""))


def _find_header_error(
    header: list[str], required_column: str, optional_columns: Sequence[str]
) -> str | None:
    known_columns = (required_column, *optional_columns)
    missing_columns = [column for column in known_columns if column not in header]
    for name in header:
        if name not in known_columns and (similar := get_close_matches(name, missing_columns, 1, 0.75)):
            return f"there is no column {name!r}. Did you mean {similar[0]}?"
    if required_column not in header or len(set(header)) < len(header):
        return (
            "the first row must name each column once, with tabs between the names, including "
            f"{required_column}. It has {shorten(', '.join(map(repr, header)), 100)}"
        )
    return None


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_OR_VALUE.match(cell, 1) else cell

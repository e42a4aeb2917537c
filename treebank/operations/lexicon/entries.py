"""List the entries of the lexicon, and exchange them as TSV."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, Select, func, literal_column, select
from sqlalchemy.orm import Session

from treebank.annotation.edits import CellValue
from treebank.annotation.lexicon_rules import LexiconRule
from treebank.errors import TreebankError
from treebank.formats import tsv
from treebank.formats.files import Source
from treebank.operations.lexicon.counts import Entry
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.review import LEXICON_PRIORITY, LexiconEntryRow
from treebank.trees.sentence import BLANK
from treebank.trees.spacing import join_items

TSV_COLUMNS = (*Entry._fields, "count", "verified", "risk", "entry")

_MAX_IMPORTED_ROWS = 2_000_000
_INDEXED_CHARACTERS = 100  # of a form
_CELL_ADAPTER: TypeAdapter[str] = TypeAdapter(CellValue)


class EntryFilter(NamedTuple):
    """The entries whose form starts with `prefix` in any letter case, and that have `upos` if it is given."""

    prefix: str = ""
    upos: str = ""


def build_form_key(form: Any) -> ColumnElement[str]:
    """Return the SQL expression by which the form of an entry is indexed."""
    return func.lower(func.left(form, literal_column(str(_INDEXED_CHARACTERS))))


def select_entries(entry_filter: EntryFilter) -> Select[LexiconEntryRow]:
    """Return the query for the matching entries, those with the most expected errors first."""
    row = LexiconEntryRow
    query = select(row).where(row.verified_count + row.machine_count > 0)
    if not "".join(entry_filter).isprintable():
        raise TreebankError("A form or a UPOS to look for must not contain control characters.")
    if entry_filter.prefix:
        escaped = re.sub(r"[\\%_]", r"\\\g<0>", entry_filter.prefix[:_INDEXED_CHARACTERS])
        query = query.where(build_form_key(row.form).like(func.lower(escaped + "%")))
    if entry_filter.upos:
        query = query.where(row.upos == entry_filter.upos)
    return query.order_by(literal_column(LEXICON_PRIORITY).desc(), row.verified_count.desc(), row.key.desc())


def describe_entry(row: LexiconEntryRow) -> dict[str, Any]:
    """Return the JSON object of an entry, with the keys `TSV_COLUMNS`. `risk` is a percentage."""
    return {
        **{column: getattr(row, column) for column in Entry._fields},
        "count": row.verified_count + row.machine_count,
        "verified": row.verified_count,
        "risk": round(100 * row.risk) if row.machine_count else 0,
        "entry": format_entry_id(row.key),
    }


def format_entry_id(key: int) -> str:
    """Return the id of the entry with `key`. It starts with a letter, so that a spreadsheet keeps it."""
    return f"x{key.to_bytes(8, signed=True).hex()}"


def find_entries(session: Session, entry_ids: list[str]) -> dict[str, Entry]:
    """Return those of the entries with `entry_ids` that exist, by id."""
    valid_ids = (entry_id for entry_id in entry_ids if re.fullmatch("x[0-9a-f]{16}", entry_id))
    keys = [int.from_bytes(bytes.fromhex(entry_id[1:]), signed=True) for entry_id in valid_ids]
    rows = session.scalars(select(LexiconEntryRow).where(is_any_of(LexiconEntryRow.key, keys)))
    return {format_entry_id(row.key): Entry(row.form, row.lemma, row.upos, row.feats) for row in rows}


def encode_lexicon(session: Session, entry_filter: EntryFilter) -> Iterator[str]:
    """Yield the lines of the matching entries as TSV, after a header."""
    rows = session.scalars(select_entries(entry_filter).execution_options(yield_per=2000))
    yield from tsv.encode_rows([TSV_COLUMNS])
    yield from tsv.encode_rows((list(describe_entry(row).values()) for row in rows), escapes_values=True)


def normalize_values(values: Mapping[Any, str]) -> dict[str, str]:
    """Return the lemma, UPOS and features in `values` as they are stored. Raise if one is invalid."""
    try:
        cells = {column: _CELL_ADAPTER.validate_python(value) for column, value in values.items()}
    except ValidationError as error:
        raise TreebankError(f"A value {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    if "feats" in cells:
        cells["feats"] = join_items(sorted(cells["feats"].replace("|", " ").split(), key=str.lower))
    if cells.get("upos") == BLANK or len(cells.get("upos", "").split()) > 1:
        raise TreebankError(f"The UPOS {cells['upos']!r} is invalid: it must be one tag.")
    return cells


def build_correction(entry: Entry, values: dict[str, str]) -> LexiconRule:
    """Return the rule that gives `entry` the normalized `values`. If none differs, it confirms the lemma.

    It matches the form, the UPOS and the old value of each changed column.
    """
    changed = {column: value for column, value in values.items() if value != getattr(entry, column)}
    changed = changed or {"lemma": entry.lemma}
    return LexiconRule(entry.form, {column: getattr(entry, column) for column in {"upos", *changed}}, changed)


def read_rules(session: Session, source: Source) -> list[LexiconRule]:
    """Return a rule for each row of a TSV file that is not an unedited row of an export.

    A row with the id of an entry corrects that entry. The other rows of a form are its only analyses.
    """
    rows = []
    for line_number, row in tsv.read_records(source, TSV_COLUMNS[0], TSV_COLUMNS[1:]):
        if line_number > _MAX_IMPORTED_ROWS:
            raise TreebankError(f"{source.name} has more than {_MAX_IMPORTED_ROWS:,} lines.")
        if not row.keys() & set(Entry._fields[1:]):
            raise TreebankError(f"{source.name} needs a column named lemma, upos or feats, besides form.")
        cells = [row.get(column, "") for column in Entry._fields]
        if row.get("entry") != format_entry_id(Entry(*cells).key):
            rows.append((line_number, row))
    entries, rules = find_entries(session, [row.get("entry", "") for _, row in rows]), []
    for line_number, row in rows:
        try:
            rules.append(_build_rule(row, entries))
        except TreebankError as error:
            raise TreebankError(f"{source.name}, line {line_number}: {error}") from None
    return rules


def _build_rule(row: dict[str, str], entries: dict[str, Entry]) -> LexiconRule:
    values = normalize_values({column: row[column] for column in Entry._fields if row.get(column)})
    form = values.pop("form", "")
    if not (form and values):
        raise TreebankError("A row needs a form, and a lemma, a UPOS or features.")
    if not row.get("entry"):
        return LexiconRule(form, {}, values)
    entry = entries.get(row["entry"])
    if entry is None or unicodedata.normalize("NFC", entry.form) != form:
        raise TreebankError(
            f"The lexicon has no entry {row['entry']} with the form {form!r}. "
            "Export it again, or empty the row's `entry` cell to make it a dictionary row."
        )
    return build_correction(entry, values)

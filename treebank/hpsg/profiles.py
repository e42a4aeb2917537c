"""Access the files of an [incr tsdb()] profile. PyDelphin reads the schema and the fields."""

import json
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from delphin import tsdb
from delphin.exceptions import PyDelphinException

from treebank.errors import InputError, TreebankError
from treebank.formats.files import Source

SCHEMA_FILENAME = tsdb.SCHEMA_FILENAME
# The fields that parsing and treebanking need. Suffixes: $ string, @ date, ! integer key, none integer.
_STANDARD_FIELDS = {
    "item": "i-id! i-input$ i-wf i-length i-comment$",
    "run": "run-id! application$ grammar$ start@ end@",
    "parse": "parse-id! run-id! i-id! readings error$",
    "result": "parse-id! result-id derivation$ mrs$",
    "tree": "parse-id! t-version t-active t-confidence t-author$ t-start@ t-end@ t-comment$",
    "decision": "parse-id! t-version d-state d-type d-key$ d-value$ d-start d-end d-date@",
    "preference": "parse-id! t-version result-id",
}


class ProfileRecord(dict[str, str]):
    """One row of a relation, with its line number. A field that the schema lacks reads as ""."""

    def __init__(self, line: int, fields: dict[str, str]) -> None:
        super().__init__(fields)
        self.line = line

    def __missing__(self, name: str) -> str:
        return ""


class Profile:
    """A profile directory that has a schema and the `item` and `parse` relations."""

    def __init__(self, directory: Path, encoding: str = "utf-8") -> None:
        self.directory = directory
        self.encoding = encoding
        self.schema_lines = [
            line
            for _, line in Source(
                directory / SCHEMA_FILENAME, str(directory / SCHEMA_FILENAME), encoding
            ).read_lines()
        ]
        with tempfile.TemporaryDirectory() as temp_directory:
            Path(temp_directory, SCHEMA_FILENAME).write_text("\n".join(self.schema_lines), "utf-8")
            try:
                self.schema = tsdb.read_schema(temp_directory)
            except PyDelphinException as error:
                raise TreebankError(f"{directory / SCHEMA_FILENAME} is not a valid schema: {error}") from None
        for name in ("item", "parse"):
            if self.find_file(name) is None:
                raise TreebankError(
                    f"{directory} has no `{name}` file. Process the profile with a parser first."
                )

    def find_file(self, relation: str) -> Path | None:
        """Return the plain or gzipped file of `relation`, or None if the profile has none."""
        if relation not in self.schema or not relation.replace("-", "").replace("_", "").isalnum():
            return None
        paths = [
            path for path in (self.directory / relation, self.directory / f"{relation}.gz") if path.is_file()
        ]
        # Tools leave an empty plain file beside the gzipped one, and copying changes modification times.
        return max(paths, key=lambda path: (path.stat().st_size > 0, path.stat().st_mtime), default=None)

    def read_rows(self, relation: str) -> Iterator[ProfileRecord]:
        """Yield the rows of `relation`. A relation without a file has none."""
        return (self._parse_row(relation, *line) for line in self.read_lines(relation))

    def _parse_row(self, relation: str, line_number: int, line: str) -> ProfileRecord:
        names = [field.name for field in self.schema[relation]]
        try:
            values = tsdb.split(line) if "\\" in line else line.split(tsdb.FIELD_DELIMITER)
        except PyDelphinException as error:
            raise self.make_input_error(relation, line_number, str(error)) from None
        if len(values) != len(names):
            raise self.make_input_error(
                relation,
                line_number,
                f"it has {len(values)} fields, but `{SCHEMA_FILENAME}` declares {len(names)}",
            )
        return ProfileRecord(
            line_number, {name: str(value or "") for name, value in zip(names, values, strict=True)}
        )

    def make_input_error(self, relation: str, line: int, message: str) -> InputError:
        """Return an error that points to `line` in the file of `relation`."""
        return InputError(str(self.find_file(relation)), line, message)

    def read_lines(self, relation: str) -> Iterator[tuple[int, str]]:
        """Yield the non-blank lines of `relation` with their line numbers."""
        path = self.find_file(relation)
        lines = Source(path, str(path), self.encoding).read_lines() if path else ()
        return ((line_number, line) for line_number, line in lines if line.strip())


class RelationIndex:
    """A relation's rows by `parse-id`. They are compressed in memory, because forests are large."""

    def __init__(self, profile: Profile, relation: str) -> None:
        self._compressed_chunks: defaultdict[str, list[bytes]] = defaultdict(list)
        for parse_id, rows in groupby(profile.read_rows(relation), lambda row: row["parse-id"]):
            self._compressed_chunks[parse_id].append(
                zlib.compress(json.dumps([(row.line, row) for row in rows]).encode(), 1)
            )

    def __getitem__(self, parse_id: str) -> list[ProfileRecord]:
        return [
            ProfileRecord(*row)
            for chunk in self._compressed_chunks.get(parse_id, ())
            for row in json.loads(zlib.decompress(chunk))
        ]


def find_profiles(paths: Sequence[str]) -> list[Path]:
    """Return the profile directories in `paths`, searching recursively below any that is not a profile."""
    profile_directories: list[Path] = []
    for directory in map(Path, paths):
        matches = (
            [directory]
            if (directory / SCHEMA_FILENAME).is_file()
            else sorted(path.parent for path in directory.rglob(SCHEMA_FILENAME))
        )
        if not matches:
            raise TreebankError(
                f"{directory} contains no profile. "
                f"Expected a `{SCHEMA_FILENAME}` file in it or in a subdirectory."
            )
        profile_directories += matches
    return profile_directories


def build_standard_schema() -> dict[str, list[tsdb.Field]]:
    """Return the minimal schema for parsing and treebanking."""

    def parse_field(declaration: str) -> tsdb.Field:
        datatype = {"$": ":string", "@": ":date"}.get(declaration[-1], ":integer")
        return tsdb.Field(declaration.rstrip("$@!"), datatype, [":key"] if declaration.endswith("!") else [])

    return {name: list(map(parse_field, fields.split())) for name, fields in _STANDARD_FIELDS.items()}


def write_relation(
    directory: Path, schema: tsdb.Schema, relation: str, rows: Iterable[Mapping[str, Any]]
) -> None:
    """Write `rows` as the file of `relation`, replacing any existing one."""
    fields = schema[relation]
    tsdb.write(directory, relation, (tsdb.make_record(row, fields) for row in rows), fields)

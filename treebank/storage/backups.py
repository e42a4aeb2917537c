"""Back up a database as a ZIP file, with each table in binary COPY format, all from one snapshot.

The tables are reflected from the database, so that an older schema can be backed up before its
upgrade.
"""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from graphlib import TopologicalSorter
from io import BufferedWriter
from pathlib import Path
from typing import Any, Literal

from psycopg import sql
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection, Engine, inspect, text

from treebank.errors import TreebankError
from treebank.formats.files import stage_file
from treebank.storage import restore_marker
from treebank.storage.database import acquire_advisory_lock, migrate_schema, read_schema_revision
from treebank.storage.tables.core import SCHEMA_REVISION

_MANIFEST_NAME = "backup.json"
_MAX_MANIFEST_BYTES = 10**6
_DERIVED_TABLES = ("lexicon_entries", "lexicon_changes")  # restoring the revisions logs them for a recount
_EXCLUDED_TABLES = (
    "alembic_version", "workers", "sign_ins", "startup_links", "parse_requests", restore_marker.TABLE_NAME,
    *_DERIVED_TABLES,
)  # fmt: skip
_TRIGGER_MAINTAINED_TABLE = "tallies"
_INCOMPRESSIBLE_TABLE = "chunks"


class BackupManifest(BaseModel):
    """The content of `backup.json`. The aliases are the stored keys."""

    format: Literal[1] = Field(default=1, alias="format")
    revision: str = Field(alias="revision")  # of the schema
    settings: str = Field(alias="settings")  # as TOML
    columns: dict[str, list[str]] = Field(alias="columns")  # by table name


def write_backup(engine: Engine, settings: str, path: Path) -> None:
    """Write the database and the TOML text `settings` to `path`, with mode 0600 because of password
    hashes.
    """
    with (
        engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection,
        stage_file(path) as temp_path,
    ):
        columns = _reflect_columns(connection)
        manifest = BackupManifest(
            revision=read_schema_revision(connection) or "", settings=settings, columns=columns
        )
        temp_path.touch(mode=0o600)
        with zipfile.ZipFile(temp_path, "w", compresslevel=1) as archive:
            archive.writestr(_MANIFEST_NAME, manifest.model_dump_json(indent=1, by_alias=True))
            for table, names in columns.items():
                archive.compression = (
                    zipfile.ZIP_STORED if table == _INCOMPRESSIBLE_TABLE else zipfile.ZIP_DEFLATED
                )
                with (
                    archive.open(table, "w", force_zip64=True) as member,
                    _open_copy(connection, table, names, "TO STDOUT") as copy,
                    BufferedWriter(member, 2**20) as output,
                ):
                    output.writelines(copy)
        if temp_path.is_file():  # not a pipe
            with temp_path.open("rb") as file:
                os.fsync(file.fileno())  # before it replaces an older backup
    if path.is_file():  # the new file inherits the mode of one that it replaces
        path.chmod(0o600)


def read_manifest(path: Path) -> BackupManifest:
    """Return the manifest of the backup at `path`. Raise `TreebankError` if it is invalid or too new."""
    with _open_archive(path) as archive, archive.open(_MANIFEST_NAME) as member:
        manifest = BackupManifest.model_validate_json(member.read(_MAX_MANIFEST_BYTES))
    if manifest.revision > SCHEMA_REVISION:
        raise TreebankError(f"A newer ensemble-treebank made {path}. Upgrade this installation.")
    return manifest


def load_backup(engine: Engine, path: Path) -> None:
    """Load the backup at `path` into an empty database, and upgrade the schema.

    The rows are loaded in one transaction. The restore marker stays in the database, so that a repeated call
    continues after the last committed step.
    """
    manifest, fingerprint = read_manifest(path), _compute_fingerprint(path)
    with engine.begin() as connection:
        acquire_advisory_lock(connection, "schema")
        if restore_marker.read_fingerprint(connection) != fingerprint:
            _require_empty_database(connection, manifest.revision)
            migrate_schema(connection, manifest.revision)
            restore_marker.create_marker(connection)
    try:
        with engine.begin() as connection:
            acquire_advisory_lock(connection, "schema")
            if restore_marker.read_fingerprint(connection) != fingerprint:
                _require_empty_database(connection, manifest.revision)
                _load_rows(connection, manifest, path)
                restore_marker.write_fingerprint(connection, fingerprint)
    except TreebankError:  # the backup is rejected, so the database stays usable for `init`
        with engine.begin() as connection:
            restore_marker.drop_marker(connection)
        raise
    with engine.begin() as connection:
        acquire_advisory_lock(connection, "schema")
        migrate_schema(connection, "head")
        connection.execute(text("ANALYZE"))


def _require_empty_database(connection: Connection, backup_revision: str) -> None:
    if (revision := read_schema_revision(connection)) is None:
        return
    if connection.scalar(text("SELECT count(*) FROM facts")):
        raise TreebankError("That database holds a project already. Restore into an empty database.")
    if revision > backup_revision:
        raise TreebankError(
            f"That database has schema {revision}, which is newer than the backup's {backup_revision}. "
            "Restore into an empty database."
        )


def _load_rows(connection: Connection, manifest: BackupManifest, path: Path) -> None:
    with _open_archive(path) as archive:
        for table in _sort_tables(connection):
            if table == _TRIGGER_MAINTAINED_TABLE:
                connection.execute(text(f"DELETE FROM {table}"))
            with (
                archive.open(table) as member,
                _open_copy(connection, table, manifest.columns[table], "FROM STDIN") as copy,
            ):
                for block in iter(partial(member.read, 2**20), b""):
                    copy.write(block)
            if "id" in manifest.columns[table]:
                reset_sequence = (
                    f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
                )
                connection.execute(text(reset_sequence))


def _compute_fingerprint(path: Path) -> str:
    """Return a hash of the names, sizes and checksums of the backup's members."""
    with _open_archive(path) as archive:
        members = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    return hashlib.sha256(repr(members).encode()).hexdigest()


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (
        zipfile.BadZipFile,
        KeyError,
        EOFError,
        zlib.error,
        NotImplementedError,
        ValidationError,
    ) as error:
        reason = str(error).partition("\n")[0]
        raise TreebankError(f"{path} is not a backup of a project, or is damaged: {reason}") from None


def _reflect_columns(connection: Connection) -> dict[str, list[str]]:
    tables = inspect(connection).get_multi_columns()
    return {
        table: [column["name"] for column in columns]
        for (_, table), columns in tables.items()
        if table not in _EXCLUDED_TABLES
    }


def _sort_tables(connection: Connection) -> list[str]:
    """Return the table names in an order that satisfies the foreign keys."""
    keys = inspect(connection).get_multi_foreign_keys()
    dependencies = {
        table: {key["referred_table"] for key in foreign_keys if not key["options"].get("deferrable")}
        - {table}
        for (_, table), foreign_keys in keys.items()
        if table not in _EXCLUDED_TABLES
    }
    dependencies[_TRIGGER_MAINTAINED_TABLE].add("sentences")
    return list(TopologicalSorter(dependencies).static_order())


@contextmanager
def _open_copy(connection: Connection, table: str, columns: list[str], direction: str) -> Iterator[Any]:
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    statement = sql.SQL("COPY {} ({}) " + direction + " (FORMAT binary)").format(sql.Identifier(table), names)
    driver: Any = connection.connection
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        yield copy

"""The table that marks a database as the target of a restore, until the restored project is first opened.

A restore takes several transactions, because PostgreSQL cannot use an enum value in the one that adds it. The
table is created with the schema, and gets its only row, the backup's fingerprint, with the backup's rows.
"""

from sqlalchemy import Connection, Engine, inspect, text

from treebank.errors import TreebankError
from treebank.storage.database import acquire_advisory_lock

TABLE_NAME = "restore_marker"


def create_marker(connection: Connection) -> None:
    """Create the empty marker table unless it exists."""
    connection.execute(text(f"CREATE TABLE IF NOT EXISTS {TABLE_NAME} (fingerprint text PRIMARY KEY)"))


def write_fingerprint(connection: Connection, fingerprint: str) -> None:
    """Record that the rows of the backup with `fingerprint` are loaded."""
    connection.execute(text(f"INSERT INTO {TABLE_NAME} VALUES (:fingerprint)"), {"fingerprint": fingerprint})


def read_fingerprint(connection: Connection) -> str | None:
    """Return the fingerprint of the backup whose rows are loaded, or None if there is no marker or no row."""
    if not inspect(connection).has_table(TABLE_NAME):
        return None
    return connection.scalar(text(f"SELECT fingerprint FROM {TABLE_NAME}"))


def drop_marker(connection: Connection) -> None:
    """Drop the marker table if it exists."""
    connection.execute(text(f"DROP TABLE IF EXISTS {TABLE_NAME}"))


def require_complete_restore(engine: Engine) -> None:
    """Raise TreebankError if a restore has not loaded its rows. Otherwise drop any marker."""
    with engine.begin() as connection:
        if not inspect(connection).has_table(TABLE_NAME):
            return
        acquire_advisory_lock(connection, "schema")  # waits for a restore that is loading rows
        if inspect(connection).has_table(TABLE_NAME) and read_fingerprint(connection) is None:
            raise TreebankError(
                f"A restore into database {engine.url.database!r} did not finish. "
                "Run `treebank restore` again with the same --database-url."
            )
        drop_marker(connection)

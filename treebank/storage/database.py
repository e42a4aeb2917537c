"""Database connections, schema migration, advisory locks, bulk writes and project state."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import psycopg
from psycopg import sql
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, inspect, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from treebank.errors import TreebankError
from treebank.storage.tables.core import SCHEMA_REVISION, Base, ProjectStateRow
from treebank.utils.error_messages import describe_error

_OUTAGE_SQLSTATE_PREFIXES = ("08", "25006", "40", "53", "55P03", "57", "58")
_CONNECTION_PARAMETERS = {
    "connect_timeout": 10,
    "client_encoding": "utf8",
    # Without keepalives, a connection to an unreachable host blocks for hours.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_PRIVILEGES_QUERY = text("""
    SELECT quote_ident(current_user), quote_ident(current_database()),
        quote_ident(coalesce(current_schema(), 'public')),
        has_database_privilege(current_database(), 'CREATE') OR to_regnamespace('pgmq') IS NOT NULL,
        has_schema_privilege(current_schema(), 'CREATE')
""")


def create_database_engine(url: URL, name: str = "") -> Engine:
    """Return a pooled engine for `url`. `name` is the connections' `application_name`."""
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        pool_size=8,
        connect_args={**_CONNECTION_PARAMETERS, "fallback_application_name": "treebank"}
        | ({"application_name": name} if name else {}),
    )
    event.listen(engine, "connect", lambda connection, _: configure_prepared_statements(connection))
    return engine


def get_connection_parameters(url: URL) -> dict[str, Any]:
    """Return the keyword arguments with which psycopg connects to `url` as the engine does."""
    _, parameters = PGDialect_psycopg().create_connect_args(url)
    return {**parameters, **_CONNECTION_PARAMETERS}


def configure_prepared_statements(connection: psycopg.Connection[Any]) -> None:
    """Disable prepared statements if `connection` goes through a pooler such as PgBouncer.

    In transaction mode, the next transaction may run in a server process that lacks the statement.
    A pooler is recognized by the process id in its handshake, which is not the server's.
    """
    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
        connection.prepare_threshold = None
    connection.rollback()


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is a database outage or a full disk, so that a retry can succeed."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, psycopg.Error):
        return (
            cause.sqlstate.startswith(_OUTAGE_SQLSTATE_PREFIXES)
            if cause.sqlstate
            else isinstance(cause, psycopg.OperationalError)
        )
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def format_error(error: BaseException) -> str:
    """Return a bounded message for `error`, without the SQL statement and parameters, which hold user
    data.
    """
    return describe_error(getattr(error, "orig", None) or error, psycopg.Error)


def ensure_schema(engine: Engine, before_upgrade: Callable[[str], object]) -> None:
    """Migrate an empty or older database to the current schema, and reject a newer one.

    `before_upgrade` is called with the old revision before an existing schema is changed.
    """
    with engine.begin() as connection:
        if read_schema_revision(connection) == SCHEMA_REVISION:
            return
        acquire_advisory_lock(connection, "schema")
        revision = read_schema_revision(connection)
        if (revision or "") > SCHEMA_REVISION:
            raise TreebankError("A newer ensemble-treebank made this database. Upgrade this installation.")
        if revision and revision < SCHEMA_REVISION:
            before_upgrade(revision)
        migrate_schema(connection, "head")


def migrate_schema(connection: Connection, revision: str) -> None:
    """Check the database's encoding and privileges, and upgrade it to the Alembic `revision`."""
    from alembic import command, util  # slow to import, and seldom needed

    if connection.scalar(text("SHOW server_encoding")) != "UTF8":
        raise TreebankError("The database must be in UTF-8. Create one with `createdb -E UTF8 -T template0`.")
    _require_create_privileges(connection)
    try:
        command.upgrade(build_alembic_config(connection), revision)
    except util.CommandError as error:
        raise TreebankError(f"The schema is not one that this version knows: {error}") from None


def _require_create_privileges(connection: Connection) -> None:
    """Raise an error that names the missing grants, unless the role can create the tables and the queues."""
    role, database, schema, can_create_queues, can_create_tables = connection.execute(_PRIVILEGES_QUERY).one()
    grants = []
    if not can_create_queues:
        grants.append(f"GRANT CREATE ON DATABASE {database} TO {role};")
    if not can_create_tables:
        grants.append(f"GRANT USAGE, CREATE ON SCHEMA {schema} TO {role};")
    if grants:
        raise TreebankError(
            f"The role {role} lacks privileges to create the project's tables in the database {database}. "
            f"Have the database's owner run this in it: {' '.join(grants)}"
        )


@contextmanager
def open_snapshot_session(sessions: sessionmaker[Session]) -> Iterator[Session]:
    """Yield a session in a REPEATABLE READ transaction, whose queries all see one snapshot."""
    with sessions.begin() as session:
        session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        yield session


def build_alembic_config(connection: Connection) -> Any:
    """Return the Alembic configuration that runs the packaged migrations on `connection`."""
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("treebank.migrations")).replace("%", "%%"))
    return config


def acquire_advisory_lock(connection: Connection | Session, lock_name: str, wait: bool = True) -> bool:
    """Acquire the exclusive advisory lock `lock_name` until the transaction ends.

    Without `wait`, return False if another transaction holds it.
    Lock names must stay the same across versions, because processes of two versions can share a
    database.
    """
    acquire = func.pg_advisory_xact_lock if wait else func.pg_try_advisory_xact_lock
    return connection.scalar(select(acquire(func.hashtext(f"treebank {lock_name}")))) is not False


def allocate_ids(session: Session, table: type[Base], count: int) -> Sequence[int]:
    """Reserve and return `count` values of the id sequence of `table`."""
    sequence = func.pg_get_serial_sequence(table.__tablename__, "id")
    return session.scalars(select(func.nextval(sequence)).select_from(func.generate_series(1, count))).all()


def copy_rows(session: Session, table: type[Base], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows` with COPY. All rows must have the same keys, which are column names."""
    if not rows:
        return
    columns = list(rows[0])
    statement = sql.SQL("COPY {} ({}) FROM STDIN").format(
        sql.Identifier(table.__tablename__), sql.SQL(", ").join(map(sql.Identifier, columns))
    )
    session.flush()
    driver: Any = session.connection().connection
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row([row[column] for column in columns])


def read_project_state(session: Session, key: str) -> Any:
    """Return the project state value for `key`, or None if it is not set."""
    return session.scalar(select(ProjectStateRow.value).where(ProjectStateRow.key == key))


def write_project_state(session: Session, key: str, value: Any) -> None:
    """Insert or update the project state value for `key`."""
    session.execute(
        insert(ProjectStateRow)
        .values(key=key, value=value)
        .on_conflict_do_update(index_elements=["key"], set_={"value": value})
    )


def read_schema_revision(connection: Connection) -> str | None:
    """Return the database's Alembic revision, or None if it has no schema."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))

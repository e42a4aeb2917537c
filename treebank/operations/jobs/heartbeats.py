"""Worker heartbeats, which show the live workers on all hosts."""

import os
import secrets
import socket
from collections import Counter
from datetime import timedelta

from sqlalchemy import column, delete, func, select, table
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from treebank.enums import TaskQueue
from treebank.storage.tables.core import WorkerRow

NO_WORKER_MESSAGE = "No parsing worker is running. `treebank serve` or `treebank worker` starts one."
HEARTBEAT_SECONDS = 3
_HEARTBEAT_TIMEOUT = timedelta(seconds=5 * HEARTBEAT_SECONDS)
_IS_STALE = WorkerRow.seen_at < func.now() - _HEARTBEAT_TIMEOUT
_PG_STAT_ACTIVITY = table(
    "pg_stat_activity",
    *map(column, ("pid", "datname", "usename", "application_name", "wait_event_type", "xact_start")),
)


def record_heartbeat(session: Session, name: str, queue: TaskQueue) -> None:
    """Register the worker `name`, or update the time of its heartbeat."""
    statement = insert(WorkerRow).values(name=name, queue=queue.value)
    session.execute(statement.on_conflict_do_update(index_elements=["name"], set_={"seen_at": func.now()}))


def unregister_worker(session: Session, name: str) -> None:
    """Delete the heartbeat of the worker `name`, and all stale heartbeats."""
    session.execute(delete(WorkerRow).where((WorkerRow.name == name) | _IS_STALE))


def disconnect_stale_workers(session: Session, timeout_seconds: float) -> None:
    """Terminate the open transactions of workers that have sent no heartbeat for `timeout_seconds`.

    A frozen or unreachable worker would otherwise hold its locks indefinitely.
    """
    live_names = select(WorkerRow.name).where(
        WorkerRow.seen_at > func.now() - max(_HEARTBEAT_TIMEOUT, timedelta(seconds=timeout_seconds))
    )
    backend = _PG_STAT_ACTIVITY.c
    session.execute(
        select(func.pg_terminate_backend(backend.pid)).where(
            backend.datname == func.current_database(),
            backend.usename == func.current_user(),
            backend.application_name.regexp_match(f"^({'|'.join(TaskQueue)})-[0-9]+@"),
            backend.application_name.not_in(live_names),
            backend.wait_event_type == "Client",
            backend.xact_start < func.now() - _HEARTBEAT_TIMEOUT,
        )
    )


def make_worker_name(role: str) -> str:
    """Return a name that fits PostgreSQL's `application_name`, and is unique even if host names are
    shared.
    """
    host = socket.gethostname().encode("ascii", "ignore").decode()[:35]
    return f"{role}-{os.getpid()}@{host}-{secrets.token_hex(3)}"


def count_live_workers(session: Session) -> Counter[TaskQueue]:
    """Return the number of workers with a recent heartbeat, by queue."""
    return Counter(map(TaskQueue, session.scalars(select(WorkerRow.queue).where(~_IS_STALE))))

"""Validate or build a release in a child process, so that no web request waits for it or competes with it.

The child inherits a file lock, which the kernel releases when it exits. So at most one task of each kind
runs, and a task whose process was killed is recognized at once. Its status is a file in the project's cache.
"""

import fcntl
import logging
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from enum import StrEnum
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel, ValidationError

from treebank.enums import TIERS, JobState
from treebank.errors import TreebankError
from treebank.formats.files import open_atomic
from treebank.operations.releases.builder import ReleaseOptions, build_release
from treebank.operations.releases.ud_checks import validate_project
from treebank.project import Project, open_project
from treebank.storage.database import format_error
from treebank.utils.file_lock import acquire_file_lock
from treebank.utils.logging import configure_logging
from treebank.utils.progress import ProgressCallback
from treebank.utils.system import build_module_command, reduce_gc_frequency

log = logging.getLogger("treebank.releases")

MAX_EXAMPLES_PER_TEST = 100
_CACHE_SUBDIRECTORY = "tasks"
_CONTROL_LOCK = "control.lock"  # serializes the probes of the task locks
_PROGRESS_INTERVAL_SECONDS = 1
_INTERRUPTED_MESSAGE = "It was interrupted, by a restart of the server or for lack of memory. Start it again."


class TaskKind(StrEnum):
    """The operation that a task runs."""

    VALIDATION = "validation"
    RELEASE = "release"


class TaskStatus(BaseModel):
    """The state of the latest task of one kind."""

    started_at: datetime
    options: ReleaseOptions | None = None  # of a release
    state: JobState = JobState.RUNNING
    progress: float = 0  # a fraction
    error: str | None = None
    warnings: list[str] = []
    result: dict[str, Any] | None = None  # of a validation


def start_task(project: Project, kind: TaskKind, options: ReleaseOptions | None = None) -> bool:
    """Start a task of `kind` and return True, or return False if one is running."""
    directory = _create_task_directory(project.cache_directory)
    with acquire_file_lock(directory / _CONTROL_LOCK), (directory / f"{kind}.lock").open("a") as task_lock:
        if not _try_lock(task_lock):
            return False
        _write_status(directory, kind, TaskStatus(started_at=datetime.now(UTC), options=options))
        process = subprocess.Popen(
            build_module_command(__name__, str(project.directory), kind, str(os.getpid())),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[task_lock.fileno()],
            process_group=0,  # Ctrl-C reaches only the server, and the child stops when that has exited
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return True


def read_task_status(project: Project, kind: TaskKind) -> TaskStatus | None:
    """Return the status of the latest task of `kind`, or None if there is none."""
    directory = _create_task_directory(project.cache_directory)
    with acquire_file_lock(directory / _CONTROL_LOCK), (directory / f"{kind}.lock").open("a") as task_lock:
        is_alive = not _try_lock(task_lock)
        status = _read_status(directory, kind)
    if status and is_alive:  # also while it exits, because no other task can start before that
        status.state = JobState.RUNNING
    elif status and status.state == JobState.RUNNING:
        status.state, status.error = JobState.FAILED, _INTERRUPTED_MESSAGE
    return status


def _run_task(project: Project, kind: TaskKind, server_pid: int) -> None:
    """Run the task that `start_task` has recorded, and write its progress and its outcome."""
    directory = _create_task_directory(project.cache_directory)
    status = _read_status(directory, kind)
    assert status is not None
    warning_handler = BufferingHandler(sys.maxsize)
    warning_handler.setLevel(logging.WARNING)
    logging.getLogger("treebank.operations").addHandler(warning_handler)
    report = _make_progress_callback(directory, kind, status, server_pid)
    try:
        if status.options:
            build_release(project, status.options, report)
        else:
            status.result = validate_project(project, TIERS, report, MAX_EXAMPLES_PER_TEST)
        status.state = JobState.DONE
    except TreebankError as error:
        status.state, status.error = JobState.FAILED, str(error)
    except Exception as error:
        status.state, status.error = JobState.FAILED, format_error(error)
        log.exception("The %s task failed.", kind)
    status.warnings = [record.getMessage() for record in warning_handler.buffer]
    _write_status(directory, kind, status)


def _make_progress_callback(
    directory: Path, kind: TaskKind, status: TaskStatus, server_pid: int
) -> ProgressCallback:
    """Return a callback that writes the progress, and raises `TreebankError` once the server has exited."""
    next_write_time = 0.0

    def report_progress(completed: float, total: float) -> None:
        nonlocal next_write_time
        if time.monotonic() < next_write_time:
            return
        if os.getppid() != server_pid:
            raise TreebankError(_INTERRUPTED_MESSAGE)
        status.progress, next_write_time = completed / total, time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        _write_status(directory, kind, status)

    return report_progress


def _create_task_directory(cache_directory: Path) -> Path:
    directory = cache_directory / _CACHE_SUBDIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_status(directory: Path, kind: TaskKind) -> TaskStatus | None:
    try:
        return TaskStatus.model_validate_json((directory / f"{kind}.json").read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _write_status(directory: Path, kind: TaskKind, status: TaskStatus) -> None:
    with open_atomic(directory / f"{kind}.json") as file:
        file.write(status.model_dump_json())


if __name__ == "__main__":
    configure_logging(sys.argv[2])
    reduce_gc_frequency()
    os.nice(5)  # web requests have priority
    with open_project(Path(sys.argv[1])) as task_project:
        _run_task(task_project, TaskKind(sys.argv[2]), int(sys.argv[3]))

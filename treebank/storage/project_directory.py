"""Atomic creation of a project directory: renaming the pending settings file makes it a project."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treebank import config
from treebank.errors import TreebankError
from treebank.storage.postgres.server import PostgresCluster

DATABASE_DIRECTORY = "database"
CACHE_DIRECTORY = "cache"
_PENDING_SETTINGS_FILE = f"{config.SETTINGS_FILE}.incomplete"


def require_complete_directory(directory: Path) -> None:
    """Raise TreebankError if an `init` or `restore` has started in `directory` and has not finished."""
    if (directory / _PENDING_SETTINGS_FILE).exists() and not (directory / config.SETTINGS_FILE).exists():
        raise TreebankError(
            f"{directory} is not a project: `treebank init` or `treebank restore` did not finish there. "
            "If that command is no longer running, run it again."
        )


@contextmanager
def create_directory_atomically(directory: Path, settings_text: str) -> Iterator[None]:
    """Make `directory` a project with `settings_text` if the block, which creates the database, succeeds.

    The database of a killed attempt is removed first. If the block raises, its own is removed.
    """
    pending_path = directory / _PENDING_SETTINGS_FILE
    is_retry, is_new_directory = pending_path.exists(), not directory.exists()
    for name in (
        (config.SETTINGS_FILE,) if is_retry else (config.SETTINGS_FILE, DATABASE_DIRECTORY, CACHE_DIRECTORY)
    ):
        if (directory / name).exists():
            raise TreebankError(f"{directory} already holds {name}. Choose another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    pending_path.touch(mode=0o600)  # URLs may contain passwords
    with pending_path.open("a", encoding="utf-8") as pending_file:
        try:
            fcntl.flock(pending_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TreebankError(f"Another `treebank init` or `restore` is running in {directory}.") from None
        if (
            directory / config.SETTINGS_FILE
        ).exists():  # a concurrent command finished before the lock was acquired
            pending_path.unlink(missing_ok=True)
            raise TreebankError(
                f"{directory} already holds {config.SETTINGS_FILE}. Choose another directory."
            )
        try:
            _remove_database(directory)
            pending_file.truncate(0)
            pending_file.write(settings_text)
            pending_file.flush()
            os.fsync(pending_file.fileno())
            yield
        except BaseException:
            _remove_database(directory)
            pending_path.unlink()
            if is_new_directory:
                with suppress(OSError):  # it may contain the backup made before a schema upgrade
                    directory.rmdir()
            raise
        pending_path.rename(directory / config.SETTINGS_FILE)


def _remove_database(directory: Path) -> None:
    if (path := directory.resolve() / DATABASE_DIRECTORY).exists():
        PostgresCluster(path).stop_processes()
        shutil.rmtree(path)

"""The daily backups that `treebank serve` creates."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from treebank.project import BACKUP_DIRECTORY, Project, back_up_project

log = logging.getLogger(__name__)

_INITIAL_DELAY_SECONDS = 60
_INTERVAL_SECONDS = 3600
_MAX_PARTIAL_AGE_SECONDS = 86_400


def create_daily_backup(project: Project) -> None:
    """Create today's backup if it is missing, and only then delete those beyond `backups.keep`."""
    retained_count, directory = project.settings.backups.keep, project.directory / BACKUP_DIRECTORY
    backup_path = directory / f"daily-{date.today()}.zip"
    if retained_count and not backup_path.exists():
        back_up_project(project, backup_path, create_directory=True)
        for expired_path in sorted(directory.glob("daily-????-??-??.zip"))[:-retained_count]:
            expired_path.unlink()
        for partial_path in directory.glob(".partial-*"):  # left by a server that stopped during a backup
            if time.time() - partial_path.stat().st_mtime > _MAX_PARTIAL_AGE_SECONDS:
                shutil.rmtree(partial_path)


@contextmanager
def schedule_daily_backups(project: Project) -> Iterator[None]:
    """Call `create_daily_backup` hourly in a background thread for the duration of the block."""
    stop_event = threading.Event()

    def run_backup_loop() -> None:
        delay_seconds = _INITIAL_DELAY_SECONDS
        while not stop_event.wait(delay_seconds):
            delay_seconds = _INTERVAL_SECONDS
            try:
                create_daily_backup(project)
            except Exception as error:  # a disk or database error must not stop the server
                log.warning("The daily backup failed, and will be tried again in an hour: %s", error)

    threading.Thread(target=run_backup_loop, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()

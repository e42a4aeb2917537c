"""Create, open, back up and restore a project: a directory with `treebank.toml`, and its database."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import tomlkit
from sqlalchemy import URL, make_url
from sqlalchemy.orm import Session, sessionmaker

from treebank import config as settings_file
from treebank.config import NO_COLUMNS, SelectionSettings, Settings
from treebank.errors import TreebankError
from treebank.storage import backups
from treebank.storage.database import (
    acquire_advisory_lock,
    create_database_engine,
    ensure_schema,
    read_project_state,
    write_project_state,
)
from treebank.storage.postgres.server import PostgresCluster
from treebank.storage.project_directory import (
    CACHE_DIRECTORY,
    DATABASE_DIRECTORY,
    create_directory_atomically,
    require_complete_directory,
)
from treebank.storage.restore_marker import require_complete_restore

BACKUP_DIRECTORY = "backups"


class Project:
    """An open project: its directory, database sessions and broker.

    `cluster` is None for an external database. `name` is the connections' `application_name`.
    """

    def __init__(
        self, directory: Path, url: URL, cluster: PostgresCluster | None = None, name: str = ""
    ) -> None:
        self.directory, self.url, self.cluster = directory, url, cluster
        self.engine = create_database_engine(url, name)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.cache_directory = directory / CACHE_DIRECTORY

    @property
    def settings(self) -> Settings:
        """The current settings, read on each access so that a running server follows `treebank config`."""
        return settings_file.read_settings(self.directory)

    @cached_property
    def broker(self) -> Any:
        """The Celery application, created on first use."""
        from treebank.storage.broker import create_celery_app  # slow to import

        return create_celery_app(self.url, self.settings.broker_url)

    def close(self) -> None:
        """Close the broker's and the database's connection pools."""
        if "broker" in self.__dict__:
            self.broker.pool.force_close_all()
        self.engine.dispose()


@contextmanager
def open_project(directory: Path, name: str = "") -> Iterator[Project]:
    """Open the project in `directory`, upgrading its schema. `name` is the connections'
    `application_name`.
    """
    directory = directory.resolve()
    require_complete_directory(directory)
    settings = settings_file.read_settings(directory)
    with _connect_project(directory, settings.database_url, name) as project:
        _prepare_database(project, settings, settings_file.dump_portable_settings(directory))
        yield project


def create_project(directory: Path, language: str, database_url: str = "", broker_url: str = "") -> None:
    """Create a project, or join the one whose database is at `database_url`. A failure leaves no files."""
    values = {"language": language}
    with _create_atomically(directory, values, database_url, broker_url) as (project, settings):
        _prepare_database(project, settings, tomlkit.dumps(values))


def restore_project(backup_path: Path, directory: Path, database_url: str = "", broker_url: str = "") -> None:
    """Create a project from `backup`. After an interruption, the same call completes it."""
    values = settings_file.parse_settings_values(backups.read_manifest(backup_path).settings, backup_path)
    with _create_atomically(directory, values, database_url, broker_url) as (project, settings):
        backups.load_backup(project.engine, backup_path)
        _initialize_project_state(project, settings)
    with open_project(
        directory
    ):  # drops the restore marker, which a retry needs until the settings file exists
        pass


def back_up_project(project: Project, path: Path, create_directory: bool = False) -> None:
    """Write a backup of `project` to `path`. With `create_directory`, first create its parent,
    git-ignored.
    """
    if create_directory:
        _create_backup_directory(path.parent)
    backups.write_backup(project.engine, settings_file.dump_portable_settings(project.directory), path)


def _create_backup_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    (directory / ".gitignore").write_text("*\n")


def _back_up_before_upgrade(project: Project, settings_text: str, revision: str) -> None:
    path = project.directory / BACKUP_DIRECTORY / f"before-upgrade-{revision}.zip"
    logging.getLogger(__name__).info("Upgrading the database, after a backup to %s", path)
    _create_backup_directory(path.parent)
    backups.write_backup(project.engine, settings_text, path)


@contextmanager
def _connect_project(directory: Path, database_url: str, name: str = "") -> Iterator[Project]:
    with ExitStack() as stack:
        if database_url:
            project = Project(directory, _parse_database_url(database_url), None, name)
        else:
            cluster = PostgresCluster(directory / DATABASE_DIRECTORY)
            project = Project(directory, stack.enter_context(cluster.keep_running()), cluster, name)
        stack.callback(project.close)
        yield project


@contextmanager
def _create_atomically(
    directory: Path, values: dict[str, Any], database_url: str, broker_url: str
) -> Iterator[tuple[Project, Settings]]:
    """Yield a connected project and its settings. Its settings file appears when the block succeeds."""
    values = values | {"database_url": database_url, "broker_url": broker_url}
    settings = settings_file.validate_settings(values, "No project was created")
    settings_text = tomlkit.dumps({key: value for key, value in values.items() if value})
    with create_directory_atomically(directory, settings_text):
        if not database_url:
            PostgresCluster(directory.resolve() / DATABASE_DIRECTORY).create()
            (directory / DATABASE_DIRECTORY / ".gitignore").write_text("*\n")
        with _connect_project(directory.resolve(), database_url) as project:
            yield project, settings


def _prepare_database(project: Project, settings: Settings, backup_settings_text: str) -> None:
    require_complete_restore(project.engine)
    ensure_schema(project.engine, partial(_back_up_before_upgrade, project, backup_settings_text))
    _initialize_project_state(project, settings)


def _initialize_project_state(project: Project, settings: Settings) -> None:
    """Store the initial project state in a new database, or check `settings` against an existing one."""
    with project.sessions.begin() as session:
        if read_project_state(session, "language") is None:
            acquire_advisory_lock(session, "facts")
        language = read_project_state(session, "language")
        if language is None:
            write_project_state(session, "language", settings.language)
            write_project_state(session, "secret_key", secrets.token_hex(32))
            write_project_state(session, "min_precision", settings.selection.min_precision)
            write_project_state(session, "selection_columns", list(settings.selection.column_names))
        elif language != settings.language:
            raise TreebankError(
                f"The database holds a project in {language!r}, and this one is in {settings.language!r}. "
                "Each project needs a database of its own."
            )
        elif settings.selection.model_fields_set:
            _warn_of_ignored_selection(session, settings.selection)


def _warn_of_ignored_selection(session: Session, selection: SelectionSettings) -> None:
    """Warn of each `[selection]` value in `treebank.toml` that differs from the one in the database."""
    project_columns = ",".join(read_project_state(session, "selection_columns") or [NO_COLUMNS])
    values = {
        "min_precision": (
            f"{selection.min_precision:g}",
            f"{read_project_state(session, 'min_precision'):g}",
        ),
        "columns": (selection.columns, project_columns),
    }
    for name, (file_value, project_value) in values.items():
        if name in selection.model_fields_set and file_value != project_value:
            logging.getLogger(__name__).warning(
                "selection.%s = %s in treebank.toml is ignored: the project's value is %s. "
                "To change it, run `treebank config selection.%s %s`.",
                *(name, file_value, project_value, name, file_value),
            )


def _parse_database_url(database_url: str) -> URL:
    try:
        return make_url(database_url)
    except ValueError:
        raise TreebankError(
            "database_url must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        ) from None

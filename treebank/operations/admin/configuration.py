"""Read and change settings. The `[selection]` values are in the database, and the rest in `treebank.toml`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treebank import config
from treebank.errors import TreebankError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from treebank.project import Project

MIN_PRECISION = "selection.min_precision"
COLUMNS = "selection.columns"
_ACCURACY = "queue.accuracy"
_DATABASE_KEYS = (MIN_PRECISION, COLUMNS)


def list_settings(directory: Path) -> dict[str, Any]:
    """Return every setting by its dotted name. The `[selection]` values are None without a database."""
    from sqlalchemy.exc import DBAPIError

    values = config.redact_settings(config.read_settings(directory))
    try:
        return values | _read_database_settings(directory)
    except (DBAPIError, TreebankError):  # the list must work while a wrong `database_url` is being corrected
        logging.getLogger(__name__).warning(
            "%s and %s are unknown: the database cannot be opened.", *_DATABASE_KEYS
        )
        return values | dict.fromkeys(_DATABASE_KEYS)


def get_setting(directory: Path, key: str) -> Any:
    """Return the effective value of the setting `key`."""
    return (
        _read_database_settings(directory)[key]
        if key in _DATABASE_KEYS
        else config.read_setting(directory, key)
    )


def read_project_settings(project: "Project") -> dict[str, Any]:
    """Return the effective value of every setting of the open `project`, by its dotted name."""
    from treebank.operations.revisions.thresholds import get_rule  # slow to import

    with project.sessions() as session:
        rule = get_rule(session)
    return config.redact_settings(project.settings) | {
        MIN_PRECISION: float(rule.min_precision),
        COLUMNS: ",".join(rule.columns) or config.NO_COLUMNS,
    }


def _read_database_settings(directory: Path) -> dict[str, Any]:
    from treebank.project import open_project  # slow to import

    with open_project(directory) as project:
        return read_project_settings(project)


def validate_setting(directory: Path, key: str, text: str) -> config.Settings:
    """Return the settings with `text` as the value of `key`, which has a section. Store nothing."""
    section, _, name = key.partition(".")
    values = config.read_settings(directory).model_dump()
    values[section][name] = text
    settings = config.validate_settings(values, "Not changed")
    if key == MIN_PRECISION and 0 < (percent := settings.selection.min_precision) < 1:
        raise TreebankError(
            f"Not changed: the minimum precision is a percentage, and {percent:g}% would accept every agreed "
            f"tree. Use {100 * percent:g}, or 0 for no minimum."
        )
    return settings


def set_setting(directory: Path, key: str, text: str) -> str | None:
    """Parse `text` and store it as the setting `key`. Return any message about its effect."""
    if key not in _DATABASE_KEYS:
        return _set_file_setting(directory, key, text)
    from treebank.project import open_project  # slow to import

    selection = validate_setting(directory, key, text).selection
    config.remove_setting(directory, key)  # before `open_project`, which would warn that it is ignored
    with open_project(directory) as project, project.sessions.begin() as session:
        return _set_database_setting(session, key, selection)


def change_settings(project: "Project", texts: Mapping[str, str]) -> list[str]:
    """Store `texts` by key in the open `project`, as `set_setting` does, and return the messages."""
    from treebank.storage.database import acquire_advisory_lock  # slow to import

    messages = []
    with project.sessions.begin() as session:
        acquire_advisory_lock(session, "settings")  # concurrent requests would overwrite each other's file
        for key, text in texts.items():
            if key in _DATABASE_KEYS:
                selection = validate_setting(project.directory, key, text).selection
                config.remove_setting(project.directory, key)
                messages.append(_set_database_setting(session, key, selection))
            elif message := _set_file_setting(project.directory, key, text):
                messages.append(message)
    return messages


def _set_file_setting(directory: Path, key: str, text: str) -> str | None:
    if key == "language":
        raise TreebankError("A project's language is fixed. Make another project with `treebank init`.")
    config.write_setting(directory, key, text)
    if key == _ACCURACY and config.read_settings(directory).queue.min_risk != "auto":
        return "This has no effect until you run `treebank config queue.min_risk auto`."
    return None


def _set_database_setting(session: "Session", key: str, selection: config.SelectionSettings) -> str:
    from treebank.operations.revisions.state_changes import set_columns, set_min_precision  # slow to import

    accepted_count, queued_count = (
        set_columns(session, selection.column_names)
        if key == COLUMNS
        else set_min_precision(session, selection.min_precision)
    )
    return f"Agreed trees: {accepted_count:,} newly accepted, {queued_count:,} newly queued."

"""The schema of `treebank.toml`, and functions that read and write it. Field names are the file's keys."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from treebank.enums import SELECTION_COLUMNS
from treebank.errors import TreebankError
from treebank.models.device_selection import AUTO_DEVICE, DEVICE_FORMAT, DEVICE_PATTERN
from treebank.models.presets import AUTO_ENCODER, Preset

SETTINGS_FILE = "treebank.toml"
NO_COLUMNS = "none"  # the value of `columns` that covers only words and arcs
_MACHINE_KEYS = ("database_url", "broker_url", "device")


_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TrainingSettings(_Section):
    """The `[training]` section."""

    preset: Preset = "standard"
    effort: float = Field(default=1, ge=0.1, le=100)
    encoder: str = Field(default=AUTO_ENCODER, pattern=r"^[^,]+(,[^,]+)?$")
    stanza_package: str = ""
    pretrain: str = ""  # comma-separated
    seed: int = Field(default=1, ge=0, lt=10**8)


class _ColumnSection(_Section):
    """A section that names tag columns."""

    columns: str = NO_COLUMNS

    @field_validator("columns", mode="before")
    @classmethod
    def normalize_columns(cls, value: Any) -> str:
        """Return the names in `value`, a list or a comma-separated string, in their standard order."""
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        names = set(text.lower().replace(",", " ").split())
        if names != {NO_COLUMNS} and not names <= set(SELECTION_COLUMNS):
            raise ValueError(f"invalid columns {text!r}")
        return ",".join(column for column in SELECTION_COLUMNS if column in names) or NO_COLUMNS

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names in `columns`."""
        return () if self.columns == NO_COLUMNS else tuple(self.columns.split(","))


class SelectionSettings(_ColumnSection):
    """The `[selection]` section: initial values for a new database, which holds the effective ones."""

    min_precision: float = Field(default=90, ge=0, le=100)


class RetrainingSettings(_Section):
    """The `[retraining]` section: when the scheduler retrains, and the time budget for reparsing."""

    enabled: bool = True
    min_new_sentences: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    min_minutes: Annotated[float, Field(ge=0, le=10**6)] | Literal["auto"] = "auto"
    max_hours: float = Field(default=24, ge=0, le=10**6)  # 0 disables time-based retraining
    reparse_minutes: float = Field(default=30, ge=0, le=10**6)


class SplitSettings(_Section):
    """The `[splits]` section. `held_out` is a percentage."""

    held_out: float = Field(default=5, ge=0, le=25)


class AnnotationSettings(_ColumnSection):
    """The `[queue]` section. `accuracy`, `min_risk` and the shares are percentages."""

    claim_minutes: float = Field(default=30, gt=0, le=10**6)
    goal: Literal["treebank", "ud"] = "treebank"
    accuracy: float = Field(default=99, ge=50, le=100)
    min_risk: Annotated[float, Field(ge=0, le=100)] | Literal["auto"] = (
        "auto"  # a number overrides `accuracy`
    )
    columns: str = ",".join(SELECTION_COLUMNS)
    audit_share: float = Field(default=5, ge=0, le=100)
    double_share: float = Field(default=0, ge=0, le=100)
    scratch_share: float = Field(default=0, ge=0, le=100)  # of the double annotation


class WebSettings(_Section):
    """The `[web]` section."""

    public_url: str = Field(default="", pattern=r"^$|^https?://[^/\s]+/?$")
    trusted_proxy: str = "127.0.0.1"


class WorkerSettings(_Section):
    """The `[workers]` section."""

    parsing: int = Field(default=0, ge=0, le=256)  # 0: chosen from the cores and the memory
    sweep_seconds: float = Field(default=15, ge=1, le=3600)
    lease_seconds: float = Field(default=60, ge=2, le=86_400)


class ReleaseSettings(_Section):
    """The `[release]` section: release metadata, which `treebank validate` checks against UD's rules."""

    name: _Line = ""
    summary: _Line = ""
    licence: _Line = ""
    genre: _Line = ""
    contributors: _Line = ""
    contact: _Line = ""
    since: _Line = ""
    trees: Literal["manual native", "converted from manual", "converted with corrections"] = "manual native"
    tags: Literal["manual native", "automatic with corrections", "automatic"] = "automatic with corrections"


class BackupSettings(_Section):
    """The `[backups]` section. `keep` is the number of daily backups to retain."""

    keep: int = Field(default=3, ge=0, le=1000)


class Settings(_Section):
    """The validated content of `treebank.toml`."""

    language: str = Field(pattern=r"^[a-z]{2,3}$")
    database_url: str = Field(default="", pattern=r"^$|^postgres(ql)?(\+psycopg)?://")
    broker_url: str = Field(default="", pattern=r"^$|^rediss?://")
    device: str = Field(default=AUTO_DEVICE, pattern=DEVICE_PATTERN)
    ud_url: str = Field(default="https://github.com/UniversalDependencies", pattern=r"^https?://\S+$")
    training: TrainingSettings = TrainingSettings()
    selection: SelectionSettings = SelectionSettings()
    retraining: RetrainingSettings = RetrainingSettings()
    splits: SplitSettings = SplitSettings()
    queue: AnnotationSettings = AnnotationSettings()
    release: ReleaseSettings = ReleaseSettings()
    backups: BackupSettings = BackupSettings()
    web: WebSettings = WebSettings()
    workers: WorkerSettings = WorkerSettings()


_EXPECTED_FORMATS = {
    "language": "an ISO 639 code of two or three lowercase letters, such as en or yrl",
    "database_url": "a URL like postgresql://USER:PASSWORD@HOST/DATABASE",
    "broker_url": "a URL like redis://HOST:6379/0",
    "device": DEVICE_FORMAT,
    "selection.columns": "none, or any of upos, feats and lemma separated by commas",
    "queue.columns": "none, or any of upos, feats and lemma separated by commas",
    "queue.min_risk": "auto, or a number from 0 to 100",
    "retraining.min_new_sentences": "auto, or an integer of at least 1",
    "retraining.min_minutes": "auto, or a number from 0 to 1000000",
    "web.public_url": "an address with no path, like https://treebank.example.org",
    "training.encoder": "auto, none, a hub name or a directory, or two of these separated by a comma",
}


def read_settings(directory: Path) -> Settings:
    """Return the settings of the project in `directory`. Raise `TreebankError` if they are missing or
    invalid.
    """
    return _parse_settings(_read_text(directory), directory)


@lru_cache(maxsize=1)  # the web app reads the settings for every request
def _parse_settings(text: str, directory: Path) -> Settings:
    return validate_settings(parse_settings_values(text, directory), str(directory / SETTINGS_FILE))


def dump_portable_settings(directory: Path) -> str:
    """Return the settings as TOML for a backup, without this machine's servers, passwords and device."""
    values = parse_settings_values(_read_text(directory), directory)
    return tomlkit.dumps({key: values[key] for key in values if key not in _MACHINE_KEYS})


def parse_settings_values(text: str, location: Path) -> dict[str, Any]:
    """Parse the TOML `text` without validating it. `location` is used in error messages."""
    return _parse_toml(text, location).unwrap()


def flatten_settings(settings: Settings) -> dict[str, Any]:
    """Return the effective value of every setting by its dotted key."""
    keys: dict[str, Any] = {}
    for name, value in settings.model_dump().items():
        keys |= (
            {f"{name}.{key}": inner for key, inner in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return keys


def format_setting(value: Any) -> str:
    """Return the text form of a setting's value."""
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def redact_settings(settings: Settings) -> dict[str, Any]:
    """Return the result of `flatten_settings` with the passwords in URLs masked."""
    return {
        key: re.sub(r"(://[^:/]*:).*@|(password=)[^&]*", _mask_password, value)
        if key.endswith("_url")
        else value
        for key, value in flatten_settings(settings).items()
    }


def _mask_password(match: re.Match[str]) -> str:
    return f"{match[1]}***@" if match[1] else f"{match[2]}***"


def read_setting(directory: Path, key: str) -> Any:
    """Return the effective value of the dotted `key`."""
    keys = flatten_settings(read_settings(directory))
    if key not in keys:
        raise TreebankError(f"There is no key {key!r}. The keys are: {', '.join(keys)}.")
    return keys[key]


def write_setting(directory: Path, key: str, text: str) -> None:
    """Set the dotted `key` to `text`, preserving the file's comments. An invalid value changes nothing."""
    document = _parse_toml(_read_text(directory), directory)
    section, _, name = key.rpartition(".")
    table = document.setdefault(section, tomlkit.table()) if section else document
    if not isinstance(table, dict):
        raise TreebankError(f"There is no key {key!r}. `treebank config` lists the keys.")
    table[name] = text
    table[name] = flatten_settings(validate_settings(document.unwrap(), "Not changed"))[key]
    _write_text(directory, tomlkit.dumps(document))


def remove_setting(directory: Path, key: str) -> None:
    """Delete the dotted `key` from the file, if it is there."""
    document = _parse_toml(_read_text(directory), directory)
    section, _, name = key.rpartition(".")
    if name in document.get(section, ()):
        document[section].pop(name)
        _write_text(directory, tomlkit.dumps(document))


def validate_settings(values: dict[str, Any], context: str) -> Settings:
    """Return `values` as settings, or raise a `TreebankError` whose message starts with `context`."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"][:2]))  # a third item names a member of a union
        if first_error["type"] == "extra_forbidden":
            raise TreebankError(
                f"{context}: there is no key {key!r}. `treebank config` lists the keys."
            ) from None
        reason = (
            f"must be {_EXPECTED_FORMATS[key]}"
            if key in _EXPECTED_FORMATS
            else first_error["msg"].removeprefix("Input ")
        )
        raise TreebankError(f"{context}: {key} {reason}.") from None


def _parse_toml(text: str, directory: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise TreebankError(f"{directory / SETTINGS_FILE}: {error}") from None


def _read_text(directory: Path) -> str:
    try:
        return (directory / SETTINGS_FILE).read_text("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        raise TreebankError(
            f"{directory} is not a project: it has no {SETTINGS_FILE}. "
            "Create one with `treebank init DIR --lang CODE`, or select one with `treebank -C DIR`."
        ) from None
    except UnicodeError as error:
        raise TreebankError(f"{directory / SETTINGS_FILE}: {error}") from None


def _write_text(directory: Path, text: str) -> None:
    temp_path = directory / f"{SETTINGS_FILE}.{os.getpid()}"
    temp_path.touch(mode=0o600)  # URLs may hold passwords
    temp_path.write_text(text, "utf-8")
    temp_path.replace(directory / SETTINGS_FILE)

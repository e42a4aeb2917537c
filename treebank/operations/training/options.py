"""Choose the options of a training, from the settings, the active model and the user's request."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from treebank.config import validate_settings
from treebank.models.presets import AUTO_ENCODER, AUTO_PRETRAINING, NO_ENCODER, TrainingOptions
from treebank.project import Project
from treebank.storage.database import read_project_state, write_project_state
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import ModelRow

_REQUEST_KEY = "training_request"  # one key suffices, because at most one training job is unfinished


def resolve_training_options(project: Project, overrides: dict[str, Any]) -> TrainingOptions:
    """Return the `training` settings with `overrides` applied.

    Paths become absolute, because workers have another working directory. An override is
    relative to the current directory, and a setting to the project's.
    """
    values = project.settings.model_dump()
    values["training"] |= {key: value for key, value in overrides.items() if key != "pretrain"}
    options = validate_settings(values, "Not trained").training.model_dump()

    def resolve_path(name: str, key: str) -> str:
        path = (Path.cwd() if key in overrides else project.directory) / Path(name).expanduser()
        is_path = path.exists() if key == "pretrain" else path.is_dir()
        return str(path.resolve()) if is_path and name not in ("", AUTO_ENCODER, NO_ENCODER) else name

    options["encoder"] = ",".join(
        resolve_path(name.strip(), "encoder") for name in options["encoder"].split(",")
    )
    options["stanza_package"] = resolve_path(options["stanza_package"], "stanza_package")
    sources = overrides.get("pretrain") or options["pretrain"].split(",")
    options["pretrain"] = [resolve_path(name.strip(), "pretrain") for name in sources if name.strip()]
    return TrainingOptions(project.settings.language, **options)


def read_retraining_options(model: ModelRow) -> TrainingOptions:
    """Return the options for training a successor of `model`.

    An imported model loses its `pretrain`, whose paths are of another machine. It keeps `auto` if it has
    the base model's labels, because its successor cannot warm-start from it.
    """
    options = TrainingOptions.from_dict(model.options)
    keeps_pretrain = "imported_from" not in model.snapshot or (
        model.snapshot.get("has_base_labels") and options.pretraining_sources == [AUTO_PRETRAINING]
    )
    return options if keeps_pretrain else replace(options, pretrain=())


def read_default_options(project: Project, active_model: ModelRow | None) -> TrainingOptions:
    """Return the options of a worker's training: those of `active_model`, or else the settings."""
    return read_retraining_options(active_model) if active_model else resolve_training_options(project, {})


def store_job_overrides(session: Session, job_id: int, overrides: Mapping[str, str]) -> None:
    """Validate `overrides`, which are `training` settings, and store them for the job `job_id`."""
    values = {"language": read_project_state(session, "language"), "training": overrides}
    validated = validate_settings(values, "Not trained").training.model_dump(include=set(overrides))
    write_project_state(session, _REQUEST_KEY, {"job_id": job_id, "overrides": validated})


def read_job_options(project: Project, job_id: int) -> TrainingOptions:
    """Return the default options, with any overrides that are stored for the job `job_id`."""
    with project.sessions() as session:
        options = read_default_options(project, get_active_model(session))
        request = read_project_state(session, _REQUEST_KEY)
    overrides = request["overrides"] if request and request["job_id"] == job_id else {}
    if "pretrain" in overrides:
        overrides["pretrain"] = overrides["pretrain"].split(",")
    return replace(options, **overrides)


def suggest_pretraining_source(language: str) -> str:
    """Return the value of `--pretrain` to recommend for a small seed in `language`."""
    return "UD_English-EWT" if language == "en" else AUTO_PRETRAINING

"""Health checks of an installation and a project, for `treebank doctor`."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import select, text

from treebank import config
from treebank.enums import JobState, State, TaskQueue
from treebank.errors import TreebankError
from treebank.models import device_selection
from treebank.operations.admin.status import get_project_status, list_jobs
from treebank.project import Project, open_project
from treebank.storage.blobs import read_content
from treebank.storage.database import format_error
from treebank.storage.model_files import get_active_model
from treebank.storage.postgres.binaries import find_installed_binaries
from treebank.storage.project_directory import require_complete_directory
from treebank.storage.tables.core import ModelFileRow
from treebank.utils.system import build_module_command, count_cores, get_memory_gib

_Severity = Literal["ok", "warning", "fault"]
_CheckResult = tuple[_Severity, str]

_MIN_MEMORY_GIB = 7
_LOW_DISK_GB = 5
_CRITICAL_DISK_GB = 0.2


class HealthCheck(NamedTuple):
    """The result of one check, with the remedy for any problem. The field names are `--json` keys."""

    subject: str
    verdict: _Severity
    finding: str


def run_health_checks(directory: Path) -> Iterator[HealthCheck]:
    """Yield the checks of the installation and of the project in `directory`.

    Checks whose prerequisite has failed are omitted.
    """
    with suppress(TreebankError):  # missing or invalid settings have their own checks
        device_selection.set_default_device(config.read_settings(directory).device)
    yield (device_check := _run_check("device", _check_device))
    with device_selection.use_device(None if device_check.verdict == "ok" else device_selection.CPU_DEVICE):
        libraries_check = _run_check("parsers' libraries", _check_libraries)
    yield libraries_check
    yield _run_check("machine", _check_hardware)
    yield _run_check("disk", lambda: _check_disk(directory))
    try:
        require_complete_directory(directory)
    except TreebankError as error:
        yield HealthCheck("project", "fault", str(error))
        return
    if not (directory / config.SETTINGS_FILE).exists():
        yield _run_check("PostgreSQL", _check_postgres_binaries)
        yield HealthCheck(
            "project", "warning", f"{directory} is not one. `treebank -C DIR doctor` checks yours."
        )
        return
    yield (
        check := _run_check(
            "settings", lambda: ("ok", f"language {config.read_settings(directory).language}")
        )
    )
    if check.verdict == "fault":
        return
    with ExitStack() as stack:
        try:
            project = stack.enter_context(open_project(directory))
        except Exception as error:
            yield HealthCheck(
                "database", "fault", f"{format_error(error)}\nCheck `database_url`, and that the server runs."
            )
            return
        for subject, check_function in (
            ("database", _check_database),
            ("broker", _check_broker),
            ("pair", _check_model_files),
            ("work", _check_jobs),
        ):
            yield _run_check(subject, partial(check_function, project))


def _run_check(subject: str, check_function: Callable[[], _CheckResult]) -> HealthCheck:
    try:
        return HealthCheck(subject, *check_function())
    except Exception as error:  # an exception is the result of the check
        return HealthCheck(subject, "fault", format_error(error))


def _check_libraries() -> _CheckResult:
    """Run the self-test in a subprocess, because a torch build that does not match the CPU crashes."""
    process = subprocess.run(
        build_module_command("treebank.models.self_test"),
        capture_output=True,
        text=True,
        env={**os.environ, device_selection.DEVICE_VARIABLE: device_selection.get_requested_device()},
    )
    if process.returncode:
        error_message = (
            process.stderr.strip().rpartition("\n")[2] or f"it ended with status {process.returncode}"
        )
        return "fault", f"{error_message}. Install ensemble-treebank again, in a new virtual environment."
    return "ok", process.stdout.strip()


def _check_hardware() -> _CheckResult:
    description = f"{count_cores()} cores, {get_memory_gib():.0f} GB of memory"
    if get_memory_gib() < _MIN_MEMORY_GIB:
        return "warning", f"{description}. Training may need more: try `--preset quick` or `--encoder none`."
    return "ok", description


def _check_device() -> _CheckResult:
    gpus = [
        f"{gpu.device} ({gpu.name}, {gpu.free_gib:.0f} of {gpu.total_gib:.0f} GB free)"
        for gpu in device_selection.list_gpus()
    ]
    return "ok", f"the models run on {', '.join(gpus) or 'the CPU'}"


def _check_disk(directory: Path) -> _CheckResult:
    free_gb = shutil.disk_usage(directory).free / 10**9
    if free_gb >= _LOW_DISK_GB:
        return "ok", f"{free_gb:.0f} GB free"
    advice = f"Training needs up to {_LOW_DISK_GB} GB. Run `treebank models prune`, or delete old backups."
    return "fault" if free_gb < _CRITICAL_DISK_GB else "warning", f"{free_gb:.1f} GB free. {advice}"


def _check_postgres_binaries() -> _CheckResult:
    if directory := find_installed_binaries(None):
        return "ok", str(directory)
    return (
        "warning",
        "none of version 14 or later is installed. `treebank init` fetches one from conda-forge.",
    )


def _check_database(project: Project) -> _CheckResult:
    with project.sessions() as session:
        version, fsync, is_read_only = (
            session.scalar(text(f"SHOW {key}"))
            for key in ("server_version", "fsync", "transaction_read_only")
        )
    if is_read_only == "on":
        return "fault", "it is read-only. `database_url` must name the primary server."
    if fsync == "off":
        return "warning", "fsync is off, so a power cut can lose decisions. Turn it on in postgresql.conf."
    return "ok", f"PostgreSQL {version}, {'private' if project.cluster else 'a server'}"


def _check_broker(project: Project) -> _CheckResult:
    try:
        with project.broker.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:
        return "fault", f"{format_error(error)} Check `broker_url`, and that Redis runs."
    return "ok", "Redis" if project.settings.broker_url else "in the database"


def _check_model_files(project: Project) -> _CheckResult:
    with project.sessions() as session:
        if (model := get_active_model(session)) is None:
            return "warning", "there are no parsers yet. `treebank status` says what to do next."
        for file in session.scalars(select(ModelFileRow).filter_by(model_id=model.id)).all():
            digest = hashlib.sha256()
            for chunk in read_content(session, file.sha256):
                digest.update(chunk)
            if digest.hexdigest() != file.sha256:
                remedy = "Restore a backup, or run `treebank train --from-scratch --force`."
                return "fault", f"{file.path} of model {model.id} is damaged in the database. {remedy}"
    return "ok", f"model {model.id} is intact"


def _check_jobs(project: Project) -> _CheckResult:
    with project.sessions() as session:
        status, jobs = get_project_status(session), list_jobs(session)["jobs"]
    failed, training, worker_counts = status["failed_batches"], status["training"], status["workers"]
    if failed["count"]:
        return "fault", f"{failed['count']} batches failed: {failed['error']}\nRun `treebank retry`."
    if training and training["state"] == JobState.FAILED:
        return "warning", f"the last training failed: {training['error']}"
    if errors := [job.error for job in jobs if job.state == JobState.PENDING and job.error]:
        return "warning", f"a job will be tried again: {errors[0]}"
    has_work = {
        TaskQueue.PARSING: status["sentences"][State.WAITING],
        TaskQueue.TRAINING: training and training["state"] == JobState.PENDING,
    }
    if unserved_queues := [queue for queue in TaskQueue if has_work[queue] and not worker_counts[queue]]:
        return (
            "warning",
            f"work waits, and no {unserved_queues[0]} worker runs. "
            "Run `treebank serve` or `treebank worker`.",
        )
    return "ok", ", ".join(f"{worker_counts[queue]} {queue} workers" for queue in TaskQueue)

"""Start, restart and stop the worker and scheduler processes that belong to a command."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from typing import NamedTuple

from sqlalchemy import Row, exists, func, select
from sqlalchemy.exc import DBAPIError

from treebank.enums import JobKind, JobState, State, TaskQueue
from treebank.errors import TreebankError
from treebank.models.device_selection import (
    CPU_DEVICE,
    DEVICE_VARIABLE,
    get_requested_device,
    list_device_slots,
    list_gpus,
)
from treebank.operations.inference.parser import require_active_model
from treebank.operations.jobs.dispatcher import sweep_jobs
from treebank.operations.jobs.heartbeats import count_live_workers, disconnect_stale_workers
from treebank.operations.revisions.corpus_updates import update_corpus_thresholds
from treebank.project import Project
from treebank.storage.database import format_error, is_outage
from treebank.storage.sentences import count_pending_reparses, count_states
from treebank.storage.tables.core import JobRow, ReparseBatchRow
from treebank.utils.progress import ProgressCallback
from treebank.utils.system import build_module_command, count_cores, get_memory_gib

log = logging.getLogger(__name__)

BEAT_ROLE = "beat"
_SHUTDOWN_TIMEOUT_SECONDS = 8
_WORDS_PER_SENTENCE = 16  # an estimate, for the progress bar only
_MEMORY_PER_WORKER_GIB = 3
_GPU_MEMORY_PER_WORKER_GIB = 8  # twice what a worker uses, which leaves half for a retraining
_MAX_PARSING_WORKERS = 8  # for the CPU or each GPU; with more cores, each worker gets more threads
_MAX_STARTUP_FAILURES = 5
_STARTUP_SECONDS = 30  # an error exit within this time is a startup failure
_MAX_OUTAGE_SECONDS = 600
_POLL_INTERVAL_SECONDS = 0.5


class _WorkerSpec(NamedTuple):
    role: str
    device: str
    thread_count: int


def list_parsing_devices(worker_count: int) -> list[str]:
    """Return the device of each of `worker_count` parsing workers, which alternate between the GPUs.

    If `worker_count` is 0, their number depends on the cores, the memory and the GPUs' free memory.
    """
    gpus = list_gpus()
    slots = list_device_slots(gpus, _GPU_MEMORY_PER_WORKER_GIB) or [CPU_DEVICE] * _MAX_PARSING_WORKERS
    limits = (
        count_cores(),
        int(get_memory_gib() / _MEMORY_PER_WORKER_GIB),
        len(slots),
        _MAX_PARSING_WORKERS * len(set(slots)),
    )
    return list(islice(cycle(slots), worker_count or max(min(limits), 1)))


class WorkerSupervisor:
    """Keeps a set of child processes running. Its length is the number of processes."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._processes: dict[subprocess.Popen[bytes], tuple[_WorkerSpec, float]] = {}  # with start time
        self.startup_failure_count = 0  # consecutive; signals do not count
        self._outage_message: str | None = None

    def __len__(self) -> int:
        return len(self._processes)

    def start_workers(self, roles: Sequence[str], max_parsing_workers: int | None = None) -> None:
        """Start one process for each of `roles`, and several for the parsing role.

        Their number follows `workers.parsing`, and `max_parsing_workers` caps it. Raise a `TreebankError`
        if the requested device does not work.
        """
        devices = list_parsing_devices(self._project.settings.workers.parsing)[:max_parsing_workers]
        for role in roles:
            if role == TaskQueue.PARSING:
                for device in devices:
                    self._start_process(_WorkerSpec(role, device, max(count_cores() // len(devices), 1)))
            else:
                self._start_process(_WorkerSpec(role, get_requested_device(), count_cores()))

    def restart_dead_workers(self) -> bool:
        """Restart exited processes and the private database. Return whether the database is available."""
        project = self._project
        try:
            if project.cluster:
                project.cluster.restart_if_stopped()
            with project.sessions.begin() as session:
                disconnect_stale_workers(session, project.settings.workers.lease_seconds)
        except (DBAPIError, TreebankError, OSError) as error:
            if self._outage_message != (error_message := format_error(error)):
                log.warning("Waiting for the database: %s", error_message)
            self._outage_message, self.startup_failure_count = error_message, 0
            return False
        self._outage_message = None
        self._replace_exited_processes()
        return True

    def _replace_exited_processes(self) -> None:
        """Restart each exited process, after a delay that grows with every consecutive startup failure."""
        now = time.monotonic()
        for process, (spec, start_time) in list(self._processes.items()):
            exit_status = process.poll()
            has_failed = exit_status is not None and exit_status > 0 and now - start_time < _STARTUP_SECONDS
            if exit_status is not None and not (
                has_failed and now - start_time < 2 * self.startup_failure_count
            ):
                self.startup_failure_count = self.startup_failure_count + 1 if has_failed else 0
                log.warning("The %s process ended with status %d. Starting another.", spec.role, exit_status)
                del self._processes[process]
                self._start_process(spec)

    def stop_workers(self) -> None:
        """Terminate all processes, and kill those that outlast the shutdown timeout."""
        for process in self._processes:
            process.terminate()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.send_signal(signal.SIGKILL)
            process.wait()

    def _start_process(self, spec: _WorkerSpec) -> None:
        process = subprocess.Popen(
            build_module_command(
                "treebank.workers", str(self._project.directory), spec.role, str(os.getpid())
            ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "OMP_NUM_THREADS": str(spec.thread_count), DEVICE_VARIABLE: spec.device},
            process_group=0,  # Ctrl-C reaches only the parent, which then stops the workers
        )
        self._processes[process] = spec, time.monotonic()


@contextmanager
def supervise_workers(project: Project) -> Iterator[WorkerSupervisor]:
    """Yield a supervisor with no processes yet, and stop its processes on exit."""
    supervisor = WorkerSupervisor(project)
    try:
        yield supervisor
    finally:
        supervisor.stop_workers()


def wait_until_parsed(project: Project, report: ProgressCallback, include_reparses: bool = False) -> None:
    """Block until no parse job is pending or running, and raise a `TreebankError` if any has failed.

    If no parsing worker is alive, start some for the duration; these never retrain. With
    `include_reparses`, also wait for the reparse and retry jobs that follow a promotion. Finally apply
    each corpus's thresholds.
    """
    total_words, last_response_time = 0, time.monotonic()
    with supervise_workers(project) as supervisor:
        while True:
            try:
                jobs, waiting_words, worker_count = _get_parse_progress(project, include_reparses)
                if total_words := max(total_words, waiting_words):
                    report(total_words - waiting_words, total_words)
                unfinished_count = sum(count for state, count, _ in jobs if state != JobState.FAILED)
                if not unfinished_count:
                    break
                if not supervisor and not worker_count:
                    supervisor.start_workers([TaskQueue.PARSING], max_parsing_workers=unfinished_count)
                last_response_time = time.monotonic()
            except DBAPIError as error:
                if not is_outage(error) or time.monotonic() - last_response_time > _MAX_OUTAGE_SECONDS:
                    raise
            if supervisor.restart_dead_workers():
                sweep_jobs(project)
            if supervisor.startup_failure_count >= _MAX_STARTUP_FAILURES:
                raise TreebankError("The workers keep failing at startup. See their error messages above.")
            time.sleep(_POLL_INTERVAL_SECONDS)
    # The worker of the last job may have been stopped before its update, and no sweep may be running.
    update_corpus_thresholds(project.sessions)
    if jobs:
        ((_, count, error_message),) = jobs
        raise TreebankError(
            f"{count} of the batches could not be parsed: {error_message}\nRun `treebank retry --wait`."
        )


def _get_parse_progress(
    project: Project, also_again: bool
) -> tuple[Sequence[Row[JobState, int, str | None]], int, int]:
    """Return the unfinished jobs as (state, count, error) rows, their word count, and the worker count."""
    unfinished = select(JobRow.state, func.count(), func.max(JobRow.error)).group_by(JobRow.state)
    unfinished = unfinished.where(JobRow.kind == JobKind.PARSE, JobRow.state != JobState.DONE)
    if not also_again:
        unfinished = unfinished.where(~exists().where(ReparseBatchRow.job_id == JobRow.id))
    with project.sessions() as session:
        require_active_model(session)
        waiting_words = count_states(session).words[State.WAITING]
        waiting_words += _WORDS_PER_SENTENCE * count_pending_reparses(session) if also_again else 0
        return (
            session.execute(unfinished).all(),
            waiting_words,
            count_live_workers(session)[TaskQueue.PARSING],
        )

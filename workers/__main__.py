"""Run one worker or the scheduler: `python -m treebank.workers PROJECT ROLE PARENT_PID`."""

import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning, WorkerShutdown
from sqlalchemy.exc import DBAPIError

from treebank.enums import TaskQueue
from treebank.errors import TreebankError
from treebank.operations.jobs.dispatcher import sweep_jobs
from treebank.operations.jobs.heartbeats import (
    HEARTBEAT_SECONDS,
    make_worker_name,
    record_heartbeat,
    unregister_worker,
)
from treebank.operations.pipeline.supervisor import BEAT_ROLE
from treebank.project import Project, open_project
from treebank.storage.database import format_error
from treebank.utils.logging import configure_logging
from treebank.utils.system import reduce_gc_frequency

from .app import create_worker_app

log = logging.getLogger("treebank.workers")


def main(directory: Path, role: str, parent_pid: int) -> None:
    """Run the process for `role`, a queue name or the scheduler's, until SIGTERM or until `parent_pid`
    exits.
    """
    # Celery warns when run as root. Messages are JSON with only a job id, so the warning does not apply.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    reduce_gc_frequency()
    stop_event = threading.Event()

    def install_sigterm_handler(**_: object) -> None:
        """Exit on SIGTERM without finishing the task as Celery would. Another worker retries the job."""
        signal.signal(signal.SIGTERM, _raise_worker_shutdown)

    install_sigterm_handler()
    signals.worker_ready.connect(install_sigterm_handler, weak=False)
    signals.setup_logging.connect(lambda **_: configure_logging(role), weak=False)
    configure_logging(role)
    threading.Thread(target=_exit_with_parent, args=(parent_pid, stop_event), daemon=True).start()
    name = make_worker_name(role)
    with open_project(directory, name=name) as project:
        app = create_worker_app(project)
        if role == BEAT_ROLE:
            app.Beat(scheduler="celery.beat:Scheduler", quiet=True, redirect_stdouts=False).run()
            return
        if role == TaskQueue.TRAINING:
            os.nice(10)  # web requests and parsing have priority
        heartbeat_thread = threading.Thread(
            target=_send_heartbeats, args=(project, name, TaskQueue(role), stop_event)
        )
        heartbeat_thread.start()
        try:
            # The solo pool: the pgmq transport stalls in the others, and training starts subprocesses.
            app.Worker(
                hostname=name,
                pool_cls="solo",
                concurrency=1,
                queues=[role],
                quiet=True,
                redirect_stdouts=False,
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
            ).start()
        finally:
            stop_event.set()
            heartbeat_thread.join()


def _raise_worker_shutdown(*_: object) -> None:
    raise WorkerShutdown(0)


def _send_heartbeats(project: Project, name: str, queue: TaskQueue, stop_event: threading.Event) -> None:
    """Record heartbeats until `stop_event` is set.

    Also sweep at startup and once per lease period, because the worker may be running without a
    scheduler.
    """
    heartbeats_per_sweep = max(round(project.settings.workers.lease_seconds / HEARTBEAT_SECONDS), 1)
    heartbeat_count = 0
    while not stop_event.is_set():
        try:
            with project.sessions.begin() as session:
                record_heartbeat(session, name, queue)
            if heartbeat_count % heartbeats_per_sweep == 0:
                sweep_jobs(project)
        except (DBAPIError, TreebankError) as error:
            log.warning("%s", format_error(error))
        heartbeat_count += 1
        stop_event.wait(HEARTBEAT_SECONDS)
    with suppress(DBAPIError), project.sessions.begin() as session:
        unregister_worker(session, name)


def _exit_with_parent(parent_pid: int, stop_event: threading.Event) -> None:
    while not stop_event.wait(1):
        if os.getppid() != parent_pid:
            os.kill(os.getpid(), signal.SIGTERM)
            return


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except (DBAPIError, TreebankError, OSError) as failure:
        log.error("%s", format_error(failure))
        sys.exit(1)

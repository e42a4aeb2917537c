"""The Celery application of one project: its tasks and its schedule."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery import Celery
from celery.exceptions import WorkerShutdown

from treebank.operations.inference import parser
from treebank.operations.inference.parse_requests import delete_expired_requests
from treebank.operations.jobs import dispatcher
from treebank.operations.jobs.leases import JobInterrupted
from treebank.operations.lexicon.counts import update_lexicon
from treebank.operations.pipeline import job_runner
from treebank.operations.revisions.corpus_updates import try_update_corpus_thresholds
from treebank.operations.training import job, scheduler
from treebank.project import Project
from treebank.storage.broker import ANSWER_REQUESTS_TASK, PARSE_BATCH_TASK, RETRAIN_TASK, SWEEP_TASK
from treebank.storage.database import format_error, is_outage
from treebank.utils.resource_errors import is_device_error, is_memory_error
from treebank.utils.system import trim_heap

log = logging.getLogger(__name__)

_IDLE_TIMEOUT_SECONDS = 120
_LEXICON_SECONDS_PER_SWEEP = 3


def create_worker_app(project: Project) -> Celery:
    """Register the tasks and the periodic sweep on the project's Celery application, and return it."""
    app = project.broker
    unload_timer: threading.Timer | None = None

    @contextmanager
    def keep_models_loaded() -> Iterator[None]:
        nonlocal unload_timer
        if unload_timer:
            unload_timer.cancel()
        try:
            yield
        finally:
            trim_heap()
            unload_timer = _start_unload_timer()

    @app.task(name=PARSE_BATCH_TASK, throws=(JobInterrupted,))
    @_handle_environment_errors()
    def parse_batch(job_id: int) -> None:
        try:
            with keep_models_loaded():
                job_runner.run_parse_job(project, job_id)
        finally:
            dispatcher.dispatch_jobs(project)

    @app.task(name=ANSWER_REQUESTS_TASK)
    @_handle_environment_errors()
    def answer_requests() -> None:
        with keep_models_loaded():
            job_runner.answer_waiting_requests(project)

    @app.task(name=RETRAIN_TASK, throws=(JobInterrupted,))
    @_handle_environment_errors()
    def retrain(job_id: int) -> None:
        job.run_retraining_job(project, job_id)

    @app.task(name=SWEEP_TASK)
    @_handle_environment_errors()
    def sweep() -> None:
        scheduler.schedule_retraining(project)
        dispatcher.sweep_jobs(project)
        delete_expired_requests(project)
        try_update_corpus_thresholds(project.sessions)
        update_lexicon(project.sessions, _LEXICON_SECONDS_PER_SWEEP)

    app.conf.beat_schedule = {
        SWEEP_TASK: {"task": SWEEP_TASK, "schedule": project.settings.workers.sweep_seconds}
    }
    return app


@contextmanager
def _handle_environment_errors() -> Iterator[None]:
    """Log outages and resource errors without a traceback. After a device error, also end the worker.

    A CUDA context stays unusable after most errors, and the supervisor starts a worker with a new one.
    """
    try:
        yield
    except Exception as error:
        if is_device_error(error):
            log.warning("Restarting the worker: %s", format_error(error))
            raise WorkerShutdown(0) from error
        if not is_outage(error) and not is_memory_error(error):
            raise
        log.warning("The task did not finish: %s", format_error(error))


def _start_unload_timer() -> threading.Timer:
    """Start a timer that unloads the models of an idle worker, because retraining may need the memory."""
    timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, parser.unload_ensemble)
    timer.daemon = True
    timer.start()
    return timer

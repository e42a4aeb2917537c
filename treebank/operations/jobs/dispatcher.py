"""Send pending jobs to the workers. The database holds every job, and the broker only a few per worker."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import func, select, text, update
from sqlalchemy.orm import Session

from treebank.enums import JobKind, JobState, TaskQueue
from treebank.operations.jobs.heartbeats import count_live_workers
from treebank.operations.jobs.leases import build_backoff_condition, reclaim_expired_jobs
from treebank.project import Project
from treebank.storage.broker import PARSE_BATCH_TASK, RETRAIN_TASK
from treebank.storage.database import acquire_advisory_lock, format_error, is_outage
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import compact_state_counts
from treebank.storage.tables.core import JobRow

log = logging.getLogger(__name__)

_MESSAGES_PER_WORKER = 2
_SET_LOCK_TIMEOUT = text("SET LOCAL lock_timeout = '3s'")  # the process that holds a lock may be frozen
_ROUTES = {
    JobKind.PARSE: (PARSE_BATCH_TASK, TaskQueue.PARSING),
    JobKind.RETRAIN: (RETRAIN_TASK, TaskQueue.TRAINING),
}


def dispatch_jobs(project: Project) -> None:
    """Fill the broker queues of the live workers. Resend a job whose message is older than the lease time."""
    with _suppress_outages():
        with project.sessions.begin() as session:
            session.execute(_SET_LOCK_TIMEOUT)
            acquire_advisory_lock(session, "dispatch")
            message_timeout = timedelta(seconds=project.settings.workers.lease_seconds)
            retry_delay = timedelta(seconds=project.settings.workers.sweep_seconds)
            worker_counts = count_live_workers(session)
            messages = [
                (task, job_id)
                for kind, (task, queue) in _ROUTES.items()
                if kind != JobKind.PARSE or get_active_model(session)
                for job_id in _mark_sent(
                    session, kind, _MESSAGES_PER_WORKER * worker_counts[queue], message_timeout, retry_delay
                )
            ]
        for task, job_id in messages:
            project.broker.send_task(task, args=[job_id], ignore_result=True)


def sweep_jobs(project: Project) -> None:
    """Reclaim the jobs whose leases have expired, compact the state counts, and dispatch pending jobs."""
    with _suppress_outages(), project.sessions.begin() as session:
        session.execute(_SET_LOCK_TIMEOUT)
        reclaim_expired_jobs(session)
        compact_state_counts(session)
    dispatch_jobs(project)


@contextmanager
def _suppress_outages() -> Iterator[None]:
    """Log and suppress broker and database outages, because the next sweep repeats the work."""
    try:
        yield
    except Exception as error:
        from kombu.exceptions import OperationalError  # slow to import

        if not isinstance(error, OperationalError) and not is_outage(error):
            raise
        log.warning(
            "Could not dispatch jobs (%s). They are stored, and will be sent again.", format_error(error)
        )


def _mark_sent(
    session: Session, kind: JobKind, max_in_flight: int, message_timeout: timedelta, retry_delay: timedelta
) -> list[int]:
    """Mark the next pending jobs of `kind` as sent, up to `max_in_flight` in total, and return their ids."""
    pending = (JobRow.kind == kind, JobRow.state == JobState.PENDING)
    session.execute(
        update(JobRow).where(*pending, JobRow.sent_at < func.now() - message_timeout).values(sent_at=None)
    )
    in_flight_count = session.execute(
        select(func.count()).where(*pending, JobRow.sent_at.is_not(None))
    ).scalar_one()
    sendable = select(JobRow.id).where(
        *pending, JobRow.sent_at.is_(None), build_backoff_condition(retry_delay)
    )
    job_ids = list(
        session.scalars(
            sendable.order_by(JobRow.rank, JobRow.id).limit(max(max_in_flight - in_flight_count, 0))
        )
    )
    session.execute(update(JobRow).where(JobRow.id.in_(job_ids)).values(sent_at=func.now()))
    return job_ids

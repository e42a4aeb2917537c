"""Job leases. A job may be delivered twice, and only its latest attempt can store a result."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, case, cast, func, select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from treebank.enums import JobKind, JobState
from treebank.errors import TreebankError
from treebank.storage.database import format_error, is_outage
from treebank.storage.tables.core import JobRow
from treebank.utils.resource_errors import is_device_error, is_resource_error

log = logging.getLogger(__name__)

_MAX_FAILURES = {JobKind.PARSE: 3, JobKind.RETRAIN: 1, JobKind.TRAIN: 1}
_MAX_RESOURCE_FAILURES = 5  # attempts of a batch
_MAX_EXPIRED_LEASES = 10  # leases that expired while the parsers were not running on the batch
WORKER_DIED = "A worker died or went silent on it, perhaps for lack of memory."
# An interrupted TRAIN job fails instead of becoming pending, because no worker runs that kind.
_VALUES_AFTER_INTERRUPTION = {
    "state": cast(
        case((JobRow.kind == JobKind.TRAIN, JobState.FAILED.value), else_=JobState.PENDING.value),
        JobRow.state.type,
    ),
    "error": case((JobRow.kind == JobKind.TRAIN, "It was interrupted. Run `treebank train` to resume.")),
    "lease_until": None,
    "sent_at": None,
}


class JobInterrupted(TreebankError):
    """The attempt must stop for an external reason, and does not count as a failure."""


@dataclass
class Lease:
    """The exclusive right of one attempt to run `job`."""

    job: JobRow
    progress: float | None = None  # written with each renewal
    lost: threading.Event = field(default_factory=threading.Event)

    def require_held(self) -> None:
        """Raise `JobInterrupted` if the lease has been lost."""
        if self.lost.is_set():
            raise JobInterrupted(
                f"Lease lost for job {self.job.id}, attempt {self.job.attempt}: the job was cancelled "
                "or not renewed within workers.lease_seconds."
            )

    def begin_parsing(self, session: Session) -> None:
        """Record that the parsers have started, so that a later crash counts against the batch's text."""
        self.progress = 0
        self.update_job(session, progress=0)

    def end_parsing(self, session: Session) -> None:
        """Record that the parsers have finished, so that a later crash does not count against the text."""
        self.progress = None
        self.update_job(session, progress=None)

    def fail_job(self, session: Session, error_message: str) -> None:
        """End the job as failed. `retry_failed_batches` makes it pending again."""
        self.update_job(
            session, state=JobState.FAILED, lease_until=None, finished_at=func.now(), error=error_message
        )

    def finish_job(self, session: Session) -> None:
        """Mark the job as done, or raise `JobInterrupted`. Call in the transaction that stores the
        result.
        """
        if not self.update_job(
            session, state=JobState.DONE, lease_until=None, finished_at=func.now(), error=None
        ):
            self.lost.set()
        self.require_held()

    def update_job(self, session: Session, **values: Any) -> bool:
        """Set the job's columns to `values` if this attempt still holds the lease, and return whether it
        does.
        """
        lease_is_held = (
            JobRow.id == self.job.id,
            JobRow.attempt == self.job.attempt,
            JobRow.state == JobState.RUNNING,
        )
        return (
            session.scalar(update(JobRow).where(*lease_is_held).values(**values).returning(JobRow.id))
            is not None
        )


@contextmanager
def acquire_lease(
    sessions: sessionmaker[Session], job_id: int, lease_seconds: float
) -> Iterator[Lease | None]:
    """Lease a pending job for `lease_seconds`, and renew the lease in a thread until the block ends.

    Yield None if the job is not pending. If the block raises, the job becomes pending again or fails.
    """
    lease_end = func.clock_timestamp() + timedelta(seconds=lease_seconds)
    with sessions.begin() as session:
        job = session.scalar(
            update(JobRow)
            .where(JobRow.id == job_id, JobRow.state == JobState.PENDING)
            .values(
                state=JobState.RUNNING,
                attempt=JobRow.attempt + 1,
                lease_until=lease_end,
                progress=None,
                finished_at=None,
            )
            .returning(JobRow)
        )
    if job is None:
        yield None
        return
    lease, stop_event = Lease(job), threading.Event()

    def renew_lease() -> None:
        while not stop_event.wait(min(lease_seconds / 4, 5)):
            try:
                with sessions.begin() as session:
                    if not lease.update_job(session, lease_until=lease_end, progress=lease.progress):
                        lease.lost.set()
            except DBAPIError as error:
                log.warning("Could not renew the lease on job %d: %s", job_id, error.orig)

    threading.Thread(target=renew_lease, daemon=True).start()
    try:
        yield lease
    except BaseException as error:
        with suppress(DBAPIError), sessions.begin() as session:  # on failure, the lease expires
            lease.update_job(session, **_build_values_after_error(lease, error))
        raise
    finally:
        stop_event.set()


def reclaim_expired_jobs(session: Session) -> None:
    """Release the jobs whose leases have expired, and count a crash or a failure for each batch.

    Locked rows are skipped: such a job is about to finish, or its worker is about to be disconnected.
    """
    query = select(JobRow.id).where(JobRow.state == JobState.RUNNING, JobRow.lease_until < func.now())
    if not (ids := session.scalars(query.with_for_update(key_share=True, skip_locked=True)).all()):
        return
    expired = update(JobRow).where(JobRow.id.in_(ids))
    session.execute(expired.values(**_VALUES_AFTER_INTERRUPTION))
    batches = expired.where(JobRow.kind == JobKind.PARSE).values(error=WORKER_DIED)
    session.execute(batches.where(JobRow.progress.is_not(None)).values(crashes=JobRow.crashes + 1))
    session.execute(batches.where(JobRow.progress.is_(None)).values(failures=JobRow.failures + 1))
    session.execute(
        batches.where(JobRow.failures >= _MAX_EXPIRED_LEASES).values(
            state=JobState.FAILED, finished_at=func.now()
        )
    )


def retry_failed_batches(session: Session) -> int:
    """Make every failed batch pending again, and return their count."""
    failed = update(JobRow).where(JobRow.state == JobState.FAILED, JobRow.kind == JobKind.PARSE)
    reset = failed.values(state=JobState.PENDING, failures=0, crashes=0, sent_at=None, finished_at=None)
    return len(session.scalars(reset.returning(JobRow.id)).all())


def build_backoff_condition(base_delay: timedelta) -> ColumnElement[bool]:
    """Return the condition that a pending job is not waiting after a resource error.

    Such a job's `finished_at` is the end of that attempt. The delay starts at `base_delay` and doubles.
    """
    elapsed_seconds = func.extract("epoch", func.now() - JobRow.finished_at)
    delay_seconds = base_delay.total_seconds() * func.power(2, JobRow.failures - 1)
    return JobRow.finished_at.is_(None) | (elapsed_seconds >= delay_seconds)


def _build_values_after_error(lease: Lease, error: BaseException) -> dict[str, Any]:
    """Return the job's new column values after `error` has ended its attempt."""
    job = lease.job
    if isinstance(error, JobInterrupted) or not isinstance(error, Exception):
        return _VALUES_AFTER_INTERRUPTION
    values: dict[str, Any] = {
        "state": JobState.PENDING,
        "error": format_error(error),
        "lease_until": None,
        "sent_at": None,
    }
    if is_outage(error) and job.kind != JobKind.TRAIN:
        return values | {"sent_at": func.now()}  # treated as a lost message, which delays the retry
    values["failures"], max_failures = job.failures + 1, _MAX_FAILURES[job.kind]
    if job.kind == JobKind.PARSE and is_resource_error(error):
        values["finished_at"], max_failures = func.now(), _MAX_RESOURCE_FAILURES
        if is_device_error(error) and lease.progress is not None:
            values["crashes"] = job.crashes + 1  # the worker exits, so only the next one can split the batch
    if job.failures + 1 >= max_failures:
        values |= {"state": JobState.FAILED, "finished_at": func.now()}
    return values

"""Create and cancel training jobs, on schedule or on request. At most one is unfinished at a time."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from treebank.config import RetrainingSettings
from treebank.enums import FIRST_TRAINING_WORDS, MIN_SEED_WORDS, JobKind, JobState, State
from treebank.errors import ConflictError, TreebankError
from treebank.operations.annotation.treebank_size import measure_treebank
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.operations.jobs.enqueue import DEFAULT_RANK, INTERACTIVE_RANK, enqueue_job
from treebank.operations.jobs.leases import reclaim_expired_jobs
from treebank.operations.training.options import store_job_overrides
from treebank.project import Project
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import count_states
from treebank.storage.tables.core import CorpusRow, JobRow

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5
_DEFAULT_MIN_NEW_SENTENCES = 500
_DEFAULT_MIN_INTERVAL = timedelta(minutes=60)
# By default, a small treebank is retrained once it has grown by a third, and by at least this many sentences.
_MIN_EARLY_SENTENCES = 30
_EARLY_GROWTH_DIVISOR = 3


def schedule_retraining(project: Project) -> None:
    """Enqueue a retraining if enough sentences are new, or if anything is new after `max_hours`."""
    settings = project.settings.retraining
    with project.sessions.begin() as session:
        acquire_advisory_lock(session, "training")
        if (
            settings.enabled
            and not _lock_unfinished_training(session)
            and _is_retraining_due(session, settings)
        ):
            _enqueue_training(session, JobKind.RETRAIN)


def is_scheduled_job(job: JobRow) -> bool:
    """Return whether the schedule created the training `job`, and not a user."""
    return job.kind == JobKind.RETRAIN and job.rank == DEFAULT_RANK


def count_sentences_until_retraining(session: Session, settings: RetrainingSettings) -> int | None:
    """Return how many more annotated sentences trigger a retraining, or None unless the treebank is small.

    Agreed trees do not count. Before any training, the sentences that are not in the seed are new.
    """
    size = measure_treebank(session)
    if not size.is_small:
        return None
    last_job = _find_last_training(session)
    last_count = (
        measure_treebank(session, last_job.created_at).sentence_count
        if last_job
        else size.seed_sentence_count
    )
    min_new_sentences = (
        max(_MIN_EARLY_SENTENCES, last_count // _EARLY_GROWTH_DIVISOR)
        if settings.min_new_sentences == "auto"
        else settings.min_new_sentences
    )
    return max(last_count + min_new_sentences - size.sentence_count, 0)


def _find_last_training(session: Session) -> JobRow | None:
    # A foreground `train` that was refused or interrupted does not reset the schedule.
    is_counted = (JobRow.kind == JobKind.RETRAIN) | JobRow.state.in_((JobState.DONE, JobState.CANCELLED))
    return session.scalar(
        select(JobRow).where(JobRow.kind != JobKind.PARSE, is_counted).order_by(JobRow.id.desc()).limit(1)
    )


def _is_retraining_due(session: Session, settings: RetrainingSettings) -> bool:
    last_job, elapsed = _find_last_training(session), timedelta.max
    if last_job:
        now = session.execute(select(func.now())).scalar_one()
        elapsed = now - (last_job.finished_at or last_job.created_at)
    if settings.min_minutes != "auto" and elapsed < timedelta(minutes=settings.min_minutes):
        return False
    if (
        count_sentences_until_retraining(session, settings) == 0
        and measure_treebank(session).word_count >= MIN_SEED_WORDS
    ):
        return True
    if settings.min_minutes == "auto" and elapsed < _DEFAULT_MIN_INTERVAL:
        return False
    counts, model = count_states(session), get_active_model(session)
    if (counts.words[State.GOLD] < MIN_SEED_WORDS or not model) and counts.words[
        State.HUMAN
    ] < FIRST_TRAINING_WORDS:
        return False
    min_new_sentences = (
        _DEFAULT_MIN_NEW_SENTENCES if settings.min_new_sentences == "auto" else settings.min_new_sentences
    )
    if last_job is None:
        return model is None or counts.accepted >= min_new_sentences
    last_size = last_job.treebank_size or 0
    is_overdue = bool(settings.max_hours) and elapsed >= timedelta(hours=settings.max_hours)
    has_new_text = exists().where(CorpusRow.created_at > last_job.created_at)
    return counts.accepted - last_size >= min_new_sentences or (
        is_overdue and (counts.accepted != last_size or bool(session.scalar(select(has_new_text))))
    )


def cancel_training(session: Session) -> None:
    """Cancel the unfinished training job, or raise `ConflictError` if there is none.

    Its process stops at the next lease renewal. The schedule then waits as it does after any training.
    """
    acquire_advisory_lock(session, "training")
    job = _lock_unfinished_training(session)
    if job is None:
        raise ConflictError("No training is running or waiting.")
    job.state, job.lease_until, job.finished_at = JobState.CANCELLED, None, func.now()


def request_training(project: Project, overrides: Mapping[str, str] | None = None) -> None:
    """Enqueue a retraining for a worker now. Raise `ConflictError` if a training job is unfinished.

    `overrides` are `training` settings that replace the default options of this job.
    """
    with project.sessions.begin() as session:
        acquire_advisory_lock(session, "training")
        if _lock_unfinished_training(session):
            raise ConflictError("A training is already running, or waiting for a worker.")
        job_id = _enqueue_training(session, JobKind.RETRAIN, INTERACTIVE_RANK)
        if overrides:
            store_job_overrides(session, job_id, overrides)
    dispatch_jobs(project)


def _lock_unfinished_training(session: Session) -> JobRow | None:
    unfinished = JobRow.state.in_((JobState.PENDING, JobState.RUNNING))
    return session.scalar(select(JobRow).where(JobRow.kind != JobKind.PARSE, unfinished).with_for_update())


def create_foreground_training_job(project: Project) -> int:
    """Create the job of a `treebank train` command, in place of any pending one, and return its id.

    If a training job is running, poll its lease: raise a `TreebankError` once it is renewed, or
    proceed once it expires, which means that its process was killed.
    """
    last_lease_until = None
    while True:
        with project.sessions.begin() as session:
            acquire_advisory_lock(session, "training")
            reclaim_expired_jobs(session)
            other_job = _lock_unfinished_training(session)
            if other_job is None or other_job.state == JobState.PENDING:
                if other_job:
                    other_job.state, other_job.error = JobState.FAILED, "`treebank train` took its place."
                    session.flush()
                return _enqueue_training(session, JobKind.TRAIN)
        if last_lease_until is None:
            log.info("Another training job holds a lease. Checking whether it is still being renewed.")
        elif other_job.lease_until != last_lease_until:
            raise TreebankError(
                f"Another training is running, {other_job.progress or 0:.0%} done. Try again when it ends."
            )
        last_lease_until = other_job.lease_until
        time.sleep(_POLL_INTERVAL_SECONDS)


def _enqueue_training(session: Session, kind: JobKind, rank: int = DEFAULT_RANK) -> int:
    return enqueue_job(session, kind, rank, treebank_size=count_states(session).accepted)

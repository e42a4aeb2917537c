"""Job leases, dispatch and the retraining schedule, with a real broker."""

import errno
from datetime import timedelta

import pytest
from psycopg.errors import AdminShutdown
from sqlalchemy import func, select, text, update
from sqlalchemy.exc import DBAPIError

from tests.factories import VERB_ATTACHMENT, store_parses
from tests.support import (
    SEED,
    import_files,
    list_pending_batches,
    load_files,
    make_stub_parse,
    wait_until,
    write_file,
)
from treebank.config import write_setting
from treebank.enums import JobKind, JobState, TaskQueue
from treebank.operations.jobs import heartbeats
from treebank.operations.jobs.dispatcher import dispatch_jobs, sweep_jobs
from treebank.operations.jobs.heartbeats import record_heartbeat
from treebank.operations.jobs.leases import JobInterrupted, acquire_lease
from treebank.operations.training.scheduler import schedule_retraining
from treebank.storage.database import create_database_engine
from treebank.storage.tables.core import JobRow

ONE_DAY_AGO = func.now() - timedelta(days=1)


@pytest.fixture
def job_id(project, tmp_path):
    load_files(project, write_file(tmp_path / "a.txt", "One line."))
    return list_pending_batches(project)[0]


def get_job(project, job_id):
    with project.sessions() as session:
        return session.get_one(JobRow, job_id)


def execute_statement(project, statement):
    with project.sessions.begin() as session:
        session.execute(statement)


def consume_messages(project, queue):
    with (
        project.broker.connection_for_read() as connection,
        connection.SimpleQueue(project.broker.amqp.queues[queue], no_ack=True) as messages,
    ):
        return [messages.get_nowait().payload[0][0] for _ in range(messages.qsize())]


def test_duplicate_delivery_gets_no_lease(project, job_id):
    with (
        acquire_lease(project.sessions, job_id, 60) as first,
        acquire_lease(project.sessions, job_id, 60) as second,
    ):
        assert first and second is None


def test_lease_is_renewed_while_held(project, job_id):
    with acquire_lease(project.sessions, job_id, 2) as lease:
        wait_until(lambda: get_job(project, job_id).lease_until > lease.job.lease_until, timeout_seconds=30)


def test_expired_lease_cannot_overwrite_successor(project, job_id):
    with acquire_lease(project.sessions, job_id, 600) as frozen:
        execute_statement(project, update(JobRow).values(lease_until=ONE_DAY_AGO))
        sweep_jobs(project)
        with acquire_lease(project.sessions, job_id, 600) as successor, project.sessions.begin() as session:
            with pytest.raises(JobInterrupted):
                frozen.finish_job(session)
            successor.finish_job(session)
    assert (get_job(project, job_id).state, get_job(project, job_id).attempt) == (JobState.DONE, 2)


def test_job_fails_after_repeated_lease_expiry(project, job_id):
    for state in [JobState.PENDING] * 9 + [JobState.FAILED]:
        execute_statement(project, update(JobRow).values(state=JobState.RUNNING, lease_until=ONE_DAY_AGO))
        sweep_jobs(project)
        assert (get_job(project, job_id).state, get_job(project, job_id).crashes) == (state, 0)


def test_stale_worker_holding_lock_is_disconnected(project, job_id, monkeypatch):
    monkeypatch.setattr(heartbeats, "_HEARTBEAT_TIMEOUT", timedelta(0))
    frozen, healthy = (
        create_database_engine(project.url, heartbeats.make_worker_name(TaskQueue.PARSING)).connect()
        for _ in range(2)
    )
    with project.sessions.begin() as session:
        record_heartbeat(session, healthy.scalar(text("SHOW application_name")), TaskQueue.PARSING)
    frozen.execute(update(JobRow).values(rank=1))
    with project.sessions.begin() as session:
        heartbeats.disconnect_stale_workers(session, 60)
    execute_statement(project, update(JobRow).values(rank=2))
    healthy.commit()
    with pytest.raises(DBAPIError):
        frozen.commit()
    for connection in (frozen, healthy):
        connection.close()
        connection.engine.dispose()


def test_job_fails_after_three_errors_excluding_interruptions(project, job_id, tmp_path):
    for error in [KeyboardInterrupt(), OSError(errno.ENOSPC, "full"), AdminShutdown()] * 3 + [
        ValueError("broken")
    ] * 3:
        assert get_job(project, job_id).state == JobState.PENDING
        with pytest.raises(type(error)), acquire_lease(project.sessions, job_id, 60):
            raise error
    assert (get_job(project, job_id).state, get_job(project, job_id).error) == (
        JobState.FAILED,
        "ValueError: broken",
    )
    load_files(project, tmp_path / "a.txt")
    assert get_job(project, job_id).state == JobState.PENDING


def test_dispatch_limits_messages_and_interleaves_corpora(project, tmp_path):
    store_parses(project, [make_stub_parse(VERB_ATTACHMENT)])
    load_files(project, write_file(tmp_path / "big.txt", "A line of a big corpus.\n" * 5000))
    load_files(project, write_file(tmp_path / "small.txt", "Small."))
    batches = list_pending_batches(project)
    with project.sessions.begin() as session:
        record_heartbeat(session, "one", TaskQueue.PARSING)
    dispatch_jobs(project)
    dispatch_jobs(project)
    assert consume_messages(project, "parsing") == [batches[0], batches[-1]]
    execute_statement(project, update(JobRow).where(JobRow.sent_at.is_not(None)).values(sent_at=ONE_DAY_AGO))
    sweep_jobs(project)
    assert consume_messages(project, "parsing") == [batches[0], batches[-1]], "lost messages are sent again"


@pytest.mark.parametrize(
    ("key", "value", "is_due"),
    [
        ("enabled", "true", True),
        ("enabled", "false", False),
        ("min_new_sentences", "4", False),
        ("min_minutes", "2000", False),
        ("max_hours", "23", True),
        ("max_hours", "25", False),
    ],
)
def test_retraining_requires_minimum_sentences_and_interval(project, key, value, is_due):
    store_parses(project, [make_stub_parse(VERB_ATTACHMENT) for _ in range(4)])
    import_files(project, SEED)
    with project.sessions.begin() as session:
        session.add(
            JobRow(kind=JobKind.TRAIN, state=JobState.DONE, treebank_size=361, finished_at=ONE_DAY_AGO)
        )
        record_heartbeat(session, "one", TaskQueue.TRAINING)
    write_setting(project.directory, "retraining.min_new_sentences", "3")
    write_setting(project.directory, "retraining.max_hours", "0")
    if key == "max_hours":
        write_setting(project.directory, "retraining.min_new_sentences", "4")
    write_setting(project.directory, f"retraining.{key}", value)
    for _ in range(2):  # as with two schedulers
        schedule_retraining(project)
        sweep_jobs(project)
    with project.sessions() as session:
        job_ids = session.scalars(select(JobRow.id).filter_by(kind=JobKind.RETRAIN)).all()
    assert len(job_ids) == is_due
    assert consume_messages(project, "training") == job_ids

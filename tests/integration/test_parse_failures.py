"""A sentence is set aside only for a failure that it causes. The models are stubs; PostgreSQL is real."""

import traceback
from datetime import timedelta

import pytest
import torch
from celery.exceptions import WorkerShutdown
from sqlalchemy import func, select, text, update

from tests.factories import ApiClient
from tests.integration.test_jobs import consume_messages
from tests.stub_ensemble import (
    LINES,
    get_status,
    has_bad_text,
    install_stub_ensemble,
    kill_if,
    list_texts,
    load_lines,
    raise_if,
    run_all_jobs,
)
from tests.support import get_state_counts, list_pending_batches, list_stored_sentences, write_file
from treebank.enums import FragmenterMethod, InputFormat, State, TaskQueue
from treebank.errors import TreebankError
from treebank.formats.files import open_sources
from treebank.operations.annotation import cold_start
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.operations.jobs.heartbeats import record_heartbeat
from treebank.operations.jobs.leases import retry_failed_batches
from treebank.operations.pipeline import job_runner, parse_files
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.ungrammatical import postprocessor
from treebank.selection.selector import Selector
from treebank.storage.auxiliary_models import store_auxiliary_model
from treebank.storage.broker import PARSE_BATCH_TASK
from treebank.storage.tables.core import AnalysisRow, JobRow
from treebank.trees.sentence import MAX_WORDS
from treebank.utils.progress import ignore_progress
from treebank.utils.resource_errors import ResourceError, is_memory_error
from treebank.workers import app as worker_app

GPU_MEMORY_ERROR = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
DEVICE_ERROR = RuntimeError("CUDA error: an illegal memory access was encountered")


def capture_cpu_allocator_error():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    return raised.value


RESOURCE_ERRORS = [
    GPU_MEMORY_ERROR,
    MemoryError(),
    capture_cpu_allocator_error(),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    DEVICE_ERROR,
]


@pytest.fixture
def ensemble(project, monkeypatch):
    return install_stub_ensemble(project, monkeypatch)


def assert_all_parsed(project, lines=LINES):
    assert get_state_counts(project) == {"agreed": 1, "queued": len(lines)}
    assert get_status(project)["failed_batches"]["count"] == 0


def assert_only_failed(project, expected_texts, expected_error):
    assert list_texts(project, State.SET_ASIDE) == []
    assert list_texts(project, State.WAITING) == expected_texts
    assert expected_error in get_status(project)["failed_batches"]["error"]


def retry_failed_jobs(project):
    with project.sessions.begin() as session:
        retry_failed_batches(session)
    run_all_jobs(project)


@pytest.mark.parametrize("error", RESOURCE_ERRORS, ids=lambda error: repr(error)[:30])
def test_resource_error_fails_job_of_one_sentence_and_sets_none_aside(project, ensemble, error):
    ensemble.on_parse = raise_if(error, has_bad_text)
    load_lines(project)
    run_all_jobs(project)
    assert_only_failed(project, ["The bad one."], type(error).__name__)
    ensemble.on_parse = lambda texts: None
    retry_failed_jobs(project)
    assert_all_parsed(project)


@pytest.mark.parametrize("hook", ["on_parse", "on_segment"])
def test_memory_error_is_retried_with_smaller_batches(project, ensemble, hook):
    setattr(ensemble, hook, raise_if(GPU_MEMORY_ERROR, lambda texts: len(texts) > 2))
    load_lines(project)
    job_runner.run_parse_job(project, *list_pending_batches(project))
    assert_all_parsed(project)


def test_memory_error_is_retried_after_emptying_gpu_cache(project, ensemble, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append("empty_cache"))
    ensemble.on_parse = raise_if(GPU_MEMORY_ERROR, lambda texts: not calls)
    load_lines(project)
    job_runner.run_parse_job(project, *list_pending_batches(project))
    assert_all_parsed(project)


@pytest.mark.parametrize("hook", ["on_parse", "on_segment"])
@pytest.mark.parametrize("error", [GPU_MEMORY_ERROR, IndexError("bug")], ids=["memory", "bug"])
def test_error_on_all_but_smoke_test_fails_one_job(project, ensemble, hook, error):
    setattr(ensemble, hook, raise_if(error, lambda texts: texts != ["a"]))
    load_lines(project)
    run_all_jobs(project)
    assert_only_failed(project, LINES, type(error).__name__)
    assert get_status(project)["failed_batches"]["count"] == 1


def test_selector_error_sets_no_sentence_aside(project, ensemble, monkeypatch):
    monkeypatch.setattr(Selector, "classify_parse", lambda *_: 1 / 0)
    load_lines(project)
    run_all_jobs(project)
    assert_only_failed(project, LINES, "ZeroDivisionError")


def test_error_that_does_not_recur_sets_no_sentence_aside(project, ensemble):
    remaining_failures = iter([True])
    ensemble.on_parse = raise_if(IndexError(), lambda texts: next(remaining_failures, False))
    load_lines(project, LINES[:1])
    run_all_jobs(project)
    assert_all_parsed(project, LINES[:1])


@pytest.mark.parametrize("hook", ["on_parse", "on_segment"])
@pytest.mark.parametrize("lines", [LINES, ["The bad one."]], ids=["batch", "alone"])
def test_error_caused_by_sentence_sets_it_aside(project, ensemble, hook, lines):
    setattr(ensemble, hook, raise_if(IndexError("bad word"), has_bad_text))
    load_lines(project, lines)
    job_runner.run_parse_job(project, *list_pending_batches(project))
    assert (list_texts(project, State.SET_ASIDE), list_texts(project, State.WAITING)) == (
        ["The bad one."],
        [],
    )
    assert get_status(project)["set_aside"][0]["detail"].endswith("failed on it with IndexError: bad word")


def test_dispatch_delays_job_after_resource_error(project, ensemble):
    ensemble.on_parse = raise_if(GPU_MEMORY_ERROR, bool)
    load_lines(project)
    (job_id,) = list_pending_batches(project)
    for _ in range(2):
        with pytest.raises(ResourceError, match="Out of memory"):
            job_runner.run_parse_job(project, job_id)
    for elapsed_seconds, expected_ids in ((16, []), (31, [job_id])):
        with project.sessions.begin() as session:
            record_heartbeat(session, "worker", TaskQueue.PARSING)
            assert session.get_one(JobRow, job_id).finished_at
            session.execute(
                update(JobRow).values(finished_at=func.now() - timedelta(seconds=elapsed_seconds))
            )
        dispatch_jobs(project)
        assert consume_messages(project, "parsing") == expected_ids


def test_worker_exits_after_device_error(project, ensemble, monkeypatch):
    monkeypatch.setattr(worker_app, "_start_unload_timer", lambda: None)
    ensemble.on_parse = raise_if(DEVICE_ERROR, bool)
    load_lines(project)
    (job_id,) = list_pending_batches(project)
    with pytest.raises(WorkerShutdown):
        worker_app.create_worker_app(project).tasks[PARSE_BATCH_TASK].run(job_id)
    assert list_pending_batches(project) == [job_id]


def test_workers_killed_for_passage_size_set_nothing_aside(project, ensemble):
    ensemble.on_parse = kill_if(project, lambda texts: any(len(text) > 11 for text in texts))
    load_lines(project)
    run_all_jobs(project)
    assert_only_failed(project, ["The bad one."], "worker died")


@pytest.mark.parametrize("stage", ["load", "diagnose", "crash"])
def test_fragmenter_failure_keeps_parses(project, ensemble, monkeypatch, tmp_path, stage):
    (tmp_path / "fragmenter").mkdir()
    with project.sessions.begin() as session:
        store_auxiliary_model(
            session, FragmenterMethod.PARSER, tmp_path / "fragmenter", {}
        )  # has no files to load
    if stage != "load":
        diagnose = kill_if(project, bool) if stage == "crash" else raise_if(IndexError(), bool)
        fragmenter = type("StubFragmenter", (), {"diagnose": staticmethod(diagnose)})
        monkeypatch.setattr(postprocessor, "load_fragmenter", lambda *_: fragmenter)
    load_lines(project)
    run_all_jobs(project)
    assert_all_parsed(project)


def test_storage_error_fails_job_of_one_sentence_and_sets_none_aside(project, ensemble):
    with project.sessions.begin() as session:
        session.execute(text("ALTER TABLE revisions ADD CONSTRAINT refusal CHECK (conllu !~ 'bad')"))
    load_lines(project)
    run_all_jobs(project)
    assert_only_failed(project, ["The bad one."], "refusal")
    with project.sessions.begin() as session:
        session.execute(text("ALTER TABLE revisions DROP CONSTRAINT refusal"))
    retry_failed_jobs(project)
    assert_all_parsed(project)


@pytest.mark.parametrize("is_crash", [False, True])
def test_refresh_job_failure_is_reported_and_retryable(project, ensemble, is_crash):
    load_lines(project)
    run_all_jobs(project)
    with project.sessions.begin() as session:
        session.execute(AnalysisRow.__table__.delete())
        schedule_reparse_jobs(session)
    ensemble.on_parse = kill_if(project, has_bad_text) if is_crash else raise_if(MemoryError(), has_bad_text)
    run_all_jobs(project)
    assert_only_failed(project, [], "worker died" if is_crash else "Out of memory")
    assert get_status(project)["to_parse_again"] == (1 if is_crash else len(LINES))
    ensemble.on_parse = lambda texts: None
    retry_failed_jobs(project)
    with project.sessions() as session:
        assert session.scalar(select(func.count(AnalysisRow.sentence_id.distinct()))) == len(LINES) + 1


def test_reparse_job_does_not_blame_words_for_memory_error(project, ensemble, app):
    load_lines(project, LINES[:1])
    run_all_jobs(project)
    with project.sessions.begin() as session:
        record_heartbeat(session, "worker", TaskQueue.PARSING)
    client = ApiClient(app)
    path = f"/sentences/{client.claim_next()}/parse"
    client.send_request("POST", path, expected_status=204)
    ensemble.on_parse = raise_if(GPU_MEMORY_ERROR, lambda texts: texts != ["a"])
    with pytest.raises(ResourceError):
        job_runner.run_parse_job(project, *list_pending_batches(project))
    assert client.send_request("GET", path) == {"is_ready": False}
    run_all_jobs(project)
    assert "job failed: Out of memory" in client.send_request("GET", path, expected_status=422)["error"]
    ensemble.on_parse = lambda texts: None
    retry_failed_jobs(project)
    assert client.send_request("GET", path) == {"is_ready": True}


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "Out of memory"), (DEVICE_ERROR, "GPU failed")]
)
def test_parse_command_reports_resource_error(project, ensemble, tmp_path, error, message):
    ensemble.on_parse = raise_if(error, has_bad_text)
    path = write_file(tmp_path / "input.txt", "\n".join(LINES))
    with open_sources([str(path)]) as sources, pytest.raises(TreebankError, match=message):
        list(parse_files.parse_files(project, sources, InputFormat.LINES, None, ignore_progress))


def test_queue_skips_long_passages_at_constant_stack_depth(project, app, monkeypatch):
    stack_depths, store_results = [], cold_start.store_results

    def record_depth(*arguments):
        stack_depths.append(len(traceback.extract_stack()))
        store_results(*arguments)

    monkeypatch.setattr(cold_start, "store_results", record_depth)
    long_sentence = "Word " * MAX_WORDS + "end."
    load_lines(project, [f"{long_sentence}\n"] * 3 + [f"{long_sentence} Dogs bark."], "text")
    sentence_id = ApiClient(app).claim_next()
    assert (len(stack_depths), len(set(stack_depths))) == (4, 1)
    assert [sentence.text for sentence in list_stored_sentences(project, id=sentence_id)] == ["Dogs bark."]


def test_unsupported_kernel_is_not_memory_error():
    assert is_memory_error(RuntimeError("could not create a primitive"))
    assert not is_memory_error(RuntimeError("could not create a primitive descriptor for the LSTM"))

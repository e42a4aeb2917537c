"""`POST /api/v1/parse` and the page that parses a typed text, on a stub of the models."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from tests.factories import PASSWORD, ApiClient, make_user
from tests.integration.test_web import post_form, sign_in_client
from tests.stub_ensemble import install_stub_ensemble, list_texts, load_lines, raise_if, run_all_jobs
from tests.support import get_state_counts
from treebank.enums import TaskQueue
from treebank.operations.inference import parse_requests
from treebank.operations.pipeline import job_runner, request_answering
from treebank.storage.tables.core import JobRow
from treebank.storage.tables.parse_requests import ParseRequestRow


def count_rows(project, table=ParseRequestRow):
    with project.sessions() as session:
        return session.scalar(select(func.count()).select_from(table))


def start_stub_worker(project, monkeypatch, is_idle=True):
    """Register a worker. If `is_idle`, it answers as soon as a request's message is sent."""
    monkeypatch.setattr(parse_requests, "count_live_workers", lambda _: {TaskQueue.PARSING: 1})

    def send_task(name, **_):
        if is_idle:
            job_runner.answer_waiting_requests(project)

    monkeypatch.setattr(project.broker, "send_task", send_task)


@pytest.fixture(autouse=True)
def reset_last_request_time(monkeypatch):
    monkeypatch.setattr(request_answering, "_last_request_time", float("-inf"))


def test_route_explains_each_refusal_and_returns_trees_without_storing(project, app, monkeypatch):
    client = ApiClient(app)

    def post(expected_status, **body):
        return client.send_request("POST", "/parse", expected_status, json=body)

    assert "no parsers yet" in post(422, text="Hi.")["error"]
    ensemble = install_stub_ensemble(project, monkeypatch)
    assert "No parsing worker" in post(503, text="Hi.")["error"]
    with monkeypatch.context() as patch:  # `serve` is starting its worker
        patch.setattr(parse_requests.has_supervised_worker, "is_set", lambda: True)
        patch.setattr(
            project.broker, "send_task", lambda *_, **__: job_runner.answer_waiting_requests(project)
        )
        assert post(200, text="Hi.")["sentences"]
    start_stub_worker(project, monkeypatch)
    state_counts, job_count = get_state_counts(project), count_rows(project, JobRow)
    for body, message in [
        ({}, "either `text` or `words`"),
        ({"text": "a" * 10_001}, "limit is 10,000"),
        ({"words": [["a"] * 5001]}, "limit is 10,000"),
        ({"words": [["a", ""]]}, "must not be empty"),
        ({"text": "a\0"}, "U+0000"),
        ({"text": "a", "parser": "other"}, "no parser 'other'"),
    ]:
        assert message in post(422, **body)["error"]

    response = post(200, text="Cafe\u0301 time. It rains.")
    first, second = response["sentences"]
    assert [(word["form"], word["start"], word["end"], word["head"]) for word in first["words"]] == [
        ("Café", 0, 5, 0),
        ("time", 6, 10, 1),
        (".", 10, 11, 1),
    ]
    assert (second["text"], second["parsers_agree"]) == ("It rains.", True)
    assert "# text = It rains.\n" in response["conllu"]
    assert post(200, words=[["a", "b"]])["sentences"][0]["text"] == "a b"
    assert post(200, text="")["sentences"] == []
    assert "limit is 1,000" in post(200, text="a " * 1001)["sentences"][0]["error"]

    ensemble.on_parse = raise_if(MemoryError(), lambda texts: True)
    assert "Out of memory" in post(503, text="Hi.")["error"]
    start_stub_worker(project, monkeypatch, is_idle=False)
    monkeypatch.setattr(parse_requests, "TIMEOUT_SECONDS", 0.1)
    assert "No worker answered" in post(503, text="Hi.")["error"]
    assert (count_rows(project), count_rows(project, JobRow)) == (0, job_count)
    assert get_state_counts(project) == state_counts

    with project.sessions.begin() as session:
        for seconds in (-1, 100):
            session.add(ParseRequestRow(content={}, expires_at=func.now() + timedelta(seconds=seconds)))
    parse_requests.delete_expired_requests(project)
    assert count_rows(project) == 1


def test_requests_are_limited_and_answered_in_the_middle_of_a_job(project, app, monkeypatch):
    ensemble, client = install_stub_ensemble(project, monkeypatch), ApiClient(app)
    lines = [f"Line {number} is {'very ' * (number % 7)}long." for number in range(150)]
    load_lines(project, lines)
    start_stub_worker(project, monkeypatch, is_idle=False)
    batches, responses = [], []

    def send_requests(count):
        for _ in range(count):
            responses.append(executor.submit(client.send_request, "POST", "/parse", json={"text": "Hi."}))
        deadline = time.monotonic() + 30
        while count_rows(project) < count and time.monotonic() < deadline:
            time.sleep(0.01)

    def record_batch(texts):
        batches.append("request" if texts == ["Hi."] else "job")
        if batches == ["request"] * 4 + ["job"]:
            for response in responses:
                response.result()
            send_requests(1)

    ensemble.on_parse = record_batch
    with ThreadPoolExecutor(4) as executor:
        send_requests(4)
        assert "limit" in client.send_request("POST", "/parse", 503, json={"text": "Hi."})["error"]
        run_all_jobs(project)
    assert [response.result()["sentences"][0]["text"] for response in responses] == ["Hi."] * 5
    assert batches[:7] == ["request"] * 4 + ["job", "request", "job"]
    assert {*list_texts(project, "agreed"), *list_texts(project, "queued")} >= set(lines)


def test_page_draws_escaped_text_and_keeps_it_after_an_error(project, app, monkeypatch):
    make_user(project, password=PASSWORD)
    client = sign_in_client(app)
    response = post_form(client, "/parse", "/parse", text="Keep me.")
    assert (response.status_code, "no parsers yet" in response.text) == (422, True)
    assert "Keep me.</textarea>" in response.text
    install_stub_ensemble(project, monkeypatch)
    start_stub_worker(project, monkeypatch)
    page = post_form(
        client, "/parse", "/parse", text="Hi <script>x</script>. Bye.\r\n\r\n" + "a " * 1001
    ).text
    assert page.count("<svg") == 2 and "<script>x" not in page and "has no tree" in page
    assert "limit is 10,000" in post_form(client, "/parse", "/parse", text="a" * 10_001).text

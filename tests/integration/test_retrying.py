"""Sentences that a parser failure has set aside are parsed again."""

import json

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from tests.factories import ApiClient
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
from tests.support import export_text, get_state_counts, list_pending_batches, list_stored_sentences
from treebank.cli.commands import project as project_commands
from treebank.enums import JobState, ModelState, State
from treebank.inference.passages import SentenceResult
from treebank.operations.inference.persistence import read_waiting_passages, store_results
from treebank.operations.pipeline.retry_job import retry_failures
from treebank.operations.training.registry import apply_promotion_decision
from treebank.operations.training.validation import PromotionDecision
from treebank.storage.sentences import read_analyses
from treebank.storage.tables.core import JobRow, ModelRow, RevisionRow
from treebank.trees.sentence import MAX_WORDS

# As schema 0007 stored them.
PARSER_FAILURE = "the parsers failed on it with OutOfMemoryError: CUDA out of memory."
PASSAGE_FAILURE = "it failed 5 times by itself. IndexError: index 3 is out of bounds"


@pytest.fixture
def ensemble(project, monkeypatch):
    return install_stub_ensemble(project, monkeypatch)


def set_aside_waiting_passages(project, failure):
    with project.sessions.begin() as session:
        for job_id in list_pending_batches(project):
            rows = read_waiting_passages(session, job_id)
            store_results(
                session, 1, rows, [[SentenceResult.from_failed_passage(row.text, failure)] for row in rows]
            )
            session.get_one(JobRow, job_id).state = JobState.DONE


def schedule_retry(project):
    with project.sessions.begin() as session:
        return retry_failures(session)


def list_reasons(project, sentence):
    with project.sessions() as session:
        query = select(RevisionRow.reason).filter_by(sentence_id=sentence.id).order_by(RevisionRow.number)
        return session.scalars(query).all()


def test_retry_command_parses_unparsable_sentences_once(project, ensemble):
    load_lines(project)
    set_aside_waiting_passages(project, PARSER_FAILURE)
    for _ in range(2):
        result = CliRunner().invoke(project_commands.retry, ["--json"], obj=project.directory)
        assert json.loads(result.stdout) == {"batches": 0, "sentences": len(LINES)}
    assert len(list_pending_batches(project)) == 1
    run_all_jobs(project)
    assert (list_texts(project, State.QUEUED), get_status(project)["to_parse_again"]) == (LINES, 0)
    sentence = list_stored_sentences(project)[-1]
    assert list_reasons(project, sentence) == ["unparsable", "invalid"]
    with project.sessions() as session:
        assert read_analyses(session, sentence.id).keys() == {"stanza", "supar"}


def test_promotion_retries_unparsable_sentences(project, ensemble):
    load_lines(project)
    set_aside_waiting_passages(project, PARSER_FAILURE)
    with project.sessions.begin() as session:
        active = session.get_one(ModelRow, 1)
        names = ("reason", "options", "trained_on", "scores", "calibration", "labels", "validity_level")
        values = {name: getattr(active, name) for name in names}
        session.add(model := ModelRow(**values, state=ModelState.REJECTED, training_seconds=0))
        session.flush()
        apply_promotion_decision(session, model, PromotionDecision(True, "forced"), active, None)
    run_all_jobs(project)
    assert [(row.text, row.state) for row in list_stored_sentences(project)[1:]] == [
        (line, "queued") for line in LINES
    ]


def test_retry_segments_paragraph_like_first_parse(project, ensemble):
    load_lines(project, ["We wait.  It\u00a0rains.\tDogs bark."], "text")
    set_aside_waiting_passages(project, PASSAGE_FAILURE)
    schedule_retry(project)
    run_all_jobs(project)
    first, *_ = sentences = list_stored_sentences(project, state=State.QUEUED)
    assert [
        (row.sent_id.removeprefix(first.sent_id), row.start, row.text, row.words) for row in sentences
    ] == [
        ("", 0, "We wait.", 3),
        (".2", 10, "It rains.", 3),
        (".3", 20, "Dogs bark.", 3),
    ]
    assert r"SpacesAfter=\u00A0" in export_text(project, states=(State.QUEUED,))
    assert {state: get_status(project)["words"][state] for state in ("queued", "set_aside")} == {
        "queued": 9,
        "set_aside": 0,
    }


@pytest.mark.parametrize("is_crash", [False, True])
def test_sentence_that_fails_again_stays_set_aside(project, ensemble, is_crash):
    load_lines(project)
    set_aside_waiting_passages(project, PARSER_FAILURE)
    ensemble.on_parse = kill_if(project, has_bad_text) if is_crash else raise_if(IndexError(), has_bad_text)
    schedule_retry(project)
    run_all_jobs(project)
    (sentence,) = list_stored_sentences(project, state=State.SET_ASIDE)
    assert (sentence.text, list_reasons(project, sentence)) == ("The bad one.", ["unparsable"])
    assert (get_status(project)["failed_batches"]["count"], get_status(project)["to_parse_again"]) == (0, 0)


def test_memory_error_during_retry_fails_job_of_one_sentence(project, ensemble):
    load_lines(project)
    set_aside_waiting_passages(project, PARSER_FAILURE)
    ensemble.on_parse = raise_if(MemoryError(), has_bad_text)
    schedule_retry(project)
    run_all_jobs(project)
    ensemble.on_parse = lambda texts: None
    assert schedule_retry(project) == {"batches": 1, "sentences": 1}
    run_all_jobs(project)
    assert list_texts(project, State.QUEUED) == LINES


def test_retry_skips_rejected_and_overlong_sentences(project, ensemble, app):
    load_lines(project, ["We wait.", "word " * (MAX_WORDS + 1)])
    run_all_jobs(project)
    client = ApiClient(app)
    client.claim_next()
    client.submit_action("reject")
    assert get_state_counts(project)["set_aside"] == 2
    assert schedule_retry(project) == {"batches": 0, "sentences": 0}


def test_retry_keeps_sentence_that_user_flags_during_parse(project, ensemble, app):
    load_lines(project, LINES[:2])
    set_aside_waiting_passages(project, PARSER_FAILURE)
    sentence, _ = list_stored_sentences(project, state=State.SET_ASIDE)
    client, flag = ApiClient(app), {"text": "Not English.", "flag": True}
    ensemble.on_parse = lambda texts: client.send_request(
        "POST", f"/sentences/{sentence.id}/notes", json=flag
    )
    schedule_retry(project)
    run_all_jobs(project)
    assert list_reasons(project, sentence) == ["unparsable"]
    assert list_texts(project, State.QUEUED) == LINES[1:2]

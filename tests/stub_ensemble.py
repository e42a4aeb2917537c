"""A stub of the models that fails on demand, and helpers that run jobs with it."""

from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy import func, update

from tests.factories import HIGH_CONFIDENCE, VERB_ATTACHMENT, store_parses
from tests.support import list_pending_batches, list_stored_sentences, load_files, make_stub_parse, write_file
from treebank.enums import JobState
from treebank.operations.admin.status import get_project_status
from treebank.operations.jobs.dispatcher import sweep_jobs
from treebank.operations.pipeline import job_runner, parse_files
from treebank.storage.tables.core import JobRow
from treebank.trees import rule_tokenizer
from treebank.trees.sentence import Sentence

LINES = ["We wait.", "The bad one.", "It rains.", "Dogs bark.", "Cats nap."]


class WorkerKilled(BaseException):
    """Ends an attempt whose lease has expired, as after SIGKILL."""


class StubEnsemble:
    """Tokenizes by rule and attaches all words to the first. The two hooks get each batch's texts."""

    def __init__(self):
        self.segmenter = self
        self.on_segment = self.on_parse = lambda texts: None

    def segment(self, texts, split_sentences):
        self.on_segment(texts)
        return [rule_tokenizer.segment_by_rule(text, split_sentences) for text in texts]

    def parse(self, sentences, baselines=False):
        self.on_parse([sentence.text for sentence in sentences])
        trees = [rule_tokenizer.add_placeholder_tree(sentence) for sentence in sentences]
        return [make_stub_parse(tree, confidence=HIGH_CONFIDENCE) for tree in trees]

    def run_smoke_test(self):
        self.parse([Sentence.of_forms(["a"])])


def install_stub_ensemble(project, monkeypatch):
    """Give `project` an active model and one agreed sentence, and return the stub that runs as that model."""
    store_parses(project, [make_stub_parse(VERB_ATTACHMENT, confidence=HIGH_CONFIDENCE)])
    stub = StubEnsemble()
    for module in (job_runner, parse_files):
        monkeypatch.setattr(module, "load_ensemble", lambda *_: stub)
    monkeypatch.setattr("gc.collect", lambda: 0)  # slow with torch imported
    return stub


def raise_if(error, predicate):
    def check_texts(texts):
        if predicate(texts):
            raise error

    return check_texts


def kill_if(project, predicate):
    def check_texts(texts):
        if predicate(texts):
            with project.sessions.begin() as session:
                expired = func.now() - timedelta(days=1)
                session.execute(update(JobRow).filter_by(state=JobState.RUNNING).values(lease_until=expired))
            sweep_jobs(project)
            raise WorkerKilled

    return check_texts


def has_bad_text(texts):
    return any("bad" in text for text in texts)


def load_lines(project, lines=LINES, format="lines"):
    load_files(project, write_file(project.directory / "input.txt", "\n".join(lines)), format=format)


def run_all_jobs(project):
    """Attempt pending jobs until none is left. An attempt's error is recorded in its job."""
    for _ in range(100):
        if not (job_ids := list_pending_batches(project)):
            return
        with suppress(Exception, WorkerKilled):
            job_runner.run_parse_job(project, job_ids[0])
    pytest.fail("Jobs are still pending after 100 attempts.")


def list_texts(project, state):
    return [sentence.text for sentence in list_stored_sentences(project, state=state)]


def get_status(project):
    with project.sessions() as session:
        return get_project_status(session)

"""Helpers for tests of loaded text that need sentences but no trained model."""

import json

from tests.support import export_text, list_pending_batches, list_stored_sentences
from treebank.enums import TIERS, InputFormat, JobState, State
from treebank.formats import conllu
from treebank.inference.passages import SentenceResult
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.inference.persistence import read_waiting_passages, store_results
from treebank.storage.tables.core import JobRow
from treebank.trees import rule_tokenizer


def make_sentence(number):
    """Return a sentence that is long enough to be recognized without its context."""
    return f"Report number {number} reached the harbor office early."


def make_sentences(start, stop):
    return [make_sentence(number) for number in range(start, stop)]


def segment_pending(project):
    """Store each waiting passage as queued sentences, segmented by rule."""
    for job_id in list_pending_batches(project):
        with project.sessions.begin() as session:
            waiting = read_waiting_passages(session, job_id)
            segments = [
                [(0, conllu.decode(row.given_words, trees=False))]
                if row.given_words
                else rule_tokenizer.segment_by_rule(row.text, InputFormat(row.format).is_running_text)
                for row in waiting
            ]
            store_results(
                session,
                None,
                waiting,
                [[SentenceResult.from_sentence(*pair) for pair in row] for row in segments],
            )
            session.get_one(JobRow, job_id).state = JobState.DONE


def list_texts(project):
    return [row.text for row in list_stored_sentences(project, joined_at=None)]


def export_records(project, **choice):
    text = export_text(project, states=(*TIERS, State.QUEUED), output="jsonl", **choice)
    return [json.loads(line) for line in text.splitlines()]


def assert_offsets_lead_to_source(project, directory):
    for record in export_records(project):
        source = record["source"]
        rest = "\n".join((directory / source["file"]).read_text().split("\n")[source["line"] - 1 :])
        if "paragraph" in source:
            rest = json.loads(rest.partition("\n")[0])["text"].split("\n\n")[source["paragraph"]]
        text = rest[source["offset"] : source["offset"] + len(record["text"])]
        assert text.replace("\n", " ") == record["text"]


def withdraw_corpus(project, name, work=None):
    with project.sessions.begin() as session:
        return delete_corpus(session, name, work)

"""Reparsing stored sentences after a promotion, with stub parsers."""

from copy import deepcopy

import pytest
from sqlalchemy import select

from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    store_agreed_trees,
)
from tests.support import (
    change_min_precision,
    get_state_counts,
    list_pending_batches,
    list_stored_sentences,
    make_stub_parse,
    parse_pending,
)
from treebank.config import write_setting
from treebank.enums import Role
from treebank.operations.jobs.leases import JobInterrupted
from treebank.operations.pipeline import job_runner, reparse_job
from treebank.operations.pipeline.job_runner import run_parse_job
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.storage.database import write_project_state
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import ReparseBatchRow
from treebank.trees.sentence import compute_text_key

CORRECT_FROM_80_PERCENT = [(0.8, True)] * 50 + [(0.5, False)] * 50


@pytest.fixture
def plan_reparse(project, monkeypatch):
    """Return a function that schedules a reparse with a stub model.

    The stub calls `on_parse`, then returns `parse` for every sentence.
    """

    def plan(parse, on_parse=lambda: None):
        class StubEnsemble:
            def parse(self, sentences, baselines):
                on_parse()
                return [deepcopy(parse) for _ in sentences]

        monkeypatch.setattr(job_runner, "load_ensemble", lambda *_: StubEnsemble())
        with project.sessions.begin() as session:
            reparse_job.schedule_reparse_jobs(session)

    return plan


def test_reparse_accepts_new_agreement_except_for_sentences_with_annotator_activity(
    project, app, plan_reparse
):
    fill_queue(project, 7)
    annotators = [ApiClient(app, f"person{number}") for number in range(6)]
    holder, drafter, flagger, saver, skipper, latecomer = annotators
    for annotator in annotators[:5]:
        annotator.claim_next()
    drafter.post_step("attach", word=5, head=3, deprel="nmod")
    drafter.post_action("skip")
    flagger.post_action("notes", text="odd", flag=True)
    saver.submit_action("save")
    skipper.post_action("skip")
    plan_reparse(
        make_stub_parse(NOUN_ATTACHMENT),
        lambda: latecomer.open_sentence(6).post_step("attach", word=5, head=2, deprel="obl"),
    )
    parse_pending(project)
    states = [sentence.state for sentence in list_stored_sentences(project)]
    assert states == ["queued", "queued", "queued", "human", "agreed", "queued", "agreed"]
    assert [word["head"] for word in holder.open_sentence(7).view["words"]] == NOUN_ATTACHMENT.heads
    assert (holder.view["sent_id"], holder.get_status()["to_parse_again"]) == (
        list_stored_sentences(project)[6].sent_id,
        0,
    )


def test_unchanged_disagreement_adds_no_revision(project, plan_reparse):
    fill_queue(project, 1)
    plan_reparse(make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, HIGH_CONFIDENCE))
    parse_pending(project)
    assert list_stored_sentences(project)[0].revision == 1


@pytest.mark.parametrize(
    ("parse", "state"),
    [
        (make_stub_parse(VERB_ATTACHMENT, confidence=0.99), "agreed"),
        (make_stub_parse(NOUN_ATTACHMENT, confidence=0.6), "agreed"),
        (make_stub_parse(NOUN_ATTACHMENT, VERB_ATTACHMENT, 0.99), "agreed"),
        (make_stub_parse(NOUN_ATTACHMENT, confidence=0.99), "queued"),
    ],
)
def test_agreed_tree_is_requeued_only_on_confident_different_agreement(
    project, app, plan_reparse, parse, state
):
    store_agreed_trees(project, VERB_ATTACHMENT)
    for _ in range(2):  # a second promotion must not dequeue the sentence
        plan_reparse(parse)
        parse_pending(project)
    assert get_state_counts(project) == {state: 1}
    view = ApiClient(app, role=Role.REVIEWER).open_sentence(1).view
    assert [word["head"] for word in view["words"]] == VERB_ATTACHMENT.heads
    if state == "queued":
        options = [(option["head"], option["chosen_by"]) for option in view["question"]["options"]]
        assert options == [(2, ["the earlier pair"]), (3, ["the new pair"])]


def configure_selection(project, results, training_keys=()):
    """Set min_precision to 90, and the dev `results` and `training_keys` of the active model.

    The confidence estimate is the product of the arc probabilities.
    """
    with project.sessions.begin() as session:
        write_project_state(session, "min_precision", 90)
        model = get_active_model(session)
        model.calibration = {"weights": [], "results": {bucket.name: results for bucket in LENGTH_BUCKETS}}
        model.learnt = list(training_keys)


@pytest.mark.parametrize(
    ("results", "parse", "state"),
    [
        (CORRECT_FROM_80_PERCENT, make_stub_parse(VERB_ATTACHMENT, confidence=0.96), "agreed"),
        (CORRECT_FROM_80_PERCENT, make_stub_parse(VERB_ATTACHMENT, confidence=0.9), "queued"),
        (CORRECT_FROM_80_PERCENT, make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT), "queued"),
        (
            [],
            make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT),
            "agreed",
        ),  # a model without a threshold requeues no tree
    ],
)
def test_min_precision_requires_new_model_to_confirm_agreed_tree(
    project, plan_reparse, results, parse, state
):
    store_agreed_trees(project, VERB_ATTACHMENT)
    configure_selection(project, results, [compute_text_key(VERB_ATTACHMENT.text)])
    plan_reparse(parse)
    parse_pending(project)
    assert get_state_counts(project) == {state: 1}
    plan_reparse(make_stub_parse(VERB_ATTACHMENT, confidence=HIGH_CONFIDENCE))
    parse_pending(project)
    assert get_state_counts(project) == {"agreed": 1}


@pytest.mark.parametrize(
    ("training_keys", "state"), [([], "agreed"), ([compute_text_key(VERB_ATTACHMENT.text)], "queued")]
)
def test_sentence_seen_in_training_needs_higher_confidence(project, plan_reparse, training_keys, state):
    fill_queue(project, 1)
    configure_selection(project, CORRECT_FROM_80_PERCENT, training_keys)
    plan_reparse(make_stub_parse(VERB_ATTACHMENT, confidence=0.96))
    parse_pending(project)
    assert get_state_counts(project) == {state: 1}
    assert change_min_precision(project, 91) == (0, 0)


def test_reparse_budget_applies_only_beyond_queue_head(project, plan_reparse, monkeypatch):
    monkeypatch.setattr(reparse_job, "_QUEUE_HEAD_SENTENCES", 2)
    monkeypatch.setattr(reparse_job, "_BATCH_SENTENCES", 2)
    fill_queue(project, 10)
    write_setting(project.directory, "retraining.reparse_minutes", "0")
    plan_reparse(make_stub_parse(NOUN_ATTACHMENT))
    parse_pending(project)
    assert [sentence.id for sentence in list_stored_sentences(project, state="agreed")] == [1, 2, 9, 10]
    write_setting(project.directory, "retraining.reparse_minutes", "5")
    plan_reparse(make_stub_parse(NOUN_ATTACHMENT))
    parse_pending(project)
    assert get_state_counts(project) == {"agreed": 10}


def test_reparse_job_of_retired_model_is_discarded(project, plan_reparse):
    fill_queue(project)
    plan_reparse(make_stub_parse(NOUN_ATTACHMENT), lambda: plan_reparse(make_stub_parse(VERB_ATTACHMENT)))
    (outdated,) = list_pending_batches(project)
    with pytest.raises(JobInterrupted):
        run_parse_job(project, outdated)
    with project.sessions() as session:
        assert (
            session.scalars(select(ReparseBatchRow.job_id)).all()
            == list_pending_batches(project)
            != [outdated]
        )
    assert get_state_counts(project) == {"queued": 3}

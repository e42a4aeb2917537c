"""Queue order, claims, skips and document assignment."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, update

from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    store_agreed_trees,
    store_parses,
)
from tests.support import get_state_counts, make_stub_parse, make_tree
from treebank.config import write_setting
from treebank.enums import Role
from treebank.operations.annotation.assignments import assign_documents
from treebank.storage.tables.annotation import ClaimRow
from treebank.storage.tables.core import UserRow


@pytest.fixture
def annotators(app, project):
    fill_queue(project)
    return ApiClient(app, "first"), ApiClient(app, "second")


def drain_queue(annotator, **filters):
    claimed_ids = []
    while sentence_id := annotator.claim_next(**filters):
        claimed_ids.append(sentence_id)
        annotator.submit_action("save", checked_whole=True)
    return claimed_ids


def test_concurrent_annotators_get_distinct_sentences(app, project):
    fill_queue(project, size=40)
    with ThreadPoolExecutor(5) as pool:
        claimed_ids = pool.map(drain_queue, [ApiClient(app, f"user{number}") for number in range(5)])
        assert sorted(sentence_id for user_ids in claimed_ids for sentence_id in user_ids) == list(
            range(1, 41)
        )
    assert get_state_counts(project) == {"human": 40}


def test_claim_blocks_others_until_expiry(project, annotators):
    first, second = annotators
    assert [first.claim_next(), second.claim_next(), first.claim_next()] == [1, 2, 1]
    assert "Someone else is working" in second.open_sentence(1).submit_action("save", 409)["error"]
    with project.sessions.begin() as session:
        session.execute(update(ClaimRow).filter_by(user_id=first.id).values(expires_at=func.now()))
    second.open_sentence(2).submit_action("save")
    assert [second.claim_next(), first.claim_next()] == [1, 3]


def test_queue_reassigns_skipped_sentence_and_omits_flagged_sentence(app, annotators):
    first, second = annotators
    first.claim_next()
    first.post_action("skip")
    assert [first.claim_next(), second.claim_next()] == [2, 1]
    second.post_action("notes", text="Which reading?", flag=True)
    assert drain_queue(second) == [3]
    assert first.get_status()["flagged"] == 1
    ApiClient(app, "third", Role.REVIEWER).open_sentence(1).submit_action("save")
    assert first.get_status()["flagged"] == 0


@pytest.mark.parametrize(
    ("order", "expected"), [("document", [1, 2, 3]), ("quickest", [2, 3, 1]), ("useful", [3, 1, 2])]
)
def test_queue_follows_requested_order(app, project, order, expected):
    long = make_tree("go/VERB/0/root" + " on/ADV/1/advmod" * 19)
    other = long.with_tree(long.heads, [*long.deprels[:-1], "dep"])
    fish = (VERB_ATTACHMENT, NOUN_ATTACHMENT)
    store_parses(
        project,
        [
            make_stub_parse(long, other, 0.95),
            make_stub_parse(*fish, HIGH_CONFIDENCE),
            make_stub_parse(*fish, 0.88),
        ],
    )
    assert drain_queue(ApiClient(app), order=order) == expected


def test_queue_filters_by_corpus_and_serves_drafts_first(project, annotators):
    fill_queue(project, size=2)
    first, _ = annotators
    assert drain_queue(first, corpus=first.get_status()["corpora"][1]["name"]) == [4, 5]
    first.open_sentence(3).post_step("tag", word=1, column="lemma", value="we")
    assert drain_queue(first) == [3, 1, 2]


def test_assigned_documents_are_served_first_and_only_to_assignee(app, project):
    fill_queue(project, size=22)  # two documents
    first, second = ApiClient(app, "first"), ApiClient(app, "second")
    with project.sessions.begin() as session:
        assign_documents(session, 1, [2], session.get(UserRow, first.id))
    assert first.claim_next() == 21
    assert drain_queue(second) == list(range(1, 21))


def test_ud_goal_requires_full_review_of_every_sentence(project, annotators):
    first, second = annotators
    store_agreed_trees(project, VERB_ATTACHMENT)
    first.open_sentence(1).submit_action("save")
    write_setting(project.directory, "queue.goal", "ud")
    assert "whole tree" in first.open_sentence(2).submit_action("save", 422)["error"]
    assert first.get_status()["releasable_words"] == 0
    assert drain_queue(second) == [2, 3, 1, 4]
    assert first.get_status()["releasable_words"] == 20

"""Splitting, joining and restoring sentence boundaries."""

import random

import pytest

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT, ApiClient, fill_queue
from tests.support import export_text, get_state_counts, list_stored_sentences, list_validator_errors
from treebank.enums import TIERS, State
from treebank.formats import conllu

LINE = VERB_ATTACHMENT.text


@pytest.fixture
def annotator(app, project):
    fill_queue(project)
    return ApiClient(app).open_sentence(1)


def list_active_sentences(project):
    return [sentence for sentence in list_stored_sentences(project) if sentence.state != State.SET_ASIDE]


def test_split_keeps_draft_and_rejects_duplicate_request(project, annotator):
    annotator.post_step("tag", word=5, column="lemma", value="net")
    expected_version = {key: annotator.view[key] for key in ("revision", "version")}
    annotator.post_action("split", word=4, **expected_version)
    annotator.post_action("split", 409, word=2, **expected_version)
    assert [(sentence.text, sentence.start) for sentence in list_active_sentences(project)[:2]] == [
        ("We caught fish", 0),
        ("with nets", 15),
    ]
    assert annotator.open_sentence(list_active_sentences(project)[1].id).view["words"][1]["lemma"] == "net"


def test_split_and_restore_recover_ids_of_joined_sentences(project, annotator):
    before = [(sentence.id, sentence.sent_id, sentence.text) for sentence in list_active_sentences(project)]
    annotator.submit_action("join")
    annotator.submit_action("join")
    assert [sentence.text for sentence in list_active_sentences(project)] == [" ".join([LINE] * 3)]
    annotator.submit_action("split", word=11)
    annotator.submit_action("restore", number=1)
    assert [
        (sentence.id, sentence.sent_id, sentence.text) for sentence in list_active_sentences(project)
    ] == before
    assert "last sentence" in annotator.open_sentence(3).submit_action("join", 422)["error"]


def test_join_rejects_sentence_claimed_or_decided_by_another_user(app, project, annotator):
    other = ApiClient(app, "second")
    assert [annotator.claim_next(), other.claim_next()] == [1, 2]
    assert "working on" in annotator.submit_action("join", 409)["error"]
    other.submit_action("save")
    assert "decided" in annotator.submit_action("join", 409)["error"]
    assert get_state_counts(project) == {"queued": 2, "human": 1}


@pytest.mark.parametrize("seed", range(3))
def test_random_boundary_edits_preserve_text_and_offsets(project, annotator, seed):
    rng = random.Random(seed)
    for _ in range(25):
        annotator.open_sentence(rng.choice(list_active_sentences(project)).id)
        action, arguments = rng.choice(
            [
                ("join", {}),
                ("split", {"word": rng.randint(1, len(annotator.view["words"]))}),
                ("restore", {"number": rng.randint(1, annotator.view["revision"])}),
            ]
        )
        annotator.submit_action(action, (200, 204, 422), **arguments)
        assert " ".join(sentence.text for sentence in list_active_sentences(project)) == " ".join([LINE] * 3)
        assert all(
            LINE[sentence.start :].startswith(sentence.text.split()[0])
            for sentence in list_active_sentences(project)
        )
    text = export_text(project, states=(*TIERS, State.QUEUED))
    assert [form for sentence in conllu.loads(text) for form in sentence.forms] == NOUN_ATTACHMENT.forms * 3
    assert list_validator_errors(text, level=2) == []

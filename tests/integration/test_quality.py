"""Double annotation and the audit of agreed trees."""

import pytest

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT, ApiClient, fill_queue, store_agreed_trees
from tests.support import export_text, get_state_counts
from treebank.config import write_setting
from treebank.enums import Role
from treebank.formats import conllu


@pytest.fixture
def annotator_pair(app, project):
    """Return two annotators: the first saved the only sentence, and the second claimed it."""
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=1)
    first, second = ApiClient(app, "first"), ApiClient(app, "second")
    first.claim_next()
    untouched = first.view
    first.post_step("attach", word=5, head=3, deprel="nmod")
    first.post_action("notes", text="I say nmod")
    first.submit_action("save")
    assert [first.claim_next(), second.claim_next()] == [None, 1]
    assert second.view == untouched
    return first, second


def test_double_annotation_hides_first_decision(annotator_pair):
    _, second = annotator_pair
    assert second.get_history(1) == second.send_request("GET", "/sentences")["sentences"] == []
    second.submit_action("restore", 409, number=2)
    second.submit_action("split", 409, word=3)


def test_identical_annotations_need_no_adjudication(project, annotator_pair):
    _, second = annotator_pair
    second.post_step("attach", word=5, head=3, deprel="nmod")
    for _ in range(2):
        second.submit_action("save")
    status = second.get_status()
    assert (status["flagged"], status["double_annotation"][0]["identical"]) == (0, 100)
    assert (len(second.get_history(1)), second.claim_next()) == (2, None)


def test_adjudication_asks_only_about_differing_words(app, project, annotator_pair):
    _, second = annotator_pair
    second.submit_action("save")
    (agreement,) = second.get_status()["double_annotation"]
    assert agreement == {
        "people": ["first", "second"],
        "from_scratch": False,
        "sentences": 1,
        "identical": 0,
        "uas": 80,
        "las": 80,
        "upos": 100,
    }
    assert conllu.decode(export_text(project)).heads == NOUN_ATTACHMENT.heads
    reviewer = ApiClient(app, "third", Role.REVIEWER).open_sentence(1)
    assert (reviewer.view["task"], reviewer.view["doubtful"]) == ("adjudicate", [5])
    assert [option["chosen_by"] for option in reviewer.view["question"]["options"]] == [["first"], ["second"]]
    reviewer.post_step("take", name="second")
    reviewer.submit_action("save")
    assert conllu.decode(export_text(project)).heads == VERB_ATTACHMENT.heads
    assert (second.get_status()["flagged"], second.get_status()["double_annotation"]) == (0, [agreement])


def test_second_annotator_rejection_flags_sentence(project, annotator_pair):
    annotator_pair[1].submit_action("reject")
    assert (get_state_counts(project), annotator_pair[1].get_status()["flagged"]) == ({"human": 1}, 1)


def test_audit_samples_across_corpus_and_counts_only_sampled_sentences(app, project):
    fill_queue(project, size=1)
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 40)
    write_setting(project.directory, "queue.audit_share", "100")
    annotator = ApiClient(app)
    assert annotator.open_sentence(2).view["state"] == "agreed"
    annotator.submit_action("reject")
    sampled_ids = []
    for number in range(8):
        sampled_ids.append(annotator.claim_next())
        assert (
            annotator.view["state"],
            annotator.view["status"],
            annotator.get_history(sampled_ids[-1]),
        ) == (
            "queued",
            "The parsers agree",
            [],
        )
        if number == 0:
            annotator.post_step("attach", word=5, head=3, deprel="nmod")
        annotator.post_step("tag", word=1, column="lemma", value="we")
        annotator.submit_action("reject" if number == 1 else "save")
    assert max(sampled_ids) - min(sampled_ids) > 20
    (finding,) = annotator.get_status()["audit"]
    assert (finding["audited"], finding["precision"], round(finding["interval"][0])) == (8, 75, 41)

"""Second opinions: nothing that either annotator did is lost, and disputes are real."""

import pytest

from tests.factories import (
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    replace_label,
    send_back,
    store_agreed_trees,
    undo_replacement,
)
from tests.support import export_text, get_state_counts
from treebank.config import write_setting
from treebank.enums import Role
from treebank.formats import conllu
from treebank.operations.annotation.queue import find_last_decided_id
from treebank.storage.tables.core import UserRow


@pytest.fixture
def users(app, project):
    """Two annotators and a reviewer. The first annotator holds the only sentence."""
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=1)
    first = ApiClient(app, "first")
    first.claim_next()
    return first, ApiClient(app, "second"), ApiClient(app, "reviewer", Role.REVIEWER)


def get_agreement(user):
    status = user.get_status()
    return status["flagged"], status["double_annotation"][0]["identical"]


def test_replacement_between_two_opinions_is_no_disagreement(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    replace_label(project, reviewer, "fish", "deprel", "iobj")
    second.claim_next()
    second.submit_action("save")
    assert get_agreement(reviewer) == (0, 100)


def test_taking_second_tree_takes_its_tags_and_keeps_replacement(project, users):
    first, second, reviewer = users
    first.post_step("tag", word=1, column="lemma", value="us")
    first.post_step("annotate", comments=["text_de = Wir fingen Fische"])
    first.submit_action("save")
    second.claim_next()
    second.post_step("attach", word=5, head=3, deprel="nmod")
    second.post_step("tag", word=1, column="lemma", value="we")
    second.post_step("tag", word=3, column="upos", value="PROPN")
    second.submit_action("save")
    replace_label(project, reviewer, "fish", "deprel", "iobj")
    assert (reviewer.open_sentence(1).view["task"], reviewer.view["doubtful"]) == ("adjudicate", [5])
    for name, lemma in (("second", "we"), ("first", "us"), ("second", "we")):
        assert reviewer.post_step("take", name=name)["words"][0]["lemma"] == lemma
    reviewer.submit_action("save")
    tree = conllu.decode(export_text(project))
    assert (tree.words[0].lemma, tree.words[2].upos, tree.deprels[2:]) == (
        "we",
        "PROPN",
        ["iobj", "case", "nmod"],
    )
    assert tree.get_comment("text_de") == "Wir fingen Fische"
    assert (reviewer.open_sentence(1).view["dispute"], get_agreement(reviewer)) == (None, (0, 0))


def test_sentence_comments_of_second_annotator_are_exported(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.post_step("annotate", comments=["text_de = Wir fingen Fische"])
    second.submit_action("save")
    assert (
        conllu.decode(export_text(project, annotator="first")).get_comment("text_de") == "Wir fingen Fische"
    )
    assert get_agreement(reviewer) == (0, 100)


def test_conflicting_sentence_comments_go_to_reviewer(users):
    first, second, reviewer = users
    for annotator, translation in ((first, "Fische"), (second, "Fisch")):
        annotator.claim_next()
        annotator.post_step("annotate", comments=[f"text_de = {translation}"])
        annotator.submit_action("save")
    sides = reviewer.open_sentence(1).view["dispute"]
    assert [side["comments"] for side in sides] == [["text_de = Fische"], ["text_de = Fisch"]]


def test_either_annotator_amends_until_reviewer_has_decided(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.post_step("tag", word=1, column="lemma", value="wee")
    second.submit_action("save")
    assert get_agreement(reviewer) == (1, 0)
    with project.sessions() as session:
        assert find_last_decided_id(session, session.get(UserRow, second.id)) == 1
    assert second.open_sentence(1).view["words"][0]["lemma"] == "wee"
    second.post_step("tag", word=1, column="lemma", value="we")
    second.submit_action("save")
    assert (get_agreement(reviewer), conllu.decode(export_text(project)).words[0].lemma) == ((1, 0), "_")
    first.open_sentence(1).post_step("tag", word=1, column="lemma", value="we")
    first.submit_action("save")
    assert get_agreement(reviewer) == (0, 100)
    reviewer.open_sentence(1).submit_action("save")
    assert "Someone else has decided" in second.open_sentence(1).view["locked"]


def test_reviewer_sees_both_sides_of_rejection(users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.submit_action("reject", reason="not English")
    sides = [
        (side["annotator"], side["is_rejected"], side["reason"])
        for side in reviewer.open_sentence(1).view["dispute"]
    ]
    assert sides == [("first", False, None), ("second", True, "not English")]


def test_reviewer_sees_and_takes_other_words(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.post_step("merge", word=4)
    second.submit_action("save")
    assert [len(side["forms"]) for side in reviewer.open_sentence(1).view["dispute"]] == [5, 4]
    reviewer.post_step("take", name="second")
    reviewer.submit_action("save")
    assert conllu.decode(export_text(project)).forms[-1] == "with nets"


def test_first_rejection_is_hidden_from_whoever_may_give_second_opinion(project, users):
    first, second, _ = users
    first.submit_action("reject", reason="spam")
    assert (len(first.get_status()["set_aside"]), second.get_status()["set_aside"]) == (1, [])
    second.claim_next()
    second.submit_action("reject", reason="advertising")
    assert (len(second.get_status()["set_aside"]), get_state_counts(project)) == (1, {"set_aside": 1})


def test_pace_counts_second_opinions(app, project):
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=3)
    for annotator in (ApiClient(app, "first"), ApiClient(app, "second")):
        while annotator.claim_next():
            annotator.submit_action("save")
    pace = [(row["name"], row["timed_decisions"]) for row in annotator.get_status()["pace"]]
    assert pace == [("first", 2), ("second", 2)]


def test_dispute_resumes_after_split_and_join(users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.post_step("tag", word=1, column="lemma", value="we")
    second.submit_action("save")
    assert reviewer.open_sentence(1).submit_action("split", word=4)["dispute"] is None
    assert [side["annotator"] for side in reviewer.submit_action("join")["dispute"]] == ["first", "second"]
    assert second.open_sentence(1).view["locked"] is None


def test_older_draft_becomes_the_second_opinion_after_a_state_change(app, project):
    write_setting(project.directory, "queue.double_share", "100")
    store_agreed_trees(project, VERB_ATTACHMENT)
    first, second = ApiClient(app, "first"), ApiClient(app, "second")
    second.open_sentence(1).post_step("tag", word=1, column="lemma", value="we")
    send_back(project, ApiClient(app, "lead", Role.ADMIN))
    first.open_sentence(1).submit_action("save")
    assert (second.claim_next(), second.view["locked"], second.view["words"][0]["lemma"]) == (1, None, "we")
    second.submit_action("save")
    assert get_agreement(first) == (1, 0)


def test_second_annotator_can_fully_review_the_decided_tree(project, users):
    first, second, _ = users
    first.submit_action("save")
    second.claim_next()
    second.submit_action("save")
    write_setting(project.directory, "queue.goal", "ud")
    assert second.claim_next() == 1
    second.submit_action("save", checked_whole=True)
    assert (second.get_status()["releasable_words"], second.claim_next()) == (5, None)


def test_undone_replacement_leaves_the_second_opinion_unchanged(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    second.post_step("attach", word=3, deprel="iobj")
    second.submit_action("save")
    undo_replacement(project, reviewer, replace_label(project, reviewer, "fish", "deprel", "iobj"))
    sides = reviewer.open_sentence(1).view["dispute"]
    assert [conllu.decode(side["conllu"]).deprels[2] for side in sides] == ["obj", "iobj"]


def test_amended_comment_of_the_second_annotator_is_no_dispute(project, users):
    first, second, reviewer = users
    first.submit_action("save")
    second.claim_next()
    for text in ("note = x", "note = y"):
        second.open_sentence(1).post_step("annotate", comments=[text])
        second.submit_action("save")
    assert (conllu.decode(export_text(project)).user_comments, get_agreement(reviewer)) == (
        ["# note = y"],
        (0, 100),
    )

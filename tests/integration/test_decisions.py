"""Drafts, saving and history: no edit is lost or stored twice."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from tests.factories import NOUN_ATTACHMENT, ApiClient, fill_queue
from tests.support import (
    CASES,
    export_text,
    get_state_counts,
    import_files,
    list_stored_sentences,
    list_validator_errors,
    write_file,
)
from treebank.enums import DataSplit, Role
from treebank.formats import conllu
from treebank.operations.training.datasets import filter_scorable, load_gold_split


@pytest.fixture
def annotator(app, project):
    fill_queue(project)
    return ApiClient(app).open_sentence(1)


@pytest.fixture
def reviewer(app):
    return ApiClient(app, "reviewer", Role.REVIEWER)


def test_provenance_distinguishes_answers_from_full_review(project, annotator):
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    annotator.open_sentence(2).submit_action("save", checked_whole=True)
    answered, checked = conllu.loads(export_text(project))
    assert answered.heads == NOUN_ATTACHMENT.heads
    assert (answered.get_comment("checked"), checked.get_comment("checked")) == ("questions", "whole")
    assert filter_scorable([answered, checked]) == [checked]
    annotator.open_sentence(2).post_step("tag", word=1, column="lemma", value="we")
    annotator.submit_action("save")
    assert annotator.get_history(2)[-1]["checked_whole"]


def test_step_and_save_are_idempotent(annotator):
    for _ in range(2):
        annotator.post_step("merge", word=4, id="once")
    assert len(annotator.view["words"]) == 4
    annotator.post_step("undo")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: copy(annotator).submit_action("save"), range(4)))
    assert [revision["state"] for revision in annotator.get_history(1)] == ["queued", "human"]


def test_two_tabs_share_draft_and_stale_save_is_rejected(project, annotator):
    tab = copy(annotator)
    annotator.post_step("tag", word=1, column="lemma", value="we")
    tab.post_step("tag", word=2, column="lemma", value="catch")
    assert "another tab" in annotator.submit_action("save", 409)["error"]
    tab.submit_action("save")
    annotator.post_step("tag", word=3, column="lemma", value="fish")
    annotator.submit_action("save")
    assert [word.lemma for word in conllu.decode(export_text(project)).words[:3]] == ["we", "catch", "fish"]


def test_step_rejects_word_changed_in_another_tab(annotator):
    annotator.post_step("merge", word=1)
    assert (
        "changed"
        in annotator.post_step("tag", 422, word=2, form="caught", column="lemma", value="catch")["error"]
    )


def test_save_rejects_stale_revision_and_keeps_draft(annotator, reviewer):
    reviewer.open_sentence(1)
    annotator.submit_action("save")
    reviewer.post_step("tag", word=1, column="lemma", value="we")
    assert reviewer.view["is_stale"]
    reviewer.submit_action("save", 409)
    assert reviewer.open_sentence(1).view["words"][0]["lemma"] == "we"
    reviewer.submit_action("save", overwrite=True)
    assert [revision["author"] for revision in annotator.get_history(1)] == [None, "first", "reviewer"]


def test_changing_decision_of_another_user_requires_reviewer(app, annotator, reviewer):
    annotator.submit_action("reject", reason="spam")
    assert "A reviewer can" in ApiClient(app, "second").open_sentence(1).submit_action("save", 409)["error"]
    reviewer.open_sentence(1).submit_action("save")
    assert [(revision["state"], revision["detail"]) for revision in annotator.get_history(1)][1] == (
        "set_aside",
        "spam",
    )


def test_save_rejects_invalid_ud_and_flags_guideline_violation(project, annotator):
    annotator.post_step("attach", word=3, deprel="object")
    assert not annotator.submit_action("save", 422, despite_faults=True)["may_override"]
    annotator.post_step("attach", word=3, deprel="nsubj")
    assert [(f["word"], f["test"]) for f in annotator.submit_action("save", 422)["faults"]] == [
        (2, "too-many-subjects")
    ]
    assert get_state_counts(project) == {"queued": 3}
    annotator.submit_action("save", despite_faults=True)
    assert (get_state_counts(project)["human"], annotator.get_status()["flagged"]) == (1, 1)


@pytest.mark.parametrize(
    "step",
    [
        {"do": "attach", "word": 9, "head": 1},
        {"do": "attach", "word": 1, "head": 1},
        {"do": "attach", "word": 1, "head": 9},
        {"do": "attach", "word": 1, "deprel": "a b"},
        {"do": "tag", "word": 1, "column": "lemma", "value": "a\tb"},
        {"do": "tag", "word": 1, "column": "misc", "value": "a\n2"},
        {"do": "tag", "word": 1, "column": "form", "value": "x"},
        {"do": "annotate", "comments": ["sent_id = mine"]},
        {"do": "split", "word": 1, "forms": ["W", "x"]},
        {"do": "merge", "word": 5},
        {"do": "adopt", "conllu": "1\tx\t_\t_\t_\t_\t0\troot\t_\t_\n\n"},
        {"do": "take", "name": "nobody"},
        {"do": "take_parse"},
        {"do": "reuse"},
    ],
)
def test_invalid_step_is_rejected_and_changes_nothing(annotator, step):
    assert annotator.post_step(expected_status=422, **step)["error"]
    assert annotator.open_sentence(1).view["version"] == 0


def test_saved_tree_is_reusable_and_listed_as_similar_annotation(project, annotator):
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    annotator.open_sentence(2).post_step("reuse")
    assert conllu.decode(annotator.view["conllu"]).heads == NOUN_ATTACHMENT.heads
    assert conllu.decode(annotator.view["conllu"]).get_comment("sent_id") == annotator.view["sent_id"]
    (entry,) = annotator.send_request("GET", "/sentences/2/precedents?form=NETS&head=caught&head=fish")[
        "precedents"
    ]
    assert (entry["deprel"], entry["head"], entry["sentence_id"]) == ("nmod", "fish", 1)


def test_restore_accepts_any_revision_and_requeues_parser_tree(project, annotator):
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    saved = export_text(project)
    for _ in range(2):
        annotator.open_sentence(1).submit_action("restore", number=1)
    assert (get_state_counts(project), len(annotator.get_history(1))) == ({"queued": 3}, 3)
    assert annotator.open_sentence(1).view["question"]["word"] == 5
    annotator.submit_action("restore", number=2)
    assert export_text(project) == saved


def test_gold_correction_keeps_split_and_is_revertible(app, project, reviewer):
    path = CASES / "conllu" / "comments.conllu"
    import_files(project, path, split=DataSplit.DEV)
    assert "reviewer" in ApiClient(app).open_sentence(1).view["locked"]
    reviewer.open_sentence(1).submit_action("save")
    assert get_state_counts(project) == {"gold": 2}
    reviewer.post_step("tag", word=1, column="lemma", value="mended")
    reviewer.submit_action("save")
    with project.sessions() as session:
        assert filter_scorable(load_gold_split(session, DataSplit.DEV))[0].words[0].lemma == "mended"
    assert export_text(project).count("# newdoc") == path.read_text("utf-8").count("# newdoc")
    reviewer.open_sentence(1).submit_action("restore", number=1)
    assert export_text(project) == path.read_text("utf-8")


def test_enhanced_graph_follows_changed_arc(project, reviewer, tmp_path):
    sentence = conllu.decode(conllu.encode(NOUN_ATTACHMENT))
    sentence.comments = ["# sent_id = one", f"# text = {sentence.text}"]
    for word in sentence.words:
        word.deps = f"{word.head}:{word.deprel}"
    import_files(project, write_file(tmp_path / "enhanced.conllu", conllu.encode(sentence)))
    reviewer.open_sentence(list_stored_sentences(project)[0].id).post_step(
        "attach", word=5, head=2, deprel="obl"
    )
    assert "enhanced" in reviewer.post_step("merge", 422, word=1)["error"]
    reviewer.submit_action("save")
    assert conllu.decode(export_text(project)).words[4].deps == "2:obl"
    assert list_validator_errors(export_text(project), 3) == []

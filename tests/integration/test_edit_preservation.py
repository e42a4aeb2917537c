"""The editor's server side never discards an edit without saying so."""

from copy import copy, deepcopy

import pytest

from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    mock_parsers,
    send_back,
    store_agreed_trees,
)
from tests.support import (
    export_text,
    get_state_counts,
    load_files,
    make_stub_parse,
    parse_pending,
    write_file,
)
from treebank.annotation.draft import Draft
from treebank.enums import Role, TaskQueue
from treebank.formats.ud_validation import STRUCTURE_ONLY, UD_GUIDELINES
from treebank.operations.annotation import reparse_requests
from treebank.operations.revisions.validation import infer_validity_level


@pytest.fixture
def annotator(app, project):
    fill_queue(project)
    return ApiClient(app).open_sentence(1)


@pytest.fixture
def parse_again(project, monkeypatch):
    """Parses a draft's words into a chain in which each word heads the next, and takes the result."""

    def make_chain(sentence):
        chain = sentence.with_tree(range(len(sentence.words)), ["root"] + ["dep"] * (len(sentence.words) - 1))
        for word in chain.words:
            word.lemma, word.upos, word.feats = "parsed", "X", "Foreign=Yes"
        return make_stub_parse(chain, confidence=HIGH_CONFIDENCE)

    def parse_and_take(annotator):
        annotator.send_request("POST", f"/sentences/{annotator.view['id']}/parse")
        with mock_parsers(make_chain):
            parse_pending(project)
        return annotator.post_step("take_parse")["words"]

    monkeypatch.setattr(reparse_requests, "count_live_workers", lambda _: {TaskQueue.PARSING: 1})
    monkeypatch.setattr("treebank.web.api.sentence_routes.dispatch_jobs", lambda _: None)
    return parse_and_take


def test_features_and_comments_from_two_tabs_are_merged(annotator):
    annotator.post_step("tag", word=5, column="feats", value="Case=Acc|Person=3", previous="_")
    annotator.post_step("annotate", comments=["old"], previous=[])
    tab = copy(annotator)
    annotator.post_step(
        "tag", word=5, column="feats", value="Case=Acc|Number=Plur|Person=3", previous="Case=Acc|Person=3"
    )
    annotator.post_step("annotate", comments=["old", "first tab"], previous=["old"])
    tab.post_step("tag", word=5, column="feats", value="Case=Dat|Gender=Neut", previous="Case=Acc|Person=3")
    tab.post_step("annotate", comments=["second tab"], previous=["old"])
    assert tab.view["words"][4]["feats"] == "Case=Dat|Gender=Neut|Number=Plur"
    assert tab.view["comments"] == ["first tab", "second tab"]


def test_head_chosen_among_outdated_words_is_rejected(annotator):
    tokenization = annotator.view["tokenization"]
    annotator.post_step("split", word=2, forms=["ca", "ught"], tokenization=tokenization)
    error = annotator.post_step("attach", 422, word=1, form="We", head=3, tokenization=tokenization)["error"]
    assert "words have changed" in error


def test_manual_arc_survives_token_edit_sentence_split_and_parsing_again(annotator, parse_again):
    annotator.post_step("attach", word=3, head=1, deprel="appos")
    annotator.post_step("split", word=2, forms=["ca", "ught"])
    annotator.post_step("tag", word=3, column="upos", value="VERB")
    annotator.submit_action("split", word=5)
    words = parse_again(annotator)
    assert [(word["head"], word["deprel"]) for word in words] == [
        (0, "root"),
        (1, "dep"),
        (2, "dep"),
        (1, "appos"),
    ]
    assert [(word["upos"], word["feats"]) for word in words[1:3]] == [("X", "Foreign=Yes"), ("VERB", "_")]
    assert annotator.view["answered"] == [4]


def test_token_edit_without_change_keeps_lemma_and_questions(annotator):
    annotator.post_step("tag", word=3, column="lemma", value="fish")
    annotator.post_step("split", word=3, forms=["fish"])
    assert (annotator.view["words"][2]["lemma"], annotator.view["question"]["word"]) == ("fish", 5)


def test_new_upos_keeps_features_that_were_just_typed(annotator):
    annotator.post_step("tag", word=3, column="feats", value="Number=Plur")
    assert (
        annotator.post_step("tag", word=3, column="upos", value="PROPN")["words"][2]["feats"] == "Number=Plur"
    )


@pytest.mark.parametrize("state", ["human", "agreed"])
def test_settled_sentence_is_joined_only_on_confirmation_and_splits_back_unchanged(app, project, state):
    store_agreed_trees(project, VERB_ATTACHMENT, VERB_ATTACHMENT)
    annotator = ApiClient(app).open_sentence(2)
    if state == "human":
        annotator.post_step("attach", word=5, head=3, deprel="nmod")
        annotator.post_step("annotate", comments=["text_de = Fische"])
        annotator.submit_action("save")
    before = export_text(project)
    assert annotator.open_sentence(1).view["next_sentence"]["is_settled"]
    assert f"is settled ({state})" in annotator.submit_action("join", 409)["error"]
    annotator.submit_action("join", include_settled=True)
    assert get_state_counts(project) == {"queued": 1, "set_aside": 1}
    annotator.submit_action("split", word=6)
    assert export_text(project) == before


def test_splitting_back_after_parsing_again_restores_human_tree(project, annotator, parse_again):
    annotator.open_sentence(2).post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    before = export_text(project)
    annotator.open_sentence(1).submit_action("join", include_settled=True)
    parse_again(annotator)
    annotator.submit_action("split", word=6)
    assert export_text(project) == before
    assert [word["head"] for word in annotator.open_sentence(2).view["words"]] == NOUN_ATTACHMENT.heads


def test_restore_discards_only_draft_without_edits(annotator, parse_again):
    annotator.submit_action("split", word=4)
    parse_again(annotator)
    annotator.post_step("tag", word=1, column="lemma", value="we")
    assert "draft" in annotator.submit_action("restore", 409, number=1)["error"]
    annotator.post_step("undo")
    annotator.submit_action("restore", number=1)
    assert (len(annotator.open_sentence(1).view["words"]), annotator.view["version"]) == (5, 0)


def test_step_is_applied_once_however_long_draft_is(annotator, monkeypatch):
    for number in range(12):
        annotator.post_step("tag", word=1, column="lemma", value=f"lemma{number}")
    applied_steps, take = [], Draft.apply_step
    monkeypatch.setattr(
        Draft, "apply_step", lambda draft, step: applied_steps.append(step.do) or take(draft, step)
    )
    annotator.post_step("tag", word=2, column="lemma", value="catch")
    for _ in range(2):
        annotator.post_step("undo")
    assert applied_steps == ["tag", "undo", "undo"]
    assert [word["lemma"] for word in annotator.view["words"][:2]] == ["lemma10", "_"]


@pytest.mark.parametrize(("upos", "deprel"), [("VREB", "nsubj"), ("VERB", "nsbuj"), ("_", "nsubj")])
def test_misspelled_label_is_rejected_without_seed(app, project, tmp_path, upos, deprel):
    load_files(project, write_file(tmp_path / "text.txt", "Dogs bark"))
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.post_step("attach", word=2, head=0)
    annotator.post_step("attach", word=1, head=2, deprel=deprel)
    annotator.post_step("tag", word=1, column="upos", value="NOUN")
    annotator.post_step("tag", word=2, column="upos", value=upos)
    assert not annotator.submit_action("save", 422, despite_faults=True)["may_override"]
    assert get_state_counts(project) == {"queued": 1}


def test_validity_level_without_seed_ignores_minority_of_other_labels():
    misspelled = deepcopy(VERB_ATTACHMENT)
    misspelled.words[0].deprel = "nsbuj"
    assert infer_validity_level([], [VERB_ATTACHMENT, misspelled]) == UD_GUIDELINES
    assert infer_validity_level([], [VERB_ATTACHMENT, misspelled, misspelled]) == STRUCTURE_ONLY


def test_join_keeps_a_root_that_was_corrected_after_the_split(project, annotator):
    annotator.submit_action("split", word=4)
    annotator.open_sentence(4).post_step("attach", word=1, head=0)
    annotator.post_step("attach", word=2, head=1, deprel="dep")
    annotator.submit_action("save")
    words = annotator.open_sentence(1).submit_action("join", include_settled=True)["words"]
    assert [word["head"] for word in words[3:]] == [2, 4]


def test_split_and_join_do_not_bypass_send_back(app, project):
    store_agreed_trees(project, VERB_ATTACHMENT)
    admin = ApiClient(app, "lead", Role.ADMIN).open_sentence(1)
    admin.submit_action("split", word=4)
    send_back(project, admin)
    admin.submit_action("join")
    assert get_state_counts(project) == {"queued": 1, "set_aside": 1}


def test_open_flag_follows_its_text_through_join_and_split(app, annotator):
    ApiClient(app, "second").open_sentence(2).post_action("notes", text="Is this English?", flag=True)
    annotator.submit_action("join")
    annotator.submit_action("split", word=8)
    for sentence_id in (1, 4):
        annotator.open_sentence(sentence_id).submit_action("save", checked_whole=True, despite_faults=True)
    assert annotator.get_status()["releasable_words"] == 0

"""Reviewing arcs, tags and lemmas together, and the effect of a decision on the next sentence."""

import pytest
from sqlalchemy import select

from tests.factories import HIGH_CONFIDENCE, ApiClient, make_tagged_parse, store_parses
from tests.support import make_stub_parse, make_tree, run_cli, run_cli_json
from treebank.config import write_setting
from treebank.enums import Role
from treebank.storage.tables.review import CellDecisionRow


def list_items(annotator):
    return [(item["word"], item["column"]) for item in annotator.view["review"]]


def get_tags(annotator, word_id):
    word = annotator.view["words"][word_id - 1]
    return word["lemma"], word["upos"], word["xpos"], word["feats"]


@pytest.fixture
def annotator(project, app):
    store_parses(project, [make_tagged_parse() for _ in range(4)])
    client = ApiClient(app)
    client.claim_next()
    return client


def test_view_lists_all_uncertain_cells_with_current_value_first(annotator):
    assert list_items(annotator) == [(2, "upos"), (3, "arc"), (3, "lemma")]
    upos, arc, lemma = (item["options"] for item in annotator.view["review"])
    assert [option["value"] for option in (*upos, *lemma)] == ["VERB", "NOUN", "bank", "banks"]
    assert [option["deprel"] for option in arc] == ["obj", "iobj"]
    assert annotator.view["question"]["options"] == arc


def test_columns_setting_limits_review(project, annotator):
    write_setting(project.directory, "queue.columns", "lemma")
    assert list_items(annotator.open_sentence(1)) == [(3, "arc"), (3, "lemma")]


def test_changed_upos_predicts_other_columns(annotator):
    annotator.post_step("tag", word=2, column="upos", value="NOUN")
    assert get_tags(annotator, 2) == ("saw", "NOUN", "NN", "Number=Sing")
    annotator.post_step("undo")
    assert get_tags(annotator, 2) == ("see", "VERB", "_", "Tense=Past")


def test_history_separates_set_cells_from_confirmed_cells(annotator):
    annotator.post_step("tag", word=3, column="lemma", value="banks")
    assert "names a cell" in annotator.submit_action("save", 422, confirmed=[[4, "arc"]])["error"]
    annotator.submit_action("save", confirmed=list_items(annotator))
    revision = annotator.get_history(1)[-1]
    assert revision["set_cells"] == [[3, "lemma"]]
    assert revision["confirmed_cells"] == [[2, "upos"], [3, "arc"]]
    assert "left open" not in revision["detail"]


def test_save_without_confirmed_cells_confirms_nothing(annotator):
    annotator.submit_action("save")
    revision = annotator.get_history(1)[-1]
    assert (revision["confirmed_cells"], revision["detail"]) == ([], "questions left open: 3")


def test_confirm_phrase_covers_only_subtree(annotator):
    annotator.post_step("confirm_phrase", word=3)
    assert list_items(annotator) == [(2, "upos")]


def test_corrections_are_preferred_in_next_sentence(annotator):
    annotator.post_step("tag", word=3, column="lemma", value="Bank")
    annotator.post_step("tag", word=2, column="upos", value="NOUN")
    annotator.post_step("attach", word=3, deprel="nmod")
    annotator.submit_action("save", despite_faults=True)
    assert annotator.claim_next() == 2
    assert (get_tags(annotator, 2)[1], get_tags(annotator, 3)[0]) == ("NOUN", "Bank")
    assert annotator.view["words"][2]["deprel"] == "nmod"
    assert annotator.view["status"] == "Follows earlier corrections: saw, banks"
    assert {(2, "upos"), (3, "arc")} <= set(list_items(annotator))
    revision = annotator.get_history(2)[-1]
    assert (revision["state"], revision["author"], revision["set_cells"]) == ("queued", None, [])
    assert annotator.claim_next() == 2
    assert len(annotator.get_history(2)) == 2


def test_emptied_lemma_is_not_preferred(annotator):
    annotator.post_step("tag", word=3, column="lemma", value="")
    annotator.submit_action("save")
    annotator.claim_next()
    assert get_tags(annotator, 3)[0] == "bank"


def test_latest_decision_overrides_earlier_correction(annotator):
    for lemma in ("Bank", "bank"):
        annotator.post_step("tag", word=3, column="lemma", value=lemma)
        annotator.submit_action("save")
        annotator.claim_next()
        assert get_tags(annotator, 3)[0] == lemma


def test_open_sentence_keeps_tree_when_another_annotator_decides(app, annotator):
    other = ApiClient(app, "second")
    other.claim_next()
    other.post_step("tag", word=3, column="lemma", value="Bank")
    other.submit_action("save")
    annotator.submit_action("save", confirmed=list_items(annotator))
    assert get_tags(annotator.open_sentence(1), 3)[0] == "bank"


def test_restoring_parse_retracts_decisions(project, annotator):
    annotator.post_step("tag", word=3, column="lemma", value="Bank")
    annotator.submit_action("save")
    annotator.open_sentence(1).submit_action("restore", number=1)
    with project.sessions() as session:
        assert not session.scalars(select(CellDecisionRow)).all()


def test_relation_is_preferred_for_same_head_and_marker(project, app):
    def make_parse(noun, verb="rely"):
        tree = make_tree(f"We/PRON/2/nsubj {verb}/VERB/0/root on/ADP/4/case {noun}/NOUN/2/obl")
        return make_stub_parse(tree, tree.with_tree(tree.heads, ["obj", *tree.deprels[1:]]), HIGH_CONFIDENCE)

    store_parses(project, [make_parse("luck"), make_parse("maps"), make_parse("chairs", "sit")])
    annotator, relations = ApiClient(app), []
    annotator.claim_next()
    annotator.post_step("attach", word=4, deprel="obl:unmarked")
    for _ in range(2):
        annotator.submit_action("save")
        annotator.claim_next()
        relations.append(annotator.view["words"][3]["deprel"])
    assert relations == ["obl:unmarked", "obl"]


def test_both_annotators_start_sampled_sentence_from_scratch(project, app):
    for key in ("queue.double_share", "queue.scratch_share"):
        write_setting(project.directory, key, "100")
    store_parses(project, [make_tagged_parse()])
    for name, relation in (("first", "obj"), ("second", "iobj")):
        annotator = ApiClient(app, name)
        assert annotator.claim_next() == 1
        assert {get_tags(annotator, word_id) for word_id in (1, 2, 3)} == {("_",) * 4}
        assert not (annotator.view["rivals"] or annotator.view["review"] or annotator.get_history(1))
        assert "from scratch" in annotator.post_step("reuse", 422)["error"]
        for word, head, deprel, upos in (
            (2, 0, "root", "VERB"),
            (1, 2, "nsubj", "PRON"),
            (3, 2, relation, "NOUN"),
        ):
            annotator.post_step("attach", word=word, head=head, deprel=deprel)
            annotator.post_step("tag", word=word, column="upos", value=upos)
        assert get_tags(annotator, 3) == ("_", "NOUN", "_", "_")
        annotator.submit_action("save")
    revision = annotator.get_history(1)[-1]
    assert get_tags(annotator.open_sentence(1), 3) == ("bank", "NOUN", "_", "Number=Plur")
    assert not revision["checked_whole"]
    assert [3, "lemma"] not in revision["set_cells"]
    (agreement,) = ApiClient(app, "lead", Role.ADMIN).get_status()["double_annotation"]
    assert (agreement["from_scratch"], agreement["uas"], round(agreement["las"])) == (True, 100, 67)


def test_accuracy_setting_selects_threshold_from_dev(trained_project):
    def get_current_effort():
        (model,) = run_cli_json(trained_project.directory, "status")["models"]
        return next(row for row in model["effort_table"] if row["is_current"])["columns"]["arc"]

    strict = get_current_effort()
    write_setting(trained_project.directory, "queue.accuracy", "85")
    lenient = get_current_effort()
    assert lenient["min_risk"] > strict["min_risk"]
    assert lenient["words_read"] < strict["words_read"]
    assert 85 <= lenient["accuracy"] < strict["accuracy"]
    write_setting(trained_project.directory, "queue.min_risk", "5")
    assert get_current_effort()["min_risk"] == 5
    assert "no effect" in run_cli(trained_project.directory, "config", "queue.accuracy", "98").stderr

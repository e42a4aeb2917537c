"""Bulk replacements, audits, restoring and assignments in combination."""

from copy import deepcopy
from itertools import permutations

import pytest

from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    promote_model,
    replace_label,
    send_back,
    store_agreed_trees,
    undo_replacement,
)
from tests.support import ROOT, export_text, get_state_counts, import_files, make_stub_parse, write_file
from treebank.config import write_setting
from treebank.enums import TIERS, GoldUsage, Role, State
from treebank.formats import conllu
from treebank.operations.annotation.assignments import assign_documents
from treebank.storage.tables.core import UserRow


@pytest.fixture
def admin(app):
    return ApiClient(app, "lead", Role.ADMIN)


def export_first_tree(project):
    return conllu.loads(export_text(project, states=(*TIERS, State.QUEUED)))[0]


def assign_corpus(project, annotator):
    with project.sessions.begin() as session:
        assign_documents(session, 1, None, session.get(UserRow, annotator.id))


def test_only_one_module_inserts_revisions():
    sources = {path.name: path.read_text("utf-8") for path in (ROOT / "treebank").rglob("*.py")}
    patterns = ("copy_rows(session, Revision", "insert(Revision", " Revision(sentence_id", "INTO revisions")
    assert [name for name, text in sources.items() if any(part in text for part in patterns)] == ["writer.py"]


def test_replaced_label_survives_send_back_and_answer_about_another_word(app, project, admin):
    store_agreed_trees(project, VERB_ATTACHMENT)
    replace_label(project, admin, "fish", "deprel", "iobj")
    assert send_back(project, admin) == 1
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    assert export_first_tree(project).deprels == ["nsubj", "root", "iobj", "case", "nmod"]


@pytest.mark.parametrize(("new_tree", "state"), [(VERB_ATTACHMENT, "agreed"), (NOUN_ATTACHMENT, "queued")])
def test_replaced_cells_survive_promotion_and_can_still_be_undone(project, admin, new_tree, state):
    store_agreed_trees(project, VERB_ATTACHMENT)
    replacement_id = replace_label(project, admin, "nets", "deprel", "obl:agent")
    replace_label(project, admin, "nets", "lemma", "net")
    promote_model(project, lambda _: make_stub_parse(deepcopy(new_tree), confidence=HIGH_CONFIDENCE))
    word = export_first_tree(project).words[4]
    assert (get_state_counts(project), word.head, word.deprel, word.lemma) == (
        {state: 1},
        2,
        "obl:agent",
        "net",
    )
    assert undo_replacement(project, admin, replacement_id) == (1, 0)
    word = export_first_tree(project).words[4]
    assert (get_state_counts(project), word.deprel, word.lemma) == ({state: 1}, "obl", "net")


def test_replacements_are_undone_in_any_order(app, project, admin, tmp_path):
    store_agreed_trees(project, VERB_ATTACHMENT, VERB_ATTACHMENT)
    ApiClient(app).open_sentence(2).submit_action("save")
    gold = "# sent_id = gold\n# text = nets\n1\tnets\tnets\tNOUN\t_\tNumber=Sing|Case=Nom\t0\troot\t_\t_\n\n"
    import_files(project, write_file(tmp_path / "gold.conllu", gold))
    before = export_text(project)
    changes = [("lemma", "net"), ("Number", "Plur"), ("lemma", "web")]
    for order in permutations(range(3)):
        ids = [replace_label(project, admin, "nets", key, value) for key, value in changes]
        active = [0, 1, 2]
        for index in order[:-1]:
            assert undo_replacement(project, admin, ids[index]) == (3, 0)
            active.remove(index)
            word = export_first_tree(project).words[4]
            assert word.lemma == ("web" if 2 in active else "net" if 0 in active else "_")
            assert word.feats == ("Number=Plur" if 1 in active else "_")
        undo_replacement(project, admin, ids[order[-1]])
        assert export_text(project) == before


def test_replacement_keeps_annotator_of_tree(app, project, admin):
    fill_queue(project, size=1)
    annotator = ApiClient(app).open_sentence(1)
    annotator.submit_action("save")
    replace_label(project, admin, "nets", "lemma", "net")
    assert conllu.decode(export_text(project, annotator="first")).words[4].lemma == "net"
    assert export_text(project, annotator="lead") == ""
    assert annotator.open_sentence(1).view["locked"] is None
    assert [revision["author"] for revision in admin.get_history(1)] == [None, "first", "lead"]


def test_draft_takes_up_replacement_that_is_made_meanwhile(app, project, admin):
    store_agreed_trees(project, VERB_ATTACHMENT)
    annotator = ApiClient(app).open_sentence(1)
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    replace_label(project, admin, "fish", "deprel", "iobj")
    assert "changed after you opened it" in annotator.submit_action("save", 409)["error"]
    annotator.open_sentence(1).submit_action("save")
    assert export_first_tree(project).deprels == ["nsubj", "root", "iobj", "case", "nmod"]


def test_audit_follows_later_corrections_but_not_replacements(app, project, admin):
    store_agreed_trees(project, VERB_ATTACHMENT)
    fill_queue(project, size=1)
    write_setting(project.directory, "queue.audit_share", "100")
    annotator = ApiClient(app)
    assert annotator.claim_next() == 1
    annotator.submit_action("save")
    replace_label(project, admin, "fish", "deprel", "iobj")
    annotator.open_sentence(1).post_step("tag", word=1, column="lemma", value="we")
    annotator.submit_action("save")
    assert admin.get_status()["audit"][0]["precision"] == 100
    annotator.open_sentence(1).post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    assert (admin.get_status()["audit"][0]["precision"], admin.get_status()["audit"][0]["audited"]) == (0, 1)


def test_restored_invalid_tree_is_flagged_again(app, project, admin):
    fill_queue(project, size=1)
    annotator = ApiClient(app).open_sentence(1)
    annotator.post_step("attach", word=3, deprel="nsubj")
    annotator.submit_action("save", despite_faults=True)
    admin.open_sentence(1).post_step("attach", word=3, deprel="obj")
    admin.submit_action("save")
    assert admin.get_status()["flagged"] == 0
    admin.open_sentence(1).submit_action("restore", number=2)
    assert (get_state_counts(project), admin.get_status()["flagged"]) == ({"human": 1}, 1)
    assert export_text(project, annotator="first") == export_text(project)


def test_assigned_documents_are_not_audited_by_others(app, project):
    store_agreed_trees(project, VERB_ATTACHMENT)
    fill_queue(project, size=1)
    write_setting(project.directory, "queue.audit_share", "100")
    assign_corpus(project, ApiClient(app, "first"))
    assert ApiClient(app, "second").claim_next() == 2


def test_assigned_documents_get_no_second_opinion_from_others(app, project):
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=1)
    first = ApiClient(app, "first").open_sentence(1)
    first.submit_action("save")
    assign_corpus(project, first)
    assert ApiClient(app, "second").claim_next() is None


def test_assignment_ends_older_claims_and_keeps_drafts(app, project):
    fill_queue(project, size=1)
    first, second = ApiClient(app, "first"), ApiClient(app, "second")
    second.claim_next()
    second.post_step("tag", word=1, column="lemma", value="we")
    assign_corpus(project, first)
    assert (second.claim_next(), first.claim_next()) == (None, 1)
    assert second.open_sentence(1).view["words"][0]["lemma"] == "we"


def test_reuse_does_not_offer_training_only_tree(app, project, tmp_path):
    import_files(
        project,
        write_file(tmp_path / "licensed.conllu", conllu.encode(NOUN_ATTACHMENT)),
        use=GoldUsage.TRAINING,
    )
    fill_queue(project, size=1)
    annotator = ApiClient(app)
    annotator.claim_next()
    assert "No identical sentence" in annotator.post_step("reuse", 422)["error"]


def test_history_names_the_annotator_and_marks_an_undo(app, project, admin):
    fill_queue(project, size=1)
    ApiClient(app).open_sentence(1).submit_action("save")
    undo_replacement(project, admin, replace_label(project, admin, "nets", "lemma", "net"))
    revisions = [(row["author"], row["annotator"], row["is_undo"]) for row in admin.get_history(1)[1:]]
    assert revisions == [("first", "first", False), ("lead", "first", False), ("lead", "first", True)]

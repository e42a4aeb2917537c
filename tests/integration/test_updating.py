"""Updating trees from an externally edited export, and withdrawing a corpus."""

import pytest

from tests.factories import VERB_ATTACHMENT, ApiClient, fill_queue, store_agreed_trees
from tests.support import (
    CASES,
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_pending_batches,
    load_files,
    run_cli,
    write_file,
)
from treebank.enums import TIERS, State
from treebank.errors import TreebankError
from treebank.formats.files import Source
from treebank.operations.annotation.external_edits import UpdateOptions, apply_external_edits
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.jobs.leases import JobInterrupted, acquire_lease

NETS = "5\tnets\t_\tNOUN\t_\t_\t2\tobl"
OF_FISH, LEMMA = NETS.replace("2\tobl", "3\tnmod"), NETS.replace("nets\t_", "nets\tnet")


def run_update(project, text, **options):
    path = write_file(project.directory / "fixed.conllu", text)
    summary = apply_external_edits(project, [Source(path, path.name)], UpdateOptions(**options))
    return dict(+summary.counts), [line for entry in summary.sentences for line in entry["details"]]


def correct_attachment(app, sentence_id):
    annotator = ApiClient(app, "inside").open_sentence(sentence_id)
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")


def test_update_with_unedited_export_changes_nothing(project):
    import_files(project, CASES / "conllu" / "empty-node.conllu")
    store_agreed_trees(project, VERB_ATTACHMENT)
    fill_queue(project, 2)
    for editable in (False, True):
        text = export_text(project, states=(*TIERS, State.QUEUED), is_editable=editable)
        assert run_update(project, text, apply=True) == ({"same": 4}, [])


def test_update_previews_correction_and_stores_it_once_as_human(project, tmp_path):
    store_agreed_trees(project, VERB_ATTACHMENT, VERB_ATTACHMENT)
    before = export_text(project)
    path = write_file(tmp_path / "fixed.conllu", before.replace(NETS, OF_FISH, 1))
    assert "word 5 head: 2 → 3" in run_cli(project.directory, "update", path).stdout
    assert export_text(project) == before
    assert run_update(project, path.read_text(), apply=True)[0] == {"changed": 1, "same": 1}
    assert export_text(project) == path.read_text().replace("= agreed", "= human\n# checked = questions", 1)
    assert run_update(project, path.read_text(), apply=True)[0] == {"same": 2}


@pytest.mark.parametrize("editable", [False, True])
def test_update_preserves_edits_made_after_export(project, app, editable):
    store_agreed_trees(project, VERB_ATTACHMENT, VERB_ATTACHMENT)
    text = export_text(project, is_editable=editable)
    correct_attachment(app, 1)
    assert run_update(project, text, apply=True)[0] == {"outdated": 1, "same": 1}
    assert run_update(project, text.replace(NETS, LEMMA), apply=True)[0] == {"refused": 1, "changed": 1}
    assert get_state_counts(project) == {"human": 1, "agreed": 1}, "one refusal stops all"
    run_update(project, text.replace(NETS, LEMMA), apply=True, skip_refused=True)
    assert (export_text(project).count(OF_FISH), export_text(project).count(LEMMA)) == (1, 1)


def test_editable_export_allows_changing_earlier_correction(project, app):
    store_agreed_trees(project, VERB_ATTACHMENT)
    correct_attachment(app, 1)
    for editable, outcome in ((False, "refused"), (True, "changed")):
        text = export_text(project, is_editable=editable).replace("3\tnmod", "3\tnmod:poss")
        assert run_update(project, text)[0] == {outcome: 1}
    assert run_update(project, export_text(project).replace("fish\t_", "fish\tfish"))[0] == {"changed": 1}


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("\tnets", "\tnuts", "its text"),
        ("\tobl", "\tOBL", "no relation OBL"),
        ("# text", "# tool = x\n# text", "no word is edited"),
        ("id = ", "id = x", "no parsed sentence"),
    ],
)
def test_update_rejects_invalid_edit_with_reason(project, old, new, expected_message):
    store_agreed_trees(project, VERB_ATTACHMENT)
    outcomes, (message,) = run_update(project, export_text(project).replace(old, new), apply=True)
    assert (outcomes, expected_message in message, get_state_counts(project)) == (
        {"refused": 1},
        True,
        {"agreed": 1},
    )


def withdraw_by_name(project, name, work=None):
    with project.sessions.begin() as session:
        return delete_corpus(session, name, work)


def test_withdraw_interrupts_parsing_and_allows_reload(project, tmp_path):
    import_files(project, SEED)
    load_files(project, path := write_file(tmp_path / "wrong.txt", "One.\nTwo."))
    with acquire_lease(project.sessions, list_pending_batches(project)[0], 60) as lease:
        assert withdraw_by_name(project, "wrong") == {"withdrawn": 2, "kept": 0}
        with pytest.raises(JobInterrupted), project.sessions.begin() as session:
            lease.finish_job(session)
    assert (get_state_counts(project), export_text(project)) == ({"gold": 360}, SEED.read_text("utf-8"))
    assert load_files(project, path)[0].added == 2


def test_withdraw_discards_annotations_only_on_request(project, app):
    fill_queue(project, 4)
    correct_attachment(app, 1)
    annotator = ApiClient(app)
    annotator.open_sentence(2).post_step("tag", word=1, column="lemma", value="we")
    name = annotator.get_status()["corpora"][0]["name"]
    with pytest.raises(TreebankError, match="worked on 2 sentences"):
        withdraw_by_name(project, name)
    assert (withdraw_by_name(project, name, "keep"), get_state_counts(project)) == (
        {"withdrawn": 2, "kept": 2},
        {"human": 1, "queued": 1},
    )
    withdraw_by_name(project, name, "discard")
    assert (get_state_counts(project), annotator.get_status()["corpora"]) == ({}, [])

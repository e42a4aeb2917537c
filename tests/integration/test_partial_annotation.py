"""`load --keep-annotation`: provided cells survive each way of parsing, and are exported as such."""

import json

import pytest

from tests.factories import HIGH_CONFIDENCE, ApiClient, mock_parsers, promote_model, store_agreed_trees
from tests.stub_ensemble import install_stub_ensemble, raise_if, run_all_jobs
from tests.support import (
    CASES,
    SEED,
    export_text,
    import_files,
    list_stored_sentences,
    load_files,
    make_stub_parse,
    make_tree,
    parse_pending,
    write_file,
)
from treebank.enums import MACHINE_STATES, TIERS, ExportFormat, Role, State, TaskQueue
from treebank.formats import conllu
from treebank.operations.annotation import reparse_requests
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.pipeline.retry_job import retry_failures

PARTIAL = """# sent_id = p
1\tWe\t_\t_\t_\t_\t_\t_\t_\t_
2\tcaught\tcatch\tVERB\t_\tTense=Past\t0\troot\t_\t_
3\tfish\t_\t_\t_\t_\t_\tiobj\t_\t_
4\twith\t_\t_\t_\t_\t5\t_\t_\t_
5\tnets\t_\tPROPN\t_\t_\t3\tnmod\t_\t_
"""
PROVIDED_CELLS = "lemma:2 upos:2,5 feats:2 head:2,4-5 deprel:2-3,5"
EXPECTED_ARCS = [(2, "nsubj"), (0, "root"), (2, "iobj"), (5, "case"), (3, "nmod")]
PREDICTED = "We/PRON/2/{} caught/NOUN/0/root fish/NOUN/2/obj with/ADP/5/case nets/NOUN/2/obl"


def load_partial(project, content=PARTIAL, **options):
    path = write_file(project.directory / "partial.conllu", content)
    (ingest_report,) = load_files(project, path, format="conllu", **{"keep_annotation": True} | options)
    return ingest_report


def make_parser(first_relation, second_relation):
    """Return a parser function whose two parsers give the first word these relations."""
    return lambda sentence: make_stub_parse(
        make_tree(PREDICTED.format(first_relation)),
        make_tree(PREDICTED.format(second_relation)),
        HIGH_CONFIDENCE,
    )


def export_partial(project, **filters):
    return export_text(project, corpus="partial", states=(*TIERS, State.QUEUED), **filters)


def list_provenance(project):
    return [
        (tree.get_comment("tier"), tree.get_comment("provided_cells"))
        for tree in conllu.loads(export_partial(project))
    ]


@pytest.fixture
def queued_project(project):
    """A project whose sentence `PARTIAL` is queued, because the parsers differ on its first word."""
    store_agreed_trees(project, make_tree(PREDICTED.format("nsubj").replace("We", "I")))
    load_partial(project)
    with mock_parsers(make_parser("nsubj", "obj")):
        parse_pending(project)
    return project


def test_first_parse_and_reparse_keep_provided_cells(queued_project):
    assert list_provenance(queued_project) == [("unreviewed", PROVIDED_CELLS)]
    promote_model(queued_project, make_parser("nsubj", "nsubj"))
    assert list_provenance(queued_project) == [("agreed", PROVIDED_CELLS)]
    exported = json.loads(export_partial(queued_project, output=ExportFormat.JSONL))
    assert [(word["head"], word["deprel"]) for word in exported["words"]] == EXPECTED_ARCS
    assert exported["provided_cells"]["head"] == [2, 4, 5]


def test_queue_asks_only_about_open_cells_and_edit_ends_provenance(queued_project, app):
    reviewer = ApiClient(app, role=Role.REVIEWER)
    reviewer.claim_next()
    assert {(item["word"], item["column"]) for item in reviewer.view["review"]}.isdisjoint(
        {(2, "arc"), (2, "upos"), (2, "lemma"), (2, "feats"), (5, "arc"), (5, "upos")}
    )
    reviewer.post_step("attach", word=1, head=2, deprel="nsubj")
    reviewer.post_step("tag", word=5, column="upos", value="NOUN")
    reviewer.submit_action("save", despite_faults=True)
    assert list_provenance(queued_project) == [("human", PROVIDED_CELLS.replace("upos:2,5", "upos:2"))]
    first, last = reviewer.get_history(reviewer.view["id"])
    assert (first["set_cells"], len(first["provided_cells"])) == ([], 10)
    assert (last["set_cells"], len(last["provided_cells"])) == ([[5, "upos"]], 9)


def test_lexicon_rule_and_requested_reparse_keep_provided_cells(queued_project, app, monkeypatch):
    reviewer = ApiClient(app, role=Role.REVIEWER)
    reviewer.send_request(
        "POST", "/lexicon/decisions", json={"form": "caught", "values": {"lemma": "caught"}, "apply": True}
    )
    lemmas = [
        tree.words[1].lemma for tree in conllu.loads(export_text(queued_project, states=MACHINE_STATES))
    ]
    assert lemmas == ["caught", "catch"]
    promote_model(queued_project, make_parser("obj", "nsubj"))
    assert list_provenance(queued_project) == [("unreviewed", PROVIDED_CELLS)]
    monkeypatch.setattr(reparse_requests, "count_live_workers", lambda _: {TaskQueue.PARSING: 1})
    reviewer.claim_next()
    reviewer.post_action("parse", (200, 202, 204))
    with mock_parsers(make_parser("nsubj", "nsubj")):
        parse_pending(queued_project)
    reviewer.post_step("take_parse")
    assert [(word["head"], word["deprel"]) for word in reviewer.view["words"]] == EXPECTED_ARCS


def test_split_and_join_carry_provided_cells(project, app):
    load_partial(project, PARTIAL + "\n1\tYes\tyes\t_\t_\t_\t_\t_\t_\t_\n")
    annotator = ApiClient(app)
    second_id = annotator.claim_next()
    annotator.post_action("skip")
    first_id = min(second_id, annotator.claim_next())
    annotator.post_action("skip")
    annotator.open_sentence(first_id).submit_action("join")
    assert list_provenance(project) == [("unreviewed", PROVIDED_CELLS.replace("lemma:2", "lemma:2,6"))]
    annotator.open_sentence(first_id).submit_action("split", word=4)
    assert [cells for _, cells in list_provenance(project)] == [
        "lemma:2 upos:2 feats:2 head:2 deprel:2-3",
        "lemma:3 upos:2 head:1 deprel:2",
    ]


def test_project_without_model_requires_heads_for_provided_relations(project, app):
    load_partial(project)
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.post_step("attach", word=1, head=2, deprel="nsubj")
    annotator.post_step("attach", word=4, deprel="case")
    assert "“fish” has no head yet" in str(annotator.submit_action("save", (400, 409, 422)))
    annotator.post_step("attach", word=3, head=2)
    for word_id, upos in ((1, "PRON"), (3, "NOUN"), (4, "ADP")):
        annotator.post_step("tag", word=word_id, column="upos", value=upos)
    annotator.submit_action("save", despite_faults=True)
    assert list_provenance(project) == [("human", PROVIDED_CELLS)]


def test_retry_keeps_provided_cells(project, monkeypatch):
    stub = install_stub_ensemble(project, monkeypatch)
    stub.on_parse = raise_if(ValueError("fails"), lambda texts: any("nets" in text for text in texts))
    load_partial(project, keep_duplicates=True)
    run_all_jobs(project)
    assert len(list_stored_sentences(project, state=State.SET_ASIDE)) == 1
    stub.on_parse = lambda texts: None
    with project.sessions.begin() as session:
        retry_failures(session)
    run_all_jobs(project)
    assert [cells for _, cells in list_provenance(project)] == [PROVIDED_CELLS]


def test_load_reports_ignored_annotation_with_working_remedy(project):
    store_agreed_trees(project, make_tree("Go/VERB/0/root"))
    content = (CASES / "reported" / "partial-deprel-underscore.conllu").read_text()
    (remark,) = load_partial(project, content, keep_annotation=False).remarks
    assert remark.startswith("ignored 12 annotated cells") and "`treebank withdraw partial`" in remark
    assert "did not apply 12 annotated cells" in load_partial(project, content).remarks[-1]
    with project.sessions.begin() as session:
        delete_corpus(session, "partial", None)
    kept_remark, label_remark = load_partial(project, content.replace("\tpunct\t", "\tpnct\t")).remarks
    assert (
        kept_remark.startswith("kept 12 annotated cells")
        and "is pnct, in the sentence at line 1" in label_remark
    )


@pytest.mark.parametrize(("feats", "is_reported"), [("Number=Plur", False), ("Nmbr=Plur", True)])
def test_feature_without_upos_is_checked_against_every_upos(project, feats, is_reported):
    import_files(project, SEED)
    report = load_partial(project, f"1\tGulls\t_\t_\t_\t{feats}\t_\t_\t_\t_\n")
    assert any("the scheme lacks" in remark for remark in report.remarks) == is_reported

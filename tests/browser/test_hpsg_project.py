"""The HPSG workflow on a toy grammar, with a trained ranker and parser."""

from datetime import UTC, datetime

import pytest
from delphin import derivation, itsdb
from playwright.sync_api import expect

from tests.browser.support import check_page, sign_in, submit_with_key
from tests.factories import PASSWORD, ApiClient, make_user
from tests.fixtures.database import open_new_project
from tests.support import (
    SEED,
    change_min_precision,
    export_text,
    get_state_counts,
    import_files,
    list_stored_sentences,
    parse_pending,
    run_cli,
    run_cli_json,
)
from tests.toy_grammar import RULES, generate_sentences, write_profile
from treebank.enums import TIERS
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profiles import Profile
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.hpsg.exporter import export_profiles
from treebank.operations.hpsg.importer import store_profiles
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.training.datasets import DevSource, load_datasets
from treebank.operations.training.evaluation import evaluate_model
from treebank.project import back_up_project, open_project, restore_project
from treebank.utils.progress import ignore_progress
from treebank.web.app import create_app
from treebank.web.server import run_web_server

pytestmark = pytest.mark.xdist_group("hpsg")

TEXTS = generate_sentences(230, 1)
NEW_TEXTS = [text for text in TEXTS[200:] if len(text.split()) == 7][:3]


def load_toy_profile(project, directory, texts, storage_mode="forest", is_gold=False, **options):
    profile = write_profile(directory, texts, storage_mode, is_treebanked=is_gold, **options)
    return store_profiles(project, [read_profile(Profile(profile))], is_gold)[0]


@pytest.fixture(scope="module")
def hpsg_template(database_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hpsg")
    with open_new_project(directory / "project", database_server) as project:
        gold = write_profile(directory / "gold", [*TEXTS[:200], "of of"], "forest", rejected=TEXTS[:1])
        message = run_cli(project.directory, "hpsg", "import", gold).stderr
        assert (
            "1 set aside: the profile has no reading" in message
            and "1 set aside: all its readings" in message
        )
        run_cli(project.directory, "train", "--preset", "quick", "--effort", "0.2", "--encoder", "none")
    return project.url.database


@pytest.fixture
def hpsg_project(database_server, hpsg_template, tmp_path):
    with open_new_project(tmp_path / "project", database_server, hpsg_template) as project:
        yield project


@pytest.fixture
def queued_project(hpsg_project, tmp_path):
    change_min_precision(hpsg_project, 100)
    load_toy_profile(hpsg_project, tmp_path / "work", NEW_TEXTS)
    parse_pending(hpsg_project)
    assert get_state_counts(hpsg_project)["queued"] == 3
    return hpsg_project


def reject_top_ranked_reading(annotator):
    while discriminants := annotator.view["readings"]["discriminants"]:
        first = discriminants[0]
        annotator.post_step(
            "decide",
            **{key: first[key] for key in ("kind", "key", "start", "end")},
            holds=not first["is_shown"],
        )
    return annotator.view["readings"]["derivation"]


def test_agreed_readings_are_accepted_and_exported_to_profile(hpsg_project, tmp_path):
    scores = evaluate_model(hpsg_project, [], False, ignore_progress)
    assert scores["readings"]["ranked_first"] > 90 > 50 > scores["readings"]["by_chance"]
    assert scores["selection"]["coverage"] > 50 and set(scores["baselines"]) == {"grammar", "supar"}
    work = write_profile(tmp_path / "work", TEXTS[200:], "forest", is_treebanked=False)
    run_cli(hpsg_project.directory, "hpsg", "load", work, "--wait")
    agreed = conllu.loads(export_text(hpsg_project, states=("agreed",)))
    assert len(agreed) > 15
    summaries = run_cli_json(hpsg_project.directory, "hpsg", "export", tmp_path / "out")["profiles"]
    assert [summary["profile"] for summary in summaries] == ["gold", "work"]
    reimported = read_profile(Profile(tmp_path / "out" / "work")).build_gold_trees()
    assert list(map(read_derivation, reimported)) == list(map(read_derivation, agreed))
    suite = itsdb.TestSuite(tmp_path / "out" / "work")
    assert len(suite["preference"]) == len(agreed) and len(suite["edge"]) == len(
        itsdb.TestSuite(work)["edge"]
    )
    assert "+FROM" in derivation.from_string(suite["result"][0]["derivation"]).terminals()[0].tokens[0].tfs
    assert len(itsdb.TestSuite(tmp_path / "out" / "gold")["preference"]) == 199
    with hpsg_project.sessions.begin() as session:
        schedule_reparse_jobs(session)
    parse_pending(hpsg_project)
    assert conllu.loads(export_text(hpsg_project, states=("agreed",))) == agreed


def test_decisions_are_exported_and_replayed_under_newer_grammar(queued_project, tmp_path):
    annotator = ApiClient(create_app(queued_project))
    annotator.claim_next()
    annotator.post_step("attach", expected_status=422, word=1, head=3)
    selected_derivation = reject_top_ranked_reading(annotator)
    annotator.submit_action("save")
    annotator.claim_next()
    annotator.submit_action("reject", reason="none is right")
    export_profiles(queued_project, tmp_path / "out", TIERS, "work")
    first, second, third = read_profile(Profile(tmp_path / "out" / "work")).entries
    assert first.build_gold_tree().get_comment("derivation") == selected_derivation and first.decisions
    assert (second.is_rejected, third.is_rejected, third.gold) == (True, False, None)
    assert itsdb.TestSuite(tmp_path / "out" / "work")["tree"][0]["t-author"] == "first"

    load_toy_profile(queued_project, tmp_path / "same", NEW_TEXTS, "results")
    parse_pending(queued_project)
    assert [sentence.state for sentence in list_stored_sentences(queued_project)[-3:]] == [
        "human",
        "set_aside",
        "queued",
    ]
    assert (
        conllu.loads(export_text(queued_project, corpus="same"))[0].get_comment("derivation")
        == selected_derivation
    )

    load_toy_profile(
        queued_project, tmp_path / "newer", NEW_TEXTS, rules=RULES | {("n", "v"): ("sb-hd_nmc_c", "s")}
    )
    parse_pending(queued_project)
    again = list_stored_sentences(queued_project)[-3:]
    assert [sentence.state for sentence in again] == ["queued"] * 3
    readings = annotator.open_sentence(again[0].id).view["readings"]
    assert (readings["remaining"], readings["derivation"]) == (
        1,
        selected_derivation.replace("_mc_c", "_nmc_c"),
    )
    assert annotator.post_step("start_over")["readings"]["remaining"] == 5


def test_readings_page_filters_by_keyboard_and_renders_derivation(queued_project, page):
    make_user(queued_project, password=PASSWORD)
    with run_web_server(queued_project, "127.0.0.1", 0) as base_url:
        sign_in(page, base_url, "first", PASSWORD)
        expect(page.locator("#remaining")).to_have_text("5 of 5 readings left")
        expect(page.locator(".derivation strong")).to_have_text(NEW_TEXTS[0].split())
        submit_with_key(page, "n")
        expect(page.locator("#answered li")).to_have_count(1)
        check_page(page, "readings")
        submit_with_key(page, "u")
        expect(page.locator("#remaining")).to_have_text("5 of 5 readings left")
        while page.locator("#questions li").count():
            submit_with_key(page, "y")
        submit_with_key(page, "Enter")
        submit_with_key(page, "x")
        expect(page.locator("#sent-id")).to_have_text("work-3")
        for path in ("/", "/project", "/sentences/1/history", "/sentences/201"):
            assert page.goto(base_url + path).status in (200, 403)
    assert [sentence.state for sentence in list_stored_sentences(queued_project)[-3:]] == [
        "human",
        "set_aside",
        "queued",
    ]


def test_profiles_are_backed_up_and_deleted_with_corpus(queued_project, tmp_path):
    back_up_project(queued_project, tmp_path / "backup")
    with queued_project.sessions.begin() as session:
        delete_corpus(session, "work", None)
    assert [summary["profile"] for summary in export_profiles(queued_project, tmp_path / "a", TIERS)] == [
        "gold"
    ]
    restore_project(tmp_path / "backup", tmp_path / "copy")
    with open_project(tmp_path / "copy") as copy:
        assert export_profiles(copy, tmp_path / "b", TIERS)[1] == {
            "profile": "work",
            "items": {"undecided": 3},
        }


def test_annotator_selects_unranked_reading_without_seed(project, app, tmp_path):
    load_toy_profile(project, tmp_path / "work", NEW_TEXTS)
    assert load_toy_profile(project, tmp_path / "again", NEW_TEXTS).already_there == 3
    annotator = ApiClient(app)
    annotator.claim_next()
    selected_derivation = reject_top_ranked_reading(annotator)
    annotator.submit_action("save")
    assert conllu.decode(export_text(project)).get_comment("derivation") == selected_derivation
    with pytest.raises(TreebankError, match="hpsg import"):
        import_files(project, SEED)


def test_gold_without_competing_readings_marks_dev_as_thinned(project, tmp_path):
    assert load_toy_profile(project, tmp_path / "thin", TEXTS[:200], "gold", is_gold=True).added == 200
    with project.sessions() as session:
        assert load_datasets(session, datetime.now(UTC)).dev_source == DevSource.THINNED


def test_text_project_rejects_profiles(project, tmp_path):
    import_files(project, SEED)
    with pytest.raises(TreebankError, match="holds text"):
        load_toy_profile(project, tmp_path / "work", NEW_TEXTS)

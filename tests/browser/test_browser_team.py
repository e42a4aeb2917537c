"""The reviewer and admin pages in Chromium."""

import zipfile

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from tests.browser.support import check_page, navigate_to, press_keys, sign_in, submit_with_key, type_in_field
from tests.factories import (
    NOUN_ATTACHMENT,
    PASSWORD,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    make_user,
    store_agreed_trees,
)
from tests.support import SEED, export_text, get_state_counts, import_files, load_files, write_file
from treebank.config import write_setting
from treebank.enums import Role
from treebank.formats import conllu
from treebank.operations.releases.builder import ReleaseOptions, build_release
from treebank.storage.tables.core import ModelRow
from treebank.utils.progress import ignore_progress
from treebank.web.server import run_web_server


@pytest.fixture
def admin_page(project, page):
    make_user(project, "lead", Role.ADMIN, PASSWORD)
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        sign_in(page, base_url, "lead", PASSWORD)
        yield page


def test_invited_annotator_gets_assigned_documents_and_no_admin_pages(project, admin_page):
    fill_queue(project, size=22)
    navigate_to(admin_page, "People")
    admin_page.fill("[name=name]", "newcomer")
    submit_with_key(admin_page, "Enter")
    link = admin_page.input_value("#link")
    check_page(admin_page, "people")
    navigate_to(admin_page, "Project")
    admin_page.click("text=Assign documents")
    admin_page.select_option("[name=person]", label="newcomer")
    admin_page.locator("[name=document]").last.check()
    admin_page.click("text=Assign the ticked ones")
    expect(admin_page.locator("tbody tr").last).to_contain_text("newcomer")
    check_page(admin_page, "documents")
    admin_page.click("text=Sign out")
    check_page(admin_page, "sign-in")

    admin_page.goto(link)
    check_page(admin_page, "account")
    admin_page.fill("[name=password]", PASSWORD)
    submit_with_key(admin_page, "Enter")
    expect(admin_page.locator("#sent-id")).to_contain_text("-21")
    expect(admin_page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Queue", "Search", "Parse", "Lexicon", "Scheme", "Dashboard"]
    )
    press_keys(admin_page, "o")
    admin_page.select_option("[name=order]", "useful")
    admin_page.click("text=Apply")
    expect(admin_page.locator("#sent-id")).to_contain_text("-22")


def test_search_page_replaces_undoes_and_lists_inconsistencies(project, admin_page):
    store_agreed_trees(project, VERB_ATTACHMENT, NOUN_ATTACHMENT)
    before = export_text(project)
    navigate_to(admin_page, "Search")
    admin_page.fill("[name=q]", "V -[obl]-> N")
    submit_with_key(admin_page, "Enter")
    expect(admin_page.locator(".hit mark")).to_have_text(["caught", "nets"])
    admin_page.click(".hit")
    expect(admin_page.locator("#selected-word")).to_have_text("caught")
    admin_page.go_back()
    admin_page.click("summary")
    admin_page.select_option("[name=node]", "N")
    admin_page.fill("[name=key]", "deprel")
    admin_page.fill("[name=value]", "obl:agent")
    check_page(admin_page, "search")
    submit_with_key(admin_page, "Enter")
    check_page(admin_page, "replace")
    assert export_text(project) == before
    admin_page.click("text=Replace in all")
    expect(admin_page.locator("#flash")).to_contain_text("Replaced")
    assert export_text(project) == before.replace("\tobl\t", "\tobl:agent\t")
    check_page(admin_page, "replacements")
    admin_page.click("button:text('Undo')")
    expect(admin_page.locator("h1")).to_have_text("Undo the replacement in 1 sentence?")
    admin_page.click("button:text('Undo')")
    expect(admin_page.locator("#flash")).to_contain_text("Undone")
    assert export_text(project) == before
    navigate_to(admin_page, "Review")
    admin_page.check("[name=agreed]")
    admin_page.click("text=Look for them")
    expect(admin_page.locator("mark")).to_have_text(["caught fish with nets", "fish with nets"])
    check_page(admin_page, "inconsistencies")


def test_review_pages_adjudicate_audit_and_send_back(app, project, admin_page):
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=1)
    first = ApiClient(app)
    first.claim_next()
    first.post_action("notes", text="I say obl")
    first.submit_action("save")
    navigate_to(admin_page, "Queue")
    expect(admin_page.locator("main")).not_to_contain_text("I say obl")
    press_keys(admin_page, "2")
    submit_with_key(admin_page, "Enter")
    navigate_to(admin_page, "Review")
    check_page(admin_page, "review")
    admin_page.click(".hit")
    expect(admin_page.locator("#status")).to_have_text("first and lead differ")
    check_page(admin_page, "adjudication")
    press_keys(admin_page, "2")
    submit_with_key(admin_page, "Enter")
    assert conllu.decode(export_text(project)).heads == NOUN_ATTACHMENT.heads

    fill_queue(project, size=2)
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 3)
    write_setting(project.directory, "queue.audit_share", "100")
    write_setting(project.directory, "queue.double_share", "0")
    navigate_to(admin_page, "Queue")
    expect(admin_page.locator("#status")).to_have_text("The parsers agree")
    write_setting(project.directory, "queue.audit_share", "0")
    submit_with_key(admin_page, "Enter")
    navigate_to(admin_page, "Dashboard")
    expect(admin_page.locator("#audit tbody")).to_contain_text("100.0 (20.7 to 100.0)")
    expect(admin_page.locator("#agreement tbody")).to_contain_text("first, lead")
    check_page(admin_page, "dashboard")
    admin_page.click("text=Send back")
    expect(admin_page.locator("h1")).to_have_text("Send 2 sentences back to the queue?")
    check_page(admin_page, "confirmation")
    admin_page.click("button:text('Send back')")
    expect(admin_page.locator("#flash")).to_contain_text("Sent 2")
    assert get_state_counts(project) == {"human": 2, "queued": 4}


def test_releases_page_lists_and_downloads_release(project, admin_page):
    import_files(project, SEED)
    build_release(project, ReleaseOptions("1.0"), ignore_progress)
    navigate_to(admin_page, "Releases")
    check_page(admin_page, "releases")
    with admin_page.expect_download() as download:
        admin_page.click("text=Download 1.0")
    assert "treebank-1.0/README.md" in zipfile.ZipFile(download.value.path()).namelist()


def test_dashboard_plots_each_model_and_training_is_cancellable(project, admin_page):
    store_agreed_trees(project, VERB_ATTACHMENT)
    with project.sessions.begin() as session:
        session.execute(update(ModelRow).values(state="retired"))
    fill_queue(project)
    navigate_to(admin_page, "Dashboard")
    expect(admin_page.locator("#generations .line1 circle")).to_have_count(2)
    check_page(admin_page, "generations")
    navigate_to(admin_page, "Project")
    admin_page.click("button:text('Start training')")
    check_page(admin_page, "training")
    admin_page.click("#jobs >> text=Cancel")
    expect(admin_page.locator("#jobs .badge")).to_have_text("cancelled")


def test_keyboard_annotates_unparsed_sentence(project, admin_page, tmp_path):
    load_files(project, write_file(tmp_path / "a.txt", "Dogs bark\nCats nap"))
    navigate_to(admin_page, "Dashboard")
    admin_page.click("text=Work on the queue")
    admin_page.wait_for_selector("#desk[aria-busy=false]")
    check_page(admin_page, "unparsed")
    press_keys(admin_page, "h", "ArrowRight", "Enter")
    type_in_field(admin_page, "r", "nsubj")
    type_in_field(admin_page, "p", "noun")
    press_keys(admin_page, "ArrowRight")
    type_in_field(admin_page, "p", "verb")
    submit_with_key(admin_page, "Enter")
    expect(admin_page.locator("#text")).to_have_text("Cats nap")
    assert conllu.decode(export_text(project)).deprels == ["nsubj", "root"]

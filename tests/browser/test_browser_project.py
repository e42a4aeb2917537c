"""A project lead's work in Chromium, and the layout of all pages."""

import zipfile

import pytest
from playwright.sync_api import expect
from sqlalchemy import select, update

from tests.browser.support import check_page, has_horizontal_overflow, navigate_to, sign_in, submit_with_key
from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    PASSWORD,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    make_user,
)
from tests.stub_ensemble import install_stub_ensemble
from tests.support import SEED, get_state_counts, import_files, make_stub_parse, parse_pending, write_file
from treebank.enums import JobState, Role
from treebank.errors import TreebankError
from treebank.operations.training.job import run_retraining_job
from treebank.storage.tables.core import CorpusRow, JobRow, SentenceRow
from treebank.web.authorization import MAX_UPLOAD_BYTES
from treebank.web.server import run_web_server

SEED_TEXT = "\n\n".join(SEED.read_text().split("\n\n")[:30]) + "\n\n"
LONG_NAME = "W" * 60


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def get_last_job_id(project):
    with project.sessions() as session:
        return session.scalars(select(JobRow.id).order_by(JobRow.id.desc())).first()


def test_lead_goes_from_empty_project_to_downloaded_release(project, page, tmp_path, monkeypatch):
    """The test acts as the workers, with a stub in place of the trained model."""
    make_user(project, "lead", Role.ADMIN, PASSWORD)
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        sign_in(page, base_url, "lead", PASSWORD)
        page.click("text=Upload a seed")
        with (tmp_path / "large.txt").open("wb") as sparse_file:
            sparse_file.truncate(MAX_UPLOAD_BYTES + 1)
        page.set_input_files("#file", tmp_path / "large.txt")
        click_button(page, "Preview")
        expect(page.get_by_role("alert")).to_contain_text("exceeds the limit of 256 MB")

        page.set_input_files("#file", write_file(tmp_path / "seed-test.conllu", SEED_TEXT.encode("utf-16")))
        click_button(page, "Preview")
        page.click("[role=alert] >> text=Encoding: utf-16")
        expect(page.locator("[aria-invalid=true]")).to_be_focused()
        page.fill("#encoding", "utf-16")
        click_button(page, "Preview")
        expect(page.locator("#preview")).to_contain_text("If this file is the seed")
        check_page(page, "upload-preview")
        assert get_state_counts(project) == {}
        click_button(page, "Add 30 gold trees")
        expect(page.locator("#flash")).to_have_text("Added 30 gold trees as the corpus seed-test.")

        with page.expect_navigation():
            click_button(page, "Start training")
        with pytest.raises(TreebankError):
            run_retraining_job(project, get_last_job_id(project))
        expect(page.locator("#jobs .error")).to_contain_text("at least 100 words")
        expect(page.locator("#jobs .error code")).to_have_count(0)
        page.click("text=Move a corpus to train")
        page.click("#corpora a")
        check_page(page, "corpus")
        click_button(page, "Move…")
        page.click("button:text-is('Move')")
        expect(page.locator("#flash")).to_contain_text("Moved 30 sentences")

        navigate_to(page, "Dashboard")
        page.click("text=See why, and start again")
        with page.expect_navigation():
            click_button(page, "Start training")
        with project.sessions.begin() as session:
            session.execute(update(JobRow).filter_by(id=get_last_job_id(project)).values(state=JobState.DONE))
        stub = install_stub_ensemble(project, monkeypatch)
        stub.parse = lambda sentences, baselines=False: [
            make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, HIGH_CONFIDENCE) for _ in sentences
        ]
        expect(page.locator("#active-model")).to_contain_text("Model 1 is active")

        page.set_input_files("#file", write_file(tmp_path / "text.txt", VERB_ATTACHMENT.text))
        click_button(page, "Preview")
        with page.expect_navigation():
            click_button(page, "Add 1 paragraph")
        parse_pending(project)
        navigate_to(page, "Queue")
        page.wait_for_selector("#desk[aria-busy=false]")
        submit_with_key(page, "Enter")
        assert get_state_counts(project) == {"gold": 30, "human": 1, "agreed": 1}

        navigate_to(page, "Project")
        page.uncheck("[name=tier][value=human]")
        page.uncheck("[name=tier][value=agreed]")
        with page.expect_download() as download:
            click_button(page, "Download")
        assert download.value.path().read_text() == SEED_TEXT
        page.click("a:text-is('Settings')")
        page.get_by_label("License").fill("CC BY-SA 4.0")
        check_page(page, "settings")
        with page.expect_navigation():
            click_button(page, "Save")

        navigate_to(page, "Releases")
        page.fill("[name=version]", "1.0")
        page.keyboard.press("Enter")
        download_link = page.get_by_role("link", name="Download 1.0")
        download_link.wait_for(timeout=180_000)
        page.context.clear_cookies()
        download_link.click()
        page.fill("[name=username]", "lead")
        page.fill("[name=password]", PASSWORD)
        page.keyboard.press("Enter")
        with page.expect_download() as download:
            download_link.click()
        archive = zipfile.ZipFile(download.value.path())
    assert "CC BY-SA 4.0" in archive.read("treebank-1.0/README.md").decode()
    trees = "".join(archive.read(name).decode() for name in archive.namelist() if name.endswith(".conllu"))
    assert SEED_TEXT in trees
    assert "# tier = human" in trees


def test_no_page_overflows_with_long_names_or_at_phone_width(app, project, page, tmp_path):
    fill_queue(project)
    import_files(project, write_file(tmp_path / f"{LONG_NAME}{LONG_NAME}.conllu", SEED_TEXT))
    annotator = ApiClient(app, f"a{LONG_NAME}")
    annotator.claim_next()
    annotator.post_action("notes", text=LONG_NAME * 3, flag=True)
    annotator.submit_action("save")
    make_user(project, LONG_NAME, Role.ADMIN, PASSWORD)
    with project.sessions.begin() as session:
        session.execute(update(CorpusRow).filter_by(id=1).values(name=LONG_NAME * 3))
        session.execute(update(SentenceRow).values(sent_id=SentenceRow.sent_id + LONG_NAME))
    paths = [
        *(
            "/",
            "/queue",
            "/sentences/1",
            "/sentences/1/history",
            "/search?q=fish",
            "/lexicon",
            "/scheme",
            "/parse",
        ),
        *("/review", "/review/inconsistencies", "/releases", "/people", "/password", f"/{LONG_NAME}"),
        *("/project", "/project/settings", "/project/corpora/1", "/project/corpora/1/details"),
    ]
    overflowing_pages = []
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        sign_in(page, base_url, LONG_NAME, PASSWORD)
        for path in paths:
            assert page.goto(base_url + path).status == (404 if LONG_NAME in path else 200), path
            for width in (360, 1280):
                page.set_viewport_size({"width": width, "height": 760})
                if has_horizontal_overflow(page):
                    overflowing_pages.append((path, width))
        navigation_box = page.get_by_role("navigation").bounding_box()
        click_button(page, "Withdraw…")
        page.select_option("#work", "discard")
        click_button(page, "Withdraw…")
        page.click("button:text-is('Withdraw')")
        expect(page.locator("#flash")).to_contain_text(LONG_NAME * 3)
        assert page.get_by_role("navigation").bounding_box() == pytest.approx(navigation_box, abs=1)
        assert not has_horizontal_overflow(page)
    assert overflowing_pages == []

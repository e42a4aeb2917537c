"""The page lists uncertain boundaries before any arc, with one key for each answer."""

from playwright.sync_api import expect

from tests.browser.support import check_page, press_keys, sign_in, submit_with_key
from tests.factories import PASSWORD, make_user
from tests.support import list_stored_sentences
from tests.uncertain_boundaries import store_uncertain_sentences
from treebank.enums import State
from treebank.web.server import run_web_server


def test_boundary_questions_come_first_and_take_one_key(project, page):
    store_uncertain_sentences(
        project,
        "Lo dijo el Sr ^. ¶",
        "¶Gil ayer^tarde ¶Nadie §contestóle",
        alternative_forms=("contestó", "le"),
    )
    make_user(project, password=PASSWORD)
    question = page.locator("#options .active > :first-child")
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        sign_in(page, base_url, "first", PASSWORD)
        expect(question).to_have_text("Is “Sr .” two tokens or one?")
        expect(page.locator("#options .boundary")).to_have_count(2)
        press_keys(page, "1")
        expect(question).to_have_text("Does the sentence end after “.”?")
        press_keys(page, "1")
        expect(page.locator("#options .boundary")).to_have_count(0)
        press_keys(page, "u", "u", "2")
        expect(question).to_have_text("Does the sentence end after “Sr .”?")

        page.goto(f"{base_url}/sentences/2")
        expect(question).to_have_text("Is “ayertarde” one token or two?")
        check_page(page, "boundary-token")
        press_keys(page, "2")
        expect(question).to_have_text("Which words does “contestóle” consist of?")
        check_page(page, "boundary-word")
        press_keys(page, "2")
        expect(question).to_have_text("Does the sentence continue from “tarde” to “Nadie”?")
        check_page(page, "boundary-sentence")
        submit_with_key(page, "2")
        expect(question).to_have_text("Does the sentence start at “Gil”?")
        submit_with_key(page, "2")
        assert page.url == f"{base_url}/sentences/1"
        expect(page.locator("#text span")).to_have_text(["Lo", "dijo", "el", "Sr .", "Gil", "ayer", "tarde"])
        page.goto(f"{base_url}/sentences/3")
        expect(page.locator("#my-tree .multiword")).to_have_count(1)
    texts = [sentence.text for sentence in list_stored_sentences(project, state=State.QUEUED)]
    assert texts == ["Lo dijo el Sr . Gil ayertarde", "Nadie contestóle"]

"""No edit is lost in Chromium: outdated tabs, a lost connection, an expired sign-in and doubled keys."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from sqlalchemy import select, update

from tests.browser.support import check_page, press_keys, sign_in, submit_with_key, type_in_field
from tests.factories import NOUN_ATTACHMENT, PASSWORD, VERB_ATTACHMENT, ApiClient, fill_queue, make_user
from tests.support import export_text, get_state_counts, make_stub_parse, make_tree, wait_until
from tests.toy_grammar import generate_sentences, write_profile
from treebank.config import write_setting
from treebank.enums import Role, State, TaskQueue
from treebank.formats import conllu
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profiles import Profile
from treebank.inference.passages import SentenceResult
from treebank.operations.annotation import reparse_requests
from treebank.operations.hpsg.importer import store_profiles
from treebank.operations.jobs.heartbeats import record_heartbeat
from treebank.storage.sentences import get_current_revision
from treebank.storage.tables.annotation import DraftRow, NoteRow, ReparseRequestRow
from treebank.storage.tables.core import ModelRow, SentenceRow, UserRow
from treebank.web.server import run_web_server


@pytest.fixture
def base_url(project):
    make_user(project, password=PASSWORD)
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        yield base_url


@pytest.fixture
def editor(project, page, base_url):
    """The page on the first of three queued sentences, with word 5 selected."""
    fill_queue(project)
    sign_in(page, base_url, "first", PASSWORD)
    return page


def wait_until_idle(page):
    page.wait_for_selector("[aria-busy=false]", state="attached")


def open_second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    wait_until_idle(tab)
    return tab


@contextmanager
def block_api_requests(page):
    page.route("**/api/**", lambda route: route.abort())
    yield
    expect(page.locator("#connection")).to_contain_text("not answering")
    page.unroute("**/api/**")


def sign_in_again(page):
    page.click("text=Sign in and go on")
    page.fill("[name=username]", "first")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")


def split_last_token(page):
    press_keys(page, "t")
    page.fill("[name=forms]", "net|s")
    press_keys(page, "Enter")


def locate_forms(page):
    return page.locator("#my-tree .word text:first-of-type")


def locate_word(page, number):
    return page.locator(f'#my-tree .word[data-word="{number}"]')


def fetch_view(page, base_url, sentence_id=1):
    return page.request.get(f"{base_url}/api/v1/sentences/{sentence_id}").json()


def read_rows(project, *columns):
    with project.sessions() as session:
        return [tuple(row) for row in session.execute(select(*columns).order_by(columns[0]))]


def read_revision(project, sentence_id):
    with project.sessions() as session:
        return get_current_revision(session, session.get(SentenceRow, sentence_id))


def load_readings(project, directory):
    texts = [text for text in generate_sentences(230, 1)[200:] if len(text.split()) == 7][:2]
    profile = write_profile(directory / "work", texts, "forest", is_treebanked=False)
    store_profiles(project, [read_profile(Profile(profile))], False)


def test_keys_store_label_and_head_that_user_chose(project, editor, base_url):
    labels = {"deprel": ["acl:relcl", "ccomp"], "xpos": ["NNS"], "feats": ["PronType=Int,Rel"]}
    with project.sessions.begin() as session:
        session.execute(update(ModelRow).values(labels=labels))
    # A step with no path or description, as the previous version's page stored it.
    owner = json.loads(editor.text_content("#page-data"))["owner"]
    stored = {"revision": 1, "step": {"do": "tag", "word": 1, "column": "lemma", "value": "we", "id": "0"}}
    editor.evaluate(
        "([key, value]) => localStorage.setItem(key, value)", [f"{owner}:1:0", json.dumps(stored)]
    )
    editor.reload()
    wait_until_idle(editor)
    assert fetch_view(editor, base_url)["words"][0]["lemma"] == "we"

    for key, column, typed, expected in [
        ("r", "deprel", "acl", "acl"),
        ("r", "deprel", "acl:r", "acl:relcl"),
        ("r", "deprel", "cc", "cc"),
        ("p", "upos", "adj", "ADJ"),
        ("z", "xpos", "NN ", "NN"),
        ("f", "feats", "PronType=Int", "PronType=Int"),
        ("l", "lemma", "net", "net"),
    ]:
        type_in_field(editor, key, typed)
        assert fetch_view(editor, base_url)["words"][4][column] == expected

    version = fetch_view(editor, base_url)["version"]
    press_keys(editor, "t", "Enter")
    assert fetch_view(editor, base_url)["version"] == version

    editor.click("#head")
    press_keys(editor, "ArrowDown", "Enter")
    type_in_field(editor, "r", "nmod")
    editor.focus("#head")  # as after closing the list with no choice
    press_keys(editor, "1", "ArrowLeft")
    expect(editor.locator("#selected-word")).to_have_text("with")
    view = fetch_view(editor, base_url)
    assert [(word["head"], word["deprel"]) for word in view["words"]] == list(
        zip(NOUN_ATTACHMENT.heads, NOUN_ATTACHMENT.deprels, strict=True)
    )


def test_doubled_key_decides_nothing_unseen(project, editor, base_url):
    with block_api_requests(editor):
        editor.keyboard.type("221")
    wait_until_idle(editor)
    expect(editor.locator("#notices li")).to_have_text(
        ["Attach “nets” to “caught” as obl. Your first answer to this question was still being sent."]
    )
    assert fetch_view(editor, base_url)["version"] == 1
    press_keys(editor, "Escape")

    editor.clock.install(time=0)
    editor.clock.pause_at(3600)
    with editor.expect_navigation():
        editor.keyboard.press("Enter")
    editor.keyboard.press("Enter")
    expect(editor.locator("#flash")).to_contain_text("“Save” was ignored")
    editor.clock.resume()
    wait_until_idle(editor)
    assert get_state_counts(project) == {"human": 1, "queued": 2}
    expect(editor.locator("#notices")).to_be_hidden()

    # An edit made while the save waits for the server keeps the page on the sentence.
    with block_api_requests(editor):
        editor.keyboard.type("2\nlnet\n")
    expect(editor.locator("#flash")).to_contain_text("Your later edits are in a draft.")
    locate_word(editor, 5).click()
    expect(editor.locator("#lemma")).to_have_value("net")
    assert [sentence.heads for sentence in conllu.loads(export_text(project))] == [NOUN_ATTACHMENT.heads] * 2


def test_comments_flags_and_rejections_survive_expired_sign_in(project, editor, base_url):
    editor.context.clear_cookies()
    editor.keyboard.type("cIs this a pun?\n")
    sign_in_again(editor)
    expect(editor.locator(".remark")).to_have_text("first: Is this a pun?")
    wait_until_idle(editor)

    editor.context.clear_cookies()
    editor.keyboard.type("cPlease check")
    editor.click("text=Flag for a reviewer")
    sign_in_again(editor)
    expect(editor.locator("#flash")).to_contain_text("Flagged")
    wait_until_idle(editor)
    assert read_rows(project, NoteRow.text, NoteRow.is_open) == [
        ("Is this a pun?", False),
        ("Please check", True),
    ]

    editor.context.clear_cookies()
    editor.keyboard.press("Enter")
    sign_in_again(editor)
    expect(editor.locator("#notices li")).to_have_text(
        "Save. The page closed before the server confirmed it."
    )

    # The user signs in on another sentence than the one that they rejected.
    editor.context.clear_cookies()
    editor.keyboard.type("xgarbled\n")
    expect(editor.locator("#connection")).to_contain_text("no longer signed in")
    sign_in(editor, f"{base_url}/sentences/3", "first", PASSWORD)
    expect(editor.locator("#flash")).to_contain_text("Sent your earlier work")
    assert (read_revision(project, 2).state, read_revision(project, 2).detail) == (State.SET_ASIDE, "garbled")


def test_edits_from_two_tabs_or_offline_are_merged_or_reported(project, editor, base_url):
    other_tab = open_second_tab(editor)
    type_in_field(editor, "f", "Number=Plur")
    type_in_field(other_tab, "f", "Typo=Yes")
    assert fetch_view(editor, base_url)["words"][4]["feats"] == "Number=Plur|Typo=Yes"
    type_in_field(editor, "e", "text_es = a", "Escape")
    type_in_field(other_tab, "e", "text_fr = b", "Escape")

    with block_api_requests(editor):
        for item in ("Gloss=net", "Lang=en"):
            editor.keyboard.type(f"m{item}\n")
            editor.keyboard.press("ArrowLeft")  # which renders the server's value again
            editor.keyboard.press("ArrowRight")
        editor.keyboard.type("e\ntext_de = c")
        editor.keyboard.press("Escape")
    wait_until_idle(editor)
    view = fetch_view(editor, base_url)
    assert view["words"][4]["misc"] == "Gloss=net|Lang=en"
    assert sorted(view["comments"]) == ["text_de = c", "text_es = a", "text_fr = b"]

    press_keys(other_tab, "u")  # which has not seen the comment that it would undo
    expect(other_tab.locator("#notices li")).to_contain_text(["Undo."])
    assert len(fetch_view(editor, base_url)["comments"]) == 3
    press_keys(other_tab, "Escape")
    other_tab.keyboard.type("uu")
    wait_until_idle(other_tab)
    assert fetch_view(editor, base_url)["words"][4]["misc"] == "Gloss=net"

    press_keys(other_tab, "ArrowLeft", "t")
    other_tab.fill("[name=forms]", "wi|th")
    press_keys(other_tab, "Enter")
    locate_word(editor, 1).drag_to(locate_word(editor, 5))
    expect(editor.locator("#notices li")).to_contain_text(["Attach “We” to “nets”."])
    expect(locate_forms(editor)).to_have_text(["We", "caught", "fish", "wi", "th", "nets"])
    assert fetch_view(editor, base_url)["words"][0]["head"] == 2
    press_keys(editor, "Escape")
    expect(other_tab.locator("#notices")).to_be_hidden()

    with block_api_requests(editor):
        editor.keyboard.type("lwe\nrnsubj\ne\ntext_it = d")
        editor.keyboard.press("Escape")
        editor.keyboard.press("Enter")
        press_keys(other_tab, "+")
    expect(editor.locator("#refusal")).to_contain_text("“Save” was not done")
    descriptions = ["Set the lemma of “We” to “we”.", "Set the relation of “We” to nsubj."]
    expect(editor.locator("#notices strong").filter(has_text="“We”")).to_have_text(descriptions)
    check_page(editor, "not-done")
    editor.goto(f"{base_url}/sentences/2")
    expect(editor.locator("#notices li strong")).to_have_text(descriptions)
    assert "text_it = d" in fetch_view(editor, base_url)["comments"]
    assert get_state_counts(project) == {"queued": 3}


def test_draft_is_discarded_and_manual_cells_survive_reparse(project, editor, base_url):
    expect(editor.locator("#discard")).to_be_hidden()
    type_in_field(editor, "l", "net")
    editor.click("#discard")
    expect(editor.locator("#discarding")).to_be_visible()
    press_keys(editor, "Enter")
    expect(editor.locator("#lemma")).to_have_value("net")
    editor.click("#discard")
    editor.click("#discarding [value=confirm]")
    expect(editor.locator("#lemma")).to_have_value("")
    assert read_rows(project, DraftRow.sentence_id) == []

    press_keys(editor, "ArrowLeft")
    submit_with_key(editor, "/")
    type_in_field(editor, "l", "angle")
    submit_with_key(editor, "i")
    editor.click("#discard")
    editor.click("#discarding [value=confirm]")
    expect(editor.locator("#flash")).to_have_text("Your draft is discarded.")
    editor.click("text=Restore revision 1")
    expect(editor.locator(".lead")).to_have_text(VERB_ATTACHMENT.text)

    editor.goto(f"{base_url}/sentences/1?word=3")
    type_in_field(editor, "r", "iobj")
    type_in_field(editor, "p", "PROPN")
    with project.sessions.begin() as session:
        record_heartbeat(session, "mock worker", TaskQueue.PARSING)
    press_keys(editor, "ArrowRight")
    submit_with_key(editor, "/")
    ((job_id,),) = wait_until(lambda: read_rows(project, ReparseRequestRow.job_id))
    parse = make_stub_parse(make_tree("We/PRON/2/obl caught/VERB/0/root fish/NOUN/2/obj"))
    with project.sessions.begin() as session:
        reparse_requests.store_reparse_result(session, job_id, SentenceResult(0, parse.sentence, parse, None))
    expect(editor.locator("#flash")).to_have_text("Parsed again.")
    expect(editor.locator("#my-tree .label:not(.option)").filter(has_text="✓")).to_have_text(["✓ iobj"])
    words = fetch_view(editor, base_url)["words"]
    assert (words[0]["deprel"], words[2]["deprel"], words[2]["upos"]) == ("obl", "iobj", "PROPN")

    submit_with_key(editor, "i")  # a draft that holds only the parse does not prevent a restore
    editor.click("text=Restore revision 1")
    expect(editor.locator(".lead")).to_have_text(VERB_ATTACHMENT.text)


def test_joining_settled_sentence_needs_confirmation_and_splitting_restores_it(project, editor, base_url):
    editor.goto(f"{base_url}/sentences/2")
    press_keys(editor, "2")
    submit_with_key(editor, "Enter")
    settled = export_text(project)
    press_keys(editor, "j")
    expect(editor.locator("#joining")).to_contain_text("has the state human")
    press_keys(editor, "Enter")
    assert export_text(project) == settled
    press_keys(editor, "j", "Shift+Tab")
    submit_with_key(editor, "Enter")
    assert get_state_counts(project) == {"queued": 2, "set_aside": 1}
    locate_word(editor, 6).click()
    with project.sessions.begin() as session:
        record_heartbeat(session, "mock worker", TaskQueue.PARSING)
    submit_with_key(editor, "/")
    expect(editor.locator("#options strong").first).to_have_text("nets")
    assert read_rows(project, ReparseRequestRow.job_id) == []
    assert export_text(project) == settled


def test_reviewer_sees_both_sides_of_dispute_and_takes_one(app, project, page, base_url):
    write_setting(project.directory, "queue.double_share", "100")
    fill_queue(project, size=2)
    make_user(project, "reviewer", Role.REVIEWER, PASSWORD)
    annotator = ApiClient(app, "annotator")
    for _ in range(2):
        annotator.claim_next()
        annotator.submit_action("save")
    sign_in(page, base_url, "first", PASSWORD)
    split_last_token(page)
    submit_with_key(page, "Enter")
    submit_with_key(page, "b")  # the second annotator amends their opinion
    type_in_field(page, "l", "we")
    type_in_field(page, "e", "text_es = Pescamos", "Escape")
    submit_with_key(page, "Enter")
    type_in_field(page, "x", "not a sentence", None)
    submit_with_key(page, "Enter")
    page.click("text=Sign out")

    sign_in(page, f"{base_url}/sentences/2", "reviewer", PASSWORD)
    expect(page.locator("#dispute h2")).to_have_text(["annotator saved it", "first rejected it"])
    page.click("text=Reject it too")
    expect(page.locator("[name=reason]")).to_have_value("not a sentence")
    page.goto(f"{base_url}/sentences/2/history")
    expect(page.locator("main")).to_contain_text("Rejected: not a sentence")

    page.goto(f"{base_url}/sentences/1")
    expect(page.locator("#dispute p mark")).to_have_text(["nets", "net", "s"])
    expect(page.locator("#dispute section").last).to_contain_text("text_es = Pescamos")
    check_page(page, "dispute-words")
    press_keys(page, "9")
    submit_with_key(page, "Enter")
    saved = conllu.decode(read_revision(project, 1).conllu)
    assert (saved.forms[4:], saved.words[0].lemma, saved.get_comment("text_es")) == (
        ["net", "s"],
        "we",
        "Pescamos",
    )


def test_readings_page_keeps_reasons_and_outdated_answers(app, project, page, base_url, tmp_path):
    load_readings(project, tmp_path)
    write_setting(project.directory, "queue.double_share", "100")
    sign_in(page, base_url, "first", PASSWORD)
    outdated_tabs = [open_second_tab(page) for _ in range(2)]
    page.fill("#reason", "no reading fits")
    page.locator("#reason").blur()
    submit_with_key(page, "n")
    expect(page.locator("#reason")).to_have_value("no reading fits")

    submit_with_key(outdated_tabs[0], "y")
    expect(outdated_tabs[0].locator("#refusal")).to_contain_text("opposite answer in another tab")
    open_questions = {
        button.get_attribute("value") for button in page.locator("#questions button:has-text('No')").all()
    }
    next(
        button
        for button in outdated_tabs[1].locator("#questions button").all()
        if button.get_attribute("value") in open_questions
    ).click()
    expect(outdated_tabs[1].locator("#answered li")).to_have_count(2)
    submit_with_key(page, "u")
    expect(page.locator("#refusal")).to_contain_text("changed in another tab")
    expect(page.locator("#answered li")).to_have_count(2)

    page.context.clear_cookies()
    submit_with_key(page, "x")
    sign_in(page, page.url, "first", PASSWORD)
    expect(page.locator("#notices li")).to_contain_text(["Reject all."])
    submit_with_key(page, "x")
    submit_with_key(page, "b")
    expect(page.locator("#status")).to_have_text("Rejected by first: no reading fits")
    expect(page.locator("#reason")).to_have_value("")
    expect(page.locator("#answered li")).to_have_count(2)

    chooser = ApiClient(app, "chooser")
    chooser.claim_next()
    chooser.submit_action("save")
    with project.sessions.begin() as session:
        session.execute(update(UserRow).filter_by(name="first").values(role=Role.REVIEWER))
    page.reload()
    expect(page.locator(".opinion summary")).to_have_text(
        ["first rejected all readings: no reading fits", "chooser chose this reading"]
    )
    check_page(page, "readings-dispute")

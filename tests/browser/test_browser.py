"""The annotation editor in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser.support import check_page, press_keys, sign_in, submit_with_key, type_in_field
from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    PASSWORD,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    make_user,
    store_agreed_trees,
    store_parses,
)
from tests.support import export_text, get_state_counts, make_stub_parse, make_tree
from treebank.config import write_setting
from treebank.enums import Role, State
from treebank.formats import conllu
from treebank.storage.tables.diagnoses import AuxiliaryModelRow, DiagnosisRow
from treebank.web.server import run_web_server


@pytest.fixture
def open_queue(project, page):
    make_user(project, password=PASSWORD)
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        yield lambda: sign_in(page, base_url, "first", PASSWORD)


@pytest.fixture
def editor(project, page, open_queue):
    fill_queue(project)
    open_queue()
    return page


def list_saved_trees(project):
    return conllu.loads(export_text(project, states=(State.HUMAN,)))


def locate_word(page, number):
    return page.locator(f'#my-tree .word[data-word="{number}"]')


def locate_label(page, number):
    return page.locator(f'#my-tree .label:not(.option)[data-word="{number}"]')


def test_editor_answers_and_undoes_question(project, editor):
    expect(editor.locator("#text .phrase")).to_have_text(["with", "nets"])
    expect(editor.locator("#options strong")).to_have_text(["nets", "caught", "fish"])
    expect(editor.locator("#my-tree .arc.option")).to_have_count(2)
    expect(editor.locator("#after")).to_contain_text("We caught")
    check_page(editor, "question")
    press_keys(editor, "1", "u", "2")
    expect(editor.locator("#question")).to_have_text("No questions left")
    expect(locate_label(editor, 5)).to_have_text("✓ nmod")
    submit_with_key(editor, "Enter")

    expect(editor.locator("#precedents")).to_contain_text("1× before: NOUN nmod of fish")
    press_keys(editor, "=")
    submit_with_key(editor, "Enter")

    press_keys(editor, "0", "ArrowRight", "Enter", "n", "m", "Enter")
    submit_with_key(editor, "Enter")
    assert [sentence.heads for sentence in list_saved_trees(project)] == [NOUN_ATTACHMENT.heads] * 3
    expect(editor.locator("h1")).to_have_text("The queue is empty")
    check_page(editor, "empty")


def test_mouse_selects_options_and_trees_and_drags_heads(project, editor):
    editor.click("#my-tree .label.option[data-option='2']")
    expect(locate_label(editor, 5)).to_have_text("✓ nmod")
    editor.click("#compare")
    check_page(editor, "both-trees")
    editor.click("[data-rival=stanza] .label.option")
    expect(locate_label(editor, 5)).to_have_text("✓ obl")
    editor.click("[data-take=supar]")
    expect(locate_label(editor, 5)).to_have_text("✓ nmod")
    locate_word(editor, 4).drag_to(locate_word(editor, 3))
    press_keys(editor, "Escape")
    with editor.expect_navigation():
        editor.dblclick("#save")
    assert [sentence.heads for sentence in list_saved_trees(project)] == [[2, 0, 2, 3, 3]]


def test_keyboard_edits_every_column(project, editor):
    press_keys(editor, "?")
    check_page(editor, "help")
    press_keys(editor, "Escape")
    for key, text in [("p", "prop"), ("l", "net"), ("f", "number=p"), ("m", "Gloss=red"), ("z", "NNS")]:
        type_in_field(editor, key, text)
    type_in_field(editor, "e", "text_es = Pescamos con redes", "Escape")
    press_keys(editor, "w")
    expect(editor.locator("#whole tbody tr").last).to_contain_text("Number=Plur")
    check_page(editor, "whole-tree")
    submit_with_key(editor, "Enter")
    assert export_text(project).endswith(
        "# text_es = Pescamos con redes\n# tier = human\n# checked = whole\n"
        + conllu.encode(VERB_ATTACHMENT).replace(
            "nets\t_\tNOUN\t_\t_\t2\tobl\t_\t_", "nets\tnet\tPROPN\tNNS\tNumber=Plur\t2\tobl\t_\tGloss=red"
        )
    )


def test_keyboard_edits_tokens_and_boundaries(project, editor):
    forms = editor.locator("#my-tree .word text:first-of-type")
    press_keys(editor, "t")
    check_page(editor, "tokens")
    editor.fill("[name=forms]", "net|s")
    press_keys(editor, "Enter")
    expect(forms).to_have_text(["We", "caught", "fish", "with", "net", "s"])
    press_keys(editor, "+", "t")
    editor.fill("[name=forms]", "net|PL")
    press_keys(editor, "Tab", "Tab", "Enter", "ArrowLeft")
    expect(editor.locator(".multiword")).to_have_count(1)
    submit_with_key(editor, "/")
    expect(editor.locator("h1")).to_have_text("We caught fish")
    submit_with_key(editor, "j")
    expect(forms).to_have_text(["We", "caught", "fish", "with", "net", "PL"])
    assert get_state_counts(project) == {"queued": 3, "set_aside": 1}


def test_editor_skips_comments_flags_rejects_and_restores(project, editor):
    submit_with_key(editor, "s")
    with editor.expect_navigation():
        type_in_field(editor, "c", "Is this <b>a pun?", None)
        editor.keyboard.press("Enter")
    expect(editor.locator(".remark")).to_have_text("first: Is this <b>a pun?")
    press_keys(editor, "c", "Tab", "Tab")
    submit_with_key(editor, "Enter")
    type_in_field(editor, "x", "spam", None)
    submit_with_key(editor, "Enter")
    assert get_state_counts(project) == {"queued": 2, "set_aside": 1}
    expect(editor.get_by_role("button", name="Show the 1 that you skipped")).to_be_visible()
    editor.click("text=Back to your last decision")
    expect(editor.locator("#status")).to_have_text("Rejected by first: spam")
    submit_with_key(editor, "i")
    check_page(editor, "history")
    editor.click("text=Restore revision 1")
    expect(editor.locator(".revision")).to_have_count(3)
    assert get_state_counts(project) == {"queued": 3}


def test_validation_error_highlights_word_and_keeps_edit(project, editor):
    type_in_field(editor, "r", "obj")
    press_keys(editor, "Enter")
    expect(editor.locator(".word.faulty")).to_contain_text("caught")
    check_page(editor, "fault")
    assert list_saved_trees(project) == []
    submit_with_key(editor, "y")
    assert list_saved_trees(project)[0].deprels[4] == "obj"


def test_draft_survives_reload_disconnection_and_expired_sign_in(project, editor):
    press_keys(editor, "2")
    type_in_field(editor, "l", "net", None)
    editor.reload()
    expect(editor.locator("#lemma")).to_have_value("net")

    editor.route("**/api/**", lambda route: route.abort())
    editor.keyboard.type("mGloss=red\n")
    expect(editor.locator("#connection")).to_contain_text("not answering")
    editor.unroute("**/api/**")
    expect(editor.locator("#connection")).to_be_hidden()

    with run_web_server(project, "127.0.0.1", 0) as restarted:
        editor.goto(f"{restarted}/queue")
        editor.context.clear_cookies()
        editor.keyboard.type("zNNS\n")
        editor.click("text=Sign in and go on")
        sign_in(editor, editor.url, "first", PASSWORD)
        submit_with_key(editor, "Enter")
    last = list_saved_trees(project)[0].words[4]
    assert (last.deprel, last.lemma, last.misc, last.xpos) == ("nmod", "net", "Gloss=red", "NNS")


def test_editor_detects_second_tab_and_newer_revision(app, project, editor):
    other = editor.context.new_page()
    other.goto(editor.url)
    press_keys(other, "2")
    press_keys(editor, "Enter")
    expect(editor.locator("#refusal")).to_contain_text("another tab")
    expect(locate_label(editor, 5)).to_have_text("✓ nmod")
    submit_with_key(editor, "Enter")
    submit_with_key(other, "Enter")
    editor.go_back()
    expect(editor.locator("#status")).to_have_text("Settled by first: questions answered")
    type_in_field(editor, "l", "we")
    reviewer = ApiClient(app, "reviewer", Role.REVIEWER).open_sentence(1)
    assert len(reviewer.get_history(1)) == 2
    reviewer.submit_action("restore", number=1)
    press_keys(editor, "Enter")
    expect(editor.locator("#stale")).to_be_visible()
    with editor.expect_navigation():
        editor.click("text=Save mine over it")
    assert list_saved_trees(project)[0].words[0].lemma == "we"


def test_ud_goal_requires_full_review_of_agreed_sentence(project, page, open_queue):
    write_setting(project.directory, "queue.goal", "ud")
    store_agreed_trees(project, VERB_ATTACHMENT)
    open_queue()
    press_keys(page, "Enter")
    expect(page.locator("#question")).to_have_text("Check the whole tree")
    submit_with_key(page, "Enter")
    page.click("text=Dashboard")
    expect(page.locator("#releasable")).to_contain_text("5 releasable words")


def test_editor_escapes_html_in_sentence(project, page, open_queue):
    sentence = make_tree("a/X/0/root b/X/1/dep")
    sentence.words[0].form, sentence.words[1].form = "</script><b>{{7*7}}</b>", "\"'><img/src=x>"
    store_parses(project, [make_stub_parse(sentence, sentence.with_tree([2, 0], ["dep", "root"]))])
    open_queue()
    expect(page.locator("h1")).to_have_text(sentence.text)
    expect(page.locator("#my-tree .word text:first-of-type")).to_have_text(sentence.forms)
    for key in "vw":
        expect(page.locator("main b, main img")).to_have_count(0)
        press_keys(page, key)
    expect(page.locator("main b, main img")).to_have_count(0)


def test_editor_renders_hebrew_chinese_and_long_sentence_in_small_viewport(project, page, open_queue):
    hebrew = make_tree("ספר/NOUN/0/root טוב/ADJ/1/amod"), make_tree("ספר/NOUN/0/root טוב/ADJ/1/acl")
    chinese = make_tree("我们/PRON/2/nsubj 钓/VERB/0/root 鱼/NOUN/2/obj")
    for word in chinese.words[:2]:
        word.misc = "SpaceAfter=No"
    heads = [n if n % 4 else 1 for n in range(1, 80)]  # 20 nested arcs
    long = make_tree("go/VERB/0/root" + "".join(f" onwards/ADV/{head}/advmod" for head in heads))
    store_parses(
        project,
        [
            make_stub_parse(*hebrew, HIGH_CONFIDENCE),
            make_stub_parse(chinese, chinese.with_tree([2, 0, 2], ["nsubj", "root", "obl"]), HIGH_CONFIDENCE),
            make_stub_parse(
                long,
                long.with_tree(long.heads, [*long.deprels[:59], "dep", *long.deprels[60:]]),
                HIGH_CONFIDENCE,
            ),
        ],
    )
    page.set_viewport_size({"width": 1024, "height": 640})
    open_queue()
    assert locate_word(page, 1).bounding_box()["x"] > locate_word(page, 2).bounding_box()["x"]
    press_keys(page, "ArrowRight")
    expect(page.locator("#selected-word")).to_have_text("ספר")
    submit_with_key(page, "s")
    expect(page.locator("h1")).to_have_text("我们钓鱼")
    expect(page.locator("#options strong")).to_have_text(["鱼", "钓"])
    submit_with_key(page, "s")
    for number in (60, 45):
        box = locate_word(page, number).bounding_box()
        assert 150 < box["x"] < box["x"] + box["width"] < 880
        expect(locate_word(page, number)).to_be_in_viewport(ratio=1)
        press_keys(page, *["ArrowLeft"] * 15)
    expect(page.locator("#overview .arc")).to_have_count(80)
    last, controls = (page.locator(part).last.bounding_box() for part in ("#options button", ".controls"))
    assert last["y"] + last["height"] < controls["y"] < 640


def test_editor_shows_diagnosis_and_filters_queue_by_fluency(project, page, open_queue):
    fill_queue(project)
    with project.sessions.begin() as session:
        session.add(AuxiliaryModelRow(name="classification", sha256="", facts={}))
        diagnosis = {"heads": [2, 0, 2, 5, 0], "wrong": [3], "gaps": [4], "fluency": 61.2, "is_fluent": False}
        session.add(DiagnosisRow(sentence_id=2, **diagnosis))
    open_queue()
    expect(page.locator("#diagnosis")).to_be_hidden()
    press_keys(page, "o")
    page.select_option("[name=fluency]", "disfluent")
    page.focus("#ordering button.primary")
    submit_with_key(page, "Enter")
    expect(page.locator("#diagnosis")).to_have_text(
        "Fluency 61, disfluent. Likely errors: “fish”, a word missing after “with”. "
        "Reliable: [We caught fish] [with nets]"
    )
    expect(page.locator("#text .wrong")).to_have_text("fish")
    expect(page.locator("#my-tree .arc.cut")).to_have_count(1)
    check_page(page, "fragments")
    press_keys(page, "1")
    expect(page.locator("#my-tree .arc.cut")).to_have_count(0)
    submit_with_key(page, "Enter")
    expect(page.locator("main")).to_contain_text("You are looking at disfluent sentences only.")

"""The list of uncertain cells, the scheme and the lexicon in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser.support import check_page, press_keys, sign_in, submit_with_key, type_in_field
from tests.factories import HIGH_CONFIDENCE, PASSWORD, ApiClient, make_tagged_parse, make_user, store_parses
from tests.support import make_stub_parse, make_tree
from treebank.enums import Role
from treebank.web.server import run_web_server


@pytest.fixture
def open_page(project, page):
    """Yield a function that signs in as an admin and opens a path."""
    make_user(project, role=Role.ADMIN, password=PASSWORD)
    with run_web_server(project, "127.0.0.1", 0) as base_url:
        yield lambda path: sign_in(page, base_url + path, "first", PASSWORD)


@pytest.fixture
def editor(project, page, open_page):
    store_parses(project, [make_tagged_parse() for _ in range(3)])
    open_page("/queue")
    return page


def test_click_corrects_one_row_and_enter_confirms_others(app, editor):
    expect(editor.locator("#options li")).to_have_count(3)
    check_page(editor, "review")
    editor.click("[data-item='3 lemma'] [data-option='2']")
    expect(editor.locator("#options li")).to_have_count(2)
    submit_with_key(editor, "Enter")
    revision = ApiClient(app, "reader").get_history(1)[-1]
    assert (revision["set_cells"], revision["confirmed_cells"]) == ([[3, "lemma"]], [[2, "upos"], [3, "arc"]])
    expect(editor.locator("#status")).to_have_text("Follows earlier corrections: banks")


def test_keys_move_in_list_and_confirm_phrase(editor):
    press_keys(editor, "ArrowDown", "2")
    expect(editor.locator("#deprel")).to_have_value("iobj")
    expect(editor.locator("#options .active")).to_have_attribute("data-item", "3 lemma")
    type_in_field(editor, "0", "Bank")
    expect(editor.locator("#options li")).to_have_count(1)
    press_keys(editor, "d", "g")
    expect(editor.locator("#question")).to_have_text("No questions left")


@pytest.mark.parametrize(("whole_tree_key", "slash_key"), [("'", ","), ("ц", ","), ("Ц", ",")])
def test_shortcuts_use_physical_keys_of_hebrew_and_russian_layouts(editor, whole_tree_key, slash_key):
    def dispatch_key(code, key, has_shift=False):
        editor.dispatch_event("body", "keydown", {"code": code, "key": key, "shiftKey": has_shift})

    dispatch_key("KeyQ", "/")  # on a Hebrew layout; it must not split the sentence
    dispatch_key("KeyW", whole_tree_key, whole_tree_key.isupper())
    expect(editor.locator("#question")).to_have_text("Check the whole tree")
    expect(editor.locator("#refusal")).to_be_hidden()
    dispatch_key("Slash", slash_key, has_shift=True)
    expect(editor.locator("#help")).to_be_visible()


def test_unknown_label_is_marked_and_added_by_reviewer(editor):
    tree_top = editor.locator("#trees").bounding_box()["y"]
    press_keys(editor, "ArrowDown")
    type_in_field(editor, "r", "obj:theme ")
    press_keys(editor, "ArrowLeft", "Enter")
    expect(editor.locator(".word.faulty.selected")).to_contain_text("banks")
    assert editor.locator("#trees").bounding_box()["y"] == tree_top
    check_page(editor, "unknown-label")
    editor.click("text=Add it to the scheme")
    editor.fill("[name=description]", "its theme")
    check_page(editor, "scheme")
    submit_with_key(editor, "Enter")
    expect(editor.locator("#refusal")).to_be_hidden()
    expect(editor.locator("#guidelines")).to_contain_text("VERB")
    submit_with_key(editor, "Enter")
    expect(editor.locator("#flash")).to_contain_text("Saved")


def test_both_trees_of_long_sentence_are_in_viewport(project, page, open_page):
    heads = [number if number % 4 else 1 for number in range(1, 60)]
    tree = make_tree("go/VERB/0/root" + "".join(f" onwards/ADV/{head}/advmod" for head in heads))
    other = tree.with_tree([*tree.heads[:30], 29, *tree.heads[31:]], tree.deprels)
    store_parses(project, [make_stub_parse(tree, other, HIGH_CONFIDENCE)])
    open_page("/queue")
    press_keys(page, "v")
    check_page(page, "both-long-trees")
    for name in ("stanza", "supar"):
        expect(page.locator(f"[data-rival={name}] .word[data-word='31']")).to_be_in_viewport(ratio=1)


def test_enter_shows_hidden_rows_before_it_confirms_them(app, project, page, open_page):
    tree = make_tree("go/VERB/0/root" + " on/ADV/1/advmod" * 14)
    store_parses(
        project, [make_stub_parse(tree, tree.with_tree(tree.heads, ["root", *["dep"] * 14]), HIGH_CONFIDENCE)]
    )
    open_page("/queue")
    expect(page.locator("#save")).to_contain_text("more")
    press_keys(page, "Enter")
    expect(page.locator("#save")).to_contain_text("Confirm and save")
    submit_with_key(page, "Enter")
    assert len(ApiClient(app, "reader").get_history(1)[-1]["confirmed_cells"]) == 14


def test_reviewer_goes_from_flag_to_flag(app, project, page, open_page):
    store_parses(project, [make_tagged_parse() for _ in range(3)])
    annotator = ApiClient(app, "second")
    for sentence_id in (3, 1):
        annotator.open_sentence(sentence_id).post_action("notes", text="unsure", flag=True)
    open_page("/review/next")
    assert page.url.endswith("/sentences/3")
    submit_with_key(page, "Enter")
    assert page.url.endswith("/sentences/1")
    submit_with_key(page, "Enter")
    expect(page.locator("h1")).to_have_text("Nothing to review")


def test_lexicon_entry_is_previewed_corrected_and_undone(project, page, open_page):
    store_parses(project, [make_tagged_parse("banc") for _ in range(3)])
    open_page("/lexicon")
    check_page(page, "lexicon")
    lemma = page.get_by_label("Lemma of banks")
    lemma.fill("bank")
    submit_with_key(page, "Enter")
    expect(page.locator("h1")).to_have_text("Up to 3 words would change")
    check_page(page, "lexicon-preview")
    page.click("text=Apply")
    expect(lemma).to_have_value("bank")
    for _ in range(2):  # the button, and its confirmation
        with page.expect_navigation():
            page.get_by_role("button", name="Undo").click()
    expect(lemma).to_have_value("banc")

"""Bulk changes on the pages: nothing is committed until the user confirms the current count."""

import html
import re

import pytest
from sqlalchemy import select
from werkzeug.datastructures import MultiDict

from tests.factories import PASSWORD, VERB_ATTACHMENT, ApiClient, make_user, store_agreed_trees
from tests.integration.test_web import post_form, sign_in_client
from tests.support import export_text, get_state_counts
from treebank.enums import DataSplit, Role
from treebank.formats import conllu
from treebank.storage.tables.core import CorpusRow, DocumentRow, ReplacementRow

REPLACE_URL = "/search/replace?q=nets&node=word&key=lemma&value=net"


@pytest.fixture
def admin(app, project):
    make_user(project, role=Role.ADMIN, password=PASSWORD)
    return sign_in_client(app)


def submit_form(client, path, **fields):
    return post_form(client, path, form_path="/search", **fields)


def confirm_page(client, page):
    """Submit the hidden fields of `page` to its own URL, as its button does."""
    fields = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)">', page.text)
    return client.post(
        page.request.url, data=MultiDict((name, html.unescape(value)) for name, value in fields)
    )


def get_heading(page):
    return re.search("<h1>(.*)</h1>", page.text)[1]


def read_column(project, column):
    with project.sessions() as session:
        return session.scalars(select(column).order_by(column.class_.id)).all()


def read_lemmas(project):
    return [sentence.words[4].lemma for sentence in conllu.loads(export_text(project))]


def test_send_back_requires_current_count(app, project, admin):
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 3)
    page = submit_form(admin, "/project/send-back", corpus=read_column(project, CorpusRow.name)[0], model=1)
    assert (page.status_code, get_heading(page)) == (200, "Send 3 sentences back to the queue?")
    assert get_state_counts(project) == {"agreed": 3}

    ApiClient(app, "reviewer", Role.REVIEWER).open_sentence(1).submit_action("save")
    page = confirm_page(admin, page)
    assert (page.status_code, "changed from 3 to 2" in page.text) == (409, True)
    assert get_state_counts(project) == {"human": 1, "agreed": 2}

    assert confirm_page(admin, page).status_code == 303
    assert get_state_counts(project) == {"human": 1, "queued": 2}
    repeated_page = confirm_page(admin, page)
    assert (repeated_page.status_code, get_heading(repeated_page)) == (409, "Nothing to change")


def test_replace_and_undo_require_current_count(app, project, admin):
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 3)
    reviewer = ApiClient(app, "reviewer", Role.REVIEWER)
    preview = admin.get(REPLACE_URL)
    reviewer.open_sentence(1).submit_action("save")
    page = confirm_page(admin, preview)
    assert (page.status_code, get_heading(page)) == (409, "Replace in 2 sentences?")
    assert (read_lemmas(project), read_column(project, ReplacementRow.id)) == (["_"] * 3, [])
    assert confirm_page(admin, page).status_code == 303

    page = submit_form(admin, f"/replacements/{read_column(project, ReplacementRow.id)[0]}/undo")
    assert get_heading(page) == "Undo the replacement in 2 sentences?"
    assert read_lemmas(project) == ["_", "net", "net"]
    reviewer.open_sentence(2).submit_action("save")
    page = confirm_page(admin, page)
    assert (page.status_code, get_heading(page)) == (409, "Undo the replacement in 1 sentence?")
    assert read_column(project, ReplacementRow.is_undone) == [False]
    assert confirm_page(admin, page).status_code == 303
    assert read_lemmas(project) == ["_", "net", "_"]


def test_replace_is_confirmed_by_its_preview(project, admin):
    store_agreed_trees(project, VERB_ATTACHMENT)
    assert confirm_page(admin, admin.get(REPLACE_URL)).status_code == 303
    assert read_lemmas(project) == ["net"]


def test_assigning_several_documents_requires_confirmation(project, admin):
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 45)  # documents of 20, 20 and 5 sentences
    second_id, third_id = (make_user(project, name).id for name in ("second", "third"))
    path = "/project/corpora/1"
    assert submit_form(admin, path, person=second_id, document=1).status_code == 303

    page = submit_form(admin, path, person=third_id, document=[1, 3])
    assert get_heading(page) == "Assign 2 documents to third?"
    assert "25 parsed sentences. Documents taken from other users: 1." in page.text
    assert read_column(project, DocumentRow.assignee_id) == [second_id, None, None]
    confirm_page(admin, page)
    assert read_column(project, DocumentRow.assignee_id) == [third_id, None, third_id]

    page = submit_form(admin, path, person="", all="")
    assert get_heading(page) == "Unassign 2 documents?"
    submit_form(admin, path, person=second_id, document=2)
    page = confirm_page(admin, page)
    assert (page.status_code, "45 parsed sentences" in page.text) == (409, True)
    assert read_column(project, DocumentRow.assignee_id) == [third_id, second_id, third_id]
    confirm_page(admin, page)
    assert read_column(project, DocumentRow.assignee_id) == [None] * 3


def test_held_out_check_requires_confirmation(project, admin):
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 3)
    with project.sessions.begin() as session:
        session.get_one(DocumentRow, 1).split = DataSplit.TEST
    page = submit_form(admin, "/project/held-out", split="test", words=1)
    assert get_heading(page) == "Queue 3 sentences for a full review?"
    assert "1 test document with 15 unchecked words" in page.text
    assert (get_state_counts(project), read_column(project, DocumentRow.is_requested)) == (
        {"agreed": 3},
        [False],
    )
    assert confirm_page(admin, page).status_code == 303
    assert (get_state_counts(project), read_column(project, DocumentRow.is_requested)) == (
        {"queued": 3},
        [True],
    )

"""Admin views: the Project page, held-out reviews and document assignment."""

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import DataSplit, Role, format_count
from treebank.errors import TreebankError
from treebank.operations.accounts.users import list_users
from treebank.operations.annotation.assignments import (
    DOCUMENTS_PER_PAGE,
    assign_documents,
    count_assignment,
    list_documents,
)
from treebank.operations.corpora import holdout
from treebank.operations.revisions import state_changes
from treebank.storage.sentences import count_states, get_corpus_id
from treebank.storage.tables.core import CorpusRow, UserRow
from treebank.web.authorization import require_role
from treebank.web.confirmation import get_confirmed_count, require_confirmation
from treebank.web.context import get_current_user, get_database_session
from treebank.web.views import corpora, settings, training, uploads
from treebank.web.views.project_page import flash_and_redirect, render_form_error, render_project_page

pages = Blueprint("managing", __name__)
for module in (uploads, training, corpora, settings):
    pages.register_blueprint(module.pages)


@pages.get("/project", endpoint="overview")
@require_role(Role.ADMIN)
def show_project() -> str:
    """Render the project administration page."""
    return render_project_page()


@pages.post("/project/held-out", endpoint="request_check")
@require_role(Role.ADMIN)
def queue_full_review() -> ResponseReturnValue:
    """Queue held-out documents for a full review, after a confirmation."""
    split = DataSplit.TEST if request.form.get("split") == DataSplit.TEST else DataSplit.DEV
    try:
        plan = holdout.plan_review(get_database_session(), split, request.form.get("words", 1, int))
    except TreebankError as error:
        return render_form_error("held-out", error)
    require_confirmation(
        plan.sentence_count,
        title=f"Queue {format_count(plan.sentence_count, 'sentence')} for a full review?",
        description=(
            f"{format_count(len(plan.document_ids), f'{split} document')} with "
            f"{format_count(plan.word_count, 'unchecked word')} will come first in the queue. "
            "The agreed sentences among these leave the treebank until they are reviewed."
        ),
        button="Queue for a full review",
        cancel_url=url_for("managing.overview"),
    )
    holdout.queue_review(get_database_session(), plan)
    get_database_session().commit()
    return flash_and_redirect(
        f"{format_count(plan.word_count, 'word')} of {split} now come first in the queue."
    )


@pages.post("/project/send-back", endpoint="send_back")
@require_role(Role.ADMIN)
def requeue_agreed() -> ResponseReturnValue:
    """Return the agreed sentences of a corpus to the queue, after a confirmation."""
    corpus_id = get_corpus_id(get_database_session(), request.form["corpus"])
    model_id = request.form.get("model", type=int)
    model_clause = f" from model {model_id}" if model_id else ""
    if get_confirmed_count() is None:
        count = state_changes.count_agreed(get_database_session(), corpus_id, model_id)
    else:
        count = state_changes.requeue_agreed_in_corpus(
            get_database_session(), get_current_user(), corpus_id, model_id
        )
    require_confirmation(
        count,
        title=f"Send {format_count(count, 'sentence')} back to the queue?",
        description=(
            f"The agreed sentences of {request.form['corpus']}{model_clause} would leave the treebank "
            "until an annotator decides them. This cannot be undone in one step."
        ),
        button="Send back",
        cancel_url=url_for("dashboard.overview")
        if model_id
        else url_for("managing.documents", corpus_id=corpus_id),
    )
    get_database_session().commit()
    flash(f"Sent {format_count(count, 'sentence')} back to the queue.")
    return redirect(url_for("dashboard.overview"), 303)


@pages.get("/project/corpora/<int:corpus_id>", endpoint="documents")
@require_role(Role.ADMIN)
def show_documents(corpus_id: int) -> str:
    """Render one page of a corpus's documents with their assignees."""
    page = max(request.args.get("page", 1, int), 1)
    documents = list_documents(get_database_session(), corpus_id, page)
    return render_template(
        "documents.html",
        corpus=get_database_session().get(CorpusRow, corpus_id) or abort(404),
        counts=count_states(get_database_session(), corpus_id).sentences,
        documents=documents,
        page=page,
        has_more=len(documents) == DOCUMENTS_PER_PAGE,
        users={account.id: account for account in list_users(get_database_session())},
    )


@pages.post("/project/corpora/<int:corpus_id>", endpoint="assign")
@require_role(Role.ADMIN)
def update_assignment(corpus_id: int) -> ResponseReturnValue:
    """Assign or unassign documents. Anything but a single document needs a confirmation."""
    assignee_id = request.form.get("person", type=int)
    assignee = (get_database_session().get(UserRow, assignee_id) or abort(404)) if assignee_id else None
    document_ids = None if "all" in request.form else request.form.getlist("document", int)
    documents_url = url_for("managing.documents", corpus_id=corpus_id, page=request.args.get("page"))
    if document_ids is None or len(document_ids) != 1:
        _confirm_assignment(corpus_id, document_ids, assignee, documents_url)
    assign_documents(get_database_session(), corpus_id, document_ids, assignee)
    get_database_session().commit()
    return redirect(documents_url, 303)


def _confirm_assignment(
    corpus_id: int, document_ids: list[int] | None, assignee: UserRow | None, cancel_url: str
) -> None:
    """Require a confirmation of the document count. The sentence count grows while the corpus is parsed."""
    counts = count_assignment(get_database_session(), corpus_id, document_ids, assignee)
    subject = format_count(counts.document_count, "document")
    description = (
        f"The assignee changes for {subject} with {format_count(counts.sentence_count, 'parsed sentence')}."
    )
    if assignee and counts.reassigned_count:
        description += f" Documents taken from other users: {counts.reassigned_count:,}."
    require_confirmation(
        counts.document_count,
        title=f"Assign {subject} to {assignee.name}?" if assignee else f"Unassign {subject}?",
        description=description,
        button="Assign" if assignee else "Unassign",
        cancel_url=cancel_url,
    )

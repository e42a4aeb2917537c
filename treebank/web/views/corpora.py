"""The page of one corpus: its splits and metadata, and withdrawing it."""

from typing import Any

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import DataSplit, Role, format_count
from treebank.errors import ConflictError, TreebankError
from treebank.operations.corpora.corpus_metadata import replace_corpus_metadata
from treebank.operations.corpora.deletion import count_annotated_sentences, delete_corpus
from treebank.operations.corpora.summary import measure_splits
from treebank.operations.releases.splits import move_corpus
from treebank.storage.sentences import count_states
from treebank.storage.tables.core import CorpusRow
from treebank.web.authorization import require_role
from treebank.web.confirmation import require_confirmation
from treebank.web.context import get_current_project, get_database_session
from treebank.web.forms import SplitForm, WithdrawalForm, require_valid_form
from treebank.web.messages import format_remark, list_named_fields
from treebank.web.views.project_page import flash_and_redirect

pages = Blueprint("corpora", __name__, url_prefix="/project/corpora/<int:corpus_id>")

_SUGGESTED_METADATA_KEYS = ("licence", "genre")


@pages.get("/details", endpoint="show")
@require_role(Role.ADMIN)
def show_corpus(corpus_id: int) -> str:
    """Render the page of a corpus."""
    return _render_corpus_page(corpus_id)


@pages.post("/split", endpoint="move")
@require_role(Role.ADMIN)
def move_to_split(corpus_id: int) -> ResponseReturnValue:
    """Move a corpus to the form's split, after a confirmation of the number of its documents.

    The confirmation is needed because a move back cannot restore sampled splits.
    """
    session, form = get_database_session(), SplitForm(request.form)
    corpus = _get_corpus_or_404(corpus_id)
    try:
        require_valid_form(form)
        split = DataSplit(form.split.data) if form.split.data else None
        move = move_corpus(session, corpus.name, split, get_current_project().settings.splits.held_out)
    except TreebankError as error:
        return _render_error(corpus_id, "splits", error)
    sizes = ", ".join(f"{count:,} in {name}" for name, count in move.splits.items())
    if move.moved_sentences:
        require_confirmation(
            sum(size.document_count for size in measure_splits(session, corpus_id).values()),
            title=f"Move {format_count(move.moved_sentences, 'sentence')} of {corpus.name}?",
            description=" ".join([f"Its sentences will be: {sizes}.", *map(format_remark, move.remarks)]),
            button="Move",
            cancel_url=url_for(".show", corpus_id=corpus_id),
        )
    return _commit_and_redirect(
        corpus_id, f"Moved {format_count(move.moved_sentences, 'sentence')}. The corpus has {sizes}."
    )


@pages.post("/metadata", endpoint="metadata")
@require_role(Role.ADMIN)
def save_metadata(corpus_id: int) -> ResponseReturnValue:
    """Replace the metadata of a corpus with the form's keys and values."""
    corpus = _get_corpus_or_404(corpus_id)
    entries = list(zip(request.form.getlist("key"), request.form.getlist("value"), strict=False))
    initial_metadata = dict(
        zip(request.form.getlist("initial_key"), request.form.getlist("initial_value"), strict=False)
    )
    try:
        replace_corpus_metadata(get_database_session(), corpus, entries, initial_metadata)
    except ConflictError as error:
        return _render_error(corpus_id, "metadata", error)
    except TreebankError as error:
        return _render_error(corpus_id, "metadata", error, metadata_entries=entries)
    return _commit_and_redirect(corpus_id, "The metadata is saved.")


@pages.post("/withdraw", endpoint="withdraw")
@require_role(Role.ADMIN)
def withdraw_corpus(corpus_id: int) -> ResponseReturnValue:
    """Delete a corpus, after a confirmation.

    The confirmed count is that of the annotated sentences if they are discarded. Otherwise it is that of
    the file's passages, because the sentence count grows while the corpus is parsed.
    """
    session, form = get_database_session(), WithdrawalForm(request.form)
    corpus = _get_corpus_or_404(corpus_id)
    annotated_count = count_annotated_sentences(session, corpus_id)
    annotated = format_count(annotated_count, "sentence")
    is_discarding = annotated_count and form.work.data == "discard"
    try:
        require_valid_form(form)
        if not annotated_count or form.work.data:  # otherwise `delete_corpus` asks for the choice
            require_confirmation(
                annotated_count if is_discarding else corpus.passages,
                title=f"Withdraw {corpus.name}?",
                description=(
                    f"Its text and trees are deleted, including the annotators’ work on {annotated}."
                    if is_discarding
                    else f"Its text and trees are deleted, except the {annotated} with annotators’ work."
                    if annotated_count
                    else "Its text and trees are deleted. You can upload the file again."
                )
                + " Releases and trained models do not change.",
                button="Withdraw",
                cancel_url=url_for(".show", corpus_id=corpus_id),
            )
        counts = delete_corpus(
            session, corpus.name, form.work.data if annotated_count and form.work.data else None
        )
    except TreebankError as error:
        return _render_error(corpus_id, "withdraw", error)
    session.commit()
    retained = f", except {format_count(counts['kept'], 'sentence')}" if counts["kept"] else ""
    return flash_and_redirect(f"Withdrew {corpus.name}{retained}.")


def _get_corpus_or_404(corpus_id: int) -> CorpusRow:
    return get_database_session().get(CorpusRow, corpus_id) or abort(
        404, "This corpus does not exist. It may have been withdrawn."
    )


def _commit_and_redirect(corpus_id: int, message: str) -> ResponseReturnValue:
    get_database_session().commit()
    flash(message)
    return redirect(url_for(".show", corpus_id=corpus_id), 303)


def _render_error(
    corpus_id: int, section: str, error: TreebankError, **overrides: Any
) -> ResponseReturnValue:
    get_database_session().rollback()
    page = _render_corpus_page(
        corpus_id, errors={section: error}, invalid_fields=list_named_fields(error), **overrides
    )
    return page, 409 if isinstance(error, ConflictError) else 422


def _render_corpus_page(corpus_id: int, **overrides: Any) -> str:
    session, corpus = get_database_session(), _get_corpus_or_404(corpus_id)
    context = {
        "corpus": corpus,
        "counts": count_states(session, corpus_id).sentences,
        "splits": measure_splits(session, corpus_id),
        "split_form": SplitForm(request.form),
        "metadata_entries": [*(dict.fromkeys(_SUGGESTED_METADATA_KEYS, "") | corpus.meta).items(), ("", "")],
        "annotated_count": count_annotated_sentences(session, corpus_id),
        "withdrawal_form": WithdrawalForm(),
        "errors": {},
        "invalid_fields": [],
    }
    return render_template("corpus.html", **context | overrides)

"""The annotation pages: the queue, a sentence and its history. Tree edits go through the API."""

from functools import partial

from flask import Blueprint, abort, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from werkzeug.wrappers import Response

from treebank.enums import Fluency, FragmenterMethod, ModelState, Order, Role, State
from treebank.formats.drawing import render_latex, render_svg
from treebank.hpsg.draft import DiscriminantDraft
from treebank.operations.admin.first_steps import get_first_steps
from treebank.operations.annotation import concordance, history, queue
from treebank.operations.annotation.permissions import get_lock_reason
from treebank.operations.annotation.preparation import prepare_claimed_sentence
from treebank.operations.annotation.queue import QueueFilter
from treebank.operations.extensions.project_types import Feature
from treebank.operations.revisions import comments
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.scheme.declaration import ANY_UPOS
from treebank.storage.auxiliary_models import get_latest_auxiliary_model
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import count_states, decode_revision, list_corpora
from treebank.storage.tables.core import CorpusRow, ModelRow, SentenceRow
from treebank.web.api.schemas import build_sentence_view
from treebank.web.authorization import mark_download, require_role
from treebank.web.context import (
    SENTENCE_ROUTE,
    get_current_project,
    get_current_user,
    get_database_session,
    get_sentence_or_404,
    open_user_annotation_session,
)

pages = Blueprint("queue", __name__)

_DRAWING_FORMATS = {"svg": (render_svg, "image/svg+xml"), "tex": (render_latex, "text/x-tex")}


@pages.get("/queue", endpoint="next_sentence")
@require_role(Role.ANNOTATOR)
def show_next_sentence() -> ResponseReturnValue:
    """Claim and render the user's next sentence, or render the empty-queue page."""
    sentence = queue.claim_next_sentence(
        get_database_session(), get_current_user(), get_current_project().settings.queue, _read_queue_filter()
    )
    if sentence:
        return _render_sentence_page(sentence)
    get_database_session().commit()
    return render_template(
        "queue_empty.html",
        first_steps=get_first_steps(get_database_session()),
        has_model=get_active_model(get_database_session()) is not None,
        skipped_count=queue.count_skipped(get_database_session(), get_current_user()),
        **_get_queue_context(),
    )


@pages.post("/queue", endpoint="choose")
@require_role(Role.ANNOTATOR)
def set_queue_filter() -> ResponseReturnValue:
    """Store the queue's order and filter in the session cookie, and release the user's claim."""
    order = request.form.get("order", Order.AUTO, Order)
    corpus_id = request.form.get("corpus", type=int)
    if corpus_id and not get_database_session().get(CorpusRow, corpus_id):
        abort(404, f"There is no corpus {corpus_id}.")
    session["wishes"] = (
        order,
        corpus_id,
        request.form.get("fluency", type=Fluency),
    )
    queue.release_claim(get_database_session(), get_current_user())
    return _commit_and_redirect()


@pages.post("/queue/unskip", endpoint="unskip")
@require_role(Role.ANNOTATOR)
def clear_skipped() -> ResponseReturnValue:
    """Return the sentences that the user has skipped to their queue."""
    queue.clear_skips(get_database_session(), get_current_user())
    return _commit_and_redirect()


@pages.get(SENTENCE_ROUTE, endpoint="show")
@require_role(Role.ANNOTATOR)
def show_sentence(sentence_id: int) -> ResponseReturnValue:
    """Render a sentence, and claim it if it is queued."""
    sentence = get_sentence_or_404(sentence_id)
    queue.claim_if_queued(
        get_database_session(), get_current_user(), sentence, get_current_project().settings.queue
    )
    return _render_sentence_page(sentence)


@pages.get(f"{SENTENCE_ROUTE}/tree.<extension>", endpoint="drawing")
@require_role(Role.ANNOTATOR)
@mark_download
def download_drawing(sentence_id: int, extension: str) -> ResponseReturnValue:
    """Send the tree that the user sees in the editor, as SVG or as LaTeX."""
    render, mimetype = _DRAWING_FORMATS.get(extension) or abort(404)
    tree = open_user_annotation_session(get_sentence_or_404(sentence_id)).load_draft().sentence
    headers = {"Content-Disposition": f"attachment; filename=tree-{sentence_id}.{extension}"}
    return Response(render(tree), mimetype=mimetype, headers=headers)


@pages.get(f"{SENTENCE_ROUTE}/history", endpoint="revisions")
@require_role(Role.ANNOTATOR)
def show_history(sentence_id: int) -> ResponseReturnValue:
    """Render the revisions of a sentence."""
    annotation_session = open_user_annotation_session(get_sentence_or_404(sentence_id))
    return render_template(
        "history.html",
        sentence=annotation_session.sentence,
        latest_revision=annotation_session.latest_number,
        has_draft=bool(annotation_session.draft_version),
        is_draft_edited=bool(annotation_session.draft_version) and annotation_session.load_draft().is_edited,
        entries=history.list_history(annotation_session),
        second_opinion=history.get_second_opinion(annotation_session),
        lock_reason=get_lock_reason(annotation_session),
        decode_revision=decode_revision,
        find_cell_origins=partial(history.find_cell_origins, annotation_session.sentence),
    )


@pages.post(f"{SENTENCE_ROUTE}/history", endpoint="restore")
@require_role(Role.ANNOTATOR)
def restore_revision(sentence_id: int) -> ResponseReturnValue:
    """Store a copy of an earlier revision as the current one."""
    number = request.form.get("number", 0, int)
    expected_revision = request.form.get("revision", 0, int)
    history.revert_to_revision(
        open_user_annotation_session(get_sentence_or_404(sentence_id, for_update=True)),
        number,
        expected_revision,
    )
    get_database_session().commit()
    flash(f"Restored revision {number}.")
    return redirect(url_for("queue.revisions", sentence_id=sentence_id), 303)


def _read_queue_filter() -> QueueFilter:
    """Return the queue filter from the session cookie. An older cookie may lack the fluency class."""
    order, corpus_id, *fluency = session.get("wishes", (Order.AUTO, None))
    return QueueFilter(
        Order(order), corpus_id, *(Fluency(value) for value in fluency if value and _has_fragmenter())
    )


def _has_fragmenter() -> bool:
    return get_latest_auxiliary_model(get_database_session(), list(FragmenterMethod)) is not None


def _commit_and_redirect() -> Response:
    get_database_session().commit()
    return redirect(url_for("queue.next_sentence"), 303)


def _get_queue_context() -> dict[str, object]:
    queue_filter = _read_queue_filter()
    return {
        "queue_filter": queue_filter,
        "has_fragmenter": _has_fragmenter(),
        "corpora": [corpus for corpus in list_corpora(get_database_session()) if not corpus.is_gold],
        "counts": count_states(get_database_session(), queue_filter.corpus_id).sentences,
        "previous_sentence_id": queue.find_last_decided_id(get_database_session(), get_current_user()),
    }


def _describe_labels() -> dict[str, object]:
    """Return the labels that the editor completes, by column, and the guideline link of each."""
    if (scheme := load_scheme(get_database_session())) is None:
        return {}
    declaration = scheme.declaration
    sections = {"deprel": scheme.relations, "upos": declaration.upos or {}, "xpos": declaration.xpos or {}}
    model_xpos = select(ModelRow.labels["xpos"]).filter_by(state=ModelState.ACTIVE)
    return {
        "deprel": list(scheme.relations),
        "upos": list(sections["upos"]),
        "xpos": list(sections["xpos"]) or get_database_session().scalar(model_xpos),
        "feats": {upos: scheme.list_feature_items(upos) for upos in (*sections["upos"], ANY_UPOS)},
        "guidelines": {
            column: {name: [label.description, label.link] for name, label in labels.items()}
            for column, labels in sections.items()
        },
    }


def _get_next_url(sentence: SentenceRow) -> str:
    """Return the page after a decision. A reviewer goes from one flagged sentence to the next."""
    is_reviewer = get_current_user().role.includes(Role.REVIEWER)
    flag_id = comments.find_first_open_flag(get_database_session(), sentence) if is_reviewer else None
    return url_for("review.next_item", after=flag_id) if flag_id else url_for("queue.next_sentence")


def _render_sentence_page(sentence: SentenceRow) -> str:
    """Commit the claim on `sentence`, if any, and render it."""
    settings = get_current_project().settings.queue
    prepare_claimed_sentence(get_database_session(), get_current_user(), sentence, settings)
    get_database_session().commit()
    annotation_session = open_user_annotation_session(sentence)
    draft, derivation_context = annotation_session.load_draft(), {}
    if isinstance(draft, DiscriminantDraft):
        derivation_context = {
            "derivation": draft.candidates.ranked.readings[draft.displayed_rank],
            "get_span_text": draft.candidates.converter.get_span_text,
        }
    return render_template(
        "sentence.html" if annotation_session.project_type.supports(Feature.EDIT_TREES) else "readings.html",
        **derivation_context,
        sentence=sentence,
        view=build_sentence_view(annotation_session, draft),
        corpus=get_database_session().get_one(CorpusRow, sentence.corpus_id),
        context_sentences=concordance.get_context_sentences(get_database_session(), sentence),
        duplicate=concordance.find_annotated_duplicate(get_database_session(), get_current_user(), sentence)
        if sentence.state != State.GOLD and not annotation_session.is_unassisted
        else None,
        notes=[]
        if annotation_session.double_annotation and annotation_session.is_blind
        else comments.list_comments(get_database_session(), sentence),
        labels=_describe_labels(),
        next_url=_get_next_url(sentence),
        **_get_queue_context(),
    )

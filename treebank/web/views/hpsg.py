"""The form handler of the HPSG disambiguation page."""

from flask import Blueprint, flash, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from pydantic import TypeAdapter

from treebank.annotation import edits
from treebank.enums import Role
from treebank.errors import ConflictError, TreebankError
from treebank.hpsg.discriminants import Discriminant
from treebank.hpsg.draft import DiscriminantDraft
from treebank.operations.annotation import queue, submission
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.revisions import comments
from treebank.web.authorization import require_role
from treebank.web.context import (
    SENTENCE_ROUTE,
    get_current_user,
    get_database_session,
    get_sentence_or_404,
    open_user_annotation_session,
)

pages = Blueprint("readings", __name__)

_STEP_ADAPTER: TypeAdapter[edits.Step] = TypeAdapter(edits.Step)
_ERROR_KEY = "readings_error"
_FINAL_ACTIONS = ("save", "reject", "skip", "flag")  # followed by the next sentence


@pages.post(f"{SENTENCE_ROUTE}/readings", endpoint="act")
@require_role(Role.ANNOTATOR)
def submit_form(sentence_id: int) -> ResponseReturnValue:
    """Apply the form and redirect. The URL fragment tells the page's script whether it was applied."""
    form = request.form
    versions = submission.VersionedRequest.model_validate(
        {key: form.get(key) for key in ("revision", "version")}
    )
    annotation_session = open_user_annotation_session(
        get_sentence_or_404(sentence_id, for_update=True), versions.revision
    )
    try:
        _apply_action(annotation_session, versions, form.get("action"), form.get("text", ""))
    except TreebankError as error:
        get_database_session().rollback()
        session[_ERROR_KEY] = str(error)
        return redirect(url_for("queue.show", sentence_id=sentence_id, _anchor="refused"), 303)
    get_database_session().commit()
    if form.get("action") in _FINAL_ACTIONS:
        return redirect(url_for("queue.next_sentence", _anchor="done"), 303)
    return redirect(url_for("queue.show", sentence_id=sentence_id, _anchor="done"), 303)


@pages.app_template_global()
def pop_readings_error() -> str | None:
    """Return the reason why the last form was refused, once."""
    return session.pop(_ERROR_KEY, None)


def _apply_action(
    annotation_session: AnnotationSession,
    versions: submission.VersionedRequest,
    action: str | None,
    text: str,
) -> None:
    sentence = annotation_session.sentence
    match action:
        case "save":
            submission.save_annotation(annotation_session, submission.SaveRequest(**versions.model_dump()))
            flash(f"Saved {sentence.sent_id}.")
        case "reject":
            submission.reject_sentence(
                annotation_session, submission.RejectRequest(**versions.model_dump(), reason=text)
            )
            flash(f"Rejected all readings of {sentence.sent_id}.")
        case "skip":
            queue.skip_sentence(get_database_session(), get_current_user(), sentence)
        case "flag":
            comments.add_comment(get_database_session(), get_current_user(), sentence, text, True)
            queue.release_claim(get_database_session(), get_current_user(), sentence)
        case "discard":
            if annotation_session.draft_version:
                _require_current_draft(annotation_session, versions)
            annotation_session.discard_draft()
        case _:
            _apply_step(
                annotation_session, versions, _STEP_ADAPTER.validate_json(request.form.get("step", ""))
            )
            queue.extend_claim(
                get_database_session(), get_current_user(), sentence, annotation_session.settings
            )


def _apply_step(
    annotation_session: AnnotationSession, versions: submission.VersionedRequest, step: edits.Step
) -> None:
    """Add `step` to the draft. An answer from an outdated page is added if the later answers allow it."""
    if isinstance(step, edits.Decide):
        _apply_answer(annotation_session, step)
    else:
        _require_current_draft(annotation_session, versions)
        annotation_session.apply_step(step)


def _apply_answer(annotation_session: AnnotationSession, step: edits.Decide) -> None:
    draft = annotation_session.load_draft()
    answers = dict(draft.decisions) if isinstance(draft, DiscriminantDraft) else {}
    earlier_answer = answers.get(Discriminant(step.kind, step.key, step.start, step.end))
    if earlier_answer == step.holds:
        return
    message = f"Your answer “{'Yes' if step.holds else 'No'}” on {step.key[:100]} was not applied."
    if earlier_answer is not None and step.holds is not None:
        raise ConflictError(f"{message} You gave the opposite answer in another tab. Take that back first.")
    try:
        annotation_session.apply_step(step)
    except TreebankError as error:
        raise TreebankError(f"{message} {error}") from error


def _require_current_draft(
    annotation_session: AnnotationSession, versions: submission.VersionedRequest
) -> None:
    if (versions.revision, versions.version) != (
        annotation_session.latest_number,
        annotation_session.draft_version,
    ):
        raise ConflictError("Not done: your answers changed in another tab. Here they are as they stand now.")

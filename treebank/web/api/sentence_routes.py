"""API endpoints for the queue, drafts and annotation decisions."""

from datetime import datetime

from flask import Blueprint
from pydantic import BaseModel, Field

from treebank.annotation.edits import SingleLine, Step
from treebank.enums import Fluency, Order, Reason, Role, State
from treebank.operations.annotation import (
    concordance,
    history,
    queue,
    reparse_requests,
    resegmentation,
    submission,
)
from treebank.operations.annotation.permissions import require_can_save
from treebank.operations.annotation.preparation import prepare_claimed_sentence
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.annotation.submission import RejectRequest, SaveRequest, VersionedRequest
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.operations.revisions import comments
from treebank.storage.sentences import get_corpus_id
from treebank.trees.cells import Cell
from treebank.web.api.openapi import declare_endpoint
from treebank.web.api.schemas import SentenceView, build_sentence_view
from treebank.web.context import (
    SENTENCE_ROUTE,
    get_current_project,
    get_current_user,
    get_database_session,
    get_sentence_or_404,
    open_user_annotation_session,
)

routes = Blueprint("sentence_api", __name__)

EmptyResponse = tuple[str, int]
_NO_CONTENT = ("", 204)


class ClaimRequest(BaseModel):
    """Order and filter of the queue."""

    order: Order = Field(
        Order.AUTO, description="`auto` is by coverage while the treebank is small, and then `document`."
    )
    corpus: str | None = None
    fluency: Fluency | None = Field(
        None, description="Only sentences that a fragmenter has assigned to this fluency class."
    )


class StepRequest(BaseModel):
    """A step to add to the draft of `revision`."""

    revision: int = Field(ge=1, lt=2**31)
    version: int | None = Field(default=None, description="If given, the draft must still have this version.")
    step: Step


class CommentRequest(BaseModel):
    """A comment on a sentence, or a flag for a reviewer."""

    text: str = Field("", max_length=comments.MAX_COMMENT_CHARACTERS)
    flag: bool = Field(
        False, description="Ask for a reviewer, and take the sentence out of the queue until then."
    )


class SplitRequest(VersionedRequest):
    """The position at which to split a sentence."""

    word: int = Field(ge=1, description="The first word of the second sentence.")


class JoinRequest(VersionedRequest):
    """Options for joining a sentence with the next one."""

    include_settled: bool = Field(
        False, description="Join the next sentence even if it is in the treebank or was rejected."
    )


class RestoreRequest(VersionedRequest):
    """The number of the revision to restore."""

    number: int = Field(ge=1, lt=2**31)


class ReparseStatus(BaseModel):
    """Whether a requested parse has finished."""

    is_ready: bool


class ConcordanceQuery(BaseModel):
    """A word form, and the forms of its candidate heads."""

    form: SingleLine
    head: list[SingleLine] = Field([], max_length=10)


class ConcordanceResponse(BaseModel):
    """Annotations of a word in other sentences."""

    precedents: list[concordance.ConcordanceEntry]


class RevisionView(BaseModel):
    """One revision of a sentence."""

    number: int
    state: State
    reason: Reason
    detail: str | None
    author: str | None = Field(description="The user who caused the revision.")
    annotator: str | None = Field(description="The user who decided its tree.")
    is_undo: bool = Field(description="It undid a bulk replacement.")
    model: int | None
    checked_whole: bool
    set_cells: list[Cell] = Field(description="The cells that a user set. A full review lists none.")
    provided_cells: list[Cell] = Field(
        description="The cells that came with the loaded file. `head` and `deprel` are separate columns here."
    )
    confirmed_cells: list[Cell] = Field(description="The cells that were shown as uncertain, and accepted.")
    created_at: datetime
    conllu: str | None


class HistoryResponse(BaseModel):
    """The revisions of a sentence, newest first."""

    revisions: list[RevisionView]


@routes.post("/queue/next")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView, HTTP_204=None)
def claim_next(json: ClaimRequest) -> SentenceView | EmptyResponse:
    """Claim the next sentence. The status is 204 if there is none."""
    queue_filter = queue.QueueFilter(
        json.order, get_corpus_id(get_database_session(), json.corpus) if json.corpus else None, json.fluency
    )
    sentence = queue.claim_next_sentence(
        get_database_session(), get_current_user(), get_current_project().settings.queue, queue_filter
    )
    if sentence is None:
        return _NO_CONTENT
    prepare_claimed_sentence(
        get_database_session(), get_current_user(), sentence, get_current_project().settings.queue
    )
    return _commit_and_build_view(open_user_annotation_session(sentence))


@routes.get(SENTENCE_ROUTE)
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView)
def read_sentence(sentence_id: int) -> SentenceView:
    """Return the sentence, with your draft if you have one."""
    annotation_session = open_user_annotation_session(get_sentence_or_404(sentence_id))
    return build_sentence_view(annotation_session, annotation_session.load_draft())


@routes.post(f"{SENTENCE_ROUTE}/steps")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView)
def take_step(sentence_id: int, json: StepRequest) -> SentenceView:
    """Add an answer or an edit to your draft."""
    annotation_session = _open_locked_session(sentence_id, json.revision)
    view = build_sentence_view(annotation_session, annotation_session.apply_step(json.step, json.version))
    queue.extend_claim(
        get_database_session(), get_current_user(), annotation_session.sentence, annotation_session.settings
    )
    get_database_session().commit()
    return view


@routes.delete(f"{SENTENCE_ROUTE}/steps")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView)
def discard_draft(sentence_id: int) -> SentenceView:
    """Discard your draft."""
    annotation_session = _open_locked_session(sentence_id)
    annotation_session.discard_draft()
    return _commit_and_build_view(open_user_annotation_session(annotation_session.sentence))


@routes.post(f"{SENTENCE_ROUTE}/save")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def save(sentence_id: int, json: SaveRequest) -> EmptyResponse:
    """Save your draft, or confirm the tree unchanged. The request is idempotent."""
    submission.save_annotation(_open_locked_session(sentence_id), json)
    return _commit_without_content()


@routes.post(f"{SENTENCE_ROUTE}/reject")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def reject(sentence_id: int, json: RejectRequest) -> EmptyResponse:
    """Set the sentence aside."""
    submission.reject_sentence(_open_locked_session(sentence_id), json)
    return _commit_without_content()


@routes.post(f"{SENTENCE_ROUTE}/skip")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def skip(sentence_id: int) -> EmptyResponse:
    """Skip the sentence, so that it is offered to other annotators only."""
    queue.skip_sentence(get_database_session(), get_current_user(), get_sentence_or_404(sentence_id))
    return _commit_without_content()


@routes.post(f"{SENTENCE_ROUTE}/notes")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def add_note(sentence_id: int, json: CommentRequest) -> EmptyResponse:
    """Comment on the sentence, or flag it."""
    sentence = get_sentence_or_404(sentence_id, for_update=True)
    comments.add_comment(get_database_session(), get_current_user(), sentence, json.text, json.flag)
    if json.flag:
        queue.release_claim(get_database_session(), get_current_user(), sentence)
    return _commit_without_content()


@routes.post(f"{SENTENCE_ROUTE}/split")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView)
def split_sentence(sentence_id: int, json: SplitRequest) -> SentenceView:
    """Split your draft of the sentence in two. A part that equals an earlier sentence regains its state."""
    annotation_session = _open_locked_session(sentence_id)
    require_can_save(annotation_session, json.revision, json.version)
    resegmentation.split_stored_sentence(
        annotation_session, resegmentation.EditedTree.from_draft(annotation_session), json.word
    )
    return _finish_resegmentation(annotation_session)


@routes.post(f"{SENTENCE_ROUTE}/join")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceView)
def join_sentences(sentence_id: int, json: JoinRequest) -> SentenceView:
    """Join your draft of the sentence with the next sentence of its document."""
    annotation_session = _open_locked_session(sentence_id)
    require_can_save(annotation_session, json.revision, json.version)
    resegmentation.join_next_sentence(
        annotation_session, resegmentation.EditedTree.from_draft(annotation_session), json.include_settled
    )
    return _finish_resegmentation(annotation_session)


@routes.post(f"{SENTENCE_ROUTE}/parse")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def parse_again(sentence_id: int) -> EmptyResponse:
    """Queue a parse of the words of your draft."""
    reparse_requests.request_reparse(_open_locked_session(sentence_id))
    _commit_without_content()
    dispatch_jobs(get_current_project())
    return _NO_CONTENT


@routes.get(f"{SENTENCE_ROUTE}/parse")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=ReparseStatus)
def watch_parsing(sentence_id: int) -> ReparseStatus:
    """Return whether the parse is ready. A `take_parse` step then applies it to your draft."""
    return ReparseStatus(
        is_ready=reparse_requests.is_reparse_ready(
            open_user_annotation_session(get_sentence_or_404(sentence_id))
        )
    )


@routes.get(f"{SENTENCE_ROUTE}/precedents")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=ConcordanceResponse)
def list_precedents(sentence_id: int, query: ConcordanceQuery) -> ConcordanceResponse:
    """List human annotations of a word in other sentences, those with a given head first."""
    sentence = get_sentence_or_404(sentence_id)
    return ConcordanceResponse(
        precedents=concordance.find_similar_annotations(
            get_database_session(), get_current_user(), sentence, query.form, query.head
        )
    )


@routes.get(f"{SENTENCE_ROUTE}/history")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=HistoryResponse)
def list_revisions(sentence_id: int) -> HistoryResponse:
    """List the revisions, newest first."""
    sentence = get_sentence_or_404(sentence_id)
    entries = history.list_history(open_user_annotation_session(sentence))
    return HistoryResponse(
        revisions=[
            RevisionView(
                number=revision.number,
                state=revision.state,
                reason=revision.reason,
                detail=revision.detail,
                annotator=annotator,
                is_undo=is_undo,
                author=author,
                model=revision.model_id,
                checked_whole=revision.checked_whole,
                **history.find_cell_origins(sentence, revision)._asdict(),
                created_at=revision.created_at,
                conllu=revision.conllu,
            )
            for revision, author, annotator, is_undo in entries
        ]
    )


@routes.post(f"{SENTENCE_ROUTE}/restore")
@declare_endpoint(Role.ANNOTATOR, HTTP_204=None)
def restore_revision(sentence_id: int, json: RestoreRequest) -> EmptyResponse:
    """Store a copy of an earlier revision as the current one."""
    history.revert_to_revision(_open_locked_session(sentence_id), json.number, json.revision)
    return _commit_without_content()


def _open_locked_session(sentence_id: int, expected_revision: int | None = None) -> AnnotationSession:
    return open_user_annotation_session(get_sentence_or_404(sentence_id, for_update=True), expected_revision)


def _finish_resegmentation(annotation_session: AnnotationSession) -> SentenceView:
    queue.claim_if_queued(
        get_database_session(), get_current_user(), annotation_session.sentence, annotation_session.settings
    )
    return _commit_and_build_view(open_user_annotation_session(annotation_session.sentence))


def _commit_without_content() -> EmptyResponse:
    get_database_session().commit()
    return _NO_CONTENT


def _commit_and_build_view(annotation_session: AnnotationSession) -> SentenceView:
    get_database_session().commit()
    return build_sentence_view(annotation_session, annotation_session.load_draft())

"""Save or reject a draft. The caller holds the lock on the sentence."""

from pydantic import BaseModel, ConfigDict, Field

from treebank.annotation.comments import replace_comments
from treebank.annotation.draft import Draft
from treebank.annotation.edits import SingleLine
from treebank.annotation.risk_model import REVIEWED_COLUMNS
from treebank.enums import Reason, State
from treebank.errors import ConflictError, TreebankError
from treebank.formats.ud_validation import AnnotationError
from treebank.operations.annotation import queue
from treebank.operations.annotation.blank_tags import fill_blank_tags
from treebank.operations.annotation.permissions import require_can_save, requires_full_review
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.revisions import comments, double_annotation
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.revisions.validation import BlockedEditError, get_validity_level, validate_edit
from treebank.operations.revisions.writer import NewRevision, get_next_number, write_revisions
from treebank.scheme.checks import LABEL_TEST, RULE_TEST
from treebank.storage.sentences import decode_revision, get_current_revision
from treebank.storage.tables.annotation import DoubleAnnotationRow
from treebank.trees.analysis import get_required_head
from treebank.trees.cells import ARC, Cell, list_cells
from treebank.trees.sentence import BLANK, MAX_WORDS, UNANNOTATED, Sentence, remove_whitespace


class VersionedRequest(BaseModel):
    """A request that applies only if the sentence and the draft are unchanged since the last read."""

    model_config = ConfigDict(extra="forbid")
    revision: int = Field(
        ge=1, lt=2**31, description="The revision last read. If a newer one exists, nothing is stored."
    )
    version: int | None = Field(default=None, description="The draft version last read.")


class SaveRequest(VersionedRequest):
    """A request to save the draft as a human-annotated tree."""

    checked_whole: bool = Field(default=False, description="The annotator has reviewed every arc and tag.")
    confirmed: list[Cell] = Field(
        default=[],
        max_length=len(REVIEWED_COLUMNS) * MAX_WORDS,
        description="The `[word, column]` of each item of `review` that the annotator has read and accepts.",
    )
    despite_faults: bool = Field(
        default=False, description="Save despite UD guideline errors, and flag the sentence."
    )
    overwrite: bool = Field(default=False, description="Save a draft that began from an older revision.")


class RejectRequest(VersionedRequest):
    """A request to set the sentence aside."""

    reason: SingleLine = ""


class InvalidTreeError(TreebankError):
    """The draft has validation errors. With `may_override`, `despite_faults` would save it."""

    def __init__(self, errors: list[AnnotationError], may_override: bool) -> None:
        is_ud = not any(error.test in (LABEL_TEST, RULE_TEST) for error in errors)
        problem = "has UD validation errors" if is_ud else "does not follow the annotation scheme"
        super().__init__(f"Not saved. The tree {problem}.")
        self.errors, self.may_override = errors, may_override


def save_annotation(annotation_session: AnnotationSession, request: SaveRequest) -> None:
    """Validate the draft, and store it as a human-annotated revision or as the second opinion.

    A repeated request does nothing. Saving unchanged gold only closes its flags.
    """
    draft, base_tree = annotation_session.load_draft(), annotation_session.base_tree
    is_fully_reviewed = request.checked_whole or annotation_session.implies_full_review(draft)
    if _is_duplicate_request(annotation_session, request, State.HUMAN, is_fully_reviewed):
        return
    require_can_save(annotation_session, request.revision, request.version, request.overwrite)
    tree = sync_enhanced_arcs(base_tree, draft.sentence)
    if unknown_cells := set(request.confirmed) - list_cells(tree):
        raise TreebankError(
            f"Not saved. `confirmed` names a cell that the tree lacks: {list(min(unknown_cells))}."
        )
    draft.confirm_cells(request.confirmed)
    if annotation_session.base_revision.number != annotation_session.latest_number and remove_whitespace(
        tree.text
    ) != remove_whitespace(annotation_session.sentence.text):
        raise ConflictError("Not saved: the sentence has been split or joined since your draft began.")
    if annotation_session.sentence.state == State.GOLD and tree == base_tree:
        comments.close_flags(annotation_session.session, annotation_session.sentence)
        annotation_session.discard_draft()
        return
    if not is_fully_reviewed and requires_full_review(annotation_session):
        purpose = (
            "project is for a UD release"
            if annotation_session.settings.goal == "ud"
            else "document is for measuring the parsers"
        )
        raise TreebankError(f"This {purpose}, so each sentence needs a check of the whole tree.")
    if UNANNOTATED in tree.deprels and UNANNOTATED in base_tree.deprels:
        form = tree.forms[tree.deprels.index(UNANNOTATED)]
        raise TreebankError(f"Not saved. “{form}” has no relation yet.")
    if annotation_session.is_from_scratch:
        _require_chosen_heads(draft)
    if annotation_session.is_unassisted and (
        filled_cells := fill_blank_tags(annotation_session, tree, draft.posterior.model)
    ):
        is_fully_reviewed, draft.manual_cells = False, list_cells(tree) - filled_cells
    try:
        errors = validate_edit(
            tree,
            get_validity_level(annotation_session.session, annotation_session.sentence.corpus_id, base_tree),
            load_scheme(annotation_session.session),
            label_baseline=annotation_session.label_baseline,
        )
    except BlockedEditError as error:
        raise InvalidTreeError(error.errors, may_override=False) from None
    if errors and not request.despite_faults:
        raise InvalidTreeError(errors, may_override=True)
    revision = _make_revision(
        annotation_session, tree, State.HUMAN, Reason.RESOLVED_WITH_ERRORS if errors else Reason.RESOLVED
    )
    revision.detail = "\n".join([draft.describe_changes(base_tree), *map(str, errors)])
    revision.checked_whole, revision.new_errors = is_fully_reviewed, errors
    revision.manual_cells = () if is_fully_reviewed else draft.manual_cells
    revision.confirmed_cells = draft.confirmed_cells
    revision.decisions = draft.get_stored_decisions(is_complete=True)
    _store_decision(annotation_session, revision, tree)


def reject_sentence(annotation_session: AnnotationSession, request: RejectRequest) -> None:
    """Set the sentence aside. The draft's edits are stored too, so that annotation can resume from them."""
    if _is_duplicate_request(annotation_session, request, State.SET_ASIDE, is_fully_reviewed=False):
        return
    require_can_save(annotation_session, request.revision, request.version)
    draft = annotation_session.load_draft()
    tree = sync_enhanced_arcs(annotation_session.base_tree, draft.sentence)
    revision = _make_revision(annotation_session, tree, State.SET_ASIDE, Reason.REJECTED)
    revision.detail = request.reason[: comments.MAX_COMMENT_CHARACTERS] or None
    revision.manual_cells, revision.confirmed_cells = draft.manual_cells, draft.confirmed_cells
    revision.decisions = draft.get_stored_decisions(is_complete=False)
    _store_decision(annotation_session, revision, tree)


def sync_enhanced_arcs(before: Sentence, after: Sentence) -> Sentence:
    """Update DEPS in `after` for each basic arc that differs from `before`, and return `after`.

    Only the enhanced copy of the basic arc changes. The word's other enhanced edges are kept.
    """
    for old_word, new_word in zip(before.words, after.words, strict=False):
        if new_word.deps != BLANK and (old_word.head, old_word.deprel) != (new_word.head, new_word.deprel):
            edges = [
                edge
                for edge in new_word.deps.split("|")
                if edge.partition(":")[0] not in (str(old_word.head), str(new_word.head))
            ]
            edges.append(f"{new_word.head}:{new_word.deprel}")
            new_word.deps = "|".join(sorted(edges, key=_get_edge_sort_key))
    return after


def _require_chosen_heads(draft: Draft) -> None:
    """Raise `TreebankError` if a word with a provided relation still has its placeholder head."""
    for word_id, word in enumerate(draft.provided, 1):
        is_open = get_required_head(word) is None and Cell(word_id, ARC) not in draft.manual_cells
        if is_open and word.deprel != BLANK:
            raise TreebankError(f"Not saved. “{word.form}” has no head yet.")


def _get_edge_sort_key(edge: str) -> tuple[list[str], str]:
    head, _, deprel = edge.partition(":")
    return [part.zfill(9) for part in head.split(".")], deprel


def _is_duplicate_request(
    annotation_session: AnnotationSession, request: VersionedRequest, state: State, is_fully_reviewed: bool
) -> bool:
    """Return whether this decision is already stored, as after a double click."""
    if annotation_session.draft_store.row:
        return False
    second_opinion = annotation_session.session.get(DoubleAnnotationRow, annotation_session.sentence.id)
    if second_opinion and (second_opinion.second_id, second_opinion.offered) == (
        annotation_session.user.id,
        request.revision,
    ):
        reason = (
            request.reason[: comments.MAX_COMMENT_CHARACTERS] or None
            if isinstance(request, RejectRequest)
            else None
        )
        return (second_opinion.is_rejected, second_opinion.rejection_reason) == (
            state == State.SET_ASIDE,
            reason,
        )
    current = get_current_revision(annotation_session.session, annotation_session.sentence)
    return (
        (current.user_id, current.replacement_id, current.state) == (annotation_session.user.id, None, state)
        and current.checked_whole >= is_fully_reviewed
        and annotation_session.is_equivalent_revision(request.revision, current.number - 1)
    )


def _make_revision(
    annotation_session: AnnotationSession, tree: Sentence, state: State, reason: Reason
) -> NewRevision:
    return NewRevision(
        annotation_session.sentence.id,
        get_next_number(annotation_session.sentence),
        state,
        reason,
        tree=tree,
        model_id=annotation_session.base_revision.model_id,
        user_id=annotation_session.user.id,
        annotator_id=annotation_session.user.id,
        is_decision=True,
    )


def _store_decision(annotation_session: AnnotationSession, revision: NewRevision, tree: Sentence) -> None:
    """Write `revision`, or store it as the second opinion if that is what the user is giving."""
    session, user, sentence = annotation_session.session, annotation_session.user, annotation_session.sentence
    if annotation_session.double_annotation:
        is_rejected = revision.state == State.SET_ASIDE
        reason = revision.detail if is_rejected else None
        double_annotation.store_second_opinion(session, user, sentence, tree, is_rejected, reason)
        _merge_opinion_comments(annotation_session, annotation_session.double_annotation)
        queue.clear_claim_and_skips(session, sentence)
    else:
        write_revisions(session, [revision])
        double_annotation.sample_for_second_opinion(
            session,
            user,
            sentence,
            annotation_session.base_revision,
            annotation_session.settings,
        )
    annotation_session.discard_draft()


def _merge_opinion_comments(
    annotation_session: AnnotationSession, second_opinion: DoubleAnnotationRow
) -> None:
    """Add the second annotator's sentence comments to the first one's tree, which is the one exported."""
    first, second = double_annotation.load_both_decisions(
        annotation_session.session, annotation_session.sentence, second_opinion
    )
    initial_tree, comments = decode_revision(annotation_session.base_revision), first.tree.user_comments
    # An amendment replaces the comments that the earlier version of this opinion added.
    withdrawn = {*annotation_session.base_tree.user_comments} - {
        *second.tree.user_comments,
        *initial_tree.user_comments,
    }
    replace_comments(first.tree, [line for line in comments if line not in withdrawn])
    first.tree.comments += double_annotation.find_new_comments(first, second, initial_tree)[0]
    if first.tree.user_comments != comments and not (first.is_rejected or second.is_rejected):
        revision = NewRevision.copy_from(
            get_current_revision(annotation_session.session, annotation_session.sentence),
            get_next_number(annotation_session.sentence),
            tree=first.tree,
            user_id=annotation_session.user.id,
            detail="comments from the second opinion",
        )
        write_revisions(annotation_session.session, [revision])

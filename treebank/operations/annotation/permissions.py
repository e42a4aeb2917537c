"""The permission policy: who may change a sentence, and under which conditions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.enums import Reason, Role, State
from treebank.errors import ConflictError
from treebank.operations.annotation import queue
from treebank.storage.sentences import get_current_revision, list_revisions
from treebank.storage.tables.annotation import ClaimRow, DoubleAnnotationRow, DraftRow
from treebank.storage.tables.core import DocumentRow, UserRow

if TYPE_CHECKING:
    from treebank.operations.annotation.session import AnnotationSession

TREELESS_REASONS = (Reason.UNPARSABLE, Reason.NO_READING)


def is_second_annotator(
    session: Session, user: UserRow, double_annotation: DoubleAnnotationRow, draft_row: DraftRow | None
) -> bool:
    """Return whether `user`, whose stored draft is `draft_row`, is giving or amending the second opinion.

    A reviewer sees both opinions instead, unless the queue gave them the sentence for their own opinion.
    """
    claim = exists().where(ClaimRow.sentence_id == double_annotation.sentence_id, ClaimRow.user_id == user.id)
    if double_annotation.second_id:
        if (
            double_annotation.second_id != user.id
            or user.role != Role.ANNOTATOR
            or double_annotation.is_closed
        ):
            return False
        # A claim means that the queue has handed out the decided tree itself, for a full review.
        return (
            draft_row.revision <= double_annotation.offered
            if draft_row
            else not session.scalar(select(claim))
        )
    if double_annotation.first_id == user.id:
        return False
    if draft_row:
        later_revisions = list_revisions(session, double_annotation.sentence_id, draft_row.revision)
        return draft_row.revision <= double_annotation.offered and all(
            revision.is_automatic
            for revision in later_revisions
            if revision.number <= double_annotation.offered
        )
    return user.role == Role.ANNOTATOR or bool(session.scalar(select(claim)))


def requires_full_review(annotation_session: AnnotationSession) -> bool:
    """Return whether a save must be a full review: in a UD project, or in a requested held-out document."""
    return (
        annotation_session.settings.goal == "ud"
        or annotation_session.session.get_one(
            DocumentRow, annotation_session.sentence.document_id
        ).is_requested
    )


def get_lock_reason(annotation_session: AnnotationSession) -> str | None:
    """Return the message that says why the user may not save the sentence, or None if they may."""
    session, user, sentence = annotation_session.session, annotation_session.user, annotation_session.sentence
    current = get_current_revision(session, sentence)
    if current.reason in TREELESS_REASONS:
        return "This sentence has no tree."
    if current.reason == Reason.JOINED:
        return "This is now part of the sentence before. Split that sentence to restore it."
    is_annotator = current.annotator_id == user.id
    if user.role == Role.ANNOTATOR and not annotation_session.double_annotation:
        if current.state == State.GOLD:
            return "Only a reviewer can change imported gold."
        needs_review = (
            current.state == State.HUMAN
            and not current.checked_whole
            and requires_full_review(annotation_session)
        )
        if current.state in (State.HUMAN, State.SET_ASIDE) and not needs_review and not is_annotator:
            return "Someone else has decided this sentence. A reviewer can change it."
    # The second annotator's claim does not stop the first annotator from amending their decision.
    if not is_annotator and queue.is_claimed_by_other_user(session, user, sentence):
        return "Someone else is working on this sentence."
    return None


def require_can_save(
    annotation_session: AnnotationSession,
    expected_revision: int,
    expected_version: int | None,
    overwrite: bool = False,
) -> None:
    """Raise `ConflictError` if the sentence is locked, or if it or the draft changed since the last read.

    An `expected_version` of None skips the check of the draft. `overwrite` allows a draft that started
    from an older revision.
    """
    if reason := get_lock_reason(annotation_session):
        raise ConflictError(f"Not saved. {reason}")
    if not annotation_session.is_equivalent_revision(expected_revision, annotation_session.latest_number) or (
        annotation_session.base_revision.number != annotation_session.latest_number and not overwrite
    ):
        raise ConflictError("Not saved: the sentence changed after you opened it.")
    if expected_version not in (None, annotation_session.draft_version):
        raise ConflictError("Not saved: your draft changed in another tab. This is its current version.")

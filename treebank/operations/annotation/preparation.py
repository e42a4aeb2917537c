"""Prepare a queued sentence for the annotator who has just claimed it.

Each change is a revision, so that the tree which the annotator sees is the one that a save confirms.
"""

import random

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.config import AnnotationSettings
from treebank.enums import Reason, State
from treebank.operations.annotation.session import AnnotationSession, open_annotation_session
from treebank.operations.extensions.project_types import Feature
from treebank.operations.revisions.writer import NewRevision, get_next_number, write_revisions
from treebank.storage.sentences import lock_sentence
from treebank.storage.tables.annotation import AuditRow, ClaimRow, DoubleAnnotationRow, DraftRow
from treebank.storage.tables.core import DocumentRow, SentenceRow, UserRow
from treebank.trees.cells import find_changed_cells
from treebank.trees.rule_tokenizer import add_placeholder_tree

_PARSER_REASONS = (
    Reason.DISAGREEMENT,
    Reason.INVALID,
    Reason.LOW_CONFIDENCE,
    Reason.DISPUTED_BOUNDARY,
    Reason.PREFERRED,
)


def prepare_claimed_sentence(
    session: Session, user: UserRow, sentence: SentenceRow, settings: AnnotationSettings
) -> None:
    """Remove the tree of a sentence that is sampled for annotation from scratch, or apply earlier decisions.

    Nothing changes unless `user` holds the claim on a parsers' tree that nobody has started on.
    """
    if sentence.state != State.QUEUED:
        return
    lock_sentence(session, sentence)
    is_available = select(
        exists().where(ClaimRow.sentence_id == sentence.id, ClaimRow.user_id == user.id)
        & ~exists().where(DraftRow.sentence_id == sentence.id)
        & ~exists().where(DoubleAnnotationRow.sentence_id == sentence.id)
        & ~exists().where(AuditRow.sentence_id == sentence.id)
    )
    if sentence.state != State.QUEUED or not session.scalar(is_available):
        return
    annotation_session = open_annotation_session(session, user, sentence, settings)
    base_revision, base_tree = annotation_session.base_revision, annotation_session.base_tree
    if not (
        base_revision.reason in _PARSER_REASONS
        and annotation_session.project_type.supports(Feature.EDIT_TREES)
        and annotation_session.has_parser_analyses
    ):
        return
    number = get_next_number(sentence)
    if _is_sampled_from_scratch(annotation_session):
        tree = add_placeholder_tree(base_tree.copy_unannotated())
        write_revisions(
            session, [NewRevision(sentence.id, number, State.QUEUED, Reason.FROM_SCRATCH, tree=tree)]
        )
        return
    draft = annotation_session.load_draft()
    draft.apply_preferences()
    if changed_cells := find_changed_cells(base_tree, draft.sentence):
        forms = (
            base_tree.words[word_id - 1].form for word_id in sorted({cell.word for cell in changed_cells})
        )
        revision = NewRevision.copy_from(
            base_revision, number, tree=draft.sentence, reason=Reason.PREFERRED, detail=", ".join(forms)
        )
        write_revisions(session, [revision])


def _is_sampled_from_scratch(annotation_session: AnnotationSession) -> bool:
    """Sample by the sentence's id, so that a second claim does not draw again."""
    sentence, settings = annotation_session.sentence, annotation_session.settings
    return (
        random.Random(sentence.id).random() < settings.double_share / 100 * settings.scratch_share / 100
        and not annotation_session.base_revision.manual_cells
        and not sentence.given_words
        and annotation_session.session.get_one(DocumentRow, sentence.document_id).assignee_id is None
    )

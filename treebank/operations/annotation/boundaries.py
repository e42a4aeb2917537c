"""Select the boundary questions that are open in an annotator's draft of a stored sentence."""

from sqlalchemy import select, tuple_

from treebank.annotation.boundary_questions import BoundaryQuestion, list_boundary_questions
from treebank.annotation.draft import Draft
from treebank.enums import MACHINE_STATES
from treebank.operations.annotation.resegmentation import find_next_sentence
from treebank.operations.annotation.session import AnnotationSession
from treebank.storage.segmentations import read_segmentation
from treebank.storage.sentences import CORPUS_ORDER, decode_revision, get_corpus_position
from treebank.storage.tables.core import RevisionRow, SentenceRow


def list_open_boundary_questions(
    annotation_session: AnnotationSession, draft: Draft
) -> list[BoundaryQuestion]:
    """Return the questions that `draft` has not answered, and whose alternative the user can apply."""
    session, sentence = annotation_session.session, annotation_session.sentence
    if annotation_session.base_revision.state not in MACHINE_STATES or annotation_session.is_amending_opinion:
        return []
    segmented = decode_revision(session.get_one(RevisionRow, (sentence.id, 1)))
    if not (evidence := read_segmentation(session, sentence.id, segmented)):
        return []
    boundaries = {
        boundary
        for boundary in evidence.uncertain_boundaries
        if (boundary.kind, boundary.offset) not in draft.confirmed_boundaries
    }
    if annotation_session.base_tree.text != segmented.text:
        # The token and word questions came before the split or join, which discarded their confirmations.
        boundaries = {boundary for boundary in boundaries if boundary.kind == "sentence"}
    return [
        question
        for question in list_boundary_questions(boundaries, segmented, draft.sentence)
        if question.boundary.kind != "sentence" or _is_sentence_boundary_open(annotation_session, question)
    ]


def find_previous_sentence(annotation_session: AnnotationSession) -> SentenceRow | None:
    """Return the sentence whose join would append this one, or None at the start of the document."""
    sentence = annotation_session.sentence
    previous = annotation_session.session.scalar(
        select(SentenceRow)
        .where(tuple_(*CORPUS_ORDER) < get_corpus_position(sentence), SentenceRow.joined_at.is_(None))
        .order_by(*(column.desc() for column in CORPUS_ORDER))
        .limit(1)
    )
    return previous if previous and previous.document_id == sentence.document_id else None


def _is_sentence_boundary_open(annotation_session: AnnotationSession, question: BoundaryQuestion) -> bool:
    """Return whether the user may change the boundary, and no annotator has decided its other side."""
    if annotation_session.double_annotation:
        return False
    if question.alternative == "split_sentence":
        return True
    neighbor = (
        find_next_sentence(annotation_session)
        if question.alternative == "join_next"
        else find_previous_sentence(annotation_session)
    )
    return neighbor is not None and neighbor.state in MACHINE_STATES

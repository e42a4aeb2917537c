"""List a sentence's revisions, and restore an earlier one."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import aliased

from treebank.enums import MACHINE_STATES, Reason, State
from treebank.errors import ConflictError, TreebankError
from treebank.formats.pretokenized import find_provided_cells
from treebank.formats.ud_validation import find_validation_errors
from treebank.operations.annotation import resegmentation
from treebank.operations.annotation.permissions import require_can_save
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.revisions.double_annotation import AnnotatorDecision, load_second_opinion
from treebank.operations.revisions.validation import get_validity_level
from treebank.operations.revisions.writer import NewRevision, get_next_number, write_revisions
from treebank.storage.sentences import decode_revision, get_current_revision
from treebank.storage.tables.annotation import DoubleAnnotationRow
from treebank.storage.tables.core import RevisionRow, SentenceRow, UserRow
from treebank.trees.cells import Cell
from treebank.trees.provided import list_fixed_cells, list_provided_columns


class HistoryEntry(NamedTuple):
    """A revision, with the names of the user who caused it and of the annotator who decided its tree."""

    revision: RevisionRow
    author: str | None
    annotator: str | None
    is_undo: bool  # of a bulk replacement


class CellOrigins(NamedTuple):
    """The cells of a revision that no model predicted."""

    provided_cells: list[Cell]  # from the loaded file; HEAD and DEPREL are the columns `head` and `deprel`
    set_cells: list[Cell]  # by a user
    confirmed_cells: list[Cell]


def find_cell_origins(sentence: SentenceRow, revision: RevisionRow) -> CellOrigins:
    """Return the cells of the sentence's `revision` that came from its file, and those from a user."""
    provided = (
        find_provided_cells(sentence.given_words, decode_revision(revision)) if sentence.given_words else []
    )
    return CellOrigins(
        [
            Cell(word_id, column)
            for word_id, word in enumerate(provided, 1)
            for column in list_provided_columns(word)
        ],
        sorted({Cell(*cell) for cell in revision.list_set_cells()} - list_fixed_cells(provided)),
        [Cell(*cell) for cell in revision.confirmed_cells or ()],
    )


def list_history(annotation_session: AnnotationSession) -> list[HistoryEntry]:
    """Return the sentence's revisions, newest first. The list is empty during blind annotation."""
    if annotation_session.is_blind:
        return []
    annotator = aliased(UserRow)
    query = (
        select(RevisionRow, UserRow.name, annotator.name)
        .outerjoin(UserRow, UserRow.id == RevisionRow.user_id)
        .outerjoin(annotator, annotator.id == RevisionRow.annotator_id)
        .where(RevisionRow.sentence_id == annotation_session.sentence.id)
    )
    entries, replacement_ids = [], set[int]()
    for revision, author, annotator_name in annotation_session.session.execute(
        query.order_by(RevisionRow.number)
    ):
        entries.append(
            HistoryEntry(revision, author, annotator_name, revision.replacement_id in replacement_ids)
        )
        if revision.replacement_id:
            replacement_ids.add(revision.replacement_id)
    return entries[::-1]


def get_second_opinion(annotation_session: AnnotationSession) -> AnnotatorDecision | None:
    """Return the second opinion on the sentence, once it has been given."""
    double_annotation = annotation_session.session.get(DoubleAnnotationRow, annotation_session.sentence.id)
    return (
        load_second_opinion(annotation_session.session, double_annotation)
        if double_annotation and double_annotation.second_id
        else None
    )


def revert_to_revision(annotation_session: AnnotationSession, number: int, expected_revision: int) -> None:
    """Write a copy of revision `number` as a new revision. A copy of a parsers' tree is queued.

    `expected_revision` is the latest revision that the user has read. The caller holds the sentence's
    lock.
    """
    session, sentence, detail = (
        annotation_session.session,
        annotation_session.sentence,
        f"restored revision {number}",
    )
    current = get_current_revision(session, sentence)
    if current.user_id == annotation_session.user.id and (current.detail or "").partition(":")[0] == detail:
        return
    if annotation_session.double_annotation or annotation_session.is_blind:
        raise ConflictError(
            "Only a reviewer can restore this sentence."
            if annotation_session.is_amending_opinion
            else "Decide this sentence first."
        )
    require_can_save(annotation_session, expected_revision, None, overwrite=True)
    restored = session.get(RevisionRow, (sentence.id, number))
    if restored is None or restored.reason == Reason.JOINED:
        raise TreebankError(
            f"Revision {number} cannot be restored. To join the sentence again, open the preceding sentence."
        )
    if restored.reason == Reason.UNPARSABLE:
        raise TreebankError(f"Revision {number} has no tree, so it cannot be restored.")
    if annotation_session.load_draft().is_edited:
        raise ConflictError("You have a draft of this sentence. Save or discard it first.")
    tree = decode_revision(restored)
    resegmentation.restore_boundaries(annotation_session, current, tree.text)
    revision = NewRevision.copy_from(
        restored,
        get_next_number(sentence),
        tree=tree,
        detail=detail,
        user_id=annotation_session.user.id,
        is_decision=True,
    )
    if restored.state in MACHINE_STATES:
        revision.state, revision.reason, revision.is_decision = State.QUEUED, Reason.RESTORED, False
        revision.confidence, revision.has_validation_errors = None, False
    elif restored.state == State.HUMAN:
        revision.new_errors = find_validation_errors(
            tree, get_validity_level(session, sentence.corpus_id, tree)
        )
    elif restored.reason == Reason.REJECTED and restored.detail:
        revision.detail = f"{detail}: {restored.detail}"
    write_revisions(session, [revision])
    annotation_session.discard_draft()

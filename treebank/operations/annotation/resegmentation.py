"""Split and join stored sentences. No text is lost or duplicated, and each part keeps its file position.

A sentence that is joined to the preceding one keeps its row, in state `set_aside`. A later split at
the same offset reuses that row.
"""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from treebank.annotation.comments import replace_comments
from treebank.annotation.retokenization import hash_tokenization, join_sentences, split_sentence
from treebank.enums import Reason, State
from treebank.errors import ConflictError, TreebankError
from treebank.formats import conllu
from treebank.formats.pretokenized import find_provided_cells
from treebank.formats.ud_validation import find_validation_errors
from treebank.operations.annotation.permissions import get_lock_reason, require_can_save
from treebank.operations.annotation.session import AnnotationSession, open_annotation_session
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.revisions.comments import copy_open_flags
from treebank.operations.revisions.double_annotation import build_awaiting_opinion_condition
from treebank.operations.revisions.state_changes import find_send_back
from treebank.operations.revisions.validation import get_validity_level
from treebank.operations.revisions.writer import NewRevision, get_next_number, write_revisions
from treebank.storage.database import allocate_ids
from treebank.storage.names import allocate_unique_names
from treebank.storage.sentences import (
    CORPUS_ORDER,
    decode_revision,
    get_corpus_position,
    get_current_revision,
    get_manual_cells,
    list_revisions,
    lock_sentence,
)
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow
from treebank.trees import sentence as trees
from treebank.trees.cells import ARC, Cell, find_changed_cells, list_cells, shift_cells
from treebank.trees.provided import join_provided
from treebank.trees.sentence import remove_whitespace
from treebank.trees.spacing import get_gap_length


class EditedTree(NamedTuple):
    """A tree, and the cells of it that a user has set."""

    tree: trees.Sentence
    manual_cells: set[Cell]

    @classmethod
    def from_draft(cls, annotation_session: AnnotationSession) -> "EditedTree":
        """Return the user's current draft. Every arc of a tree that an annotator has saved counts as set."""
        draft = annotation_session.load_draft()
        is_decided = annotation_session.base_revision.state == State.HUMAN
        if is_decided and draft.sentence.forms == annotation_session.base_tree.forms:
            arcs = {cell for cell in list_cells(draft.sentence) if cell.column == ARC}
            return cls(draft.sentence, draft.manual_cells | arcs)
        return cls(draft.sentence, draft.manual_cells)


class NextSentence(NamedTuple):
    """The sentence that a join would append. A settled one is in the treebank, or was rejected."""

    sent_id: str
    state: State
    is_settled: bool


def split_stored_sentence(annotation_session: AnnotationSession, edited: EditedTree, word_id: int) -> None:
    """Split the stored sentence, whose tree is `edited`, so that a second sentence starts at `word_id`."""
    session, sentence, tree = annotation_session.session, annotation_session.sentence, edited.tree
    _require_resegmentable(annotation_session)
    if word_id > len(tree.words):
        raise TreebankError(f"There is no word {word_id}: the sentence has {len(tree.words)} words.")
    first_tree, second_tree = split_sentence(tree, word_id)
    split_offset = len(remove_whitespace(first_tree.text))
    joined_rows, _ = _find_following_rows(session, sentence)
    anchor = [sentence, *(row for row in joined_rows if (row.joined_at or 0) <= split_offset)][-1]
    _move_joined_comments(
        session,
        sentence,
        [row for row in joined_rows if (row.joined_at or 0) >= split_offset],
        first_tree,
        second_tree,
    )
    if anchor.joined_at == split_offset:
        second_row, user_comments = anchor, second_tree.user_comments
        second_tree.comments = decode_revision(get_current_revision(session, second_row)).comments
        replace_comments(second_tree, user_comments)
    else:
        second_row = _create_second_row(session, sentence, anchor, first_tree)
    second_row.joined_at = None
    for row in joined_rows:
        if row.joined_at and row.joined_at > split_offset:
            row.joined_at -= split_offset
    _write_part(
        annotation_session, sentence, _slice_cells(edited, first_tree, 0), f"split from {second_row.sent_id}"
    )
    _write_part(
        annotation_session,
        second_row,
        _slice_cells(edited, second_tree, word_id - 1),
        f"split from {sentence.sent_id}",
    )
    if second_row is not anchor:
        copy_open_flags(session, sentence, second_row)
    annotation_session.discard_draft()


def join_next_sentence(
    annotation_session: AnnotationSession, edited: EditedTree, include_settled: bool
) -> EditedTree:
    """Append the next sentence of the document to `edited`, and store and return the joined tree.

    A next sentence that is not queued is joined only with `include_settled`.
    """
    session, sentence = annotation_session.session, annotation_session.sentence
    _require_resegmentable(annotation_session)
    _, next_row = _find_following_rows(session, sentence)
    if next_row is None:
        raise TreebankError("This is the last sentence of its document.")
    lock_sentence(session, next_row)
    if next_row.state == State.WAITING:
        raise TreebankError("The next sentence has not been parsed yet.")
    next_session = open_annotation_session(
        session, annotation_session.user, next_row, annotation_session.settings
    )
    _require_resegmentable(next_session)
    if lock_reason := get_lock_reason(next_session):
        raise ConflictError(f"The next sentence cannot be joined. {lock_reason}")
    require_can_save(next_session, next_session.latest_number, None)
    if next_row.state != State.QUEUED and not include_settled:
        raise ConflictError(
            f"Not joined: the next sentence, {next_row.sent_id}, is settled ({next_row.state}). Joining "
            "returns it to the queue. Join it in the editor and confirm, or send `include_settled`."
        )
    next_tree = EditedTree.from_draft(next_session)
    next_cells = next_tree.manual_cells - {Cell(next_tree.tree.heads.index(0) + 1, ARC)}
    joined = EditedTree(
        join_sentences(edited.tree, next_tree.tree),
        edited.manual_cells | shift_cells(next_cells, len(edited.tree.words)),
    )
    if next_provided := find_provided_cells(next_row.given_words, next_tree.tree):
        provided = (
            find_provided_cells(sentence.given_words, edited.tree) or edited.tree.copy_unannotated().words
        )
        sentence.given_words = conllu.encode(trees.Sentence(join_provided(provided, next_provided)))
    for row in (next_row, *_find_following_rows(session, next_row)[0]):
        row.joined_at = (row.joined_at or 0) + len(remove_whitespace(edited.tree.text))
    _write_part(annotation_session, sentence, joined, f"joined with {next_row.sent_id}")
    revision = _make_revision(next_session, next_row, next_tree, f"joined to {sentence.sent_id}")
    write_revisions(session, [replace(revision, state=State.SET_ASIDE, reason=Reason.JOINED)])
    copy_open_flags(session, next_row, sentence)
    annotation_session.discard_draft()
    next_session.discard_draft()
    return joined


def find_next_sentence(annotation_session: AnnotationSession) -> NextSentence | None:
    """Return the sentence that a join would append, or None at the end of the document."""
    _, row = _find_following_rows(annotation_session.session, annotation_session.sentence)
    if row is None:
        return None
    is_hidden = annotation_session.session.scalar(
        select(SentenceRow.id).where(
            SentenceRow.id == row.id, build_awaiting_opinion_condition(annotation_session.user)
        )
    )
    state = State.QUEUED if is_hidden else row.state
    return NextSentence(row.sent_id, state, state not in (State.QUEUED, State.WAITING))


def restore_boundaries(annotation_session: AnnotationSession, current: RevisionRow, text: str) -> None:
    """Join and split until the sentence has `text` again, as it had in an earlier revision."""
    edited, target = EditedTree(decode_revision(current), get_manual_cells(current)), remove_whitespace(text)
    while len(remove_whitespace(edited.tree.text)) < len(target):
        edited = join_next_sentence(annotation_session, edited, include_settled=False)
    surface_text, word_id = "", 1
    for token, words in edited.tree.iter_tokens():
        if len(surface_text) < len(target):
            surface_text, word_id = surface_text + remove_whitespace(token.form), word_id + len(words)
    if surface_text != target:
        raise TreebankError("That revision ends inside what is now one token. Split the token first.")
    if word_id <= len(edited.tree.words):
        split_stored_sentence(annotation_session, edited, word_id)


def _require_resegmentable(annotation_session: AnnotationSession) -> None:
    require_feature(annotation_session.session, Feature.RESEGMENT)
    if annotation_session.double_annotation:
        raise ConflictError("These boundaries cannot be changed here. Reject the sentence, or flag it.")
    if annotation_session.session.get_one(CorpusRow, annotation_session.sentence.corpus_id).is_gold:
        raise TreebankError("An imported sentence keeps its boundaries: gold cannot be split or joined.")


def _find_following_rows(
    session: Session, sentence: SentenceRow
) -> tuple[list[SentenceRow], SentenceRow | None]:
    """Return the rows that are joined to `sentence`, and the next sentence of its document."""
    position, ordered = get_corpus_position(sentence), select(SentenceRow).order_by(*CORPUS_ORDER)
    next_row = session.scalar(
        ordered.where(tuple_(*CORPUS_ORDER) > position, SentenceRow.joined_at.is_(None)).limit(1)
    )
    # Bounds on single columns end the index scan. With row comparisons, it would read the entire corpus.
    nearby = ordered.where(
        SentenceRow.corpus_id == sentence.corpus_id, SentenceRow.passage >= sentence.passage
    )
    if next_row and next_row.corpus_id == sentence.corpus_id:
        nearby = nearby.where(SentenceRow.passage <= next_row.passage)
    joined_rows = [
        row
        for row in session.scalars(nearby)
        if position < get_corpus_position(row)
        and (next_row is None or get_corpus_position(row) < get_corpus_position(next_row))
    ]
    return joined_rows, next_row if next_row and next_row.document_id == sentence.document_id else None


def _create_second_row(
    session: Session, original: SentenceRow, anchor: SentenceRow, first_tree: trees.Sentence
) -> SentenceRow:
    """Return a row for the text after `first_tree`.

    Its offset is counted from `anchor`, the last original sentence that starts before the split.
    """
    start, consumed_characters = anchor.start, 0
    for token, _ in first_tree.iter_tokens():
        consumed_characters += len(remove_whitespace(token.form))
        if consumed_characters > (anchor.joined_at or 0):
            start += min(
                len(token.form), consumed_characters - (anchor.joined_at or 0) + token.form.count(" ")
            )
            start += get_gap_length(token.misc)
    (sent_id,) = allocate_unique_names(session, SentenceRow.sent_id, [f"{original.sent_id}b"])
    (sentence_id,) = allocate_ids(session, SentenceRow, 1)
    inherited_columns = ("corpus_id", "document_id", "passage", "line", "opens_paragraph", "doubt")
    return SentenceRow(
        id=sentence_id,
        sent_id=sent_id,
        start=start,
        given_words=original.given_words,
        **{key: getattr(anchor, key) for key in inherited_columns},
    )


def _slice_cells(joined: EditedTree, part: trees.Sentence, offset: int) -> EditedTree:
    """Return `part`, which follows `offset` words of `joined`, with the manual cells that remain valid."""
    word_count = len(part.words)
    cells = {cell for cell in shift_cells(joined.manual_cells, -offset) if 1 <= cell.word <= word_count}
    for word_id, (head, old_head) in enumerate(zip(part.heads, joined.tree.heads[offset:], strict=False), 1):
        if (head and head + offset) != old_head:
            cells.discard(Cell(word_id, ARC))
    return EditedTree(part, cells)


def _move_joined_comments(
    session: Session,
    original: SentenceRow,
    joined_rows: list[SentenceRow],
    first_tree: trees.Sentence,
    second_tree: trees.Sentence,
) -> None:
    """Move to `second_tree` the comments that joining `joined_rows` added to `original`."""
    joined_comments = {
        line
        for row in joined_rows
        for line in decode_revision(get_current_revision(session, row)).user_comments
    }
    if joined_comments:
        earlier = _find_revision_with_text(session, original, first_tree.text)
        original_comments = decode_revision(earlier).user_comments if earlier else []
        second_tree.comments = [line for line in first_tree.user_comments if line in joined_comments]
        replace_comments(
            first_tree,
            [
                line
                for line in first_tree.user_comments
                if line in original_comments or line not in joined_comments
            ],
        )


def _find_revision_with_text(session: Session, row: SentenceRow, text: str) -> RevisionRow | None:
    """Return the latest revision that has `text` and was not joined to another sentence."""
    for revision in reversed(list_revisions(session, row.id)):
        if revision.reason != Reason.JOINED and remove_whitespace(
            decode_revision(revision).text
        ) == remove_whitespace(text):
            return revision
    return None


def _has_all_edits(revision: RevisionRow, edited: EditedTree) -> bool:
    """Return whether the revision has the words, comments and manual cells of `edited`."""
    tree = decode_revision(revision)
    return (
        revision.reason != Reason.UNPARSABLE
        and hash_tokenization(tree) == hash_tokenization(edited.tree)
        and set(tree.user_comments) == set(edited.tree.user_comments)
        and not edited.manual_cells & find_changed_cells(tree, edited.tree)
    )


def _write_part(
    annotation_session: AnnotationSession, row: SentenceRow, edited: EditedTree, detail: str
) -> None:
    """Queue a result of a split or join. If it equals an earlier revision, reinstate that instead."""
    session, tree = annotation_session.session, edited.tree
    tree.set_comment("sent_id", row.sent_id)
    tree.set_comment("text", tree.text)
    revision = _make_revision(annotation_session, row, edited, detail)
    if row.revision is None:
        row.revision, row.state, row.words = revision.number, revision.state, len(tree.words)
        row.text, row.text_key = tree.text, trees.compute_text_key(tree.text)
        session.add(row)
    elif (earlier := _find_revision_with_text(session, row, tree.text)) and _has_all_edits(earlier, edited):
        tree = decode_revision(earlier)
        revision = NewRevision.copy_from(
            earlier, revision.number, tree=tree, user_id=annotation_session.user.id
        )
        if earlier.state == State.AGREED and (detail_text := find_send_back(session, row.corpus_id, earlier)):
            revision.state, revision.reason, revision.detail = State.QUEUED, Reason.SENT_BACK, detail_text
        if earlier.has_validation_errors:
            revision.new_errors = find_validation_errors(
                tree, get_validity_level(session, row.corpus_id, tree)
            )
    write_revisions(session, [revision])


def _make_revision(
    annotation_session: AnnotationSession, row: SentenceRow, edited: EditedTree, detail: str
) -> NewRevision:
    return NewRevision(
        row.id,
        get_next_number(row),
        State.QUEUED,
        Reason.RESEGMENTED,
        tree=edited.tree,
        detail=detail,
        model_id=annotation_session.base_revision.model_id,
        user_id=annotation_session.user.id,
        manual_cells=edited.manual_cells,
    )

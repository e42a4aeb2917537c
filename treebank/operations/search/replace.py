"""Replace a relation, tag, feature or lemma in all hits of a search, and undo such a replacement."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from more_itertools import chunked
from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session

from treebank.enums import TIERS, Reason, State
from treebank.errors import ConflictError, TreebankError
from treebank.formats.ud_validation import (
    AnnotationError,
    find_new_validation_errors,
    find_validation_errors,
    infer_validation_level,
)
from treebank.operations.annotation.submission import sync_enhanced_arcs
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.lexicon.decisions import revert_rules
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.revisions.validation import BlockedEditError, get_validity_level, validate_edit
from treebank.operations.revisions.writer import NewRevision, lock_replacements, write_revisions
from treebank.operations.search.service import SearchHit, SearchScope, search_sentences
from treebank.search.label_edit import LabelEdit
from treebank.search.patterns import parse_query
from treebank.search.values import SEARCH_COLUMNS
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import decode_revision, get_manual_cells, is_any_of, lock_current_revisions
from treebank.storage.tables.core import ReplacementRow, RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees
from treebank.trees.cells import Cell, apply_changes, find_changed_cells

_MAX_PREVIEW_SENTENCES = 50
_MAX_LISTED_REPLACEMENTS = 10
_BATCH_SIZE_SENTENCES = 500


class ChangedSentence(NamedTuple):
    """A search hit, its tree after the replacement, and the ids of the changed words."""

    hit: SearchHit
    tree: trees.Sentence
    words: list[int]
    faults: list[AnnotationError]  # the validation errors that the change introduces
    level: int  # the validation level

    def list_changes(self) -> list[dict[str, Any]]:
        """Return the old and the new value of each changed cell."""
        pairs = (
            (word_id, self.hit.tree.words[word_id - 1], self.tree.words[word_id - 1])
            for word_id in self.words
        )
        return [
            {"sent_id": self.hit.sent_id, "word": word_id, "form": old.form, "column": column}
            | {"before": getattr(old, column), "after": getattr(new, column)}
            for word_id, old, new in pairs
            for column in SEARCH_COLUMNS
            if getattr(old, column) != getattr(new, column)
        ]


@dataclass
class ReplacementPreview:
    """The counts and first examples of what a replacement would change at time `as_of`."""

    as_of: datetime
    sentences: int = 0
    words: int = 0
    faulty: int = 0  # sentences that would gain a guideline error
    examples: list[ChangedSentence] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, and the changed cells of the examples."""
        changes = [change for example in self.examples for change in example.list_changes()]
        return {"sentences": self.sentences, "words": self.words, "flagged": self.faulty, "examples": changes}


def preview_replacement(
    session: Session, query: str, scope: SearchScope, edits: Sequence[LabelEdit]
) -> ReplacementPreview:
    """Return what `edits` would do to the hits of `query`, without storing anything."""
    result = ReplacementPreview(session.execute(select(func.now())).scalar_one())
    for changed in _iter_changed_sentences(session, query, scope, edits, result.as_of):
        result.sentences += 1
        result.words += len(changed.words)
        result.faulty += bool(changed.faults)
        if len(result.examples) < _MAX_PREVIEW_SENTENCES:
            result.examples.append(changed)
    return result


def replace_labels(
    session: Session,
    user: UserRow,
    query: str,
    scope: SearchScope,
    edits: Sequence[LabelEdit],
    as_of: datetime,
) -> ReplacementRow:
    """Apply `edits` to the hits of `query`, and return the record of the replacement.

    `as_of` is the time of the preview. A sentence that has changed since then is skipped.
    """
    lock_replacements(session)
    detail = ", ".join(map(str, edits))
    replacement = ReplacementRow(user_id=user.id, description=f"{detail} where {query}", sentences=0)
    session.add(replacement)
    session.flush()
    for batch in chunked(_iter_changed_sentences(session, query, scope, edits, as_of), _BATCH_SIZE_SENTENCES):
        current = lock_current_revisions(session, [changed.hit.id for changed in batch])
        revisions = [
            _make_replacement(current[changed.hit.id], changed, replacement, detail)
            for changed in batch
            if changed.hit.id in current and current[changed.hit.id].number == changed.hit.revision
        ]
        write_revisions(session, revisions)
        replacement.sentences += len(revisions)
    if not replacement.sentences:
        raise ConflictError("Nothing was replaced: it has been done already, or the sentences have changed.")
    return replacement


def revert_replacement(session: Session, user: UserRow, replacement_id: int) -> tuple[int, int]:
    """Undo a replacement, regardless of later replacements and their undoing.

    Return the number of restored sentences, and the number skipped because a user has edited them.
    """
    lock_replacements(session)
    replacement = session.get(ReplacementRow, replacement_id)
    if replacement is None:
        raise ConflictError(f"There is no replacement {replacement_id}.")
    if replacement.is_undone:
        raise ConflictError("This replacement has been undone already.")
    replacement.is_undone = True
    undone_ids = set(session.scalars(select(ReplacementRow.id).where(ReplacementRow.is_undone)))
    replaced = (
        select(RevisionRow.sentence_id)
        .filter_by(replacement_id=replacement.id)
        .order_by(RevisionRow.sentence_id)
    )
    restored_count = 0
    for ids in chunked(session.scalars(replaced).all(), _BATCH_SIZE_SENTENCES):
        lock_current_revisions(session, ids)
        rows = select(RevisionRow).where(is_any_of(RevisionRow.sentence_id, ids))
        revisions = []
        for _, history in groupby(
            session.scalars(rows.order_by(RevisionRow.sentence_id, RevisionRow.number)),
            attrgetter("sentence_id"),
        ):
            if revision := _make_undo(session, list(history), replacement.id, undone_ids):
                revisions.append(replace(revision, user_id=user.id, replacement_id=replacement.id))
        write_revisions(session, revisions)
        restored_count += len(revisions)
    skipped_count = replacement.sentences - restored_count
    return restored_count + revert_rules(session, user, replacement), skipped_count


def list_recent_replacements(session: Session) -> Sequence[Row[ReplacementRow, str]]:
    """Return the latest replacements, newest first, each with its author's name."""
    return session.execute(
        select(ReplacementRow, UserRow.name)
        .join(UserRow)
        .order_by(ReplacementRow.id.desc())
        .limit(_MAX_LISTED_REPLACEMENTS)
    ).all()


def _make_replacement(
    current: RevisionRow, changed: ChangedSentence, replacement: ReplacementRow, detail: str
) -> NewRevision:
    """Return the revision for `changed`. Gold becomes `human`; other trees keep state and annotator."""
    revision = NewRevision.copy_from(
        current,
        current.number + 1,
        tree=changed.tree,
        reason=Reason.REPLACED,
        detail=detail,
        user_id=replacement.user_id,
        replacement_id=replacement.id,
        new_errors=changed.faults,
    )
    revision.manual_cells = {*revision.manual_cells, *find_changed_cells(changed.hit.tree, changed.tree)}
    if current.state == State.GOLD:
        revision.state, revision.annotator_id, revision.checked_whole = State.HUMAN, replacement.user_id, True
    if current.has_validation_errors:
        revision.has_validation_errors = bool(find_validation_errors(changed.tree, changed.level))
    return revision


def _make_undo(
    session: Session, history: list[RevisionRow], replacement_id: int, undone_ids: set[int]
) -> NewRevision | None:
    """Replay a sentence's `history` since a user last edited it, without the undone replacements.

    Return None if that edit came after replacement `replacement_id`.
    """
    edit_indexes = (index for index, row in enumerate(history) if not row.is_automatic)
    history = history[max(edit_indexes, default=0) :]
    if all(row.replacement_id != replacement_id for row in history):
        return None
    history = history[next(index for index, row in enumerate(history) if row.replacement_id) - 1 :]
    versions = [(row, decode_revision(row)) for row in history]
    # `source` gives the result its state and provenance.
    source, tree = versions[0]
    manual_cells = {Cell(*cell) for cell in source.manual_cells or ()}
    for (_, before), (row, after) in pairwise(versions):
        if row.replacement_id not in undone_ids:
            source, tree = row, apply_changes(tree, before, after)
            if row.replacement_id:
                manual_cells |= find_changed_cells(before, after) & get_manual_cells(row)
    revision = NewRevision.copy_from(source, history[-1].number + 1, tree=tree, manual_cells=manual_cells)
    start, start_tree = versions[0]
    if source.state == State.HUMAN and start.state == State.GOLD:
        revision.annotator_id = source.user_id
    revision.has_validation_errors = start.has_validation_errors
    if tree != start_tree or start.has_validation_errors:
        level = get_validity_level(
            session, session.get_one(SentenceRow, start.sentence_id).corpus_id, start_tree
        )
        errors = (
            find_validation_errors(tree, level)
            if start.has_validation_errors
            else find_new_validation_errors(start_tree, tree, level)
        )
        revision.has_validation_errors = bool(errors)
        revision.new_errors = [] if history[-1].has_validation_errors else errors
    return revision


def _iter_changed_sentences(
    session: Session, query_text: str, scope: SearchScope, edits: Sequence[LabelEdit], as_of: datetime
) -> Iterator[ChangedSentence]:
    require_feature(session, Feature.REPLACE_LABELS)
    query = parse_query(query_text, whole_tokens=True)
    for edit in edits:
        if edit.node not in query.nodes:
            raise TreebankError(
                f"The query has no node {edit.node!r}. Its nodes are {', '.join(query.nodes)}."
            )
        node, _, key = edit.value.partition(".")
        if node in query.nodes and key in SEARCH_COLUMNS:
            raise TreebankError(f"A new value is literal text, so it cannot be copied from {edit.value}.")
    if not set(scope.states) <= set(TIERS):
        raise TreebankError("Replacing works on the gold, human and agreed tiers, and not on the queue.")
    model, scheme = get_active_model(session), load_scheme(session)
    for hit in search_sentences(
        session, query, replace(scope, conditions=(RevisionRow.created_at <= as_of,))
    ):
        tree = deepcopy(hit.tree)
        for edit in edits:
            for word_id in hit.matches.get_word_ids(edit.node):
                edit.apply_to_word(tree.words[word_id - 1])
        word_ids = [
            word_id for word_id in hit.words if tree.words[word_id - 1] != hit.tree.words[word_id - 1]
        ]
        if word_ids:
            tree = sync_enhanced_arcs(hit.tree, tree)
            level = model.validity_level if model else infer_validation_level([hit.tree])
            try:
                errors = validate_edit(tree, level, scheme, baseline=hit.tree)
            except BlockedEditError as error:
                raise TreebankError(
                    f"Not replaced: the result is {error.problem}. In {hit.sent_id}, {error.errors[0]}"
                ) from None
            yield ChangedSentence(hit, tree, word_ids, errors, level)

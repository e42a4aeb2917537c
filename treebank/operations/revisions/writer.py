"""Write revisions. No other module inserts a revision or changes a sentence's current revision."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import BigInteger, Boolean, Integer, Text, cast, column, delete, func, literal, select, update
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from treebank.enums import Reason, Role, State
from treebank.formats import conllu
from treebank.formats.ud_validation import AnnotationError
from treebank.operations.revisions import audits, comments, double_annotation
from treebank.operations.revisions.cell_decisions import record_cell_decisions
from treebank.operations.revisions.thresholds import Origin, get_confidence, lock_rule, read_thresholds
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.selector import describe_rule
from treebank.storage.database import acquire_advisory_lock, copy_rows
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.annotation import AuditRow, ClaimRow, SkipRow
from treebank.storage.tables.core import RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees
from treebank.trees.cells import Cell, list_cells

_COPIED_COLUMNS = (
    "state",
    "reason",
    "detail",
    "conllu",
    "confidence",
    "column_confidences",
    "has_uncertain_segmentation",
    "model_id",
    "annotator_id",
    "checked_whole",
    "has_validation_errors",
)


@dataclass(slots=True)
class NewRevision:
    """A row to insert into `revisions`, and the inputs of the updates that depend on it.

    `user_id` is the user whose action causes it, and `annotator_id` the user who decided its tree.
    """

    sentence_id: int
    number: int
    state: State
    reason: Reason
    conllu: str | None = None
    tree: trees.Sentence | None = None  # replaces `conllu`; required if the words or the text can change
    detail: str | None = None
    confidence: float | None = None
    column_confidences: list[float] | None = None
    has_uncertain_segmentation: bool = False
    model_id: int | None = None
    user_id: int | None = None
    annotator_id: int | None = None
    checked_whole: bool = False
    manual_cells: Collection[Cell] = ()
    confirmed_cells: Collection[Cell] = ()  # only those that are in `manual_cells` are stored
    replacement_id: int | None = None
    decisions: Sequence[Any] | None = None
    has_validation_errors: bool = False
    new_errors: Sequence[AnnotationError] = ()  # are flagged for a reviewer
    is_decision: bool = False  # the user decided the sentence; a reviewer's decision closes its flags

    @classmethod
    def copy_from(cls, source: Any, number: int, **changes: Any) -> "NewRevision":
        """Return revision `number` with the tree and provenance of the `revisions` row `source`."""
        values = {name: getattr(source, name) for name in _COPIED_COLUMNS}
        for name in ("manual_cells", "confirmed_cells"):
            values[name] = [Cell(*cell) for cell in getattr(source, name) or ()]
        values["decisions"] = source.decisions
        return cls(source.sentence_id, number, **(values | changes))


def get_next_number(sentence: SentenceRow) -> int:
    """Return the number of the sentence's next revision."""
    return (sentence.revision or 0) + 1


def lock_replacements(session: Session) -> None:
    """Wait until no other transaction makes or undoes a replacement, and exclude them until this one ends."""
    acquire_advisory_lock(session, "replacements")
    lock_rule(session)


def write_revisions(session: Session, revisions: Sequence[NewRevision]) -> None:
    """Make each revision its sentence's current one, and update everything that depends on it.

    That covers the minimum precision, audits, second opinions, claims, skips, flags and decisions.
    The caller has locked the sentences. For revision 1, it has inserted the sentence in that state.
    """
    session.flush()
    final_revisions = _apply_thresholds(session, revisions)
    copy_rows(session, RevisionRow, [_make_row(revision) for revision in final_revisions])
    changed = [
        revision
        for revision, requested in zip(final_revisions, revisions, strict=True)
        if revision.number > 1 or revision.state != requested.state
    ]
    if not changed:
        return
    _update_sentences(session, changed)
    comments.close_validation_flags(
        session, [row.sentence_id for row in changed if not (row.has_validation_errors or row.new_errors)]
    )
    automatic = []
    for revision in changed:
        if revision.user_id is None or revision.replacement_id:
            automatic.append(revision)
        else:
            _finish_user_action(session, revision, session.get_one(UserRow, revision.user_id))
        if revision.new_errors and revision.user_id:
            comments.flag_validation_errors(
                session, revision.user_id, revision.sentence_id, revision.new_errors
            )
    _finish_state_changes(session, automatic)


def _apply_thresholds(session: Session, revisions: Sequence[NewRevision]) -> Sequence[NewRevision]:
    """Accept or queue each valid agreed tree by the thresholds that hold in its corpus at commit time."""
    candidates = [
        row for row in revisions if row.state == State.AGREED or row.reason == Reason.LOW_CONFIDENCE
    ]
    if not candidates:
        return revisions
    rule = lock_rule(session)
    query = select(SentenceRow.id, SentenceRow.corpus_id, SentenceRow.words)
    query = query.where(is_any_of(SentenceRow.id, [row.sentence_id for row in candidates]))
    sentences = {row.id: row for row in session.execute(query)}
    origins = [Origin(sentences[row.sentence_id].corpus_id, row.model_id or 0) for row in candidates]
    thresholds = read_thresholds(session, rule, set(origins))
    results = {}
    for revision, origin in zip(candidates, origins, strict=True):
        word_count = len(revision.tree.words) if revision.tree else sentences[revision.sentence_id].words
        threshold = thresholds[origin][get_length_bucket(word_count)]
        is_accepted = get_confidence(revision).compute_score(rule.columns) >= threshold
        state, reason = (
            (State.AGREED, Reason.AGREEMENT) if is_accepted else (State.QUEUED, Reason.LOW_CONFIDENCE)
        )
        if state != revision.state or (reason == revision.reason and revision.user_id is None):
            detail = describe_rule(rule)
            results[revision.sentence_id] = replace(revision, state=state, reason=reason, detail=detail)
    return [results.get(revision.sentence_id, revision) for revision in revisions]


def _make_row(revision: NewRevision) -> dict[str, Any]:
    names = ("sentence_id", "number", "user_id", "replacement_id", *_COPIED_COLUMNS)
    confirmed_cells = sorted(set(revision.confirmed_cells).intersection(revision.manual_cells))
    return {name: getattr(revision, name) for name in names} | {
        "state": revision.state.value,
        "reason": revision.reason.value,
        "conllu": conllu.encode(revision.tree) if revision.tree else revision.conllu,
        "manual_cells": json.dumps(sorted(revision.manual_cells)) if revision.manual_cells else None,
        "confirmed_cells": json.dumps(confirmed_cells) if confirmed_cells else None,
        "decisions": None if revision.decisions is None else json.dumps(revision.decisions),
        "has_validation_errors": revision.has_validation_errors or bool(revision.new_errors),
    }


def _update_sentences(session: Session, revisions: Sequence[NewRevision]) -> None:
    """Point the sentences at `revisions` in one statement, since the count trigger runs per statement."""
    arrays: dict[str, tuple[Any, list[Any]]] = {
        "id": (BigInteger, [row.sentence_id for row in revisions]),
        "number": (Integer, [row.number for row in revisions]),
        "state": (Text, [row.state.value for row in revisions]),
        "checked_whole": (Boolean, [row.checked_whole for row in revisions]),
        "words": (Integer, [row.tree and len(row.tree.words) for row in revisions]),
    }
    new_values = (
        func.unnest(*(literal(values, ARRAY(column_type)) for column_type, values in arrays.values()))
        .table_valued(*(column(name, column_type) for name, (column_type, _) in arrays.items()))
        .render_derived()
    )
    statement = update(SentenceRow).where(SentenceRow.id == new_values.c.id)
    statement = statement.values(
        revision=new_values.c.number,
        state=cast(new_values.c.state, SentenceRow.state.type),
        checked_whole=new_values.c.checked_whole,
        words=func.coalesce(new_values.c.words, SentenceRow.words),
    )
    session.execute(statement, execution_options={"synchronize_session": "fetch"})


def _finish_user_action(session: Session, revision: NewRevision, user: UserRow) -> None:
    sentence = session.get_one(SentenceRow, revision.sentence_id)
    if revision.tree and trees.remove_whitespace(revision.tree.text) != trees.remove_whitespace(
        sentence.text
    ):
        sentence.text, sentence.text_key = revision.tree.text, trees.compute_text_key(revision.tree.text)
    if revision.is_decision and user.role.includes(Role.REVIEWER):
        comments.close_flags(session, sentence)
    audits.update_audit_result(session, sentence)
    tree = revision.tree if revision.state == State.HUMAN else None
    reviewed_cells = list_cells(tree) if tree and revision.checked_whole else set(revision.manual_cells)
    record_cell_decisions(session, sentence.id, tree, reviewed_cells)
    claims = delete(ClaimRow).filter_by(sentence_id=sentence.id)
    if double_annotation.update_after_revision(session, sentence):
        session.execute(claims.filter_by(user_id=user.id))  # the second annotator keeps working
    else:
        session.execute(claims)
        session.execute(delete(SkipRow).filter_by(sentence_id=sentence.id))


def _finish_state_changes(session: Session, revisions: Sequence[NewRevision]) -> None:
    """Delete the skips of accepted trees, and the open audits of queued trees."""
    if ids := [row.sentence_id for row in revisions if row.state == State.AGREED and not row.replacement_id]:
        session.execute(delete(SkipRow).where(is_any_of(SkipRow.sentence_id, ids)))
    if ids := [row.sentence_id for row in revisions if row.state == State.QUEUED]:
        session.execute(
            delete(AuditRow).where(is_any_of(AuditRow.sentence_id, ids), AuditRow.was_right.is_(None))
        )

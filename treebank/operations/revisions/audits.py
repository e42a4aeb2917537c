"""Blind audits, which measure the precision of agreed trees as the fraction that annotators leave
unchanged.
"""

from collections.abc import Collection, Iterator
from itertools import compress
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, exists, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from treebank.enums import MACHINE_STATES, Reason, State
from treebank.operations.revisions.thresholds import Origin, get_columns, get_rule, read_calibrations
from treebank.selection.metrics import is_exact_match
from treebank.selection.rule import list_wrong_columns
from treebank.selection.statistics import compute_percent, compute_wilson_interval
from treebank.storage.sentences import (
    IS_CURRENT_REVISION,
    apply_replacements,
    decode_revision,
    get_current_revision,
    is_any_of,
)
from treebank.storage.tables.annotation import AuditRow
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, StateCountRow
from treebank.storage.tables.selection import CorpusCalibrationRow

IS_AUDITED_REVISION = and_(
    RevisionRow.sentence_id == AuditRow.sentence_id, RevisionRow.number == AuditRow.revision
)
IS_AGREED = text("sentences.state = 'agreed'")  # a literal, which matches the partial index

_MAX_PRIORITY_CORPORA = 3  # to try for one audit


def list_audit_conditions(session: Session, corpus_id: int | None) -> Iterator[ColumnElement[bool]]:
    """Yield conditions on `SentenceRow` for the next audit, in order of preference.

    Corpora that need an audit come first. Otherwise corpora are equally likely, because precision is
    reported for each corpus. In a corpus without agreed trees, those that dev would accept are audited,
    since nothing else could lower its threshold. `corpus_id` restricts the choice to one corpus.
    """
    calibrated = select(CorpusCalibrationRow.corpus_id, CorpusCalibrationRow.model_id)
    priority = calibrated.filter_by(needs_audit=True)
    priority = priority.filter_by(corpus_id=corpus_id) if corpus_id else priority
    corpus_ids = list(session.scalars(priority.order_by(func.random()).limit(_MAX_PRIORITY_CORPORA)))
    # The second choice is for when the first has nothing to audit.
    for states in (MACHINE_STATES, [State.AGREED]):
        corpus_ids += [corpus_id] if corpus_id else session.scalars(_select_random_corpus(states))
    for selected_id in dict.fromkeys(corpus_ids):
        yield and_(IS_AGREED, SentenceRow.corpus_id == selected_id)
        if row := session.execute(calibrated.filter_by(corpus_id=selected_id)).first():
            yield _build_held_back_condition(session, Origin(*row))


def _select_random_corpus(states: Collection[State]) -> Select[int]:
    """Select the id of a random corpus that has a sentence in one of `states`."""
    return (
        select(StateCountRow.corpus_id)
        .where(StateCountRow.state.in_(states))
        .group_by(StateCountRow.corpus_id)
        .having(func.sum(StateCountRow.sentences) > 0)
        .order_by(func.random())
        .limit(1)
    )


def _build_held_back_condition(session: Session, origin: Origin) -> ColumnElement[bool]:
    """Return a condition for the sampled trees that reach the threshold from dev and are still queued."""
    rule = get_rule(session)
    calibration = read_calibrations(session, rule, [origin])[origin]
    evidence = calibration.evidence
    assert evidence is not None
    sentence_ids = compress(
        evidence.sample_ids, evidence.sample.find_accepted(calibration.dev_thresholds, rule.columns)
    )
    return and_(
        is_any_of(SentenceRow.id, list(sentence_ids)),
        exists().where(IS_CURRENT_REVISION, RevisionRow.reason == Reason.LOW_CONFIDENCE),
    )


def open_audit(session: Session, sentence: SentenceRow) -> None:
    """Start an audit of the sentence's current revision, unless the sentence already has an audit."""
    model_id = get_current_revision(session, sentence).model_id
    row = {"sentence_id": sentence.id, "corpus_id": sentence.corpus_id, "model_id": model_id}
    session.execute(insert(AuditRow).values(revision=sentence.revision, **row).on_conflict_do_nothing())


def has_open_audit(session: Session, sentence: SentenceRow) -> bool:
    """Return whether the sentence is agreed and has an audit without a result."""
    audit = session.get(AuditRow, sentence.id) if sentence.state == State.AGREED else None
    return audit is not None and audit.was_right is None


def update_audit_result(session: Session, sentence: SentenceRow) -> None:
    """Score the sentence's audit, if it has one, by the revision that a user has just written.

    A changed tokenization, changed boundaries and a rejection count as incorrect. Bulk replacements do
    not count.
    """
    audit = session.get(AuditRow, sentence.id)
    if audit is None:
        return
    current = get_current_revision(session, sentence)
    audited = decode_revision(session.get_one(RevisionRow, (sentence.id, audit.revision)))
    audited = apply_replacements(session, sentence.id, audit.revision, audited)
    tree = decode_revision(current)
    if current.state == State.SET_ASIDE or tree.forms != audited.forms:
        audit.was_right, audit.wrong_columns = False, []
    elif current.state == State.HUMAN:
        audit.was_right, audit.wrong_columns = (
            is_exact_match(tree, audited),
            list_wrong_columns(tree, audited),
        )
    else:
        audit.was_right, audit.wrong_columns = None, []


def compute_audit_results(session: Session) -> list[dict[str, Any]]:
    """Return the audited count, precision and Wilson interval, in percent, for each corpus and model.

    They cover the trees that were accepted when they were sampled, and the tags in `selection.columns`.
    """
    group_columns = (CorpusRow.name, AuditRow.model_id)
    is_correct = AuditRow.was_right & ~AuditRow.wrong_columns.overlap(list(get_columns(session)))
    query = (
        select(*group_columns, func.count(), func.count().filter(is_correct))
        .select_from(AuditRow)
        .join(CorpusRow)
        .join(RevisionRow, IS_AUDITED_REVISION)
        .where(AuditRow.was_right.is_not(None), RevisionRow.state == State.AGREED)
    )
    return [
        {
            "corpus": corpus,
            "model": model_id,
            "audited": audited_count,
            "precision": compute_percent(correct_count, audited_count),
            "interval": compute_wilson_interval(correct_count, audited_count),
        }
        for corpus, model_id, audited_count, correct_count in session.execute(
            query.group_by(*group_columns).order_by(*group_columns)
        )
    ]

"""Report the precision of each corpus's agreed trees, as audited or as assumed from dev."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import func, select, true
from sqlalchemy.orm import Session

from treebank.enums import MACHINE_STATES, format_count
from treebank.operations.revisions.audits import IS_AGREED
from treebank.operations.revisions.thresholds import (
    CONFIDENCE_COLUMNS,
    Origin,
    get_confidence,
    get_rule,
    read_calibrations,
)
from treebank.selection.precision_estimates import (
    AcceptedSample,
    estimate_from_audit,
    estimate_from_dev,
    select_representative_audits,
)
from treebank.selection.scored_trees import ScoredTrees
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import IS_CURRENT_REVISION
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, StateCountRow
from treebank.storage.tables.selection import CorpusCalibrationRow

_MIN_AUDITED_TREES = 20  # for the audit to replace the estimate from dev
_SAMPLE_TREES = 200  # of each corpus
_MAX_SAMPLED_MODELS = 3  # of each corpus; each needs its own thresholds


def describe_corpus_precision(session: Session, corpus_ids: Collection[int]) -> dict[int, dict[str, Any]]:
    """Return the JSON summary of the precision of each of `corpus_ids` that has agreed or queued trees."""
    if (model := get_active_model(session)) is None:
        return {}
    query = (
        select(StateCountRow.corpus_id, func.coalesce(func.max(CorpusCalibrationRow.model_id), model.id))
        .outerjoin(CorpusCalibrationRow, CorpusCalibrationRow.corpus_id == StateCountRow.corpus_id)
        .where(StateCountRow.corpus_id.in_(corpus_ids), StateCountRow.state.in_(MACHINE_STATES))
        .group_by(StateCountRow.corpus_id)
        .having(func.sum(StateCountRow.sentences) > 0)
    )
    rule, sampled_trees = get_rule(session), _sample_agreed_trees(session, corpus_ids)
    trees_by_corpus = {
        corpus_id: sampled_trees.get(corpus_id) or {Origin(corpus_id, model_id): ScoredTrees.from_rows([])}
        for corpus_id, model_id in session.execute(query)
    }
    calibrations = read_calibrations(
        session, rule, [origin for trees in trees_by_corpus.values() for origin in trees]
    )
    return {
        corpus_id: _describe_precision(
            [
                AcceptedSample(origin.model_id, calibrations[origin], trees)
                for origin, trees in by_origin.items()
            ],
            rule.columns,
        )
        for corpus_id, by_origin in trees_by_corpus.items()
    }


def _sample_agreed_trees(
    session: Session, corpus_ids: Collection[int]
) -> dict[int, dict[Origin, ScoredTrees]]:
    """Return a random sample of each corpus's agreed trees by origin, the most frequent origin first."""
    sample = (
        select(SentenceRow.words, RevisionRow.model_id, *CONFIDENCE_COLUMNS)
        .join(RevisionRow, IS_CURRENT_REVISION)
        .where(IS_AGREED, SentenceRow.corpus_id == CorpusRow.id)
        .order_by(func.hashint8(SentenceRow.id).desc())  # audits deplete the other end of this order
        .limit(_SAMPLE_TREES)
        .correlate(CorpusRow)
        .lateral()
    )
    query = select(CorpusRow.id, sample).join(sample, true()).where(CorpusRow.id.in_(corpus_ids))
    rows = defaultdict(list)
    for row in session.execute(query):
        rows[Origin(row.id, row.model_id)].append((row.words, get_confidence(row), 0))
    trees: defaultdict[int, dict[Origin, ScoredTrees]] = defaultdict(dict)
    for origin in sorted(rows, key=lambda origin: -len(rows[origin])):
        if len(trees[origin.corpus_id]) < _MAX_SAMPLED_MODELS:
            trees[origin.corpus_id][origin] = ScoredTrees.from_rows(rows[origin])
    return trees


def _describe_precision(samples: Sequence[AcceptedSample], columns: Collection[str]) -> dict[str, Any]:
    """Return the summary of one corpus. The first of `samples` is the largest, and may be empty."""
    main = samples[0].origin
    all_audits = main.evidence.audits if main.evidence else ScoredTrees.from_rows([])
    audits = select_representative_audits(samples, columns)
    is_audited = len(audits) >= _MIN_AUDITED_TREES
    estimate = (
        estimate_from_audit(samples, audits, columns) if is_audited else estimate_from_dev(samples, columns)
    )
    if estimate is None:
        parts = ["not measured" if len(samples[0].trees) else "nothing accepted"]
    elif is_audited:
        parts = [
            "{:.1f}% ({:.1f} to {:.1f}), audited on {:,} trees".format(
                estimate.percent, *estimate.interval, len(audits)
            )
        ]
        if estimate.deduction:
            parts.append(f"{estimate.deduction:.1f} points are deducted because those had higher confidences")
    else:
        parts = ["{:.1f}% ({:.1f} to {:.1f}) assumed from dev".format(estimate.percent, *estimate.interval)]
        if any(sample.origin.input_kind not in sample.origin.calibration.results for sample in samples):
            parts.append("measured on gold tokens, so wrong boundaries are not counted")
    if main.is_unlike_dev and not is_audited:
        parts.append("the text is unlike dev")
    if main.is_stricter:
        parts.append("stricter threshold than on dev")
    if len(all_audits) > (len(audits) if is_audited else 0):
        correct_count = all_audits.find_correct(columns).sum()
        parts.append(f"{correct_count:,} of {format_count(len(all_audits), 'audited tree')} correct in all")
    return {
        "basis": "audited" if is_audited else "assumed",
        "estimate": estimate and estimate.percent,
        "interval": estimate and estimate.interval,
        "audited": len(audits),
        "unlike_dev": main.is_unlike_dev,
        "is_stricter": main.is_stricter,
        "summary": "; ".join(parts),
    }

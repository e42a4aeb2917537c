"""Collect what a corpus's thresholds are derived from, and find the corpora for which that is out of date."""

from collections.abc import Collection
from statistics import mode

import numpy as np
from sqlalchemy import ColumnElement, Text, cast, func, literal, select, true
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.orm import Session

from treebank.enums import ModelState, Reason, State
from treebank.formats import conllu
from treebank.operations.revisions.audits import IS_AUDITED_REVISION
from treebank.operations.revisions.thresholds import CONFIDENCE_COLUMNS, get_confidence, get_rule
from treebank.selection.corpus_calibration import CorpusEvidence
from treebank.selection.rule import build_error_mask
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.selector import describe_rule
from treebank.selection.text_profile import build_text_profile
from treebank.storage.sentences import IS_CURRENT_REVISION, count_pending_reparses
from treebank.storage.tables.annotation import AuditRow
from treebank.storage.tables.core import CorpusRow, ModelRow, RevisionRow, SentenceRow, StateCountRow
from treebank.storage.tables.selection import CorpusCalibrationRow

_SAMPLE_PASSAGES = 1000
_MAX_SAMPLE_SENTENCES = 1500
_MAX_PROFILE_CHARACTERS = 400  # of one row, which may be a waiting paragraph
_MAX_AUDITS = 1000


def find_outdated_corpora(session: Session, corpus_ids: Collection[int] | None) -> dict[int, str]:
    """Return the new signature of each loaded corpus whose evidence is missing, outdated or not enforced.

    The signature changes when the parsed part of the corpus doubles or is complete, with each audit
    result, with the rule and the active model's calibration, and when the reparses after a promotion have
    ended. `corpus_ids` limits the search.
    """
    model_query = select(ModelRow.id, func.md5(cast(ModelRow.calibration, Text)).label("digest"))
    model = session.execute(model_query.where(ModelRow.state == ModelState.ACTIVE)).first()
    if model is None:
        return {}

    def limit_to_corpora(column: ColumnElement[int]) -> ColumnElement[bool]:
        return true() if corpus_ids is None else column.in_(corpus_ids)

    results = func.concat_ws(
        " ", AuditRow.sentence_id, AuditRow.was_right, cast(AuditRow.wrong_columns, Text)
    )
    audit_digests = dict(
        session.execute(
            select(
                AuditRow.corpus_id,
                func.md5(func.string_agg(results, aggregate_order_by(literal(","), AuditRow.sentence_id))),
            )
            .where(AuditRow.was_right.is_not(None), limit_to_corpora(AuditRow.corpus_id.expression))
            .group_by(AuditRow.corpus_id)
        ).all()
    )
    is_waiting = StateCountRow.state == State.WAITING
    query = (
        select(
            CorpusRow.id,
            CorpusRow.passages_stored == CorpusRow.passages,
            func.sum(StateCountRow.sentences).filter(~is_waiting),
            func.sum(StateCountRow.sentences).filter(is_waiting),
            CorpusCalibrationRow.signature,
            CorpusCalibrationRow.is_enforced,
        )
        .join(StateCountRow)
        .outerjoin(CorpusCalibrationRow)
        .where(~CorpusRow.is_gold, limit_to_corpora(CorpusRow.id.expression))
        .group_by(CorpusRow.id, CorpusCalibrationRow.corpus_id)
        .order_by(CorpusRow.id)
    )
    model_part = "reparsing" if count_pending_reparses(session) else f"model {model.id} {model.digest}"
    rule_part = describe_rule(get_rule(session))
    outdated = {}
    for corpus_id, is_loaded, parsed_count, waiting_count, stored_signature, is_enforced in session.execute(
        query
    ):
        size_part = "complete" if is_loaded and not waiting_count else int(parsed_count or 0).bit_length()
        signature = f"{size_part}, {model_part}, {rule_part}, audit {audit_digests.get(corpus_id)}"
        if parsed_count and (signature != stored_signature or not is_enforced):
            outdated[corpus_id] = signature
    return outdated


def collect_evidence(session: Session, corpus: CorpusRow) -> tuple[CorpusEvidence, int | None]:
    """Return the corpus's audit results with the text profile and the trees of evenly spaced passages.

    Also return the id of the model that parsed most of those trees, or None if there are none.
    """
    passages = np.unique(np.linspace(0, max(corpus.passages_stored - 1, 0), _SAMPLE_PASSAGES).round())
    is_candidate = (RevisionRow.state == State.AGREED) | (RevisionRow.reason == Reason.LOW_CONFIDENCE)
    rows = session.execute(
        select(
            SentenceRow.id,
            SentenceRow.words,
            func.left(SentenceRow.text, _MAX_PROFILE_CHARACTERS).label("text"),
            RevisionRow.model_id,
            is_candidate.label("is_candidate"),
            *CONFIDENCE_COLUMNS,
        )
        .outerjoin(RevisionRow, IS_CURRENT_REVISION)
        .where(SentenceRow.corpus_id == corpus.id, SentenceRow.passage.in_(passages.astype(int).tolist()))
        .order_by(func.hashint8(SentenceRow.id))
        .limit(_MAX_SAMPLE_SENTENCES)
    ).all()
    candidates = [row for row in rows if row.is_candidate]
    audits = session.execute(
        select(
            AuditRow.model_id,
            AuditRow.was_right,
            AuditRow.wrong_columns,
            RevisionRow.conllu,  # the sentence's own word count changes with a split or a join
            *CONFIDENCE_COLUMNS,
        )
        .select_from(AuditRow)
        .join(RevisionRow, IS_AUDITED_REVISION)
        .where(AuditRow.corpus_id == corpus.id, AuditRow.was_right.is_not(None))
        .order_by(AuditRow.model_id.desc(), AuditRow.sentence_id)
        .limit(_MAX_AUDITS)
    ).all()
    evidence = CorpusEvidence(
        build_text_profile(row.text for row in rows),
        ScoredTrees.from_rows((row.words, get_confidence(row), 0) for row in candidates),
        [row.id for row in candidates],
        ScoredTrees.from_rows(
            (
                len(conllu.decode(row.conllu).words),
                get_confidence(row),
                build_error_mask(row.wrong_columns, not row.was_right),
            )
            for row in audits
        ),
        [row.model_id for row in audits],
    )
    return evidence, mode(row.model_id for row in candidates) if candidates else None

"""The job that parses machine trees again after a promotion, unless an annotator has worked on them."""

import time
from collections.abc import Sequence
from typing import Any

from more_itertools import chunked
from sqlalchemy import ColumnElement, Row, and_, delete, exists, func, select, update
from sqlalchemy.orm import Session

from treebank.enums import InputFormat, InputKind, JobState, Reason, State
from treebank.formats import conllu
from treebank.formats.pretokenized import find_provided_cells
from treebank.inference.passages import SentenceResult, analyze_sentences
from treebank.operations.annotation import queue
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.inference.persistence import make_revision
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.jobs.enqueue import BACKGROUND_RANK, DEFAULT_RANK, enqueue_reparse_jobs
from treebank.operations.pipeline.job_context import JobContext, JobInput
from treebank.operations.revisions.thresholds import Origin, get_confidence, lock_rule, read_thresholds
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.rule import build_error_mask, find_errors
from treebank.storage.database import acquire_advisory_lock, copy_rows
from treebank.storage.model_files import MODEL_LOCK, read_training_keys
from treebank.storage.review import store_tag_candidates
from treebank.storage.segmentations import attach_segmentations
from treebank.storage.sentences import HAS_NO_ANNOTATOR_ACTIVITY, IS_CURRENT_REVISION
from treebank.storage.tables import core
from treebank.storage.tables.annotation import AuditRow
from treebank.storage.tables.core import (
    CorpusRow,
    DocumentRow,
    JobRow,
    ModelRow,
    ReparseBatchRow,
    RevisionRow,
    SentenceRow,
)
from treebank.trees.analysis import Analysis, Parse
from treebank.trees.cells import ARC, Cell, copy_cells
from treebank.trees.provided import list_fixed_cells
from treebank.trees.sentence import Sentence

_QUEUE_HEAD_SENTENCES = 500  # of each queue order
_BATCH_SENTENCES = 200
_MAX_REPARSED_SENTENCES = 500_000
_MIN_CONTRADICTION_PROBABILITY = 0.9  # that every parser must give an arc that differs from the stored one
_REPARSABLE_REASONS = (
    Reason.DISAGREEMENT,
    Reason.INVALID,
    Reason.LOW_CONFIDENCE,
    Reason.DISPUTED_BOUNDARY,
    Reason.PREFERRED,
    Reason.UNPARSED,
)
_IS_REPARSABLE = and_(
    RevisionRow.reason.in_(_REPARSABLE_REASONS) | (RevisionRow.state == State.AGREED),
    HAS_NO_ANNOTATOR_ACTIVITY,
    ~exists().where(AuditRow.sentence_id == SentenceRow.id, AuditRow.was_right.is_(None)),
    ~exists().where(DocumentRow.id == SentenceRow.document_id, DocumentRow.is_requested),
)

_StoredTree = Row[*tuple[Any, ...]]


def schedule_reparse_jobs(session: Session) -> None:
    """Replace all reparse jobs by new ones: first the head of the queue, then the oldest parses.

    The caller holds the `MODEL_LOCK` advisory lock.
    """
    _cancel_jobs(session, ReparseBatchRow.job_id.is_not(None))
    queue_head_ids = queue.list_queue_head(session, _QUEUE_HEAD_SENTENCES)
    last_model_id = select(func.max(core.AnalysisRow.model_id)).where(
        core.AnalysisRow.sentence_id == SentenceRow.id
    )
    remaining_ids = session.scalars(
        select(SentenceRow.id)
        .where(SentenceRow.state.in_((State.QUEUED, State.AGREED)), SentenceRow.id.not_in(queue_head_ids))
        .order_by(last_model_id.scalar_subquery().nulls_first(), func.hashint8(SentenceRow.id))
        .limit(_MAX_REPARSED_SENTENCES)
    ).all()
    enqueue_reparse_jobs(
        session, list(chunked(queue_head_ids, _BATCH_SENTENCES)), DEFAULT_RANK, is_required=True
    )
    enqueue_reparse_jobs(
        session, list(chunked(remaining_ids, _BATCH_SENTENCES)), BACKGROUND_RANK, is_required=False
    )


def handle_reparse(context: JobContext, job_input: JobInput) -> None:
    """Parse the job's sentences with the new model, and cancel the optional jobs once the budget is spent."""
    project, lease, model_id, selector = context.project, context.lease, context.model_id, context.selector
    with project.sessions() as session:
        rows = _read_reparsable(session, job_input.sentence_ids)
        sentences = {row.id: _decode_words(row) for row in rows}
        get_project_type(session).prepare_sentences(session, sentences)
        attach_segmentations(session, sentences)
        training_keys = read_training_keys(session, session.get_one(ModelRow, model_id))
    start_time = time.monotonic()
    results = [SentenceResult.from_sentence(0, sentence) for sentence in sentences.values()]
    analyze_sentences(context.ensemble, selector, results)
    for row, result in zip(rows, results, strict=True):
        seen_in_training = row.state == State.QUEUED and row.text_key in training_keys
        if result.parse and row.manual_cells:
            _keep_manual_cells(row, result.parse)
        input_kind = InputFormat(row.format).kind
        lacks_evidence = input_kind != InputKind.TOKENS and result.sentence.segmentation is None
        if result.parse and (seen_in_training or row.manual_cells or lacks_evidence):
            result.selection = selector.classify_parse(result.parse, seen_in_training, input_kind)
    if context.postprocess:
        context.postprocess(results)
    with project.sessions.begin() as session:
        acquire_advisory_lock(session, MODEL_LOCK)
        lease.finish_job(session)  # raises after another promotion, which cancels this job
        _store_reparsed(session, model_id, rows, results)
        session.execute(
            update(ReparseBatchRow)
            .filter_by(job_id=lease.job.id)
            .values(seconds=time.monotonic() - start_time)
        )
        spent_seconds = session.scalar(select(func.sum(ReparseBatchRow.seconds))) or 0
        if spent_seconds >= 60 * project.settings.retraining.reparse_minutes:
            _cancel_jobs(session, ~ReparseBatchRow.is_front & ReparseBatchRow.seconds.is_(None))


def _decode_words(row: _StoredTree) -> Sentence:
    """Return the words of the stored tree, with the provided cells that no user has changed."""
    tree = conllu.decode(row.conllu)
    tree.provided = find_provided_cells(row.given_words, tree)
    return tree.copy_unannotated()


def _store_reparsed(
    session: Session,
    model_id: int,
    rows: Sequence[_StoredTree],
    results: Sequence[SentenceResult],
) -> None:
    """Store the new analyses and revisions, except for sentences opened or changed since `rows` was read."""
    rule = lock_rule(session)
    lock_query = select(SentenceRow.id).where(SentenceRow.id.in_([row.id for row in rows]))
    locked_ids = session.scalars(lock_query.with_for_update(key_share=True, skip_locked=True)).all()
    current_rows = _read_reparsable(session, locked_ids)
    unchanged = {(row.id, row.number) for row in current_rows}
    thresholds = read_thresholds(session, rule, {Origin(row.corpus_id, model_id) for row in current_rows})
    sentences, revisions, analyses, applied_results = [], [], [], {}
    for row, result in zip(rows, results, strict=True):
        if result.parse is None or (row.id, row.number) not in unchanged:
            continue
        applied_results[row.id] = result
        revision = make_revision(result, row.id, row.number + 1, row.sent_id, model_id)
        revision.manual_cells = [Cell(*cell) for cell in row.manual_cells or ()]
        threshold = thresholds[Origin(row.corpus_id, model_id)][get_length_bucket(len(result.sentence.words))]
        needs_revision, candidate_analyses = _reconcile_with_stored(
            row, revision, result.parse, threshold, rule.columns
        )
        keys = {"sentence_id": row.id, "model_id": model_id}
        analyses += [
            {**keys, "parser": name, **analysis.to_dict()} for name, analysis in candidate_analyses.items()
        ]
        sentences.append({"id": row.id, "doubt": result.parse.ensemble.negative_log_likelihood})
        if needs_revision:
            revisions.append(revision)
    if sentences:
        session.execute(delete(core.AnalysisRow).where(core.AnalysisRow.sentence_id.in_(applied_results)))
        session.execute(update(SentenceRow), sentences)
    write_revisions(session, revisions)
    parses = {sentence_id: result.parse for sentence_id, result in applied_results.items()}
    get_project_type(session).after_parse(session, parses, is_first_parse=False)
    store_tag_candidates(session, parses)
    get_postprocessor().store_results(session, applied_results)
    copy_rows(session, core.AnalysisRow, analyses)


def _keep_manual_cells(row: _StoredTree, parse: Parse) -> None:
    """Put the labels and tags that a user has set in the stored tree into the new parse."""
    copy_cells(conllu.decode(row.conllu), parse.sentence, (Cell(*cell) for cell in row.manual_cells))


def _reconcile_with_stored(
    row: _StoredTree, revision: NewRevision, parse: Parse, threshold: float, columns: Sequence[str]
) -> tuple[bool, dict[str, Analysis]]:
    """Return whether `revision` is to be written, and the analyses that an annotator would choose among.

    If the new parse contradicts the stored tree, `revision` is changed to queue the stored tree instead.
    `threshold` is the new model's in the sentence's corpus, and `columns` is `selection.columns`.
    """
    user_cells = set(revision.manual_cells) - list_fixed_cells(parse.sentence.provided)
    manual_words = {word for word, column in user_cells if column == ARC}
    is_queued = row.state == State.QUEUED
    if is_queued and not manual_words:
        is_unchanged = revision.conllu == row.conllu and revision.reason == row.reason == Reason.DISAGREEMENT
        return not is_unchanged, parse.analyses
    stored_sentence = conllu.decode(row.conllu)
    stored = Analysis.from_sentence(stored_sentence)
    new_tree = Analysis.from_sentence(parse.sentence).tree
    disputed_forms = [
        parse.sentence.forms[old.word - 1]
        for old, new in zip(stored.tree, new_tree, strict=True)
        if old != new
        and (
            old.word in manual_words
            or all(
                analysis.arcs.get(new, 0) >= _MIN_CONTRADICTION_PROBABILITY
                for analysis in parse.analyses.values()
            )
        )
    ]
    if disputed_forms:
        revision.state, revision.reason, revision.detail = (
            State.QUEUED,
            Reason.CONTRADICTED,
            ", ".join(disputed_forms),
        )
        revision.confidence, revision.conllu = None, row.conllu
        # The keys are stored in `analyses.parser`.
        return True, {"the earlier pair": stored, "the new pair": parse.ensemble}
    # An unconfirmed tree is revised. Otherwise the errors of successive models would accumulate, and the
    # precision of the agreed trees would fall below the minimum.
    is_confirmed = (
        revision.reason in (Reason.AGREEMENT, Reason.LOW_CONFIDENCE)
        and get_confidence(revision).compute_score(columns) >= threshold
        and not find_errors(stored_sentence, parse.sentence) & build_error_mask(columns)
    )
    return is_queued or (not is_confirmed and 0 < threshold <= 1), parse.analyses


def _read_reparsable(session: Session, sentence_ids: Sequence[int]) -> Sequence[_StoredTree]:
    columns = (
        SentenceRow.id,
        SentenceRow.sent_id,
        SentenceRow.text_key,
        SentenceRow.corpus_id,
        SentenceRow.given_words,
        CorpusRow.format,
        RevisionRow.number,
        RevisionRow.state,
        RevisionRow.reason,
        RevisionRow.conllu,
        RevisionRow.manual_cells,
    )
    query = (
        select(*columns)
        .select_from(SentenceRow)
        .join(CorpusRow)
        .join(RevisionRow, IS_CURRENT_REVISION)
        .where(SentenceRow.id.in_(sentence_ids), _IS_REPARSABLE)
    )
    return session.execute(query.order_by(SentenceRow.id)).all()


def _cancel_jobs(session: Session, condition: ColumnElement[bool]) -> None:
    """End the jobs whose reparse batches match `condition`, and delete those batches."""
    unfinished = (
        JobRow.id.in_(select(ReparseBatchRow.job_id).where(condition)),
        JobRow.state != JobState.DONE,
    )
    session.execute(
        update(JobRow).where(*unfinished).values(state=JobState.DONE, lease_until=None, error=None)
    )
    session.execute(delete(ReparseBatchRow).where(condition))

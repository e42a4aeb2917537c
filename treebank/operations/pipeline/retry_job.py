"""The job that parses again the sentences that a parser failure has set aside."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from types import SimpleNamespace
from typing import Any, cast

from sqlalchemy import and_, delete, select, update
from sqlalchemy.orm import Session

from treebank.enums import InputFormat, Reason, State
from treebank.formats import conllu
from treebank.formats.pretokenized import decode_pretokenized
from treebank.inference.passages import SentenceResult, explain_resource_errors
from treebank.operations.inference.persistence import PassageRecord, make_revision, store_results
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.jobs.enqueue import DEFAULT_RANK, enqueue_reparse_jobs
from treebank.operations.jobs.leases import retry_failed_batches
from treebank.operations.pipeline.first_parse_job import log_parsed_batch, parse_passages, store_passages
from treebank.operations.pipeline.job_context import JobContext, JobInput
from treebank.operations.revisions.thresholds import lock_rule
from treebank.operations.revisions.writer import write_revisions
from treebank.storage.database import acquire_advisory_lock, allocate_ids, copy_rows
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.names import allocate_unique_names
from treebank.storage.review import store_tag_candidates
from treebank.storage.segmentations import store_segmentations
from treebank.storage.sentences import CORPUS_ORDER, HAS_NO_ANNOTATOR_ACTIVITY, IS_CURRENT_REVISION
from treebank.storage.tables.core import AnalysisRow, CorpusRow, ReparseBatchRow, RevisionRow, SentenceRow
from treebank.trees import sentence as trees

_BATCH_WORD_COUNT = 3000
# How the `detail` of a stored revision begins.
_LENGTH_LIMIT_PREFIX = "it has "
_UNSEGMENTED_PREFIXES = ("it failed ", "the tokenizer failed ")
_IS_RETRYABLE = and_(
    SentenceRow.state == State.SET_ASIDE,
    RevisionRow.reason == Reason.UNPARSABLE,
    RevisionRow.user_id.is_(None),
    ~RevisionRow.detail.startswith(_LENGTH_LIMIT_PREFIX),
    HAS_NO_ANNOTATOR_ACTIVITY,
)


def retry_failures(session: Session) -> dict[str, int]:
    """Schedule the failed batches and the unparsable sentences, and return how many there are of each."""
    acquire_advisory_lock(session, MODEL_LOCK)
    return {"batches": retry_failed_batches(session), "sentences": schedule_unparsable(session)}


def schedule_unparsable(session: Session) -> int:
    """Enqueue jobs for the unparsable sentences that have none, and count all unparsable ones.

    The caller holds the `MODEL_LOCK` advisory lock.
    """
    pending = select(ReparseBatchRow.sentence_ids).where(
        ReparseBatchRow.is_front, ReparseBatchRow.seconds.is_(None)
    )
    scheduled_ids = {sentence_id for sentence_ids in session.scalars(pending) for sentence_id in sentence_ids}
    query = select(SentenceRow.id, SentenceRow.corpus_id, SentenceRow.words).join(
        RevisionRow, IS_CURRENT_REVISION
    )
    rows = session.execute(query.where(_IS_RETRYABLE).order_by(*CORPUS_ORDER)).all()
    batches = list(_group_into_batches([row for row in rows if row.id not in scheduled_ids]))
    enqueue_reparse_jobs(session, batches, DEFAULT_RANK, is_required=True)
    return len(rows)


@explain_resource_errors()
def handle_retry(context: JobContext, job_input: JobInput) -> None:
    """Parse and store the set-aside sentences. Those that fail through no error of theirs get a new job."""
    job, start_time = context.lease.job, time.monotonic()
    outputs = parse_passages(context, job_input)
    with context.project.sessions.begin() as session:
        acquire_advisory_lock(session, MODEL_LOCK)  # a promotion cancels this job and any that it adds
        context.lease.finish_job(session)
        if failed_rows := store_passages(session, context.model_id, job_input.rows, outputs, _store_retried):
            enqueue_reparse_jobs(session, [[row.id for row in failed_rows]], job.rank, is_required=True)
        session.execute(delete(ReparseBatchRow).filter_by(job_id=job.id))
    log_parsed_batch(context, outputs, start_time)


def read_unparsable(session: Session, sentence_ids: Sequence[int]) -> Sequence[PassageRecord]:
    """Return those of `sentence_ids` that are to be retried, as rows like those of waiting passages."""
    query = select(
        SentenceRow.__table__, CorpusRow.format, RevisionRow.conllu, RevisionRow.detail
    ).select_from(SentenceRow)
    query = (
        query.join(CorpusRow)
        .join(RevisionRow, IS_CURRENT_REVISION)
        .where(SentenceRow.id.in_(sentence_ids), _IS_RETRYABLE)
    )
    return session.execute(query.order_by(*CORPUS_ORDER)).all()


def decode_unparsable(row: PassageRecord) -> str | trees.Sentence:
    """Return the row's words, or its source text if the model's tokenizer has not segmented it."""
    if row.given_words:
        return decode_pretokenized(row.given_words)
    sentence = conllu.decode(row.conllu, trees=False)
    if row.format in (InputFormat.TOKENS, InputFormat.CONLLU) or not row.detail.startswith(
        _UNSEGMENTED_PREFIXES
    ):
        return sentence
    return "".join(word.form + _decode_spacing(word.misc) for word in sentence.words).rstrip()


def _store_retried(
    session: Session, model_id: int, rows: Sequence[PassageRecord], results: list[list[SentenceResult]]
) -> None:
    """Give each row's first result a new revision, and add sentences for its other results.

    A row is left as it is if it has failed again, or if a user has changed or opened it since it was read.
    """
    lock_rule(session)
    lock_query = (
        select(SentenceRow.id).where(SentenceRow.id.in_([row.id for row in rows])).order_by(SentenceRow.id)
    )
    locked_ids = session.scalars(lock_query.with_for_update(key_share=True)).all()
    unchanged = {(row.id, row.revision) for row in read_unparsable(session, locked_ids)}
    revisions, analyses, first_results = [], [], {}
    for row, (first_result, *other_results) in zip(rows, results, strict=True):
        if (row.id, row.revision) not in unchanged or (first_result.failure and not other_results):
            continue
        first_results[row.id] = first_result
        revisions.append(make_revision(first_result, row.id, row.revision + 1, row.sent_id, model_id))
        _update_sentence(session, row.id, first_result)
        for parser, analysis in first_result.parse.analyses.items() if first_result.parse else ():
            analyses.append(
                {"sentence_id": row.id, "model_id": model_id, "parser": parser, **analysis.to_dict()}
            )
        if other_results:
            _add_sentences(session, model_id, row, other_results)
    write_revisions(session, revisions)
    copy_rows(session, AnalysisRow, analyses)
    store_segmentations(session, {key: result.sentence for key, result in first_results.items()})
    store_tag_candidates(session, {key: result.parse for key, result in first_results.items()})
    get_postprocessor().store_results(session, first_results)


def _update_sentence(session: Session, sentence_id: int, result: SentenceResult) -> None:
    text = result.sentence.text
    values = {
        "text": text,
        "text_key": trees.compute_text_key(text),
        "words": len(result.sentence.words),
        "doubt": result.parse.ensemble.negative_log_likelihood if result.parse else 0,
    }
    session.execute(update(SentenceRow).filter_by(id=sentence_id).values(values))


def _add_sentences(
    session: Session, model_id: int, row: PassageRecord, results: Sequence[SentenceResult]
) -> None:
    """Store the second and later sentences of the passage `row`, each as a passage with a new id."""
    requested_names = [f"{row.sent_id}.{number}" for number in range(2, len(results) + 2)]
    sent_ids = allocate_unique_names(session, SentenceRow.sent_id, requested_names)
    passages = [
        cast(PassageRecord, SimpleNamespace(**row._asdict() | {"id": sentence_id, "sent_id": sent_id}))
        for sentence_id, sent_id in zip(
            allocate_ids(session, SentenceRow, len(results)), sent_ids, strict=True
        )
    ]
    store_results(session, model_id, passages, [[result] for result in results])


def _group_into_batches(rows: Sequence[Any]) -> Iterator[list[int]]:
    """Yield the ids of consecutive rows. A batch has one corpus, so that it has one format."""
    for _, corpus_rows in groupby(rows, lambda row: row.corpus_id):
        sentence_ids, word_count = list[int](), 0
        for row in corpus_rows:
            sentence_ids.append(row.id)
            if (word_count := word_count + row.words) >= _BATCH_WORD_COUNT:
                yield sentence_ids
                sentence_ids, word_count = [], 0
        if sentence_ids:
            yield sentence_ids


def _decode_spacing(misc: str) -> str:
    """Return the white space after a token whose MISC is from `encode_spacing`."""
    if escaped := misc.partition("SpacesAfter=")[2]:
        return escaped.replace(r"\s", " ").encode().decode("unicode_escape")
    return "" if misc == "SpaceAfter=No" else " "

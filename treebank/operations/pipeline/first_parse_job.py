"""The job that parses newly loaded passages, and accepts or queues each of their sentences."""

import logging
import time
from collections.abc import Callable, Sequence

from sqlalchemy import update
from sqlalchemy.orm import Session

from treebank.enums import JobKind
from treebank.formats.pretokenized import decode_pretokenized
from treebank.inference.failure_isolation import Failure, map_with_bisection
from treebank.inference.passages import SentenceResult, explain_resource_errors, try_analyze_passages
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.inference.persistence import PassageRecord, store_results
from treebank.operations.jobs.enqueue import enqueue_job
from treebank.operations.pipeline.job_context import JobContext, JobInput
from treebank.storage.database import format_error, is_outage
from treebank.storage.segmentations import attach_segmentations
from treebank.storage.tables.core import JobRow, SentenceRow
from treebank.trees import sentence as trees

log = logging.getLogger(__name__)

PassageOutput = list[SentenceResult] | Failure
StoreResults = Callable[[Session, int, Sequence[PassageRecord], list[list[SentenceResult]]], None]


@explain_resource_errors()
def handle_first_parse(context: JobContext, job_input: JobInput) -> None:
    """Parse and store the waiting passages. Those that fail through no error of theirs move to a new job."""
    start_time = time.monotonic()
    outputs = parse_passages(context, job_input)
    with context.project.sessions.begin() as session:
        context.lease.finish_job(session)
        if failed_rows := store_passages(session, context.model_id, job_input.rows, outputs, store_results):
            move_to_new_job(session, context.lease.job, failed_rows)
    log_parsed_batch(context, outputs, start_time)


def decode_waiting(row: PassageRecord) -> str | trees.Sentence:
    """Return the words of a pretokenized passage, or else its text."""
    return decode_pretokenized(row.given_words) if row.given_words else row.text


def prepare_passages(
    session: Session, rows: Sequence[PassageRecord], decode: Callable[[PassageRecord], str | trees.Sentence]
) -> list[str | trees.Sentence]:
    """Decode `rows`, and attach the parser input and any stored segmentation to those that have words."""
    passages = {row.id: decode(row) for row in rows}
    sentences = {row_id: passage for row_id, passage in passages.items() if not isinstance(passage, str)}
    get_project_type(session).prepare_sentences(session, sentences)
    attach_segmentations(session, sentences)
    return list(passages.values())


def parse_passages(context: JobContext, job_input: JobInput) -> list[PassageOutput]:
    """Parse and postprocess the job's passages, and return the results or the Failure of each."""
    outputs = try_analyze_passages(
        context.ensemble, context.selector, job_input.passages, job_input.has_running_text
    )
    with context.project.sessions.begin() as session:
        context.lease.end_parsing(session)
    if context.postprocess:
        context.postprocess(_flatten_results(outputs))
    return outputs


def store_passages(
    session: Session,
    model_id: int,
    rows: Sequence[PassageRecord],
    outputs: Sequence[PassageOutput],
    store: StoreResults,
) -> list[PassageRecord]:
    """Store the parsed passages with `store`, and return the rows that could not be parsed or stored.

    If every passage failed, raise the first error, so that it counts against the job.
    """

    def store_batch(batch: Sequence[tuple[PassageRecord, list[SentenceResult]]]) -> list[int]:
        with session.begin_nested():
            store(session, model_id, [row for row, _ in batch], [results for _, results in batch])
            parses = {row.id: results[0].parse for row, results in batch if results}
            get_project_type(session).after_parse(session, parses, is_first_parse=True)
        return [row.id for row, _ in batch]

    parsed = [(row, output) for row, output in zip(rows, outputs, strict=True) if isinstance(output, list)]
    stored = map_with_bisection(store_batch, parsed, is_fatal=is_outage)
    errors = [output.error for output in (*outputs, *stored) if isinstance(output, Failure)]
    stored_ids = {output for output in stored if not isinstance(output, Failure)}
    if errors and not stored_ids:
        raise errors[0]
    if errors:
        log.warning("Moving %d passages to a new job: %s", len(errors), format_error(errors[0]))
    return [row for row in rows if row.id not in stored_ids]


def move_to_new_job(session: Session, job: JobRow, rows: Sequence[PassageRecord]) -> None:
    """Assign the waiting passages `rows` to a new pending job with the rank of `job`."""
    job_id = enqueue_job(session, JobKind.PARSE, job.rank)
    session.execute(
        update(SentenceRow).where(SentenceRow.id.in_([row.id for row in rows])).values(job_id=job_id)
    )


def log_parsed_batch(context: JobContext, outputs: Sequence[PassageOutput], start_time: float) -> None:
    """Log the job's sentence count and its duration since `start_time`, a `time.monotonic` value."""
    metrics = {
        "job": context.lease.job.id,
        "model": context.model_id,
        "sentences": len(_flatten_results(outputs)),
        "seconds": round(time.monotonic() - start_time, 3),
    }
    log.debug("Parsed a batch.", extra=metrics)


def _flatten_results(outputs: Sequence[PassageOutput]) -> list[SentenceResult]:
    return [result for output in outputs if isinstance(output, list) for result in output]

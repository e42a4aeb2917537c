"""Split a batch whose workers keep crashing, until the passage that crashes them is alone in its job."""

import logging
from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

from more_itertools import chunked
from sqlalchemy import delete
from sqlalchemy.orm import Session

from treebank.inference.control_inputs import mask_sentence, mask_text
from treebank.inference.passages import SentenceResult
from treebank.operations.inference.persistence import PassageRecord, store_results
from treebank.operations.jobs.enqueue import enqueue_reparse_jobs
from treebank.operations.jobs.leases import WORKER_DIED, Lease
from treebank.operations.pipeline.first_parse_job import move_to_new_job
from treebank.operations.pipeline.job_context import JobInput, ParseJobKind
from treebank.project import Project
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.tables.core import JobRow, ReparseBatchRow
from treebank.trees import rule_tokenizer
from treebank.trees import sentence as trees

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

log = logging.getLogger(__name__)

# A killed worker looks the same as a crashed one. Splitting loses nothing, so it starts early.
_SPLIT_CRASH_COUNT = 2
_MAX_CRASH_COUNT = 5
_PART_COUNT = 8


def handle_crashes(
    project: Project,
    lease: Lease,
    ensemble: "ParserEnsemble",
    model_id: int,
    job_input: JobInput,
) -> bool:
    """Split or end a job whose workers keep crashing, and return whether the attempt is over.

    A crash may be the kernel's response to a lack of memory. So a passage is set aside only if it crashed
    every worker that parsed it alone, and after each crash the next worker parsed a control of its size.
    """
    job, rows, passages = lease.job, job_input.rows, job_input.passages
    if not job.crashes:
        return False
    input_count = len(job_input.sentence_ids if job_input.has_reparse_batch else rows)
    if job.crashes >= _SPLIT_CRASH_COUNT and input_count > 1:
        ensemble.run_smoke_test()
        with project.sessions.begin() as session:
            if job_input.has_reparse_batch:
                acquire_advisory_lock(
                    session, MODEL_LOCK
                )  # a promotion cancels all reparse jobs, including the parts
            lease.finish_job(session)
            if job_input.has_reparse_batch:
                _split_reparse_batch(session, job)
            else:
                _split_passages(session, job, rows)
        return True
    if len(rows) == 1:
        _run_control(ensemble, passages[0], job_input.has_running_text)
    if job.crashes < _MAX_CRASH_COUNT:
        return False
    with project.sessions.begin() as session:
        if not rows or job.error != WORKER_DIED or job.failures:
            lease.fail_job(session, job.error or WORKER_DIED)
        elif job_input.kind == ParseJobKind.RETRY:  # the sentence is set aside already
            lease.finish_job(session)
            session.execute(delete(ReparseBatchRow).filter_by(job_id=job.id))
        else:
            lease.finish_job(session)
            log.warning("%s is set aside: %s", rows[0].sent_id, job.error)
            failure = f"it failed {job.crashes} times by itself. {job.error}"
            store_results(
                session, model_id, rows, [[SentenceResult.from_failed_passage(passages[0], failure)]]
            )
    return True


def should_skip_postprocessor(job: JobRow) -> bool:
    """Return whether workers keep dying on `job`, which the optional postprocessor may cause."""
    return job.error == WORKER_DIED and job.failures + job.crashes >= _SPLIT_CRASH_COUNT


def _split_passages(session: Session, job: JobRow, passages: Sequence[PassageRecord]) -> None:
    log.warning("Splitting job %d, with %d passages: %s", job.id, len(passages), job.error)
    for part in chunked(passages, ceil(len(passages) / _PART_COUNT)):
        move_to_new_job(session, job, part)


def _split_reparse_batch(session: Session, job: JobRow) -> None:
    batch = session.get_one(ReparseBatchRow, job.id)
    log.warning("Splitting job %d, with %d sentences: %s", job.id, len(batch.sentence_ids), job.error)
    parts = list(chunked(batch.sentence_ids, ceil(len(batch.sentence_ids) / _PART_COUNT)))
    enqueue_reparse_jobs(session, parts, job.rank, is_required=batch.is_front)
    session.delete(batch)


def _run_control(ensemble: "ParserEnsemble", passage: str | trees.Sentence, split_sentences: bool) -> None:
    """Segment and parse a masked copy of `passage`. A worker that lacks memory for its size dies here."""
    if isinstance(passage, str):
        ensemble.segmenter.segment([mask_text(passage)], split_sentences)
        sentences = [sentence for _, sentence in rule_tokenizer.segment_by_rule(passage, split_sentences)]
    else:
        sentences = [passage]
    ensemble.parse(
        [mask_sentence(sentence) for sentence in sentences if len(sentence.words) <= trees.MAX_WORDS]
    )

"""Create background jobs. Workers receive the pending jobs of each kind in order of `rank`, lowest first.

The rank of a first parse is the index of its first passage in the corpus, so concurrent loads alternate.
"""

from collections.abc import Sequence

from sqlalchemy import insert
from sqlalchemy.orm import Session

from treebank.enums import JobKind
from treebank.storage.database import copy_rows
from treebank.storage.tables.core import JobRow, ReparseBatchRow

INTERACTIVE_RANK = -1  # an annotator is waiting for the result
DEFAULT_RANK = 0  # equal to the first batch of a corpus
BACKGROUND_RANK = 2**31 - 1  # after all other work


def enqueue_jobs(
    session: Session, kind: JobKind, ranks: Sequence[int], treebank_size: int | None = None
) -> Sequence[int]:
    """Insert a pending job for each of `ranks`, and return the job ids in the same order.

    `treebank_size` is the number of accepted sentences, which training jobs require. The jobs are sent to
    workers by `dispatch_jobs`, after the transaction commits.
    """
    if not ranks:
        return []
    rows = [{"kind": kind, "rank": rank, "treebank_size": treebank_size} for rank in ranks]
    return session.scalars(insert(JobRow).returning(JobRow.id, sort_by_parameter_order=True), rows).all()


def enqueue_job(
    session: Session, kind: JobKind, rank: int = DEFAULT_RANK, treebank_size: int | None = None
) -> int:
    """Insert one pending job, and return its id."""
    return enqueue_jobs(session, kind, [rank], treebank_size)[0]


def enqueue_reparse_jobs(
    session: Session, batches: Sequence[Sequence[int]], rank: int, is_required: bool
) -> None:
    """Insert a job for each batch of sentence ids, to parse those stored sentences again.

    Jobs with `is_required` run even after the `retraining.reparse_minutes` budget is spent.
    """
    job_ids = enqueue_jobs(session, JobKind.PARSE, [rank] * len(batches))
    rows = [
        {"job_id": job_id, "sentence_ids": list(sentence_ids), "is_front": is_required}
        for job_id, sentence_ids in zip(job_ids, batches, strict=True)
    ]
    copy_rows(session, ReparseBatchRow, rows)

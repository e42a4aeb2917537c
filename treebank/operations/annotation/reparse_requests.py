"""Requests to parse a draft's words again. A worker handles them ahead of all other parsing."""

from dataclasses import replace

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from treebank.enums import JobKind, JobState, TaskQueue
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.inference.passages import SentenceResult
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import require_active_model
from treebank.operations.jobs.enqueue import INTERACTIVE_RANK, enqueue_job
from treebank.operations.jobs.heartbeats import NO_WORKER_MESSAGE, count_live_workers
from treebank.storage.tables.annotation import ReparseRequestRow
from treebank.storage.tables.core import JobRow
from treebank.trees.tag_candidates import encode_candidates


def request_reparse(annotation_session: AnnotationSession) -> None:
    """Enqueue a job that parses the draft's words. It replaces the user's earlier request for the
    sentence.
    """
    session = annotation_session.session
    require_feature(session, Feature.REPARSE)
    require_active_model(session)
    annotation_session.require_assistance()
    if not count_live_workers(session)[TaskQueue.PARSING]:
        raise TreebankError(NO_WORKER_MESSAGE)
    job_id = enqueue_job(session, JobKind.PARSE, INTERACTIVE_RANK)
    draft = annotation_session.load_draft()
    sentence = draft.sentence.copy_unannotated()
    words = conllu.encode(replace(sentence, words=draft.provided or sentence.words))
    keys = {"sentence_id": annotation_session.sentence.id, "user_id": annotation_session.user.id}
    session.merge(ReparseRequestRow(**keys, job_id=job_id, conllu=words, analyses=None))


def is_reparse_ready(annotation_session: AnnotationSession) -> bool:
    """Return whether the requested parse has finished. Raise `TreebankError` if it failed or is missing."""
    request = annotation_session.session.get(
        ReparseRequestRow, (annotation_session.sentence.id, annotation_session.user.id)
    )
    if request is None:
        raise TreebankError("You have not requested that this sentence be parsed again.")
    if (job := annotation_session.session.get_one(JobRow, request.job_id)).state == JobState.FAILED:
        raise TreebankError(f"The parsing job failed: {job.error}")
    if request.analyses == {}:
        raise TreebankError("The parsers failed on these words.")
    return request.analyses is not None


def find_reparse_request(session: Session, job_id: int) -> ReparseRequestRow | None:
    """Return the request that job `job_id` serves, or None if there is none."""
    return session.scalar(select(ReparseRequestRow).filter_by(job_id=job_id))


def store_reparse_result(session: Session, job_id: int, result: SentenceResult) -> None:
    """Store `result` in the request of job `job_id`.

    This does nothing if the user has since saved the sentence or made a new request.
    """
    parse = result.parse
    analyses = {name: analysis.to_dict() for name, analysis in parse.analyses.items()} if parse else {}
    tree = conllu.encode(parse.sentence if parse else result.sentence)
    candidates = encode_candidates(parse.tag_candidates) if parse else None
    request = update(ReparseRequestRow).filter_by(job_id=job_id)
    session.execute(request.values(conllu=tree, analyses=analyses, tag_candidates=candidates))

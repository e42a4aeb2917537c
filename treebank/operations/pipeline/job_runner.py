"""Run a parse job: acquire its lease, determine its kind, and call the handler for that kind."""

from collections.abc import Callable

from sqlalchemy.orm import Session

from treebank.operations.annotation import reparse_requests
from treebank.operations.inference.parser import (
    build_selector,
    constrain_ensemble,
    load_ensemble,
    require_active_model,
)
from treebank.operations.inference.persistence import read_waiting_passages
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.jobs.leases import acquire_lease
from treebank.operations.pipeline.crash_isolation import handle_crashes, should_skip_postprocessor
from treebank.operations.pipeline.first_parse_job import decode_waiting, handle_first_parse, prepare_passages
from treebank.operations.pipeline.job_context import JobContext, JobInput, ParseJobKind
from treebank.operations.pipeline.reparse_job import handle_reparse
from treebank.operations.pipeline.request_answering import ActiveModel, InterruptibleEnsemble, answer_requests
from treebank.operations.pipeline.requested_reparse_job import handle_requested_reparse
from treebank.operations.pipeline.retry_job import decode_unparsable, handle_retry, read_unparsable
from treebank.operations.revisions.corpus_updates import try_update_corpus_thresholds
from treebank.operations.revisions.thresholds import get_rule
from treebank.project import Project
from treebank.storage.tables.core import ReparseBatchRow

# Each handler finishes the lease in the transaction that stores its results.
_HANDLERS: dict[ParseJobKind, Callable[[JobContext, JobInput], None]] = {
    ParseJobKind.FIRST_PARSE: handle_first_parse,
    ParseJobKind.REPARSE: handle_reparse,
    ParseJobKind.RETRY: handle_retry,
    ParseJobKind.REQUESTED_REPARSE: handle_requested_reparse,
}


def run_parse_job(project: Project, job_id: int) -> None:
    """Run the parse job `job_id` with the active model. Do nothing unless the job is pending."""
    with acquire_lease(project.sessions, job_id, project.settings.workers.lease_seconds) as lease:
        if lease is None:
            return
        with project.sessions() as session:
            job_input = read_job_input(session, job_id)
        model = _load_active_model(project)
        if handle_crashes(project, lease, model.ensemble, model.id, job_input):
            return
        ensemble = InterruptibleEnsemble(project, model)
        ensemble.answer_requests()
        postprocess = None if should_skip_postprocessor(lease.job) else get_postprocessor().load(project)
        with project.sessions.begin() as session:
            lease.begin_parsing(session)
        context = JobContext(project, lease, model.id, ensemble, model.selector, postprocess)
        _HANDLERS[job_input.kind](context, job_input)
    if job_input.rows:
        try_update_corpus_thresholds(project.sessions, {row.corpus_id for row in job_input.rows})


def answer_waiting_requests(project: Project) -> None:
    """Answer the waiting parse requests with the active model, which is loaded only if there is one."""
    answer_requests(project, lambda: _load_active_model(project))


def _load_active_model(project: Project) -> ActiveModel:
    with project.sessions() as session:
        model = require_active_model(session)
        selector = build_selector(model, *get_rule(session))
    return ActiveModel(model.id, constrain_ensemble(load_ensemble(project, model.id), project), selector)


def read_job_input(session: Session, job_id: int) -> JobInput:
    """Determine the kind of job `job_id` from the rows that refer to it, and read its input.

    A job that no row refers to, such as a superseded reparse request, is a first parse of no passages.
    """
    if batch := session.get(ReparseBatchRow, job_id):
        if rows := read_unparsable(session, batch.sentence_ids):
            passages = prepare_passages(session, rows, decode_unparsable)
            return JobInput(ParseJobKind.RETRY, rows, passages, batch.sentence_ids)
        return JobInput(ParseJobKind.REPARSE, sentence_ids=batch.sentence_ids)
    if request := reparse_requests.find_reparse_request(session, job_id):
        return JobInput(ParseJobKind.REQUESTED_REPARSE, request_conllu=request.conllu)
    rows = read_waiting_passages(session, job_id)
    return JobInput(ParseJobKind.FIRST_PARSE, rows, prepare_passages(session, rows, decode_waiting))

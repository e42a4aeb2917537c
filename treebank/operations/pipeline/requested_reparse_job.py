"""The job that parses the words of a draft again at an annotator's request."""

from treebank.formats.pretokenized import decode_pretokenized
from treebank.inference.passages import analyze_passages
from treebank.operations.annotation import reparse_requests
from treebank.operations.pipeline.job_context import JobContext, JobInput


def handle_requested_reparse(context: JobContext, job_input: JobInput) -> None:
    """Parse the requested words, and store the result in the request. No revision is written."""
    sentence = decode_pretokenized(job_input.request_conllu)
    ((result,),) = analyze_passages(context.ensemble, context.selector, [sentence], split_sentences=False)
    with context.project.sessions.begin() as session:
        context.lease.finish_job(session)
        reparse_requests.store_reparse_result(session, context.lease.job.id, result)

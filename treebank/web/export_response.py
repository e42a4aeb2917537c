"""Stream an export as a download, for the API and for the Project page."""

from itertools import chain

from flask import Response
from more_itertools import chunked

from treebank.enums import ExportFormat
from treebank.operations.corpora.exporter import ExportFilter, ExportSummary, stream_export
from treebank.web.context import get_current_project

_CHUNK_SENTENCES = 100


def build_export_response(export_filter: ExportFilter, summary: ExportSummary) -> Response:
    """Return the streaming response for `export_filter`. The counts of `summary` are final on return."""
    sentences = stream_export(get_current_project(), export_filter, summary)
    first_sentence = next(sentences, "")  # raises any error before the headers are sent
    suffix = "txt" if export_filter.output == ExportFormat.TEXT else export_filter.output
    headers = {"Content-Disposition": f"attachment; filename=treebank.{suffix}"}
    chunks = map("".join, chunked(chain([first_sentence], sentences), _CHUNK_SENTENCES))
    return Response(chunks, mimetype="text/plain", headers=headers)

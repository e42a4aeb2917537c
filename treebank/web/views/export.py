"""The export form, which admins have on the Project page and reviewers on the Review page."""

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from treebank.enums import Role, State
from treebank.errors import TreebankError
from treebank.operations.corpora.exporter import ExportFilter, ExportSummary
from treebank.web.api.project_routes import ExportQuery
from treebank.web.authorization import mark_download, require_role
from treebank.web.context import get_current_user
from treebank.web.export_response import build_export_response
from treebank.web.views.project_page import render_project_page
from treebank.web.views.review import render_review_page

pages = Blueprint("export", __name__)


@pages.get("/export", endpoint="download")
@require_role(Role.REVIEWER)
@mark_download
def download_export() -> ResponseReturnValue:
    """Stream the sentences of exactly the ticked states, or say in place why there are none."""
    query = ExportQuery.model_validate({**request.args.to_dict(), "tier": request.args.getlist("tier")})
    states = (*map(State, query.tier), *([State.QUEUED] if query.all else []))
    export_filter = ExportFilter(states, query.split or None, query.corpus, output=query.format)
    summary = ExportSummary()
    try:
        if not states:
            raise TreebankError("Tick at least one of gold, human, agreed and queued.")
        response = build_export_response(export_filter, summary)
        if not summary.exported:
            raise TreebankError(_describe_empty_export(summary))
    except TreebankError as error:
        render_page = render_project_page if get_current_user().role == Role.ADMIN else render_review_page
        return render_page(export_error=error), 422
    return response


def _describe_empty_export(summary: ExportSummary) -> str:
    counts = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in summary.left_out.items())
    if counts:
        return f"Nothing to export: no sentence matches. The selected split and corpus have {counts}."
    return "Nothing to export: the selected split and corpus have no sentence, other than training-only gold."

"""The lexicon page, with its decisions, download and upload."""

from collections.abc import Iterator
from itertools import chain

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.annotation.lexicon_rules import LexiconRule
from treebank.enums import Role, format_count
from treebank.errors import TreebankError
from treebank.operations.lexicon import decisions, entries
from treebank.operations.lexicon.counts import (
    REQUEST_TIMEOUT_SECONDS,
    Entry,
    estimate_pending_count,
    update_lexicon,
)
from treebank.search.values import quote
from treebank.web.authorization import mark_download, require_role
from treebank.web.context import get_current_project, get_current_user, get_database_session
from treebank.web.forms import UploadForm
from treebank.web.messages import list_named_fields
from treebank.web.uploaded_files import open_uploaded_file

pages = Blueprint("lexicon", __name__)

_ENTRIES_PER_PAGE = 100
_MAX_PAGES = 1000
_MAX_LISTED_DECISIONS = 20


@pages.get("/lexicon", endpoint="overview")
@require_role(Role.ANNOTATOR)
def show_entries() -> str:
    """Render one page of the matching entries."""
    update_lexicon(get_current_project().sessions, REQUEST_TIMEOUT_SECONDS)
    return _render_lexicon_page()


def _render_lexicon_page(import_error: TreebankError | None = None) -> str:
    page_number = min(max(request.args.get("page", 1, int), 1), _MAX_PAGES)
    query = entries.select_entries(_read_filter()).offset((page_number - 1) * _ENTRIES_PER_PAGE)
    rows = get_database_session().scalars(query.limit(_ENTRIES_PER_PAGE + 1)).all()
    return render_template(
        "lexicon.html",
        entries=list(map(entries.describe_entry, rows[:_ENTRIES_PER_PAGE])),
        entry_filter=_read_filter(),
        next_page=page_number + 1 if len(rows) > _ENTRIES_PER_PAGE else None,
        pending_count=estimate_pending_count(get_database_session()),
        decisions=decisions.list_decisions(get_database_session(), _MAX_LISTED_DECISIONS),
        build_query=_build_query,
        import_error=import_error,
        upload_form=UploadForm(request.form),
        invalid_fields=list_named_fields(import_error),
    )


@pages.get("/lexicon.tsv", endpoint="download")
@require_role(Role.ANNOTATOR)
@mark_download
def download_entries() -> Response:
    """Stream the matching entries as TSV."""
    sessions, entry_filter = get_current_project().sessions, _read_filter()
    update_lexicon(sessions)

    def generate_lines() -> Iterator[str]:
        with sessions() as session:  # the request's session is closed before the response is sent
            yield from entries.encode_lexicon(session, entry_filter)

    lines, headers = generate_lines(), {"Content-Disposition": "attachment; filename=lexicon.tsv"}
    return Response(
        chain("\ufeff", [next(lines)], lines), mimetype="text/tab-separated-values", headers=headers
    )


@pages.route("/lexicon/decision", methods=["GET", "POST"], endpoint="decision")
@require_role(Role.REVIEWER)
def decide_entry() -> ResponseReturnValue:
    """Render the effect of correcting or confirming one entry, or on POST store it."""
    entry_id = request.args["entry"]
    entry = entries.find_entries(get_database_session(), [entry_id]).get(entry_id)
    if entry is None:
        abort(404, "The lexicon no longer has this entry. It may have been corrected already.")
    values = entries.normalize_values({column: request.args[column] for column in Entry._fields[1:]})
    return _preview_or_apply(
        [entries.build_correction(entry, values)], "", request.method == "POST", _build_query(entry._asdict())
    )


@pages.post("/lexicon/import", endpoint="upload")
@require_role(Role.ADMIN)
def import_file() -> ResponseReturnValue:
    """Render the effect of the uploaded TSV file, or store it."""
    update_lexicon(get_current_project().sessions)
    try:
        with open_uploaded_file(request.files.get("file"), request.form.get("encoding", "")) as source:
            rules = entries.read_rules(get_database_session(), source)
    except TreebankError as error:
        return _render_lexicon_page(error), 422
    return _preview_or_apply(rules, source.name, "apply" in request.form)


def _preview_or_apply(
    rules: list[LexiconRule], origin: str, is_applied: bool, query: str = ""
) -> ResponseReturnValue:
    if not is_applied:
        preview = decisions.preview_decision(get_database_session(), rules)
        return render_template(
            "lexicon_preview.html",
            preview=preview,
            origin=origin,
            query=query,
            description="" if origin else decisions.describe_rule(rules[0]),
        )
    stored = decisions.apply_decision(get_database_session(), get_current_user(), rules, origin)
    get_database_session().commit()
    flash(f"Decided. Changed {format_count(stored.sentences, 'sentence')}.")
    return redirect(url_for("lexicon.overview"), 303)


def _read_filter() -> entries.EntryFilter:
    return entries.EntryFilter(request.args.get("form", "").strip(), request.args.get("upos", "").strip())


def _build_query(entry: dict[str, str]) -> str:
    """Return the search pattern for the form, lemma and UPOS of `entry`."""
    return f"N [{', '.join(f'{column}={quote(entry[column])}' for column in Entry._fields[:3])}]"

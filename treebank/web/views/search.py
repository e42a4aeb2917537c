"""Views for search and bulk label replacement."""

import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice, zip_longest
from typing import Any

from flask import (
    Blueprint,
    Response,
    abort,
    flash,
    redirect,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue

from treebank.enums import TIERS, Role, State, format_count
from treebank.errors import TreebankError
from treebank.formats import tsv
from treebank.operations.lexicon.decisions import LEXICON_PREFIX
from treebank.operations.search import replace
from treebank.operations.search.service import (
    SearchScope,
    build_user_scope,
    explain_empty_result,
    fetch_search_page,
    search_sentences,
)
from treebank.operations.search.tables import tabulate_hits
from treebank.search import grouping
from treebank.search.label_edit import LabelEdit
from treebank.search.patterns import Pattern, Query, parse_query
from treebank.storage.sentences import list_corpora
from treebank.storage.tables.core import ReplacementRow
from treebank.web.authorization import mark_download, require_role
from treebank.web.confirmation import require_confirmation
from treebank.web.context import (
    get_current_project,
    get_current_user,
    get_database_session,
    get_sentence_or_404,
)

pages = Blueprint("search", __name__)

_HITS_PER_PAGE = 50
_MAX_EDITS = 20
_MAX_SHOWN_GROUPS = 300
_GROUPING_TIMEOUT_SECONDS = 2
_STATES_BY_SCOPE = {
    "treebank": TIERS,
    **{state.value: (state,) for state in (*TIERS, State.QUEUED)},
    "all": (*TIERS, State.QUEUED),
}


@pages.get("/search", endpoint="hits")
@require_role(Role.ANNOTATOR)
def show_results() -> ResponseReturnValue:
    """Render the search form and, if there is a query, one page of hits."""
    context: dict[str, Any] = {"corpora": list_corpora(get_database_session()), "states": _STATES_BY_SCOPE}
    context["relation_table"] = {
        "q": grouping.RELATION_TABLE_QUERY,
        "group": " ".join(grouping.RELATION_TABLE_KEYS),
    }
    if get_current_user().role.includes(Role.REVIEWER):
        context["replacements"] = replace.list_recent_replacements(get_database_session())
    if text := request.args.get("q", "").strip():
        after_id = request.args.get("after", type=int)
        try:
            query = parse_query(text)
            if keys := grouping.parse_group_keys(request.args.getlist("group"), query):
                return render_template("search.html", **context, **_count_groups(text, query, keys))
            result_page = fetch_search_page(
                get_database_session(),
                query,
                _read_scope(),
                get_sentence_or_404(after_id) if after_id else None,
                _HITS_PER_PAGE,
            )
            context |= {
                **result_page._asdict(),
                "nodes": query.nodes,
                "is_full": len(result_page.hits) == _HITS_PER_PAGE,
            }
            if not (result_page.hits or result_page.go_on_after or after_id):
                context["hint"] = explain_empty_result(get_database_session(), query, _read_scope())
        except TreebankError as error:
            return render_template("search.html", error=error, **context), 422
    return render_template("search.html", **context)


def _count_groups(text: str, query: Query, keys: list[grouping.GroupKey]) -> dict[str, Any]:
    """Return the template's variables for the most frequent groups that are found within the timeout."""
    hits, go_on_after = fetch_search_page(
        get_database_session(), query, _read_scope(), None, sys.maxsize, _GROUPING_TIMEOUT_SECONDS
    )
    groups = grouping.count_groups(((hit.tree, hit.matches) for hit in hits), keys)
    return {
        "keys": keys,
        "groups": [
            (group, count, isinstance(query, Pattern) and grouping.build_group_query(text, keys, group))
            for group, count in groups[:_MAX_SHOWN_GROUPS]
        ],
        "group_count": len(groups),
        "match_count": sum(count for _, count in groups),
        "is_partial": go_on_after is not None,
    }


@pages.get("/search.tsv", endpoint="download")
@require_role(Role.ANNOTATOR)
@mark_download
def download_results() -> Response:
    """Stream all matches, or the counts of all groups, as TSV."""
    query = parse_query(request.args["q"])
    keys = grouping.parse_group_keys(request.args.getlist("group"), query)
    scope, sessions = _read_scope(), get_current_project().sessions

    def generate_lines() -> Iterator[str]:
        with sessions() as session:  # the request's session is closed before the response is sent
            yield from tsv.encode_rows(
                tabulate_hits(search_sentences(session, query, scope), query.nodes, keys)
            )

    lines = generate_lines()
    first_lines = list(islice(lines, 2))  # raises most errors before the headers are sent
    headers = {"Content-Disposition": "attachment; filename=search.tsv"}
    # Without a byte order mark, Excel does not read the file as UTF-8.
    return Response(
        chain("\ufeff", first_lines, lines), mimetype="text/tab-separated-values", headers=headers
    )


@pages.get("/search/replace", endpoint="preview")
@require_role(Role.REVIEWER)
def show_preview() -> str:
    """Render the effect of a label replacement, without storing it."""
    edits = _read_edits()
    preview = replace.preview_replacement(get_database_session(), request.args["q"], _read_scope(), edits)
    return render_template("replace.html", edits=edits, preview=preview)


@pages.post("/search/replace", endpoint="replace")
@require_role(Role.REVIEWER)
def apply_replacement() -> ResponseReturnValue:
    """Replace a label in all hits that are unchanged since the preview, after a confirmation."""
    edits = _read_edits()
    as_of = request.form.get("as_of", type=datetime.fromisoformat) or abort(400)
    replacement = replace.replace_labels(
        get_database_session(), get_current_user(), request.args["q"], _read_scope(), edits, as_of
    )
    require_confirmation(
        replacement.sentences,
        title=f"Replace in {format_count(replacement.sentences, 'sentence')}?",
        description=(
            f"{replacement.description}. Sentences that have changed since the preview are left as they are. "
            "To include them, cancel: that shows a new preview."
        ),
        button="Replace",
        cancel_url=request.script_root + request.full_path,
    )
    get_database_session().commit()
    flash(f"Replaced in {format_count(replacement.sentences, 'sentence')}.")
    return redirect(url_for("search.hits"), 303)


@pages.post("/replacements/<int:replacement_id>/undo", endpoint="undo")
@require_role(Role.REVIEWER)
def undo_replacement(replacement_id: int) -> ResponseReturnValue:
    """Revert a replacement in the sentences that are unchanged since, after a confirmation."""
    restored_count, skipped_count = replace.revert_replacement(
        get_database_session(), get_current_user(), replacement_id
    )
    replacement = get_database_session().get_one(ReplacementRow, replacement_id)
    skipped_message = f" Changed since, and left: {skipped_count:,}." if skipped_count else ""
    origin_url = url_for("lexicon.overview" if request.args.get("page") == "lexicon" else "search.hits")
    if restored_count or not replacement.description.startswith(
        LEXICON_PREFIX
    ):  # a rule may have changed nothing
        require_confirmation(
            restored_count,
            title=f"Undo the replacement in {format_count(restored_count, 'sentence')}?",
            description=f"The replacement was: {replacement.description}.{skipped_message}",
            button="Undo",
            cancel_url=origin_url,
        )
    get_database_session().commit()
    flash(f"Undone in {format_count(restored_count, 'sentence')}.{skipped_message}")
    return redirect(origin_url, 303)


def _read_edits() -> list[LabelEdit]:
    """Return the edit in each row of the form. The rows after the first may be empty."""
    rows = zip_longest(*map(request.args.getlist, ("node", "key", "value")))
    return [
        LabelEdit.model_validate({"node": node, "key": key, "value": value})
        for index, (node, key, value) in enumerate(islice(rows, _MAX_EDITS))
        if key or value or not index
    ] or abort(400)


def _read_scope() -> SearchScope:
    states = _STATES_BY_SCOPE.get(request.args.get("in", ""), TIERS)
    return build_user_scope(get_current_user(), states, request.args.get("corpus"))

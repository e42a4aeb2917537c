"""Reviewer views: flagged sentences and annotation inconsistencies."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import Role, State
from treebank.operations.revisions import comments
from treebank.operations.search.service import SearchScope, find_inconsistencies
from treebank.storage.sentences import list_corpora
from treebank.web.authorization import require_role
from treebank.web.context import SENTENCE_ROUTE, get_database_session, get_sentence_or_404

pages = Blueprint("review", __name__)


@pages.get("/review", endpoint="flags")
@require_role(Role.REVIEWER)
def show_flags() -> str:
    """Render the open flags."""
    return render_review_page()


def render_review_page(**context: object) -> str:
    """Render the Review page with the additional `context`."""
    return render_template(
        "review.html",
        flags=comments.list_open_flags(get_database_session()),
        flagged_count=comments.count_flagged_sentences(get_database_session()),
        corpora=list_corpora(get_database_session()),
        **context,
    )


@pages.get("/review/next", endpoint="next_item")
@require_role(Role.REVIEWER)
def show_next_item() -> ResponseReturnValue:
    """Redirect to the flagged sentence that follows the flag `after`, or to the list if there is no other."""
    sentence_id = comments.find_next_flagged_id(get_database_session(), request.args.get("after", 0, int))
    return redirect(
        url_for("queue.show", sentence_id=sentence_id) if sentence_id else url_for("review.flags")
    )


@pages.post(f"{SENTENCE_ROUTE}/dismiss", endpoint="dismiss")
@require_role(Role.REVIEWER)
def dismiss_flags(sentence_id: int) -> ResponseReturnValue:
    """Close the flags of a sentence without changing it."""
    comments.close_flags(get_database_session(), get_sentence_or_404(sentence_id))
    get_database_session().commit()
    return redirect(url_for("review.flags"), 303)


@pages.get("/review/inconsistencies", endpoint="variations")
@require_role(Role.REVIEWER)
def show_inconsistencies() -> str:
    """Render the word sequences that are annotated differently in identical contexts."""
    states: tuple[State, ...] = (State.GOLD, State.HUMAN)
    if "agreed" in request.args:
        states += (State.AGREED,)
    variations = find_inconsistencies(get_database_session(), SearchScope(states, request.args.get("corpus")))
    return render_template("inconsistencies.html", variations=variations)

"""The page of the annotation scheme."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.operations.revisions.scheme_store import add_label, declare_scheme, require_scheme
from treebank.scheme.declaration import Declaration
from treebank.web.api.scheme_routes import LabelRequest
from treebank.web.authorization import require_role
from treebank.web.context import get_database_session

pages = Blueprint("scheme", __name__)


@pages.get("/scheme", endpoint="overview")
@require_role(Role.ANNOTATOR)
def show_scheme() -> str:
    """Render the labels and rules, with the forms that change them."""
    return _render_scheme()


@pages.post("/scheme/labels", endpoint="add")
@require_role(Role.REVIEWER)
def add_scheme_label() -> ResponseReturnValue:
    """Add a label, and return to the sentence that needed it, if any."""
    label = LabelRequest.model_validate(request.form.to_dict())
    try:
        add_label(get_database_session(), **label.model_dump())
    except TreebankError as error:
        return _render_scheme(error=str(error)), 422
    get_database_session().commit()
    flash(f"The scheme has the {label.kind} {label.name}.")
    sentence_id = request.form.get("sentence", type=int)
    return redirect(
        url_for("queue.show", sentence_id=sentence_id) if sentence_id else url_for("scheme.overview"), 303
    )


@pages.post("/scheme", endpoint="declare")
@require_role(Role.ADMIN)
def replace_scheme() -> ResponseReturnValue:
    """Declare the scheme from the submitted TOML. An invalid one is shown again with its error."""
    text = request.form["text"]
    try:
        message = declare_scheme(get_database_session(), Declaration.from_lines(text.splitlines()))
    except TreebankError as error:
        return _render_scheme(error=str(error), text=text), 422
    get_database_session().commit()
    flash(message)
    return redirect(url_for("scheme.overview"), 303)


def _render_scheme(error: str = "", text: str | None = None) -> str:
    get_database_session().rollback()
    declaration = require_scheme(get_database_session()).declaration
    return render_template("scheme.html", declaration=declaration, error=error, submitted_text=text)

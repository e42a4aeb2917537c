"""Admin views for accounts and invitations."""

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import Role, format_count
from treebank.errors import TreebankError
from treebank.operations.accounts import users
from treebank.storage.tables.core import UserRow
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project, get_database_session
from treebank.web.resubmission import replaces_unseen_secret

pages = Blueprint("people", __name__, url_prefix="/people")


@pages.get("", endpoint="overview")
@require_role(Role.ADMIN)
def show_users(**context: object) -> str:
    """Render the account list. `context` adds template variables."""
    return render_template(
        "people.html",
        users=users.list_users(get_database_session()),
        link_expiry_times=users.get_link_expiry_times(get_database_session()),
        **context,
    )


@pages.post("", endpoint="invite")
@require_role(Role.ADMIN)
def invite_user() -> ResponseReturnValue:
    """Add an account, and show the link at which its user sets a password."""
    try:
        account = users.add_user(get_database_session(), request.form["name"].strip(), _get_form_role(), None)
    except TreebankError as error:
        return show_users(error=error), 422
    return _issue_link(account)


@pages.post("/<int:user_id>/link", endpoint="link")
@require_role(Role.ADMIN)
def reset_link(user_id: int) -> ResponseReturnValue:
    """Issue a password reset link, unless it would replace one that the form has not seen."""
    account = _lock_account(user_id)
    if replaces_unseen_secret(account.link_hash):
        error = (
            f"No new link was made: {account.name} already has one, and a link is shown only once. "
            "Replace link revokes it and makes another."
        )
        return show_users(error=error), 409
    return _issue_link(account)


@pages.post("/<int:user_id>", endpoint="change")
@require_role(Role.ADMIN)
def update_user(user_id: int) -> ResponseReturnValue:
    """Change the role of an account, or disable or enable it."""
    account = _lock_account(user_id)
    summary = users.change_access(
        get_database_session(), account, _get_form_role(), "disabled" in request.form
    )
    get_database_session().commit()
    if summary:
        flash(
            f"Disabled {account.name}: "
            f"{format_count(summary.unassigned_document_count, 'document')} unassigned, "
            f"{format_count(summary.retained_draft_count, 'draft')} kept."
        )
    else:
        flash(f"Changed the account of {account.name}.")
    return redirect(url_for("people.overview"), 303)


def _issue_link(account: UserRow) -> str:
    base_url = (get_current_project().settings.web.public_url or request.host_url).rstrip("/")
    path = users.issue_link(account)
    get_database_session().commit()
    return show_users(invited_user=account, link=base_url + path)


def _get_form_role() -> Role:
    return request.form.get("role", type=Role) or abort(400)


def _lock_account(user_id: int) -> UserRow:
    lock = {"key_share": True}
    return get_database_session().get(
        UserRow, user_id, with_for_update=lock, populate_existing=True
    ) or abort(404)

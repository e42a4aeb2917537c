"""Views for signing in and out, and for the user's own password and API token."""

from flask import (
    Blueprint,
    abort,
    current_app,
    flash,
    g,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue

from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.operations.accounts import sign_ins, users
from treebank.storage.tables.core import UserRow
from treebank.web.authorization import ANYONE, SIGN_IN_KEY, require_role
from treebank.web.context import get_current_user, get_database_session
from treebank.web.resubmission import replaces_unseen_secret

pages = Blueprint("accounts", __name__)


@pages.route("/login", methods=["GET", "POST"])
@require_role(ANYONE)
def sign_in() -> ResponseReturnValue:
    """Render the sign-in form, or check its credentials and start a session."""
    if request.method != "POST":
        return redirect(url_for("dashboard.overview")) if g.user else render_template("sign_in.html")
    account = _authenticate(request.form.get("username", ""), request.form.get("password", ""))
    if account is None:
        return render_template("sign_in.html", error="The name or the password is wrong."), 401
    return _start_session(account, session.get("next"))


@pages.route("/welcome/<token>", methods=["GET", "POST"], endpoint="welcome")
@require_role(ANYONE)
def redeem_link(token: str) -> ResponseReturnValue:
    """Sign in with a startup link, or set a password with an invitation or reset link.

    A startup link goes directly from the terminal to a browser, so a GET consumes it. The other links
    pass through messaging programs that fetch them for a preview, so only setting the password
    consumes them.
    """
    if request.method == "HEAD":
        return ""
    if admin := sign_ins.redeem_startup_token(get_database_session(), token):
        return _start_session(admin)
    account = users.find_link_owner(get_database_session(), token)
    if account is None:
        abort(410, "This link was used or replaced, or has expired. Ask an admin for a new one.")
    context = {"account": account, "min_password_length": users.MIN_PASSWORD_LENGTH}
    if request.method != "POST":
        return render_template("welcome.html", **context)
    try:
        return _set_password(account)
    except TreebankError as error:
        return render_template("welcome.html", error=error, **context), 400


@pages.post("/logout")
@require_role(Role.ANNOTATOR)
def sign_out() -> ResponseReturnValue:
    """Revoke this browser's sign-in and redirect to the sign-in form."""
    _end_session()
    get_database_session().commit()
    return redirect(url_for("accounts.sign_in"))


@pages.route("/password", methods=["GET", "POST"], endpoint="password")
@require_role(Role.ANNOTATOR)
def change_password() -> ResponseReturnValue:
    """Render the account page, or set a new password after checking the current one."""
    if request.method != "POST":
        return _render_account_page()
    account = _lock_current_account()
    try:
        if account.password_hash and not _authenticate(account.name, request.form.get("current", "")):
            raise TreebankError("The current password is wrong.")
        return _set_password(account)
    except TreebankError as error:
        return _render_account_page(error=error), 400


@pages.post("/token", endpoint="token")
@require_role(Role.ANNOTATOR)
def update_token() -> ResponseReturnValue:
    """Issue, replace or revoke the user's API token."""
    account, new_token = _lock_current_account(), None
    if "revoke" in request.form:
        account.token_hash = None
    elif replaces_unseen_secret(account.token_hash):
        return _render_account_page(is_token_retained=True), 409
    else:
        new_token = users.issue_token(account)
    get_database_session().commit()
    return _render_account_page(token=new_token)


def _lock_current_account() -> UserRow:
    """Return the signed-in account, locked, so that this request cannot undo a concurrent revocation."""
    account = get_current_user()
    session_key = account.session_key
    get_database_session().refresh(account, with_for_update={"key_share": True})
    if account.session_key != session_key:
        abort(redirect(url_for("accounts.sign_in")))
    return account


def _render_account_page(**context: object) -> str:
    return render_template("account.html", min_password_length=users.MIN_PASSWORD_LENGTH, **context)


def _set_password(account: UserRow) -> ResponseReturnValue:
    """Set the password from the form, and sign this browser in."""
    had_token = account.token_hash is not None
    users.set_password(account, request.form.get("password", ""))
    response = _start_session(account)
    flash("Your password is set, and your API token is revoked." if had_token else "Your password is set.")
    return response


def _authenticate(name: str, password: str) -> UserRow | None:
    rate_limiter, client_address = current_app.extensions["throttle"], request.remote_addr or ""
    if not rate_limiter.acquire_attempt(name, client_address):
        abort(429, "Too many wrong passwords. Wait a few minutes, or ask an admin for a sign-in link.")
    account = users.authenticate_user(get_database_session(), name, password)
    if account:
        rate_limiter.record_success(name, client_address)
    else:
        rate_limiter.record_failure(name, client_address)
    return account


def _start_session(account: UserRow, destination: str | None = None) -> ResponseReturnValue:
    """Sign this browser in as `account`, commit, and redirect to `destination` or the queue."""
    _end_session()
    sign_in_token = sign_ins.create_sign_in(get_database_session(), account)
    get_database_session().commit()
    session[SIGN_IN_KEY] = sign_in_token
    return redirect(destination or url_for("queue.next_sentence"))


def _end_session() -> None:
    """Revoke this browser's sign-in, so that no copy of its cookie works."""
    if SIGN_IN_KEY in session:
        sign_ins.revoke_sign_in(get_database_session(), session[SIGN_IN_KEY])
    session.clear()

"""Authentication and role-based authorization of requests.

Each view declares its minimum role with `require_role`. A view without it is restricted to admins.
"""

from collections.abc import Callable
from typing import TypeVar

from flask import abort, current_app, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

from treebank.enums import Role
from treebank.operations.accounts.sign_ins import find_signed_in_user
from treebank.operations.accounts.users import find_token_owner
from treebank.web.context import get_database_session

View = TypeVar("View")

API_PREFIX = "/api/v1"
METRICS_PATH = "/metrics"
ANYONE = None  # the role of a view that needs no sign-in
MAX_REQUEST_BYTES = 2**20
MAX_UPLOAD_BYTES = 2**28
SIGN_IN_KEY = "sign_in"  # session cookie key of the sign-in token
_MAX_NEXT_URL_LENGTH = 1000


def require_role(role: Role | None) -> Callable[[View], View]:
    """Return a decorator that sets the minimum `role` of a view. `ANYONE` makes the view public."""

    def set_role(view: View) -> View:
        vars(view)["role"] = role
        return view

    return set_role


def _get_required_role(view: object) -> Role | None:
    return getattr(view, "role", Role.ADMIN)


def mark_download(view: View) -> View:
    """Mark `view` as sending a file, so that a sign-in returns to the page that links to it."""
    vars(view)["is_download"] = True
    return view


def is_api_request() -> bool:
    """Return whether the request accepts a bearer token."""
    return request.path.startswith(f"{API_PREFIX}/") or request.path == METRICS_PATH


def expects_json() -> bool:
    """Return whether the request receives its errors as JSON. A browser that follows a link does not."""
    is_navigation = (
        request.method == "GET"
        and "Authorization" not in request.headers
        and "text/html" in request.accept_mimetypes.values()
    )
    return is_api_request() and not is_navigation


def authorize_request() -> ResponseReturnValue | None:
    """Set `g.user`, and check the view's role and the CSRF token. Return a redirect if sign-in is needed."""
    if request.endpoint == "static":
        return None
    token = _get_bearer_token() if is_api_request() else None
    if token:
        g.user = find_token_owner(get_database_session(), token)
    else:
        g.user = (
            find_signed_in_user(get_database_session(), session[SIGN_IN_KEY])
            if SIGN_IN_KEY in session
            else None
        )
    if request.endpoint is None:
        return None
    view = current_app.view_functions[request.endpoint]
    if role := _get_required_role(view):
        if g.user is None:
            return _require_sign_in(view)
        if not g.user.role.includes(role):
            abort(403, f"This requires the role {'admin' if role == Role.ADMIN else 'reviewer or admin'}.")
    if role == Role.ADMIN:
        request.max_content_length = MAX_UPLOAD_BYTES
    if not token:  # browsers never add a bearer token automatically, so it needs no CSRF check
        _check_csrf_token()
    return None


def _get_bearer_token() -> str | None:
    try:
        credentials = request.authorization
    except ValueError:  # werkzeug raises it for Basic credentials that are not ASCII
        return None
    return credentials.token if credentials and credentials.type == "bearer" else None


def _check_csrf_token() -> None:
    try:
        current_app.extensions["csrf"].protect()
    except ValueError:  # over HTTPS, Flask-WTF parses both headers with urllib
        abort(400, "The Referer or Host header is malformed.")


def _require_sign_in(view: object) -> ResponseReturnValue:
    if expects_json():
        abort(401, "Sign in, or send an API token as `Authorization: Bearer TOKEN`.")
    if is_api_request() or getattr(view, "is_download", False):
        # Returning to the download itself would leave the sign-in form on the screen.
        is_local = (request.referrer or "").startswith(request.host_url)
        session["next"] = (request.referrer if is_local else request.host_url)[:_MAX_NEXT_URL_LENGTH]
    elif request.method == "GET" and request.path != "/":
        session["next"] = request.full_path.removesuffix("?")[:_MAX_NEXT_URL_LENGTH]
    return redirect(url_for("accounts.sign_in"))

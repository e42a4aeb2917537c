"""The Flask application factory."""

import hashlib
from importlib.resources import files

from flask import Flask, Response, current_app, g
from flask_wtf.csrf import CSRFProtect
from jinja2 import StrictUndefined

from treebank.enums import Role, format_count
from treebank.operations.extensions.project_types import Feature
from treebank.project import Project
from treebank.storage.database import read_project_state
from treebank.web import authorization, error_handlers, monitoring
from treebank.web.api import parse_routes, project_routes, scheme_routes, sentence_routes
from treebank.web.context import supports_feature
from treebank.web.messages import format_remark, render_message
from treebank.web.rate_limit import SignInRateLimiter
from treebank.web.resubmission import get_fingerprint
from treebank.web.views import (
    admin,
    auth,
    dashboard,
    export,
    hpsg,
    lexicon,
    parse,
    queue,
    releases,
    review,
    scheme,
    search,
    users,
)

_STATIC_MAX_AGE_SECONDS = 365 * 86_400
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(project: Project) -> Flask:
    """Return the Flask application that serves the pages and the API of `project`."""
    template_directory = files("treebank.templates")
    static_directory = template_directory / "static"
    static_contents = sorted(file.read_bytes() for file in static_directory.iterdir() if file.is_file())
    app = Flask(
        __name__,
        template_folder=str(template_directory),
        static_folder=str(static_directory),
        # The content hash in the URL lets browsers cache the files indefinitely.
        static_url_path=f"/static/{_compute_short_hash(b''.join(static_contents))}",
    )
    with project.sessions() as session:
        secret = read_project_state(session, "secret_key")
    app.config.update(
        SECRET_KEY=secret,
        # Browsers share cookies between ports, and two projects may be served on one host.
        SESSION_COOKIE_NAME=f"treebank-{_compute_short_hash(secret.encode())}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=project.settings.web.public_url.startswith("https:"),
        WTF_CSRF_CHECK_DEFAULT=False,  # `access.authorize_request` does the check
        WTF_CSRF_TIME_LIMIT=None,  # a sentence page may stay open for hours
        MAX_CONTENT_LENGTH=authorization.MAX_REQUEST_BYTES,
        SEND_FILE_MAX_AGE_DEFAULT=_STATIC_MAX_AGE_SECONDS,
    )
    app.extensions.update(treebank=project, throttle=SignInRateLimiter())
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    CSRFProtect(app)
    for module in (
        auth,
        queue,
        hpsg,
        search,
        parse,
        lexicon,
        scheme,
        review,
        dashboard,
        export,
        admin,
        users,
        releases,
    ):
        app.register_blueprint(module.pages)
    for routes in (project_routes.routes, sentence_routes.routes, scheme_routes.routes, parse_routes.routes):
        app.register_blueprint(routes, url_prefix=authorization.API_PREFIX)
    monitoring.register_monitoring(app)
    app.before_request(_enable_strict_templates_in_tests)
    app.before_request(authorization.authorize_request)
    app.after_request(_add_security_headers)
    app.teardown_request(_close_database_session)
    error_handlers.register_error_handlers(app)
    app.add_template_filter(lambda number: f"{number:,}", "format_integer")
    app.add_template_filter(render_message)
    app.add_template_filter(format_remark)
    app.add_template_filter(format_count, "format_count")
    app.add_template_filter(get_fingerprint, "fingerprint")
    app.add_template_filter(lambda number: "–" if number is None else f"{number:.1f}", "format_decimal")
    app.add_template_filter(lambda time: f"{time:%Y-%m-%d %H:%M}", "format_time")
    app.add_template_global(supports_feature)
    app.context_processor(
        lambda: {
            "project_name": project.directory.name,
            "user": g.get("user"),
            "Role": Role,
            "Feature": Feature,
        }
    )
    return app


def _compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _enable_strict_templates_in_tests() -> None:
    """Make an undefined template name an error under `app.testing`, which is set after `create_app`."""
    if current_app.testing:
        current_app.jinja_env.undefined = StrictUndefined


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _close_database_session(_: BaseException | None) -> None:
    if session := g.pop("database", None):
        session.close()

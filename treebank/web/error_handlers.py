"""Error handlers. They respond with JSON to API requests, and with a page otherwise."""

from dataclasses import asdict
from typing import Any

from flask import Flask, abort, g, render_template, request
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError
from pydantic import ValidationError
from sqlalchemy.exc import DataError, OperationalError
from werkzeug.exceptions import BadHost, HTTPException
from werkzeug.http import parse_date

from treebank.errors import ConflictError, TreebankError
from treebank.operations.annotation.submission import InvalidTreeError
from treebank.web.authorization import MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES, expects_json

_TOO_LARGE_MESSAGE = (
    f"A request is limited to {MAX_REQUEST_BYTES >> 20} MB, and an upload to {MAX_UPLOAD_BYTES >> 20} MB. "
    "Compress a larger file, or divide it."
)


def register_error_handlers(app: Flask) -> None:
    """Register the error handlers and the check of date headers on `app`."""
    app.before_request(_check_date_headers)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_error_handler(TreebankError, _handle_treebank_error)
    app.register_error_handler(
        ValidationError, lambda error: _handle_treebank_error(TreebankError(_format_validation_error(error)))
    )
    app.register_error_handler(
        DataError,
        lambda _: _make_error_response(
            400, "Bad request", "The request contains a NUL character or a number out of range."
        ),
    )
    app.register_error_handler(OperationalError, _handle_database_outage)


def _format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    location, message = (
        ".".join(map(str, first_error["loc"])),
        first_error["msg"].removeprefix("Value error, "),
    )
    return f"{location}: {message}" if location else message


def _check_date_headers() -> None:
    """Refuse a date that would raise OverflowError when werkzeug sends a file."""
    for name in ("If-Modified-Since", "If-Range"):
        try:
            parse_date(request.headers.get(name))
        except OverflowError:
            abort(400, f"The date in the {name} header is out of range.")


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    if isinstance(error, CSRFError) and expects_json():
        return _make_error_response(401, error.name, "This page is from an earlier sign-in.")
    if isinstance(error, CSRFError):
        return _make_error_response(
            400, error.name, "This form has expired. Go back, reload the page and try again."
        )
    return _make_error_response(
        error.code or 500, error.name, _TOO_LARGE_MESSAGE if error.code == 413 else error.description
    )


def _handle_treebank_error(error: TreebankError) -> ResponseReturnValue:
    details = {}
    if isinstance(error, InvalidTreeError):
        details = {"faults": list(map(asdict, error.errors)), "may_override": error.may_override}
    return _make_error_response(
        409 if isinstance(error, ConflictError) else 422, "Not done", str(error), **details
    )


def _handle_database_outage(_: OperationalError) -> ResponseReturnValue:
    g.user = None
    return _make_error_response(503, "Not available", "The database is not answering. Try again shortly.")


def _make_error_response(status: int, title: str, message: str | None, **details: Any) -> ResponseReturnValue:
    if expects_json():
        return {"error": message, **details}, status
    if isinstance(request.routing_exception, BadHost):  # the page's links cannot be built
        return "The Host header is malformed.", status
    if g.get("user"):
        g.database.rollback()  # a failed transaction could not load the user for the page
    return render_template("error.html", title=title, message=message), status

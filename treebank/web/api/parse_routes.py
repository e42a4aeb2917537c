"""The API endpoint that parses a text without storing it."""

from flask import Blueprint, abort

from treebank.enums import Role
from treebank.operations.inference.parse_requests import (
    ParseRequest,
    ParseResponse,
    ParserUnavailableError,
    request_parse,
)
from treebank.web.api.openapi import ErrorResponse, declare_endpoint
from treebank.web.context import get_current_project, get_database_session

routes = Blueprint("parse_api", __name__)


@routes.post("/parse")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=ParseResponse, HTTP_503=ErrorResponse)
def parse_text(json: ParseRequest) -> ParseResponse:
    """Parse a text with the active model, and store nothing.

    A request has at most 10,000 characters, and a sentence at most 1,000 words. The status is 503 if no
    worker is running, if 4 requests are already waiting, or if there is no answer within 60 seconds.
    """
    get_database_session().commit()  # so that no transaction stays open during the wait
    try:
        return request_parse(get_current_project(), json)
    except ParserUnavailableError as error:
        abort(503, str(error))

"""The page that parses a typed text and draws its trees."""

from typing import Any

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.drawing import render_svg
from treebank.operations.inference.parse_requests import (
    MAX_REQUEST_CHARACTERS,
    ParseRequest,
    ParserUnavailableError,
    request_parse,
)
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project, get_database_session

pages = Blueprint("parse", __name__)


@pages.get("/parse", endpoint="form")
@require_role(Role.ANNOTATOR)
def show_parse_form() -> str:
    """Render the empty form."""
    return _render_page("")


@pages.post("/parse", endpoint="submit")
@require_role(Role.ANNOTATOR)
def parse_typed_text() -> ResponseReturnValue:
    """Render the trees of the submitted text. After an error, the text stays in the form."""
    text = request.form.get("text", "").replace("\r\n", "\n")  # `maxlength` counts a line break once
    if not text.strip():
        return _render_page(text, error="Type a sentence to parse."), 422
    get_database_session().commit()  # so that no transaction stays open during the wait
    try:
        response = request_parse(get_current_project(), ParseRequest(text=text))
    except ValidationError as error:
        return _render_page(text, error=error.errors()[0]["msg"].removeprefix("Value error, ")), 422
    except TreebankError as error:
        return _render_page(text, error=str(error)), 503 if isinstance(error, ParserUnavailableError) else 422
    blocks = response.conllu.split("\n\n")[:-1]
    drawings = [
        "" if sentence.error else render_svg(conllu.decode(block))
        for sentence, block in zip(response.sentences, blocks, strict=True)
    ]
    return _render_page(text, response=response, drawings=drawings)


def _render_page(text: str, **values: Any) -> str:
    defaults = {"error": "", "response": None, "max_characters": MAX_REQUEST_CHARACTERS}
    return render_template("parse.html", text=text, **(defaults | values))

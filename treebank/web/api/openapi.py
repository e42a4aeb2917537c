"""Validate requests against the pydantic models in view signatures, and generate the OpenAPI document."""

from codecs import BOM_UTF8
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from flask import abort, request
from pydantic import BaseModel
from pydantic_core import from_json
from spectree import Response, SpecTree

from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.formats.ud_validation import AnnotationError
from treebank.web.authorization import require_role


class ErrorResponse(BaseModel):
    """The body of every error response."""

    error: str
    faults: list[AnnotationError] = []
    may_override: bool = False


def _raise_validation_error(_request: Any, _response: Any, error: Exception | None, *_: Any) -> None:
    if error:
        raise error


specification = SpecTree(
    "flask",
    before=_raise_validation_error,
    validation_error_model=ErrorResponse,
    naming_strategy=lambda model: model.__name__,
    nested_naming_strategy=lambda _, name: name,
    mode="strict",
    title="ensemble-treebank",
    version=version("ensemble-treebank"),
    security_schemes=[{"name": "token", "data": {"type": "http", "scheme": "bearer"}}],
    security={"token": []},
)


def _check_json_body() -> None:
    """Refuse a body that is not valid JSON, which SpecTree would replace with an empty object.

    Unlike the standard library's, this parser limits the nesting depth and refuses lone surrogates.
    """
    if request.mimetype in specification.backend.FORM_MIMETYPE or (
        request.get_data() and not request.is_json
    ):
        abort(415, "Send JSON, with `Content-Type: application/json`.")
    try:
        from_json(request.get_data().removeprefix(BOM_UTF8) or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise TreebankError(f"The request body is not valid JSON: {error}.") from None


def declare_endpoint(role: Role, **responses: type[BaseModel] | None) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that requires `role`, validates the request and documents the view.

    `responses` gives the response model for each status, such as `HTTP_200=SentenceView`.
    """
    error_responses = dict.fromkeys(("HTTP_401", "HTTP_403", "HTTP_404", "HTTP_409"), ErrorResponse)

    def decorate_view(view: Callable[..., Any]) -> Any:
        validate = specification.validate(
            resp=Response(**responses, **error_responses), tags=[role.value], operation_id=view.__name__
        )
        validated_view = validate(view)

        @wraps(validated_view)
        def handle_request(**arguments: Any) -> Any:
            if "form" in view.__annotations__ and request.mimetype != "multipart/form-data":
                abort(415, "Send the file as multipart/form-data.")
            if "json" in view.__annotations__:
                _check_json_body()
            return validated_view(**arguments)

        return require_role(role)(handle_request)

    return decorate_view

"""The confirmation step of bulk changes. A change is committed only with the count that the user saw."""

from flask import abort, make_response, render_template, request

from treebank.web.context import get_database_session

_COUNT_FIELD = "confirmed_count"


def get_confirmed_count() -> int | None:
    """Return the count that the submitted confirmation page showed, or None before that page."""
    return request.form.get(_COUNT_FIELD, type=int)


def require_confirmation(count: int, *, title: str, description: str, button: str, cancel_url: str) -> None:
    """Return if the request confirms `count`. Otherwise roll back and respond with the confirmation page.

    Because of the rollback, the caller can make the change first and pass its exact count. The page
    repeats the request with the count added. Its status is 409 if another count was confirmed.
    """
    confirmed_count = get_confirmed_count()
    if count and count == confirmed_count:
        return
    get_database_session().rollback()
    fields = [
        field for field in request.form.items(multi=True) if field[0] not in (_COUNT_FIELD, "csrf_token")
    ]
    page = render_template(
        "confirmation.html",
        count=count,
        confirmed_count=confirmed_count,
        title=title,
        description=description,
        button=button,
        cancel_url=cancel_url,
        fields=[*fields, (_COUNT_FIELD, count)],
    )
    abort(make_response(page, 200 if confirmed_count is None else 409))

"""Request-scoped accessors: the project, the database session and the signed-in user."""

from flask import abort, current_app, g
from sqlalchemy.orm import Session

from treebank.enums import State
from treebank.operations.annotation.session import AnnotationSession, open_annotation_session
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.project import Project
from treebank.storage.tables.core import SentenceRow, UserRow

SENTENCE_ROUTE = f"/sentences/<int(max={2**63 - 1}):sentence_id>"


def get_current_project() -> Project:
    """Return the project that the application serves."""
    return current_app.extensions["treebank"]


def get_database_session() -> Session:
    """Return the request's session. Uncommitted changes are rolled back when the request ends."""
    if "database" not in g:
        g.database = get_current_project().sessions()
    return g.database


def supports_feature(feature: Feature) -> bool:
    """Return whether the project's type supports `feature`, so that a page shows no form that it refuses."""
    if "project_type" not in g:
        g.project_type = get_project_type(get_database_session())
    return g.project_type.supports(feature)


def get_current_user() -> UserRow:
    """Return the signed-in user."""
    return g.user


def get_sentence_or_404(sentence_id: int, for_update: bool = False) -> SentenceRow:
    """Return the sentence, or abort with 404 if it does not exist or is not parsed yet.

    With `for_update`, its row is locked until the request commits.
    """
    lock = {"key_share": True} if for_update else None
    sentence = get_database_session().get(SentenceRow, sentence_id, with_for_update=lock)
    if sentence is None or sentence.state == State.WAITING:
        abort(404, f"Sentence {sentence_id} does not exist or has not been parsed yet.")
    return sentence


def open_user_annotation_session(
    sentence: SentenceRow, expected_revision: int | None = None
) -> AnnotationSession:
    """Return the signed-in user's annotation session on `sentence`.

    `expected_revision` is the revision that the client last displayed.
    """
    return open_annotation_session(
        get_database_session(),
        get_current_user(),
        sentence,
        get_current_project().settings.queue,
        expected_revision,
    )

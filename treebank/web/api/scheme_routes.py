"""API endpoints for the annotation scheme and the lexicon."""

from typing import Any, Literal

from flask import Blueprint
from pydantic import BaseModel, ConfigDict, Field

from treebank.annotation.edits import CellValue, SingleLine
from treebank.annotation.lexicon_rules import LexiconRule
from treebank.enums import Role
from treebank.operations.lexicon import decisions, entries
from treebank.operations.lexicon.counts import REQUEST_TIMEOUT_SECONDS, estimate_pending_count, update_lexicon
from treebank.operations.revisions.scheme_store import add_label, require_scheme
from treebank.operations.search.replace import revert_replacement
from treebank.scheme.checks import LabelKind
from treebank.scheme.declaration import Declaration
from treebank.web.api.openapi import declare_endpoint
from treebank.web.context import get_current_project, get_current_user, get_database_session

routes = Blueprint("scheme_api", __name__)

_Column = Literal["lemma", "upos", "feats"]


class LabelRequest(BaseModel):
    """A label to add to the scheme."""

    kind: LabelKind
    name: SingleLine = Field(description="A feature is written as `Name=Value`.")
    upos: SingleLine = Field("", description="The UPOS that may have the feature. Default: any.")
    description: SingleLine = ""
    link: SingleLine = ""


class LexiconQuery(BaseModel):
    """A filter and a page of the lexicon."""

    form: SingleLine = Field("", description="The start of the form, in any letter case.")
    upos: SingleLine = ""
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class LexiconResponse(BaseModel):
    """Entries as `treebank lexicon --json` prints them."""

    entries: list[dict[str, Any]]
    pending: int = Field(description="Above 0 while the counts lack recent changes.")


class DecisionRequest(BaseModel):
    """New values for the machine-annotated occurrences of `form` that meet `conditions`."""

    model_config = ConfigDict(extra="forbid")
    form: CellValue
    values: dict[_Column, CellValue] = Field(min_length=1)
    conditions: dict[_Column, CellValue] = {}
    apply: bool = Field(False, description="Store the decision. Otherwise it is only previewed.")


class DecisionResponse(BaseModel):
    """The effect of a decision, as `treebank lexicon set --json` prints it."""

    model_config = ConfigDict(extra="allow")
    words: int
    id: int | None = Field(None, description="Set once it is stored.")


@routes.get("/scheme")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=Declaration)
def read_scheme() -> Declaration:
    """Return the allowed labels and the rules."""
    return require_scheme(get_database_session()).declaration


@routes.post("/scheme/labels")
@declare_endpoint(Role.REVIEWER, HTTP_204=None)
def add_scheme_label(json: LabelRequest) -> tuple[str, int]:
    """Add a label to the scheme. The request is idempotent."""
    add_label(get_database_session(), **json.model_dump())
    get_database_session().commit()
    return "", 204


@routes.get("/lexicon")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=LexiconResponse)
def list_lexicon(query: LexiconQuery) -> LexiconResponse:
    """List the analyses of each form, those with the most expected errors first."""
    update_lexicon(get_current_project().sessions, REQUEST_TIMEOUT_SECONDS)
    matching = entries.select_entries(entries.EntryFilter(query.form, query.upos))
    rows = get_database_session().scalars(matching.offset(query.offset).limit(query.limit))
    return LexiconResponse(
        entries=list(map(entries.describe_entry, rows)),
        pending=estimate_pending_count(get_database_session()),
    )


@routes.post("/lexicon/decisions")
@declare_endpoint(Role.REVIEWER, HTTP_200=DecisionResponse)
def make_decision(json: DecisionRequest) -> DecisionResponse:
    """Preview or store a correction of a form, which also holds for later parses."""
    update_lexicon(get_current_project().sessions, REQUEST_TIMEOUT_SECONDS)
    rules = [
        LexiconRule(
            json.form, entries.normalize_values(json.conditions), entries.normalize_values(json.values)
        )
    ]
    result = decisions.preview_decision(get_database_session(), rules)
    if json.apply:
        stored = decisions.apply_decision(get_database_session(), get_current_user(), rules)
        get_database_session().commit()
        result |= {"id": stored.id, "sentences": stored.sentences}
    return DecisionResponse(**result)


@routes.delete("/lexicon/decisions/<int:decision_id>")
@declare_endpoint(Role.REVIEWER, HTTP_204=None)
def undo_decision(decision_id: int) -> tuple[str, int]:
    """Undo a decision, also in the text that was parsed since."""
    revert_replacement(get_database_session(), get_current_user(), decision_id)
    get_database_session().commit()
    return "", 204

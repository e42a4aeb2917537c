"""Project-level API endpoints: status, upload, training, search, export and releases."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NoReturn

from flask import Blueprint, Response, abort
from pydantic import BaseModel, ConfigDict, Field
from spectree.model_adapter.pydantic_adapter import BaseFile

from treebank.enums import TIERS, DataSplit, ExportFormat, GoldUsage, InputFormat, Role, State
from treebank.operations.admin.status import get_project_status
from treebank.operations.corpora import exporter
from treebank.operations.corpora.ingest import IngestReport
from treebank.operations.corpora.uploads import UploadOptions, store_upload
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.operations.releases import store
from treebank.operations.search.service import SearchHit, build_user_scope, encode_hit_json, search_sentences
from treebank.operations.training.scheduler import cancel_training, request_training
from treebank.search.patterns import parse_query
from treebank.web.api.openapi import declare_endpoint, specification
from treebank.web.authorization import ANYONE, require_role
from treebank.web.context import (
    get_current_project,
    get_current_user,
    get_database_session,
    get_sentence_or_404,
)
from treebank.web.export_response import build_export_response
from treebank.web.uploaded_files import open_uploaded_file

routes = Blueprint("project_api", __name__)


Tier = Literal["gold", "human", "agreed"]


class StatusResponse(BaseModel):
    """The project status, as `treebank status --json` prints it."""

    model_config = ConfigDict(extra="allow")
    sentences: dict[State, int]
    words: dict[State, int]


class UploadRequest(BaseModel):
    """A file of raw text to load, or of gold trees to import."""

    file: BaseFile
    format: InputFormat | Literal["gold"] | None = Field(
        None, description="Input format; `gold` imports trees. Default: from the file name."
    )
    split: DataSplit | None = Field(None, description="Split of imported gold trees.")
    use: GoldUsage = Field(
        GoldUsage.TREEBANK, description="Purpose of imported gold trees. Only `treebank` is exported."
    )
    encoding: str = "utf-8"
    skip_bad: bool = Field(False, description="Skip malformed gold sentences instead of refusing the file.")
    annotator: str | None = Field(
        None, description="Whose gold trees to use, if the file has several versions."
    )
    keep_duplicates: bool = Field(False, description="Also load text that another corpus holds.")
    keep_annotation: bool = Field(False, description="Keep the filled cells of a loaded CoNLL-U file.")


class UploadResponse(BaseModel):
    """What was added from the uploaded file."""

    files: list[IngestReport]


class SentenceListQuery(BaseModel):
    """Filter and pagination of a sentence list."""

    query: str | None = Field(None, description="Plain text or a tree pattern.")
    state: list[Literal[Tier, "queued"]] = Field([], description="States to list. Default: the three tiers.")
    corpus: str | None = None
    after: int | None = Field(None, description="ID of the last sentence of the previous page.")
    limit: int = Field(100, ge=1, le=1000)


class SentenceListItem(BaseModel):
    """A listed sentence with its matches."""

    id: int
    sent_id: str
    state: State
    revision: int
    text: str
    conllu: str
    matches: list[dict[str, int]]


class SentenceListResponse(BaseModel):
    """One page of a sentence list."""

    sentences: list[SentenceListItem]


class ExportQuery(BaseModel):
    """Filter and format of an export."""

    tier: list[Tier] = Field([], description="Tiers to export. Default: all three.")
    split: DataSplit | Literal[""] = ""
    corpus: str | None = None
    all: bool = Field(False, description="Add the queued sentences.")
    annotator: str | None = None
    min_confidence: float = Field(0, ge=0, le=100)
    format: ExportFormat = ExportFormat.CONLLU
    editable: bool = False


class ReleaseListResponse(BaseModel):
    """The releases, newest first."""

    releases: list[dict[str, Any]]


@routes.get("/openapi.json", endpoint="openapi")
@require_role(ANYONE)
def get_openapi_document() -> Any:
    """Return the OpenAPI document of this API."""
    return specification.spec


@routes.get("/status")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=StatusResponse)
def read_status() -> StatusResponse:
    """Return the sentence counts, corpora, models and annotator statistics."""
    return StatusResponse(
        **get_project_status(get_database_session(), get_current_user(), get_current_project().settings)
    )


@routes.post("/corpora")
@declare_endpoint(Role.ADMIN, HTTP_200=UploadResponse)
def upload_corpus(form: UploadRequest) -> UploadResponse:
    """Load raw text for the workers to parse, or import gold trees."""
    options = UploadOptions(**form.model_dump(exclude={"file", "encoding"}))
    with open_uploaded_file(form.file, form.encoding) as source:
        ingest_report = store_upload(get_current_project(), source, options)
    dispatch_jobs(get_current_project())
    return UploadResponse(files=[ingest_report])


@routes.post("/trainings")
@declare_endpoint(Role.ADMIN, HTTP_204=None)
def start_training() -> tuple[str, int]:
    """Queue a training job."""
    request_training(get_current_project())
    return "", 204


@routes.delete("/trainings")
@declare_endpoint(Role.ADMIN, HTTP_204=None)
def stop_training() -> tuple[str, int]:
    """Cancel the running or pending training job."""
    cancel_training(get_database_session())
    get_database_session().commit()
    return "", 204


@routes.get("/sentences")
@declare_endpoint(Role.ANNOTATOR, HTTP_200=SentenceListResponse)
def list_sentences(query: SentenceListQuery) -> NoReturn:
    """List the sentences in corpus order, optionally only those that match a query."""
    scope = build_user_scope(get_current_user(), tuple(map(State, query.state)) or TIERS, query.corpus)
    after = get_sentence_or_404(query.after) if query.after else None
    hits = search_sentences(
        get_database_session(), parse_query(query.query) if query.query else None, scope, after
    )
    page_hits = list(islice(hits, query.limit))  # raises any error before the headers are sent
    abort(Response(_encode_page(page_hits), mimetype="application/json"))  # SpecTree would buffer it


@routes.get("/export")
@declare_endpoint(Role.REVIEWER, HTTP_200=None)
def export_treebank(query: ExportQuery) -> NoReturn:
    """Export the treebank from one database snapshot."""
    states = tuple(map(State, query.tier)) or TIERS
    if query.all:
        states += (State.QUEUED,)
    export_filter = exporter.ExportFilter(
        states,
        query.split or None,
        query.corpus,
        query.annotator,
        query.min_confidence,
        query.format,
        query.editable,
    )
    abort(build_export_response(export_filter, exporter.ExportSummary()))  # SpecTree would buffer it


@routes.get("/releases")
@declare_endpoint(Role.REVIEWER, HTTP_200=ReleaseListResponse)
def list_releases() -> ReleaseListResponse:
    """List the releases, newest first."""
    return ReleaseListResponse(releases=store.list_releases(get_database_session()))


@routes.get("/releases/<version>")
@declare_endpoint(Role.REVIEWER, HTTP_200=None)
def download_release(version: str) -> NoReturn:
    """Download a release as a ZIP file."""
    release = store.find_release(get_database_session(), version)
    headers = {"Content-Disposition": f"attachment; filename=treebank-{release.version}.zip"}
    chunks = store.stream_release_zip(get_current_project().sessions, release)
    abort(Response(chunks, mimetype="application/zip", headers=headers))


def _encode_page(hits: list[SearchHit]) -> Iterator[str]:
    """Yield the JSON of a `SentenceListResponse` in chunks. As Python objects, its matches can take hundreds
    of megabytes."""
    yield '{"sentences": ['
    for index, hit in enumerate(hits):
        if index:
            yield ", "
        yield from encode_hit_json(hit)
    yield "]}"

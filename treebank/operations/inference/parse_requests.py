"""Send a short text to a worker and wait for its trees, in a process that does not load the models."""

import threading
import time
from datetime import timedelta
from typing import Annotated, Self

from kombu.exceptions import OperationalError
from more_itertools import consume
from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import delete, func, insert, select

from treebank.enums import TaskQueue
from treebank.errors import TreebankError
from treebank.inference.documents import ParsedToken, ParsedWord
from treebank.inference.output import check_parser_name
from treebank.inference.strings import TextOrWords, join_words, read_strings
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import require_active_model
from treebank.operations.jobs.heartbeats import NO_WORKER_MESSAGE, count_live_workers
from treebank.project import Project
from treebank.storage.broker import ANSWER_REQUESTS_TASK
from treebank.storage.database import format_error
from treebank.storage.tables.parse_requests import ParseRequestRow

MAX_REQUEST_CHARACTERS = 10_000
MAX_WAITING_REQUESTS = 4  # each blocks a thread of the web server
TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.05

_waiting_slots = threading.BoundedSemaphore(MAX_WAITING_REQUESTS)
# Set by a process that supervises a parsing worker. A request then waits while that worker starts.
has_supervised_worker = threading.Event()


class ParserUnavailableError(TreebankError):
    """No worker has answered. The same request may succeed later."""


class ParseRequest(BaseModel):
    """Either `text` or `words`, of up to 10,000 characters."""

    model_config = ConfigDict(extra="forbid")
    text: str | None = Field(default=None, json_schema_extra={"maxLength": MAX_REQUEST_CHARACTERS})
    words: list[Annotated[list[str], Field(min_length=1)]] | None = Field(
        default=None, description="The words of each sentence. Offsets are into a text with a line for each."
    )
    split_sentences: bool = Field(default=True, description="If false, each line of `text` is one sentence.")
    parser: str | None = Field(
        default=None, max_length=100, description="stanza or supar. Default: the ensemble."
    )

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if (self.text is None) == (self.words is None):
            raise ValueError("Send either `text` or `words`.")
        if (length := len(self.text or join_words(self.words or ()))) > MAX_REQUEST_CHARACTERS:
            raise ValueError(
                f"The text has {length:,} characters, and the limit is {MAX_REQUEST_CHARACTERS:,}. "
                "Send it in parts, or parse it as a file on the command line."
            )
        return self

    @property
    def inputs(self) -> list[TextOrWords]:
        """The text or the sentences, as `parse_strings` takes them."""
        return [self.text] if self.text is not None else list(self.words or ())


class ParsedSentenceView(BaseModel):
    """A sentence with its tree. Offsets count Unicode code points of the request's text."""

    model_config = ConfigDict(from_attributes=True)
    text: str
    start: int
    end: int
    parsers_agree: bool
    confidence: float = Field(description="Probability that the whole tree is correct, from 0 to 1.")
    error: str | None = Field(description="Why the sentence has no tree.")
    words: list[ParsedWord]
    tokens: list[ParsedToken]


class ParseResponse(BaseModel):
    """The sentences of a text, and the id of the model that parsed them."""

    model: int
    sentences: list[ParsedSentenceView]
    conllu: str


def request_parse(project: Project, request: ParseRequest) -> ParseResponse:
    """Return a worker's answer to `request`. Raise `ParserUnavailableError` if none arrives in time."""
    consume(read_strings(request.inputs, request.split_sentences))
    with project.sessions() as session:
        require_feature(session, Feature.PARSE_FILES)
        check_parser_name(request.parser, require_active_model(session).scores["parsers"])
        if not (has_supervised_worker.is_set() or count_live_workers(session)[TaskQueue.PARSING]):
            raise ParserUnavailableError(NO_WORKER_MESSAGE)
    if not _waiting_slots.acquire(blocking=False):
        raise ParserUnavailableError(
            f"{MAX_WAITING_REQUESTS} texts are being parsed, which is the limit. Try again shortly."
        )
    try:
        return _send_request(project, request)
    finally:
        _waiting_slots.release()


def delete_expired_requests(project: Project) -> None:
    """Delete the requests that their senders have left behind."""
    with project.sessions.begin() as session:
        session.execute(delete(ParseRequestRow).where(ParseRequestRow.expires_at < func.now()))


def _send_request(project: Project, request: ParseRequest) -> ParseResponse:
    expires_at = func.now() + timedelta(seconds=2 * TIMEOUT_SECONDS)
    with project.sessions.begin() as session:
        statement = insert(ParseRequestRow).values(content=request.model_dump(), expires_at=expires_at)
        request_id = session.execute(statement.returning(ParseRequestRow.id)).scalar_one()
    try:
        project.broker.send_task(ANSWER_REQUESTS_TASK, ignore_result=True)  # wakes an idle worker
        return _wait_for_answer(project, request_id)
    except OperationalError as error:
        raise ParserUnavailableError(f"The broker is not answering: {format_error(error)}") from error
    finally:
        with project.sessions.begin() as session:
            session.execute(delete(ParseRequestRow).filter_by(id=request_id))


def _wait_for_answer(project: Project, request_id: int) -> ParseResponse:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    query = select(ParseRequestRow.result, ParseRequestRow.error).filter_by(id=request_id)
    while time.monotonic() < deadline:
        with project.sessions() as session:
            result, error_message = session.execute(query).first() or (None, None)
        if error_message:
            raise ParserUnavailableError(f"The worker could not parse the text: {error_message}")
        if result:
            return ParseResponse.model_validate(result)
        time.sleep(_POLL_INTERVAL_SECONDS)
    raise ParserUnavailableError(f"No worker answered within {TIMEOUT_SECONDS} seconds. Try again shortly.")

"""Answer parse requests in a worker: when it is idle, and in the middle of its jobs."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError

from treebank.inference.documents import Document
from treebank.inference.output import LoadedModel
from treebank.inference.strings import parse_strings
from treebank.operations.inference.parse_requests import (
    MAX_WAITING_REQUESTS,
    ParsedSentenceView,
    ParseRequest,
    ParseResponse,
)
from treebank.project import Project
from treebank.selection.selector import Selector
from treebank.storage.database import format_error
from treebank.storage.tables.parse_requests import ParseRequestRow
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence
from treebank.utils.batching import batch_by_length
from treebank.utils.resource_errors import is_device_error

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble
    from treebank.models.text.segmenter import Segmenter

log = logging.getLogger(__name__)

# Small chunks lower throughput, so a worker divides its batches only for this long after a request.
_INTERACTIVE_SECONDS = 600
_CHUNK_CHARACTERS = 3000

_last_request_time = -math.inf


class ActiveModel(NamedTuple):
    """The project's model, loaded."""

    id: int
    ensemble: "ParserEnsemble"
    selector: Selector


class InterruptibleEnsemble:
    """The ensemble of `model`, which answers the waiting requests before each step of its work."""

    def __init__(self, project: Project, model: ActiveModel) -> None:
        self._project, self._model = project, model

    @property
    def segmenter(self) -> "Segmenter":
        """The segmenter for raw text."""
        return self._model.ensemble.segmenter

    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Parse]:
        """Parse `sentences`. After a recent request, do so in chunks of sentences of similar length."""
        self.answer_requests()
        if time.monotonic() - _last_request_time > _INTERACTIVE_SECONDS:
            return self._model.ensemble.parse(sentences, baselines)
        parses: dict[int, Parse] = {}
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index].words))
        for indices in batch_by_length(order, lambda index: sentences[index].text, _CHUNK_CHARACTERS):
            chunk = [sentences[index] for index in indices]
            parses.update(zip(indices, self._model.ensemble.parse(chunk, baselines), strict=True))
            self.answer_requests()
        return [parses[index] for index in range(len(sentences))]

    def run_smoke_test(self) -> None:
        """Run the smoke test of the model."""
        self._model.ensemble.run_smoke_test()

    def answer_requests(self) -> None:
        """Answer the waiting requests. A database error is left to the job, whose text did not cause it."""
        with suppress(DBAPIError):
            answer_requests(self._project, lambda: self._model)


def answer_requests(project: Project, load_model: Callable[[], ActiveModel]) -> None:
    """Answer up to `MAX_WAITING_REQUESTS` requests, oldest first. `load_model` is called for each."""
    global _last_request_time
    for _ in range(MAX_WAITING_REQUESTS):
        if not (row := _claim_request(project)):
            return
        _last_request_time = time.monotonic()
        try:
            response = _build_response(load_model(), ParseRequest.model_validate(row.content))
        except Exception as error:  # the libraries' errors have no common base
            _store_answer(project, row.id, error=format_error(error))
            if is_device_error(error):
                raise
            log.warning("A parse request failed: %s", format_error(error))
        else:
            _store_answer(project, row.id, result=response.model_dump(mode="json"))


def _claim_request(project: Project) -> ParseRequestRow | None:
    query = select(ParseRequestRow).filter_by(is_claimed=False).order_by(ParseRequestRow.id).limit(1)
    with project.sessions.begin() as session:
        if row := session.scalar(query.with_for_update(skip_locked=True)):
            row.is_claimed = True
    return row


def _build_response(model: ActiveModel, request: ParseRequest) -> ParseResponse:
    document = Document(
        parse_strings(
            LoadedModel(model.ensemble, model.selector),
            request.inputs,
            request.split_sentences,
            request.parser,
        )
    )
    sentences = list(map(ParsedSentenceView.model_validate, document))
    return ParseResponse(model=model.id, sentences=sentences, conllu=document.to_conllu())


def _store_answer(project: Project, request_id: int, **values: Any) -> None:
    with project.sessions.begin() as session:
        session.execute(update(ParseRequestRow).filter_by(id=request_id).values(**values))

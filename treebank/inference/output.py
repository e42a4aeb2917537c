"""Parse a stream of passages into output sentences. `parse`, `load_model` and the HTTP API share this."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from more_itertools import consume

from treebank.enums import InputFormat
from treebank.errors import TreebankError
from treebank.formats import text
from treebank.formats.boundaries import split_range
from treebank.formats.files import Source, make_byte_callbacks
from treebank.inference.failure_isolation import Failure
from treebank.inference.passages import (
    SentenceResult,
    analyze_sentences,
    explain_resource_errors,
    segment_passages,
)
from treebank.models.device_selection import use_device
from treebank.selection.selector import Selector
from treebank.trees.analysis import Parse
from treebank.trees.boundaries import MarkedSentence, add_boundary_comments
from treebank.trees.sentence import Sentence
from treebank.utils.batching import BATCH_CHARACTERS, batch_by_length
from treebank.utils.progress import ProgressCallback

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_FIRST_BATCH_CHARACTERS = (500, 2000, 8000)  # small batches return the first results early
_MODEL_LOCK = threading.Lock()  # the models are not thread-safe, and different ones can share a tokenizer


class LoadedModel(NamedTuple):
    """A model that is ready to parse."""

    ensemble: "ParserEnsemble"
    selector: Selector
    device: str | None = None  # the one that it was loaded for, if that may differ from the process's


class InputPassage(NamedTuple):
    """A passage with the input that it was read from."""

    passage: text.Passage
    is_running_text: bool
    source_name: str
    origin: Any = None  # passed through for the caller


class OutputSentence(NamedTuple):
    """A sentence with its tree and its output comments. Without a parse, it has a `failure`."""

    sentence: Sentence
    parse: Parse | None
    confidence: float
    failure: str | None
    input: InputPassage


class _PassagePart(NamedTuple):
    input: InputPassage
    text: str


class _SegmentedSentence(NamedTuple):
    input: InputPassage
    result: SentenceResult


def check_parser_name(parser: str | None, parser_names: Collection[str]) -> None:
    """Raise `TreebankError` unless `parser` selects the ensemble or is one of `parser_names`."""
    if parser not in (None, "ensemble", *parser_names):
        raise TreebankError(f"There is no parser {parser!r}. The parsers are {' and '.join(parser_names)}.")


def read_sources(
    sources: Sequence[Source], format: InputFormat | None, report: ProgressCallback
) -> Iterator[InputPassage]:
    """Return an iterator over the passages of `sources`. If `format` is None, it is inferred for each.

    Every source is validated by this call, so that an input error precedes all output.
    """
    formats = {source: format or text.infer_format(source) for source in sources}
    for source in sources:
        consume(text.read(source, formats[source]))
    (byte_callbacks,) = make_byte_callbacks(sources, report)
    return (
        InputPassage(passage, formats[source].is_running_text, source.name)
        for source in sources
        for passage in text.read(source, formats[source], byte_callbacks[source])
    )


def parse_stream(
    model: LoadedModel, inputs: Iterable[InputPassage], parser: str | None = None
) -> Iterator[OutputSentence]:
    """Yield the sentences of `inputs` in order, holding only one batch in memory.

    Each has the tree of the parser named `parser`, or the ensemble's by default.
    """
    results = _parse_sentences(model, _segment_inputs(model, inputs))
    return (marked.origin for marked in add_boundary_comments(_mark_sentences(results, parser)))


def _segment_inputs(model: LoadedModel, inputs: Iterable[InputPassage]) -> Iterator[_SegmentedSentence]:
    for is_running_text, group in groupby(inputs, lambda input: input.is_running_text):
        for batch in _iter_growing_batches(chain.from_iterable(map(_divide, group)), lambda part: part.text):
            passages = [part.input.passage.sentence or part.text for part in batch]
            with _MODEL_LOCK, use_device(model.device), explain_resource_errors():
                outputs = segment_passages(model.ensemble, passages, is_running_text)
                sentence_lists = [_require_success(output) for output in outputs]
            for part, results in zip(batch, sentence_lists, strict=True):
                yield from (_SegmentedSentence(part.input, result) for result in results)


def _divide(input: InputPassage) -> Iterator[_PassagePart]:
    """Yield the parts of a passage that are segmented separately, which are those that `load` stores."""
    passage_text = input.passage.text
    max_characters = BATCH_CHARACTERS if input.is_running_text else len(passage_text)
    for start, stop in split_range(passage_text, 0, len(passage_text), max_characters):
        if not passage_text[start:stop].isspace():
            yield _PassagePart(input, passage_text[start:stop])


def _require_success(output: list[SentenceResult] | Failure) -> list[SentenceResult]:
    if isinstance(output, Failure):
        raise output.error
    return output


def _parse_sentences(
    model: LoadedModel, sentences: Iterable[_SegmentedSentence]
) -> Iterator[_SegmentedSentence]:
    for batch in _iter_growing_batches(sentences, lambda segmented: segmented.result.sentence.text):
        with _MODEL_LOCK, use_device(model.device):
            analyze_sentences(model.ensemble, model.selector, [segmented.result for segmented in batch])
        yield from batch


def _iter_growing_batches(items: Iterable[Item], get_text: Callable[[Item], str]) -> Iterator[list[Item]]:
    remaining_items = iter(items)
    for characters in chain(_FIRST_BATCH_CHARACTERS, repeat(BATCH_CHARACTERS)):
        if not (batch := next(batch_by_length(remaining_items, get_text, characters), None)):
            return
        yield batch


def _mark_sentences(sentences: Iterable[_SegmentedSentence], parser: str | None) -> Iterator[MarkedSentence]:
    previous_input = None
    for number, (input, result) in enumerate(sentences, 1):
        passage, is_first = input.passage, input is not previous_input
        previous_input = input
        if result.failure:
            log.warning(
                "%s, line %d: a sentence has no tree: %s.", input.source_name, passage.line, result.failure
            )
        output = _build_output_sentence(input, result, parser, number)
        document = (passage.document_name or "") if is_first and passage.starts_document else None
        yield MarkedSentence(output.sentence, document, is_first and passage.starts_paragraph, origin=output)


def _build_output_sentence(
    input: InputPassage, result: SentenceResult, parser: str | None, number: int
) -> OutputSentence:
    sentence, confidence, comments = result.sentence, 0.0, {"unparsed": result.failure or ""}
    if result.parse and result.selection:
        sentence, confidence = result.parse.sentence, result.selection.confidence
        if analysis := result.parse.analyses.get(parser or ""):
            sentence, confidence = sentence.with_tree(analysis.heads, analysis.deprels), analysis.confidence
        comments = {
            "parsers_agree": "yes" if result.parse.agreed else "no",
            "confidence": f"{confidence:.3f}",
        }
    for key, value in {
        "sent_id": sentence.get_comment("sent_id") or str(number),
        "text": sentence.text,
        **comments,
    }.items():
        sentence.set_comment(key, value)
    return OutputSentence(sentence, result.parse, min(float(confidence), 1.0), result.failure, input)

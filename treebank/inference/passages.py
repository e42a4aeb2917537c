"""Run an ensemble on passages to get parses with selection results."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from treebank.inference.control_inputs import mask_sentence, mask_text
from treebank.inference.failure_isolation import Failure, map_with_attribution
from treebank.selection.selector import SelectionResult, Selector
from treebank.trees import rule_tokenizer
from treebank.trees.analysis import Parse
from treebank.trees.sentence import MAX_WORDS, Sentence
from treebank.utils.error_messages import describe_error
from treebank.utils.resource_errors import ResourceError, is_resource_error

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

log = logging.getLogger(__name__)


@dataclass
class SentenceResult:
    """One sentence of a passage, with either its parse and selection result or the reason for its failure."""

    start: int  # character offset in the passage
    sentence: Sentence
    parse: Parse | None = None
    selection: SelectionResult | None = None
    failure: str | None = None
    postprocessing: Any = None  # the output of the `ParsePostprocessor`

    @classmethod
    def from_sentence(cls, start: int, sentence: Sentence) -> "SentenceResult":
        """Return an unparsed result for `sentence`, which has already failed if it exceeds `MAX_WORDS`."""
        word_count = len(sentence.words)
        failure = (
            f"it has {word_count:,} words, and the limit is {MAX_WORDS:,}" if word_count > MAX_WORDS else None
        )
        return cls(start, sentence, failure=failure)

    @classmethod
    def from_failed_passage(cls, passage: str | Sentence, failure: str) -> "SentenceResult":
        """Return all of `passage` as one failed sentence. Text is tokenized by rule."""
        if isinstance(passage, Sentence):
            return cls(0, passage, failure=failure)
        ((start, sentence),) = rule_tokenizer.segment_by_rule(passage, split_sentences=False)
        return cls(start, sentence, failure=failure)


@contextmanager
def explain_resource_errors() -> Iterator[None]:
    """Convert memory and device errors to ResourceError, which commands print without a traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ResourceError) or not is_resource_error(error):
            raise
        raise ResourceError(error) from error


@explain_resource_errors()
def analyze_passages(
    ensemble: "ParserEnsemble", selector: Selector, passages: Sequence[str | Sentence], split_sentences: bool
) -> list[list[SentenceResult]]:
    """Return the results of each passage. Raise the first error that no passage is shown to cause."""
    results = []
    for output in try_analyze_passages(ensemble, selector, passages, split_sentences):
        if isinstance(output, Failure):
            raise output.error
        results.append(output)
    return results


def try_analyze_passages(
    ensemble: "ParserEnsemble", selector: Selector, passages: Sequence[str | Sentence], split_sentences: bool
) -> list[list[SentenceResult] | Failure]:
    """Segment and parse `passages`, which are texts or pretokenized sentences.

    An error that a sentence is shown to cause is the `failure` of its result. After any other error the
    passage has a Failure in place of results, and must be tried again.
    """
    outputs = segment_passages(ensemble, passages, split_sentences)
    results = [result for output in outputs if isinstance(output, list) for result in output]
    failures = iter(_parse_results(ensemble, selector, results))
    for index, output in enumerate(outputs):
        if isinstance(output, list):
            passage_failures = [next(failures) for _ in output]
            outputs[index] = next(filter(None, passage_failures), output)
    return outputs


@explain_resource_errors()
def analyze_sentences(
    ensemble: "ParserEnsemble", selector: Selector, results: Sequence[SentenceResult]
) -> None:
    """Set each result's parse and selection, or its failure. Raise any error that no sentence causes."""
    for failure in filter(None, _parse_results(ensemble, selector, results)):
        raise failure.error


def segment_passages(
    ensemble: "ParserEnsemble", passages: Sequence[str | Sentence], split_sentences: bool
) -> list[list[SentenceResult] | Failure]:
    """Return the unparsed sentences of each passage, or a Failure that the passage is not shown to cause."""

    def segment_texts(texts: Sequence[str]) -> list[list[SentenceResult]]:
        segmented = ensemble.segmenter.segment(texts, split_sentences)
        return [[SentenceResult.from_sentence(*segment) for segment in segments] for segments in segmented]

    texts = [passage for passage in passages if isinstance(passage, str)]
    segmented = iter(map_with_attribution(segment_texts, texts, mask_text))
    outputs = []
    for passage in passages:
        output = next(segmented) if isinstance(passage, str) else [SentenceResult.from_sentence(0, passage)]
        if isinstance(output, Failure) and output.is_caused_by_input:
            output = [
                SentenceResult.from_failed_passage(passage, _report_failure("the tokenizer", output.error))
            ]
        outputs.append(output)
    return outputs


def _parse_results(
    ensemble: "ParserEnsemble", selector: Selector, results: Sequence[SentenceResult]
) -> list[Failure | None]:
    """Fill in `results`, and return for each one any Failure that its sentence is not shown to cause."""

    def parse_sentences(sentences: Sequence[Sentence]) -> list[tuple[Parse, SelectionResult]]:
        return [(parse, selector.classify_parse(parse)) for parse in ensemble.parse(sentences)]

    indices = [index for index, result in enumerate(results) if not result.failure]
    outputs = map_with_attribution(
        parse_sentences, [results[index].sentence for index in indices], mask_sentence
    )
    failures: list[Failure | None] = [None] * len(results)
    for index, output in zip(indices, outputs, strict=True):
        if not isinstance(output, Failure):
            results[index].parse, results[index].selection = output
        elif output.is_caused_by_input:
            results[index].failure = _report_failure("the parsers", output.error)
        else:
            failures[index] = output
    return failures


def _report_failure(component: str, error: Exception) -> str:
    """Log `error` with its traceback, and return the `detail` of the sentence's revision."""
    log.warning("A sentence could not be parsed", exc_info=error)
    return f"{component} failed on it with {describe_error(error)}"

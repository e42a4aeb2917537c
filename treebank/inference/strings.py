"""Parse Python strings and lists of words, with offsets into the caller's own strings."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from treebank.enums import InputFormat
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats import text as text_format
from treebank.formats.boundaries import split_range
from treebank.formats.files import MAX_LINE_CHARACTERS, Source
from treebank.formats.text_cleaning import replace_control_sequences
from treebank.inference.documents import ParsedSentence, build_parsed_sentence
from treebank.inference.offsets import TextCursor
from treebank.inference.output import InputPassage, LoadedModel, parse_stream
from treebank.trees.sentence import Sentence

TextOrWords = str | Sequence[str]

_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n)?")
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
_WORD = re.compile(r"\S+(?: \S+)*")


class InvalidTextError(TreebankError, ValueError):
    """A string that cannot be parsed."""


class _Origin(NamedTuple):
    input_index: int
    text: str
    cursor: TextCursor
    base_offset: int = 0


def parse_strings(
    model: LoadedModel,
    inputs: Iterable[TextOrWords],
    split_sentences: bool = True,
    parser: str | None = None,
) -> Iterator[ParsedSentence]:
    """Yield the sentences of `inputs`, each of which is a text or the words of one sentence.

    Unless `split_sentences`, each line of a text is one sentence.
    """
    for output in parse_stream(model, read_strings(inputs, split_sentences), parser):
        origin: _Origin = output.input.origin
        yield build_parsed_sentence(output, *origin)


def join_words(sentences: Iterable[Sequence[str]]) -> str:
    """Return the text that the offsets of given words refer to: a line for each of `sentences`."""
    return "\n".join(map(" ".join, sentences))


def read_strings(inputs: Iterable[TextOrWords], split_sentences: bool) -> Iterator[InputPassage]:
    """Yield the passages of `inputs`. Raise `TypeError` or `TreebankError` for an invalid input."""
    words_offset = 0
    for index, value in enumerate(inputs):
        if isinstance(value, str):
            yield from _read_text(index, value, split_sentences)
        elif isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
            yield _read_words(index, value, words_offset)
            words_offset += len(join_words([value])) + 1
        else:
            raise TypeError(f"Input {index} must be a str or a list of str, not {reprlib.repr(value)}.")


def _read_text(index: int, text: str, split_sentences: bool) -> Iterator[InputPassage]:
    name = f"Input {index}"
    _check_characters(name, text)
    masked_text = replace_control_sequences(text)
    source, origin = Source(Path(), name), _Origin(index, text, TextCursor(masked_text))
    format = InputFormat.TEXT if split_sentences else InputFormat.LINES
    for passage in text_format.read_prose(source, format, _iter_lines(source, masked_text, split_sentences)):
        yield InputPassage(passage, split_sentences, name, origin)


def _iter_lines(source: Source, text: str, is_running_text: bool) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of `text` in NFC. Running text is divided where a file's line is too long."""
    for line_number, match in enumerate(_LINE.finditer(text), 1):
        is_divided = is_running_text and match.end(1) - match.start(1) > MAX_LINE_CHARACTERS
        spans = split_range(text, *match.span(1), MAX_LINE_CHARACTERS // 4) if is_divided else [match.span(1)]
        for start, end in spans:
            source.check_text(line_number, text[start:end])
            yield line_number, unicodedata.normalize("NFC", text[start:end])


def _read_words(index: int, words: Sequence[str], base_offset: int) -> InputPassage:
    name, text = f"Input {index}", join_words([words])
    _check_characters(name, text)
    if not words:
        raise InvalidTextError(f"{name} is a sentence without words.")
    for word in words:
        if not _WORD.fullmatch(word):
            raise InvalidTextError(
                f"{name} has the word {reprlib.repr(word)}. A word must not be empty, "
                "and may contain whitespace only as single inner spaces."
            )
    sentence = Sentence.of_forms([unicodedata.normalize("NFC", word) for word in words])
    if len(words) > conllu.MAX_SENTENCE_LINES:
        raise InvalidTextError(
            f"{name} passes the limit of {conllu.MAX_SENTENCE_LINES:,} words in a sentence."
        )
    pretokenized = text_format.PretokenizedSentence.from_sentence(sentence)
    passage = text_format.Passage(1, sentence.text, pretokenized=pretokenized)
    return InputPassage(passage, False, name, _Origin(index, text, TextCursor(text), base_offset))


def _check_characters(name: str, text: str) -> None:
    if match := _INVALID_CHARACTER.search(text):
        raise InvalidTextError(
            f"{name} has U+{ord(match[0]):04X} at offset {match.start()}. "
            "NUL characters and lone surrogates are not text: check how it was decoded."
        )

"""Read sentences with their corrections: from two aligned files (tokenized lines or CoNLL-U), or from M2."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from treebank.enums import InputFormat
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu
from treebank.formats import text as text_format
from treebank.formats.files import Source
from treebank.trees.sentence import MAX_WORDS, Sentence

log = logging.getLogger(__name__)

_M2_DELETION = "-NONE-"
# No error (noop), or an error that was marked and not corrected (ERRANT's UNK, NUCLE's Um).
_UNCORRECTED_EDIT_TYPES = ("noop", "UNK", "Um")
_RATE_ADAPTER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, le=1000)])
_MAX_ANNOTATORS = 20  # per sentence

_Edit = tuple[int, int, list[str]]  # start and end token offsets, and the replacement tokens


class SentencePair(NamedTuple):
    """A sentence and its correction."""

    source: Sentence
    corrected: Sentence

    @property
    def has_trees(self) -> bool:
        """Whether the pair was read with dependency trees."""
        return min(self.source.heads) >= 0


def read_all_pairs(sources: Sequence[Source]) -> list[SentencePair]:
    """Return every correction in M2 `sources`, or pair the first source with each of the following ones."""
    if len(sources) > 1 and sources[0].base_name.suffix.lower() != ".m2":
        return [pair for corrected in sources[1:] for pair in read_aligned(sources[0], corrected)]
    return [pair for source in sources for pair in read_m2(source, None)]


def make_misalignment_error(
    first: Source, first_count: int, second: Source, second_count: int
) -> TreebankError:
    """Return the error for two files that should be aligned but have different sentence counts."""
    counts = f"{first.name} has {first_count:,} sentences and {second.name} has {second_count:,}"
    return TreebankError(f"{counts}. They must be aligned, one for one.")


def read_edit_rates(source: Source, expected_count: int) -> list[float]:
    """Read one edit rate per non-blank line. Raise `TreebankError` unless there are `expected_count`."""
    rates = []
    for line, text in source.read_lines():
        if text.strip():
            try:
                rates.append(_RATE_ADAPTER.validate_strings(text.strip()))
            except ValueError:
                raise InputError(source.name, line, "an edit rate is a number such as 0.25") from None
    if len(rates) != expected_count:
        raise TreebankError(
            f"{source.name} has {len(rates):,} rates for {expected_count:,} sentences with a correction."
        )
    return rates


def _is_conllu(source: Source) -> bool:
    return text_format.infer_format(source) == InputFormat.CONLLU


def read_aligned(source: Source, corrected: Source) -> list[SentencePair]:
    """Pair the sentences of two aligned files.

    A line that is blank in only one file marks an inserted or deleted sentence, and is skipped.
    """
    if _is_conllu(source) != _is_conllu(corrected):
        raise TreebankError(f"{source.name} and {corrected.name} must both be CoNLL-U, or both be text.")
    sides = [list(_read_sentences(item)) for item in (source, corrected)]
    non_empty = [[sentence for sentence in side if sentence.words] for side in sides]
    if len(non_empty[0]) == len(non_empty[1]):  # the blank lines are not part of the alignment
        sides = non_empty
    if len(sides[0]) != len(sides[1]):
        raise make_misalignment_error(source, len(non_empty[0]), corrected, len(non_empty[1]))
    return [
        SentencePair(*sentences)
        for sentences in zip(*sides, strict=True)
        if all(item.words for item in sentences)
    ]


def _read_sentences(source: Source) -> Iterator[Sentence]:
    if _is_conllu(source):
        for line, sentence in conllu.read(source.read_lines(), source.name):
            yield _check_length(sentence, source, line)
        return
    blank_count = 0
    for line, text in source.read_lines():
        if forms := _split_tokens(text):
            yield from [Sentence([])] * blank_count
            yield _check_length(Sentence.of_forms(forms), source, line)
        blank_count = 0 if forms else blank_count + 1


def read_m2(source: Source, annotator: int | None = 0) -> list[SentencePair]:
    """Return each sentence with the edits of `annotator` applied, or of each annotator if it is None.

    A sentence without edits is its own correction.
    """
    blocks: list[tuple[int, list[str], dict[int, list[_Edit]]]] = []
    invalid_lines = set()
    for line, text in source.read_lines():
        kind, _, rest = " ".join(text.split()).partition(" ")
        if kind == "S":
            blocks.append((line, _split_tokens(rest), {}))
        elif kind:
            try:
                span, edit_type, correction, *_, name = rest.split("|||")
                (start, end), (first_line, forms, edits), annotator_id = (
                    map(int, span.split()),
                    blocks[-1],
                    int(name),
                )
            except (ValueError, IndexError):
                reason = (
                    "M2 has a line `S SENTENCE`, then lines `A START END|||TYPE|||CORRECTION|||…|||ANNOTATOR`"
                )
                raise InputError(source.name, line, f"{reason}. For plain text, name two files") from None
            annotator_edits = edits.setdefault(annotator_id, [])
            if annotator in (annotator_id, None) and edit_type not in _UNCORRECTED_EDIT_TYPES:
                if not 0 <= start <= end <= len(forms):  # as in some published files
                    log.warning(
                        "%s, line %d: the sentence has no such span, and is left out.", source.name, line
                    )
                    invalid_lines.add(first_line)
                first_alternative = correction.partition("||")[0]
                annotator_edits.append(
                    (
                        start,
                        end,
                        [] if first_alternative == _M2_DELETION else _split_tokens(first_alternative),
                    )
                )
    annotators = {annotator_id for *_, edits in blocks for annotator_id in edits}
    if annotators and annotator not in (None, *annotators):
        raise TreebankError(f"{source.name} has no annotator {annotator}. It has {sorted(annotators)}.")
    pairs = [
        SentencePair(
            *(
                _check_length(Sentence.of_forms(side_forms), source, line)
                for side_forms in (forms, _apply_edits(forms, edits.get(annotator_id, [])))
            )
        )
        for line, forms, edits in blocks
        for annotator_id in ((list(edits)[:_MAX_ANNOTATORS] or [0]) if annotator is None else [annotator])
        if line not in invalid_lines
    ]
    return [pair for pair in pairs if pair.source.words and pair.corrected.words]


def _apply_edits(forms: list[str], edits: list[_Edit]) -> list[str]:
    corrected, position = [], 0
    for start, end, correction in sorted(edits, key=lambda edit: edit[:2]):
        corrected += [*forms[position:start], *correction]
        position = max(position, end)
    return corrected + forms[position:]


def _split_tokens(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()


def _check_length(sentence: Sentence, source: Source, line: int) -> Sentence:
    if len(sentence.words) > MAX_WORDS:
        raise InputError(source.name, line, f"the sentence passes the limit of {MAX_WORDS:,} words")
    return sentence

"""Align the words of a sentence with those of its correction, and derive its errors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_MAX_WORD_COMPARISONS = 400  # per replaced block; a larger block is aligned by position


class ErrorType(StrEnum):
    """The edit that separates a word from the correction."""

    REPLACED = "replaced"
    MISSING = "missing"
    UNNECESSARY = "unnecessary"


class Alignment(NamedTuple):
    """A word alignment, with the number of errors of each type."""

    pairs: dict[int, int]  # source word id -> corrected word id, 1-based, including replaced words
    errors: Counter[ErrorType]  # word counts


class ErrorPositions(NamedTuple):
    """The positions of the errors in a sentence."""

    wrong: frozenset[int]  # ids of the replaced and unnecessary words
    gaps: frozenset[int]  # ids of the words after which a word is missing; 0 is the sentence start


def error_sites(source: Sequence[str], corrected: Sequence[str]) -> ErrorPositions:
    """Return the positions in `source` at which it differs from `corrected`."""
    pairs = align(source, corrected).pairs
    correct_ids = {
        source_id
        for source_id, corrected_id in pairs.items()
        if source[source_id - 1] == corrected[corrected_id - 1]
    }
    anchors = [(0, 0), *sorted(pairs.items()), (len(source) + 1, len(corrected) + 1)]
    gaps = (
        source_id
        for (source_id, corrected_id), (_, next_corrected_id) in pairwise(anchors)
        if next_corrected_id - corrected_id > 1
    )
    return ErrorPositions(frozenset(range(1, len(source) + 1)) - correct_ids, frozenset(gaps))


def align(source: Sequence[str], corrected: Sequence[str]) -> Alignment:
    """Align the forms in `source` with those in `corrected`.

    The longest equal blocks are matched first. Between them, as many words as possible are aligned in
    order, maximizing spelling similarity.
    """
    pairs: dict[int, int] = {}
    for tag, source_start, source_end, corrected_start, corrected_end in SequenceMatcher(
        None, source, corrected, autojunk=False
    ).get_opcodes():
        if tag in ("equal", "replace"):
            block_pairs = _align_block(
                source[source_start:source_end], corrected[corrected_start:corrected_end]
            )
            pairs |= {
                source_start + source_index + 1: corrected_start + corrected_index + 1
                for source_index, corrected_index in block_pairs
            }
    errors = {
        ErrorType.REPLACED: sum(
            source[source_id - 1] != corrected[corrected_id - 1] for source_id, corrected_id in pairs.items()
        ),
        ErrorType.MISSING: len(corrected) - len(pairs),
        ErrorType.UNNECESSARY: len(source) - len(pairs),
    }
    return Alignment(pairs, +Counter(errors))


def _align_block(first_words: Sequence[str], second_words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield 0-based index pairs that align every word of the shorter sequence, in order."""
    if len(first_words) > len(second_words):
        yield from ((first, second) for second, first in _align_block(second_words, first_words))
    elif (
        len(first_words) == len(second_words) or len(first_words) * len(second_words) > _MAX_WORD_COMPARISONS
    ):
        yield from enumerate(range(len(first_words)))
    else:
        # best[i, j] is the highest similarity of aligning first_words[:i] within second_words[:j].
        best_scores = np.full((len(first_words) + 1, len(second_words) + 1), -np.inf)
        best_scores[0] = 0
        for row, word in enumerate(first_words):
            similarities = [
                SequenceMatcher(None, word[:40].lower(), other[:40].lower()).ratio() for other in second_words
            ]
            best_scores[row + 1, 1:] = np.maximum.accumulate(best_scores[row, :-1] + similarities)
        column = len(second_words)
        for row in range(len(first_words), 0, -1):
            column = int(best_scores[row, : column + 1].argmax()) - 1
            yield row - 1, column

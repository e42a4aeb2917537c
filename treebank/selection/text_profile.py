"""Measure how different two texts are, from the frequencies of their word endings and punctuation.

A profile needs no model or tokenizer, and holds only hashed counts.
"""

import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

_BIN_COUNT = 256
_ENDING_CHARACTERS = 2
_MIN_UNIT_COUNT = 500  # for a distance to be meaningful
# A character of a script that is written without spaces, a word, or a punctuation mark.
_UNSPACED_CHARACTERS = r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff"
_UNIT_PATTERN = re.compile(rf"[^\W{_UNSPACED_CHARACTERS}]+|\S")


def build_text_profile(texts: Iterable[str]) -> list[int]:
    """Return the number of word endings and punctuation marks of `texts` in each hash bin."""
    counts = [0] * _BIN_COUNT
    for text in texts:
        for unit in _UNIT_PATTERN.findall(text.casefold()):
            counts[zlib.crc32(unit[-_ENDING_CHARACTERS:].encode()) % _BIN_COUNT] += 1
    return counts


def check_text_profile(stored: Sequence[int]) -> list[int]:
    """Return a stored profile, which may be empty. Raise `ValueError` if it is malformed."""
    if len(stored) not in (0, _BIN_COUNT):
        raise ValueError(f"text_profile has {len(stored)} counts, expected {_BIN_COUNT}")
    return list(map(int, stored))


def compute_text_distance(first: Sequence[int], second: Sequence[int]) -> float | None:
    """Return the squared Hellinger distance of two profiles, less what sampling alone would cause.

    Return None if either text is too short.
    """
    if min(sum(first), sum(second)) < _MIN_UNIT_COUNT:
        return None
    counts = np.array([first, second], float)
    totals = counts.sum(axis=1)
    first_roots, second_roots = np.sqrt(counts / totals[:, None])
    sampling_bias = np.count_nonzero(counts.sum(axis=0)) * (1 / totals).sum() / 8
    return max(float(((first_roots - second_roots) ** 2).sum() / 2 - sampling_bias), 0.0)

"""Count-based word vectors from raw text, for parsers without a pretrained encoder.

Each word is represented by the counts of frequent words at offsets -2 to 2, reduced by SVD. Such
narrow contexts capture syntactic similarity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treebank.models.text.normalization import normalize_apostrophes
from treebank.models.vocabulary import assign_ids, sort_by_frequency

WORD_VECTOR_SIZE = 100

_MAX_WORDS = 100_000
_CONTEXT_WORD_COUNT = 1000
_CONTEXT_OFFSETS = (-2, -1, 1, 2)


class WordVectors(NamedTuple):
    """A vocabulary with a vector for each word."""

    words: list[str]  # in lower case
    table: NDArray[np.float32]  # [word, WORD_VECTOR_SIZE], with rows of unit norm


def train_word_vectors(sentences: Sequence[Sequence[str]]) -> WordVectors:
    """Return vectors for the lowercased words that occur at least twice in `sentences`."""
    from scipy.sparse import coo_array  # slow to import, and parsing needs neither
    from sklearn.utils.extmath import randomized_svd

    lowered = [[normalize_apostrophes(form).lower() for form in forms] for forms in sentences]
    words = sort_by_frequency((word for sentence in lowered for word in sentence), 2)[:_MAX_WORDS]
    table = np.zeros((len(words), WORD_VECTOR_SIZE), np.float32)
    if not words:
        return WordVectors(words, table)
    word_ids, rare_id, boundary_id = assign_ids(words), -1, -2
    text = np.array(
        [id_ for forms in lowered for id_ in (boundary_id, *(word_ids.get(form, rare_id) for form in forms))]
    )
    context_ids, context_count = (
        np.where(text < _CONTEXT_WORD_COUNT, text, rare_id) - boundary_id,
        _CONTEXT_WORD_COUNT - boundary_id,
    )
    is_known = text >= 0
    columns = [
        np.roll(context_ids, offset)[is_known] + index * context_count
        for index, offset in enumerate(_CONTEXT_OFFSETS)
    ]
    rows = np.tile(text[is_known], len(_CONTEXT_OFFSETS))
    counts = coo_array((np.ones(len(rows)), (rows, np.concatenate(columns)))).tocsr().sqrt()
    scaled = counts / np.sqrt(counts.sum(axis=1))[:, None] / np.sqrt(counts.sum(axis=0) + 1e-9)
    left, singular_values, _ = randomized_svd(scaled.tocsr(), WORD_VECTOR_SIZE, random_state=0)
    left = left[:, singular_values > 1e-6]  # a short text has fewer dimensions, and the rest are noise
    table[:, : left.shape[1]] = left / (np.linalg.norm(left, axis=1, keepdims=True) + 1e-9)
    return WordVectors(words, table)

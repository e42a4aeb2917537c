"""Features of a link between two words: a dependency arc or a semantic dependency."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treebank.trees.analysis import Parse
from treebank.trees.decoding import Matrix
from treebank.trees.sentence import Sentence
from treebank.ungrammatical.fragments import find_cutting_positions

_UPOS_TAGS = np.array([
    "ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM",
    "PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X",
])  # fmt: skip
# The columns of `_hash_ngrams` to count. The others repeat these n-grams from a neighboring word.
_COUNTED_COLUMNS = [0, 4, 5, 7]


class ErrorProbabilities(NamedTuple):
    """Error probabilities of shape [word + 1], indexed by word id. Index 0 is the sentence start."""

    wrong: Matrix  # that the word is replaced or unnecessary
    gaps: Matrix  # that a word is missing after it


class NgramCounts(NamedTuple):
    """Counts of unigrams, bigrams, trigrams and head-dependent pairs in grammatical text."""

    keys: NDArray[np.int64]  # sorted hashes
    counts: NDArray[np.int64]

    @classmethod
    def from_treebank(cls, treebank: Iterable[Sentence]) -> "NgramCounts":
        """Count the n-grams of the trees in `treebank`."""
        keys = [
            _hash_ngrams(tree.forms, list(enumerate(tree.heads, 1)))[:, _COUNTED_COLUMNS] for tree in treebank
        ]
        return cls(*np.unique(np.concatenate(keys), return_counts=True))

    def compute_link_features(self, forms: Sequence[str], links: Sequence[tuple[int, int]]) -> Matrix:
        """Return [link, 12]: nine log counts, then three mutual information values up to a constant."""
        keys = _hash_ngrams(forms, links)
        indexes = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        log_counts = np.log(np.where(self.keys[indexes] == keys, self.counts[indexes], 0) + 0.1)
        word, head, before, after, with_head, with_before, with_after = log_counts.T[:7]
        mutual_information = with_head - word - head, with_before - word - before, with_after - word - after
        return np.column_stack([log_counts, *mutual_information])

    def save(self, path: Path) -> None:
        """Write the counts to the `.npz` file `path`. The keys are a stored format."""
        np.savez(path, arr_0=self.keys, arr_1=self.counts)

    @classmethod
    def load(cls, path: Path) -> "NgramCounts":
        """Read the counts that `save` wrote to `path`."""
        with np.load(path) as arrays:
            return cls(keys=arrays["arr_0"], counts=arrays["arr_1"])


def _hash_ngrams(forms: Sequence[str], links: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    padded = ["", *map(str.lower, forms), "", ""]
    rows = []
    for word_id, head_id in links:
        word, head, before, after = (padded[index] for index in (word_id, head_id, word_id - 1, word_id + 1))
        ngrams = [word, head, before, after, f"{head}\t{word}", f"{before} {word}", f"{word} {after}"]
        ngrams += [f"{before} {word} {after}", f"{padded[word_id - 2]} {before} {word}"]
        rows.append([zlib.crc32(ngram.encode()) for ngram in ngrams])
    return np.array(rows)


def extract_link_features(tree: Sentence, links: Sequence[tuple[int, int]], ngrams: NgramCounts) -> Matrix:
    """Return Hashemi's features [link, feature]: depth, height and UPOS of both words, and n-grams."""
    heads, top_down_order = [0, *tree.heads], tree.list_breadth_first()[1:]
    depths, heights = np.zeros((2, len(heads)))
    for word in top_down_order:
        depths[word] = depths[heads[word]] + 1
    for word in reversed(top_down_order):
        heights[heads[word]] = max(heights[heads[word]], heights[word] + 1)
    tags = np.array(["", *(word.upos for word in tree.words)])[:, None] == _UPOS_TAGS
    word_features = np.column_stack([depths, heights, tags])
    words, governors = np.array(links).T
    return np.hstack(
        [word_features[words], word_features[governors], ngrams.compute_link_features(tree.forms, links)]
    )


def extract_ensemble_features(parse: Parse) -> Matrix:
    """Return [word, feature]: parser disagreement and uncertainty on each arc, its context and the
    sentence.
    """
    ensemble, analyses = parse.ensemble, list(parse.analyses.values())
    confidences = np.array([[analysis.arcs.get(arc, 0) for arc in ensemble.tree] for analysis in analyses])
    heads, word_ids = np.array(ensemble.heads), np.arange(1, len(ensemble.heads) + 1)
    head_disagreement = np.any([heads != analysis.heads for analysis in analyses], axis=0)
    label_disagreement = np.any(
        [np.array(ensemble.deprels) != analysis.deprels for analysis in analyses], axis=0
    )
    uncertainties = np.pad(1 - confidences.mean(axis=0), 1)
    arc_features = [
        confidences.min(axis=0),
        confidences.max(axis=0),
        head_disagreement,
        label_disagreement,
        (heads - word_ids) * (heads > 0),
    ]
    context_features = [
        uncertainties[heads],
        uncertainties[word_ids - 1],
        uncertainties[word_ids + 1],
        np.bincount(heads, uncertainties[word_ids], len(uncertainties))[word_ids],
    ]
    sentence_features = [
        uncertainties[word_ids].mean(),
        (head_disagreement | label_disagreement).mean(),
        len(heads),
    ]
    return np.column_stack([*arc_features, *context_features, np.tile(sentence_features, (len(heads), 1))])


def extract_error_features(heads: Sequence[int], error_probabilities: ErrorProbabilities) -> Matrix:
    """Return [word, feature]: the probability of an error that cuts each arc, and its components.

    Errors are assumed to be independent.
    """
    wrong, gaps = error_probabilities
    rows = []
    for word, head in enumerate(heads, 1):
        word_ids, gap_ids = map(list, find_cutting_positions(word, head or word - 1))
        probabilities = np.concatenate([wrong[word_ids], gaps[gap_ids]])
        rows.append(
            [
                1 - np.prod(1 - probabilities),
                probabilities.max(),
                wrong[word],
                wrong[head],
                gaps[gap_ids].max(),
            ]
        )
    return np.column_stack([rows, np.tile([wrong[1:].mean(), gaps.mean()], (len(heads), 1))])

"""A log-linear model that ranks candidates by their hashed string features."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Self, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Candidates = Sequence[Sequence[str]]  # the features of each candidate, at least one each

_L2_PENALTY = 1.0
_MAX_ITERATIONS = 60
Value = TypeVar("Value")


class FeatureRanker:
    """Feature weights, sorted by the features' hashes."""

    def __init__(self, hashes: NDArray[np.uint32], weights: NDArray[np.float32]) -> None:
        self._hashes, self._weights = hashes, weights

    @classmethod
    def fit(cls, examples: Iterable[tuple[Candidates, int]]) -> Self:
        """Maximize the likelihood of each example's candidate at the given index, with an L2 penalty."""
        from scipy.optimize import minimize  # slow to import, and only training needs it
        from scipy.sparse import csr_array

        hash_parts, feature_counts, candidate_counts, correct_rows = [np.zeros(1, np.uint32)], [0], [0], []
        for candidates, correct_index in examples:
            correct_rows.append(len(feature_counts) - 1 + correct_index)
            hash_parts.append(_hash_features(candidates))
            feature_counts += map(len, candidates)
            candidate_counts.append(len(candidates))
        hashes, columns = np.unique(np.concatenate(hash_parts), return_inverse=True)  # hash 0 is a sentinel
        if not correct_rows:
            return cls(hashes, np.zeros(1, np.float32))
        matrix = csr_array((np.ones(len(columns) - 1), columns[1:], np.cumsum(feature_counts)))
        # A feature of wrong candidates only is kept if it is frequent. The rest would be most of the model.
        is_retained = (matrix[correct_rows].sum(axis=0) > 0) | (matrix.sum(axis=0) >= 5)
        is_retained[0] = True
        matrix = matrix[:, np.flatnonzero(is_retained)]
        starts, sizes = np.cumsum(candidate_counts)[:-1], candidate_counts[1:]

        def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            scores = matrix @ weights
            log_probabilities = scores - np.repeat(np.logaddexp.reduceat(scores, starts), sizes)
            errors = np.exp(log_probabilities)
            errors[correct_rows] -= 1
            loss = _L2_PENALTY * (weights @ weights) / 2 - log_probabilities[correct_rows].sum()
            return loss, errors @ matrix + _L2_PENALTY * weights

        options = {"maxiter": _MAX_ITERATIONS, "maxcor": 5}
        result = minimize(
            compute_loss, np.zeros(matrix.shape[1]), jac=True, method="L-BFGS-B", options=options
        )
        return cls(hashes[is_retained], result.x.astype(np.float32))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the ranker that `save` wrote."""
        tensors = load_file(path)
        return cls(tensors["hashes"], tensors["weights"])

    def save(self, path: Path) -> None:
        """Write the hashes and the weights to `path`."""
        save_file({"hashes": self._hashes, "weights": self._weights}, path)

    def rank(self, candidates: Mapping[Value, list[str]]) -> list[tuple[Value, float]]:
        """Return each value of `candidates`, which has their features, with its probability, best first."""
        if len(candidates) == 1:
            return [(value, 1.0) for value in candidates]
        probabilities = np.exp(self.score(list(candidates.values()))).tolist()
        return sorted(zip(candidates, probabilities, strict=True), key=itemgetter(1), reverse=True)

    def score(self, candidates: Candidates) -> NDArray[np.float64]:
        """Return the log-probability of each candidate."""
        hashes = _hash_features(candidates)
        indices = np.searchsorted(self._hashes, hashes, side="right") - 1
        weights = self._weights[indices] * (self._hashes[indices] == hashes)
        scores = np.add.reduceat(weights, np.cumsum([0, *map(len, candidates[:-1])]), dtype=np.float64)
        return scores - np.logaddexp.reduce(scores)


def _hash_features(candidates: Candidates) -> NDArray[np.uint32]:
    return np.fromiter(map(crc32, map(str.encode, chain.from_iterable(candidates))), np.uint32)

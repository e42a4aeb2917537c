"""Fit a conditional log-linear model by L-BFGS (Johnson et al. 1999)."""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

_MIN_ABSOLUTE_WEIGHT = 1e-3  # smaller weights are dropped


class _SparseMatrixBuilder:
    """Builds a CSR matrix row by row."""

    def __init__(self) -> None:
        self.values = array("f")
        self.columns = array("i")
        self.row_ends = array("q", [0])

    def add_row(self, cells: Iterable[tuple[int, float]]) -> int:
        """Append a row of (column, value) cells, and return its index."""
        for column, value in cells:
            self.columns.append(column)
            self.values.append(value)
        self.row_ends.append(len(self.columns))
        return len(self.row_ends) - 2

    def build_matrix(self) -> Any:
        """Return the rows as a SciPy `csr_array`."""
        from scipy.sparse import csr_array  # slow to import

        return csr_array((np.array(self.values, dtype=float), self.columns, self.row_ends))


class MaxEntProblem:
    """Training data in which a reading's features are the sum of parts that an item's readings share."""

    def __init__(self, prior: dict[str, float]) -> None:
        """Set the mean of the Gaussian prior for the features in `prior`. It is 0 for all others."""
        self._prior = prior
        self._feature_columns = {name: column for column, name in enumerate(prior)}
        self._parts = _SparseMatrixBuilder()  # [part, feature]
        self._readings = _SparseMatrixBuilder()  # [reading, part]
        self._gold_rows: list[int] = []  # the row of each item's gold reading

    def add_part(self, values: Iterable[tuple[str, float]]) -> int:
        """Add a part with these (feature name, value) pairs, and return its index."""
        return self._parts.add_row(
            (self._feature_columns.setdefault(name, len(self._feature_columns)), value)
            for name, value in values
        )

    def add_item(self, readings: Iterable[list[int]]) -> None:
        """Add an item's readings, each a list of part indexes. The first is the gold reading."""
        self._gold_rows.append(
            min([self._readings.add_row((part, 1) for part in parts) for parts in readings])
        )

    def fit_weights(self, variance: float) -> dict[str, float]:
        """Return the MAP weights by feature name, for a Gaussian prior with `variance`."""
        from scipy.optimize import minimize

        parts, readings, gold_rows = (
            self._parts.build_matrix(),
            self._readings.build_matrix(),
            self._gold_rows,
        )
        reading_counts = np.diff([*gold_rows, readings.shape[0]])
        prior = np.zeros(parts.shape[1])
        prior[: len(self._prior)] = list(self._prior.values())

        def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scores = readings @ (parts @ weights)
            scores -= np.repeat(np.logaddexp.reduceat(scores, gold_rows), reading_counts)
            errors = np.exp(scores)
            errors[gold_rows] -= 1
            deviations = weights - prior
            value = deviations @ deviations / (2 * variance) - scores[gold_rows].sum()
            return value, errors @ readings @ parts + deviations / variance

        fitted_weights = minimize(
            compute_loss_and_gradient,
            prior,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 100, "ftol": 1e-5},
        ).x
        return {
            name: round(weight, 4)
            for name, weight in zip(self._feature_columns, fitted_weights.tolist(), strict=True)
            if abs(weight) > _MIN_ABSOLUTE_WEIGHT
        }

"""Logistic regression with a Gaussian prior on each weight, so that a small sample stays near the prior."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Features = Mapping[str, float]  # by name; an absent feature is 0

_MIN_PROBABILITY = 1e-6
_MAX_ITERATIONS = 50
_MAX_STEP = 1.0  # of a weight in one Newton iteration, which prevents divergence
_TOLERANCE = 1e-4


class Prior(NamedTuple):
    """The mean and the standard deviation of one weight before any data."""

    mean: float
    deviation: float


def compute_logit(probability: float) -> float:
    """Return the log-odds of `probability`, which is clipped so that the result is finite."""
    clipped = min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    return math.log(clipped / (1 - clipped))


def compute_logits(probabilities: np.ndarray) -> np.ndarray:
    """Return `compute_logit` of each element."""
    clipped = np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the probability for each log-odds value."""
    return (1 + np.tanh(logits / 2)) / 2


def predict_probability(weights: Features, features: Features) -> float:
    """Return the probability of the positive class. A feature without a weight is ignored."""
    logit = sum(weights.get(name, 0.0) * value for name, value in features.items())
    return (1 + math.tanh(logit / 2)) / 2


def fit_weights(
    rows: Sequence[Features], labels: Sequence[bool], priors: Mapping[str, Prior]
) -> dict[str, float]:
    """Return the maximum a posteriori weights by feature name.

    The features `NAME=VALUE` share the prior of `NAME=`.
    """
    names = sorted({name for row in rows for name in row} | {name for name in priors if name[-1] != "="})
    indices = {name: index for index, name in enumerate(names)}
    matrix = np.zeros((len(rows), len(names)))
    for matrix_row, row in zip(matrix, rows, strict=True):
        matrix_row[[indices[name] for name in row]] = list(row.values())
    weights = fit_coefficients(
        matrix, np.array(labels, bool), [priors["".join(name.partition("=")[:2])] for name in names]
    )
    return dict(zip(names, weights.round(4).tolist(), strict=True))


def fit_coefficients(matrix: np.ndarray, labels: np.ndarray, priors: Sequence[Prior]) -> np.ndarray:
    """Return the maximum a posteriori weight of each column of `matrix`, by Newton's method."""
    means, deviations = np.array(priors, float).T
    weights, precisions = means.copy(), deviations**-2
    for _ in range(_MAX_ITERATIONS):
        probabilities = compute_sigmoid(matrix @ weights)
        gradient = matrix.T @ (labels - probabilities) - precisions * (weights - means)
        hessian = (matrix.T * (probabilities * (1 - probabilities))) @ matrix + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient)
        step_size = np.abs(step).max()
        weights += step / max(step_size / _MAX_STEP, 1)
        if step_size < _TOLERANCE:
            break
    return weights

"""Log-linear choices: the rows of each group compete in a softmax over weighted features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treebank.trees.decoding import Matrix

Features = dict[str, Matrix]  # by name, a value for each row
Weights = Mapping[str, float]  # a missing weight is 0

_MAX_SCORE = 60
_PRIOR_PRECISION = 20.0  # of each weight; the held-out likelihood is flat from 8 to 32


class Choices(NamedTuple):
    """Training data: rows with their features, group ids and labels. Each group has one correct row."""

    features: Features
    groups: np.ndarray
    is_correct: Sequence[bool]
    weight: float


def compute_scores(features: Features, weights: Weights) -> Matrix:
    """Return the weighted sum of `features` for each row."""
    return np.array([weights.get(name, 0.0) for name in features]) @ np.array(list(features.values()))


def compute_probabilities(scores: Matrix, groups: np.ndarray) -> Matrix:
    """Return the softmax of `scores` among the rows with the same id in `groups`."""
    odds = np.exp(np.clip(scores, -_MAX_SCORE, _MAX_SCORE))
    return odds / np.bincount(groups, odds)[groups]


def fit_weights(examples: Sequence[Choices], prior: Weights) -> dict[str, float]:
    """Return the maximum a posteriori weights, under a Gaussian prior whose means are `prior`."""
    from scipy.optimize import minimize  # slow to import, and only training needs it
    from scipy.sparse import coo_array, vstack

    if not examples:
        return dict(prior)
    names = list(dict.fromkeys([*prior, *(name for example in examples for name in example.features)]))
    indices = {name: index for index, name in enumerate(names)}
    blocks, group_ids, group_count = [], [], 0
    for example in examples:
        block = np.zeros((len(example.groups), len(names)))
        block[:, [indices[name] for name in example.features]] = np.array(list(example.features.values())).T
        blocks.append(coo_array(block))
        group_ids.append(example.groups + group_count)
        group_count += example.groups.max() + 1
    matrix, groups = vstack(blocks).tocsr(), np.concatenate(group_ids)
    is_correct = np.concatenate([example.is_correct for example in examples])
    row_weights = np.concatenate([np.full(len(example.groups), example.weight) for example in examples])
    means = np.array([prior.get(name, 0.0) for name in names])
    # Unit curvature along each weight, so that the optimizer needs fewer iterations.
    scales = 1 / np.sqrt(matrix.power(2).T @ row_weights / 100 + _PRIOR_PRECISION)

    def compute_loss(scaled_offsets: Matrix) -> tuple[float, Matrix]:
        offsets = scaled_offsets * scales
        probabilities = compute_probabilities(matrix @ (means + offsets), groups)
        loss = _PRIOR_PRECISION * offsets @ offsets / 2
        loss -= row_weights[is_correct] @ np.log(probabilities[is_correct])
        gradient = _PRIOR_PRECISION * offsets + matrix.T @ (row_weights * (probabilities - is_correct))
        return loss, gradient * scales

    solution = minimize(compute_loss, np.zeros(len(names)), jac=True, method="L-BFGS-B", tol=1e-6)
    return dict(zip(names, (means + solution.x * scales).round(3).tolist(), strict=True))

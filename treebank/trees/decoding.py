"""Tree decoding and arc marginals over all single-rooted trees, including non-projective ones.

`scores[d, h]` is the log weight of the arc from head `h` to dependent `d`, and a tree's weight is the
product over its arcs. Index 0 is the root, so `scores` is `[n + 1, n + 1]` for n words. Row 0 and the
diagonal are ignored.
"""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Heads = NDArray[np.intp]

_MIN_LOG_WEIGHT = -25.0  # relative to a word's best head; keeps the Laplacian invertible


def decode_best_tree(scores: Matrix) -> list[int]:
    """Return the heads of words 1 to n in the maximum spanning tree (Chu and Liu 1965; Edmonds 1967).

    An arc with score -inf is used only if every tree needs one.
    """
    scores = _mask_invalid_arcs(scores)
    heads = scores.argmax(axis=1)
    if np.count_nonzero(heads[1:] == 0) == 1 and _find_cycle(heads) is None:
        return heads[1:].tolist()
    finite = np.isfinite(scores)
    lowest, highest = scores[finite].min(initial=0.0), scores[finite].max(initial=0.0)
    scores[~finite] = lowest - len(scores) * (highest - lowest + 1)
    # A root-arc penalty above any possible gain forces a single root (Stanojević and Cohen 2021).
    scores[:, 0] -= len(scores) * (np.ptp(scores) + 1)
    return _find_max_arborescence(scores)[1:].tolist()


def compute_arc_marginals(scores: Matrix) -> tuple[Matrix, float]:
    """Return the arc marginals, shaped like `scores`, and the entropy of the tree distribution in nats.

    Uses the matrix-tree theorem (Koo et al. 2007).
    """
    scores = _mask_invalid_arcs(scores)[1:]
    scores = np.maximum(scores - scores.max(axis=1, keepdims=True), _MIN_LOG_WEIGHT)
    root_weights, weights = np.exp(scores[:, 0]), np.exp(scores[:, 1:])
    np.fill_diagonal(weights, 0.0)
    laplacian = np.diag(weights.sum(axis=1)) - weights
    laplacian[:, 0] = root_weights
    gradient = np.linalg.inv(laplacian).T
    probabilities = np.zeros((len(scores) + 1, len(scores) + 1))
    probabilities[1:, 0] = root_weights * gradient[:, 0]
    gradient[:, 0] = 0.0
    probabilities[1:, 1:] = weights * (gradient.diagonal()[:, None] - gradient)
    probabilities = probabilities.clip(0.0, 1.0)
    entropy = np.linalg.slogdet(laplacian).logabsdet - (probabilities[1:] * scores).sum()
    return probabilities, max(float(entropy), 0.0)


def compute_tree_margin(scores: Matrix, heads: list[int], max_margin: float = np.inf) -> float:
    """Return the log weight ratio of the best tree, `heads`, to the second best, at most `max_margin`."""
    scores = _mask_invalid_arcs(scores)
    words = np.arange(1, len(scores))
    tree_scores = scores[words, heads]
    alternative_scores = scores.copy()
    alternative_scores[words, heads] = -np.inf
    # Lower bound on the cost of removing a word's arc: its local margin minus the other words' gains.
    local_margins = tree_scores - alternative_scores[1:].max(axis=1)
    possible_gain = -local_margins.clip(max=0.0).sum()
    margin = max_margin
    for index in np.argsort(local_margins):
        if local_margins[index] - possible_gain >= margin:
            break
        masked_scores = scores.copy()
        masked_scores[index + 1, heads[index]] = -np.inf
        margin = min(
            margin, float(tree_scores.sum() - masked_scores[words, decode_best_tree(masked_scores)].sum())
        )
    return margin


def _mask_invalid_arcs(scores: Matrix) -> Matrix:
    scores = scores.astype(np.float64)
    np.fill_diagonal(scores, -np.inf)
    scores[0] = -np.inf
    return scores


def _find_max_arborescence(scores: Matrix) -> Heads:
    contractions = []
    while True:
        scores = _mask_invalid_arcs(scores)
        heads = scores.argmax(axis=1)
        cycle = _find_cycle(heads)
        if cycle is None:
            break
        is_outside = np.ones(len(scores), dtype=bool)
        is_outside[cycle] = False
        (outside,) = is_outside.nonzero()
        entering = scores[cycle[:, None], outside] - scores[cycle, heads[cycle]][:, None]
        leaving = scores[outside[:, None], cycle]
        contractions.append((heads, cycle, outside, entering.argmax(axis=0), leaving.argmax(axis=1)))
        contracted = np.zeros((len(outside) + 1, len(outside) + 1))  # the cycle becomes the last node
        contracted[:-1, :-1] = scores[outside[:, None], outside]
        contracted[-1, :-1] = entering.max(axis=0)
        contracted[:-1, -1] = leaving.max(axis=1)
        scores = contracted
    for expanded, cycle, outside, entry, exit_ in reversed(contractions):
        under_cycle = heads[:-1] == len(outside)
        expanded[outside] = np.where(
            under_cycle, cycle[exit_], outside[heads[:-1].clip(max=len(outside) - 1)]
        )
        expanded[cycle[entry[heads[-1]]]] = outside[heads[-1]]
        heads = expanded
    return heads


def _find_cycle(heads: Heads) -> Heads | None:
    ancestors = heads
    for _ in range(len(heads).bit_length()):
        ancestors = ancestors[ancestors]
    start = int(ancestors.max())  # a word's n-th ancestor is the root or lies on a cycle
    if start == 0:
        return None
    cycle = [start]
    while heads[cycle[-1]] != start:
        cycle.append(int(heads[cycle[-1]]))
    return np.array(cycle)

"""Turn the evidence for a predicted cell into its probability of being correct."""

import math
from collections.abc import Sequence

import numpy as np

Evidence = list[float]  # the log-odds that the model gives the value, then any other predictors

_MAX_LOG_ODDS = 12.0
_PRIOR_PRECISION = 2.0


def compute_log_odds(log_probability: float) -> float:
    """Return the log-odds for `log_probability`, limited to `_MAX_LOG_ODDS` in either direction."""
    complement = max(-math.expm1(min(log_probability, 0.0)), math.exp(-_MAX_LOG_ODDS))
    return max(log_probability - math.log(complement), -_MAX_LOG_ODDS)


def fit_calibration(evidence: Sequence[Evidence], correctness: Sequence[bool]) -> list[float]:
    """Return the weights of a logistic model, with the intercept last, or none without examples.

    The prior is centered on the model's own log-odds, so a small dev set changes them little.
    """
    from scipy.optimize import minimize  # slow to import, and only training needs it

    if not evidence:
        return []
    predictors, targets = np.array([[*row, 1.0] for row in evidence]), np.array(correctness, dtype=float)
    prior = np.eye(predictors.shape[1])[0]

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, offset = predictors @ weights, weights - prior
        loss = (np.logaddexp(0, log_odds) - targets * log_odds).sum() + _PRIOR_PRECISION * offset @ offset / 2
        return loss, (_apply_sigmoid(log_odds) - targets) @ predictors + _PRIOR_PRECISION * offset

    return minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x.tolist()


def estimate_confidences(evidence: Sequence[Evidence], weights: Sequence[float]) -> list[float]:
    """Return the probability for each of `evidence`. Without `weights`, that is the model's own."""
    if not evidence:
        return []
    predictors = np.array(evidence)
    return _apply_sigmoid(predictors @ weights[:-1] + weights[-1] if weights else predictors[:, 0]).tolist()


def _apply_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))

"""Truncate the tagger's distributions to the values that are worth storing and offering."""

from collections.abc import Mapping

from treebank.trees.tag_candidates import Distribution

MIN_CANDIDATE_PROBABILITY = 0.002
MAX_CANDIDATES = 5

_DECIMALS = 5


def build_distribution(
    probabilities: Mapping[str, float], predicted: str, confidence: float | None = None
) -> Distribution:
    """Return `predicted`, followed by the most probable other values of `probabilities`.

    If `predicted` has a calibrated `confidence`, the other values are scaled to the remaining mass.
    """
    probability = probabilities.get(predicted, 0.0)
    confidence = probability if confidence is None else confidence
    others = {value: other for value, other in probabilities.items() if value != predicted}
    scale = (1 - confidence) / max(1 - probability, sum(others.values()), 1e-6)
    ranked = sorted(others, key=others.__getitem__, reverse=True)[: MAX_CANDIDATES - 1]
    return {predicted: round(confidence, _DECIMALS)} | {
        value: round(others[value] * scale, _DECIMALS)
        for value in ranked
        if others[value] * scale >= MIN_CANDIDATE_PROBABILITY / 2
    }

"""Percentages and their confidence intervals."""

import math

_Z_TWO_SIDED_95 = 1.96


def compute_percent(count: float, total: float) -> float | None:
    """Return `count` as a percentage of `total`, or None if `total` is 0."""
    return 100 * count / total if total else None


def compute_wilson_interval(count: float, total: float) -> tuple[float, float]:
    """Return the Wilson (1927) score interval for `count` successes in `total` trials, in percent."""
    if not total:
        return 0.0, 100.0
    z = _Z_TWO_SIDED_95
    center = (count + z * z / 2) / (total + z * z)
    half_width = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    return 100 * max(center - half_width, 0.0), 100 * min(center + half_width, 1.0)

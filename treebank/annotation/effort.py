"""What a review of dev costs and achieves at each risk threshold, and the threshold for a target accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from treebank.annotation.risk_model import REVIEWED_COLUMNS

DEFAULT_MIN_RISK = 0.08  # for a model whose effort was not measured
# Descending. The first stands for no review.
MEASURED_RISKS = (
    2, 0.6, 0.5, 0.42, 0.35, 0.3, 0.25, 0.21, 0.18, 0.15, 0.125, 0.105, 0.09, 0.075, 0.06, 0.05, 0.04, 0.03,
    0.02, 0.015, 0.01,
)  # fmt: skip


class ColumnEffort(NamedTuple):
    """The threshold of one column, and its results on dev as percentages of the words."""

    min_risk: float
    accuracy: float
    words_read: float
    actions: float  # that correct a cell


@dataclass(frozen=True)
class EffortCurves:
    """The results on dev under one minimum precision. The errors in accepted trees remain."""

    word_count: int
    queued_count: int
    counts: np.ndarray  # [column, threshold, (errors, shown cells, actions)]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "EffortCurves":
        """Build the curves from the stored format that `to_dict` returns."""
        counts = np.array(stored["counts"], int).reshape(len(REVIEWED_COLUMNS), len(MEASURED_RISKS), 3)
        return cls(stored["words"], stored["queued"], counts)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored format."""
        return {"words": self.word_count, "queued": self.queued_count, "counts": self.counts.ravel().tolist()}

    def find_effort(self, column: str, accuracy: float) -> ColumnEffort:
        """Return the effort at the highest threshold that reaches `accuracy`, or the best one possible."""
        efforts = self._list_efforts(column)[1:]
        accuracy = min(accuracy, max(effort.accuracy for effort in efforts))
        return next(effort for effort in efforts if effort.accuracy >= accuracy)

    def get_effort_at(self, column: str, min_risk: float) -> ColumnEffort:
        """Return the effort at the measured threshold that is nearest to `min_risk`."""
        nearest = min(self._list_efforts(column), key=lambda effort: abs(effort.min_risk - min_risk))
        return nearest._replace(min_risk=min_risk)

    def _list_efforts(self, column: str) -> list[ColumnEffort]:
        percentages = (100 * self.counts[REVIEWED_COLUMNS.index(column)] / self.word_count).tolist()
        return [
            ColumnEffort(min_risk, 100 - errors, shown, actions)
            for min_risk, (errors, shown, actions) in zip(MEASURED_RISKS, percentages, strict=True)
        ]


def select_curves(stored: Sequence[Mapping[str, Any]] | None, min_precision: float) -> EffortCurves | None:
    """Return the stored curves of the highest minimum precision up to `min_precision`, if there are any."""
    matching = [curves for curves in stored or () if curves["min_precision"] <= min_precision]
    return EffortCurves.from_dict(max(matching, key=lambda row: row["min_precision"])) if matching else None

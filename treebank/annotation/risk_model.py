"""The parameters from which the risk of each cell is estimated, and the risk at which a cell is shown."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from treebank.annotation.label_statistics import LabelStatistics
from treebank.annotation.log_linear import Weights
from treebank.trees.cells import ARC
from treebank.trees.tag_candidates import REVIEWED_TAG_COLUMNS

REVIEWED_COLUMNS = (ARC, *REVIEWED_TAG_COLUMNS)  # in the order in which the page lists a word's cells

# By column, from benchmarks/fit_risk_model.py.
SHIPPED_WEIGHTS: Mapping[str, Weights] = json.loads(
    Path(__file__).with_name("risk_weights.json").read_text("utf-8")
)


@dataclass(frozen=True, eq=False)
class RiskModel:
    """The feature weights of each reviewed column, and the statistics behind some features."""

    weights: Mapping[str, Weights] = field(default_factory=lambda: SHIPPED_WEIGHTS)
    statistics: LabelStatistics = field(default_factory=lambda: LabelStatistics({}))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the model from the stored format that `to_dict` returns."""
        return cls(stored["weights"], LabelStatistics(stored["counts"]))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored format."""
        return {"weights": self.weights, "counts": self.statistics.counts}


@dataclass(frozen=True, eq=False)
class ReviewPolicy:
    """A risk model, and by column the risk (0 to 1) from which a cell is shown. Others are not reviewed."""

    min_risks: Mapping[str, float]
    model: RiskModel = field(default_factory=RiskModel)

    @classmethod
    def from_min_risk(cls, min_risk: float, model: RiskModel | None = None) -> Self:
        """Return the policy that reviews every column at `min_risk`."""
        return cls(dict.fromkeys(REVIEWED_COLUMNS, min_risk), model or RiskModel())

    def restrict_columns(self, tag_columns: Iterable[str]) -> "ReviewPolicy":
        """Return the policy that reviews only arcs and `tag_columns`."""
        return ReviewPolicy({column: self.min_risks[column] for column in (ARC, *tag_columns)}, self.model)

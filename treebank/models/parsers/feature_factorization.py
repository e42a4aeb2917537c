"""Share parameters between FEATS bundles, which the tagger otherwise treats as unrelated tags."""

from collections.abc import Sequence

import torch
from torch import nn


class SharedFeatures(nn.Module):
    """A parametrization of a classifier's weights that adds a row per feature to each bundle's row.

    Turkish has about a thousand bundles, most of them rare. `Case=Dat` is then learned once for all of
    them.
    """

    membership: torch.Tensor  # [bundle, feature]

    def __init__(self, bundles: Sequence[str], size: int) -> None:
        super().__init__()
        feature_sets = [set(bundle.split("|")) for bundle in bundles]
        features = sorted(set().union(*feature_sets))
        rows = [
            [float(feature in bundle_features) for feature in features] for bundle_features in feature_sets
        ]
        self.register_buffer("membership", torch.tensor(rows))
        self.features = nn.Parameter(torch.zeros(len(features), size))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        """Return `weight` [bundle, size] with the rows of each bundle's features added."""
        return weight + self.membership @ self.features

"""Compare two models' layers from raw text, with a paired bootstrap over blocks of dev sentences."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from treebank.selection.layers import RAW_TEXT_PREFIX
from treebank.selection.significance import MetricDifference
from treebank.selection.ud_metrics import LayerCounts, compute_f1

_RESAMPLE_COUNT = 500
_FAMILYWISE_ERROR_RATE = 0.05  # of finding any layer worse, if the two models are equally good


def compare_layers(before: LayerCounts | None, after: LayerCounts | None) -> dict[str, MetricDifference]:
    """Return the difference in each layer's F1 on the dev sentences common to both, by `raw_LAYER`.

    The margins have a Bonferroni correction for the number of layers. The result is empty if either
    model has no counts, as in an HPSG project, or if they have no block in common.
    """
    if before is None or after is None:
        return {}
    layers = [layer for layer in before.layers if layer in after.layers]
    paired = _pair_blocks(before, after, layers)
    if not (block_count := len(paired)):
        return {}
    weights = np.random.default_rng(0).multinomial(
        block_count, np.full(block_count, 1 / block_count), size=_RESAMPLE_COUNT
    )
    resampled = compute_f1(np.tensordot(weights.astype(float), paired, axes=1))
    z = NormalDist().inv_cdf(1 - _FAMILYWISE_ERROR_RATE / len(layers))
    margins = z * np.std(resampled[:, 1] - resampled[:, 0], axis=0)
    old, new = compute_f1(paired.sum(axis=0))
    return {
        RAW_TEXT_PREFIX + layer: MetricDifference(*map(float, values))
        for layer, *values in zip(layers, old, new, margins, strict=True)
    }


def _pair_blocks(before: LayerCounts, after: LayerCounts, layers: Sequence[str]) -> np.ndarray:
    """Return `[block, model, layer, 2]` counts for the shortest blocks that both models score in full.

    Blocks that share a gold sentence are merged, so that a wrong sentence boundary is one observation.
    """
    sentence_ids = [{index for block in model.blocks for index in block} for model in (before, after)]
    groups = DisjointSet(sorted(sentence_ids[0] | sentence_ids[1]))
    for first, *others in (*before.blocks, *after.blocks):
        for other in others:
            groups.merge(first, other)
    common_ids = sentence_ids[0] & sentence_ids[1]
    rows = {
        groups[min(group)]: row
        for row, group in enumerate(group for group in groups.subsets() if group <= common_ids)
    }
    paired = np.zeros((len(rows), 2, len(layers), 2))
    for side, model in enumerate((before, after)):
        layer_counts = model.counts[:, [model.layers.index(layer) for layer in layers]]
        for block, counts in zip(model.blocks, layer_counts, strict=True):
            if (row := rows.get(groups[block[0]])) is not None:
                paired[row, side] += counts
    return paired

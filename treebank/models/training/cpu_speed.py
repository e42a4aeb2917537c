"""Measure how fast this machine trains a transformer, relative to the core that budgets are stated for."""

import math

import torch
from torch import nn

from treebank.models.device import get_device, use_mixed_precision
from treebank.models.training.schedule import MIN_BATCH_POSITIONS, estimate_transformer_seconds
from treebank.models.training.time_limit import StepTimer

_WIDTH, _HEAD_COUNT = 768, 12  # those of a base-size encoder
_BATCH_SENTENCES = 10
_REPETITIONS = 5
_TOLERATED_SLOWDOWN = 1.2  # below `TIME_LIMIT_FACTOR`, so that such a machine needs no skipped steps
_STEPS_PER_DOUBLING = 3  # rounding makes repeated measurements agree


def measure_slowdown() -> float:
    """Time the training of one transformer layer, and return the factor for the estimated time of a step."""
    if get_device().type != "cpu":  # CUDA has no time budget, and MPS gets that of the reference core
        return 1.0
    layer = nn.TransformerEncoderLayer(_WIDTH, _HEAD_COUNT, 4 * _WIDTH, activation="gelu", dropout=0)
    inputs = torch.ones(MIN_BATCH_POSITIONS // _BATCH_SENTENCES, _BATCH_SENTENCES, _WIDTH, requires_grad=True)

    def time_step() -> float:
        timer = StepTimer()
        with use_mixed_precision():
            output = layer(inputs)
        output.float().square().mean().backward()
        return timer.get_seconds()

    parameter_count = sum(parameter.numel() for parameter in layer.parameters())
    expected_seconds = MIN_BATCH_POSITIONS * estimate_transformer_seconds(parameter_count / 1e6)
    return round_slowdown(min(time_step() for _ in range(_REPETITIONS)) / expected_seconds)


def round_slowdown(ratio: float) -> float:
    """Return the slowdown for `ratio`, which is a measured time over the time on the reference core."""
    slowdown = ratio if ratio < 1 else max(ratio / _TOLERATED_SLOWDOWN, 1)
    return 2 ** (round(_STEPS_PER_DOUBLING * math.log2(slowdown)) / _STEPS_PER_DOUBLING)

"""The schedule follows the measured speed of the machine."""

from unittest.mock import Mock

import pytest
import torch

from treebank.models.presets import TrainingConfig
from treebank.models.training.cpu_speed import round_slowdown
from treebank.models.training.schedule import estimate_positions


@pytest.mark.parametrize(("ratio", "expected"), [(0.48, 0.5), (0.52, 0.5), (0.95, 1), (1.3, 1), (2.4, 2)])
def test_similar_measurements_give_same_slowdown(ratio, expected):
    assert round_slowdown(ratio) == expected


def test_slower_machine_gets_fewer_positions():
    encoder = Mock(get_pretrained_parameters=lambda: [torch.empty(57_000_000, device="meta")])
    fast, reference, slow = (
        estimate_positions(encoder, 5000, TrainingConfig("wide", 200, 100, seed=1, slowdown=slowdown))
        for slowdown in (0.5, 1, 2)
    )
    assert fast > 1.2 * reference > 1.6 * slow

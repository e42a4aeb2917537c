"""A slow core skips steps evenly, and time spent waiting for a core does not count."""

import time

import pytest

from treebank.models.training.time_limit import get_next_step, iter_steps


def test_slow_cpu_skips_steps_evenly():
    executed_steps = [0]
    while (step := get_next_step(executed_steps[-1], 1000, len(executed_steps), time_limit=500)) < 1000:
        executed_steps.append(step)
    assert len(executed_steps) == 500
    assert sum(step >= 600 for step in executed_steps) == pytest.approx(200, abs=15)


@pytest.mark.parametrize(("cpu_seconds_per_step", "expected_count"), [(1, 50), (0.1, 100)])
def test_time_limit_counts_only_cpu_time(monkeypatch, cpu_seconds_per_step, expected_count):
    executed_steps = []
    monkeypatch.setattr(time, "monotonic", lambda: 2 * len(executed_steps))
    monkeypatch.setattr(time, "process_time", lambda: cpu_seconds_per_step * len(executed_steps))
    for step in iter_steps(100, time_limit=50):
        executed_steps.append(step)
    assert len(executed_steps) == expected_count

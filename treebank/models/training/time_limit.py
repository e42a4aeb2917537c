"""Keep a training run within its time limit on a slow core, by skipping steps."""

import time
from collections.abc import Iterator

_GRACE_FRACTION = 0.05  # of the time limit, for the slow first steps


class StepTimer:
    """Measures time since its creation, without time spent suspended or waiting for a core.

    System load therefore does not reduce accuracy.
    """

    def __init__(self) -> None:
        self._wall_start, self._cpu_start = time.monotonic(), time.process_time()

    def get_seconds(self) -> float:
        """Return the elapsed seconds."""
        return min(time.monotonic() - self._wall_start, time.process_time() - self._cpu_start)


def get_next_step(step: int, step_count: int, seconds: float, time_limit: float) -> int:
    """Return the step to run after `step`, given the `seconds` of training so far.

    A core that is too slow skips steps throughout the run, because the final steps matter most.
    """
    elapsed_fraction = (seconds / time_limit - _GRACE_FRACTION) / (1 - _GRACE_FRACTION)
    return max(step + 1, int(min(elapsed_fraction, 1) * step_count))


def iter_steps(step_count: int, time_limit: float) -> Iterator[int]:
    """Yield the steps below `step_count` that the caller can run within `time_limit` seconds."""
    step, timer = 0, StepTimer()
    while step < step_count:
        yield step
        step = get_next_step(step, step_count, timer.get_seconds(), time_limit)

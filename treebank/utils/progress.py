"""Progress bars on stderr, with an estimate of the remaining time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from treebank.utils.logging import is_json_logging

ProgressCallback = Callable[[float, float], object]  # called with the completed amount and the total


def ignore_progress(completed: float, total: float) -> None:
    """Discard the report. This is the default `ProgressCallback`."""


def scale_progress(report: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return the callback of a stage that takes `report` from the fraction `start` to `end`."""
    return lambda completed, total: report(start + (end - start) * completed / total, 1)


@contextmanager
def open_progress_bar(label: str, unit: str | None = None) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a bar, shown after one second. Without a terminal it prints every 30
    s.
    """
    from tqdm import tqdm

    unit_options: dict[str, Any] = {"unit": f" {unit}", "unit_scale": True}
    unitless_options: dict[str, Any] = {"bar_format": "{l_bar}{bar}| [{elapsed}<{remaining}]"}
    interval_seconds = 0.2 if sys.stderr.isatty() else 30
    format_options = unit_options if unit else unitless_options
    with tqdm(
        desc=label,
        delay=1,
        mininterval=interval_seconds,
        maxinterval=30,
        miniters=0,
        smoothing=0,
        disable=is_json_logging(),
        **format_options,
    ) as bar:

        def report_progress(completed: float, total: float) -> None:
            bar.total = total
            bar.update(min(completed, total) - bar.n)

        yield report_progress

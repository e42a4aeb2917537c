"""SVG line charts for pages and files. The y axis is a percentage."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from math import ceil
from typing import Any

from jinja2 import Template
from markupsafe import Markup

Point = tuple[float, float]

_WIDTH_PIXELS = 400
_HEIGHT_PIXELS = 180
_METRIC_LABELS = {"las": "LAS", "coverage": "% accepted", "precision": "% precision"}


def render_scores_chart(title: str, x_label: str, scores: Mapping[int, Mapping[str, Any]]) -> Markup:
    """Plot LAS, coverage and precision against the keys of `scores`, which must be in ascending order."""
    lines = {
        name: [(x, metrics[key]) for x, metrics in scores.items() if metrics[key] is not None]
        for key, name in _METRIC_LABELS.items()
    }
    return render_line_chart(title, x_label, list(scores), lines)


def render_line_chart(
    title: str,
    x_label: str,
    ticks: Sequence[float],
    lines: Mapping[str, Sequence[Point]],
    markers: Mapping[str, Point] | None = None,
) -> Markup:
    """Plot `lines` by name, and `markers` as labelled points.

    The first and the last of `ticks` bound the x axis. A line with few points shows a dot for each.
    """
    y_min = int(min([80, *(y for line in lines.values() for _, y in line)]) // 20 * 20)

    def to_pixels(x: float, y: float) -> Point:
        fraction = (x - ticks[0]) / (ticks[-1] - ticks[0]) if len(ticks) > 1 else 0.5
        return round(fraction * _WIDTH_PIXELS, 1), round(
            min((100 - y) / (100 - y_min), 1) * _HEIGHT_PIXELS, 1
        )

    y_ticks = range(y_min, 101, (100 - y_min) // 4)
    return Markup(
        _load_template().render(
            title=title, x_label=x_label, lines=lines, markers=markers or {},
            to_pixels=to_pixels, y_ticks=y_ticks,
            ticks=ticks[:: ceil(len(ticks) / 11)], width=_WIDTH_PIXELS, height=_HEIGHT_PIXELS,
        )
    )  # fmt: skip


@cache
def _load_template() -> Template:
    source = (files("treebank.templates") / "chart.svg").read_text("utf-8")
    return Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)

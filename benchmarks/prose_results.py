"""Format the cost of a training run, and what its model accepts from the test split as prose."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

_HEADERS = (
    "treebank", "minutes", "CPU minutes", "peak GB", "sentences found", "accepted", "accepted %",
    "exactly correct % (95% interval)", "accepted with wrong boundaries",
)  # fmt: skip


def format_cost_and_acceptance(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a table of `results`, each from `measure_training` with `evaluate`'s output under `test`."""
    rows = []
    for name, result in results.items():
        acceptance = result["test"]["acceptance_from_raw_text"]
        selection = acceptance["selection"]
        accepted_count = selection["confusion"]["accepted_right"] + selection["confusion"]["accepted_wrong"]
        precision = (
            "{:.1f} ({:.1f} to {:.1f})".format(selection["precision"], *selection["intervals"]["precision"])
            if accepted_count
            else None
        )
        rows.append(
            [
                name,
                *(result[key] for key in ("minutes", "cpu_minutes", "peak_gigabytes")),
                acceptance["sentences"],
                accepted_count,
                selection["coverage"],
                precision,
                acceptance["accepted_missegmented"],
            ]
        )
    return tabulate(rows, _HEADERS, tablefmt="github", floatfmt=".1f", missingval="-")

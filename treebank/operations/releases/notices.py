"""Describe what a release lacks, from its stored summary. An older summary has fewer keys."""

from collections.abc import Mapping
from typing import Any

from treebank.enums import TIERS, DataSplit, State, format_count

_OMISSION_REASONS = {
    State.QUEUED: "in the queue",
    State.SET_ASIDE: "rejected or unparsable",
    State.WAITING: "not parsed yet (a paragraph counts as one)",
}


def describe_omissions(summary: Mapping[str, Any], for_ud: bool) -> str:
    """Return a sentence on the project's sentences that the release leaves out, or "" if there are none."""
    tier_reason = "not eligible for UD or not selected" if for_ud else "not selected"
    reasons = {tier: f"{tier} ({tier_reason})" for tier in TIERS} | _OMISSION_REASONS
    counts = {reason: summary.get("left_out", {}).get(state, 0) for state, reason in reasons.items()}
    counts["in train with the same text as one in dev or test"] = summary["repeats_of_dev_and_test"][
        "left_out"
    ]
    parts = "; ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    return parts and f"The release leaves out {format_count(sum(counts.values()), 'sentence')}: {parts}."


def list_release_warnings(summary: Mapping[str, Any], for_ud: bool) -> list[str]:
    """Return the messages that the maker of a release should read before publishing it."""
    warnings = []
    empty_splits = [
        split
        for split in DataSplit
        if not any(size["sentences"] for size in summary["sizes"][split].values())
    ]
    if empty_splits:
        warnings.append(f"The release has no {' and no '.join(empty_splits)} sentences.")
        if empty_splits != [DataSplit.TRAIN]:
            warnings[0] += (
                " For the next one, use `treebank splits --check 2000` to have held-out text reviewed, "
                "or `treebank import` with dev and test files."
            )
    if omissions := describe_omissions(summary, for_ud):
        warnings.append(omissions)
    if error_count := sum(group["count"] for group in summary["faults"]):
        warnings.append(
            f"Its README counts {format_count(error_count, 'validation error')}. "
            "`treebank validate` lists them."
        )
    if not summary["licence"]:
        warnings.append(
            "It grants no license. Before the next release, set one with `treebank config release.licence`."
        )
    return warnings

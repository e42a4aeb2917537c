"""Describe what a minimum precision accepts on dev: as counts, as a curve and in sentences."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from treebank.enums import InputKind, format_count
from treebank.selection.calibration import Calibration
from treebank.selection.dev_results import DevResults, compute_min_sample_size
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.selection.rule import SelectionRule
from treebank.selection.statistics import compute_percent

TABLE_PRECISIONS = (0, 70, 80, 85, 90, 95)
_MAX_CURVE_POINTS = 100
_MIN_AGREEMENT_FRACTION = 0.25  # of dev; below it, agreement is what limits acceptance
_INPUT_LABELS = {
    InputKind.TEXT: "as prose",
    InputKind.LINES: "with its sentences given",
    InputKind.TOKENS: "with its words given",
}


def summarize_acceptance(results: DevResults, rule: SelectionRule, sentence_count: int) -> dict[str, Any]:
    """Return the count, coverage and precision of the dev trees that `rule` accepts, also by length.

    `sentence_count` is the size of dev, for `results` that do not record it.
    """
    is_accepted = results.trees.find_accepted(results.compute_thresholds(rule), rule.columns)
    is_correct = results.trees.find_correct(rule.columns)

    def summarize_mask(mask: np.ndarray, total: int) -> dict[str, Any]:
        count = int(mask.sum())
        precision = compute_percent(int(is_correct[mask].sum()), count)
        return {"accepted": count, "coverage": compute_percent(count, total), "precision": precision}

    return {
        "min_precision": rule.min_precision,
        **summarize_mask(is_accepted, sum(results.sentence_counts.values()) or sentence_count),
        "by_length": {
            bucket.name: summarize_mask(
                is_accepted & results.trees.find_in_bucket(bucket),
                results.sentence_counts.get(bucket.name, 0),
            )
            for bucket in LENGTH_BUCKETS
        },
    }


def tabulate_acceptance(
    results: DevResults, rule: SelectionRule, sentence_count: int
) -> list[dict[str, Any]]:
    """Return `summarize_acceptance` for a range of minimum precisions, including that of `rule`.

    The list is empty if the model has no results on dev.
    """
    if results.is_empty:
        return []
    return [
        summarize_acceptance(results, SelectionRule(min_precision, rule.columns), sentence_count)
        for min_precision in sorted({*TABLE_PRECISIONS, rule.min_precision})
    ]


def compute_precision_curve(
    calibration: Calibration, columns: Collection[str], sentence_count: int
) -> list[tuple[float, float]]:
    """Return up to 100 points of dev coverage and precision, in percent, as the threshold decreases."""
    results = calibration.get_results(calibration.primary_kind)
    ranked = np.argsort(-results.trees.compute_scores(columns), kind="stable")
    total = sum(results.sentence_counts.values()) or sentence_count
    correct_counts = enumerate(results.trees.find_correct(columns)[ranked].cumsum().tolist(), 1)
    points = [(100 * count / total, 100 * correct_count / count) for count, correct_count in correct_counts]
    return points[:: -(len(points) // _MAX_CURVE_POINTS + 1)][::-1]


def explain_thresholds(calibration: Calibration, rule: SelectionRule) -> list[str]:
    """Return sentences that say what `rule` accepts in each length bucket, and what to do if nothing."""
    if rule.min_precision == 0:
        return [
            "No minimum precision is set: every valid tree that both parsers agree on is accepted, unless "
            "the segmenters differ."
        ]
    results = calibration.get_results(calibration.primary_kind)
    if results.is_empty:
        return [
            "Nothing is accepted: this model was not calibrated on dev. Import the project's own gold "
            "trees with `--split dev`, or fully review some sentences, and train again. "
            "`treebank config selection.min_precision 0` accepts every valid agreed tree."
        ]
    if rule.columns and not results.has_column_errors:
        return [
            "Nothing is accepted: this model's tags were not measured on dev, and selection.columns is "
            f"{','.join(rule.columns)}. Train again, or run `treebank config selection.columns none`."
        ]
    is_accepted = results.trees.find_accepted(results.compute_thresholds(rule), rule.columns)
    is_correct = results.trees.find_correct(rule.columns)
    messages = []
    for bucket in LENGTH_BUCKETS:
        in_bucket = results.trees.find_in_bucket(bucket)
        accepted = is_correct[in_bucket & is_accepted]
        outcome = (
            f"{len(accepted):,} accepted, {100 * accepted.mean():.1f}% correct"
            if len(accepted)
            else "nothing accepted"
        )
        messages.append(
            f"{bucket.name} words, on dev {_INPUT_LABELS[calibration.primary_kind]}: {in_bucket.sum():,} "
            f"agreed, {is_correct[in_bucket].sum():,} of them exactly correct; {outcome}."
        )
    return messages if is_accepted.any() else messages + _list_advice(calibration, rule)


def _list_advice(calibration: Calibration, rule: SelectionRule) -> list[str]:
    """Return the cause of accepting nothing, and each setting or input with which something is accepted."""
    results = calibration.get_results(calibration.primary_kind)
    cause = _find_cause(results, rule)
    if rule.columns and (count := results.count_accepted(SelectionRule(rule.min_precision))[0]):
        cause = (
            f"too many agreed trees have an error in {' or '.join(rule.columns)}. "
            f"Without selection.columns, {format_count(count, 'dev tree')} would be accepted."
        )
    advice = [f"Nothing is accepted at a minimum precision of {rule.min_precision:g}: {cause}"]
    for kind, formats in (
        (InputKind.LINES, "`--format lines`"),
        (InputKind.TOKENS, "`--format tokens` or `--format conllu`"),
    ):
        if count := calibration.get_results(kind).count_accepted(rule)[0]:
            advice.append(
                f"Text {_INPUT_LABELS[kind]} ({formats}) does better: "
                f"{format_count(count, 'dev tree')} would be accepted."
            )
            break
    for min_precision in sorted(TABLE_PRECISIONS, reverse=True):
        count, correct_count = results.count_accepted(SelectionRule(min_precision, rule.columns))
        if count and min_precision < rule.min_precision:
            advice.append(
                f"`treebank config selection.min_precision {min_precision}` would accept "
                f"{format_count(count, 'dev tree')}, with {correct_count:,} exactly correct."
            )
            break
    return advice


def _find_cause(results: DevResults, rule: SelectionRule) -> str:
    min_size = compute_min_sample_size(rule.min_precision)
    if min_size == math.inf:
        return "no dev set can show that every tree is correct."
    tree_count, sentence_count = len(results.trees), sum(results.sentence_counts.values())
    correct_count = int(results.trees.find_correct(rule.columns).sum())
    blocked_count = results.disputed_count + int((results.trees.confidences == 0).sum())
    agreed_count = tree_count + results.disputed_count
    if sentence_count >= min_size and agreed_count < _MIN_AGREEMENT_FRACTION * sentence_count:
        return (
            f"the parsers agree on only {agreed_count:,} of {sentence_count:,} dev sentences. Annotate more "
            "sentences or import a larger seed, or train with a larger preset."
        )
    if 2 * blocked_count > agreed_count:
        return (
            f"{blocked_count:,} of the {agreed_count:,} agreed dev trees have a disputed or uncertain "
            "boundary. A larger seed improves the segmenters."
        )
    if 100 * correct_count >= rule.min_precision * tree_count:
        return (
            f"{format_count(tree_count, 'agreed dev tree')} cannot show that precision. Import more dev "
            "sentences and train again."
        )
    return (
        f"only {correct_count:,} of the {tree_count:,} agreed dev trees are exactly correct. Annotate more "
        "sentences or import a larger seed, or train with a larger preset."
    )

"""Metrics of readings: exact derivation match, and the number of decisions needed to select one."""

import math
from collections.abc import Sequence
from itertools import compress
from statistics import fmean
from typing import Any

from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.discriminants import CandidateReadings
from treebank.hpsg.items import load_item
from treebank.hpsg.ranker import RankedReadings
from treebank.selection.metrics import ParseOutcome
from treebank.selection.statistics import compute_percent


def compute_reading_metrics(outcomes: Sequence[ParseOutcome]) -> dict[str, Any]:
    """Return the ranking accuracy, selection precision and annotation cost of `outcomes`.

    The cost is that of a simulated annotator who answers the first discriminant until one reading
    remains.
    """
    correct_flags = [
        read_derivation(outcome.gold) == read_derivation(outcome.parse.sentence) for outcome in outcomes
    ]
    ambiguous_correct_flags, decision_counts, log_reading_counts, random_accuracies = [], [], [], []
    for outcome, is_correct in zip(outcomes, correct_flags, strict=True):
        ranked, gold = RankedReadings.loads(outcome.parse.parser_output or b""), read_derivation(outcome.gold)
        if len(ranked.readings) > 1:
            ambiguous_correct_flags.append(is_correct)
            random_accuracies.append((gold in ranked.readings) / len(ranked.readings))
            if gold in ranked.readings:
                candidates = CandidateReadings(DependencyConverter(load_item(outcome.gold)), ranked)
                decision_counts.append(len(candidates.simulate_decisions(ranked.readings.index(gold))))
                log_reading_counts.append(math.log2(len(ranked.readings)))

    def compute_precision(mask: list[bool]) -> float | None:
        return compute_percent(sum(compress(correct_flags, mask)), sum(mask))

    return {
        "ambiguous": len(ambiguous_correct_flags),
        "ranked_first": compute_percent(sum(ambiguous_correct_flags), len(ambiguous_correct_flags)),
        "by_chance": compute_percent(sum(random_accuracies), len(random_accuracies)),
        "among_those_kept": compute_percent(len(decision_counts), len(ambiguous_correct_flags)),
        "precision": {
            "agreement": compute_precision([outcome.selection.is_valid_agreement for outcome in outcomes]),
            "selection": compute_precision([outcome.selection.accepted for outcome in outcomes]),
        },
        "answers": fmean(decision_counts) if decision_counts else None,
        "log2_readings": fmean(log_reading_counts) if log_reading_counts else None,
    }

"""Metrics of the parsers and of the selection against gold trees. Percentages range from 0 to 100."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from treebank.selection.alignment import AlignedParse
from treebank.selection.length_buckets import LENGTH_BUCKETS, get_length_bucket
from treebank.selection.rule import build_error_mask, find_errors
from treebank.selection.selector import SelectionResult
from treebank.selection.statistics import compute_percent, compute_wilson_interval
from treebank.trees.analysis import Analysis, Parse
from treebank.trees.sentence import Sentence

PAPER_COVERAGE_PERCENT = 31.2
_COVERAGE_PERCENTAGES = (10, 20, PAPER_COVERAGE_PERCENT, 40, 50, 60, 70, 80, 90)


@dataclass(frozen=True)
class ParseOutcome:
    """A parse of a gold sentence, with its selection result."""

    gold: Sentence
    parse: Parse
    selection: SelectionResult
    columns: tuple[str, ...] = ()  # the tag columns that must be correct too

    @property
    def is_correct(self) -> bool:
        """Whether the ensemble tree matches the gold tree exactly."""
        return not find_errors(self.gold, self.parse.sentence) & build_error_mask(self.columns)


def is_exact_match(gold: Sentence, analysis: Analysis | Sentence) -> bool:
    """Return whether every word, including punctuation, has the gold HEAD and the full gold DEPREL."""
    return analysis.heads == gold.heads and analysis.deprels == gold.deprels


def compute_attachment_scores(
    gold: Sequence[Sentence], analyses: Sequence[Analysis | Sentence]
) -> dict[str, float | None]:
    """Return LAS, UAS, label accuracy and exact match.

    LAS and label accuracy ignore relation subtypes, as the UD scorer does. Exact match does not.
    """
    matches = [
        (word.head == head, word.deprel.partition(":")[0] == deprel.partition(":")[0])
        for sentence, analysis in zip(gold, analyses, strict=True)
        for word, head, deprel in zip(sentence.words, analysis.heads, analysis.deprels, strict=True)
    ]
    return {
        "las": compute_percent(sum(head and label for head, label in matches), len(matches)),
        "uas": compute_percent(sum(head for head, _ in matches), len(matches)),
        "label": compute_percent(sum(label for _, label in matches), len(matches)),
        "exact": compute_percent(sum(map(is_exact_match, gold, analyses)), len(gold)),
    }


def tabulate_outcomes(outcomes: Sequence[ParseOutcome]) -> dict[str, Any]:
    """Return the metrics for all sentences, and under `by_length` for each non-empty length bucket."""
    by_bucket = {
        bucket: [outcome for outcome in outcomes if get_length_bucket(len(outcome.gold.words)) == bucket]
        for bucket in LENGTH_BUCKETS
    }
    by_length = {
        bucket.name: _compute_metrics(bucket_outcomes)
        for bucket, bucket_outcomes in by_bucket.items()
        if bucket_outcomes
    }
    return {**_compute_metrics(outcomes), "by_length": by_length}


def tabulate_raw_text_acceptance(
    aligned: Sequence[AlignedParse],
    classify_parse: Callable[[Parse], SelectionResult],
    columns: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Return the selection metrics over the sentences that were found in raw text.

    A tree is correct only if its sentence and word boundaries and its tag `columns` are too.
    `accepted_missegmented` counts the accepted trees whose boundaries are not.
    """
    results = [item.parse and classify_parse(item.parse) for item in aligned]
    is_accepted = [bool(result and result.accepted) for result in results]
    is_agreed = [bool(result and result.is_valid_agreement) for result in results]
    correctness = [not find_errors(item.gold, item.sentence) & build_error_mask(columns) for item in aligned]
    buckets = [get_length_bucket(len(item.sentence.words)) for item in aligned]
    masks = {
        bucket.name: [other == bucket for other in buckets] for bucket in LENGTH_BUCKETS if bucket in buckets
    }
    return {
        "sentences": len(aligned),
        "selection": _compute_selection_metrics(correctness, is_accepted),
        "agreement": _compute_selection_metrics(correctness, is_agreed),
        "by_length": {
            name: _compute_selection_metrics(
                list(compress(correctness, mask)), list(compress(is_accepted, mask))
            )
            for name, mask in masks.items()
        },
        "accepted_missegmented": sum(item.gold is None for item in compress(aligned, is_accepted)),
    }


def _compute_metrics(outcomes: Sequence[ParseOutcome]) -> dict[str, Any]:
    gold = [outcome.gold for outcome in outcomes]
    by_parser = {
        name: [outcome.parse.analyses[name] for outcome in outcomes] for name in outcomes[0].parse.analyses
    }
    correctness = [outcome.is_correct for outcome in outcomes]
    accepted = [outcome for outcome in outcomes if outcome.selection.accepted]
    ranked = [
        (outcome.selection.confidence, outcome.is_correct)
        for outcome in outcomes
        if outcome.selection.is_valid_agreement
    ]
    return {
        "sentences": len(gold),
        "words": sum(len(sentence.words) for sentence in gold),
        "parsers": {name: compute_attachment_scores(gold, analyses) for name, analyses in by_parser.items()},
        "ensemble": compute_attachment_scores(gold, [outcome.parse.ensemble for outcome in outcomes]),
        "selection": _compute_selection_metrics(
            correctness, [outcome.selection.accepted for outcome in outcomes]
        ),
        "agreement": _compute_selection_metrics(
            correctness, [outcome.selection.is_valid_agreement for outcome in outcomes]
        ),
        "tags": _compute_tag_accuracy(outcomes),
        "tags_in_accepted": _compute_tag_accuracy(accepted),
        "curve": _compute_curve(ranked, len(gold), len(accepted)),
        "baselines": {
            name: _compute_baselines(gold, analyses, len(accepted))
            for name, analyses in by_parser.items()
            if analyses[0].margin is not None
        },
    }


def _compute_selection_metrics(correctness: Sequence[bool], is_selected: Sequence[bool]) -> dict[str, Any]:
    selected = list(compress(correctness, is_selected))
    selected_correct, total_correct = sum(selected), sum(correctness)
    fractions = {
        "coverage": (len(selected), len(correctness)),
        "precision": (selected_correct, len(selected)),
        "recall": (selected_correct, total_correct),
    }
    return {
        **{name: compute_percent(*counts) for name, counts in fractions.items()},
        "intervals": {name: compute_wilson_interval(*counts) for name, counts in fractions.items()},
        "confusion": {
            "accepted_right": selected_correct,
            "accepted_wrong": len(selected) - selected_correct,
            "queued_right": total_correct - selected_correct,
            "queued_wrong": len(correctness) - len(selected) - (total_correct - selected_correct),
        },
    }


def _compute_tag_accuracy(outcomes: Sequence[ParseOutcome]) -> dict[str, float | None]:
    """Return the accuracy of each tag column, or None for a column that is blank in the gold data."""
    pairs = [
        pair
        for outcome in outcomes
        for pair in zip(outcome.gold.words, outcome.parse.sentence.words, strict=True)
    ]
    return {
        column: compute_percent(
            sum(getattr(gold, column) == getattr(predicted, column) for gold, predicted in pairs), len(pairs)
        )
        if any(getattr(gold, column) != "_" for gold, _ in pairs)
        else None
        for column in ("upos", "xpos", "feats", "lemma")
    }


def _compute_baselines(
    gold: Sequence[Sentence], analyses: Sequence[Analysis], accepted_count: int
) -> dict[str, Any]:
    """Return the curves of single-parser selection, by margin over the second-best tree and by tree
    entropy.
    """
    correctness = list(map(is_exact_match, gold, analyses))
    margins = [analysis.margin or 0.0 for analysis in analyses]
    negative_entropies = [-(analysis.entropy or 0.0) for analysis in analyses]
    return {
        name: _compute_curve(list(zip(scores, correctness, strict=True)), len(gold), accepted_count)
        for name, scores in (("ratio", margins), ("entropy", negative_entropies))
    }


def _compute_curve(scored: list[tuple[float, bool]], total: int, accepted_count: int) -> dict[str, Any]:
    """Return the precision of the top-scored trees at fixed coverages and at that of `accepted_count`."""
    ranked = sorted(scored, key=lambda item: -item[0])

    def compute_point(coverage: float, count: int) -> dict[str, float | None]:
        precision = compute_percent(sum(is_correct for _, is_correct in ranked[:count]), count)
        return {"coverage": coverage, "precision": precision, "threshold": abs(ranked[count - 1][0])}

    counts = {coverage: round(total * coverage / 100) for coverage in _COVERAGE_PERCENTAGES}
    return {
        "points": [
            compute_point(coverage, count) for coverage, count in counts.items() if 0 < count <= len(ranked)
        ],
        "at_equal_coverage": compute_point(100 * accepted_count / total, accepted_count)
        if accepted_count
        else None,
    }

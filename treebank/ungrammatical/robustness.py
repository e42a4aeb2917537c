"""Compare the unlabeled trees of a sentence and of its correction (Hashemi)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from treebank.enums import MAX_ERROR_BUCKET
from treebank.selection.statistics import compute_percent
from treebank.ungrammatical.alignment import Alignment, ErrorType


class ArcCounts(NamedTuple):
    """The arc counts of one sentence pair. Arcs to or from an unaligned word are not counted."""

    shared: int
    of_source: int
    of_corrected: int


def count_arcs(
    source_heads: Sequence[int], corrected_heads: Sequence[int], alignment: Alignment
) -> ArcCounts:
    """Count the arcs between aligned words in each tree, and those that both trees have."""
    corrected_ids = {0: 0, **alignment.pairs}
    aligned_ids = set(corrected_ids.values())
    source_arcs = {
        (corrected_ids[word], corrected_ids[head])
        for word, head in enumerate(source_heads, 1)
        if {word, head} <= corrected_ids.keys()
    }
    corrected_arcs = {arc for arc in enumerate(corrected_heads, 1) if aligned_ids.issuperset(arc)}
    return ArcCounts(len(source_arcs & corrected_arcs), len(source_arcs), len(corrected_arcs))


def scores(counts: Sequence[ArcCounts]) -> dict[str, Any]:
    """Return micro-averaged robustness precision, recall and F1 in percent."""
    shared_count = sum(arcs.shared for arcs in counts)
    source_count = sum(arcs.of_source for arcs in counts)
    corrected_count = sum(arcs.of_corrected for arcs in counts)
    return {
        "sentences": len(counts),
        "precision": compute_percent(shared_count, source_count),
        "recall": compute_percent(shared_count, corrected_count),
        "f1": compute_percent(2 * shared_count, source_count + corrected_count),
    }


def tabulate_robustness(sentences: Iterable[tuple[Alignment, ArcCounts]]) -> dict[str, Any]:
    """Return the robustness scores overall, by error count and by error type.

    The overall scores cover the sentences with errors, or all sentences if none has any. A sentence
    counts for a type only if all its errors have that type.
    """
    all_counts, edited_counts = [], []
    by_error_count: defaultdict[int, list[ArcCounts]] = defaultdict(list)
    by_type: dict[ErrorType, list[ArcCounts]] = {error: [] for error in ErrorType}
    for (_, errors), arcs in sentences:
        all_counts.append(arcs)
        if errors:
            edited_counts.append(arcs)
            by_error_count[min(errors.total(), MAX_ERROR_BUCKET)].append(arcs)
        if len(errors) == 1:
            by_type[next(iter(errors))].append(arcs)
    return {
        **scores(edited_counts or all_counts),
        "with_unedited": scores(all_counts),
        "by_errors": {
            error_count: scores(by_error_count[error_count]) for error_count in sorted(by_error_count)
        },
        "by_type": {error: scores(counts) for error, counts in by_type.items()},
    }

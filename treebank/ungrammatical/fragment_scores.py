"""Score predicted fragments against gold ones. A sentence's root does not count as a cut."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from treebank.selection.statistics import compute_percent
from treebank.ungrammatical.fragments import Fragments


def fragment_scores(found: Sequence[Fragments], gold: Sequence[Fragments]) -> dict[str, Any]:
    """Return UAS, cut-arc and set-to-set scores in percent, and the mean fragment count and size.

    `found` holds the predicted fragments of the sentences in `gold`, in the same order.
    """
    pairs = list(zip(found, gold, strict=True))
    word_count = sum(len(expected.tree.words) for expected in gold)
    correct_head_count = sum(
        head == gold_head
        for predicted, expected in pairs
        for head, gold_head in zip(predicted.heads, expected.heads, strict=True)
    )
    correct_cut_count = sum(len(predicted.cut & expected.cut) for predicted, expected in pairs)
    predicted_cut_count = sum(len(predicted.cut) for predicted in found)
    gold_cut_count = sum(len(expected.cut) for expected in gold)
    set_scores = [compute_set_to_set_scores(*pair) for pair in pairs]
    return {
        "uas": compute_percent(correct_head_count, word_count),
        "cut": {
            "precision": compute_percent(correct_cut_count, predicted_cut_count),
            "recall": compute_percent(correct_cut_count, gold_cut_count),
            "f1": compute_percent(2 * correct_cut_count, predicted_cut_count + gold_cut_count),
        },
        "set_to_set": {
            key: 100 * fmean(scores[index] for scores in set_scores)
            for index, key in enumerate(("precision", "recall", "f1"))
        },
        "fragments": 1 + predicted_cut_count / len(found),
        "size": fmean(len(predicted.tree.words) / (1 + len(predicted.cut)) for predicted in found),
    }


def compute_set_to_set_scores(predicted: Fragments, gold: Fragments) -> tuple[float, float, float]:
    """Return arc precision, recall and F1, matching each fragment to the gold one with most shared arcs."""
    predicted_heads, gold_heads = predicted.heads, gold.heads
    gold_group_indexes = {word: index for index, group in enumerate(gold.groups) for word in group}
    shared_count = sum(
        max(
            Counter(
                gold_group_indexes[word]
                for word in group
                if 0 < predicted_heads[word - 1] == gold_heads[word - 1]
            ).values(),
            default=0,
        )
        for group in predicted.groups
    )
    predicted_count, gold_count = (sum(map(bool, heads)) for heads in (predicted_heads, gold_heads))
    if not predicted_count and not gold_count:
        return 1, 1, 1
    return (
        shared_count / (predicted_count or 1),
        shared_count / (gold_count or 1),
        2 * shared_count / (predicted_count + gold_count),
    )

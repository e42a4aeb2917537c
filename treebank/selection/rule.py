"""The project's acceptance rule, and the confidence of a tree that the rule is applied to."""

import math
from collections.abc import Collection
from typing import NamedTuple

from treebank.enums import SELECTION_COLUMNS
from treebank.trees.sentence import Sentence

TREE_ERROR = 1  # the bit of an error mask for a wrong boundary, word, HEAD or DEPREL


class SelectionRule(NamedTuple):
    """The percentage of accepted trees that must be exactly correct, and the tag columns that count."""

    min_precision: float  # 0 disables the thresholds
    columns: tuple[str, ...] = ()  # in the order of `SELECTION_COLUMNS`


class Confidence(NamedTuple):
    """The calibrated probabilities of one tree. They do not depend on the rule, so they can be stored."""

    tree: float  # that its boundaries, words and arcs are all correct
    # For each of `SELECTION_COLUMNS`: that it is correct in every word, if the tree is. Empty means 1.
    columns: tuple[float, ...] = ()
    has_uncertain_segmentation: bool = False

    def compute_score(self, columns: Collection[str]) -> float:
        """Return the value that is compared with a threshold if the rule covers `columns`.

        It is 0 for an uncertain segmentation, which only a minimum precision of 0 accepts.
        """
        if self.has_uncertain_segmentation:
            return 0.0
        factors = (
            value for name, value in zip(SELECTION_COLUMNS, self.columns, strict=False) if name in columns
        )
        return math.prod(factors, start=self.tree)


def build_error_mask(columns: Collection[str], includes_tree: bool = True) -> int:
    """Return the bit mask of the tag `columns`, with `TREE_ERROR` if `includes_tree`. Masks are stored."""
    return includes_tree * TREE_ERROR + sum(2 << SELECTION_COLUMNS.index(column) for column in columns)


def list_wrong_columns(gold: Sentence, tree: Sentence) -> list[str]:
    """Return those of `SELECTION_COLUMNS` in which `tree` differs from `gold`. Both have the same words."""
    return [
        column
        for column in SELECTION_COLUMNS
        if any(
            getattr(gold_word, column) != getattr(word, column)
            for gold_word, word in zip(gold.words, tree.words, strict=True)
        )
    ]


def find_errors(gold: Sentence | None, tree: Sentence) -> int:
    """Return the error mask of `tree`. `gold` is None if the boundaries or the words of `tree` are wrong."""
    if gold is None:
        return TREE_ERROR
    is_wrong = (gold.heads, gold.deprels) != (tree.heads, tree.deprels)
    return build_error_mask(list_wrong_columns(gold, tree), includes_tree=is_wrong)

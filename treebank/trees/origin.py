"""Detect from a sentence's comments whether its tree is parser output."""

from treebank.enums import SIMULATED, UNREVIEWED, State
from treebank.trees.sentence import Sentence

_MACHINE_TIERS = (State.AGREED, UNREVIEWED, SIMULATED)


def is_machine_tree(sentence: Sentence) -> bool:
    """Return whether an export, a release, `simulate` or `parse` marked the tree as a parser's."""
    if tier := sentence.get_comment("tier"):
        return tier in _MACHINE_TIERS
    return sentence.get_comment("parsers_agree") is not None

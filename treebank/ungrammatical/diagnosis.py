"""A fragmenter's result for one sentence: fragments, likely errors and fluency."""

from typing import NamedTuple

import numpy as np

from treebank.trees.decoding import Matrix
from treebank.trees.sentence import Sentence
from treebank.trees.spacing import join_items
from treebank.ungrammatical.alignment import ErrorPositions
from treebank.ungrammatical.features import ErrorProbabilities
from treebank.ungrammatical.fluency import FluencyPrediction
from treebank.ungrammatical.fragments import Fragments


class CutPrediction(NamedTuple):
    """A tree with the probabilities from which its cuts are selected."""

    tree: Sentence
    risks: Matrix  # [word], the probability that the word's arc should be cut
    doubts: Matrix  # [word], 1 minus the ensemble's confidence in the word's arc
    suspicion: ErrorProbabilities | None  # None without an error detector

    def cut_tree(self, threshold: float) -> Fragments:
        """Return the tree with each non-root arc cut whose risk is at least `threshold`."""
        is_cut = (self.risks >= threshold) & (np.array(self.tree.heads) > 0)
        return Fragments(self.tree, frozenset((np.flatnonzero(is_cut) + 1).tolist()))


class Diagnosis(NamedTuple):
    """The predicted fragments, errors and fluency of a sentence."""

    guess: CutPrediction
    fragments: Fragments
    fluency: FluencyPrediction

    @property
    def errors(self) -> ErrorPositions:
        """The errors with a probability over 0.5 or, without a detector, the cut one-word fragments."""
        if self.guess.suspicion:
            return ErrorPositions(
                *(
                    frozenset(np.flatnonzero(probabilities > 0.5).tolist())
                    for probabilities in self.guess.suspicion
                )
            )
        isolated_words = frozenset(group[0] for group in self.fragments.groups if len(group) == 1)
        return ErrorPositions(isolated_words & self.fragments.cut, frozenset())

    def build_annotated_tree(self) -> Sentence:
        """Return the partial tree with fluency comments, and `LikelyError` in MISC."""
        tree, (wrong, gaps) = self.fragments.build_partial_tree(), self.errors
        tree.set_comment("fluency", f"{self.fluency.score:g}")
        tree.set_comment("fluency_class", self.fluency.kind)
        for word_id, word in enumerate(tree.words, 1):
            error_flags = {
                "MissingBefore": word_id == 1 and 0 in gaps,
                "Wrong": word_id in wrong,
                "MissingAfter": word_id in gaps,
            }
            if error_names := ",".join(
                error_name for error_name, is_present in error_flags.items() if is_present
            ):
                word.misc = join_items([f"LikelyError={error_names}", word.misc])
        return tree

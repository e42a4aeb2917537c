"""Trees with cut arcs, and two methods that derive gold cuts from a correction (Hashemi)."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from treebank.trees.analysis import ROOT_RELATION
from treebank.trees.sentence import BLANK, UNSPECIFIED, Sentence
from treebank.trees.spacing import join_items
from treebank.ungrammatical.alignment import ErrorPositions, align, error_sites


class Fragments(NamedTuple):
    """A dependency tree with some arcs cut."""

    tree: Sentence  # with all arcs, including the cut ones
    cut: frozenset[int]  # ids of the words whose arcs are cut

    @property
    def heads(self) -> list[int]:
        """The head of each word, with 0 for the root of each fragment."""
        return [0 if word in self.cut else head for word, head in enumerate(self.tree.heads, 1)]

    @property
    def groups(self) -> list[list[int]]:
        """The word ids of each fragment. Fragments are ordered by their first word."""
        heads, fragment_roots = self.heads, dict[int, int]()
        for word in self.tree.list_breadth_first()[1:]:
            fragment_roots[word] = fragment_roots[heads[word - 1]] if heads[word - 1] else word
        groups = defaultdict(list)
        for word in sorted(fragment_roots):
            groups[fragment_roots[word]].append(word)
        return list(groups.values())

    def build_partial_tree(self) -> Sentence:
        """Return the tree with blank HEAD and DEPREL for cut words, and `Fragment=N` in MISC."""
        partial = self.tree.with_tree(self.tree.heads, self.tree.deprels)
        for fragment_number, group in enumerate(self.groups, 1):
            for word_id in group:
                word = partial.words[word_id - 1]
                other_attributes = (
                    attribute for attribute in word.misc.split("|") if not attribute.startswith("Fragment=")
                )
                word.misc = join_items([f"Fragment={fragment_number}", *other_attributes])
                if word_id in self.cut:
                    word.head, word.deprel, word.deps = None, BLANK, BLANK
        return partial


def find_cutting_positions(word: int, head: int) -> ErrorPositions:
    """Return the error positions that cut the arc: at either end, or next to an end and under the arc."""
    first, last = sorted((word, head))
    return ErrorPositions(frozenset({first, first + 1, last - 1, last}), frozenset({first, last - 1}))


def _cut_at_errors(tree: Sentence, errors: ErrorPositions) -> Fragments:
    cut = (
        word
        for word, head in enumerate(tree.heads, 1)
        if head
        and any(
            cutting & actual
            for cutting, actual in zip(find_cutting_positions(word, head), errors, strict=True)
        )
    )
    return Fragments(tree, frozenset(cut))


def reference(parsed: Sentence, corrected: Sentence) -> Fragments:
    """Return the Reference fragments: the tree `parsed`, cut at its errors. `corrected` needs no tree."""
    return _cut_at_errors(parsed, error_sites(parsed.forms, corrected.forms))


def pseudo_gold(source: Sentence, parsed_correction: Sentence) -> Fragments:
    """Return the PGold fragments: the correction's tree, projected onto `source` and cut at its errors.

    `source` needs no tree.
    """
    pairs = align(source.forms, parsed_correction.forms).pairs
    source_ids = {0: 0, **{corrected_id: source_id for source_id, corrected_id in pairs.items()}}
    corrected_heads = parsed_correction.heads
    words, reattached_words, root = [], set(), 0
    for word_id, word in enumerate(source.words, 1):
        if word_id not in pairs:  # attach to a neighbor, which keeps the arc projective
            head, deprel = word_id - 1 or min(pairs), UNSPECIFIED
        else:
            corrected_word = parsed_correction.words[pairs[word_id] - 1]
            word, ancestor = (
                replace(corrected_word, form=word.form, deps=BLANK, misc=word.misc),
                corrected_word.head or 0,
            )
            while ancestor not in source_ids:
                ancestor = corrected_heads[ancestor - 1]
                reattached_words.add(word_id)
            head, deprel = source_ids[ancestor] or root, corrected_word.deprel
            if not head:  # if the root word is missing, its first dependent becomes the root
                root, deprel = word_id, ROOT_RELATION if word_id in reattached_words else deprel
        words.append(replace(word, head=head, deprel=deprel))
    tree = replace(source, words=words, empty_nodes={})
    return Fragments(tree, reference(tree, parsed_correction).cut | (reattached_words - {root}))

"""Convert a derivation to a dependency tree.

The head word of each daughter depends on that of the head daughter.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from treebank.hpsg.derivations import DERIVATION_COMMENT, Node, format_derivation
from treebank.hpsg.items import Item
from treebank.trees.analysis import ROOT_RELATION, Arc
from treebank.trees.sentence import BLANK, Sentence
from treebank.trees.spacing import join_items

_MULTIWORD_ENTRY_RELATION = "mwe"


class DependencyConverter:
    """Converts the readings of one item. Results are cached per node, since readings share most nodes."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self.find_head_entry = cache(self._compute_head_entry)
        self._list_subtree_arcs = cache(self._compute_subtree_arcs)
        self._find_rule = cache(item.table.find_rule)
        self._refine_relation = cache(item.table.refine_relation)

    def get_word_id(self, node: Node) -> int:
        """Return the 1-based id of the first word that `node` spans."""
        return self.get_word_id_at(node.start)

    def get_word_id_at(self, vertex: int) -> int:
        """Return the 1-based id of the word that starts at the chart vertex `vertex`."""
        return bisect_left(self.item.word_vertices, vertex) + 1

    def get_span_text(self, node: Node) -> str:
        """Return the forms that `node` spans, joined by spaces."""
        return " ".join(self.item.words.forms[self.get_word_id(node) - 1 : self.get_word_id_at(node.end) - 1])

    def _list_entry_names(self, entry: Node) -> tuple[str, ...]:
        """Return the name of `entry`, followed by its lexical type if that is known."""
        return entry.label, *filter(None, [self.item.types.get(entry.label)])

    def _compute_head_entry(self, node: Node) -> Node:
        """Return the lexical entry that heads `node`."""
        if len(node.daughters) > 1:
            rule = self._find_rule(node.label, len(node.daughters))
            assert rule, "read_profile() rejects branching rules that the table lacks"
            return self.find_head_entry(node.daughters[rule.head])
        return self.find_head_entry(node.daughters[0]) if node.daughters else node

    def list_local_arcs(self, node: Node) -> list[Arc]:
        """Return the arcs that `node` itself introduces, without those inside its daughters."""
        head_entry = self.find_head_entry(node)
        head_id = self.get_word_id(head_entry)
        if not node.daughters:
            return [
                Arc(word_id, head_id, _MULTIWORD_ENTRY_RELATION)
                for word_id in range(head_id + 1, self.get_word_id_at(node.end))
            ]
        rule = self._find_rule(node.label, len(node.daughters)) if len(node.daughters) > 1 else None
        return [
            Arc(
                self.get_word_id(entry),
                head_id,
                self._refine_relation(
                    relation, self._list_entry_names(head_entry), self._list_entry_names(entry)
                ),
            )
            for entry, relation in zip(
                map(self.find_head_entry, node.daughters), rule.relations if rule else (), strict=False
            )
            if relation != BLANK
        ]

    def _compute_subtree_arcs(self, node: Node) -> tuple[Arc, ...]:
        return (
            *self.list_local_arcs(node),
            *(arc for daughter in node.daughters for arc in self._list_subtree_arcs(daughter)),
        )

    def list_tree_arcs(self, reading: Node) -> list[Arc]:
        """Return one arc per word for `reading`, in word order."""
        return sorted(
            [
                Arc(self.get_word_id(self.find_head_entry(reading)), 0, ROOT_RELATION),
                *self._list_subtree_arcs(reading),
            ]
        )

    def build_sentence(self, reading: Node, comments: Sequence[str] = ()) -> Sentence:
        """Return the item's words annotated with `reading`, which is also stored in a comment."""
        _, heads, deprels = zip(*self.list_tree_arcs(reading), strict=True)
        sentence = replace(self.item.words, comments=list(comments)).with_tree(heads, deprels)
        for entry, tag in list_tagged_entries(reading):
            word = sentence.words[self.get_word_id(entry) - 1]
            if tag:  # a grammar with tags takes morphologically analyzed input, so its terminals are lemmas
                word.xpos, word.lemma = tag, " ".join(entry.form.split()) or BLANK
            word.upos = self.item.table.find_upos((*self._list_entry_names(entry), word.xpos))
            attributes = zip(("Entry", "Type"), self._list_entry_names(entry), strict=False)
            word.misc = join_items(
                [*(f"{key}={name.replace('|', '_')}" for key, name in attributes), word.misc]
            )
        sentence.set_comment(DERIVATION_COMMENT, format_derivation(reading))
        return sentence


def list_tagged_entries(node: Node) -> list[tuple[Node, str]]:
    """Return each lexical entry under `node` with its tag, or with "" if it has none.

    The tag is the lowest unary rule above the entry whose name is alphanumeric.
    """
    *rules, bottom = node.chain()
    if bottom.daughters:
        return [
            tagged_entry for daughter in bottom.daughters for tagged_entry in list_tagged_entries(daughter)
        ]
    tags = (rule.label for rule in reversed(rules) if rule.label.isalnum() and not rule.is_root)
    return [(bottom, next(tags, ""))]

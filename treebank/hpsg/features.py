"""Extract the ranker's features, after Toutanova et al. (2005), with heads and dependencies added.

Each feature belongs to one node and depends only on its subtree, so a forest can be unpacked best
first.
"""

import re
from collections.abc import Iterator
from functools import cache

from treebank.hpsg.conversion import DependencyConverter, list_tagged_entries
from treebank.hpsg.derivations import Node

_Choice = tuple[str, str, str]  # kind, context and outcome

CHOICE_KINDS = (
    "entry", "class", "rule", "rule under", "over rule", "over class", "over entry",
    "dependent", "dependent word", "attachment",
)  # fmt: skip
_PATH_FEATURE_VALUE = 0.4  # below 1 because local trees and paths to them are numerous and sparse
_MAX_ANCESTOR_COUNT = 2


class FeatureExtractor:
    """Extracts features from the readings of one item."""

    def __init__(self, converter: DependencyConverter) -> None:
        self._converter = converter
        self._find_head_entry = converter.find_head_entry
        self._list_paths = cache(self._compute_paths)
        self._get_class = cache(self._compute_class)

    def extract_node_features(self, node: Node) -> Iterator[tuple[str, float]]:
        """Yield the name and value of each feature of `node`."""
        yield from ((name, 1) for name in self._extract_indicator_features(node))
        yield from ((f"path {path}", _PATH_FEATURE_VALUE) for _, path in self._list_paths(node))

    def _extract_indicator_features(self, node: Node) -> Iterator[str]:
        if not node.daughters:
            yield from (f"entry {node.label}", f"class {self._get_class(node)}")
            return
        label, head, entries = (
            node.label,
            self._find_head_entry(node),
            list(map(self._find_head_entry, node.daughters)),
        )
        yield f"rule {label}"
        yield f"classes {label} {' '.join(map(self._get_class, entries))}"
        yield from (f"head {label} {head.label}", f"lemma {label} {head.form}")
        if len(entries) == 1:  # the attachment height of a unary rule is a common ambiguity
            bottom = node.chain()[-1]
            yield f"width {label} {min(node.end - node.start, 3)}"
            yield f"above {label} {bottom.label if bottom.daughters else ''}"
            yield f"edges {label} {node.start == head.start} {node.end == head.end}"
            return
        for index, entry in enumerate(entries):
            yield from (
                f"daughter {label} {index} {entry.label}",
                f"its-class {label} {index} {self._get_class(entry)}",
            )
        for relation, dependent in self._iter_dependents(node):
            yield f"arc {relation} {self._get_class(head)} {self._get_class(dependent)}"
            yield f"arc-from {relation} {head.form} {self._get_class(dependent)}"
            yield f"arc-to {relation} {self._get_class(head)} {dependent.form}"

    def extract_reading_features(self, reading: Node) -> Iterator[str]:
        """Yield the non-local features: the top unary chain, n-grams, and rules in questions."""
        top_labels, tagged_words = [node.label for node in reading.chain()], list_tagged_entries(reading)
        yield from (
            f"top {' '.join(top_labels[:length])}" for length in range(1, min(len(top_labels), 3) + 1)
        )
        classes = ["^", *(self._get_class(entry) for entry, _ in tagged_words), "$"]
        tags = ["^", *(tag[:2] for _, tag in tagged_words), "$"]
        yield f"ends {top_labels[0]} {classes[1]} {classes[-2]}"
        is_question = any(entry.form == "?" for entry, _ in tagged_words)
        yield from (f"question {node.label} {is_question}" for node in reading.walk() if node.daughters)
        for index, (entry, tag) in enumerate(tagged_words, 1):
            yield f"bigram {classes[index - 1]} {classes[index]}"
            yield f"trigram {' '.join(classes[index - 1 : index + 2])}"
            yield f"tags {' '.join(tags[index - 1 : index + 2])}"
            yield from (
                f"after {classes[index - 1]} {entry.label}",
                f"before {entry.label} {classes[index + 1]}",
            )
            yield from (f"tag {entry.form} {tag}", f"root {top_labels[0]} {entry.form}")

    def list_choices(self, node: Node) -> Iterator[_Choice]:
        """Yield the generative choices at `node`.

        Their probabilities are estimated from gold derivations alone, without competing readings.
        """
        if not node.daughters:
            yield "entry", node.form, node.label
            yield "class", "", self._get_class(node)
            return
        yield "rule", node.label, self._format_daughters(node)
        head = self._find_head_entry(node)
        for daughter in node.daughters:
            if self._find_head_entry(daughter) == head:
                yield "over class", f"{self._get_symbol(daughter)} {self._get_class(head)}", node.label
                yield "over entry", f"{self._get_symbol(daughter)} {head.label}", node.label
                yield "over rule", self._get_symbol(daughter), node.label
            else:
                yield (
                    "dependent",
                    f"{self._get_symbol(daughter)} {self._get_class(self._find_head_entry(daughter))}",
                    node.label,
                )
                yield "dependent word", self._find_head_entry(daughter).form, node.label
            if daughter.daughters:
                yield "rule under", f"{node.label} {daughter.label}", self._format_daughters(daughter)
        for relation, dependent in self._iter_dependents(node):
            yield (
                "attachment",
                self._get_class(dependent),
                f"{relation} {self._get_class(self._find_head_entry(node))}",
            )

    def _iter_dependents(self, node: Node) -> Iterator[tuple[str, Node]]:
        entries = {
            self._converter.get_word_id(entry): entry for entry in map(self._find_head_entry, node.daughters)
        }
        for word, head, relation in self._converter.list_local_arcs(node):
            yield relation + "<>"[word > head], entries[word]

    def _compute_paths(self, node: Node) -> list[tuple[int, str]]:
        """Return the local trees at and below `node`, as (ancestor count, path from `node`)."""
        if not node.daughters:
            return []
        daughter_paths = (
            depth_and_path for daughter in node.daughters for depth_and_path in self._list_paths(daughter)
        )
        return [
            (0, f"{node.label} > {self._format_daughters(node)}"),
            *(
                (depth + 1, f"{node.label} {path}")
                for depth, path in daughter_paths
                if depth < _MAX_ANCESTOR_COUNT
            ),
        ]

    def _format_daughters(self, node: Node) -> str:
        return " ".join(map(self._get_symbol, node.daughters))

    def _get_symbol(self, node: Node) -> str:
        return node.label if node.daughters else self._get_class(node)

    def _compute_class(self, entry: Node) -> str:
        """Return the lexical type of `entry`, or approximate it by the name without lemma and number."""
        lemma, _, suffix = entry.label.partition("_")
        return self._converter.item.types.get(entry.label) or re.sub(r"\d+$", "", suffix) or lemma

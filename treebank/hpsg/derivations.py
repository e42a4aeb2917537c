"""Derivation trees as values: two are equal if their rules, entries and spans are."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from delphin import derivation as udf

from treebank.trees.sentence import Sentence

DERIVATION_COMMENT = "derivation"  # key of the CoNLL-U comment that stores a tree's derivation


class Node(NamedTuple):
    """A derivation node. Two nodes are equal if their rules, entries and spans are."""

    label: str  # of a root condition, a rule or a lexical entry
    start: int  # chart vertex
    end: int
    daughters: tuple["Node", ...] = ()  # empty for a lexical entry
    form: str = ""  # the terminal of a lexical entry
    is_root: bool = False

    def walk(self) -> Iterator["Node"]:
        """Yield this node and its descendants in preorder."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.daughters)

    def chain(self) -> list["Node"]:
        """Return the unary chain: this node and its descendants with the same span, top down."""
        nodes = [self]
        while len(nodes[-1].daughters) == 1:
            nodes += nodes[-1].daughters
        return nodes


def convert_udf_node(udf_node: Any) -> Node:
    """Convert PyDelphin's `UDFNode` to a `Node`. Raise `ValueError` if it is not a valid derivation."""
    udf_daughters = udf_node.daughters
    if len(udf_daughters) == 1 and isinstance(udf_daughters[0], udf.UDFTerminal) and not udf_node.is_root():
        return Node(
            udf_node.entity, udf_node.start, udf_node.end, form=unescape_terminal(udf_daughters[0].form)
        )
    if not udf_daughters or any(isinstance(daughter, udf.UDFTerminal) for daughter in udf_daughters):
        raise ValueError(f"{udf_node.entity} needs either daughters or one terminal")
    daughters = tuple(map(convert_udf_node, udf_daughters))
    return Node(udf_node.entity, daughters[0].start, daughters[-1].end, daughters, is_root=udf_node.is_root())


def format_derivation(node: Node) -> str:
    """Return `node` in UDF, without ids, scores and tokens."""
    daughters_text = " ".join(map(format_derivation, node.daughters)) or f"({quote_udf_string(node.form)})"
    return (
        f"({node.label} {daughters_text})"
        if node.is_root
        else f"(0 {node.label} 0 {node.start} {node.end} {daughters_text})"
    )


def quote_udf_string(text: str) -> str:
    """Return `text` in double quotes, with quotes and backslashes escaped."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def unescape_terminal(form: str) -> str:
    """Remove any number of escaping levels from `form`, since FFTB escapes terminals twice."""
    return re.sub(r'\\+(["\\])', r"\1", form)


def read_derivation(sentence: Sentence) -> Node | None:
    """Return the derivation in the comments of `sentence`, or None if it has none."""
    udf_text = sentence.get_comment(DERIVATION_COMMENT)
    return convert_udf_node(udf.from_string(udf_text)) if udf_text else None

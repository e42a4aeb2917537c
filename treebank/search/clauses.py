"""Compile the clauses of a pattern. Each function adds one kind of clause to a block."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from treebank.errors import TreebankError
from treebank.search import matching
from treebank.search.matching import PatternBlock, WordTest
from treebank.search.text import TEXT_NODE
from treebank.search.values import (
    SEARCH_COLUMNS,
    VALUES,
    ValueSet,
    get_metadata_value,
    get_relation_part,
    get_word_value,
    normalize_key,
)
from treebank.trees.analysis import ROOT_RELATION
from treebank.trees.sentence import Sentence, Word

NAME = r"[^\W\d]\w*"
KEY = r"[\w.]+(?:\[\w+\])?"
METADATA_NODE = "meta"

_OPERATOR = "=|<>|!="
_CONDITION = rf"(!?)\s*({KEY})(?:\s*({_OPERATOR})\s*({VALUES}))?"
_CONDITIONS = rf"(?:!?\s*{KEY}(?:\s*(?:{_OPERATOR})\s*{VALUES})?\s*(?:,\s*|(?=\])))*+"
_RELATION_PARTS = ("1", "2", "deep")


class _Condition(NamedTuple):
    """A test of the value under `key`: that it is present, absent, among `values` or not among them."""

    is_negated: bool
    key: str
    operator: str | None
    values: ValueSet

    @classmethod
    def from_groups(cls, negation: str, key: str, operator: str | None, values: str | None) -> "_Condition":
        if negation and operator:
            raise TreebankError(f"`!{key}` takes no value. Use `<>` for any other value.")
        return cls(bool(negation), key, operator, ValueSet(values or ""))

    def accepts(self, value: str | None) -> bool:
        if self.operator is None or value is None:
            return (value is None) == self.is_negated
        return (value in self.values) == (self.operator == "=")

    def list_required(self) -> list[str]:
        return list(self.values.list_required()) if self.operator == "=" else []


def _parse_conditions(conditions: str) -> Iterator[_Condition]:
    return (_Condition.from_groups(*match.groups()) for match in re.finditer(_CONDITION, conditions))


def _add_word_condition(block: PatternBlock, node: str, condition: _Condition) -> None:
    key = normalize_key(condition.key)
    if key not in SEARCH_COLUMNS and not condition.is_negated:
        block.required_features.append(key)
    block.add_node(node, WordTest(lambda word: condition.accepts(get_word_value(word, key))))
    block.required_strings.append(
        [
            f"\t{value}\t" if key in SEARCH_COLUMNS else f"{key}={value}" if value else key
            for value in condition.list_required()
        ]
    )


def _add_node(block: PatternBlock, node: str | None, conditions: str) -> None:
    block.add_node(node or TEXT_NODE)
    for condition in _parse_conditions(conditions):
        _add_word_condition(block, node or TEXT_NODE, condition)


def _add_arc(
    block: PatternBlock,
    name: str | None,
    head: str,
    conditions: str | None,
    negation: str | None,
    relations: str | None,
    dependent: str,
) -> None:
    """Add an arc whose relation meets `conditions` on its parts, or is among `relations`.

    `obl` is that relation alone, and `obl:*` includes its subtypes.
    """
    part_conditions, values = list(_parse_conditions(conditions or "")), ValueSet(relations or "")
    required = [] if negation else list(values.list_required())
    for condition in part_conditions:
        if condition.key not in _RELATION_PARTS:
            raise TreebankError(
                f"A relation has the parts {', '.join(_RELATION_PARTS)}, and no {condition.key!r}."
            )
        required = condition.list_required() if condition.key == "1" else required
    if head == dependent == "*":
        raise TreebankError("Give a name to at least one end of each arc.")
    if head != "*" and ROOT_RELATION in required:
        raise TreebankError("The root has no head word. Write `* -[root]-> V`.")
    if any(relation.startswith("E:") for relation in values.strings):
        raise TreebankError("Enhanced dependencies cannot be searched.")

    def test_relation(word: Word) -> bool:
        if relations:
            is_listed = word.deprel in values or f"{word.deprel.partition(':')[0]}:*" in values.strings
            return is_listed != bool(negation)
        return all(
            condition.accepts(get_relation_part(word.deprel, condition.key)) for condition in part_conditions
        )

    block.required_strings.append([f"\t{relation.removesuffix(':*')}" for relation in required])
    if dependent == "*":
        block.add_node(head, WordTest(test_relation, on_dependent=True))
        return
    if head != "*":
        block.add_link(head, matching.DOMINANCE, dependent)
    block.add_node(dependent, *([WordTest(test_relation)] if relations or conditions else []))
    if name:
        block.arc_dependents[name] = dependent


def _add_link(block: PatternBlock, left: str, operator: str, right: str) -> None:
    if operator == "->>":
        block.add_link(left, matching.ANCESTRY, right)
    else:
        first, second = (left, right) if "<" in operator else (right, left)
        block.add_link(first, matching.PRECEDENCE if len(operator) == 2 else matching.ADJACENCY, second)


def _add_comparison(
    block: PatternBlock, left: str, left_key: str, operator: str, right: str, right_key: str
) -> None:
    """Require both values to be present, and equal or different."""
    left_key, right_key, is_equal = normalize_key(left_key), normalize_key(right_key), operator == "="
    block.compared_nodes.update((left, right))
    if left != right:
        block.links.append(
            matching.Link(left, matching.make_comparison(left_key, right_key, is_equal), right)
        )
        return

    def test_word(word: Word) -> bool:
        first, second = get_word_value(word, left_key), get_word_value(word, right_key)
        return first is not None and second is not None and (first == second) == is_equal

    block.add_node(left, WordTest(test_word))


def _add_value_test(
    block: PatternBlock, negation: str, node: str, key: str, operator: str | None, values: str | None
) -> None:
    condition = _Condition.from_groups(negation, key, operator, values)
    if node == METADATA_NODE:
        block.sentence_tests.append(lambda sentence: condition.accepts(get_metadata_value(sentence, key)))
        block.required_strings.append(condition.list_required())
    elif node in block.arc_dependents and key == "label":
        _add_word_condition(block, block.arc_dependents[node], condition._replace(key="deprel"))
    else:
        _add_word_condition(block, node, condition)


def _add_projectivity(block: PatternBlock, negation: str | None) -> None:
    block.sentence_tests.append(lambda sentence: _is_projective(sentence) != bool(negation))


def _add_global_metadata(block: PatternBlock, key: str, operator: str, values: str) -> None:
    _add_value_test(block, "", METADATA_NODE, key, operator, values)


def _is_projective(sentence: Sentence) -> bool:
    """Return whether each word's subtree is a contiguous span."""
    index = matching.SentenceIndex(sentence)
    masks = (index.get_descendants(word_id) | 1 << word_id for word_id in range(1, len(sentence.words) + 1))
    return all((mask + (mask & -mask)) & mask == 0 for mask in masks)


class ClauseKind(NamedTuple):
    """The syntax of a clause, and the function that is called with a block and the syntax's groups."""

    syntax: re.Pattern[str]
    add_clause: Callable[..., None]


def _make_kinds(*kinds: tuple[str, Callable[..., None]]) -> list[ClauseKind]:
    return [ClauseKind(re.compile(syntax), add_clause) for syntax, add_clause in kinds]


_PART_CONDITIONS = rf"(?=!|\d\s*[,\]]|\w+\s*(?:{_OPERATOR})){_CONDITIONS}"
_DOTTED_KEY = rf"({NAME})\.({KEY})"
WORD_CLAUSES = _make_kinds(
    (rf"({NAME})\s*(->>|<<?|>>?)\s*({NAME})", _add_link),
    (
        rf"(?:({NAME})\s*:\s*)?({NAME}|\*)\s*-(?:\[\s*(?:({_PART_CONDITIONS})|(\^?)\s*({VALUES}))\s*\]-)?>\s*({NAME}|\*)",
        _add_arc,
    ),
    (rf"(?!{METADATA_NODE}\.){_DOTTED_KEY}\s*({_OPERATOR})\s*{_DOTTED_KEY}", _add_comparison),
    (rf"(!?){_DOTTED_KEY}(?:\s*({_OPERATOR})\s*({VALUES}))?", _add_value_test),
    (rf"({NAME})?\s*\[\s*({_CONDITIONS})\]", _add_node),
)
GLOBAL_CLAUSES = _make_kinds(
    (r"is_(not_)?projective\b", _add_projectivity),
    (rf"(?:{METADATA_NODE}\.)?(\w+)\s*({_OPERATOR})\s*({VALUES})", _add_global_metadata),
)

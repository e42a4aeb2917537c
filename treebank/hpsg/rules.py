"""Read the rule tables that convert a grammar's derivations. docs/hpsg.md gives their format."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from treebank.errors import InputError
from treebank.trees.sentence import BLANK

_BUILT_IN_TABLE_NAMES = ("srg", "erg")
_MAX_LINES = 20_000


class Rule(NamedTuple):
    """The head daughter and the relations of the grammar rules that match the glob `pattern`."""

    pattern: str
    head: int  # 0-based index of the head daughter
    relations: tuple[str, ...]  # one per daughter; blank for the head daughter


class Refinement(NamedTuple):
    """Replaces `relation` with `refined` where the head and the dependent match their patterns."""

    relation: str
    head: str  # a pattern for the head's entry or lexical type
    dependent: str
    refined: str


@dataclass(frozen=True)
class RuleTable:
    """Head rules, relation refinements and UPOS patterns. In each, the first match applies."""

    rules: tuple[Rule, ...] = ()
    refinements: tuple[Refinement, ...] = ()
    upos_patterns: tuple[tuple[str, str], ...] = ()  # a pattern for a tag, an entry or a type, and its UPOS

    def find_rule(self, label: str, arity: int) -> Rule | None:
        """Return the first rule with `arity` daughters that matches `label`, or None."""
        candidates = (rule for rule in self.rules if len(rule.relations) == arity)
        return next((rule for rule in candidates if _matches_any(rule.pattern, label)), None)

    def refine_relation(
        self, relation: str, head_names: tuple[str, ...], dependent_names: tuple[str, ...]
    ) -> str:
        """Return the refinement of `relation` for these entry and type names, or `relation` itself."""
        for refinement in self.refinements:
            if (
                refinement.relation == relation
                and _matches_any(refinement.head, *head_names)
                and _matches_any(refinement.dependent, *dependent_names)
            ):
                return refinement.refined
        return relation

    def find_upos(self, names: tuple[str, ...]) -> str:
        """Return the UPOS of the first pattern that matches any of `names`, or `_`."""
        return next((upos for pattern, upos in self.upos_patterns if _matches_any(pattern, *names)), BLANK)

    def format_lines(self) -> list[str]:
        """Return the table in the format that `read_rule_table` parses."""
        return [
            *(
                " ".join([rule.pattern, str(len(rule.relations)), str(rule.head), *rule.relations])
                for rule in self.rules
            ),
            *(
                f"refine {relation} {head} {dependent} {refined}"
                for relation, head, dependent, refined in self.refinements
            ),
            *(f"upos {pattern} {upos}" for pattern, upos in self.upos_patterns),
        ]


def read_rule_table(lines: Iterable[tuple[int, str]], source: str) -> RuleTable:
    """Parse a rule table from numbered lines. `source` is the file name for error messages."""
    rules, refinements, upos_patterns = [], [], []
    for line_number, line in lines:
        if line_number > _MAX_LINES:
            raise InputError(source, line_number, f"the table exceeds the limit of {_MAX_LINES:,} lines")
        match line.split():
            case []:
                pass
            case [first, *_] if first.startswith(("#", ";")):
                pass
            case ["refine", relation, head, dependent, refined]:
                refinements.append(Refinement(relation, head, dependent, refined))
            case ["upos", pattern, upos]:
                upos_patterns.append((pattern, upos))
            case [pattern, arity, head, *relations] if _is_small_integer(arity) and _is_small_integer(head):
                try:
                    rules.append(_make_rule(pattern, int(arity), int(head), relations))
                except ValueError as error:
                    raise InputError(source, line_number, str(error)) from None
            case _:
                message = "a line must be `RULE DAUGHTERS HEAD [RELATION…]`, or begin with `refine` or `upos`"
                raise InputError(source, line_number, message)
    return RuleTable(tuple(rules), tuple(refinements), tuple(upos_patterns))


@cache
def _load_built_in_table(name: str) -> RuleTable:
    text = (files("treebank.hpsg") / f"{name}.rules").read_text("utf-8")
    return read_rule_table(enumerate(text.splitlines(), 1), name)


def detect_built_in_table(used_rules: set[tuple[str, int]]) -> RuleTable | None:
    """Return the built-in table that covers the most of the (label, arity) pairs in `used_rules`.

    Return None if there are branching rules and it covers at most half of them.
    """
    table = max(
        map(_load_built_in_table, _BUILT_IN_TABLE_NAMES),
        key=lambda table: sum(bool(table.find_rule(*rule)) for rule in used_rules),
    )
    is_covered = [bool(table.find_rule(*rule)) for rule in used_rules if rule[1] > 1]
    return table if 2 * sum(is_covered) > len(is_covered) or not is_covered else None


def complete_rule_table(custom_table: RuleTable, built_in_table: RuleTable | None) -> RuleTable:
    """Return `custom_table` with relations for the rules that have none.

    Such a rule gets the relations from `built_in_table` if the heads agree, and otherwise the first
    part of its name. A table without refinements and UPOS patterns inherits both.
    """

    def fill_relations(rule: Rule) -> Rule:
        if any(relation != BLANK for relation in rule.relations):
            return rule
        built_in_rule = (
            built_in_table.find_rule(rule.pattern, len(rule.relations)) if built_in_table else None
        )
        family = rule.pattern.strip("_").partition("_")[0] or "dep"
        default_relations = tuple(
            BLANK if index == rule.head else family for index in range(len(rule.relations))
        )
        return rule._replace(
            relations=built_in_rule.relations
            if built_in_rule and built_in_rule.head == rule.head
            else default_relations
        )

    lexical_table = (
        built_in_table
        if built_in_table and not (custom_table.refinements or custom_table.upos_patterns)
        else custom_table
    )
    return RuleTable(
        tuple(map(fill_relations, custom_table.rules)), lexical_table.refinements, lexical_table.upos_patterns
    )


def _make_rule(pattern: str, arity: int, head: int, relations: list[str]) -> Rule:
    blank_indexes = [index for index, relation in enumerate(relations) if relation == BLANK]
    if head >= arity:
        raise ValueError(f"HEAD is {head}, but must be less than DAUGHTERS ({arity}): daughters count from 0")
    if relations and (len(relations), blank_indexes) != (arity, [head]):
        raise ValueError(f"expected {arity} relations, one per daughter, with _ only at head index {head}")
    return Rule(pattern, head, tuple(relations or [BLANK] * arity))


def _is_small_integer(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 2


def _matches_any(pattern: str, *names: str) -> bool:
    """Return whether any of `names` matches `pattern`. Case is ignored: some tools write upper case."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)

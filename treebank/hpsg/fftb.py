"""Evaluate and translate decisions as FFTB, the Full Forest Treebanker, does.

FFTB labels a span with its whole unary chain, top down and joined by `@`. The chain omits the root
condition, and has a lexical entry's type in place of its name.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import Decision
from treebank.hpsg.forests import Forest

_MAX_CHAIN_EDGES = 1_000_000  # per item; packed unary rules can multiply exponentially
_UNKNOWN_TYPE = ""


class DecisionType(IntEnum):
    """The values of `d-type` that FFTB reads."""

    LEXICAL_TYPE = 2
    RULE = 3
    EXACT_CHAIN = 7  # always positive: FFTB ignores `d-state`


class Constraint(NamedTuple):
    """One row of the `decision` relation."""

    type: DecisionType
    key: str
    start: int
    end: int
    holds: bool = True


class ReadingConstraints(NamedTuple):
    """The constraints that select a reading."""

    constraints: list[Constraint]
    is_unique: bool  # no other reading satisfies them, apart from its root condition


class _Chain(NamedTuple):
    """The nodes of a reading that share one span."""

    rules: tuple[str, ...]
    entry: str | None
    lexical_type: str  # _UNKNOWN_TYPE also where there is no entry
    start: int
    end: int

    @property
    def key(self) -> str:
        return "@".join((*self.rules, self.lexical_type) if self.entry else self.rules)

    @property
    def has_complete_key(self) -> bool:
        return not self.entry or self.lexical_type != _UNKNOWN_TYPE

    def satisfies(self, constraint: Constraint) -> bool:
        """Return whether FFTB keeps this chain under `constraint`."""
        start, end = constraint.start, constraint.end
        if (start, end) == (self.start, self.end):
            if constraint.type == DecisionType.EXACT_CHAIN:
                return constraint.key.lower() == self.key.lower()
            return (f"@{constraint.key}@".lower() in f"@{self.key}@".lower()) == constraint.holds
        if self.start <= start and end <= self.end:
            return not self.entry  # even a negative constraint fails inside a multiword entry
        crosses = start < self.start < end < self.end or self.start < start < self.end < end
        return not (crosses and constraint.holds)


class _ChainEdge(NamedTuple):
    chain: _Chain
    daughters: tuple[int, ...]  # indexes of groups


_Groups = dict[int, list[_ChainEdge]]  # by index, daughters before their mothers


class ConstraintBuilder:
    """Expresses the decisions on one item in FFTB's terms."""

    def __init__(self, forest: Forest, lexical_types: Mapping[str, str]) -> None:
        """Index `forest`. `lexical_types` maps lower-case entry names to types, and may be incomplete."""
        self._forest = forest
        self._entries = {edge[:3] for edge in forest.iter_edges() if not edge.daughters}
        self._root_labels = {edge.label for edge in forest.iter_edges() if edge.is_root}
        # An entry of unknown type may share a type with any other, so its span gets no type constraint.
        untyped_spans = {entry[1:] for entry in self._entries if entry[0].lower() not in lexical_types}
        self._types = {
            entry: lexical_types[entry[0].lower()]
            for entry in self._entries
            if entry[1:] not in untyped_spans
        }

    def translate_decisions(self, decisions: Iterable[Decision]) -> list[Constraint]:
        """Return constraints for the decisions that FFTB can express without excluding more readings."""
        return list(dict.fromkeys(filter(None, map(self._translate_decision, decisions))))

    def select_reading(self, reading: Node, decisions: Iterable[Decision]) -> ReadingConstraints:
        """Return the translated `decisions`, plus constraints that exclude the other readings.

        `reading` satisfies every constraint. The whole forest counts, not only the top-ranked readings.
        """
        chains = list(self._list_chains(reading))

        def admits_reading(constraint: Constraint) -> bool:
            return all(chain.satisfies(constraint) for chain in chains)

        constraints = list(filter(admits_reading, self.translate_decisions(decisions)))
        positives = [constraint for chain in chains for constraint in _describe_chain(chain)]
        all_groups = self._close_unary_rules()
        if all_groups is None:
            return ReadingConstraints(list(dict.fromkeys(constraints + positives)), is_unique=False)
        groups = self._filter_groups(all_groups, constraints)

        def add_constraints(candidates: Iterable[Constraint]) -> None:
            nonlocal groups
            for candidate in dict.fromkeys(candidates):
                if admits_reading(candidate) and not all(
                    edge.chain.satisfies(candidate) for edges in groups.values() for edge in edges
                ):
                    constraints.append(candidate)
                    groups = self._filter_groups(groups, [candidate])

        def list_remaining_chains() -> list[_Chain]:
            return list(dict.fromkeys(edge.chain for edges in groups.values() for edge in edges))

        add_constraints(positives)
        # Without an exact chain, the remaining readings can have further rules, or the same in another order.
        for length in range(1, max((len(chain.rules) for chain in list_remaining_chains()), default=0) + 1):
            add_constraints(
                constraint._replace(holds=holds)
                for chain in list_remaining_chains()
                for constraint in _list_rule_sequences(chain, length)
                for holds in (True, False)
            )
        return ReadingConstraints(constraints, is_unique=set(list_remaining_chains()) <= set(chains))

    def _translate_decision(self, decision: Decision) -> Constraint | None:
        (kind, key, start, end), holds = decision
        if not holds and any(
            entry_start <= start and end <= entry_end and (start, end) != (entry_start, entry_end)
            for _, entry_start, entry_end in self._entries
        ):
            return None
        if kind == "constituent" and key not in self._root_labels:
            return Constraint(DecisionType.RULE, key, start, end, holds)
        if kind == "entry" and (lexical_type := self._types.get((key, start, end))):
            entry_count = sum(
                (entry[1:], other_type) == ((start, end), lexical_type)
                for entry, other_type in self._types.items()
            )
            if holds or entry_count == 1:
                return Constraint(DecisionType.LEXICAL_TYPE, lexical_type, start, end, holds)
        if kind == "chain" and holds:
            *rules, last_label = key.split("@")
            if (last_label, start, end) not in self._entries:
                return Constraint(DecisionType.EXACT_CHAIN, key, start, end)
            if lexical_type := self._types.get((last_label, start, end)):
                return Constraint(DecisionType.EXACT_CHAIN, "@".join([*rules, lexical_type]), start, end)
        return None

    def _make_chain(self, label: str, start: int, end: int, is_entry: bool) -> _Chain:
        if is_entry:
            return _Chain((), label, self._types.get((label, start, end), _UNKNOWN_TYPE), start, end)
        return _Chain((label,), None, _UNKNOWN_TYPE, start, end)

    def _list_chains(self, top: Node) -> Iterator[_Chain]:
        *upper_nodes, bottom = top.chain()
        chain = self._make_chain(bottom.label, bottom.start, bottom.end, not bottom.daughters)
        yield chain._replace(rules=(*(node.label for node in upper_nodes if not node.is_root), *chain.rules))
        for daughter in bottom.daughters:
            yield from self._list_chains(daughter)

    def _close_unary_rules(self) -> _Groups | None:
        """Return the forest with one edge per unary chain, or None if it passes `_MAX_CHAIN_EDGES`."""
        chain_counts: list[int] = []
        for edges in self._forest.groups:
            chain_counts.append(
                sum(chain_counts[edge.daughters[0]] if len(edge.daughters) == 1 else 1 for edge in edges)
            )
        if sum(chain_counts) > _MAX_CHAIN_EDGES:
            return None
        groups: _Groups = {}
        for index, edges in enumerate(self._forest.groups):
            groups[index] = []
            for edge in edges:
                if len(edge.daughters) == 1:
                    prefix = () if edge.is_root else (edge.label,)
                    groups[index] += [
                        _ChainEdge(chain._replace(rules=prefix + chain.rules), daughters)
                        for chain, daughters in groups[edge.daughters[0]]
                    ]
                else:
                    chain = self._make_chain(*edge[:3], is_entry=not edge.daughters)
                    groups[index].append(_ChainEdge(chain, edge.daughters))
        return groups

    def _filter_groups(self, groups: _Groups, constraints: list[Constraint]) -> _Groups:
        """Return the edges that are part of a complete reading that satisfies `constraints`."""
        satisfiable: _Groups = {}
        for index, edges in groups.items():
            if retained := [
                edge
                for edge in edges
                if all(daughter in satisfiable for daughter in edge.daughters)
                and all(map(edge.chain.satisfies, constraints))
            ]:
                satisfiable[index] = retained
        reachable = set(self._forest.roots)
        for index in reversed(satisfiable):
            if index in reachable:
                reachable.update(daughter for edge in satisfiable[index] for daughter in edge.daughters)
        return {index: edges for index, edges in satisfiable.items() if index in reachable}


def _describe_chain(chain: _Chain) -> list[Constraint]:
    """Return the exact chain as a constraint or, where its lexical type is unknown, each of its rules."""
    if chain.has_complete_key:
        return [Constraint(DecisionType.EXACT_CHAIN, chain.key, chain.start, chain.end)]
    return _list_rule_sequences(chain, 1)


def _list_rule_sequences(chain: _Chain, length: int) -> list[Constraint]:
    """Return a constraint for each run of `length` rules. FFTB matches such a key as a part of the chain."""
    return [
        Constraint(DecisionType.RULE, "@".join(chain.rules[index : index + length]), chain.start, chain.end)
        for index in range(len(chain.rules) - length + 1)
    ]

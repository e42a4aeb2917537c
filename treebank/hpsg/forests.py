"""Packed forests of derivations. Each daughter of an edge is a group of edges, of which a reading uses
one.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

from treebank.hpsg.derivations import Node

MAX_DEPTH = 150


class Edge(NamedTuple):
    """A rule application or a lexical entry in a forest."""

    label: str
    start: int
    end: int
    daughters: tuple[int, ...]  # group indexes, all lower than that of this edge's group
    form: str = ""
    is_root: bool = False


@dataclass
class Forest:
    """The packed readings of one item. Groups are in topological order, daughters first."""

    groups: list[list[Edge]] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)  # group indexes

    @classmethod
    def from_readings(cls, readings: Iterable[Node]) -> "Forest":
        """Return a forest of exactly `readings`, with shared subtrees stored once."""
        forest = cls()
        forest.add_readings(readings)
        return forest

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Forest":
        """Return the forest that `to_json` encoded as `stored`."""
        groups = [
            [
                Edge(
                    label=label, start=start, end=end, daughters=tuple(daughters), form=form, is_root=is_root
                )
                for label, start, end, daughters, form, is_root in group
            ]
            for group in stored["groups"]
        ]
        return cls(groups=groups, roots=stored["roots"])

    def to_json(self) -> dict[str, Any]:
        """Return the stored JSON form. Its keys and the order of an edge's values must not change."""
        groups = [
            [[edge.label, edge.start, edge.end, edge.daughters, edge.form, edge.is_root] for edge in group]
            for group in self.groups
        ]
        return {"groups": groups, "roots": self.roots}

    def add_readings(self, readings: Iterable[Node]) -> None:
        """Add `readings` as new roots, with one group per distinct node."""
        group_indexes: dict[Node, int] = {}

        def add_node(node: Node) -> int:
            if node not in group_indexes:
                daughters = tuple(map(add_node, node.daughters))
                self.groups.append(
                    [Edge(node.label, node.start, node.end, daughters, node.form, node.is_root)]
                )
                group_indexes[node] = len(self.groups) - 1
            return group_indexes[node]

        self.roots += dict.fromkeys(map(add_node, readings))

    def iter_edges(self) -> Iterator[Edge]:
        """Yield the edges of all groups."""
        return (edge for group in self.groups for edge in group)

    def validate_spans(self) -> None:
        """Raise `ValueError` unless every reading is a tree over the same chart span."""
        depths: list[int] = []
        for group in self.groups:
            for edge in group:
                spans = [self._get_span(daughter) for daughter in edge.daughters] or [edge[1:3]]
                is_contiguous = all(left[1] == right[0] for left, right in pairwise(spans))
                if not (is_contiguous and (spans[0][0], spans[-1][1]) == edge[1:3] == group[0][1:3]):
                    raise ValueError(f"the daughters of {edge.label} do not fill its span")
                if not 0 <= edge.start < edge.end:
                    raise ValueError(f"{edge.label} spans no token")
            depths.append(1 + max((depths[index] for edge in group for index in edge.daughters), default=0))
        if max(depths, default=0) > MAX_DEPTH:
            raise ValueError(f"a derivation exceeds the depth limit of {MAX_DEPTH} levels")
        if len(set(map(self._get_span, self.roots))) > 1:
            raise ValueError("its readings cover different tokens")

    def _get_span(self, group: int) -> tuple[int, int]:
        return self.groups[group][0][1:3]

    def count_readings(self) -> int:
        """Return the number of readings, without unpacking them."""
        reading_counts: list[int] = []
        for group in self.groups:
            reading_counts.append(
                sum(math.prod(reading_counts[daughter] for daughter in edge.daughters) for edge in group)
            )
        return sum(reading_counts[root] for root in self.roots)

    def unpack_readings(self) -> list[Node]:
        """Return the readings of a forest that `from_readings` built, in their original order."""
        nodes: list[Node] = []
        for (edge,) in self.groups:
            nodes.append(_make_node(edge, tuple(nodes[daughter] for daughter in edge.daughters)))
        return [nodes[root] for root in self.roots]

    def trace_reading(self, node: Node, groups: Iterable[int] | None = None) -> list[tuple[int, int]]:
        """Return the (group index, edge index) of each edge of `node`, in preorder.

        The result is empty if none of `groups` (default: the roots) contains `node`.
        """
        for group in self.roots if groups is None else groups:
            for edge_index, edge in enumerate(self.groups[group]):
                if (edge[:3], edge[4:], len(edge.daughters)) == (node[:3], node[4:], len(node.daughters)):
                    daughter_traces = [
                        self.trace_reading(daughter, [daughter_group])
                        for daughter, daughter_group in zip(node.daughters, edge.daughters, strict=True)
                    ]
                    if all(daughter_traces):
                        return [
                            (group, edge_index),
                            *(indexes for daughter_trace in daughter_traces for indexes in daughter_trace),
                        ]
        return []

    def unpack_best_readings(self, max_readings: int, score_node: Callable[[Node], float]) -> list[Node]:
        """Return approximately the best `max_readings` readings (Huang and Chiang 2005, algorithm 3).

        The result is exact if `score_node` is the sum of the daughters' scores and a term that depends
        only on the edge.
        """
        unpacked_nodes: list[list[Node]] = [[] for _ in self.groups]

        def get_nth_best(group: int, rank: int) -> Node | None:
            unpacked_nodes[group] += islice(
                group_iterators[group], max(rank + 1 - len(unpacked_nodes[group]), 0)
            )
            return unpacked_nodes[group][rank] if rank < len(unpacked_nodes[group]) else None

        def iter_best_first(edges: list[Edge]) -> Iterator[Node]:
            heap: list[tuple[float, int, int, tuple[int, ...], Node]] = []
            visited, tie_breaker = set(), count()

            def push_candidate(edge_index: int, ranks: tuple[int, ...]) -> None:
                if (edge_index, ranks) not in visited:
                    visited.add((edge_index, ranks))
                    daughters = tuple(filter(None, map(get_nth_best, edges[edge_index].daughters, ranks)))
                    if len(daughters) == len(ranks):
                        node = _make_node(edges[edge_index], daughters)
                        heapq.heappush(heap, (-score_node(node), next(tie_breaker), edge_index, ranks, node))

            for edge_index, edge in enumerate(edges):
                push_candidate(edge_index, (0,) * len(edge.daughters))
            yielded = set()
            while heap:
                _, _, edge_index, ranks, node = heapq.heappop(heap)
                if node not in yielded:
                    yielded.add(node)
                    yield node
                for index in range(len(ranks)):
                    push_candidate(edge_index, (*ranks[:index], ranks[index] + 1, *ranks[index + 1 :]))

        group_iterators = list(map(iter_best_first, self.groups))
        return list(
            islice(iter_best_first([edge for root in self.roots for edge in self.groups[root]]), max_readings)
        )


def _make_node(edge: Edge, daughters: tuple[Node, ...]) -> Node:
    return Node(edge.label, edge.start, edge.end, daughters, edge.form, edge.is_root)

"""Discriminants: properties that only some readings have (Carter 1997).

An annotator's decisions on them select a reading.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.derivations import Node
from treebank.hpsg.ranker import RankedReadings

DiscriminantKind = Literal["dependency", "constituent", "entry", "chain"]

ROOT_VERTEX = -1  # the `end` of a dependency whose head is the root
# The fraction of probability that is spread uniformly, which limits the cost of a confidently wrong ranker.
_UNIFORM_FRACTION = 0.2
_KINDS_BY_DIFFICULTY = ("dependency", "entry", "constituent", "chain")


class Discriminant(NamedTuple):
    """A property of a reading. Its field names are API keys, and its field order is a stored format."""

    kind: DiscriminantKind
    key: str  # a relation, a rule, an entry, or all labels of a unary chain joined by @
    start: int  # chart vertex; for a dependency, the start of the dependent
    end: int  # chart vertex; for a dependency, the start of the head


class Decision(NamedTuple):
    """An answer to whether a discriminant holds. Stored as a JSON array, so the field order is fixed."""

    discriminant: Discriminant
    holds: bool


class DiscriminantSplit(NamedTuple):
    """A discriminant that divides the remaining readings."""

    discriminant: Discriminant
    reading_count: int  # remaining readings that have the discriminant
    probability: float  # their fraction of the remaining probability


class CandidateReadings:
    """The ranked readings of one item, indexed by discriminant. A reading is identified by its rank."""

    def __init__(self, converter: DependencyConverter, ranked: RankedReadings) -> None:
        self.converter = converter
        self.ranked = ranked
        vertices = [ROOT_VERTEX, *converter.item.word_vertices]
        self._ranks_by_discriminant: defaultdict[Discriminant, set[int]] = defaultdict(set)

        @cache
        def list_cached_discriminants(node: Node) -> tuple[Discriminant, ...]:
            return tuple(_iter_discriminants(node, list_cached_discriminants))

        for rank, reading in enumerate(ranked.readings):
            arcs = (
                Discriminant("dependency", arc.deprel, vertices[arc.word], vertices[arc.head])
                for arc in converter.list_tree_arcs(reading)
            )
            for discriminant in (*arcs, *list_cached_discriminants(reading)):
                self._ranks_by_discriminant[discriminant].add(rank)

    def contains_discriminant(self, discriminant: Discriminant) -> bool:
        """Return whether any reading has `discriminant`."""
        return discriminant in self._ranks_by_discriminant

    def has_discriminant(self, rank: int, discriminant: Discriminant) -> bool:
        """Return whether the reading at `rank` has `discriminant`."""
        return rank in self._ranks_by_discriminant.get(discriminant, ())

    def filter_ranks(self, decisions: Iterable[Decision]) -> set[int]:
        """Return the ranks of the readings that satisfy all `decisions`."""
        ranks = set(range(len(self.ranked.readings)))
        for discriminant, holds in decisions:
            matching_ranks = self._ranks_by_discriminant.get(discriminant, set())
            ranks = ranks & matching_ranks if holds else ranks - matching_ranks
        return ranks

    def list_splits(self, ranks: set[int]) -> list[DiscriminantSplit]:
        """Return the discriminants that divide `ranks`, starting with the most even split of probability.

        Of the discriminants of one kind that select the same readings, only one is returned.
        """
        total_probability = sum(self.ranked.probabilities[rank] for rank in ranks) or 1
        probabilities = {rank: self.ranked.probabilities[rank] / total_probability for rank in ranks}
        distinct_splits = {
            (frozenset(subset), discriminant.kind): discriminant
            for discriminant, matching_ranks in reversed(self._ranks_by_discriminant.items())
            # Single-label chains serve imported decisions. As questions they would duplicate the label.
            if (discriminant.kind != "chain" or "@" in discriminant.key)
            and 0 < len(subset := matching_ranks & ranks) < len(ranks)
        }
        splits = [
            DiscriminantSplit(discriminant, len(subset), sum(map(probabilities.__getitem__, subset)))
            for (subset, _), discriminant in distinct_splits.items()
        ]

        def get_sort_key(split: DiscriminantSplit) -> tuple[object, ...]:
            smoothed_probability = (
                1 - _UNIFORM_FRACTION
            ) * split.probability + _UNIFORM_FRACTION * split.reading_count / len(ranks)
            return (
                round(abs(smoothed_probability - 0.5), 9),
                _KINDS_BY_DIFFICULTY.index(split.discriminant.kind),
                split.discriminant,
            )

        return sorted(splits, key=get_sort_key)

    def simulate_decisions(
        self, rank: int, prior_decisions: Iterable[Decision] = (), with_dependencies: bool = True
    ) -> list[Decision]:
        """Return the decisions that isolate the reading at `rank`, after `prior_decisions`.

        Each decision answers the first discriminant of `list_splits`.
        """
        decisions, ranks = [], self.filter_ranks(prior_decisions)
        while splits := [
            split
            for split in self.list_splits(ranks)
            if with_dependencies or split.discriminant.kind != "dependency"
        ]:
            discriminant = splits[0].discriminant
            decisions.append(Decision(discriminant, self.has_discriminant(rank, discriminant)))
            ranks &= self.filter_ranks(decisions[-1:])
        return decisions

    def filter_applicable_decisions(self, decisions: Iterable[Decision]) -> list[Decision]:
        """Return `decisions` without those that would exclude all readings or that match no reading."""
        applicable: list[Decision] = []
        for decision in decisions:
            if self.contains_discriminant(decision.discriminant) and self.filter_ranks(
                [*applicable, decision]
            ):
                applicable.append(decision)
        return applicable


def list_discriminants(reading: Node) -> tuple[Discriminant, ...]:
    """Return the constituents, entries and chains of `reading`."""
    return tuple(_iter_discriminants(reading, list_discriminants))


def _iter_discriminants(
    top: Node, list_daughter_discriminants: Callable[[Node], tuple[Discriminant, ...]]
) -> Iterator[Discriminant]:
    nodes = top.chain()
    yield from (Discriminant("constituent" if node.daughters else "entry", *node[:3]) for node in nodes)
    yield Discriminant(
        "chain", "@".join(node.label for node in nodes if not node.is_root), top.start, top.end
    )
    for daughter in nodes[-1].daughters:
        yield from list_daughter_discriminants(daughter)


def decode_decisions(stored: list[Any] | None) -> list[Decision]:
    """Decode decisions from their stored JSON form, `[[kind, key, start, end], holds]`."""
    return [
        Decision(Discriminant(kind=kind, key=key, start=start, end=end), holds=holds)
        for (kind, key, start, end), holds in stored or ()
    ]

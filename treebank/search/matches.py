"""Compact storage for the matches of a query in one sentence."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

Match = dict[str, int]  # the word id of each node, in the order of the query's nodes


class Matches:
    """All matches in one sentence, at two bytes for each node of each match."""

    def __init__(self, nodes: Sequence[str] = (), matches: Iterable[Match] = ()) -> None:
        self._nodes = list(nodes)
        self._word_ids = array("H", chain.from_iterable(map(dict.values, matches)))

    def __bool__(self) -> bool:
        return bool(self._word_ids)

    def __iter__(self) -> Iterator[Match]:
        rows = zip(*[iter(self._word_ids)] * len(self._nodes), strict=True)
        return (dict(zip(self._nodes, row, strict=True)) for row in rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Matches) and vars(self) == vars(other)

    def get_word_ids(self, node: str | None = None) -> list[int]:
        """Return the sorted ids of the words that `node`, or any node, is bound to in some match."""
        if node is None:
            return sorted(set(self._word_ids))
        return sorted(set(self._word_ids[self._nodes.index(node) :: len(self._nodes)]))

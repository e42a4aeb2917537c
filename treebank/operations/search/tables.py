"""Tabulate search results: a row for each match, or for each group of matches."""

from collections.abc import Iterable, Iterator, Sequence

from treebank.operations.search.service import SearchHit
from treebank.search.grouping import GroupKey, count_groups

Row = Sequence[str | int | None]

_NODE_COLUMNS = ("form", "lemma", "upos", "feats", "deprel")


def tabulate_hits(hits: Iterable[SearchHit], nodes: Sequence[str], keys: Sequence[GroupKey]) -> Iterator[Row]:
    """Yield a header, and then the count of each group by `keys`, or without keys each match."""
    if keys:
        groups = count_groups(((hit.tree, hit.matches) for hit in hits), keys)
        yield [*map(str, keys), "count"]
        yield from ([*group, count] for group, count in groups)
        return
    yield ["sent_id", *(f"{node}.{column}" for node in nodes for column in ("id", *_NODE_COLUMNS)), "text"]
    for hit in hits:
        text = hit.tree.text
        for match in hit.matches:
            row: list[str | int] = [hit.sent_id]
            for word_id in match.values():
                row += [word_id, *(getattr(hit.tree.words[word_id - 1], column) for column in _NODE_COLUMNS)]
            yield [*row, text]

"""Count the matches of a query by the values of keys such as `N.lemma`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from treebank.errors import TreebankError
from treebank.search.clauses import KEY, METADATA_NODE, NAME
from treebank.search.matches import Match
from treebank.search.patterns import Pattern, Query
from treebank.search.values import get_metadata_value, get_word_value, normalize_key, quote
from treebank.trees.sentence import Sentence

RELATION_TABLE_QUERY = "H -> D"
RELATION_TABLE_KEYS = ("D.deprel", "H.upos", "D.upos")

_MAX_KEYS = 5
_MAX_GROUPS = 1_000_000

Group = tuple[str | None, ...]  # a value for each key, or None if it is absent


class GroupKey(NamedTuple):
    """A column, feature or MISC attribute of a node, or a comment of the sentence."""

    node: str
    key: str

    def __str__(self) -> str:
        return f"{self.node}.{self.key}"

    def get_value(self, sentence: Sentence, match: Match) -> str | None:
        """Return the value for `match`, in NFC."""
        value = (
            get_word_value(sentence.words[match[self.node] - 1], self.key)
            if self.node in match
            else get_metadata_value(sentence, self.key)
        )
        return value and unicodedata.normalize("NFC", value)


def parse_group_keys(names: Sequence[str], query: Query) -> list[GroupKey]:
    """Return the keys in `names`, which commas or spaces may also separate. One node needs no name."""
    keys = []
    for name in " ".join(names).replace(",", " ").split():
        match = re.fullmatch(rf"(?:({NAME})\.)?({KEY})", name)
        node, key = match.groups() if match else ("", "")
        if node is None and len(query.nodes) == 1:
            node = query.nodes[0]
        if key == "label" and isinstance(query, Pattern) and node in query.arc_dependents:
            node, key = query.arc_dependents[node], "deprel"
        if node not in (*query.nodes, METADATA_NODE):
            raise TreebankError(
                f"Cannot group by {name!r}. A key looks like {query.nodes[0]}.lemma or meta.sent_id, "
                f"and the query's nodes are {', '.join(query.nodes)}."
            )
        keys.append(GroupKey(node, normalize_key(key) if node in query.nodes else key))
    if len(keys) > _MAX_KEYS:
        raise TreebankError(f"Group by at most {_MAX_KEYS} keys, not {len(keys)}.")
    return keys


def count_groups(
    sentence_matches: Iterable[tuple[Sentence, Iterable[Match]]], keys: Sequence[GroupKey]
) -> list[tuple[Group, int]]:
    """Return each group with its number of matches, most frequent first."""
    counts: Counter[Group] = Counter()
    for sentence, matches in sentence_matches:
        counts.update(tuple(key.get_value(sentence, match) for key in keys) for match in matches)
        if len(counts) > _MAX_GROUPS:
            raise TreebankError(
                f"There are over {_MAX_GROUPS:,} groups. Use fewer keys, or a narrower query."
            )
    return counts.most_common()


def build_group_query(query: str, keys: Sequence[GroupKey], group: Group) -> str:
    """Return the pattern `query`, restricted to the matches in `group`."""
    clauses = (
        f"!{key}" if value is None else f"{key} = {quote(value)}"
        for key, value in zip(keys, group, strict=True)
    )
    separator = "\n" if "%" in query else " "  # a comment extends to the end of its line
    return f"{query}{separator}with {{ {'; '.join(clauses)} }}"

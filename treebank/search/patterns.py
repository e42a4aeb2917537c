"""Parse search queries: plain text, or patterns of nodes, arcs and order in Grew's syntax (grew.fr).

V [upos=VERB]; V -[obj|iobj]-> N; N << V; without { N -[det]-> * }
"""

import re
import unicodedata
from collections.abc import Iterator

from treebank.errors import TreebankError
from treebank.search.budget import Budget
from treebank.search.clauses import GLOBAL_CLAUSES, WORD_CLAUSES
from treebank.search.matches import Match
from treebank.search.matching import PatternBlock, find_matches
from treebank.search.text import TextQuery
from treebank.search.values import QUOTED, unquote
from treebank.trees.sentence import Sentence

ROOT_NODE = "root"  # stands for the sentence in the matches of a pattern without nodes

_MAX_QUERY_LENGTH = 2000  # characters
_MAX_NODE_NAME_LENGTH = 100  # characters; JSON output repeats the name in each match
_EXCERPT_LENGTH = 30  # characters

_SEPARATORS = re.compile(r"(?:[;\s]|%.*)*")
_BLOCK_START = re.compile(r"(pattern|without|with|global)\s*\{")
_PATTERN_MARKERS = re.compile(
    rf"\[.*\]|->|\b{_BLOCK_START.pattern}|[.\[]\s*\w+\s*(=|<>|!=)|^\w+\s*(<<|>>)\s*\w+$", re.DOTALL
)


class Pattern:
    """A compiled tree pattern. Invalid or unsupported syntax in `query` raises `TreebankError`."""

    def __init__(self, query: str) -> None:
        self._positive, self._filters = PatternBlock(), list[PatternBlock]()
        self._parse_clauses(query)
        if not (self._positive.tests or self._positive.sentence_tests or self._filters):
            raise TreebankError("The pattern names no word. Try: V [upos=VERB]; V -[obj]-> N")
        for block in (self._positive, *self._filters):
            for node in sorted(block.compared_nodes):
                if node not in block.tests and node not in self._positive.tests:
                    raise TreebankError(f"The pattern compares {node!r}, which is not one of its nodes.")
                block.add_node(node)
        self.nodes = list(self._positive.tests) or [ROOT_NODE]
        self.arc_dependents = self._positive.arc_dependents
        self.required_features = list(dict.fromkeys(self._positive.required_features))
        if max(map(len, self.nodes)) > _MAX_NODE_NAME_LENGTH:
            raise TreebankError(f"A node name has at most {_MAX_NODE_NAME_LENGTH} characters.")
        # The CoNLL-U of a matching sentence contains, in some normalization form, a string of each list.
        self.required_strings = [
            strings
            for block in (self._positive, *self._filters)
            for strings in block.required_strings
            if strings and not block.is_negative
        ]

    def find_matches(self, sentence: Sentence, budget: Budget | None = None) -> Iterator[Match]:
        """Yield each binding of the pattern's nodes to words of `sentence`, within `budget`."""
        matches = find_matches(self._positive, self._filters, sentence, budget or Budget())
        if self._positive.tests:
            return matches
        root_id = next((word_id for word_id, word in enumerate(sentence.words, 1) if not word.head), 1)
        return ({ROOT_NODE: root_id} for _ in matches)

    def _parse_clauses(self, query: str) -> None:
        block, keyword, position = self._positive, "", 0
        while (position := _skip_separators(query, position)) < len(query):
            if not keyword and (start := _BLOCK_START.match(query, position)):
                keyword, position = start[1], start.end()
                if keyword in ("with", "without"):
                    self._filters.append(block := PatternBlock(is_negative=keyword == "without"))
            elif keyword and query[position] == "}":
                block, keyword, position = self._positive, "", position + 1
            else:
                position = _parse_clause(query, position, block, is_global=keyword == "global")
        if keyword:
            raise TreebankError(f"At character {len(query) + 1}: `{keyword} {{` has no closing brace.")


Query = TextQuery | Pattern


def parse_query(query: str, whole_tokens: bool = False) -> Query:
    """Parse `query` as a pattern if it has Grew's syntax and is not quoted, and otherwise as text.

    With `whole_tokens`, text does not match a part of a token.
    """
    query = unicodedata.normalize("NFC", query).strip()
    is_quoted = len(query) > 2 and re.fullmatch(QUOTED, query)
    phrase = unquote(query) if is_quoted else query
    if not phrase.strip() or len(query) > _MAX_QUERY_LENGTH or re.search(r"[\0\ud800-\udfff]", query):
        raise TreebankError(f"A query has 1 to {_MAX_QUERY_LENGTH:,} characters of text.")
    return (
        Pattern(query)
        if not is_quoted and _PATTERN_MARKERS.search(query)
        else TextQuery(phrase, whole_tokens)
    )


def _skip_separators(query: str, position: int) -> int:
    separators = _SEPARATORS.match(query, position)
    assert separators
    return separators.end()


def _parse_clause(query: str, position: int, block: PatternBlock, is_global: bool) -> int:
    """Add the clause at `position` of `query` to `block`, and return the position after it."""
    for syntax, add_clause in GLOBAL_CLAUSES if is_global else WORD_CLAUSES:
        if clause := syntax.match(query, position):
            try:
                add_clause(block, *clause.groups())
            except TreebankError as error:
                raise TreebankError(f"At character {position + 1}: {error}") from None
            return clause.end()
    raise TreebankError(
        f"The pattern cannot be read from character {position + 1}, {query[position:][:_EXCERPT_LENGTH]!r}. "
        "That is invalid or not supported. Its parts look like N [upos=NOUN], V -[obj]-> N or V << N. "
        'To search for the text itself, put it in "quotes".'
    )

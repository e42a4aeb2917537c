"""Text queries, which ignore case, Unicode normalization form and the kind of whitespace."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

from treebank.search.budget import Budget
from treebank.search.matches import Match
from treebank.trees.sentence import Sentence, has_space_after

TEXT_NODE = "word"


def decompose_caseless(text: str) -> str:
    """Return the case-folded NFD of `text`, with the dotless i mapped to i."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold().replace("ı", "i"))


def fold_text(text: str) -> str:
    """Return the form in which texts are compared: case-folded NFC with single spaces.

    The dotted and the dotless i are one letter, because their case pairs depend on the language.
    """
    if text.isascii():
        return " ".join(text.lower().split())
    decomposed = decompose_caseless(text).replace("i\N{COMBINING DOT ABOVE}", "i")
    return " ".join(unicodedata.normalize("NFC", decomposed).split())


class TextQuery:
    """A query for a phrase anywhere in a sentence's text, or only as `whole_tokens`."""

    def __init__(self, phrase: str, whole_tokens: bool = False) -> None:
        self.phrase, self.nodes, self._whole_tokens = fold_text(phrase), [TEXT_NODE], whole_tokens

    def find_matches(self, sentence: Sentence, budget: Budget | None = None) -> Iterator[Match]:
        """Yield each word of the tokens that overlap an occurrence of the phrase, in linear time."""
        if budget:
            budget.start_sentence(len(sentence.words))
            budget.spend_steps(len(sentence.words))
        tokens = [
            (fold_text(token.form), has_space_after(token), words) for token, words in sentence.iter_tokens()
        ]
        text = "".join([form + " " if has_space else form for form, has_space, _ in tokens])
        if self.phrase not in text:
            return
        starts = list(accumulate((len(form) + has_space for form, has_space, _ in tokens), initial=0))
        ends = [start + len(form) for start, (form, _, _) in zip(starts, tokens, strict=False)]
        match_starts = self._iter_match_starts(text, starts, set(ends))
        match_start, word_count = next(match_starts, None), 0
        for (_, _, words), token_start, token_end in zip(tokens, starts, ends, strict=False):
            while match_start is not None and match_start + len(self.phrase) <= token_start:
                match_start = next(match_starts, None)
            if match_start is None:
                return
            if match_start < token_end:
                yield from ({TEXT_NODE: word_count + offset + 1} for offset in range(len(words)))
            word_count += len(words)

    def _iter_match_starts(self, text: str, token_starts: list[int], token_ends: set[int]) -> Iterator[int]:
        if not self._whole_tokens:
            return (match.start() for match in re.finditer(re.escape(self.phrase), text))
        return (
            start
            for start in token_starts
            if start + len(self.phrase) in token_ends and text.startswith(self.phrase, start)
        )

"""A segmenter's probabilities for the boundaries in a text, and the rules that override them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

Probabilities = NDArray[np.float32]
Expansion = tuple[str, ...]  # the forms of a token's words

# In a script without spaces, the text continues directly before and after a URL.
_UNSPACED_SCRIPTS = r"\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}"
_URL_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--[{_UNSPACED_SCRIPTS}]]"
_URL_PATTERN = regex.compile(
    rf'(?<!{_URL_LETTER})(?:https?://|www\.)[{_URL_LETTER}[[!-~]--[<>"]]]*[{_URL_LETTER}/]', regex.VERSION1
)
_CHUNK_PATTERN = re.compile(r"(\S+)(\s*)")
# Matches a character that forms one grapheme with the next: before a combining mark, or inside an emoji.
_JOINED_CHARACTER_PATTERN = regex.compile(
    r"\u200d|.(?=[\p{M}\u180e\u200c\u200d\p{Emoji_Modifier}\U000E0020-\U000E007F])", regex.DOTALL
)
_FLAG_PATTERN = regex.compile(r"\p{Regional_Indicator}{2}")


class Span(NamedTuple):
    """The character range `text[start:end]`."""

    start: int
    end: int


class Window(NamedTuple):
    """A part of a text that a network reads at once."""

    core: Span  # the characters whose predictions are used
    context: Span  # `core` and the characters around it


@dataclass
class Prediction(ABC):
    """One segmenter's probabilities for a text, with one array element for each character."""

    text: str
    token_ends: Probabilities  # that a token ends with the character
    sentence_ends: Probabilities  # that a sentence does, given that a token does

    @abstractmethod
    def score_expansions(self, tokens: Sequence[Span]) -> list[dict[Expansion, float]]:
        """Return the probability of each possible expansion of each token, starting with the whole token.

        A token's probabilities sum to less than 1 if a predicted expansion is not permitted.
        """


def collapse_whitespace(text: str) -> tuple[str, list[int]]:
    """Return the stripped `text` with one space for each run of whitespace, and its characters' offsets."""
    offsets = [
        offset
        for offset in range(len(text.rstrip()))
        if not text[offset].isspace() or (offset and not text[offset - 1].isspace())
    ]
    return " ".join(text.split()), offsets


def iter_windows(length: int, core_length: int, context_length: int) -> Iterator[Window]:
    """Yield windows whose cores cover `length` characters, with `context_length` more on each side."""
    for start in range(0, length, core_length):
        end = min(start + core_length, length)
        yield Window(
            Span(start, end), Span(max(start - context_length, 0), min(end + context_length, length))
        )


def find_urls(text: str) -> list[Span]:
    """Return the URLs in `text`, which are never split."""
    return [Span(*match.span()) for match in _URL_PATTERN.finditer(text)]


def constrain_token_ends(text: str, token_ends: Probabilities, spaces_in_tokens: bool) -> None:
    """Set `token_ends` to 0 or 1, in place, wherever a rule decides.

    No token ends inside a URL or a grapheme. A token ends before whitespace, except that it may continue
    over a single space if `spaces_in_tokens`.
    """
    for start, end in find_urls(text):
        token_ends[start:end] = 0
        token_ends[end - 1] = 1
    for pattern in (_JOINED_CHARACTER_PATTERN, _FLAG_PATTERN):
        token_ends[[match.start() for match in pattern.finditer(text)]] = 0
    for chunk in _CHUNK_PATTERN.finditer(text):
        if not (spaces_in_tokens and chunk[2] == " " and chunk.end() < len(text)):
            token_ends[chunk.end(1) - 1] = 1
    for gap in re.finditer(r"\s+", text):
        token_ends[gap.start() : gap.end()] = 0


def decode_tokens(text: str, token_ends: Probabilities) -> list[Span]:
    """Return the tokens that the constrained `token_ends` give. They cover all of `text` but whitespace."""
    tokens, start = [], 0
    for end in (np.flatnonzero(token_ends > 0.5) + 1).tolist():
        tokens.append(Span(end - len(text[start:end].lstrip()), end))
        start = end
    return tokens

"""Compute the words that all readings of an item share, by cutting its text at every token boundary."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from treebank.trees.sentence import BLANK, MultiwordToken, Sentence, Word

_OFFSET_PATTERNS = [re.compile(rf'\+{name} (?:#\d+= ?)?\\?"(\d{{1,9}})') for name in ("FROM", "TO")]
_TAG_PATTERN = re.compile(r'\+TAG (?:#\d+= ?)?\\?"([^\s"\\]+)')


class ChartToken(NamedTuple):
    """A token of the parser's chart."""

    start: int  # chart vertex
    end: int
    form: str  # a lemma, in some grammars
    offsets: tuple[int, int] | None = None  # character offsets in the text
    tag: str = BLANK


def extract_chart_tokens(start: int, end: int, form: str, structures: list[str]) -> Iterator[ChartToken]:
    """Yield the tokens of one lexical entry, from its terminal `form` and its token feature `structures`."""
    cell_count = end - start
    if cell_count > 1 and len(parts := form.split()) == cell_count and len(structures) in (0, cell_count):
        for index, part in enumerate(parts):
            yield from extract_chart_tokens(
                start + index, start + index + 1, part, structures[index : index + 1]
            )
        return
    start_match, end_match = (
        pattern.search(structures[structure_index]) if structures else None
        for pattern, structure_index in zip(_OFFSET_PATTERNS, (0, -1), strict=True)
    )
    tag_match = _TAG_PATTERN.search(structures[0]) if structures else None
    yield ChartToken(
        start,
        end,
        form,
        (int(start_match[1]), int(end_match[1])) if start_match and end_match else None,
        tag_match[1] if tag_match else BLANK,
    )


def build_item_words(text: str, tokens: Iterable[ChartToken]) -> tuple[Sentence, list[int]]:
    """Return the item's words, and the chart vertices before each word and after the last.

    Words are slices of `text`, and words that share a slice form a multiword token. If the offsets are
    missing or do not match `text`, the terminals are used as forms.
    """
    longest_first = sorted(set(tokens), key=lambda token: (token.start - token.end, token[:3], token.tag))
    tokens_by_start = {token.start: token for token in longest_first}
    tokens_by_end = {token.end: token for token in longest_first}
    vertices = sorted({*tokens_by_start, *tokens_by_end})
    first_tokens = [tokens_by_start[vertex] for vertex in vertices[:-1]]
    last_tokens = [tokens_by_end[vertex] for vertex in vertices[1:]]
    spans = [
        (first.offsets[0], last.offsets[1])
        for first, last in zip(first_tokens, last_tokens, strict=True)
        if first.offsets and last.offsets
    ]
    sentence = Sentence(
        [Word(_normalize_form(token.form) or BLANK, xpos=token.tag) for token in first_tokens]
    )
    has_valid_offsets = len(spans) == len(first_tokens) and all(
        end <= len(text) and text[start:end].strip() for start, end in spans
    )
    if has_valid_offsets and all(left[0] <= right[0] for left, right in pairwise(spans)):
        _apply_surface_forms(sentence, text, spans)
    return sentence, vertices


def _apply_surface_forms(sentence: Sentence, text: str, spans: list[tuple[int, int]]) -> None:
    first = 0
    while first < len(spans):
        last, (start, end) = first, spans[first]
        while last + 1 < len(spans) and spans[last + 1][0] < end:
            last += 1
            end = max(end, spans[last][1])
        is_joined = last + 1 < len(spans) and not any(
            map(str.isspace, text[end - 1 : spans[last + 1][0] + 1])
        )
        form, misc = _normalize_form(text[start:end]), "SpaceAfter=No" if is_joined else BLANK
        if last > first:
            sentence.multiwords[first + 1] = MultiwordToken(first + 1, last + 1, form, misc=misc)
        else:
            sentence.words[first] = replace(sentence.words[first], form=form, misc=misc)
        first = last + 1


def _normalize_form(form: str) -> str:
    return " ".join(unicodedata.normalize("NFC", form).split())

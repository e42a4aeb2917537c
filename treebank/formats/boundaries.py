"""Find sentence boundaries in raw text by rule, without a tokenizer.

The keys in the `segments` table depend on these rules, so a change needs a migration that rebuilds it.
A boundary is the index of the first character after the white space that follows a sentence.
"""

import re
from collections.abc import Iterator

import regex

_SPACED_TERMINALS = ".!?…‼⁇⁈⁉।॥؟۔։።፧"
_UNSPACED_TERMINALS = "。！？｡။។།"  # of scripts that put no space after a sentence
_CLOSERS = r"""\"'”’“‘»«›‹)\]}」』）】》〉"""
_TERMINALS = _SPACED_TERMINALS + _UNSPACED_TERMINALS
_SENTENCE_END = re.compile(
    rf"[{_SPACED_TERMINALS}][{_CLOSERS}]*+\s++(?![{_TERMINALS}])"
    rf"|[{_UNSPACED_TERMINALS}][”’)\]」』）】》〉]*+\s*+(?![{_TERMINALS}])"
)
_FINAL_TERMINAL = re.compile(rf"[{_TERMINALS}][{_CLOSERS}]*\s*\Z")
# An initial, a capitalized word without a vowel (Mrs), letters with periods between them, or a common title.
_ABBREVIATION = regex.compile(
    r"(?r)(?<![\w.])(?:[\p{Lu}\p{Ll}]|[A-Z][b-df-hj-np-tv-xz]{1,3}|\p{L}+(?:\.\p{L}+)+"
    r"|Prof|Gen|Sen|Rep|Rev|Gov|Col|Capt|Sra|Srta|Dra|Mme|Mlle|Dott|Fig|Vol|vs)\Z"
)
_LINE_BREAK = re.compile(r"\n\s*")
_WHITE_SPACE = re.compile(r"\s+")
_GRAPHEME = regex.compile(r"\X")
_LOOKBEHIND_CHARACTERS = 12


def find_terminal_boundaries(text: str) -> list[int]:
    """Return the boundaries after all terminal punctuation in `text`, abbreviations included."""
    return [match.end() for match in _SENTENCE_END.finditer(text) if match.end() < len(text)]


def find_sentence_boundaries(text: str) -> list[int]:
    """Return the terminal boundaries that neither follow an abbreviation nor precede a lowercase letter."""
    return [
        match.end()
        for match in _SENTENCE_END.finditer(text)
        if match.end() < len(text)
        and not text[match.end()].islower()
        and not _follows_abbreviation(text, match.start())
    ]


def find_line_boundaries(text: str) -> list[int]:
    """Return the index of the first visible character of each line of `text` after the first."""
    return [match.end() for match in _LINE_BREAK.finditer(text) if match.end() < len(text)]


def ends_with_terminal(text: str) -> bool:
    """Return whether `text` ends with terminal punctuation, ignoring closing quotes and brackets."""
    return bool(_FINAL_TERMINAL.search(text[-_LOOKBEHIND_CHARACTERS:]))


def split_range(text: str, start: int, end: int, max_characters: int) -> Iterator[tuple[int, int]]:
    """Yield consecutive ranges of at most `max_characters` that cover `text[start:end]`.

    Each ends at the last sentence boundary that fits. Without one it ends at other terminal punctuation,
    a line break, white space or a grapheme, in that order of preference.
    """
    while end - start > max_characters:
        window = text[start : start + max_characters + 1]
        length = max_characters
        for find_boundaries in _BOUNDARY_FINDERS:
            if boundaries := [index for index in find_boundaries(window) if index > 0]:
                length = boundaries[-1]
                break
        yield start, start + length
        start += length
    yield start, end


def _follows_abbreviation(text: str, index: int) -> bool:
    preceding = text[max(index - _LOOKBEHIND_CHARACTERS, 0) : index]
    return text[index] == "." and bool(_ABBREVIATION.search(preceding))


def _find_word_boundaries(text: str) -> list[int]:
    return [match.end() for match in _WHITE_SPACE.finditer(text) if match.end() < len(text)]


def _find_grapheme_boundaries(text: str) -> list[int]:
    return [match.start() for match in _GRAPHEME.finditer(text)]


_BOUNDARY_FINDERS = (
    find_sentence_boundaries,
    find_terminal_boundaries,
    find_line_boundaries,
    _find_word_boundaries,
    _find_grapheme_boundaries,
)

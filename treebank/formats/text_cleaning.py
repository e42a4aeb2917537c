"""Remove the characters of raw text that only control its layout, and record where they were."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import regex

_REMOVED = "\0"  # marks a character for removal; the readers refuse text that contains it
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cc}\p{Default_Ignorable_Code_Point}]--[\t\n\x85]]")
_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")
_TERMINAL_STYLE = re.compile(r"\x1b\[[0-9;]*m")
# In word processors' text exports, these end a table cell, a line or a page.
_SEPARATORS = "\x07\x0b\x0c\x1c\x1d\x1e"
_NON_BREAKING_HYPHEN = regex.compile(r"(?<=\w)\x1e(?=\w)")  # as Microsoft Word saves it
_BASE = r"[\p{L}\p{M}\p{N}\p{S}\p{Extended_Pictographic}]"
# Invisible characters that are part of the spelling of a word or of an emoji.
_ORTHOGRAPHIC = regex.compile(
    rf"(?<={_BASE})[\u200c\u200d\u180e]++(?={_BASE})"
    r"|(?<=\p{M})[\u200c\u200d]"  # ends a word after a virama
    r"|(?<=\p{Arabic})\u200d"  # gives the last letter its joined shape
    rf"|(?<={_BASE}|[#*])[\p{{Variation_Selector}}\u034f]"
    r"|(?<=\U0001f3f4)[\U000e0020-\U000e007f]++"  # the flag of a region
)
_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\u3001-\u303f\u30fb\u30fc\uff01-\uff9f"
_CJK_CHARACTER = regex.compile(f"[{_CJK}]")
_UNSPACED_CHARACTER = regex.compile(
    rf"[{_CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}\p{{Yi}}]"
)
_LINE_BREAK = re.compile(r"(?<=[^\s\0])[ \t\0]*+\n[ \t\0]*+(?=\S)")


class CleanedText(NamedTuple):
    """Text without layout characters."""

    text: str
    removed_offsets: tuple[int, ...] = ()  # for each removed character, the index in `text` that follows it
    invisible_count: int = 0  # of the removed characters, those that are not part of a line break


def clean_text(text: str) -> CleanedText:
    """Return NFC `text` without invisible characters, and without line breaks inside unspaced scripts."""
    marked = _mark_invisible_characters(text)
    invisible_count = marked.count(_REMOVED)
    if "\n" in marked and not marked.isascii() and _UNSPACED_CHARACTER.search(marked):
        marked = _mark_line_breaks(marked)
    if _REMOVED not in marked:
        return CleanedText(marked)
    offsets = (match.start() - index for index, match in enumerate(re.finditer(_REMOVED, marked)))
    return CleanedText(
        unicodedata.normalize("NFC", marked.replace(_REMOVED, "")), tuple(offsets), invisible_count
    )


def is_blank(text: str) -> bool:
    """Return whether `text` has only whitespace and invisible characters."""
    return not _VISIBLE.search(_TERMINAL_STYLE.sub("", text))


def replace_control_sequences(text: str) -> str:
    """Return a string of the same length, in which `clean_text` changes no visible character.

    A terminal color code becomes invisible characters, and a control character for a hyphen becomes `-`.
    """
    return _NON_BREAKING_HYPHEN.sub("-", _TERMINAL_STYLE.sub(lambda match: "\x7f" * len(match[0]), text))


def get_source_offset(offset: int, removed_offsets: Sequence[int]) -> int:
    """Return the index in the original text of the character at `offset` in the cleaned text."""
    return offset + bisect_right(removed_offsets, offset)


def _mark_invisible_characters(text: str) -> str:
    """Return a string of the same length, with each invisible character marked or replaced."""
    if not _INVISIBLE.search(text):
        return text
    text = replace_control_sequences(text)
    retained = {index for match in _ORTHOGRAPHIC.finditer(text) for index in range(*match.span())}
    return _INVISIBLE.sub(
        lambda match: match[0] if match.start() in retained else " " if match[0] in _SEPARATORS else _REMOVED,
        text,
    )


def _mark_line_breaks(text: str) -> str:
    """Mark each line break between two characters of unspaced scripts.

    In Chinese or Japanese text one such character suffices, since digits and Latin words are unspaced too.
    """
    required_count = 1 if len(_CJK_CHARACTER.findall(text)) > len(text) / 2 else 2

    def mark_line_break(match: re.Match[str]) -> str:
        neighbors = text[match.start() - 1] + text[match.end()]
        is_unspaced = len(_UNSPACED_CHARACTER.findall(neighbors)) >= required_count
        return _REMOVED * len(match[0]) if is_unspaced else match[0]

    return _LINE_BREAK.sub(mark_line_break, text)

"""Necessary conditions for a string to occur in a text in any case and normalization form.

The regular expressions list their code points, so their meaning does not depend on a database's locale.
They also accept some texts without the string, which the matcher then rejects.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from treebank.search.text import decompose_caseless

_MAX_REGEX_LETTERS = 16  # characters of the string; more cost compile time and exclude few texts
_MAX_REGEX_MARKS = 3  # distinct combining marks of the string
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
_MAPPED_CODE_POINTS_END = 0x30000  # higher planes have no case, decomposition or combining class


class _CharacterTables(NamedTuple):
    sources: dict[str, set[str]]  # the other characters whose caseless decomposition contains the key
    ligature_pairs: set[tuple[str, str]]  # adjacent letters that one character can stand for, such as s, s
    aliased: set[str]  # characters in the decomposition of a character that NFC replaces
    gap_regex: str  # any run of whitespace and combining marks


def build_regexes(string: str) -> list[str]:
    """Return regular expressions that all match a text that contains `string`.

    Whitespace is optional anywhere, because a sentence's stored text and its tokens can be spaced
    differently. A tab in `string` is a CoNLL-U column separator, and is required.
    """
    tables = _build_character_tables()
    atoms, previous_letter = [], ""
    for character in unicodedata.normalize("NFC", string)[:_MAX_REGEX_LETTERS]:
        if character == "\t":
            atoms.append(character)
        if ord(character) in _HANGUL_SYLLABLES:
            jamo = unicodedata.normalize("NFD", character)
            spellings = {character, jamo, unicodedata.normalize("NFC", jamo[:2]) + jamo[2:]}
            atoms.append(f"(?:{'|'.join(sorted(map(tables.gap_regex.join, spellings)))})")
            continue
        for letter in _get_letters(decompose_caseless(character)):
            is_optional = (previous_letter, letter) in tables.ligature_pairs
            letter_class = _format_class({letter, *tables.sources.get(letter, ())})
            atoms.append(f"{letter_class}?" if is_optional else letter_class)
            previous_letter = letter
    marks = sorted(set(filter(unicodedata.combining, decompose_caseless(string))))[:_MAX_REGEX_MARKS]
    mark_regexes = [_format_class({mark, *tables.sources.get(mark, ())}) for mark in marks]
    return [*mark_regexes, tables.gap_regex.join(atoms)]


def find_invariant_substring(string: str) -> str:
    """Return the longest substring that all canonically equivalent spellings of `string` contain."""
    if string.isascii() and set(string).isdisjoint("K;`"):  # the ASCII characters in `aliased`
        return string
    aliased = _build_character_tables().aliased

    def is_invariant(pair: tuple[str, str]) -> bool:
        has_mark = any(map(unicodedata.combining, pair))
        return not has_mark and pair[0] not in aliased and unicodedata.is_normalized("NFD", pair[0])

    groups = groupby(pairwise(string + " "), is_invariant)
    runs = ["".join(pair[0] for pair in pairs) for is_run, pairs in groups if is_run]
    return max(runs, key=len, default="")


def _get_letters(decomposed: str) -> list[str]:
    """Return the characters that are neither combining marks nor whitespace."""
    return [letter for letter in decomposed if not unicodedata.combining(letter) and not letter.isspace()]


def _format_class(characters: Iterable[str]) -> str:
    """Return a bracket expression that PostgreSQL and Python read in the same way."""
    ranges = []
    for _, run in groupby(enumerate(sorted(map(ord, characters))), lambda entry: entry[1] - entry[0]):
        code_points = [code_point for _, code_point in run]
        first, last = f"\\U{code_points[0]:08x}", f"\\U{code_points[-1]:08x}"
        ranges.append(first if first == last else f"{first}-{last}")
    return f"[{''.join(ranges)}]"


@cache
def _build_character_tables() -> _CharacterTables:
    sources: defaultdict[str, set[str]] = defaultdict(set)
    ligature_pairs: set[tuple[str, str]] = set()
    aliased: set[str] = set()
    gap_characters = []
    code_points = chain(
        range(_HANGUL_SYLLABLES.start), range(_HANGUL_SYLLABLES.stop, _MAPPED_CODE_POINTS_END)
    )
    for character in map(chr, code_points):
        if unicodedata.combining(character) or character.isspace():
            gap_characters.append(character)
        if character == "ı" or character.casefold() != character or unicodedata.decomposition(character):
            decomposed = decompose_caseless(character)
            letters = _get_letters(decomposed)
            for part in decomposed:
                sources[part].add(character)
            ligature_pairs.update(pairwise(letters))
            if not letters:
                gap_characters.append(character)
            if not unicodedata.is_normalized("NFC", character):
                aliased.update(unicodedata.normalize("NFD", character))
    return _CharacterTables(dict(sources), ligature_pairs, aliased, _format_class(set(gap_characters)) + "*")

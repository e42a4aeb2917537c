"""Identify the script of a text by the first word of its letters' Unicode names, such as LATIN."""

import unicodedata
from collections import Counter

# The scripts of XLM-R's hundred languages.
_XLM_R_SCRIPTS = (
    "ARABIC", "ARMENIAN", "BENGALI", "CJK", "CYRILLIC", "DEVANAGARI", "ETHIOPIC", "GEORGIAN", "GREEK",
    "GUJARATI", "GURMUKHI", "HANGUL", "HEBREW", "HIRAGANA", "KANNADA", "KATAKANA", "KHMER", "LAO", "LATIN",
    "MALAYALAM", "MYANMAR", "ORIYA", "SINHALA", "TAMIL", "TELUGU", "THAI",
)  # fmt: skip


def find_main_script(text: str) -> str:
    """Return the script of most letters in `text`, or "" if it has none."""
    return next((script for script, _ in _count_scripts(text).most_common(1)), "")


def is_script_supported(text: str) -> bool:
    """Return whether at least half of the letters in `text` are in scripts that XLM-R covers.

    In any other script, XLM-R maps every word to the same unknown piece.
    """
    counts = _count_scripts(text)
    return (
        sum(count for script, count in counts.items() if script.startswith(_XLM_R_SCRIPTS))
        >= counts.total() / 2
    )


def _count_scripts(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        counts[unicodedata.name(letter, "").partition(" ")[0]] += count
    return counts

"""Normalize typographic punctuation, which is common in raw text but rare in treebanks, to ASCII."""

from collections.abc import Container

_ASCII_PUNCTUATION = {
    **dict.fromkeys("’‘‚ʼ", "'"),
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("‐‑–—", "-"),
    "…": ".",
}


def build_punctuation_table(known_characters: Container[str]) -> dict[int, str]:
    """Return a `str.translate` table to ASCII for the typographic punctuation outside `known_characters`."""
    return {
        ord(character): replacement
        for character, replacement in _ASCII_PUNCTUATION.items()
        if character not in known_characters
    }


def normalize_apostrophes(form: str) -> str:
    """Replace typographic apostrophes in `form` by ASCII apostrophes."""
    return form.replace("’", "'")

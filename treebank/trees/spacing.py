"""Encode the whitespace after a token as the MISC items `SpaceAfter` and `SpacesAfter`."""

from collections.abc import Iterable

from treebank.trees.sentence import BLANK

_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n"}
_SPACING_PREFIXES = ("SpaceAfter=", "SpacesAfter=")


def encode_spacing(gap: str) -> str:
    """Return the MISC value for a token that is followed by the whitespace `gap`."""
    if gap == " ":
        return BLANK
    if not gap:
        return "SpaceAfter=No"
    return "SpacesAfter=" + "".join(_ESCAPES.get(space, f"\\u{ord(space):04X}") for space in gap)


def extract_spacing(misc: str) -> str:
    """Return only the spacing items of `misc`."""
    return join_items(item for item in misc.split("|") if item.startswith(_SPACING_PREFIXES))


def remove_spacing(misc: str) -> str:
    """Return `misc` without its spacing items."""
    return join_items(item for item in misc.split("|") if not item.startswith(_SPACING_PREFIXES))


def get_gap_length(misc: str) -> int:
    """Return the number of source characters between a token with `misc` and the next token."""
    spacing = extract_spacing(misc)
    return 0 if "SpaceAfter=No" in spacing else spacing.count("\\") or 1


def join_items(items: Iterable[str]) -> str:
    """Join the non-blank `items` into a FEATS or MISC value, which is `_` if there are none."""
    return "|".join(item for item in items if item not in ("", BLANK)) or BLANK

"""The writing direction of a text."""

import unicodedata


def is_right_to_left(text: str) -> bool:
    """Return whether `text` has more right-to-left than left-to-right characters."""
    directions = [unicodedata.bidirectional(character) for character in text]
    return directions.count("R") + directions.count("AL") > directions.count("L")

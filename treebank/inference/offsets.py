"""Locate tokens, which are in NFC, in a text that may have any Unicode normalization form."""

import unicodedata

from treebank.formats.text_cleaning import is_blank
from treebank.trees.sentence import remove_whitespace


class TextCursor:
    """Consumes a text token by token. The tokens must spell all its visible characters.

    Canonically equivalent strings have decompositions of equal length, so lengths are compared in NFD.
    """

    def __init__(self, text: str) -> None:
        self._text, self._index = text, 0
        self._surplus = 0  # code points of the previous character's decomposition that no token has covered

    def consume_token(self, form: str) -> tuple[int, int]:
        """Return the start and end offsets of the next token, `form`.

        Two tokens that divide one precomposed character both include it.
        """
        code_points = remove_whitespace(unicodedata.normalize("NFD", form))
        matched_count, start = self._surplus, self._index - bool(self._surplus)
        while matched_count < len(code_points):
            character = self._text[self._index]
            self._index += 1
            if character == code_points[matched_count] or not is_blank(character):
                matched_count += len(unicodedata.normalize("NFD", character))
            elif not matched_count:
                start = self._index
        self._surplus = matched_count - len(code_points)
        return start, self._index

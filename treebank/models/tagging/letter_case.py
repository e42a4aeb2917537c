"""Change letter case as a treebank's language does, and without changing the length of a text."""

from collections.abc import Collection

_MIN_DOTLESS_FRACTION = 0.02  # of the forms of a language that distinguishes dotted and dotless i


class LetterCase:
    """Unicode's case mapping, with Turkish dotted and dotless i if `forms` have them."""

    def __init__(self, forms: Collection[str]) -> None:
        self._is_turkic = sum("ı" in form for form in forms) > _MIN_DOTLESS_FRACTION * len(forms)

    def to_lower(self, text: str) -> str:
        """Return `text` in lowercase. `str.lower` would make two characters of İ."""
        return (text.replace("I", "ı") if self._is_turkic else text).replace("İ", "i").lower()

    def to_upper(self, character: str) -> str:
        """Return `character` in uppercase, or unchanged if that has several characters, as for ß."""
        uppercase = "İ" if self._is_turkic and character == "i" else character.upper()
        return uppercase if len(uppercase) == 1 else character

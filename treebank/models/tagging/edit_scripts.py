"""Edit scripts, which turn a form into its lemma by replacing a prefix and a suffix."""

from difflib import SequenceMatcher
from os.path import commonprefix
from typing import NamedTuple

_MIN_STEM_CHARACTERS = 2  # of a common substring that does not start both strings


class EditScript(NamedTuple):
    """The affixes to remove from a lowercase form, and those to add."""

    old_prefix: str
    new_prefix: str
    old_suffix: str
    new_suffix: str

    @classmethod
    def from_pair(cls, form: str, lemma: str) -> "EditScript":
        """Return the script that keeps the longest common substring of `form` and `lemma`."""
        form_start, lemma_start, size = 0, 0, len(commonprefix([form, lemma]))  # noqa: RUF071
        if 2 * size < min(len(form), len(lemma)):
            match = SequenceMatcher(None, form, lemma, autojunk=False).find_longest_match()
            if match.size > size and match.size >= _MIN_STEM_CHARACTERS:
                form_start, lemma_start, size = match
        return cls(
            form[:form_start], lemma[:lemma_start], form[form_start + size :], lemma[lemma_start + size :]
        )

    def apply(self, form: str) -> str | None:
        """Return the lemma of `form`, or None unless it has both old affixes and a stem between them."""
        start, end = len(self.old_prefix), len(form) - len(self.old_suffix)
        if start < end and form.startswith(self.old_prefix) and form.endswith(self.old_suffix):
            return self.new_prefix + form[start:end] + self.new_suffix
        return None

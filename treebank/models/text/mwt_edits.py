"""Multiword-token expansions as character edits, and the edits that a treebank permits.

An edit is the string that replaces one character of a token. It may hold `COPY`, which stands for that
character, and `SPLIT`, which ends a word. "dámelo" becomes "da", "me" and "lo" by the edits COPY,
"a" + SPLIT, COPY, COPY + SPLIT, COPY, COPY. Edits ignore case and the style of apostrophes.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from treebank.models.text.boundaries import Expansion
from treebank.models.text.normalization import normalize_apostrophes

# CoNLL-U forms cannot contain these two characters.
COPY = "\t"
SPLIT = "\n"
_MIN_PRODUCTIVE_FORMS = 2  # an edit that fewer distinct tokens attest applies to those tokens only


def fold_form(form: str) -> str:
    """Return `form` in lowercase and with ASCII apostrophes, without changing its length."""
    return "".join(character.lower()[0] for character in normalize_apostrophes(form))


def compute_edits(token: str, words: Sequence[str]) -> list[str]:
    """Return the edit of each character of `token` that turns it into `words`."""
    source, target = fold_form(token), fold_form("".join(words))
    word_ends = set(accumulate(map(len, words[:-1])))
    edits = [""] * len(source)
    matcher = SequenceMatcher(None, source, target, autojunk=False)
    for operation, source_start, source_end, target_start, target_end in matcher.get_opcodes():
        for index in range(target_start, target_end):
            # Inserted characters go with the preceding character of the token.
            source_index = max(min(source_start + index - target_start, source_end - 1), 0)
            edits[source_index] += COPY if operation == "equal" else target[index]
            edits[source_index] += SPLIT if index + 1 in word_ends else ""
    return edits


def apply_edits(token: str, edits: Sequence[str]) -> Expansion:
    """Return the words that `edits` make of `token`, in the token's case."""
    parts = []
    for character, edit in zip(token, edits, strict=True):
        if len(token) > 1 and token.isupper():
            edit = edit.upper()
        elif character.isupper():
            edit = edit[:1].upper() + edit[1:]
        parts.append(edit.replace(COPY, character))
    return tuple("".join(parts).split(SPLIT))


class EditInventory:
    """The edits and clitics that the multiword tokens of a treebank attest."""

    def __init__(self, expansions: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Collect them from `expansions`, which are pairs of a token and its words."""
        self._words: set[str] = set()
        forms_by_edit = defaultdict(set)
        for token, words in expansions:
            self._words.update(map(fold_form, words))
            form = fold_form(token)
            for character, edit in zip(form, compute_edits(token, words), strict=True):
                forms_by_edit[character, edit.replace(SPLIT, "")].add(form)
        self._productive_edits = {
            (character, edit)
            for (character, edit), forms in forms_by_edit.items()
            if len(forms) >= _MIN_PRODUCTIVE_FORMS or edit == _remove_diacritics(character)
        }
        # The characters that always lose their diacritics, as "é" does before a Spanish clitic.
        self._unaccented = {
            character: edit
            for character, edit in self._productive_edits
            if edit == _remove_diacritics(character) and (character, COPY) not in forms_by_edit
        }

    def permits_edit(self, character: str, edit: str) -> bool:
        """Return whether `edit` may be applied to the folded `character` of a token that is not attested."""
        edit = edit.replace(SPLIT, "")
        return (
            character not in self._unaccented if edit == COPY else (character, edit) in self._productive_edits
        )

    def permits_words(self, words: Expansion) -> bool:
        """Return whether `words` are a host and attested clitics, and none starts inside a grapheme."""
        return (
            len(words) > 1
            and all(word.strip() and not unicodedata.category(word[0]).startswith("M") for word in words)
            and sum(fold_form(word) not in self._words for word in words) <= 1
        )

    def repair_expansion(self, token: str, words: Sequence[str]) -> Expansion | None:
        """Return the predicted `words` of `token` without the edits that are not permitted.

        The word boundaries are kept. Return None if the result is not a permitted expansion.
        """
        edits = compute_edits(token, words)
        for index, character in enumerate(fold_form(token)):
            if not self.permits_edit(character, edits[index]):
                edits[index] = self._unaccented.get(character, COPY) + SPLIT * (SPLIT in edits[index])
        repaired = apply_edits(token, edits)
        return repaired if self.permits_words(repaired) else None


def _remove_diacritics(character: str) -> str:
    return unicodedata.normalize("NFD", character)[0]

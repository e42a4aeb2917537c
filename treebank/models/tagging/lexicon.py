"""Count the analyses of each form in the training trees."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from treebank.models.tagging.letter_case import LetterCase
from treebank.models.tagging.supervision import MASKED, is_foreign
from treebank.models.text.normalization import normalize_apostrophes
from treebank.trees.sentence import Sentence

_LEXICON_FILE = "lexicon.json"
_MIN_FIXED_COUNT = 10
_CACHE_SIZE = 20_000


class Entry(NamedTuple):
    """A form with one analysis. Any column may be `MASKED`."""

    form: str
    upos: str
    xpos: str
    feats: str
    lemma: str


class Lexicon:
    """The number of occurrences of each entry, most frequent first."""

    def __init__(self, counts: Counter[Entry]) -> None:
        self.counts = Counter(dict(counts.most_common()))
        self.letter_case = LetterCase({entry.form for entry in counts})
        self._entries_by_form: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in self.counts:
            self._entries_by_form[self.letter_case.to_lower(entry.form)].append(entry)
        self.find_fixed_value = lru_cache(_CACHE_SIZE)(self._find_fixed_value)

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sentence]) -> Self:
        """Count the words of `sentences`. Those of a foreign sentence add their tags, with an empty form."""
        counts: Counter[Entry] = Counter()
        for sentence in sentences:
            has_forms = not is_foreign(sentence)
            counts.update(
                Entry(
                    normalize_apostrophes(word.form) if has_forms else "",
                    word.upos,
                    word.xpos,
                    word.feats,
                    word.lemma,
                )
                for word in sentence.words
            )
        return cls(counts)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the lexicon that `save` wrote."""
        rows = json.loads((directory / _LEXICON_FILE).read_text("utf-8"))
        return cls(Counter({Entry(*row[: len(Entry._fields)]): row[-1] for row in rows}))

    def save(self, directory: Path) -> None:
        """Write one row of form, UPOS, XPOS, FEATS, lemma and count for each entry."""
        rows = [[*entry, count] for entry, count in self.counts.items()]
        (directory / _LEXICON_FILE).write_text(json.dumps(rows, ensure_ascii=False), "utf-8")

    def get_entries(self, form: str) -> list[Entry]:
        """Return the entries of the normalized `form` in any letter case, most frequent first."""
        return self._entries_by_form.get(self.letter_case.to_lower(form), [])

    def _find_fixed_value(self, form: str, column: str, upos: str | None = None) -> str | None:
        """Return the value of `column` if the treebank has `form` ten times or more, always with that value.

        With `upos`, only the occurrences that have this UPOS or a masked one count.
        """
        values: Counter[str] = Counter()
        for entry in self.get_entries(form):
            if entry.form == form and (upos is None or entry.upos in (upos, MASKED)):
                values[getattr(entry, column)] += self.counts[entry]
        del values[MASKED]
        return next(iter(values)) if len(values) == 1 and values.total() >= _MIN_FIXED_COUNT else None

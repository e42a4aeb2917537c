"""Dictionary-match features for the tokenizer, for languages in which spaces do not delimit words."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from treebank.trees.sentence import Sentence, has_space_after

_MAX_WORD_UNITS = 8  # a unit is a character, or a syllable if words contain spaces
_LENGTH_CLASS_COUNT = 3  # words of two units, of three, and of more
_POSITION_CLASS_COUNT = 3  # first, not last, and last
_FEATURE_VALUE = 2.0  # scaled relative to the character embeddings


@dataclass(frozen=True)
class Lexicon:
    """The frequencies of the lowercased tokens in the training data."""

    counts: dict[str, int]  # empty where spaces mark words
    spaces_in_tokens: bool

    @classmethod
    def from_treebank(cls, treebank: Sequence[Sentence]) -> "Lexicon":
        """Count the tokens of `treebank`. The counts are left empty if spaces delimit its words."""
        sentences = [[token for token, _ in sentence.iter_tokens()] for sentence in treebank]
        forms = [token.form.lower() for tokens in sentences for token in tokens]
        unspaced_count = sum(
            not has_space_after(first) and (first.form[-1] + second.form[0]).isalpha()
            for tokens in sentences
            for first, second in pairwise(tokens)
        )
        spaced_form_count = sum(" " in form for form in forms)
        is_useful = spaced_form_count > 0.05 * len(forms) or unspaced_count > 0.2 * len(forms)
        return cls(dict(Counter(forms)) if is_useful else {}, spaced_form_count > 0.002 * len(forms))

    @property
    def feature_count(self) -> int:
        """The number of features per character."""
        return _LENGTH_CLASS_COUNT * _POSITION_CLASS_COUNT if self.counts else 0

    def compute_features(self, text: str, training: bool = False) -> NDArray[np.float32]:
        """Return features [character, feature_count] that mark the known words in `text`.

        If `training`, words that occur once are treated as unknown, to simulate unseen words.
        """
        features = np.zeros((len(text), self.feature_count), dtype=np.float32)
        unit = r"\w+|\S" if self.spaces_in_tokens else r"\S"
        units = [match.span() for match in re.finditer(unit, text)] if self.counts else []
        min_count = 2 if training else 1
        for index, (start, _) in enumerate(units):
            for length_class, (_, end) in enumerate(units[index + 1 : index + _MAX_WORD_UNITS]):
                if self.counts.get(text[start:end].lower(), 0) >= min_count:
                    column = _POSITION_CLASS_COUNT * min(length_class, _LENGTH_CLASS_COUNT - 1)
                    features[start, column] = features[end - 1, column + 2] = _FEATURE_VALUE
                    features[start : end - 1, column + 1] = _FEATURE_VALUE
        return features

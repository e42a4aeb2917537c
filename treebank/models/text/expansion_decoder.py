"""Turn the edit probabilities of a token's characters into probabilities of permitted expansions."""

import heapq
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from treebank.models.text.boundaries import Expansion, Probabilities
from treebank.models.text.mwt_edits import SPLIT, apply_edits, fold_form
from treebank.models.text.token_lexicon import LOOKUP, TokenLexicon

_BEAM_SIZE = 8
_MIN_PROBABILITY = 1e-3  # of an edit sequence that the search extends
_MAX_TOKEN_CHARACTERS = 40  # a longer token is expanded only as attested
_NETWORK_PSEUDOCOUNT = 1.0  # the network's weight against the occurrences of an unambiguous form


class ExpansionDecoder:
    """Search for the expansions that `lexicon` permits, given probabilities for the edits in `labels`."""

    def __init__(self, lexicon: TokenLexicon, labels: Sequence[str]) -> None:
        self._lexicon, self._labels = lexicon, labels
        self._is_split = np.array([SPLIT in label for label in labels])
        self._label_groups = (self._is_split & [label != LOOKUP for label in labels], ~self._is_split)
        self._get_label_mask = lru_cache(10_000)(self._compute_label_mask)

    def score_expansions(self, form: str, probabilities: Probabilities) -> dict[Expansion, float]:
        """Return the probability of the whole token and of each expansion, from [character, label]."""
        whole_probability = float(probabilities[:, ~self._is_split].sum(axis=1).prod().clip(max=1))
        scores: dict[Expansion, float] = {(form,): whole_probability}
        if (
            1 - whole_probability > _MIN_PROBABILITY
            and len(form) <= _MAX_TOKEN_CHARACTERS
            and " " not in form
        ):
            for probability, edits in self._search_edits(form, probabilities):
                if self._lexicon.inventory.permits_words(words := apply_edits(form, edits)):
                    scores[words] = scores.get(words, 0) + probability
        counts = self._lexicon.count_expansions(form)
        # The probability of LOOKUP, and of expansions that are not permitted, goes to the attested ones.
        remainder = max(1 - sum(scores.values()), 0)
        expansion_counts = {words: count for words, count in counts.items() if len(words) > 1}
        for words, count in expansion_counts.items():
            scores[words] = scores.get(words, 0) + remainder * count / sum(expansion_counts.values())
        if len(counts) == 1:  # for an ambiguous form, the context alone decides
            total = sum(counts.values()) + _NETWORK_PSEUDOCOUNT
            return {
                words: (counts.get(words, 0) + _NETWORK_PSEUDOCOUNT * score) / total
                for words, score in scores.items()
            }
        return scores

    def _search_edits(self, form: str, probabilities: Probabilities) -> list[tuple[float, list[str]]]:
        """Return the most probable sequences of permitted edits, by beam search."""
        beam: list[tuple[float, list[str]]] = [(1.0, [])]
        for character, row in zip(fold_form(form), probabilities, strict=True):
            # The permitted edits share the probability of all edits that split, or do not split, as they do.
            permitted = (row + np.finfo(np.float32).tiny) * self._get_label_mask(character)
            options = [
                (float(row[group].sum() * (permitted[index] / permitted[group].sum())), self._labels[index])
                for group in self._label_groups
                for index in np.flatnonzero(permitted * group).tolist()
            ]
            beam = heapq.nlargest(
                _BEAM_SIZE,
                (
                    (probability * edit_probability, [*edits, edit])
                    for probability, edits in beam
                    for edit_probability, edit in options
                    if probability * edit_probability > _MIN_PROBABILITY
                ),
            )
        return beam

    def _compute_label_mask(self, character: str) -> NDArray[np.bool_]:
        return np.array([self._lexicon.inventory.permits_edit(character, label) for label in self._labels])

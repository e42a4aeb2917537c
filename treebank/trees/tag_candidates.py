"""The tagger's candidate tags and lemmas for each word, with their probabilities."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from treebank.trees.sentence import Sentence, Word

REVIEWED_TAG_COLUMNS = ("upos", "feats", "lemma")  # the other two depend on UPOS

Distribution = dict[str, float]  # the predicted value first; the remaining mass belongs to unlisted values


class UposCandidate(NamedTuple):
    """A UPOS's probability, and the other columns given that UPOS."""

    probability: float
    xpos: str
    feats: Distribution
    lemma: Distribution

    def build_word(self, form: str, upos: str) -> Word:
        """Return the word `form` with `upos` and the predicted value of each other column."""
        return Word(form, next(iter(self.lemma)), upos, self.xpos, next(iter(self.feats)))


TagCandidates = dict[str, UposCandidate]  # of one word, by UPOS, the predicted one first


def get_distribution(candidates: TagCandidates, column: str, upos: str) -> Distribution:
    """Return the distribution of `column` given `upos`. It is empty if `upos` is not a candidate."""
    if column == "upos":
        return {tag: candidate.probability for tag, candidate in candidates.items()}
    return getattr(candidates[upos], column) if upos in candidates else {}


def list_certain_candidates(sentence: Sentence) -> list[TagCandidates]:
    """Return each word's own tags as its only candidate, for a model that provides no alternatives."""
    return [
        {word.upos: UposCandidate(1.0, word.xpos, {word.feats: 1.0}, {word.lemma: 1.0})}
        for word in sentence.words
    ]


def encode_candidates(words: Iterable[TagCandidates]) -> list[Any]:
    """Return the stored format. It has lists of pairs, because JSONB does not keep the order of keys."""
    return [
        [
            [upos, probability, xpos, list(feats.items()), list(lemmas.items())]
            for upos, (probability, xpos, feats, lemmas) in candidates.items()
        ]
        for candidates in words
    ]


def decode_candidates(stored: Sequence[Any]) -> list[TagCandidates]:
    """Return the candidates of each word from the format of `encode_candidates`."""
    return [
        {
            upos: UposCandidate(probability, xpos, dict(feats), dict(lemmas))
            for upos, probability, xpos, feats, lemmas in candidates
        }
        for candidates in stored
    ]

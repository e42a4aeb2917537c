"""Predict lemmas from the lexicon, and for other words by ranking candidates."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from treebank.models.tagging.compounds import CompoundSplitter, find_separator
from treebank.models.tagging.lemma_candidates import CandidateGenerator, PieceSplitter, TaggedForm
from treebank.models.tagging.lexicon import Entry, Lexicon
from treebank.models.tagging.ranker import Candidates, FeatureRanker
from treebank.models.tagging.supervision import MASKED, MIN_ANNOTATED_FRACTION
from treebank.models.tagging.word_features import describe_shape
from treebank.models.text.normalization import normalize_apostrophes
from treebank.trees.sentence import BLANK

_MAX_WORD_CHARACTERS = 40  # a longer unknown word is its own lemma
_UNSEEN_LEMMA_COUNT = 0.05  # the pseudocount of all lemmas that the lexicon lacks for a form
_MIN_ALTERNATIVE_PROBABILITY = 0.005
_CACHE_SIZE = 20_000
_RANKER_NAMES = ("stems", "casing", "compounds")


class LemmaPrediction(NamedTuple):
    """Lemmas with their uncalibrated probabilities, the predicted one first."""

    probabilities: dict[str, float]
    is_from_lexicon: bool

    @property
    def lemma(self) -> str:
        """The predicted lemma."""
        return next(iter(self.probabilities))


class LemmaModel:
    """The lexicon, and for unknown words one ranker each for the stem, its letter case and its compounds."""

    def __init__(self, lexicon: Lexicon, split_pieces: PieceSplitter) -> None:
        self._lexicon = lexicon
        self._to_lower, self._to_upper = lexicon.letter_case.to_lower, lexicon.letter_case.to_upper
        counts = {entry: count for entry, count in lexicon.counts.items() if entry.lemma != MASKED}
        self._entries = [entry for entry in counts if entry.lemma != BLANK]
        if sum(counts[entry] for entry in self._entries) < MIN_ANNOTATED_FRACTION * sum(counts.values()):
            self._entries = []
        pairs = [(entry.form, entry.lemma) for entry in self._entries]
        self._separator = find_separator(pairs)
        self._apostrophe = max("'’", key=lambda apostrophe: sum(apostrophe in lemma for _, lemma in pairs))
        self._generator = CandidateGenerator(map(self._get_stem_example, self._entries), split_pieces)
        self._splitter = CompoundSplitter(
            [
                parts
                for entry in self._entries
                for parts in (self._get_parts(entry), [self._to_lower(entry.form)])
            ]
            if self._separator
            else [],
            split_pieces,
        )
        self._forms_by_lemma: dict[str, set[str]] = {}
        for entry in self._entries:
            self._forms_by_lemma.setdefault(self._join_parts(entry), set()).add(entry.form)
        self._rankers: dict[str, FeatureRanker] = {}
        self._predict_cached = lru_cache(_CACHE_SIZE)(self._predict)

    def fit(self, max_examples: int, seed: int) -> None:
        """Train the rankers on up to `max_examples` entries, rare forms first."""
        entries = [entry for entry in self._entries if len(entry.form) <= _MAX_WORD_CHARACTERS]
        random.Random(seed).shuffle(entries)
        entries.sort(key=lambda entry: self._lexicon.counts[entry] > 2)
        del entries[max_examples:]
        compounds = dict.fromkeys((tuple(self._get_parts(entry)), entry.upos) for entry in entries)
        self._rankers = {
            "stems": FeatureRanker.fit(self._iter_stem_examples(entries)),
            "casing": FeatureRanker.fit(self._iter_casing_examples(entries)),
            "compounds": FeatureRanker.fit(
                example
                for parts, upos in (compounds if self._separator else ())
                for example in self._splitter.iter_examples(parts, upos)
            ),
        }

    def load_rankers(self, directory: Path) -> None:
        """Load the rankers that `save_rankers` wrote."""
        self._rankers = {
            name: FeatureRanker.load(directory / f"{name}.safetensors") for name in _RANKER_NAMES
        }

    def save_rankers(self, directory: Path) -> None:
        """Write the rankers to `directory`. The rest of the model is derived from the lexicon."""
        for name, ranker in self._rankers.items():
            ranker.save(directory / f"{name}.safetensors")

    def predict(self, word: TaggedForm, is_approximate: bool = False) -> LemmaPrediction:
        """Return the lemmas of `word`. If `is_approximate`, rank only those of the best edit scripts."""
        return self._predict_cached(word, is_approximate)

    def _predict(self, word: TaggedForm, is_approximate: bool) -> LemmaPrediction:
        if not self._entries:
            return LemmaPrediction({BLANK: 1.0}, is_from_lexicon=True)
        if prediction := self._look_up(word):
            return prediction
        if len(word.form) > _MAX_WORD_CHARACTERS:
            return LemmaPrediction({word.form.replace("'", self._apostrophe): 0.5}, is_from_lexicon=False)
        stems = self._generator.propose(word._replace(form=self._to_lower(word.form)), is_approximate)
        probabilities: dict[str, float] = {}
        for stem, stem_probability in self._rankers["stems"].rank(stems):
            if probabilities and stem_probability < _MIN_ALTERNATIVE_PROBABILITY:
                break
            for lemma, probability in self._iter_spellings(word, stem, stem_probability):
                if not probabilities or probability >= _MIN_ALTERNATIVE_PROBABILITY:
                    probabilities.setdefault(lemma, probability)
            if is_approximate:
                break
        return LemmaPrediction(probabilities, is_from_lexicon=False)

    def _iter_spellings(self, word: TaggedForm, stem: str, probability: float) -> Iterator[tuple[str, float]]:
        """Yield `stem`, which has `probability`, with each letter case and compound split, the best first."""
        min_probability = _MIN_ALTERNATIVE_PROBABILITY / probability
        splits = (
            self._splitter.list_splits(stem, word.upos, self._rankers["compounds"], min_probability)
            if self._separator
            else [([], 1.0)]
        )
        casings = self._rankers["casing"].rank(self._describe_casings(word, stem))
        for (lemma, casing_probability), (offsets, split_probability) in product(casings, splits):
            for offset in offsets:
                lemma = lemma[:offset] + self._separator + lemma[offset:]
            lemma = " ".join(lemma.split()).replace("'", self._apostrophe) or word.form
            yield lemma, probability * casing_probability * split_probability

    def _look_up(self, word: TaggedForm) -> LemmaPrediction | None:
        """Return the fixed lemma of `word`, or the most frequent of the best matching entries of its UPOS."""
        missing_values = (MASKED,) if word.form == BLANK else (MASKED, BLANK)
        entries = [
            entry for entry in self._lexicon.get_entries(word.form) if entry.lemma not in missing_values
        ]
        fixed_lemma = self._lexicon.find_fixed_value(word.form, "lemma")
        fixed_entries = [entry for entry in entries if (entry.form, entry.lemma) == (word.form, fixed_lemma)]
        entries = fixed_entries or [entry for entry in entries if entry.upos in (word.upos, MASKED)]
        if not entries:
            return None
        entries = [entry for entry in entries if entry.form == word.form] or entries
        entries = [entry for entry in entries if entry.feats in (word.feats, MASKED)] or entries
        entries = [entry for entry in entries if entry.xpos in (word.xpos, MASKED)] or entries
        counts: Counter[str] = Counter()
        for entry in entries:
            counts[entry.lemma] += self._lexicon.counts[entry]
        total = counts.total() + _UNSEEN_LEMMA_COUNT
        probabilities: dict[str, float] = {}
        for lemma, count in counts.most_common():
            casings = [(lemma, 1.0)]
            if entries[0].form != word.form and not (self._separator and self._separator in lemma):
                casings = self._rankers["casing"].rank(self._describe_casings(word, self._to_lower(lemma)))
            for cased_lemma, casing_probability in casings:
                probabilities.setdefault(cased_lemma, count / total * casing_probability)
        return LemmaPrediction(probabilities, is_from_lexicon=True)

    def _describe_casings(self, word: TaggedForm, stem: str) -> dict[str, list[str]]:
        """Return the features of each way to capitalize the lowercase lemma `stem`."""
        form = word.form
        is_uppercase = len(form) > 1 and form.isupper()
        copied = "".join(
            form[index]
            if self._to_lower(form[index : index + 1]) == character
            else (self._to_upper(character) if is_uppercase else character)
            for index, character in enumerate(stem)
        )
        initial = copied[0] if copied[0].isupper() else self._to_upper(stem[0])
        variants = {"lower": stem, "copy": copied, "title": initial + stem[1:]}
        shape = describe_shape(form)
        candidates: dict[str, list[str]] = {}
        for name, lemma in variants.items():
            is_known = any(other != form for other in self._forms_by_lemma.get(lemma, ()))
            candidates.setdefault(lemma, [f"known {is_known} {word.upos}"]).extend(
                f"{name} {context}"
                for context in (
                    "",
                    word.upos,
                    f"{word.upos} {word.xpos}",
                    f"{word.upos} {shape}",
                    f"{word.upos} {word.feats} {shape}",
                    f"{word.upos} {stem[-3:]}",
                )
            )
        return candidates

    def _iter_stem_examples(self, entries: Sequence[Entry]) -> Iterator[tuple[Candidates, int]]:
        for word, stem in dict.fromkeys(map(self._get_stem_example, entries)):
            yield from _iter_example(self._generator.propose(word), stem)

    def _iter_casing_examples(self, entries: Sequence[Entry]) -> Iterator[tuple[Candidates, int]]:
        for entry in entries:
            word, lemma = TaggedForm(entry.form, entry.upos, entry.xpos, entry.feats), self._join_parts(entry)
            yield from _iter_example(self._describe_casings(word, self._to_lower(lemma)), lemma)

    def _get_stem_example(self, entry: Entry) -> tuple[TaggedForm, str]:
        word = TaggedForm(self._to_lower(entry.form), entry.upos, entry.xpos, entry.feats)
        return word, self._to_lower(self._join_parts(entry))

    def _get_parts(self, entry: Entry) -> list[str]:
        """Return the lowercase parts of the lemma of `entry`."""
        lemma = self._to_lower(normalize_apostrophes(entry.lemma))
        return lemma.split(self._separator) if self._is_compound(entry) else [lemma]

    def _join_parts(self, entry: Entry) -> str:
        """Return the lemma of `entry` without compound separators, and with apostrophes as in its form."""
        lemma = normalize_apostrophes(entry.lemma)
        return lemma.replace(self._separator, "") if self._is_compound(entry) else lemma

    def _is_compound(self, entry: Entry) -> bool:
        return (
            bool(self._separator)
            and self._separator not in entry.form
            and all(entry.lemma.split(self._separator))
        )


def _iter_example(candidates: dict[str, list[str]], correct: str) -> Iterator[tuple[Candidates, int]]:
    """Yield `candidates` as an example, unless they lack `correct` or offer no alternative."""
    if correct in candidates and len(candidates) > 1:
        yield list(candidates.values()), list(candidates).index(correct)

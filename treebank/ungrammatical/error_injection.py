"""Inject errors into clean sentences, sampled from real corrections and from the treebank's vocabulary."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from treebank.formats.parallel import SentencePair
from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.ungrammatical.alignment import align

_FUNCTION_TAGS = {"ADP", "AUX", "CCONJ", "DET", "PART", "PRON", "PUNCT", "SCONJ"}
_DEFAULT_ERROR_RATES = (0, 0.05, 0.1, 0.15, 0.2, 0.3)  # errors per word, used without real corrections
_UNNECESSARY_WORD_FRACTION = 0.2  # of all errors
_SMOOTHING_COUNT = 5  # at this count, a word's own error rate and the mean rate have equal weight
_MISSING_FORM = ""


class ErrorInjector:
    """Samples errors from those in real corrections, and generates others from the treebank's words."""

    def __init__(self, treebank: Sequence[Sentence], real_pairs: Sequence[SentencePair], seed: int) -> None:
        self._rng = random.Random(seed)
        self._inflections: defaultdict[str, list[str]] = defaultdict(list)  # by lemma
        self._forms_by_upos: defaultdict[str, list[str]] = defaultdict(list)
        for word in (word for sentence in treebank for word in sentence.words):
            self._forms_by_upos[word.upos].append(word.form)
            if word.lemma != BLANK and word.form.lower() not in self._inflections[word.lemma]:
                self._inflections[word.lemma].append(word.form.lower())
        self._form_counts: Counter[str] = Counter()
        self._observed_errors: defaultdict[str, list[str]] = defaultdict(list)  # by corrected form
        self._unnecessary_forms: list[str] = []
        self._error_rates = [
            self._record_errors(pair.source.forms, pair.corrected.forms) for pair in real_pairs
        ]
        self._mean_error_rate = (sum(map(len, self._observed_errors.values())) + 1) / (
            self._form_counts.total() + 8
        )
        tags = sorted(_FUNCTION_TAGS & self._forms_by_upos.keys() or self._forms_by_upos.keys())
        self._unnecessary_forms = self._unnecessary_forms or [
            form for tag in tags for form in self._forms_by_upos[tag]
        ]

    def _record_errors(self, source: list[str], corrected: list[str]) -> float:
        """Record the errors of one real pair, and return its errors per word, capped at 0.6."""
        pairs, errors = align(source, corrected)
        source_forms = {corrected_id: source[source_id - 1] for source_id, corrected_id in pairs.items()}
        self._form_counts.update(corrected)
        for corrected_id, form in enumerate(corrected, 1):
            if source_forms.get(corrected_id) != form:
                self._observed_errors[form].append(source_forms.get(corrected_id, _MISSING_FORM))
        self._unnecessary_forms += [
            form for source_id, form in enumerate(source, 1) if source_id not in pairs
        ]
        return min(errors.total() / len(corrected), 0.6)

    def inject_errors(self, sentence: Sentence) -> SentencePair:
        """Return a pair of `sentence` with errors and `sentence` itself. As in real text, some get none."""
        rng = self._rng
        forms = []
        error_rate = rng.choice(self._error_rates or _DEFAULT_ERROR_RATES)
        for word in sentence.words:
            if rng.random() < error_rate * _UNNECESSARY_WORD_FRACTION:
                forms.append(rng.choice(self._unnecessary_forms))
            observed_errors = self._observed_errors.get(word.form, [])
            relative_error_rate = (len(observed_errors) / self._mean_error_rate + _SMOOTHING_COUNT) / (
                self._form_counts[word.form] + _SMOOTHING_COUNT
            )
            if rng.random() >= error_rate * (1 - _UNNECESSARY_WORD_FRACTION) * relative_error_rate:
                forms.append(word.form)
            elif rng.random() < len(observed_errors) / (len(observed_errors) + 2):
                forms.append(rng.choice(observed_errors))
            else:
                forms.append(self._generate_error(word))
        return SentencePair(Sentence.of_forms(list(filter(None, forms)) or sentence.forms), sentence)

    def _generate_error(self, word: Word) -> str:
        """Return an erroneous form of `word`: an omission, another inflection or word, or a typo."""
        rng = self._rng
        random_value = rng.random()
        other_inflections = [
            form for form in self._inflections.get(word.lemma, ()) if form != word.form.lower()
        ]
        if random_value < (0.45 if word.upos in _FUNCTION_TAGS else 0.1):
            return _MISSING_FORM
        if other_inflections and random_value < 0.6:
            return rng.choice(other_inflections)
        if word.upos in _FUNCTION_TAGS or random_value > 0.85 or len(word.form) < 3:
            return rng.choice(self._forms_by_upos[word.upos])
        if word.form.istitle() and random_value < 0.4:
            return word.form.lower()
        index = rng.randrange(1, len(word.form) - 1)
        prefix, letter, suffix = word.form[:index], word.form[index], word.form[index + 1 :]
        random_letter = rng.choice(rng.choice(self._forms_by_upos[word.upos]).lower())
        return prefix + rng.choice(
            [suffix, letter * 2 + suffix, random_letter + suffix, suffix[0] + letter + suffix[1:]]
        )

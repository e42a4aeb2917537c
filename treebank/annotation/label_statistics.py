"""Counts of how relations, tags and features co-occur in the training trees."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Self

from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.trees.tag_candidates import UposCandidate

Counts = Mapping[str, Mapping[str, int]]  # by context, then by outcome

_PSEUDO_COUNT = 5  # the weight of the less specific context in a smoothed probability
_CACHE_SIZE = 50_000
_MIN_PROBABILITY = 1e-3
_MAX_FALLBACK_BUNDLES = 5
_SHARED_FEATURE_FACTOR = 20  # for a fallback bundle, per feature that the word already has
_FALLBACK_PROBABILITY = 0.7  # the total of all fallback values


def describe_attachment(sentence: Sentence, word_id: int, head: int) -> str:
    """Return the UPOS of `head`, and the side on which word `word_id` attaches to it."""
    return _format_attachment(sentence.words[head - 1].upos if head else "", word_id < head)


def _format_attachment(head_upos: str, is_left: bool) -> str:
    return f"{head_upos} {'left' if is_left else 'right'}" if head_upos else "root"


class LabelStatistics:
    """Smoothed conditional probabilities. Without counts, no label is preferred to another."""

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        self._totals = {context: sum(outcomes.values()) for context, outcomes in counts.items()}
        self.score_relation = lru_cache(_CACHE_SIZE)(self._score_relation)
        self.score_arc = lru_cache(_CACHE_SIZE)(self._score_arc)
        self.score_bundle = lru_cache(_CACHE_SIZE)(self._score_bundle)

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sentence]) -> Self:
        """Count the labels of `sentences`. A word without a UPOS is ignored."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for sentence in sentences:
            for word_id, word in enumerate(sentence.words, 1):
                if word.upos == BLANK:
                    continue
                attachment = describe_attachment(sentence, word_id, word.head or 0)
                for context in ("deprel", f"deprel {word.upos}", f"deprel {word.upos} {attachment}"):
                    counts[context][word.deprel] += 1
                counts[f"attachment {word.deprel}"][attachment] += 1
                counts["attachment"][attachment] += 1
                counts[f"feats {word.upos}"][word.feats] += 1
                counts[f"xpos {word.upos} {word.feats}"][word.xpos] += 1
                for item in word.feats.split("|"):
                    counts[f"deprel {word.upos} {item}"][word.deprel] += 1
        return cls(counts)

    def _score_relation(self, deprel: str, upos: str, attachment: str = "") -> float:
        """Return the log-ratio by which `upos`, or else `attachment` given `upos`, favors `deprel`."""
        contexts = ["deprel", f"deprel {upos}", *([f"deprel {upos} {attachment}"] if attachment else [])]
        return self._compute_log_ratio(deprel, contexts)

    def _score_arc(
        self, deprel: str, upos: str, bundle: str, head_upos: str, is_left: bool
    ) -> tuple[float, ...]:
        """Return how well `deprel` fits `upos`, the attachment (given `upos`, and by itself) and `bundle`."""
        attachment = _format_attachment(head_upos, is_left)
        return (
            self.score_relation(deprel, upos),
            self.score_relation(deprel, upos, attachment),
            self._compute_log_ratio(attachment, ["attachment", f"attachment {deprel}"]),
            self.score_bundle(bundle, upos, deprel),
        )

    def _score_bundle(self, bundle: str, upos: str, deprel: str) -> float:
        """Return the sum of the log-ratios by which the features of `bundle` favor `deprel`, given `upos`."""
        return sum(
            self._compute_log_ratio(deprel, ["deprel", f"deprel {upos}", f"deprel {upos} {item}"])
            for item in bundle.split("|")
        )

    def _compute_log_ratio(self, outcome: str, contexts: list[str]) -> float:
        """Return the log-ratio of the probabilities of `outcome` in the last two of `contexts`."""
        previous = probability = _MIN_PROBABILITY
        for context in contexts:
            count = self.counts.get(context, {}).get(outcome, 0)
            previous = probability
            probability = (count + _PSEUDO_COUNT * previous) / (self._totals.get(context, 0) + _PSEUDO_COUNT)
        return math.log((probability + _MIN_PROBABILITY) / (previous + _MIN_PROBABILITY))

    def predict_relation(self, upos: str, attachment: str) -> str | None:
        """Return the most frequent relation of a word with `upos` and `attachment`, if there is one."""
        return self._find_most_frequent(f"deprel {upos} {attachment}")

    def predict_candidate(self, word: Word, upos: str) -> UposCandidate:
        """Return the other columns of `word` for a `upos` that the tagger did not consider.

        The bundles are the frequent ones of `upos` that share the most features with `word`.
        """
        items = set(word.feats.split("|")) - {BLANK}
        weights = Counter(
            {
                bundle: count * _SHARED_FEATURE_FACTOR ** len(items.intersection(bundle.split("|")))
                for bundle, count in sorted(self.counts.get(f"feats {upos}", {BLANK: 1}).items())
            }
        )
        bundles = {
            bundle: _FALLBACK_PROBABILITY * weight / weights.total()
            for bundle, weight in weights.most_common(_MAX_FALLBACK_BUNDLES)
        }
        xpos = self._find_most_frequent(f"xpos {upos} {next(iter(bundles))}") or BLANK
        lemmas = dict.fromkeys([word.lemma] if word.lemma == BLANK else [word.lemma, word.form], 0.1)
        return UposCandidate(0.0, xpos, bundles, lemmas | {word.lemma: _FALLBACK_PROBABILITY})

    def _find_most_frequent(self, context: str) -> str | None:
        outcomes = self.counts.get(context, {})
        return max(sorted(outcomes), key=outcomes.__getitem__, default=None)

"""Rank sentences by the frequent words and constructions that they would add to a treebank.

Repeatedly taking the first is the greedy algorithm for budgeted maximum coverage, with words as the cost.
"""

import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import regex

from treebank.trees.rule_tokenizer import segment_by_rule
from treebank.trees.sentence import UNANNOTATED, Sentence

MIN_CANDIDATE_WORDS = 5
MAX_CANDIDATE_WORDS = 40
_MIN_ALPHABETIC_FRACTION = 0.5  # of a candidate's words
_SUFFIX_CHARACTERS = 3
_FREQUENCY_DISCOUNT = 0.75  # a feature that occurs once in a sample is usually rarer than that suggests
_REPETITION_FACTOR = 0.02  # multiplies a feature's weight for each annotated sentence that has it
_UNTERMINATED_FACTOR = 0.5
# Features are hashed into one range of buckets for each kind: words, suffixes and constructions.
_BUCKET_COUNTS = (2**18, 2**16, 2**16)
_KIND_WEIGHTS = (1, 0.5, 0.3)  # many constructions of a weak parser are errors
_BUCKET_WEIGHTS = np.repeat(_KIND_WEIGHTS, _BUCKET_COUNTS)
_MIN_DUPLICATE_SIMILARITY = 0.6  # the Jaccard index of two sets of words
_MAX_DUPLICATE_CHECKS = 50  # bounds the time on a corpus of templates
_DIGITS = regex.compile(r"\d+")
_LETTER = regex.compile(r"\p{L}")
_TERMINAL_PUNCTUATION = regex.compile(r"[\p{Sentence_Terminal}…][\p{P}\s]*$")


class SentenceProfile(NamedTuple):
    """The properties of a sentence that the ranking reads."""

    features: np.ndarray  # the buckets of its distinct words, suffixes and constructions
    words: frozenset[str]  # normalized
    word_count: int
    is_candidate: bool  # has a moderate length, and is not mostly numbers and symbols
    is_terminated: bool  # ends with sentence-final punctuation


def normalize_word(form: str) -> str:
    """Return `form` case-folded and in NFC, with each run of digits replaced by 0."""
    return (
        form.casefold() if form.isalpha() else _DIGITS.sub("0", unicodedata.normalize("NFC", form).casefold())
    )


def list_constructions(sentence: Sentence) -> list[str]:
    """Return each arc's UPOS, relation, direction and head UPOS. Without a complete tree there are none."""
    if any(word.head is None or word.deprel == UNANNOTATED for word in sentence.words):
        return []
    tags = ["", *(word.upos for word in sentence.words)]
    return [
        f"{word.upos} {word.deprel} {'<' if head < word_id else '>'} {tags[head]}"
        for word_id, (word, head) in enumerate(zip(sentence.words, sentence.heads, strict=True), 1)
    ]


def build_profile(sentence: Sentence, is_annotated: bool = False) -> SentenceProfile:
    """Return the profile of `sentence`, which needs no tree.

    If it `is_annotated`, the rule-based tokens of its text are features too. Otherwise a token that
    annotators always split or merge would never be covered.
    """
    forms, text = sentence.forms, sentence.text
    words = frozenset(map(sys.intern, map(normalize_word, forms)))
    tokens = set(words)
    if is_annotated:
        tokens.update(normalize_word(form) for _, part in segment_by_rule(text, False) for form in part.forms)
    suffixes = (token[-_SUFFIX_CHARACTERS:] for token in tokens if len(token) > _SUFFIX_CHARACTERS + 1)
    alphabetic_count = sum(form.isalpha() or bool(_LETTER.search(form)) for form in forms)
    return SentenceProfile(
        _hash_features(tokens, suffixes, list_constructions(sentence)),
        words,
        len(forms),
        MIN_CANDIDATE_WORDS <= len(forms) <= MAX_CANDIDATE_WORDS
        and alphabetic_count >= _MIN_ALPHABETIC_FRACTION * len(forms),
        bool(_TERMINAL_PUNCTUATION.search(text[-10:])),
    )


def _hash_features(*features_by_kind: Iterable[str]) -> np.ndarray:
    starts = accumulate(_BUCKET_COUNTS, initial=0)
    buckets = {
        start + zlib.crc32(feature.encode()) % bucket_count
        for features, bucket_count, start in zip(features_by_kind, _BUCKET_COUNTS, starts, strict=False)
        for feature in features
    }
    return np.array(sorted(buckets), np.int32)


def _concatenate_features(profiles: Iterable[SentenceProfile]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int32), *(profile.features for profile in profiles)])


def rank_by_coverage(sample: Sequence[SentenceProfile], annotated: Iterable[SentenceProfile]) -> list[int]:
    """Return the indices of the candidates in `sample`, by descending gain per word, with ties in order.

    A sentence's gain is the sum of its features' frequencies in `sample`, each reduced for the `annotated`
    sentences that have it. If most of `sample` ends with punctuation, the rest are penalized as fragments.
    """
    features = _concatenate_features(sample)
    frequencies, annotated_counts = (
        np.bincount(buckets, minlength=len(_BUCKET_WEIGHTS))[features]
        for buckets in (features, _concatenate_features(annotated))
    )
    weights = (frequencies - _FREQUENCY_DISCOUNT) * _BUCKET_WEIGHTS[features]
    weights *= (_REPETITION_FACTOR ** np.arange(annotated_counts.max(initial=0) + 1))[annotated_counts]
    sentence_indices = np.repeat(np.arange(len(sample)), [len(profile.features) for profile in sample])
    gains = np.bincount(sentence_indices, weights, minlength=len(sample)).tolist()
    is_punctuated = 2 * sum(profile.is_terminated for profile in sample) > len(sample)
    scores = {
        index: gains[index]
        / profile.word_count
        * (_UNTERMINATED_FACTOR if is_punctuated and not profile.is_terminated else 1)
        for index, profile in enumerate(sample)
        if profile.is_candidate
    }
    return sorted(scores, key=scores.__getitem__, reverse=True)


def iter_best_candidates(
    sample: Sequence[SentenceProfile],
    annotated: Sequence[SentenceProfile],
    declined: Sequence[SentenceProfile] = (),
) -> Iterator[int]:
    """Yield the indices from `rank_by_coverage`, without near-duplicates of `annotated` or `declined`.

    Only the first `_MAX_DUPLICATE_CHECKS` candidates are compared.
    """
    for rank, index in enumerate(rank_by_coverage(sample, annotated)):
        if rank >= _MAX_DUPLICATE_CHECKS or not any(
            _is_near_duplicate(sample[index].words, other.words) for other in chain(declined, annotated)
        ):
            yield index


def _is_near_duplicate(first: frozenset[str], second: frozenset[str]) -> bool:
    common_count = len(first & second)
    return common_count >= _MIN_DUPLICATE_SIMILARITY * (len(first) + len(second) - common_count)

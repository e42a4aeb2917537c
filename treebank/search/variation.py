"""Detect identical word sequences with different annotation (Dickinson and Meurers 2003; Boyd et al.
2008).

Only sequences with the same left and right neighbor are compared, because most other variation is real
ambiguity. Lemmas are compared in any context, between words with the same UPOS and features.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from more_itertools import chunked

from treebank.trees.sentence import BLANK, Sentence

_MAX_SPAN_WORDS = 5  # words from one end of an arc to the other
_MAX_EXAMPLES = 5
_BATCH_SENTENCES = 1000
_HASH_MULTIPLIER = 6364136223846793005
_PARTITION_COUNT = 128  # files
NO_ARC = "no arc"

# The compared column and the number of words, in ascending order of the latter.
_SPAN_KINDS = (
    *((column, 1) for column in ("upos", "feats", "lemma")),
    *(("arc", length) for length in range(2, _MAX_SPAN_WORDS + 1)),
)


@dataclass
class VariantExample:
    """One occurrence of a variant. `id` is the sentence's database id."""

    id: int
    sent_id: str | None
    word: int  # the id of the sequence's first word


@dataclass
class Variant:
    """The frequency of one annotation of a word sequence, with a few examples."""

    count: int = 0
    examples: list[VariantExample] = field(default_factory=list)


@dataclass
class Variation:
    """A word sequence in its context, with its variants by label."""

    before: str
    words: list[str]  # one word, or several whose first-to-last arc varies
    after: str
    variants: dict[str, Variant]
    column: str  # that varies: `upos`, `feats`, `lemma` or `arc`


def find_variations(read_sentences: Callable[[], Iterable[tuple[int, Sentence]]]) -> list[Variation]:
    """Return the variations, most frequent first.

    `read_sentences` yields ids and sentences. It is called twice, so that only sequences that vary are
    held in memory.
    """
    varying_keys = find_ambiguous_keys(
        _hash_spans(batch)[:, :2] for batch in chunked(read_sentences(), _BATCH_SENTENCES)
    )
    variations: dict[int, Variation] = {}  # by key
    variants: dict[tuple[int, int], Variant] = {}  # by key and label
    for batch in chunked(read_sentences() if len(varying_keys) else (), _BATCH_SENTENCES):
        spans = _hash_spans(batch)
        nearest_keys = varying_keys.take(varying_keys.searchsorted(spans[:, 0]), mode="clip")
        for key, label, index, first, kind in spans[nearest_keys == spans[:, 0]].tolist():
            sentence_id, sentence = batch[index]
            if (variant := variants.get((key, label))) is None:
                variation, name = _describe_span(sentence, first, *_SPAN_KINDS[kind])
                variant = variants[key, label] = Variant()
                variations.setdefault(key, variation).variants[name] = variant
            variant.count += 1
            if variant.count <= _MAX_EXAMPLES:
                variant.examples.append(VariantExample(sentence_id, sentence.get_comment("sent_id"), first))
    return sorted(
        variations.values(),
        key=lambda variation: -sum(variant.count for variant in variation.variants.values()),
    )


def find_ambiguous_keys(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Return, sorted, the keys that occur with more than one value in `batches` of int64 (key, value) rows.

    The rows are partitioned by key into temporary files, so memory holds one batch or one partition.
    """
    ambiguous_keys = [np.empty(0, np.int64)]
    with TemporaryDirectory() as directory:
        paths = [Path(directory, str(partition)) for partition in range(_PARTITION_COUNT)]
        for batch in batches:
            partitions = (batch[:, 0] % _PARTITION_COUNT).astype(np.uint8)
            ends = np.bincount(partitions, minlength=_PARTITION_COUNT).cumsum()
            parts = np.split(batch[partitions.argsort(kind="stable")], ends[:-1])
            for path, part in zip(paths, parts, strict=True):
                with path.open("ab") as file:
                    file.write(part.tobytes())
        for path in filter(Path.exists, paths):
            rows = np.fromfile(path, np.int64).reshape(-1, 2)
            keys, values = rows[rows[:, 0].argsort()].T
            ambiguous_keys.append(np.unique(keys[1:][(keys[1:] == keys[:-1]) & (values[1:] != values[:-1])]))
    return np.sort(np.concatenate(ambiguous_keys))


def _hash_spans(batch: Sequence[tuple[int, Sentence]]) -> np.ndarray:
    """Return a row for each span in text order: key, label, index in `batch`, first word id and kind.

    The key hashes the kind, the tags that must be equal, and the lowercased words with their two neighbors.
    """
    words = [word for _, sentence in batch for word in sentence.words]
    lengths = np.array([len(sentence.words) for _, sentence in batch])
    indices = np.arange(len(batch)).repeat(lengths)
    word_ids = np.arange(len(words)) - (lengths.cumsum() - lengths)[indices] + 1
    following_counts = lengths[indices] - word_ids
    forms, lemmas, upos, feats, deprels = (
        _hash_strings(map(attrgetter(column), words))
        for column in ("form", "lemma", "upos", "feats", "deprel")
    )
    lowercased = _hash_strings(word.form.lower() for word in words)
    heads = np.array([word.head or 0 for word in words])
    prefixes = np.where(word_ids > 1, np.roll(lowercased, 1), 0)  # of the left neighbor and the span's words
    right_neighbors = np.where(following_counts > 0, np.roll(lowercased, -1), 0)
    rows = np.empty((len(words), len(_SPAN_KINDS), 5), np.int64)
    is_span = np.empty(rows.shape[:2], bool)
    for kind, (column, length) in enumerate(_SPAN_KINDS):
        if kind == 0 or column == "arc":
            prefixes = _combine_hashes(prefixes, np.roll(lowercased, 1 - length))
        keys = _combine_hashes(prefixes, np.roll(right_neighbors, 1 - length))
        is_span[:, kind] = following_counts >= length - 1
        if column == "upos":
            labels = upos
        elif column == "feats":
            keys, labels = _combine_hashes(keys, upos), feats
        elif column == "lemma":
            keys, labels = _combine_hashes(forms, upos, feats), lemmas
            is_span[:, kind] = lemmas != hash(BLANK)
        else:
            leftward_labels = np.where(heads == word_ids + length - 1, ~deprels, 0)
            is_rightward = np.roll(heads, 1 - length) == word_ids
            labels = np.where(is_rightward, np.roll(deprels, 1 - length), leftward_labels)
        for position, values in enumerate((_combine_hashes(keys, kind), labels, indices, word_ids, kind)):
            rows[:, kind, position] = values
    return rows[is_span]


def _hash_strings(strings: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash, strings), np.int64)


def _combine_hashes(hashes: np.ndarray, *others: np.ndarray | int) -> np.ndarray:
    """Return a polynomial hash of the arguments, modulo 2**64."""
    for other in others:
        hashes = hashes * _HASH_MULTIPLIER + other
    return hashes


def _describe_span(sentence: Sentence, first: int, column: str, length: int) -> tuple[Variation, str]:
    """Return a variation without variants for the span of `length` words from `first`, and its label."""
    last = first + length - 1
    left, right = sentence.words[first - 1], sentence.words[last - 1]
    if column == "lemma":
        return Variation("", [left.form], "", {}, column), left.lemma
    before, *forms, after = (form.lower() for form in ["", *sentence.forms, ""][first - 1 : last + 2])
    if column != "arc":
        label = getattr(left, column)
    elif right.head == first:
        label = f"{right.deprel} of the first"
    else:
        label = f"{left.deprel} of the last" if left.head == last else NO_ARC
    return Variation(before, forms, after, {}, column), label

"""Sample the trees that a base model is pretrained on. Does not import torch."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from treebank.models.pretraining.language_families import compute_relatedness
from treebank.models.scripts import find_main_script
from treebank.models.tagging.supervision import MASKED, MIN_ANNOTATED_FRACTION, mark_foreign, split_features
from treebank.trees.sentence import BLANK, Sentence, Word, compute_sentence_key, count_words

_WEIGHTS_BY_RELATEDNESS = (1.0, 1.5, 3.0)  # another family, the same family, the same branch
_CLOSE_WEIGHT = 6.0
_SAME_SCRIPT_FACTOR = 1.5
_MAX_SAMPLE_FRACTION = 0.9  # of a treebank, so that the two samples of a small one differ too
_DEV_INTERVAL = 10  # sentences
_MAX_DEV_WORDS = 3000
_MAX_TEXT_WORDS = 30_000
_MIN_EXCLUDED_WORDS = 4  # a shorter sentence, such as "1.", equals a held-out one by chance
_SCRIPT_SAMPLE_SENTENCES = 200
_UNIVERSAL_FEATURES = frozenset((
    "Abbr", "Animacy", "Aspect", "Case", "Clusivity", "Definite", "Degree", "Evident", "Foreign", "Gender",
    "Mood", "NumType", "Number", "Person", "Polarity", "Polite", "Poss", "PronType", "Reflex", "Tense",
    "VerbForm", "Voice",
))  # fmt: skip


class SourceTreebank(NamedTuple):
    """A treebank to pretrain on."""

    name: str
    language: str  # empty if unknown
    licence: str
    trees: Sequence[Sentence]
    is_close: bool  # its lemmas, XPOS, subtypes and tokenization also suit the project's language


class Mixture(NamedTuple):
    """The samples of a list of treebanks."""

    samples: tuple[list[Sentence], list[Sentence]]  # one for each parser
    text_trees: list[Sentence]  # whose tokenization can stand in for the project's
    dev: list[Sentence]  # in neither sample
    word_counts: list[int]  # in the two samples together, for each treebank
    has_script: bool  # whether any treebank is in the project's script

    def compute_keys(self) -> set[int]:
        """Return the text keys of the trees that are trained on."""
        return set(map(compute_sentence_key, chain(self.text_trees, *self.samples)))


def build_mixture(
    treebanks: Sequence[SourceTreebank],
    language: str,
    script: str,
    sample_words: int,
    excluded_keys: Collection[int],
) -> Mixture:
    """Sample up to `sample_words` words for each parser, weighted toward `language` and `script`.

    The two samples come from opposite ends of each shuffled treebank, so they overlap only in a small one.
    The result is deterministic, which lets the base model be cached.
    """
    shuffled = [sorted(treebank.trees, key=compute_sentence_key) for treebank in treebanks]
    has_script = [
        find_main_script("".join(tree.text for tree in trees[:_SCRIPT_SAMPLE_SENTENCES])) == script
        for trees in shuffled
    ]
    quotas = allocate_words(
        sample_words,
        [_compute_weight(*pair, language) for pair in zip(treebanks, has_script, strict=True)],
        [math.ceil(_MAX_SAMPLE_FRACTION * count_words(trees)) for trees in shuffled],
    )
    is_close = [treebank.is_close for treebank in treebanks]
    is_text_source = next(filter(any, (is_close, has_script, [True] * len(treebanks))))
    mixture = Mixture(([], []), [], [], [], any(has_script))
    for treebank, trees, quota, has_text in zip(treebanks, shuffled, quotas, is_text_source, strict=True):
        # Trees are excluded last, so that another project's held-out sentences do not shift the samples.
        text_share = has_text / sum(is_text_source)
        dev = _take_words(trees[1::_DEV_INTERVAL], text_share * _MAX_DEV_WORDS)
        dev_keys = set(map(compute_sentence_key, dev))
        pool = [tree for tree in trees if compute_sentence_key(tree) not in dev_keys]
        dev, first, second, text_trees = (
            [tree for tree in part if not is_held_out_copy(tree, excluded_keys)]
            for part in (
                dev,
                _take_words(pool, min(quota, _MAX_SAMPLE_FRACTION * count_words(pool))),
                _take_words(pool[::-1], min(quota, _MAX_SAMPLE_FRACTION * count_words(pool))),
                _take_words(
                    pool if treebank.is_close else filter(_has_plain_tokens, pool),
                    text_share * _MAX_TEXT_WORDS,
                ),
            )
        )
        mixture.word_counts.append(count_words({id(tree): tree for tree in chain(first, second)}.values()))
        for destination, part in zip((*mixture.samples, mixture.dev), (first, second, dev), strict=True):
            destination += part if treebank.is_close else generalize_trees(part)
        mixture.text_trees.extend(text_trees)
    return mixture


def is_held_out_copy(tree: Sentence, excluded_keys: Collection[int]) -> bool:
    """Return whether the text key of `tree` is in `excluded_keys`, and it is too long to match by chance."""
    return len(tree.words) >= _MIN_EXCLUDED_WORDS and compute_sentence_key(tree) in excluded_keys


def allocate_words(total: int, weights: Sequence[float], capacities: Sequence[int]) -> list[int]:
    """Divide `total` in proportion to `weights`. What exceeds a capacity is divided among the others."""
    quotas, remaining_weight = [0] * len(weights), sum(weights)
    for index in sorted(range(len(weights)), key=lambda index: capacities[index] / weights[index]):
        quotas[index] = min(round(total * weights[index] / remaining_weight), capacities[index], total)
        total, remaining_weight = total - quotas[index], remaining_weight - weights[index]
    return quotas


def generalize_trees(trees: Sequence[Sentence]) -> list[Sentence]:
    """Return the `trees` of one treebank with only what transfers to another language.

    That is UPOS, the universal features, and relations without their subtypes.
    """
    featured_count = sum(word.feats != BLANK for tree in trees for word in tree.words)
    has_features = featured_count >= MIN_ANNOTATED_FRACTION * count_words(trees)

    def generalize_word(word: Word) -> Word:
        features = [item for name, item in split_features(word.feats).items() if name in _UNIVERSAL_FEATURES]
        feats = ("|".join(features) or BLANK) if has_features else MASKED
        upos = MASKED if word.upos == BLANK else word.upos
        return replace(
            word,
            lemma=MASKED,
            upos=upos,
            xpos=MASKED,
            feats=feats,
            deprel=word.deprel.partition(":")[0],
            deps=BLANK,
        )

    return [
        mark_foreign(replace(tree, words=list(map(generalize_word, tree.words)), empty_nodes={}))
        for tree in trees
    ]


def _compute_weight(treebank: SourceTreebank, has_script: bool, language: str) -> float:
    relatedness = compute_relatedness(treebank.language, language)
    weight = _CLOSE_WEIGHT if treebank.is_close else _WEIGHTS_BY_RELATEDNESS[relatedness]
    return weight * (_SAME_SCRIPT_FACTOR if has_script else 1)


def _has_plain_tokens(tree: Sentence) -> bool:
    """Return whether `tree` has no multiword token and no word with a space, which are language-specific."""
    return not tree.multiwords and not any(" " in form for form in tree.forms)


def _take_words(trees: Iterable[Sentence], word_count: float) -> list[Sentence]:
    """Return the shortest prefix of `trees` that has `word_count` words, or all of them."""
    prefix = []
    for tree in trees:
        if word_count <= 0:
            break
        prefix.append(tree)
        word_count -= len(tree.words)
    return prefix

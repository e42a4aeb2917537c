"""Sampling and generalizing the trees that a base model is pretrained on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treebank.models.pretraining.catalog import guess_script
from treebank.models.pretraining.mixture import (
    SourceTreebank,
    allocate_words,
    build_mixture,
    generalize_trees,
)
from treebank.models.tagging.supervision import MASKED, is_foreign
from treebank.trees.sentence import MultiwordToken, Sentence, Word, compute_text_key


def make_treebank(language, sentence_count, stem=None, is_close=False):
    """Return a treebank of five-word sentences, each word starting with `stem`."""
    stem = stem or language
    trees = [
        Sentence(
            [Word(f"{stem}{index}", "lemma", "VERB", "V", "Number[psor]=Sing|Tense=Past", 0, "root")]
            + [Word(stem, "lemma", "NOUN", "N", "_", 1, "obl:tmod") for _ in range(4)]
        )
        for index in range(sentence_count)
    ]
    return SourceTreebank(language, language, "PD", trees, is_close)


def collect_texts(trees):
    return {tree.text for tree in trees}


def test_samples_are_weighted_by_family_and_script():
    treebanks = [make_treebank(*arguments) for arguments in (("az", 900), ("fi", 900), ("ru", 900, "да"))]
    mixture = build_mixture(treebanks, "tr", "LATIN", 1400, set())
    for sample in mixture.samples:
        counts = [sum(tree.forms[1] == stem for tree in sample) for stem in ("az", "fi", "да")]
        assert counts == [180, 60, 40]
    assert mixture.word_counts == [1800, 600, 400]
    assert not collect_texts(mixture.samples[0]) & collect_texts(mixture.samples[1])
    assert {tree.forms[1] for tree in mixture.text_trees} == {"az", "fi"}


@given(st.lists(st.integers(2, 60), min_size=1, max_size=3), st.integers(5, 600), st.randoms())
def test_mixture_ignores_input_order_and_holds_out_dev(sizes, sample_words, rng):
    treebanks = [
        make_treebank(language, size) for language, size in zip(("fi", "es", "vi"), sizes, strict=False)
    ]
    shuffled = [
        treebank._replace(trees=rng.sample(treebank.trees, len(treebank.trees))) for treebank in treebanks
    ]
    mixture = build_mixture(treebanks, "tr", "LATIN", sample_words, set())
    assert build_mixture(shuffled, "tr", "LATIN", sample_words, set()) == mixture
    assert mixture.dev
    assert collect_texts(mixture.dev).isdisjoint(collect_texts(sum(mixture.samples, mixture.text_trees)))


def test_small_treebank_gives_overlapping_but_different_samples():
    first, second = map(
        collect_texts, build_mixture([make_treebank("fi", 100)], "tr", "LATIN", 9999, set()).samples
    )
    assert (len(first), len(second), len(first | second)) == (81, 81, 90)


def test_held_out_sentences_are_not_sampled():
    treebank = make_treebank("tr", 100, is_close=True)
    held_out = collect_texts(treebank.trees[:50])
    mixture = build_mixture([treebank], "tr", "LATIN", 9999, set(map(compute_text_key, held_out)))
    sampled = collect_texts(sum(mixture.samples, mixture.text_trees + mixture.dev))
    assert sampled and sampled.isdisjoint(held_out)


@pytest.mark.parametrize("is_close", [False, True])
def test_only_close_treebank_contributes_multiword_tokens_and_subtypes(is_close):
    treebank = make_treebank("es", 40, is_close=is_close)
    for tree in treebank.trees[::2]:
        tree.multiwords[2] = MultiwordToken(2, 3, "del")
    mixture = build_mixture([treebank], "gl", "LATIN", 9999, set())
    assert any(tree.multiwords for tree in mixture.text_trees) == is_close
    assert mixture.samples[0][0].deprels[1] == ("obl:tmod" if is_close else "obl")


def test_generalized_tree_keeps_only_universal_labels():
    (tree,) = generalize_trees(make_treebank("fi", 1).trees)
    assert tree.words[:2] == [
        Word("fi0", MASKED, "VERB", MASKED, "Tense=Past", 0, "root"),
        Word("fi", MASKED, "NOUN", MASKED, "_", 1, "obl"),
    ]
    assert is_foreign(tree)


def test_treebank_without_features_does_not_teach_blank_features():
    (tree,) = generalize_trees([Sentence([Word("nhà", upos="NOUN", head=0, deprel="root")])])
    assert tree.words[0].feats == MASKED


@given(st.integers(0, 10**6), st.lists(st.tuples(st.floats(1, 9), st.integers(0, 10**6)), min_size=1))
def test_allocation_fills_total_within_capacities(total, pairs):
    weights, capacities = zip(*pairs, strict=True)
    quotas = allocate_words(total, weights, capacities)
    assert all(0 <= quota <= capacity for quota, capacity in zip(quotas, capacities, strict=True))
    assert sum(quotas) == pytest.approx(min(total, sum(capacities)), abs=len(pairs))


@pytest.mark.parametrize(("language", "script"), [("uk", "CYRILLIC"), ("qaa", "LATIN")])
def test_script_is_guessed_without_text(language, script):
    assert guess_script(language) == script

"""Tree decoding and ensembling, compared with exhaustive enumeration."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import make_analysis, make_tree
from treebank.errors import TreeError
from treebank.trees.analysis import Arc, analyses_agree, combine_analyses, decode_scores
from treebank.trees.decoding import compute_arc_marginals, compute_tree_margin, decode_best_tree
from treebank.trees.sentence import check_tree


@cache
def enumerate_trees(words):
    trees = []
    for heads in product(range(words + 1), repeat=words):
        try:
            check_tree(heads, ["dep"] * words)
            trees.append(heads)
        except TreeError:
            pass
    return np.array(trees)


def score_all_trees(scores):
    return scores[np.arange(1, len(scores)), enumerate_trees(len(scores) - 1)].sum(axis=1)


@st.composite
def draw_score_matrix(draw, min_words=1, max_words=5, scales=(0.1, 1, 3)):
    size = draw(st.integers(min_words, max_words)) + 1
    return np.random.default_rng(draw(st.integers(0, 10**6))).normal(
        0, draw(st.sampled_from(scales)), (size, size)
    )


@pytest.mark.parametrize("words", [1, 2, 3, 4, 5])
def test_check_tree_count_matches_cayley_formula(words):
    assert len(enumerate_trees(words)) == words ** (words - 1)


@given(draw_score_matrix(scales=(0.1, 3, 500)))
def test_best_tree_has_maximum_score(scores):
    assert (
        decode_best_tree(scores)
        == enumerate_trees(len(scores) - 1)[score_all_trees(scores).argmax()].tolist()
    )


@given(draw_score_matrix())
def test_marginals_and_entropy_equal_sums_over_trees(scores):
    tree_probabilities = np.exp(score_all_trees(scores)) / np.exp(score_all_trees(scores)).sum()
    expected = np.zeros_like(scores)
    for heads, probability in zip(enumerate_trees(len(scores) - 1), tree_probabilities, strict=True):
        expected[np.arange(1, len(scores)), heads] += probability
    probabilities, entropy = compute_arc_marginals(scores)
    assert probabilities == pytest.approx(expected, abs=1e-6)
    assert entropy == pytest.approx(-(tree_probabilities * np.log(tree_probabilities)).sum(), abs=1e-6)


@given(draw_score_matrix(min_words=2))
def test_margin_equals_gap_between_two_best_trees(scores):
    second, first = np.sort(score_all_trees(scores))[-2:]
    assert compute_tree_margin(scores, decode_best_tree(scores)) == pytest.approx(first - second)


@given(draw_score_matrix(min_words=20, max_words=60, scales=(30, 1000)))
def test_decoding_is_stable_for_large_scores(scores):
    check_tree(decode_best_tree(scores), ["dep"] * (len(scores) - 1))
    assert compute_arc_marginals(scores)[0][1:].sum(axis=1) == pytest.approx(1, abs=0.01)


@given(draw_score_matrix(min_words=2, max_words=3), st.integers(0, 1000))
def test_margin_and_entropy_cover_labeled_trees(arcs, seed):
    logits = np.random.default_rng(seed).normal(0, 2, (*arcs.shape, 2))
    labelled = arcs[..., None] + logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    words = np.arange(1, len(arcs))
    labellings = list(product(range(2), repeat=len(words)))
    scores = np.sort([labelled[words, h, ls].sum() for h in enumerate_trees(len(words)) for ls in labellings])
    tree_probabilities = np.exp(scores) / np.exp(scores).sum()
    analysis = decode_scores(arcs, logits, ["a", "b"], baselines=True)
    assert analysis.margin == pytest.approx(scores[-1] - scores[-2])
    assert analysis.entropy == pytest.approx(
        -(tree_probabilities * np.log(tree_probabilities)).sum(), abs=0.02
    )


@given(draw_score_matrix(max_words=12), st.integers(0, 1000))
def test_combined_analysis_is_valid_tree_with_one_root_label(arcs, seed):
    labels = np.random.default_rng(seed).normal(0, 3, (*arcs.shape, 3))
    analyses = [decode_scores(scores * 5, labels, ["obj", "root", "nmod"]) for scores in (arcs, arcs.T)]
    for analysis in (*analyses, combine_analyses(analyses)):
        check_tree(analysis.heads, analysis.deprels)
        assert [head == 0 for head in analysis.heads] == [deprel == "root" for deprel in analysis.deprels]
        assert 0 <= analysis.confidence <= 1


def test_ensemble_takes_each_arc_from_more_confident_parser():
    first = make_analysis(make_tree("a/X/2/nsubj b/X/0/root c/X/2/obj"))
    second = make_analysis(make_tree("a/X/3/amod b/X/0/root c/X/2/obl"))
    first.arcs[Arc(3, 2, "obj")] = second.arcs[Arc(1, 3, "amod")] = 0.5
    best = combine_analyses([first, second])
    assert (best.heads, best.deprels) == ([2, 0, 2], ["nsubj", "root", "obl"])


def test_agreement_requires_same_subtype():
    assert not analyses_agree(
        [
            make_analysis(make_tree("a/X/0/root b/X/1/obl")),
            make_analysis(make_tree("a/X/0/root b/X/1/obl:agent")),
        ]
    )

"""Gold fragments, scores, transition actions and synthetic errors, without neural training."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingClassifier

from tests.support import SEED, make_tree
from treebank.formats import conllu
from treebank.formats.parallel import SentencePair
from treebank.trees.sentence import Sentence, check_tree
from treebank.ungrammatical.alignment import error_sites
from treebank.ungrammatical.error_injection import ErrorInjector
from treebank.ungrammatical.features import NgramCounts
from treebank.ungrammatical.fluency import cross_validate_fluency
from treebank.ungrammatical.fragment_scores import compute_set_to_set_scores, fragment_scores
from treebank.ungrammatical.fragments import Fragments, pseudo_gold, reference
from treebank.ungrammatical.gradient_boosting import BoostedTrees, assign_folds, predict_out_of_fold
from treebank.ungrammatical.transitions import Action, TransitionState, derive_oracle_actions

WRITTEN = make_tree(
    "As/SCONJ/3/mark I/PRON/3/nsubj remember/VERB/0/root I/PRON/6/nsubj have/AUX/6/aux known/VERB/3/ccomp "
    "her/PRON/6/obj for/ADP/6/obl ever/ADV/8/obj"
)
CORRECTED = make_tree(
    "As/SCONJ/3/mark I/PRON/3/nsubj remember/VERB/7/advcl ,/PUNCT/7/punct I/PRON/7/nsubj have/AUX/7/aux "
    "known/VERB/0/root her/PRON/7/obj forever/ADV/7/advmod"
)
TREES = conllu.loads(SEED.read_text("utf-8"))


def test_gold_methods_reproduce_published_example():
    assert error_sites(WRITTEN.forms, CORRECTED.forms) == ({8, 9}, {3})
    for fragments in (reference(WRITTEN, CORRECTED), pseudo_gold(WRITTEN.copy_unannotated(), CORRECTED)):
        assert fragments.heads == [3, 3, 0, 6, 6, 0, 6, 0, 0]
        assert fragments.groups == [[1, 2, 3], [4, 5, 6, 7], [8], [9]]
    partial = reference(WRITTEN, CORRECTED).build_partial_tree()
    assert partial.heads == [3, 3, 0, 6, 6, -1, 6, -1, -1] and WRITTEN.heads[5] == 3
    assert (partial.words[5].deprel, partial.words[5].misc) == ("_", "Fragment=2")


def test_oracle_actions_reproduce_published_example():
    names = [action.name for action in derive_oracle_actions(reference(WRITTEN, CORRECTED))]
    shifts, lefts = ["SHIFT"] * 3, ["LEFT"] * 2
    assert names == [*shifts, *lefts, *shifts, *lefts, "SHIFT", "RIGHT", "SHIFT", "SHIFT", *["RIGHT_CUT"] * 3]


def test_reference_method_cuts_arc_over_error_only_for_adjacent_words():
    written = make_tree("a/X/5/dep b/X/4/dep oops/X/4/dep d/X/5/dep e/X/0/root")
    assert reference(written, Sentence.of_forms("abde")).cut == {2, 3}


def test_cut_and_set_to_set_scores_match_expected_values():
    gold, uncut = reference(WRITTEN, CORRECTED), Fragments(WRITTEN, frozenset())
    assert compute_set_to_set_scores(uncut, gold) == (3 / 8, 3 / 5, 6 / 13)
    scores = fragment_scores([Fragments(WRITTEN, frozenset({1, 6}))], [gold])
    assert scores["cut"] == {"precision": 50, "recall": pytest.approx(100 / 3), "f1": 40}
    assert (round(scores["uas"]), scores["fragments"], scores["size"]) == (67, 3, 3)
    assert fragment_scores([gold], [gold])["set_to_set"]["f1"] == 100


@given(st.sampled_from(TREES), st.data())
def test_pseudo_gold_is_tree_with_arcs_of_correction(clean, data):
    forms = [
        form
        for clean_form in clean.forms
        for form in data.draw(st.sampled_from([[clean_form], [clean_form], [], [clean_form, "§"]]))
    ]
    fragments = pseudo_gold(Sentence.of_forms(forms or ["§"]), clean)
    check_tree(fragments.tree.heads, fragments.tree.deprels)
    arcs = {(word.form, clean.forms[word.head - 1]) for word in clean.words if word.head}
    assert {(forms[word], forms[head - 1]) for word, head in enumerate(fragments.heads) if head} <= arcs
    assert len(fragments.groups) == len(fragments.cut) + 1
    stack = TransitionState(len(fragments.tree.words))
    if attached := [(stack.apply_action(action), action) for action in derive_oracle_actions(fragments)]:
        assert stack.heads == fragments.tree.heads
        assert {word for word, action in attached if "CUT" in action.name} == fragments.cut


@given(st.integers(1, 12), st.randoms(use_true_random=False))
def test_allowed_actions_always_yield_tree(words, rng):
    stack = TransitionState(words)
    for _ in range(2 * words - 1):
        stack.apply_action(rng.choice([action for action in Action if stack.allowed_actions[action]]))
    check_tree(stack.heads, ["dep"] * words)
    assert not any(stack.allowed_actions)


def test_synthetic_errors_follow_real_distribution():
    real = [
        SentencePair(Sentence.of_forms(["teh", "a", "of", "to"]), Sentence.of_forms(["the", "a", "of", "to"]))
    ] * 50
    written = [
        " ".join(pair.source.forms) for pair in map(ErrorInjector(TREES, real, 1).inject_errors, TREES)
    ]
    with_the = [text for text, clean in zip(written, TREES, strict=True) if "the" in clean.forms]
    assert sum("teh" in text for text in with_the) > len(with_the) / 2
    plain = list(map(ErrorInjector(TREES, [], 1).inject_errors, TREES))
    assert 0.3 < np.mean([pair.source.forms != pair.corrected.forms for pair in plain]) < 0.9


def test_ngrams_count_words_pairs_and_arcs():
    counts = np.exp(
        NgramCounts.from_treebank([WRITTEN, CORRECTED]).compute_link_features(
            ["I", "have", "cats"], [(1, 2), (3, 2)]
        )
    )
    assert counts[:, :8].round().tolist()[0][3:] == [2, 0, 0, 2, 0]
    assert counts[:, 0].round().tolist() == [4, 0]


def test_stored_boosting_matches_scikit_learn(tmp_path, monkeypatch):
    rng, fitted = np.random.default_rng(0), []
    features = rng.normal(size=(400, 5))
    fit = GradientBoostingClassifier.fit
    monkeypatch.setattr(
        GradientBoostingClassifier, "fit", lambda *given: fitted.append(fit(*given)) or fitted[0]
    )
    BoostedTrees.fit(features, features[:, 0] * features[:, 1] > 0).save(tmp_path / "a.npz")
    assert np.allclose(
        BoostedTrees.load(tmp_path / "a.npz").predict(features), fitted[0].predict_proba(features)[:, 1]
    )


def test_cross_validation_keeps_duplicates_in_one_fold():
    rng = np.random.default_rng(0)
    features, noise = (np.repeat(rng.normal(size=size), 20, axis=0) for size in ((30, 3), 30))
    predicted = predict_out_of_fold(features, noise, assign_folds(np.repeat(range(30), 20)))
    assert np.corrcoef(predicted, noise)[0, 1] < 0.4


def test_fluency_evaluation_credits_only_informative_features():
    features = np.random.default_rng(0).integers(0, 5, (60, 5)).astype(float)
    result = cross_validate_fluency(features, features[:, 1], range(60), are_rates=False)
    assert result["features"]["fragments"]["r"] > 0.9 > 0.3 > result["features"]["length"]["r"]
    assert result["features"]["fragments"]["accuracy"] == 100 > result["features"]["chance"]["accuracy"]
    assert sum(result["classes"].values()) == np.isin(features[:, 1], (0, 3, 4)).sum()

"""Ranking sentences by the words and constructions that they add."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support import make_tree
from treebank.annotation.coverage import (
    build_profile,
    iter_best_candidates,
    list_constructions,
    rank_by_coverage,
)
from treebank.trees.rule_tokenizer import add_placeholder_tree
from treebank.trees.sentence import Sentence


def build_profiles(*texts):
    return [build_profile(Sentence.of_forms(text.split())) for text in texts]


def test_ranking_prefers_frequent_words_until_they_are_annotated():
    sample = build_profiles("p q r s t", "a b c d e", "a b c", "d e", "p q")
    assert rank_by_coverage(sample, []) == [1, 0]
    assert rank_by_coverage(sample, build_profiles("A B C D")) == [0, 1]


def test_ranking_prefers_shorter_sentence_with_same_frequent_words():
    assert rank_by_coverage(build_profiles("a b c d e x y z", "a b c d e"), []) == [1, 0]


def test_ranking_counts_suffixes():
    sample = build_profiles("a b c d abcde", "e f g h evler", "kediler", "gözler")
    assert rank_by_coverage(sample, []) == [1, 0]
    assert rank_by_coverage(sample, build_profiles("şehirler")) == [0, 1]


def test_ranking_counts_constructions_of_parse():
    def make_flat_tree(forms, deprel):
        first, *others = forms.split()
        return make_tree(f"{first}/VERB/0/root " + " ".join(f"{form}/NOUN/1/{deprel}" for form in others))

    sample = [build_profile(make_flat_tree(*item)) for item in (("a b c d e", "obj"), ("f g h i j", "obl"))]
    for deprel, expected in (("obj", [1, 0]), ("obl", [0, 1])):
        assert rank_by_coverage(sample, [build_profile(make_flat_tree("x y", deprel))]) == expected


def test_placeholder_tree_has_no_constructions():
    assert list_constructions(add_placeholder_tree(Sentence.of_forms(["a", "b"]))) == []


def test_ranking_omits_short_long_and_numeric_sentences_and_penalizes_unterminated():
    sample = build_profiles("a b c .", "a " * 40 + ".", "1 2 3 a .", "a b c d e", "a b c d .")
    assert rank_by_coverage(sample, []) == [4, 3]


def test_annotated_sentence_covers_rule_based_tokens_of_its_text():
    sentence = Sentence.of_forms(["tal-", "belt"])
    sample = build_profiles("tal a b c d", "e f g h i", "tal")
    assert rank_by_coverage(sample, [build_profile(sentence)]) == [0, 1]
    assert rank_by_coverage(sample, [build_profile(sentence, is_annotated=True)]) == [1, 0]


def test_near_duplicates_of_annotated_and_declined_sentences_are_omitted():
    sample = build_profiles("a b c d e 12", "f g h i j k", "l m n o p q")
    annotated, declined = build_profiles("A b c d x 7"), build_profiles("f g h i j z")
    assert list(iter_best_candidates(sample, annotated, declined)) == [2]


@given(st.lists(st.lists(st.sampled_from("abcdefghijklmnopqrst"), min_size=1, max_size=9), max_size=20))
def test_greedy_selection_takes_each_word_set_once_and_only_candidates(form_lists):
    sample = [build_profile(Sentence.of_forms(forms)) for forms in form_lists]
    selected = []
    while (index := next(iter_best_candidates(sample, selected), None)) is not None:
        assert len(form_lists[index]) >= 5
        assert all(sample[index].words != other.words for other in selected)
        selected.append(sample[index])
    for profile in sample:  # an unselected candidate resembles a selected one
        similarities = [
            len(profile.words & other.words) / len(profile.words | other.words) for other in selected
        ]
        assert profile.word_count < 5 or max(similarities) >= 0.6

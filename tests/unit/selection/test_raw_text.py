"""Evaluation from raw text: alignment with gold, the score of each layer, and the comparison of models."""

import io
import random
from dataclasses import replace

import numpy as np
import pytest
from udtools import udeval

from tests.support import SEED, make_stub_parse, make_tree
from treebank.enums import Reason
from treebank.formats import conllu
from treebank.operations.training.raw_text import parse_raw_text
from treebank.selection.layer_comparison import compare_layers
from treebank.selection.layers import LAYER_LABELS
from treebank.selection.metrics import tabulate_raw_text_acceptance
from treebank.selection.selector import SelectionResult
from treebank.selection.significance import check_no_regression
from treebank.selection.ud_metrics import LayerCounts, compute_ud_scores, count_layer_matches
from treebank.trees.rule_tokenizer import add_placeholder_tree, segment_by_rule
from treebank.trees.segmentation import SegmentationEvidence
from treebank.trees.sentence import MAX_WORDS, Sentence

SEED_TREES = conllu.loads(SEED.read_text("utf-8"))[:100]


class RuleEnsemble:
    """Segments by rule, and attaches all words to the first. `parsed` collects the texts that it parses."""

    def __init__(self):
        self.segmenter, self.parsed = self, []

    def segment(self, texts, split_sentences):
        return [
            [(start, add_evidence(sentence, split_sentences)) for start, sentence in segments]
            for segments in (segment_by_rule(text, split_sentences) for text in texts)
        ]

    def parse(self, sentences, baselines):
        self.parsed += [sentence.text for sentence in sentences]
        return [make_stub_parse(add_placeholder_tree(sentence)) for sentence in sentences]


def add_evidence(sentence, split_sentences):
    evidence = SegmentationEvidence([0.9] * len(sentence.words), 0.8, not split_sentences, [], [])
    return replace(sentence, segmentation=evidence)


def make_flat_trees(*texts):
    return [add_placeholder_tree(Sentence.of_forms(text.split(" "))) for text in texts]


# The rules join the second sentence with the third, split the fourth, and split a word of the last.
GOLD = make_flat_trees("We wait .", "A heading", "It rains .", "See Dr . Who .", "Send e-mail .")


def test_parse_raw_text_matches_only_sentences_with_gold_boundaries_and_words():
    aligned = parse_raw_text(RuleEnsemble(), GOLD)
    assert [list(item.gold_indices) for item in aligned] == [[0], [1, 2], [3], [3], [4]]
    assert [item.gold for item in aligned] == [GOLD[0], None, None, None, None]
    aligned = parse_raw_text(RuleEnsemble(), GOLD, split_sentences=False)
    assert [item.gold for item in aligned] == [*GOLD[:4], None]


def test_parse_raw_text_reuses_known_parse_with_new_evidence():
    ensemble, known_parses = RuleEnsemble(), list(map(make_stub_parse, GOLD))
    first, *_ = parse_raw_text(ensemble, GOLD, known_parses)
    assert ensemble.parsed == ["A heading It rains .", "See Dr .", "Who .", "Send e-mail ."]
    assert first.parse.analyses is known_parses[0].analyses
    assert first.parse.sentence.segmentation.sentence_confidence == 0.8
    assert known_parses[0].sentence.segmentation is None


def test_overlong_sentence_is_scored_but_not_parsed():
    ensemble, gold = RuleEnsemble(), make_flat_trees(*[" ".join(["word"] * (MAX_WORDS // 2 + 1))] * 2)
    (item,) = parse_raw_text(ensemble, gold)
    assert (item.parse, item.gold, ensemble.parsed) == (None, None, [])
    scores = compute_ud_scores(gold, [item.sentence])
    assert (scores["words"], scores["sentences"]) == (100, 0)
    assert tabulate_raw_text_acceptance([item], pytest.fail)["selection"]["coverage"] == 0


def test_acceptance_counts_wrong_boundaries_as_errors():
    aligned = parse_raw_text(RuleEnsemble(), GOLD)
    metrics = tabulate_raw_text_acceptance(aligned, lambda _: SelectionResult(Reason.AGREEMENT, 1))
    assert (metrics["selection"]["precision"], metrics["accepted_missegmented"]) == (20, 4)


def test_block_counts_sum_to_scores_of_whole_file():
    gold = GOLD + SEED_TREES
    system = [item.sentence for item in parse_raw_text(RuleEnsemble(), gold)]
    expected = udeval.evaluate(
        *(udeval.load_conllu(io.StringIO(conllu.dumps(trees)), "", {}) for trees in (gold, system))
    )
    counts = count_layer_matches(gold, system)
    assert 1 < len(counts.blocks) < len(gold)
    scores = counts.compute_scores()
    for metric in ("Tokens", "Sentences", "Words", "UFeats", "UAS", "LAS"):
        assert scores[metric.lower()] == pytest.approx(100 * expected[metric].f1)


def test_scores_omit_columns_that_gold_lacks():
    gold = [make_tree("Dogs/NOUN/2/nsubj bark/VERB/0/root")]
    scores = compute_ud_scores(gold, gold)
    assert [layer for layer, score in scores.items() if score is None] == ["xpos", "ufeats", "lemmas"]


def test_scores_allow_line_separator_in_gold_form():
    gold = make_flat_trees("one two\u2028three")
    assert compute_ud_scores(gold, make_flat_trees("one two three"))["words"] == 40


def corrupt_lemmas(trees, error_rate, rng):
    return [
        replace(tree, words=[replace(w, lemma="?") if rng.random() < error_rate else w for w in tree.words])
        for tree in trees
    ]


def test_promotion_names_the_worse_layer():
    rng = random.Random(0)
    before, after = (
        count_layer_matches(SEED_TREES, corrupt_lemmas(SEED_TREES, rate, rng)) for rate in (0.02, 0.1)
    )
    qualifies, reason = check_no_regression(compare_layers(before, after), 0)
    assert not qualifies
    assert reason.startswith("lemmas from raw text") and reason.count("against") == 1
    assert check_no_regression(compare_layers(after, before), 0)[0]


def test_comparison_uses_only_blocks_that_both_models_score():
    before = count_layer_matches(GOLD[:3], make_flat_trees("We wait .", "A heading It rains ."), [0, 1, 2])
    after = count_layer_matches(GOLD[:2], GOLD[:2], [0, 1])
    assert compare_layers(before, after)["raw_sentences"] == (100, 100, 0)
    assert compare_layers(before, count_layer_matches(GOLD[3:], GOLD[3:], [3, 4])) == {}


def test_equally_good_models_are_rarely_rejected():
    """Independent layers are the worst case for chance rejections. Uncorrected margins reject 37%."""
    rng, block_count, trial_count = np.random.default_rng(0), 60, 200

    def sample_counts():
        correct = rng.binomial(20, 0.9, size=(block_count, len(LAYER_LABELS)))
        counts = np.stack([correct, np.full_like(correct, 20)], axis=-1)
        return LayerCounts(list(LAYER_LABELS), [[index] for index in range(block_count)], counts)

    rejection_count = sum(
        not check_no_regression(compare_layers(sample_counts(), sample_counts()), 0)[0]
        for _ in range(trial_count)
    )
    assert rejection_count < 0.1 * trial_count

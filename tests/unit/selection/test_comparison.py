"""The promotion rule that compares two models on dev."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT
from tests.support import make_stub_parse
from treebank.enums import Reason
from treebank.selection.metrics import ParseOutcome
from treebank.selection.selector import SelectionResult
from treebank.selection.sentence_scores import SentenceScore
from treebank.selection.significance import check_no_regression, compare_scores

KINDS = {
    "R": (VERB_ATTACHMENT, Reason.AGREEMENT, 0.99),  # correct and accepted
    "W": (NOUN_ATTACHMENT, Reason.AGREEMENT, 0.5),
    "r": (VERB_ATTACHMENT, Reason.DISAGREEMENT, 0.1),
    "w": (NOUN_ATTACHMENT, Reason.DISAGREEMENT, 0.1),
}


def make_scores(kinds):
    return [
        SentenceScore.from_outcome(
            ParseOutcome(VERB_ATTACHMENT, make_stub_parse(tree), SelectionResult(*rest))
        )
        for tree, *rest in map(KINDS.get, kinds)
    ]


def decide_promotion(before, after, min_precision=90, las_deficit=0):
    return check_no_regression(
        compare_scores(make_scores(before), make_scores(after), min_precision), las_deficit
    )


@settings(max_examples=15)
@given(st.text("RWrw", min_size=1, max_size=40), st.sampled_from([0, 90]))
def test_promotion_accepts_identical_model(kinds, min_precision):
    assert decide_promotion(kinds, kinds, min_precision)[0]


@pytest.mark.parametrize(
    ("before", "after", "min_precision", "regressed_metric"),
    [
        ("r" * 50 + "w" * 50, "w" * 11 + "r" * 49 + "w" * 40, 90, None),  # 11 lost and 10 won
        ("r" * 100, "w" * 4 + "r" * 96, 90, "LAS"),
        ("rw" + "r", "wr" + "w", 90, "LAS"),  # a large regression fails even on a small dev set
        ("R" * 100, "R" * 70 + "r" * 30, 90, "coverage"),
        ("R" * 50 + "w" * 50, "R" * 50 + "W" * 50, 0, "precision"),  # the parsers agree on errors
    ],
)
def test_promotion_rejects_only_regression_beyond_bootstrap_margin(
    before, after, min_precision, regressed_metric
):
    qualifies, metrics = decide_promotion(before, after, min_precision)
    assert qualifies == (regressed_metric is None)
    assert regressed_metric is None or (
        metrics.startswith(regressed_metric) and metrics.count("against") == 1
    )


def test_promotion_rejects_accumulated_las_deficit():
    before, after = "r" * 50 + "w" * 50, "w" * 11 + "r" * 49 + "w" * 40
    assert not decide_promotion(before, after, las_deficit=0.9)[0]

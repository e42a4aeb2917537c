"""The selection rule, confidence calibration and evaluation metrics."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT
from tests.support import SEED, make_analysis, make_stub_parse, make_tree
from treebank.enums import Reason
from treebank.formats import conllu
from treebank.selection.calibration import Calibration
from treebank.selection.metrics import ParseOutcome, compute_attachment_scores, tabulate_outcomes
from treebank.selection.selector import SelectionResult, Selector
from treebank.selection.statistics import compute_wilson_interval
from treebank.selection.ud_metrics import compute_ud_scores

UNCALIBRATED = Calibration()


def test_selector_accepts_only_exact_agreement_on_valid_tree():
    selector = Selector(3, UNCALIBRATED, min_precision=0)
    two_objects = make_tree("Give/VERB/0/root them/PRON/1/obj fish/NOUN/1/obj")
    assert (
        selector.classify_parse(make_stub_parse(VERB_ATTACHMENT, confidence=0.01)).reason == Reason.AGREEMENT
    )
    assert (
        selector.classify_parse(make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT)).reason
        == Reason.DISAGREEMENT
    )
    assert selector.classify_parse(make_stub_parse(two_objects)).reason == Reason.INVALID
    assert Selector(2, UNCALIBRATED, min_precision=0).classify_parse(make_stub_parse(two_objects)).accepted


def test_selection_metrics_reproduce_published_confusion_matrix():
    cells = [(Reason.AGREEMENT, True, 403), (Reason.AGREEMENT, False, 42)]
    cells += [(Reason.DISAGREEMENT, True, 461), (Reason.DISAGREEMENT, False, 522)]
    outcomes = [
        ParseOutcome(
            VERB_ATTACHMENT,
            make_stub_parse(VERB_ATTACHMENT if labels else NOUN_ATTACHMENT),
            SelectionResult(reason, 0.5),
        )
        for reason, labels, count in cells
        for _ in range(count)
    ]
    selection = tabulate_outcomes(outcomes)["by_length"]["4-20"]["selection"]
    assert [round(selection[key], 1) for key in ("coverage", "precision", "recall")] == [31.2, 90.6, 46.6]
    assert list(selection["confusion"].values()) == [403, 42, 461, 522]


def test_wilson_interval_matches_reference_value():
    assert compute_wilson_interval(8, 10) == pytest.approx((49.02, 94.33), abs=0.01)


@given(st.integers(0, 1000))
def test_las_and_uas_match_ud_scorer(seed):
    rng, gold = (
        random.Random(seed),
        conllu.loads(SEED.read_text("utf-8").partition("# newdoc id = sample-02")[0]),
    )
    system = []
    for sentence in gold:
        root = sentence.heads.index(0) + 1
        heads = [root if head and rng.random() < 0.2 else head for head in sentence.heads]
        deprels = [
            rng.choice([name, name, "obl", name.partition(":")[0] + ":x"]) for name in sentence.deprels
        ]
        system.append(sentence.with_tree(heads, deprels))
    actual, reference = (
        compute_attachment_scores(gold, list(map(make_analysis, system))),
        compute_ud_scores(gold, system),
    )
    assert (actual["las"], actual["uas"]) == pytest.approx((reference["las"], reference["uas"]))

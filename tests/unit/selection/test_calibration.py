"""Confidences and thresholds from dev, for each kind of input and for tag columns."""

import json
import math
import random
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT
from tests.support import make_stub_parse, make_tree
from treebank.enums import InputKind, Reason
from treebank.selection.acceptance_report import explain_thresholds, tabulate_acceptance
from treebank.selection.calibration import Calibration
from treebank.selection.confidence import DevParse
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.selection.rule import SelectionRule, build_error_mask, find_errors
from treebank.selection.selector import Selector
from treebank.trees.segmentation import SegmentationEvidence, UncertainBoundary

SHORT = make_tree("Yes/INTJ/0/root")
CERTAIN = SegmentationEvidence([1.0] * 5, 1.0, False, [], [])


def attach_evidence(parse, evidence):
    return replace(parse, sentence=replace(parse.sentence, segmentation=evidence))


def sample_parses(seed, size):
    """Return agreed parses by input kind. Arcs, lemmas and boundaries are wrong as often as they predict."""
    rng, by_kind = random.Random(seed), {InputKind.TOKENS: [], InputKind.TEXT: []}
    for position in range(size):
        parse = make_stub_parse(VERB_ATTACHMENT, confidence=1 - rng.random() ** 2 / 8)
        tree = VERB_ATTACHMENT if rng.random() < parse.ensemble.confidence else NOUN_ATTACHMENT
        gold = tree.with_tree(tree.heads, tree.deprels)
        lemma_confidence, boundary_confidence = 1 - rng.random() ** 3 / 2, 1 - rng.random() ** 2 / 5
        parse.tag_confidences = {"lemma": [lemma_confidence, 1, 1, 1, 1]}
        gold.words[0].lemma = "_" if rng.random() < lemma_confidence else "other"
        prose = attach_evidence(parse, replace(CERTAIN, sentence_confidence=boundary_confidence))
        by_kind[InputKind.TOKENS].append(DevParse(parse, gold, position, True))
        by_kind[InputKind.TEXT].append(
            DevParse(prose, gold if rng.random() < boundary_confidence else None, position, True)
        )
    return by_kind


@cache
def get_calibration():
    """Return a calibration as it is read back from the database."""
    return Calibration.from_dict(json.loads(json.dumps(Calibration.fit(sample_parses(1, 1000)).to_dict())))


@cache
def get_unseen_parses():
    return sample_parses(2, 3000)


def fit_on_tokens(pairs):
    items = [DevParse(parse, gold, index, parse.agreed) for index, (parse, gold) in enumerate(pairs)]
    return Calibration.fit({InputKind.TOKENS: items})


def measure_selector(selector, items, columns=()):
    """Return the coverage and the precision of `selector` on `items`, as fractions."""
    correctness = [
        not find_errors(item.gold, item.parse.sentence) & build_error_mask(columns)
        for item in items
        if selector.classify_parse(item.parse).accepted
    ]
    return len(correctness) / len(items), sum(correctness) / len(correctness)


@pytest.mark.parametrize(
    ("input_kind", "columns", "min_coverage"),
    [(InputKind.TOKENS, (), 0.55), (InputKind.TEXT, (), 0.2), (InputKind.TOKENS, ("lemma",), 0.15)],
)
def test_min_precision_holds_on_unseen_sentences(input_kind, columns, min_coverage):
    items = get_unseen_parses()[input_kind]
    assert measure_selector(Selector(0, get_calibration(), 0), items, columns)[1] < 0.85
    coverage, precision = measure_selector(Selector(0, get_calibration(), 90, columns), items, columns)
    assert 0.9 <= precision < 0.94
    assert coverage > min_coverage


def test_sentence_without_stored_evidence_gets_base_rate_of_its_input():
    selector, parse = Selector(0, get_calibration(), 90), make_stub_parse(VERB_ATTACHMENT, confidence=0.999)
    given_words, prose = (
        selector.classify_parse(parse, input_kind=kind).confidence
        for kind in (InputKind.TOKENS, InputKind.TEXT)
    )
    assert prose / given_words == pytest.approx(1 - 1 / 15, abs=0.02)


@pytest.mark.parametrize(
    ("evidence", "reason_at_0", "reason_at_50"),
    [
        (CERTAIN, Reason.AGREEMENT, Reason.AGREEMENT),
        (replace(CERTAIN, disputed_word_ids=[2]), Reason.DISPUTED_BOUNDARY, Reason.DISPUTED_BOUNDARY),
        (replace(CERTAIN, disputed_boundary_ids=[0]), Reason.DISPUTED_BOUNDARY, Reason.DISPUTED_BOUNDARY),
        (
            replace(CERTAIN, uncertain_boundaries=[UncertainBoundary("token", 2)]),
            Reason.AGREEMENT,
            Reason.LOW_CONFIDENCE,
        ),
        (replace(CERTAIN, word_confidences=[1, 0.7, 1, 1, 1]), Reason.AGREEMENT, Reason.LOW_CONFIDENCE),
    ],
)
def test_selector_blocks_disputed_and_uncertain_boundaries(evidence, reason_at_0, reason_at_50):
    parse = attach_evidence(make_stub_parse(VERB_ATTACHMENT, confidence=0.999), evidence)
    reasons = [Selector(0, get_calibration(), value).classify_parse(parse).reason for value in (0, 50)]
    assert reasons == [reason_at_0, reason_at_50]


def test_short_sentences_do_not_carry_longer_ones():
    parse = make_stub_parse(VERB_ATTACHMENT)
    longer = [(parse, VERB_ATTACHMENT), (parse, VERB_ATTACHMENT), (parse, NOUN_ATTACHMENT)]
    selector = Selector(0, fit_on_tokens(([(make_stub_parse(SHORT), SHORT)] * 50 + longer) * 10), 90)
    assert selector.classify_parse(make_stub_parse(SHORT)).accepted
    assert selector.classify_parse(parse).reason == Reason.LOW_CONFIDENCE


def test_reused_model_keeps_stored_confidences_comparable():
    first = get_calibration()
    second = Calibration.fit(sample_parses(3, 200), first.model)
    parse = make_stub_parse(VERB_ATTACHMENT, confidence=0.97)
    assert Selector(0, second, 0).classify_parse(parse) == Selector(0, first, 0).classify_parse(parse)
    assert len(second.get_results(InputKind.TEXT).trees) == 200


def test_format_1_keeps_its_confidence_and_thresholds():
    results = {"1-3": [(0.9, True)] * 21, "4-20": [(0.8, True)] * 22 + [(0.5, False)] * 9, "21+": []}
    calibration = Calibration.from_dict({"weights": [1, -0.5, -0.25, -0.1], "results": results})
    for input_kind in InputKind:
        thresholds = calibration.get_results(input_kind).compute_thresholds(SelectionRule(90))
        assert list(thresholds.values()) == [math.inf, 0.8, math.inf]
    logit = 1 - 0.75 * math.log(-5 * math.log(0.9) + 1e-4) - 0.1 * math.log(5)
    confidence = Selector(0, calibration, 90).classify_parse(make_stub_parse(VERB_ATTACHMENT)).confidence
    assert confidence == pytest.approx(1 / (1 + math.exp(-logit)))
    with_tags = SelectionRule(90, ("upos",))
    assert calibration.get_results(InputKind.TEXT).count_accepted(with_tags) == (0, 0)
    assert "tags were not measured" in explain_thresholds(calibration, with_tags)[0]


def test_advice_names_columns_if_they_prevent_acceptance():
    mistagged = make_tree("Dogs/VERB/2/nsubj bark/VERB/0/root")
    calibration = fit_on_tokens(
        [(make_stub_parse(mistagged), make_tree("Dogs/NOUN/2/nsubj bark/VERB/0/root"))] * 99
    )
    text = " ".join(explain_thresholds(calibration, SelectionRule(90, ("upos",))))
    assert "have an error in upos. Without selection.columns, 99 dev trees would be accepted." in text


def test_model_without_dev_results_gets_advice_and_no_table():
    calibration, rule = Calibration(), SelectionRule(90)
    (advice,) = explain_thresholds(calibration, rule)
    assert "`treebank config selection.min_precision 0`" in advice
    assert tabulate_acceptance(calibration.get_results(InputKind.TEXT), rule, 100) == []


@settings(max_examples=30)
@given(st.floats(0, 100), st.floats(0, 100))
def test_threshold_is_monotonic_in_min_precision(first_precision, second_precision):
    results = get_calibration().get_results(InputKind.TEXT)
    low, high = (
        results.compute_thresholds(SelectionRule(value))[LENGTH_BUCKETS[1]]
        for value in sorted((first_precision, second_precision))
    )
    assert low <= high


def test_table_accepts_fewer_trees_at_higher_precision():
    calibration = Calibration.fit(sample_parses(1, 300))
    rows = tabulate_acceptance(calibration.get_results(InputKind.TEXT), SelectionRule(100), 300)
    assert [row["min_precision"] for row in rows] == [0, 70, 80, 85, 90, 95, 100]
    assert [row["coverage"] for row in (rows[0], rows[-1])] == [100, 0]
    assert rows[-1]["precision"] is None
    assert 0 < rows[3]["accepted"] == rows[3]["by_length"]["4-20"]["accepted"] < 300


@pytest.mark.parametrize(
    ("correct_count", "wrong_count", "disagreed_count", "expected"),
    [
        (8, 0, 0, "8 agreed dev trees cannot show that precision. Import more dev"),
        (6, 4, 90, "the parsers agree on only 10 of 100 dev sentences"),
        (5, 3, 0, "only 5 of the 8 agreed dev trees are exactly correct"),
    ],
)
def test_advice_follows_from_counts(correct_count, wrong_count, disagreed_count, expected):
    agreed, disagreed = make_stub_parse(VERB_ATTACHMENT), make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT)
    pairs = [(agreed, VERB_ATTACHMENT)] * correct_count + [(agreed, NOUN_ATTACHMENT)] * wrong_count
    pairs += [(disagreed, NOUN_ATTACHMENT)] * disagreed_count
    random.Random(0).shuffle(pairs)
    text = " ".join(explain_thresholds(fit_on_tokens(pairs), SelectionRule(90)))
    assert f"Nothing is accepted at a minimum precision of 90: {expected}" in text
    assert "`treebank config selection.min_precision " in text

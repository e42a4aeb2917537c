"""Fitting the risk model, the effort curves, and the effect of arcs and tags on each other."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.support import SEED, make_analysis, make_stub_parse, make_tree
from treebank.annotation import edits
from treebank.annotation.draft import Draft
from treebank.annotation.effort import MEASURED_RISKS, EffortCurves
from treebank.annotation.label_statistics import LabelStatistics
from treebank.annotation.posterior import Evidence
from treebank.annotation.risk_fitting import fit_risk_model, measure_effort
from treebank.annotation.risk_model import ReviewPolicy, RiskModel
from treebank.annotation.simulated_annotator import review_draft
from treebank.formats import conllu
from treebank.trees.analysis import Arc
from treebank.trees.cells import ARC
from treebank.trees.sentence import count_words
from treebank.trees.tag_candidates import UposCandidate, list_certain_candidates

SAMPLE = conllu.loads(SEED.read_text("utf-8"))
MODEL = RiskModel(statistics=LabelStatistics.from_sentences(SAMPLE))


def make_noisy_parse(gold, rng, error_rate, confidence):
    """Return a parse that has `confidence` in every arc, and whose relations are wrong at `error_rate`."""
    deprels = [
        "dep" if head and rng.random() < error_rate else name
        for head, name in zip(gold.heads, gold.deprels, strict=True)
    ]
    return make_stub_parse(gold.with_tree(gold.heads, deprels), confidence=confidence)


def compute_mean_risk(parses, model):
    policy = ReviewPolicy({ARC: 0}, model)
    drafts = (Draft(parse.sentence, Evidence.from_parse(parse), policy) for parse in parses)
    return np.mean([risk for draft in drafts for risk in draft.compute_risks().values()])


@pytest.mark.parametrize(("error_rate", "confidence"), [(0.0, 0.6), (0.3, 0.999)])
def test_fitted_risk_matches_error_rate_of_miscalibrated_parsers(error_rate, confidence):
    rng = random.Random(1)
    parses = [make_noisy_parse(gold, rng, error_rate, confidence) for gold in SAMPLE[:120]]
    fitted = fit_risk_model(parses[:80], SAMPLE[:80], RiskModel())
    assert abs(compute_mean_risk(parses[80:], RiskModel()) - error_rate) > 0.1
    assert compute_mean_risk(parses[80:], fitted) == pytest.approx(error_rate, abs=0.08)


def test_effort_curve_predicts_simulated_review():
    rng, gold = random.Random(2), SAMPLE[:40]
    parses = [make_noisy_parse(tree, rng, 0.1, rng.choice([0.6, 0.9, 0.9999])) for tree in gold]
    counts = sum(measure_effort(parse, tree, MODEL) for parse, tree in zip(parses, gold, strict=True))
    assert (np.diff(counts[0, :, 1]) >= 0).all()
    assert not counts[:, 0, 1:].any()
    effort = EffortCurves(count_words(gold), len(gold), counts).find_effort(ARC, 96)
    policy = ReviewPolicy({ARC: effort.min_risk}, MODEL)
    reviews = [
        review_draft(Draft(parse.sentence, Evidence.from_parse(parse), policy), tree)
        for parse, tree in zip(parses, gold, strict=True)
    ]
    error_count = sum(review.sentence.deprels.count("dep") for review in reviews)
    assert MEASURED_RISKS[-1] < effort.min_risk
    assert 100 - 100 * error_count / count_words(gold) == pytest.approx(effort.accuracy, abs=0.5)


def test_corrected_arc_updates_tags_that_it_implies():
    tree = make_tree("I/PRON/2/nsubj know/VERB/0/root that/DET/4/det fish/NOUN/2/obj")
    parse = make_stub_parse(tree, confidence=0.99)
    parse.tag_candidates = list_certain_candidates(tree)
    parse.tag_candidates[2] = {
        "DET": UposCandidate(0.8, "DT", {"_": 1.0}, {"that": 1.0}),
        "PRON": UposCandidate(0.2, "WDT", {"PronType=Dem": 1.0}, {"that": 1.0}),
    }
    draft = Draft(parse.sentence, Evidence.from_parse(parse), ReviewPolicy.from_min_risk(0.1, MODEL))
    draft.apply_step(edits.Attach(word=3, head=2, deprel="obj"))
    word = draft.sentence.words[2]
    assert (word.upos, word.xpos, word.feats) == ("PRON", "WDT", "PronType=Dem")


def test_upos_without_candidates_gets_most_similar_attested_features():
    seed = make_tree("dog/NOUN/0/root dogs/NOUN/1/conj cat/NOUN/1/conj")
    for word, number in zip(seed.words, ("Sing", "Plur", "Sing"), strict=True):
        word.feats, word.xpos = f"Number={number}", number
    tree = make_tree("runs/VERB/0/root")
    tree.words[0].feats = "Number=Plur|Tense=Pres"
    draft = Draft(
        tree, Evidence(), ReviewPolicy({}, RiskModel(statistics=LabelStatistics.from_sentences([seed])))
    )
    draft.apply_step(edits.Tag(word=1, column="upos", value="NOUN"))
    assert (draft.sentence.words[0].feats, draft.sentence.words[0].xpos) == ("Number=Plur", "Plur")


def test_snapshot_keeps_decoded_tree_under_other_weights():
    clause = make_tree("Time/NOUN/2/nsubj flies/VERB/0/root like/ADP/4/case arrows/NOUN/2/obl")
    insects = make_tree("Time/NOUN/2/compound flies/NOUN/3/nsubj like/VERB/0/root arrows/NOUN/3/obj")
    evidence = Evidence({"first": make_analysis(clause), "second": make_analysis(insects)})
    draft = Draft(clause, evidence, ReviewPolicy.from_min_risk(0.1, MODEL))
    draft.apply_step(edits.Attach(**Arc(3, 0, "root")._asdict()))
    restored = Draft(
        clause, evidence, ReviewPolicy.from_min_risk(0.9, replace(MODEL, weights={ARC: {"mean": -1}}))
    )
    restored.load_snapshot(draft.make_snapshot())
    assert restored.sentence.heads == insects.heads
    assert set(restored.uncertain_cells) >= draft.shown_cells - draft.manual_cells

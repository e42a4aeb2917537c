"""Simulate the annotation queue, with gold trees as the annotator. The project is not modified."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treebank.annotation.draft import Draft
from treebank.annotation.lexicon_rules import LexiconRules
from treebank.annotation.posterior import Evidence
from treebank.annotation.risk_model import ReviewPolicy
from treebank.annotation.simulated_annotator import DecisionLog, SimulatedReview, review_draft
from treebank.enums import SIMULATED, State
from treebank.formats.files import Source
from treebank.operations.annotation.review_policy import load_review_policy
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import (
    build_selector,
    constrain_ensemble,
    load_ensemble,
    require_active_model,
)
from treebank.operations.revisions.thresholds import get_rule
from treebank.operations.simulation.lexicon import simulate_lexicon
from treebank.operations.simulation.oracle import compare_all_columns, compare_strategies, mark_queried_words
from treebank.operations.training.evaluation import read_gold_trees
from treebank.operations.training.raw_text import parse_in_batches
from treebank.project import Project
from treebank.selection.metrics import ParseOutcome
from treebank.trees.analysis import Analysis
from treebank.trees.cells import ARC
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import list_certain_candidates
from treebank.utils.progress import ProgressCallback


def simulate_queue(
    project: Project, sources: Sequence[Source], report: ProgressCallback
) -> tuple[list[Sentence], dict[str, Any]]:
    """Parse and review the sentences of `sources`. Return the trees with reviewed arcs, and the metrics."""
    with project.sessions() as session:
        require_feature(session, Feature.SIMULATE)
        model, gold = require_active_model(session), read_gold_trees(session, sources)
        selector = build_selector(model, *get_rule(session))
        policy = load_review_policy(session, project.settings.queue)
    parses = parse_in_batches(constrain_ensemble(load_ensemble(project, model.id), project), gold, report)
    outcomes = [
        ParseOutcome(tree, parse, selector.classify_parse(parse))
        for tree, parse in zip(gold, parses, strict=True)
    ]
    trees, metrics = simulate_outcomes(outcomes, policy)
    return trees, {"model": model.id, **metrics}


def simulate_outcomes(
    outcomes: Sequence[ParseOutcome], policy: ReviewPolicy
) -> tuple[list[Sentence], dict[str, Any]]:
    """Review the arcs of `outcomes`, and separately all columns of `policy`. Return as `simulate_queue`."""
    arc_reviews = review_outcomes(outcomes, policy.restrict_columns(()), LexiconRules())
    lexicon = simulate_lexicon(outcomes if "lemma" in policy.min_risks else ())
    metrics = {
        "min_risk": round(100 * policy.min_risks[ARC], 6),
        **compare_strategies(outcomes, arc_reviews),
        "all_columns": compare_all_columns(
            outcomes, review_outcomes(outcomes, policy, LexiconRules(lexicon.rules)), lexicon
        ),
    }
    for outcome, review in zip(outcomes, arc_reviews, strict=True):
        review.sentence.set_comment("tier", State.AGREED if outcome.selection.accepted else SIMULATED)
        mark_queried_words(review.sentence, review.words_read)
    return [review.sentence for review in arc_reviews], metrics


def review_outcomes(
    outcomes: Sequence[ParseOutcome], policy: ReviewPolicy, rules: LexiconRules
) -> list[SimulatedReview]:
    """Apply `rules` to each parse, and review those that are queued. Each decision counts for the next."""
    reviews, decisions = [], DecisionLog()
    for outcome in outcomes:
        parse = outcome.parse
        candidates = parse.tag_candidates or list_certain_candidates(parse.sentence)
        words = list(map(rules.correct_word, parse.sentence.words, candidates))
        tree = replace(parse.sentence, words=words)
        if outcome.selection.accepted:
            reviews.append(SimulatedReview(tree))
            continue
        stored_analyses = {
            name: Analysis.from_dict(analysis.to_dict()) for name, analysis in parse.analyses.items()
        }
        candidates = list(map(rules.restrict_candidates, words, candidates))
        draft = Draft(
            tree, Evidence(stored_analyses, candidates, tree.forms, decisions.find_decisions), policy
        )
        draft.apply_preferences()
        reviews.append(review_draft(draft, outcome.gold))
        decisions.add_decisions(draft)
    return reviews

"""Evaluate the active model on gold trees."""

import logging
from collections.abc import Sequence
from typing import Any

from sqlalchemy.orm import Session

from treebank.enums import DataSplit
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.operations.extensions.project_types import Feature, get_project_type, require_feature
from treebank.operations.inference.parser import (
    build_selector,
    constrain_ensemble,
    load_ensemble,
    require_active_model,
)
from treebank.operations.revisions.thresholds import get_rule
from treebank.operations.training.datasets import filter_scorable, load_gold_split, load_reviewed_split
from treebank.operations.training.raw_text import parse_in_batches, parse_raw_text
from treebank.project import Project
from treebank.selection.acceptance_report import explain_thresholds
from treebank.selection.calibration import Calibration
from treebank.selection.metrics import ParseOutcome, tabulate_outcomes, tabulate_raw_text_acceptance
from treebank.selection.ud_metrics import compute_ud_scores
from treebank.storage.model_files import read_training_keys
from treebank.storage.tables.core import ModelRow
from treebank.trees.sentence import Sentence, compute_sentence_key
from treebank.utils.progress import ProgressCallback, scale_progress

log = logging.getLogger(__name__)

_MAX_SEEN_FRACTION = 0.1  # official splits share some short sentences


def evaluate_model(
    project: Project,
    sources: Sequence[Source],
    from_raw_text: bool,
    report: ProgressCallback,
    baselines: bool = True,
) -> dict[str, Any]:
    """Run `evaluate_trees` on the gold trees in `sources`, or on the test split if `sources` is empty."""
    with project.sessions() as session:
        require_active_model(session)
        if sources:
            require_feature(session, Feature.EVALUATE_FILES)
        gold = read_gold_trees(session, sources)
    return evaluate_trees(project, gold, from_raw_text, report, baselines)


def evaluate_trees(
    project: Project,
    gold: list[Sentence],
    from_raw_text: bool,
    report: ProgressCallback,
    baselines: bool = True,
) -> dict[str, Any]:
    """Return the active model's attachment scores and selection metrics on `gold`.

    `from_raw_text` adds the UD scores and the selection metrics on the text of `gold` as prose.
    `baselines` is passed to the ensemble's `parse`.
    """
    with project.sessions() as session:
        model, project_type = require_active_model(session), get_project_type(session)
        rule, training_keys = get_rule(session), read_training_keys(session, model)
    if not (gold := project_type.select_measurable(gold)):
        raise TreebankError(
            "Measuring a ranker takes an HPSG project, and preferred readings with their rivals."
        )
    seen_count = sum(compute_sentence_key(tree) in training_keys for tree in gold)
    if seen_count > _MAX_SEEN_FRACTION * len(gold):
        log.warning(
            "Model %d was trained or pretrained on %d of these %d sentences, so its scores are too high.",
            model.id,
            seen_count,
            len(gold),
        )
    ensemble, selector = (
        constrain_ensemble(load_ensemble(project, model.id), project),
        build_selector(model, *rule),
    )
    parses = parse_in_batches(
        ensemble, gold, scale_progress(report, 0, 0.5 if from_raw_text else 1), baselines
    )
    outcomes = [
        ParseOutcome(tree, parse, selector.classify_parse(parse), rule.columns)
        for tree, parse in zip(gold, parses, strict=True)
    ]
    metrics = tabulate_outcomes(outcomes) | project_type.compute_extra_scores(outcomes)
    if from_raw_text:
        aligned = parse_raw_text(ensemble, gold, parses, report=scale_progress(report, 0.5, 1))
        metrics["from_raw_text"] = compute_ud_scores(gold, [item.sentence for item in aligned])
        metrics["acceptance_from_raw_text"] = tabulate_raw_text_acceptance(
            aligned, selector.classify_parse, rule.columns
        )
    explanation = explain_thresholds(Calibration.from_dict(model.calibration), rule)
    return {
        "model": model.id,
        "min_precision": rule.min_precision,
        "columns": list(rule.columns),
        **metrics,
        "explanation": explanation,
    }


def read_gold_trees(session: Session, sources: Sequence[Source]) -> list[Sentence]:
    """Return the scorable trees in `sources`, or the test split if it is empty. Raise if there are none."""
    file_trees = [
        entry.sentence for source in sources for entry in conllu.read(source.read_lines(), source.name)
    ]
    if (
        gold := filter_scorable(file_trees)
        if sources
        else load_test_trees(session, require_active_model(session))
    ):
        return gold
    if sources:
        raise TreebankError(f"{sources[0].name} has no gold trees to measure on.")
    raise TreebankError(
        "There is no test split. Name a gold file, or run `treebank import FILE --split test`."
    )


def load_test_trees(session: Session, model: ModelRow) -> list[Sentence]:
    """Return the test trees for `model`: all of a fixed split, and the sampled ones that it has not seen."""
    training_keys = read_training_keys(session, model)
    sampled = load_gold_split(session, DataSplit.TEST, is_fixed=False) + load_reviewed_split(
        session, DataSplit.TEST
    )
    unseen = [sentence for sentence in sampled if compute_sentence_key(sentence) not in training_keys]
    return filter_scorable(load_gold_split(session, DataSplit.TEST, is_fixed=True) + unseen)

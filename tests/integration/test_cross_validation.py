"""The folds of a small seed, and the final run on all of it."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.support import SEED, import_files, make_stub_parse, write_file
from treebank.enums import DataSplit, InputKind
from treebank.formats import conllu
from treebank.operations.training.cross_validation import add_cross_validation
from treebank.operations.training.dev_predictions import DevPredictions, join_predictions
from treebank.operations.training.options import resolve_training_options
from treebank.operations.training.planner import plan_training
from treebank.operations.training.validation import OUT_OF_FOLD_KEY, decide_promotion, evaluate_predictions
from treebank.selection.alignment import AlignedParse
from treebank.trees.rule_tokenizer import add_placeholder_tree

DISTINCT_TREES = list({tree.text: tree for tree in conllu.loads(SEED.read_text("utf-8"))}.values())
TREES, TEST_TREES = DISTINCT_TREES[:60], DISTINCT_TREES[60:70]


def import_trees(project, tmp_path, trees, split):
    import_files(project, write_file(tmp_path / f"{split}.conllu", conllu.dumps(trees)), split=split)


def make_plan(project, **overrides):
    options, as_of = resolve_training_options(project, overrides), datetime.now(UTC)
    with project.sessions() as session:
        return add_cross_validation(
            session, as_of, plan_training(session, project.settings, as_of, options, None)
        )


def collect_texts(trees):
    return {tree.text for tree in trees}


@pytest.mark.parametrize(("preset", "fold_count", "scored_count"), [("quick", 1, 8), ("standard", 5, 60)])
def test_each_fold_is_held_out_and_final_run_has_whole_seed(
    project, tmp_path, preset, fold_count, scored_count
):
    import_trees(project, tmp_path, TREES, DataSplit.TRAIN)
    plan = make_plan(project, preset=preset)
    assert len(plan.folds) == plan.snapshot["folds"] == fold_count
    for data, _ in plan.folds:
        assert collect_texts(data.trees) == collect_texts(TREES) - collect_texts(data.dev)
    scored = [tree.text for data, _ in plan.folds for tree in data.dev]
    assert len(scored) == len(set(scored)) == scored_count
    assert collect_texts(plan.training_data.trees) == collect_texts(TREES)
    assert (plan.trained_on["gold"], len(plan.training_keys), plan.training_data.dev) == (60, 60, [])
    assert plan.configs["supar"].is_warm_start and not plan.folds[0].configs["supar"].has_parent


def test_copy_of_test_sentence_is_in_no_training_run(project, tmp_path):
    import_trees(project, tmp_path, TREES, DataSplit.TRAIN)
    test = [make_plan(project).folds[0].training_data.dev[0], TREES[0]]
    other_source = [
        replace(tree, comments=[f"# sent_id = test-{index}"])
        for index, tree in enumerate([*test, *TEST_TREES])
    ]
    import_trees(project, tmp_path, other_source, DataSplit.TEST)
    plan = make_plan(project)
    for data in (plan.training_data, *(fold.training_data for fold in plan.folds)):
        for trees in (data.trees, *data.samples.values()):
            assert trees and collect_texts(trees).isdisjoint(collect_texts(test))


def test_pretraining_trees_are_in_no_fold(project, tmp_path):
    import_trees(project, tmp_path, TREES, DataSplit.TRAIN)
    source = write_file(tmp_path / "source.conllu", conllu.dumps(TREES[20:]))
    plan = make_plan(project, pretrain=[str(source)])
    scored = collect_texts(tree for data, _ in plan.folds for tree in data.dev)
    assert scored > collect_texts(TREES[:8])
    assert all(scored.isdisjoint(collect_texts(sample)) for sample in plan.pretraining.mixture.samples)


def test_dev_split_is_never_trained_on(project, tmp_path):
    import_trees(project, tmp_path, TREES[:50], DataSplit.TRAIN)
    import_trees(project, tmp_path, TREES[50:], DataSplit.DEV)
    plan = make_plan(project)
    assert not plan.folds
    assert collect_texts(plan.training_data.trees) == collect_texts(TREES[:50])


def make_predictions(trees, wrong_count=0):
    """Return parses that equal `trees`, except that the first `wrong_count` have placeholder arcs."""
    parsed = [add_placeholder_tree(tree.copy_unannotated()) for tree in trees[:wrong_count]] + trees[
        wrong_count:
    ]
    items = [
        AlignedParse(tree, make_stub_parse(tree), range(index, index + 1), gold)
        for index, (tree, gold) in enumerate(zip(parsed, trees, strict=True))
    ]
    return DevPredictions(trees, {InputKind.TOKENS: items})


def test_joined_predictions_index_the_joined_gold_trees():
    joined = join_predictions([make_predictions(TREES[:2]), make_predictions(TREES[2:5])])
    assert [joined.gold[item.gold_indices.start] for item in joined.parses[InputKind.TOKENS]] == TREES[:5]


@pytest.mark.parametrize(
    ("wrong_count", "has_grown", "qualifies"),
    [(0, False, True), (1, False, False), (1, True, True), (7, True, False)],
)
def test_successor_is_compared_with_out_of_fold_scores(project, tmp_path, wrong_count, has_grown, qualifies):
    import_trees(project, tmp_path, TREES, DataSplit.TRAIN)
    plan, options = make_plan(project, preset="quick"), resolve_training_options(project, {})
    active_model, candidate = (plan.build_model_row(options, None) for _ in range(2))
    baseline, evaluation = (
        evaluate_predictions(make_predictions(plan.datasets.dev, count), model, plan.datasets, 90)
        for model, count in ((active_model, 0), (candidate, wrong_count))
    )
    active_model.scores = baseline.columns["scores"] | {OUT_OF_FOLD_KEY: baseline.scores.to_dict()}
    active_model.calibration, active_model.training_seconds = baseline.columns["calibration"], 0
    with project.sessions.begin() as session:
        session.add(active_model)
    decision, _ = decide_promotion(project, evaluation, active_model, plan.datasets, 90, False, "", has_grown)
    assert decision.qualifies == qualifies
    assert "against 100.0" in decision.reason

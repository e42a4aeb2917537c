"""Measure whether fragments help to select correct trees and find wrong arcs in gold learner text.

    python benchmarks/learner_selection.py PROJECT GOLD...

The project needs a fragmenter. Both estimates are fitted on the files, in ten folds.
"""

from pathlib import Path

import click
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from tabulate import tabulate

from treebank.annotation.draft import Draft
from treebank.annotation.posterior import Evidence
from treebank.formats.files import Source
from treebank.operations.annotation.review_policy import load_review_policy
from treebank.operations.inference.parser import build_selector
from treebank.operations.training.evaluation import read_gold_trees
from treebank.operations.ungrammatical.tools import diagnose, require_fragmenter, require_text_model
from treebank.project import open_project
from treebank.selection.metrics import is_exact_match


@click.command(help=__doc__)
@click.argument("project_directory", type=Path)
@click.argument("files", type=Path, nargs=-1, required=True)
def main(project_directory: Path, files: tuple[Path, ...]) -> None:
    with open_project(project_directory) as project, project.sessions() as session:
        gold = read_gold_trees(session, [Source(path, path.name) for path in files])
        diagnoses = diagnose(project, require_fragmenter(project), gold)
        selector, policy = (
            build_selector(require_text_model(project), 0),
            load_review_policy(session, project.settings.queue),
        )
    trees, arcs = [], []
    for tree, (parse, diagnosis) in zip(gold, diagnoses, strict=True):
        cut, cut_probabilities = diagnosis.fragments.cut, diagnosis.guess.risks
        if (selection := selector.classify_parse(parse)).is_valid_agreement:
            error_log_odds = np.log(1.000001 - selection.confidence) - np.log(selection.confidence)
            trees.append(
                [
                    is_exact_match(tree, parse.sentence),
                    error_log_odds,
                    len(cut) / len(cut_probabilities),
                    cut_probabilities.max(),
                    cut_probabilities.mean(),
                ]
            )
        uncertain_words = Draft(parse.sentence, Evidence.from_parse(parse), policy).uncertain_words
        for (word, *arc), gold_word in zip(parse.ensemble.tree, tree.words, strict=True):
            arcs.append([word in uncertain_words, word in cut, arc != [gold_word.head, gold_word.deprel]])
    table, words = np.array(trees), np.array(arcs)
    is_correct, rows = table[:, 0], []
    for name, columns in (("calibrated confidence", table[:, 1:2]), ("with fragments", table[:, 1:])):
        probabilities = cross_val_predict(
            LogisticRegression(), columns, is_correct, cv=10, method="predict_proba"
        )[:, 1]
        ranked = is_correct[np.argsort(-probabilities)]
        precisions = {
            f"precision at {coverage}%": ranked[: len(gold) * coverage // 100].mean()
            for coverage in (20, 30, 40, 50)
        }
        rows.append({"": name, "AUC": roc_auc_score(is_correct, probabilities), **precisions})
    click.echo(
        f"{len(table):,} of {len(gold):,} trees are agreed.\n{tabulate(rows, 'keys', floatfmt='.3f')}\n"
    )
    groups = [
        (is_uncertain, is_cut, words[(words[:, :2] == (is_uncertain, is_cut)).all(axis=1), 2])
        for is_uncertain in (True, False)
        for is_cut in (True, False)
    ]
    counts = [(is_uncertain, is_cut, len(wrong), wrong.mean()) for is_uncertain, is_cut, wrong in groups]
    click.echo(tabulate(counts, ("doubtful", "cut", "arcs", "wrong"), floatfmt=".3f"))


if __name__ == "__main__":
    main()

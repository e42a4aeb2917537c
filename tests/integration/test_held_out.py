"""Dev and test splits that are held out from loaded text."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from tests.factories import HIGH_CONFIDENCE, ApiClient, store_parses
from tests.support import (
    SEED,
    get_state_counts,
    import_files,
    load_files,
    make_stub_parse,
    make_tree,
    run_cli,
    run_cli_json,
    write_file,
)
from treebank.config import write_setting
from treebank.operations.training.datasets import load_datasets, load_soft_trees
from treebank.storage.tables.core import DocumentRow


@pytest.fixture
def loaded_project(project):
    """Return a project with four documents of 20 agreed sentences: train, dev, train, test."""
    write_setting(project.directory, "splits.held_out", "25")
    store_parses(
        project,
        [
            make_stub_parse(make_tree(f"w{number}/X/0/root"), confidence=HIGH_CONFIDENCE)
            for number in range(80)
        ],
    )
    import_files(project, SEED)
    return project


def list_document_splits(project):
    with project.sessions() as session:
        return session.scalars(select(DocumentRow.split).order_by(DocumentRow.id)).all()


def count_training_data(project):
    """Return the numbers of dev sentences, human trees and soft trees."""
    with project.sessions() as session:
        data = load_datasets(session, datetime.now(UTC))
        return (
            len(data.dev),
            data.tier_counts["human"],
            len(load_soft_trees(session, datetime.now(UTC), data)[0]),
        )


def test_load_assigns_five_percent_of_documents_to_dev_and_to_test(project, tmp_path):
    load_files(project, write_file(tmp_path / "a.txt", "A paragraph.\n\n" * 20 * 25), format="text")
    load_files(project, *(write_file(tmp_path / f"{n}.txt", f"File {n}.") for n in range(15)))
    assert Counter(list_document_splits(project)) == {"train": 36, "dev": 2, "test": 2}
    assert list_document_splits(project)[:7] == [*["train"] * 4, "dev", "train", "test"]


def test_held_out_text_is_excluded_from_training_and_queued_on_request(loaded_project, app):
    annotator = ApiClient(app)
    assert list_document_splits(loaded_project)[:4] == ["train", "dev", "train", "test"]
    assert (count_training_data(loaded_project), annotator.claim_next()) == ((40, 0, 40), None)
    assert run_cli_json(loaded_project.directory, "splits", "--check", 5)["splits"]["dev"]["requested"] == 20
    assert (get_state_counts(loaded_project)["queued"], annotator.claim_next()) == (20, 21)
    assert "measuring the parsers" in annotator.submit_action("save", 422)["error"]
    for _ in range(19):
        annotator.submit_action("save", checked_whole=True)
        annotator.claim_next()
    assert count_training_data(loaded_project) == (40, 0, 40), (
        "a document counts only when all of it is checked"
    )
    annotator.submit_action("reject")
    assert (count_training_data(loaded_project), annotator.claim_next()) == ((59, 0, 40), None)
    assert "load more text" in run_cli(loaded_project.directory, "splits", "--check", 5, status=1).stderr


def test_partly_reviewed_held_out_sentence_is_requeued_for_full_review(loaded_project, app):
    first, second = ApiClient(app), ApiClient(app, "second")
    first.open_sentence(21).submit_action("save")
    run_cli(loaded_project.directory, "splits", "--check", 5)
    assert (second.claim_next(), second.view["needs_whole_check"], second.view["locked"]) == (21, True, None)

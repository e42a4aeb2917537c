"""Sampling dev and test over a project's documents, and moving documents between splits."""

from collections import Counter

import pytest
from sqlalchemy import select

from tests.support import CASES, SEED, export_text, import_files, load_files, write_file
from treebank.enums import DataSplit, GoldUsage, ModelState
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.releases import builder, splits
from treebank.operations.training.evaluation import load_test_trees
from treebank.storage.tables.core import DocumentRow, ModelRow
from treebank.trees.sentence import compute_sentence_key
from treebank.utils.progress import ignore_progress

STORIES = sorted((CASES / "reported" / "one-document-a-file").iterdir())
TRAIN, DEV, TEST = DataSplit


def count_documents(project):
    with project.sessions() as session:
        return Counter(session.scalars(select(DocumentRow.split)))


def move_corpus(project, name, split):
    with project.sessions.begin() as session:
        return splits.move_corpus(session, name, split, project.settings.splits.held_out)


def mark_trained(project, trees):
    """Add an active model that was trained on `trees`, and return its id."""
    with project.sessions.begin() as session:
        json_columns = {key: {} for key in ("options", "trained_on", "scores", "calibration", "labels")}
        model = ModelRow(
            state=ModelState.ACTIVE, reason="", validity_level=3, training_seconds=0, **json_columns
        )
        model.learnt = list(map(compute_sentence_key, trees))
        session.add(model)
        session.flush()
        return model.id


def test_gold_is_sampled_across_files_and_commands(project):
    import_files(project, *STORIES[:3])
    import_files(project, SEED, split=TRAIN)
    for path in STORIES[3:]:
        import_files(project, path)
    assert count_documents(project) == {TRAIN: 10 + 18, DEV: 1, TEST: 1}


def test_released_document_keeps_its_split(project):
    import_files(project, *STORIES)
    builder.build_release(project, builder.ReleaseOptions("1"), ignore_progress)
    with pytest.raises(TreebankError, match="story10 has 1 sentence in a release"):
        move_corpus(project, "story10", TRAIN)
    assert move_corpus(project, "story10", TEST).moved_sentences == 0
    with project.sessions.begin() as session:
        delete_corpus(session, "story10", None)
    assert import_files(project, STORIES[9])[0].splits == {TEST: 1}


@pytest.mark.parametrize("sentence", ["Lause numero {} on tässä. ", "ประโยคที่{}" + "ยาว" * 70 + " "])
def test_prose_files_are_divided_into_runs_of_sentences(project, tmp_path, sentence):
    for file_index in range(4):
        paragraphs = (
            "".join(sentence.format(f"{file_index}-{paragraph}-{index}") for index in range(4))
            for paragraph in range(39)
        )
        load_files(
            project, write_file(tmp_path / f"{file_index}.txt", "\n\n".join(paragraphs)), format="text"
        )
    assert count_documents(project) == {TRAIN: 28, DEV: 2, TEST: 2}


def test_small_prose_project_has_dev_and_test(project, tmp_path):
    for file_index in range(4):
        text = "\n\n".join(f"Lause numero {file_index}-{index} on tässä." for index in range(39))
        load_files(project, write_file(tmp_path / f"{file_index}.txt", text), format="text")
    assert count_documents(project) == {TRAIN: 6, DEV: 1, TEST: 1}


def test_move_corpus_is_reversible_and_reports_trained_sentences(project, tmp_path):
    import_files(project, write_file(tmp_path / "seed-test.conllu", SEED.read_bytes()))
    sampled = move_corpus(project, "seed-test", None)
    assert (sampled.moved_sentences, sampled.splits) == (340, {TRAIN: 300, DEV: 40, TEST: 20})
    assert move_corpus(project, "seed-test", None).moved_sentences == 0
    assert move_corpus(project, "seed-test", TRAIN).splits == {TRAIN: 360}
    mark_trained(project, conllu.loads(export_text(project))[:7])
    moved = move_corpus(project, "seed-test", TEST)
    assert moved.splits == {TEST: 360} and "trained on 7 sentences" in moved.remarks[0]
    assert move_corpus(project, "seed-test", TRAIN).remarks == []
    import_files(project, STORIES[0], use=GoldUsage.RELATED)
    with pytest.raises(TreebankError, match="related language"):
        move_corpus(project, "story01", DEV)


def test_redraw_moves_only_sampled_gold_and_scores_only_unseen_trees(project, caplog):
    import_files(project, *STORIES[:2])
    import_files(project, *STORIES[2:4], split=TRAIN)
    model_id = mark_trained(project, conllu.loads(export_text(project)))
    with project.sessions.begin() as session:
        assert splits.reassign_splits(session) == 1
        assert load_test_trees(session, session.get_one(ModelRow, model_id)) == []
    assert "trained on 1 sentence now in dev or test" in caplog.text
    assert conllu.decode(export_text(project, split=TEST)).get_comment("sent_id") in ("story1-1", "story2-1")

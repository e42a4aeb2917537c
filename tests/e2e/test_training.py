"""The `train` command and promotion, with trained models."""

import json
import signal
import zipfile
from xml.etree import ElementTree

import pytest
from sqlalchemy import select, update

from tests.support import (
    RAW,
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_project_processes,
    load_files,
    parse_pending,
    run_cli,
    run_cli_json,
    start_cli,
    wait_until,
    write_file,
)
from treebank.config import write_setting
from treebank.enums import DataSplit
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models.presets import TrainingOptions
from treebank.operations.admin.status import get_project_status
from treebank.operations.training.archive import import_model
from treebank.operations.training.job import train_model
from treebank.operations.training.registry import compare_models, promote_stored_model
from treebank.operations.training.scheduler import request_training
from treebank.storage.tables.core import DocumentRow, JobRow, ModelRow

QUICK_TRAIN_ARGUMENTS = ("train", "--preset", "quick", "--effort", "0.1", "--encoder", "none")


def get_training_status(project):
    with project.sessions() as session:
        return get_project_status(session)["training"] or {"progress": 0}


def get_model_states(project):
    with project.sessions() as session:
        return dict(session.execute(select(ModelRow.id, ModelRow.state)).all())


def list_job_states(project):
    with project.sessions() as session:
        return session.execute(select(JobRow.state, JobRow.attempt).order_by(JobRow.id)).all()


def test_worse_model_is_not_promoted_unless_forced(trained_project, tmp_path):
    with trained_project.sessions.begin() as session:  # leaves two documents to learn from
        session.execute(
            update(DocumentRow)
            .where(DocumentRow.id > 2, DocumentRow.split == DataSplit.TRAIN)
            .values(split=DataSplit.TEST)
        )
    load_files(trained_project, write_file(tmp_path / "raw.txt", "The quokka slept.\nThe quokka left.\n"))
    worse = run_cli_json(trained_project.directory, *QUICK_TRAIN_ARGUMENTS, "--from-scratch")
    (layout,) = trained_project.cache_directory.glob("training/*/pair/supar/encoder/characters.json")
    assert "quokka" in json.loads(layout.read_text())["counted"], "loaded text was not learnt from"
    assert (worse["state"], worse["trained_on"]["gold"]) == ("rejected", 40)
    assert "worse on dev than model 1: LAS" in worse["reason"]
    assert get_model_states(trained_project) == {1: "in_service", 2: "rejected"}
    forced = train_model(trained_project, TrainingOptions(**worse["options"]), force=True, from_scratch=True)
    assert forced.scores["ensemble"] == worse["dev"]["ensemble"]
    assert get_model_states(trained_project) == {1: "retired", 2: "rejected", 3: "in_service"}

    assert "Model 1 is active" in run_cli(trained_project.directory, "models", "rollback").stdout
    assert "No earlier model" in run_cli(trained_project.directory, "models", "rollback", status=1).stderr
    las = compare_models(trained_project, 1, 2)["differences"]["las"]
    assert las["after"] == pytest.approx(worse["dev"]["ensemble"]["las"]) and las["before"] > las["after"] + 1
    assert promote_stored_model(trained_project, 2, force=False).state == "rejected"
    assert promote_stored_model(trained_project, 2, force=True).state == "in_service"
    assert run_cli_json(trained_project.directory, "models", "prune") == {"pruned": [3]}
    with pytest.raises(TreebankError, match="pruned"):
        promote_stored_model(trained_project, 3, force=True)
    assert promote_stored_model(trained_project, 1, force=False).state == "in_service", (
        "it shares files with the pruned pair"
    )
    assert (
        "3: trained from scratch on 40 gold; pruned; it was rolled back."
        in run_cli(trained_project.directory, "models").stdout
    )


def test_exported_model_parses_identically_in_project_without_seed(trained_project, project, tmp_path):
    run_cli(trained_project.directory, "models", "export", tmp_path / "pair")
    original_bytes = (tmp_path / "pair").read_bytes()
    for damaged in (
        b"",
        original_bytes[:-99],
        original_bytes[:-99_999] + bytes(9) + original_bytes[-99_990:],
    ):
        with pytest.raises(TreebankError, match="or is damaged"):
            import_model(project, write_file(tmp_path / "damaged", damaged), force=False)
    with zipfile.ZipFile(write_file(tmp_path / "escaping", original_bytes), "a") as archive:
        archive.writestr("../outside", "")
    with pytest.raises(TreebankError, match="invalid file name"):
        import_model(project, tmp_path / "escaping", force=False)
    assert get_model_states(project) == {}
    assert import_model(project, tmp_path / "pair", force=False).state == "in_service"
    for target_project in (trained_project, project):
        load_files(target_project, RAW, format="text")
        parse_pending(target_project)
    assert export_text(project) == export_text(trained_project, states=("agreed",)) != ""


def test_retraining_survives_worker_crash_and_is_cancellable(trained_project):
    write_setting(trained_project.directory, "workers.lease_seconds", "4")

    def list_trainer_processes():
        return [
            process
            for process in list_project_processes(trained_project.directory)
            if "treebank.models.training.worker" in process.cmdline()
        ]

    request_training(trained_project)
    with start_cli(trained_project.directory, "worker", "--queue", "training"):
        first = wait_until(list_trainer_processes)
        first[0].parent().kill()
        wait_until(
            lambda: (
                set(list_trainer_processes()) - set(first)
                and list_job_states(trained_project)[-1] == ("running", 2)
            )
        )
        run_cli(trained_project.directory, "train", "--cancel")
        wait_until(lambda: not list_trainer_processes())
    assert (list_job_states(trained_project)[-1], get_model_states(trained_project)) == (
        ("cancelled", 2),
        {1: "in_service"},
    )


def test_simulation_rounds_use_temporary_project_and_write_curves(trained_project, tmp_path):
    seed = [sentence for sentence in conllu.loads(SEED.read_text("utf-8"))[:40] if not sentence.multiwords]
    for sentence in seed:
        sentence.words[0].form = "Zo" + sentence.words[0].form.lower()
    gold = write_file(tmp_path / "gold.conllu", conllu.dumps(seed))
    options = ("--rounds", 1, "--words", 10, "--effort", 0.1, "-o", tmp_path / "out.conllu")
    start, end = run_cli_json(trained_project.directory, "simulate", gold, *options)["rounds"]
    assert (start["words_asked"], end["round"]) == (0, 1)
    assert 10 <= end["words_asked"] == (tmp_path / "out.conllu").read_text().count("Asked=Yes") < 20
    assert end["las"] > start["las"] - 5 > 60, "so short a training keeps its LAS only from a warm start"
    finished = conllu.loads((tmp_path / "out.conllu").read_text())
    assert [tree.get_comment("sent_id") for tree in finished] == [
        tree.get_comment("sent_id") for tree in seed
    ]
    for tree, gold_tree in zip(finished, seed, strict=True):
        queried_pairs = [
            (a, b) for a, b in zip(tree.words, gold_tree.words, strict=True) if "Asked" in a.misc
        ]
        assert all((a.head, a.deprel) == (b.head, b.deprel) for a, b in queried_pairs)
    assert len((trained_project.directory / "curves.tsv").read_text().splitlines()) == 3
    assert len(ElementTree.parse(trained_project.directory / "curves.svg").findall(".//{*}polyline")) == 3
    assert (get_state_counts(trained_project), get_model_states(trained_project)) == (
        {"gold": 360},
        {1: "in_service"},
    )
    assert list_project_processes(trained_project.directory) == []


def test_training_is_exclusive_and_stops_cleanly_on_sigint(project):
    import_files(project, SEED)
    with start_cli(project.directory, *QUICK_TRAIN_ARGUMENTS) as process:
        wait_until(lambda: get_training_status(project)["progress"] > 0)
        assert (
            "Another training is running"
            in run_cli(project.directory, *QUICK_TRAIN_ARGUMENTS, status=1).stderr
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    assert list_project_processes(project.directory) == []
    assert "interrupted" in get_training_status(project)["error"]


def test_missing_encoder_error_lists_alternatives(project, tmp_path):
    import_files(
        project, write_file(tmp_path / "a.conllu", conllu.dumps(conllu.loads(SEED.read_text("utf-8"))[:30]))
    )
    message = run_cli(project.directory, "train", "--encoder", tmp_path / "no" / "such", status=1).stderr
    assert "--encoder DIR" in message
    assert "--encoder none" in message
    assert list_project_processes(project.directory) == []

"""From no seed to a seeded model, through one cached base model."""

import pytest

from tests.support import (
    RAW,
    SEED,
    change_min_precision,
    export_text,
    get_state_counts,
    import_files,
    load_files,
    parse_pending,
    run_cli,
    run_cli_json,
    write_file,
)
from tests.tiny_encoder import write_tiny_encoder
from treebank.enums import DataSplit
from treebank.formats import conllu


@pytest.mark.timeout(1200)
def test_base_model_preannotates_and_then_adopts_labels_of_seed(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    trees = conllu.loads(SEED.read_text("utf-8"))
    source = write_file(tmp_path / "fi_one-ud-train.conllu", conllu.dumps(trees[:120]))
    write_file(tmp_path / "README.md", "=== Machine-readable metadata ===\nLicense: CC BY 4.0\n")
    options = (
        "--preset",
        "quick",
        "--effort",
        0.3,
        "--encoder",
        write_tiny_encoder(tmp_path / "encoder", trees),
    )
    change_min_precision(project, 90)
    load_files(project, RAW, format="text")
    assert "Model 1 is active" in run_cli(project.directory, "train", *options, "--pretrain", source).stdout
    parse_pending(project)
    assert get_state_counts(project).keys() == {"queued"}
    preannotated = conllu.loads(export_text(project, states=("queued",)))
    assert {("DET", "det"), ("PUNCT", "punct")} < {
        (word.upos, word.deprel) for tree in preannotated for word in tree.words
    }
    assert export_text(project) == ""

    seed = trees[330:]
    for word in (word for tree in seed for word in tree.words if word.deprel == "det"):
        word.deprel = "det:own"
    import_files(project, write_file(tmp_path / "seed.conllu", conllu.dumps(seed)), split=DataSplit.TRAIN)
    assert "Starting from the cached base model" in run_cli(project.directory, "train", *options).stderr
    model = run_cli_json(project.directory, "models")["models"][0]
    assert (model["state"], model["snapshot"]["pretraining"][0]["licence"]) == ("in_service", "CC BY 4.0")
    parsed = conllu.loads(run_cli(project.directory, "parse", RAW).stdout)
    for column in ("deprel", "upos"):
        predicted, own = (
            {getattr(word, column) for tree in part for word in tree.words} for part in (parsed, seed)
        )
        assert len(predicted) > 5 and predicted <= own
    assert (model["trained_on"]["gold"], model["snapshot"]["folds"]) == (len(seed), 1)
    assert not list(project.cache_directory.glob("training*/*"))
    assert "scores are too high" in run_cli(project.directory, "evaluate", tmp_path / "seed.conllu").stderr

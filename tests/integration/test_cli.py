"""The command line: error messages, output and import dependencies."""

import gzip
import socket
import subprocess
import sys

import pytest
from sqlalchemy import create_engine

from tests.support import (
    CASES,
    RAW,
    SEED,
    get_state_counts,
    list_validator_errors,
    run_cli,
    run_cli_json,
    write_file,
)
from treebank.formats import conllu


def test_command_names_missing_prerequisite(project, tmp_path):
    assert "treebank init" in run_cli(tmp_path, "status", status=1).stderr
    assert "treebank import" in run_cli(project.directory, "train", status=1).stderr
    run_cli(project.directory, "import", SEED)
    for arguments in (["parse", RAW], ["evaluate"], ["load", RAW, "--wait"]):
        assert "Run `treebank train` first" in run_cli(project.directory, *arguments, status=1).stderr
    zeros = dict.fromkeys(["human", "agreed", "queued", "waiting", "set_aside"], 0)
    assert run_cli_json(project.directory, "status")["sentences"] == {"gold": 360, **zeros}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["import", CASES / "conllu" / "cycle.conllu"], 1, "cycle.conllu, line 9: the heads form a cycle"),
        (["load", "missing.txt"], 1, "missing.txt: there is no such file"),
        (["load", RAW, "--encoding", "klingon"], 1, "not a known text encoding"),
        (["export", "-o", "no/such/folder/out.conllu"], 1, "no such directory"),
        (["export", "--tier", "silver"], 2, "'silver' is not one of"),
        (["init", ".", "--lang", "en"], 1, "already holds"),
        (["init", "new", "--lang", "English"], 1, "ISO 639"),
        (["config", "selection.min_precision", "101"], 1, "less than or equal to 100"),
        (["config", "selection.min_precision", "0.9"], 1, "Use 90, or 0"),
        (["config", "selection.minimum", "1"], 1, "no key"),
        (["train", "--effort", "nan"], 1, "training.effort"),
        (["user", "add", "x", "--password-stdin"], 1, "at least 8"),
    ],
)
def test_invalid_command_reports_error_and_changes_nothing(project, arguments, status, message):
    settings = (project.directory / "treebank.toml").read_text()
    assert message in run_cli(project.directory, *arguments, status=status).stderr
    assert (get_state_counts(project), (project.directory / "treebank.toml").read_text()) == ({}, settings)


def test_init_with_unreachable_server_creates_no_project_and_hides_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:secret@127.0.0.1:{closed.getsockname()[1]}/db"
        message = run_cli(tmp_path, "init", "new", "--lang", "en", "--database-url", url, status=1).stderr
    assert "refused" in message
    assert "secret" not in message
    assert list(tmp_path.iterdir()) == []


def test_init_needs_no_database_superuser(database_server, tmp_path):
    engine = create_engine(database_server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE ROLE member LOGIN PASSWORD 'secret'")
        connection.exec_driver_sql("CREATE DATABASE team OWNER member TEMPLATE template0")
    engine.dispose()
    url = f"postgresql://member:secret@{database_server.host}:{database_server.port}/team"
    for machine in ("first", "second"):
        run_cli(tmp_path, "init", machine, "--lang", "en", "--database-url", url)
    run_cli(tmp_path / "first", "load", "-", "--format", "lines", stdin="One.\nTwo.\n")
    assert run_cli_json(tmp_path / "second", "status")["sentences"]["waiting"] == 2


def test_serve_reports_port_in_use(project):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert (
            "--port" in run_cli(project.directory, "serve", "--port", busy.getsockname()[1], status=1).stderr
        )


def test_config_keeps_comments_and_redacts_passwords(project):
    path = project.directory / "treebank.toml"
    write_file(path, "\ufeff# ours\r\n" + path.read_text())
    run_cli(project.directory, "config", "retraining.enabled", "false")
    assert run_cli(project.directory, "config", "retraining.enabled").stdout == "false\n"
    assert "# ours" in path.read_text()
    assert path.stat().st_mode & 0o077 == 0
    assert project.url.password not in run_cli(project.directory, "config").stdout


def test_user_add_rejects_duplicate_name(project):
    run_cli(
        project.directory,
        "user",
        "add",
        "one",
        "--role",
        "reviewer",
        "--password-stdin",
        stdin="long enough\n",
    )
    assert "already" in run_cli(project.directory, "user", "add", "One", status=1).stderr
    assert run_cli(project.directory, "user", "link", "one").stdout.startswith("/welcome/")


def test_import_from_stdin_round_trips_through_gzip_export(project, tmp_path):
    run_cli(project.directory, "import", "-", stdin=SEED.read_text("utf-8"))
    assert run_cli_json(project.directory, "export", "-o", tmp_path / "out.conllu.gz")["exported"] == {
        "gold": 360
    }
    assert gzip.decompress((tmp_path / "out.conllu.gz").read_bytes()) == SEED.read_bytes()


def test_parse_marks_agreement_and_stores_nothing(trained_project):
    outputs = [
        run_cli(trained_project.directory, "parse", RAW, "--parser", name).stdout
        for name in ("stanza", "supar")
    ]
    assert list_validator_errors(outputs[0], level=2) == []
    for first, second in zip(*map(conllu.loads, outputs), strict=True):
        assert first.get_comment("parsers_agree") == ("yes" if first.words == second.words else "no")
        assert 0 <= float(first.get_comment("confidence")) <= 1
    assert outputs[0] != outputs[1]
    assert get_state_counts(trained_project) == {"gold": 360}


def test_evaluate_scores_test_split_or_file(trained_project):
    tables = run_cli_json(trained_project.directory, "evaluate", "--raw")
    assert tables["sentences"] == 20
    assert all(50 < scores["las"] <= scores["uas"] <= 100 for scores in tables["parsers"].values())
    assert 0 < tables["selection"]["coverage"] <= 100
    assert tables["from_raw_text"]["words"] > 90
    assert 0 < tables["acceptance_from_raw_text"]["selection"]["coverage"] <= 100
    report = run_cli(trained_project.directory, "evaluate", SEED).stdout
    assert "any number of words: 360" in report
    assert "supar entropy" in report
    assert "accepted, from raw text" in report
    assert "lemmas" in report and "XPOS" not in report  # the seed has no XPOS


def test_simulate_marks_queried_words_and_stores_nothing(trained_project, tmp_path):
    gold = conllu.loads(SEED.read_text("utf-8"))[-60:]
    file, output = write_file(tmp_path / "gold.conllu", conllu.dumps(gold)), tmp_path / "finished.conllu"
    costs = run_cli_json(trained_project.directory, "simulate", file, "-o", output)
    is_correct = [
        (word.head, word.deprel) == (gold_word.head, gold_word.deprel)
        for sentence, tree in zip(conllu.loads(output.read_text("utf-8")), gold, strict=True)
        for word, gold_word in zip(sentence.words, tree.words, strict=True)
        if "Asked=Yes" in word.misc
    ]
    assert is_correct == [True] * costs["asked"] != []
    assert costs["ways"]["questions"]["las"] > costs["ways"]["no_person"]["las"]
    assert get_state_counts(trained_project) == {"gold": 360}


def test_only_models_package_imports_torch():
    code = """
import importlib, pkgutil, sys, treebank
model_modules = (
    "treebank.models.",
    "treebank.hpsg.ensemble",
    "treebank.ungrammatical.fragmenter",
    "treebank.ungrammatical.networks",
)
for module in pkgutil.walk_packages(treebank.__path__, "treebank."):
    if not module.name.startswith((*model_modules, "treebank.__main__", "treebank.migrations")):
        importlib.import_module(module.name)
print(*sys.modules)"""
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"treebank.web.app", "treebank.operations.training.job"} <= set(modules)
    assert "torch" not in modules

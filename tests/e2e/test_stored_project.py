"""Projects that commit 673369f stored (schema 0007) keep working. See cases/project-0007/README.md.

The tests use only the commands and the HTTP API, so a refactoring must pass them unchanged.
"""

import io
import json
import re
import tarfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import safetensors.torch
from click.testing import CliRunner

from treebank.cli.main import treebank
from treebank.project import open_project
from treebank.web.app import create_app

pytestmark = pytest.mark.xdist_group("stored_project")

ARCHIVE = Path(__file__).parents[1] / "cases" / "project-0007" / "projects.tar.xz"
REVISION_KEYS = ("number", "state", "reason", "author", "model", "checked_whole", "conllu")
DRAFT_KEYS = ("id", "revision", "version", "conllu", "answered", "rivals", "diagnosis")
AUDIT_KEYS = ("corpus", "model", "audited", "precision")
LEMMA_COLUMN = 2
MIN_COMPARED_SIZE = 10_000  # elements of a weight tensor
MAX_RELATIVE_CHANGE = 0.5  # of a tensor's norm; a tensor that is initialized again changes by 1 or more


def run_command(directory, *arguments):
    result = CliRunner().invoke(treebank, ["-C", *map(str, (directory, *arguments))], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class RestoredProject:
    def __init__(self, directory, app, expected):
        self.directory, self.app, self.expected = directory, app, expected
        self.ids = expected["ids"]

    def run_command(self, *arguments):
        return run_command(self.directory, *arguments)

    def call_api(self, user, path, body=None):
        """Send a GET, or a POST of `body`, with the stored API token of `user`."""
        response = self.app.test_client().open(
            f"/api/v1{path}",
            method="GET" if body is None else "POST",
            headers={"Authorization": f"Bearer {self.expected['tokens'][user]}"},
            json=body,
        )
        assert response.status_code in (200, 204), response.text
        return response

    def get_history(self, sentence_id):
        """Return the revisions of a sentence, oldest first."""
        return self.call_api("admin", f"/sentences/{sentence_id}/history").json["revisions"][::-1]

    def save_sentence(self, user, view):
        body = {"revision": view["revision"], "version": view["version"], "despite_faults": True}
        self.call_api(user, f"/sentences/{view['id']}/save", body)
        return self.get_history(view["id"])[-1]


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@contextmanager
def restore_backup(stored_directory, name, parent_directory):
    run_command(parent_directory, "restore", stored_directory / f"{name}-backup.zip", name)
    expected = json.loads((stored_directory / f"{name}.json").read_text("utf-8"))
    with open_project(parent_directory / name) as project:  # keeps PostgreSQL running between commands
        yield RestoredProject(parent_directory / name, create_app(project), expected)


@pytest.fixture(scope="module")
def read_only_project(stored_directory, tmp_path_factory):
    with restore_backup(stored_directory, "text", tmp_path_factory.mktemp("read_only")) as project:
        yield project


@pytest.fixture
def text_project(stored_directory, tmp_path):
    with restore_backup(stored_directory, "text", tmp_path) as project:
        yield project


def select_keys(record, keys):
    return {key: record[key] for key in keys}


def extract_annotation(conllu):
    """Return the columns ID to DEPREL of each token. Confidences, which vary by CPU, are left out."""
    rows = [line.split("\t")[:8] for line in conllu.splitlines() if line[:1].isdigit()]
    assert rows
    return rows


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_same_annotation(directory, stored_directory, name, *command):
    output = run_command(directory, *command, stored_directory / f"{name}.txt", "--format", "lines")
    expected = (stored_directory / f"{name}.conllu").read_text("utf-8")
    assert extract_annotation(output) == extract_annotation(expected)


def assert_same_records(project, expected_export_path):
    assert project.run_command("export", "--all").encode() == expected_export_path.read_bytes()
    status = project.call_api("admin", "/status").json
    count_keys = ("sentences", "words", "flagged")
    assert select_keys(status, count_keys) == select_keys(project.expected["status"], count_keys)
    assert [select_keys(audit, AUDIT_KEYS) for audit in status["audit"]] == [
        select_keys(audit, AUDIT_KEYS) for audit in project.expected["status"]["audit"]
    ]
    for scenario, expected_history in project.expected["histories"].items():
        history = project.get_history(project.ids[scenario])
        assert [select_keys(revision, REVISION_KEYS) for revision in history] == [
            select_keys(revision, REVISION_KEYS) for revision in expected_history
        ], scenario


def test_restore_keeps_export_counts_and_revisions(read_only_project, stored_directory):
    assert_same_records(read_only_project, stored_directory / "text-export.conllu")


def test_restore_keeps_password(read_only_project):
    client = read_only_project.app.test_client()
    csrf_token = re.search(r'name="csrf_token" value="(.+?)"', client.get("/login").text)[1]
    password = read_only_project.expected["password"]
    assert client.get("/api/v1/status").status_code == 401
    client.post("/login", data={"username": "annotator1", "password": password, "csrf_token": csrf_token})
    assert client.get("/api/v1/status").status_code == 200


def test_release_download_has_stored_bytes(read_only_project, stored_directory):
    response = read_only_project.call_api("admin", "/releases/1.0")
    with zipfile.ZipFile(io.BytesIO(response.data)) as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert files == read_files(stored_directory / "release")


def test_stored_model_parses_to_same_trees(read_only_project, stored_directory):
    assert_same_annotation(read_only_project.directory, stored_directory, "parse", "parse")


@pytest.mark.parametrize("method", ["classification", "parser", "seq2seq"])
def test_stored_fragmenter_predicts_same_fragments(read_only_project, stored_directory, method):
    command = ("fragments", "predict", "--method", method)
    assert_same_annotation(read_only_project.directory, stored_directory, f"fragments-{method}", *command)


def test_imported_model_archive_parses_to_same_trees(stored_directory, tmp_path):
    directory = tmp_path / "new"
    run_command(tmp_path, "init", directory, "--lang", "en")
    with open_project(directory):
        run_command(directory, "models", "import", stored_directory / "model.zip")
        assert_same_annotation(directory, stored_directory, "parse", "parse")


def test_open_draft_and_pending_second_opinion_can_be_finished(text_project):
    view = text_project.call_api(
        "annotator2", f"/sentences/{text_project.ids['second_opinion_pending']}"
    ).json
    text_project.save_sentence("annotator2", view)
    (agreement,) = text_project.call_api("admin", "/status").json["double_annotation"]
    assert (agreement["people"], agreement["sentences"]) == (["annotator1", "annotator2"], 2)

    view = text_project.call_api("annotator1", "/queue/next", {}).json
    assert select_keys(view, DRAFT_KEYS) == select_keys(text_project.expected["draft"], DRAFT_KEYS)
    revision = text_project.save_sentence("annotator1", view)
    assert (revision["state"], revision["author"]) == ("human", "annotator1")
    assert extract_annotation(revision["conllu"]) == extract_annotation(view["conllu"])
    assert extract_annotation(revision["conllu"])[0][LEMMA_COLUMN] == "drafted"


def read_weights(archive_path, parser_name):
    with zipfile.ZipFile(archive_path) as archive:
        return safetensors.torch.load(archive.read(f"{parser_name}/weights.safetensors"))


def test_training_warm_starts_from_stored_weights(text_project, stored_directory, tmp_path):
    model = json.loads(text_project.run_command("train", "--effort", "0.1", "--force", "--json"))
    assert (model["parent"], model["snapshot"]["is_warm"]) == (1, True)
    text_project.run_command("models", "export", tmp_path / "retrained.zip")
    for parser_name in ("stanza", "supar"):
        stored_weights = read_weights(stored_directory / "model.zip", parser_name)
        retrained_weights = read_weights(tmp_path / "retrained.zip", parser_name)
        assert retrained_weights.keys() == stored_weights.keys()
        for key, stored in stored_weights.items():
            retrained = retrained_weights[key][tuple(map(slice, stored.shape))]  # without rows of new labels
            if stored.numel() >= MIN_COMPARED_SIZE:
                change = (retrained - stored).float().norm()
                assert change <= MAX_RELATIVE_CHANGE * stored.float().norm(), key


def test_hpsg_items_can_be_read_and_decided(stored_directory, tmp_path):
    with restore_backup(stored_directory, "hpsg", tmp_path) as project:
        assert_same_records(project, stored_directory / "hpsg-export.conllu")
        project.run_command("hpsg", "export", tmp_path / "profiles")
        assert read_files(tmp_path / "profiles") == read_files(stored_directory / "profiles")
        view = project.call_api("annotator1", "/queue/next", {}).json
        readings, expected_readings = view["readings"], project.expected["draft"]["readings"]
        reading_keys = ("total", "kept", "remaining", "derivation", "decisions")
        assert select_keys(readings, reading_keys) == select_keys(expected_readings, reading_keys)
        revision = project.save_sentence("annotator1", view)
        assert revision["state"] == "human" and readings["derivation"] in revision["conllu"]

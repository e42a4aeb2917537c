"""Creating, validating and comparing releases, including UD releases."""

import hashlib
import json

import pytest

from tests.factories import (
    HIGH_CONFIDENCE,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    store_agreed_trees,
    store_parses,
)
from tests.support import (
    CASES,
    SEED,
    import_files,
    list_validator_errors,
    make_stub_parse,
    make_tree,
    run_cli,
    run_cli_json,
    write_file,
)
from tests.ud_server import serve_ud
from treebank.config import write_setting
from treebank.enums import TIERS, GoldUsage
from treebank.errors import TreebankError
from treebank.formats import conllu, ud_repository
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.releases import builder, splits, store
from treebank.operations.releases.ud_checks import validate_project
from treebank.utils.progress import ignore_progress

RELEASE_METADATA = {
    "name": "English-Harbour",
    "summary": "Sentences about a harbour, written to try out a treebank tool.",
    "licence": "CC BY-SA 4.0",
    "genre": "fiction grammar-examples",
    "contributors": "Project, The",
    "contact": "treebank@example.org",
    "since": "UD v2.20",
}


@pytest.fixture
def ud_server(project, tmp_path, monkeypatch):
    with serve_ud(project, tmp_path / "server", monkeypatch) as server:
        yield server


def create_release_files(project, version, directory=None, **options):
    directory = directory or project.directory / "out" / version
    release = builder.build_release(project, builder.ReleaseOptions(version, **options), ignore_progress)
    with project.sessions() as session:
        store.write_release_directory(session, release, directory)
    return read_directory(directory)


def read_directory(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes().decode()
        for path in directory.rglob("*")
        if path.is_file()
    }


def list_versions(project):
    with project.sessions() as session:
        return [release["version"] for release in store.list_releases(session)]


def test_release_is_complete_and_immutable(project, app, tmp_path):
    import_files(project, SEED)
    store_agreed_trees(project, VERB_ATTACHMENT, make_tree("Go/VERB/0/root"))
    fill_queue(project, 1)
    assert run_cli_json(project.directory, "release", "1.0", "-o", tmp_path / "first")["sentences"] == 362
    first = read_directory(tmp_path / "first")
    for line in first["SHA256SUMS"].splitlines():
        assert hashlib.sha256(first[line[66:]].encode()).hexdigest() == line[:64]
    assert len(first["SHA256SUMS"].splitlines()) == len(first) - 1 == 5
    assert (
        "| train | agreed | 2 | 6 |" in first["README.md"]
        and "| 1 | 2 | 0 | not measured |" in first["README.md"]
    )
    assert list_validator_errors(first["en_treebank-train.conllu"], level=3) == []

    annotator = ApiClient(app)
    annotator.open_sentence(361).post_step("attach", word=5, head=3, deprel="nmod")
    annotator.submit_action("save")
    annotator.open_sentence(362).submit_action("save")
    annotator.open_sentence(363).submit_action("save")
    with project.sessions.begin() as session:
        delete_corpus(session, "seed", None)
    write_setting(project.directory, "release.licence", "CC0 1.0")
    assert (
        create_release_files(project, "1.0")
        == create_release_files(project, "1.0", tmp_path / "first")
        == first
    )
    second = create_release_files(project, "1.1")
    assert "since 1.0: 1 added, 1 changed, 1 confirmed, 360 removed." in second["README.md"]
    assert "publicdomain/zero" in second["LICENSE.txt"]
    assert (
        "  word 5 deprel: obl → nmod\n"
        in run_cli(project.directory, "release", "--diff", "1.0", "1.1").stdout
    )
    with pytest.raises(TreebankError, match="not empty"):
        create_release_files(project, "1.1", tmp_path / "first")
    assert read_directory(tmp_path / "first") == first


def test_release_rejects_format_errors_unless_overridden(project, tmp_path):
    import_files(
        project, SEED, write_file(tmp_path / "a.conllu", conllu.encode(make_tree("Go/verb/0/root", "odd")))
    )
    with pytest.raises(TreebankError, match=r"unknown-upos \(level 2\), as in odd"):
        create_release_files(project, "1.0")
    assert (list_versions(project), (project.directory / "out").exists()) == ([], False)
    assert (
        "| 2 | unknown-upos | 1 |" in create_release_files(project, "1.0", despite_faults=True)["README.md"]
    )


def test_release_excludes_duplicates_of_dev_from_train(project, tmp_path):
    for name in ("a-dev", "b-train"):
        unique = make_tree(f"{name}/X/0/root" + " word/X/1/dep" * 20, f"{name}-2")
        sentences = [make_tree("Go/VERB/0/root", name), unique]
        import_files(project, write_file(tmp_path / f"{name}.conllu", conllu.dumps(sentences)))
    store_agreed_trees(project, make_tree("GO/VERB/0/root"), VERB_ATTACHMENT)
    files = create_release_files(project, "1")
    train = conllu.loads(files["en_treebank-train.conllu"])
    assert [sentence.text for sentence in train] == [unique.text, VERB_ATTACHMENT.text]
    assert "2 in train with the same text as one in dev or test." in files["README.md"]


def test_ud_release_reports_missing_requirements_and_includes_only_reviewed_trees(project, app, ud_server):
    import_files(project, CASES / "conllu" / "empty-node.conllu")
    with pytest.raises(TreebankError, match=r"(?s)release\.licence.*20 sentences"):
        create_release_files(project, "2.20", for_ud=True)
    import_files(project, SEED)
    store_agreed_trees(
        project, *(make_tree(f"{form}/INTJ/0/root") for form in ("Whole", "Answered", "Agreed", "Flagged"))
    )
    annotator = ApiClient(app)
    for sentence_id, is_fully_reviewed in ((362, True), (363, False), (365, True)):
        annotator.open_sentence(sentence_id).submit_action("save", checked_whole=is_fully_reviewed)
    annotator.post_action("notes", text="", flag=True)
    for key, value in RELEASE_METADATA.items():
        write_setting(project.directory, f"release.{key}", "UD_" * (key == "name") + value)
    assert validate_project(project, TIERS, ignore_progress)["ud"]["missing"] == []
    files = create_release_files(project, "2.20", for_ud=True)
    assert set(files) == {
        *("README.md", "LICENSE.txt", "CONTRIBUTING.md", "not-to-release/SHA256SUMS"),
        *(f"en_harbour-ud-{split}.conllu" for split in ("train", "dev", "test")),
    }
    train = conllu.loads(files["en_harbour-ud-train.conllu"])
    assert [sentence.text for sentence in train if sentence.get_comment("tier")] == ["Whole"]
    assert not any(sentence.has_enhanced_graph for sentence in train)
    fields = ud_repository.read_metadata(files["README.md"].splitlines())
    assert (len(fields), fields["License"], fields["Relations"]) == (13, "CC BY-SA 4.0", "manual native")


def test_validate_lists_unregistered_labels(project, tmp_path):
    odd = make_tree("We/PRON/2/nsubj:odd swim/VERB/0/root", "odd")
    import_files(project, write_file(tmp_path / "a.conllu", conllu.encode(odd)))
    result = json.loads(run_cli(project.directory, "validate", "--json").stdout)
    assert result["labels_to_register"] == {"Unknown DEPREL label: 'nsubj:odd'": 1}
    assert [(error["level"], error["examples"][0]["sent_id"]) for error in result["faults"]] == [(4, "odd")]


@pytest.mark.parametrize("documents", [2, 6, 12, 20, 70])
def test_splits_are_reassignable_to_ud_sizes_until_first_release(project, documents, monkeypatch):
    monkeypatch.setattr(ud_repository, "_MIN_SPLIT_WORDS", 500)
    monkeypatch.setattr(splits, "IS_FOR_UD", True)
    monkeypatch.setattr("treebank.operations.releases.ud_checks.IS_FOR_UD", True)
    write_setting(project.directory, "splits.held_out", "0")
    words = " ".join(["w/X/1/dep"] * 4)
    store_parses(
        project,
        [
            make_stub_parse(make_tree(f"w{n}/X/0/root {words}"), confidence=HIGH_CONFIDENCE)
            for n in range(20 * documents)
        ],
    )
    with project.sessions.begin() as session:
        assert splits.describe_splits(session)["short_for_ud"]
        assert splits.reassign_splits(session)
        assert (splits.describe_splits(session)["short_for_ud"], splits.reassign_splits(session)) == (
            [],
            0,
        )
    if documents == 2:
        create_release_files(project, "1")
        assert "fixed" in run_cli(project.directory, "splits", "--redraw", status=1).stderr


def test_training_only_seed_is_credited_but_not_released(project):
    import_files(project, SEED, use=GoldUsage.TRAINING)
    store_agreed_trees(project, VERB_ATTACHMENT)
    files = create_release_files(project, "1")
    assert len(conllu.loads(files["en_treebank-train.conllu"])) == 1
    assert files["LICENSE.txt"].endswith("does not include:\n\n- seed: not recorded\n")

"""Trained fragmenters in the commands, the queue and the role filter."""

import json
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT, ApiClient, store_parses
from tests.support import SEED, load_files, make_stub_parse, parse_pending, run_cli, write_file
from treebank.cli.main import treebank
from treebank.errors import TreebankError
from treebank.formats import conllu, roles
from treebank.formats.files import Source
from treebank.formats.roles import SemanticDependency, SrlSentence
from treebank.operations.corpora.deletion import delete_corpus
from treebank.trees.sentence import Sentence, check_tree
from treebank.ungrammatical.srl.filter import project_dependencies
from treebank.web.app import create_app

TREES = conllu.loads(SEED.read_text("utf-8"))
ROLES = {"nsubj": "ARG0", "obj": "ARG1", "obl": "ARGM-LOC"}


def invoke_cli(project, *arguments):
    """Run a command in this process on `project`, so that torch and the models load once."""
    with patch("treebank.project.open_project", return_value=nullcontext(project)):
        result = CliRunner().invoke(treebank, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def write_parallel_files(directory, name, trees):
    """Write source and reference files. Two of three source sentences get an extra second word."""
    written = [
        [sentence.forms[0], *["of"] * bool(index % 3), *sentence.forms[1:]]
        for index, sentence in enumerate(trees)
    ]
    sides = {"src": written, "ref": [sentence.forms for sentence in trees]}
    return [
        write_file(directory / f"{name}.{side}", "\n".join(map(" ".join, rows)))
        for side, rows in sides.items()
    ]


def add_roles(tree):
    dependencies = [
        SemanticDependency(word.head, index, ROLES[word.deprel])
        for index, word in enumerate(tree.words, 1)
        if word.deprel in ROLES
    ]
    return SrlSentence.from_tree(
        tree, {dependency.predicate: "do.01" for dependency in dependencies}, dependencies
    )


@pytest.fixture(autouse=True)
def reduce_boosting_trees(monkeypatch):
    """Use fewer boosting trees, because cross-validation fits about 100 models."""
    monkeypatch.setattr("treebank.ungrammatical.gradient_boosting._TREE_COUNT", 30)
    monkeypatch.setattr("treebank.ungrammatical.gradient_boosting._LEARNING_RATE", 0.25)


@pytest.mark.parametrize("method", ["parser", "seq2seq"])
def test_joint_fragmenter_beats_baseline_and_outputs_valid_trees(trained_project, tmp_path, method):
    train, test = (
        write_parallel_files(tmp_path, "train", TREES[:280]),
        write_parallel_files(tmp_path, "test", TREES[280:]),
    )
    metadata = invoke_cli(
        trained_project, "fragments", "train", *train, "--method", method, "--effort", 0.018, "--json"
    )
    assert metadata["real"] and metadata["made_up"]
    scores = invoke_cli(trained_project, "fragments", "evaluate", *test, "--json")["methods"]
    assert scores[method]["cut"]["f1"] > scores["all cut"]["cut"]["f1"]
    assert scores[method]["uas"] > scores["all cut"]["uas"]
    written = invoke_cli(
        trained_project,
        "fragments",
        "predict",
        write_file(tmp_path / "a", "Yes\n" + "so " * 300),
        "--format",
        "tokens",
    )
    for rows in (
        [line.split("\t") for line in block.split("\n") if "\t" in line]
        for block in written.split("\n\n")[:2]
    ):
        root = next(row[0] for row in rows if row[6] == "0")
        check_tree([int(row[6].replace("_", root)) for row in rows], ["dep"] * len(rows))


def test_classifier_works_in_commands_queue_and_role_filter(trained_project, tmp_path):
    train, test = (
        write_parallel_files(tmp_path, "train", TREES[:260]),
        write_parallel_files(tmp_path, "test", TREES[260:]),
    )
    with pytest.raises(TreebankError, match="fragments train"):
        invoke_cli(trained_project, "fluency", "predict", test[0])
    load_files(trained_project, test[0], format="tokens")
    parse_pending(trained_project)
    invoke_cli(trained_project, "fragments", "train", *train, "--effort", 0.035)
    scores = invoke_cli(trained_project, "fragments", "evaluate", *test, "--json")["methods"]
    assert scores["classification"]["cut"]["f1"] > scores["all cut"]["cut"]["f1"] + 15
    assert "set-to-set" in invoke_cli(trained_project, "fragments", "evaluate", *test, "--gold", "pgold")
    with pytest.raises(TreebankError, match="was not trained on"):
        invoke_cli(trained_project, "fragments", "evaluate", *train)

    predictions = [
        invoke_cli(trained_project, "fluency", "predict", path, "--format", "tokens", "--json")["sentences"]
        for path in test
    ]
    assert sum(row["score"] for row in predictions[0]) < sum(row["score"] for row in predictions[1])
    feature_scores = invoke_cli(trained_project, "fluency", "evaluate", *test, "--json")["features"]
    assert feature_scores["all"]["r"] > feature_scores["length"]["r"] + 0.2

    check_queue(trained_project)
    check_roles(trained_project, tmp_path, test)
    invoke_cli(trained_project, "fragments", "drop")
    with pytest.raises(TreebankError, match="no such fragmenter"):
        invoke_cli(trained_project, "roles", "filter", tmp_path / "roles.src")


def test_fragmenter_trains_on_synthetic_errors_without_corrections(trained_project, tmp_path):
    with pytest.raises(TreebankError, match="20 different sentences with errors, and has 2"):
        invoke_cli(trained_project, "fragments", "train", *write_parallel_files(tmp_path, "few", TREES[:3]))
    metadata = invoke_cli(trained_project, "fragments", "train", "--features", "ensemble", "--json")
    assert metadata["real"] == 0 and metadata["held_out"]["cut"]["f1"] > 50
    assert invoke_cli(trained_project, "fragments", "list", "--json")["fragmenters"] == [metadata]


def check_queue(project):
    before = invoke_cli(project, "fragments", "export", "--min-confidence", 0)
    parse_pending(project)  # diagnoses previously queued sentences
    assert invoke_cli(project, "fragments", "export", "--min-confidence", 0).count(
        "\t_\t_\t_\tFragment"
    ) > before.count("\t_\t_\t_\tFragment")
    annotator, asked_first = ApiClient(create_app(project)), []
    while len(asked_first) < 8 and annotator.claim_next():
        view, diagnosis = annotator.view, annotator.view["diagnosis"]
        assert sorted(word for group in diagnosis["fragments"] for word in group) == list(
            range(1, len(view["words"]) + 1)
        )
        if set(view["doubtful"]) & set(diagnosis["cut"]):
            asked_first.append(view["question"]["word"] in diagnosis["cut"])
        annotator.post_action("skip")
    assert asked_first == [True] * 8
    annotator.claim_next(fluency="fluent")
    assert annotator.view["diagnosis"]["fluency_class"] == "fluent"
    assert annotator.post_step("merge", word=1)["diagnosis"] is None
    with project.sessions.begin() as session:
        assert delete_corpus(session, "test", "discard")["withdrawn"]


def check_roles(project, directory, test):
    examples = write_file(
        directory / "examples", "".join(add_roles(sentence).encode() for sentence in TREES[:260])
    )
    assert invoke_cli(project, "roles", "train-labeller", examples, "--json")["f1"] > 50
    role_paths = [
        write_file(
            directory / f"roles{path.suffix}",
            invoke_cli(project, "roles", "label", path, "--format", "tokens"),
        )
        for path in test
    ]
    filters = invoke_cli(project, "roles", "evaluate", *role_paths, "--json")["filters"]
    assert filters["with fragments"]["fdr"] < filters["unfiltered"]["fdr"]
    invoke_cli(project, "roles", "train", *role_paths)
    assert invoke_cli(project, "roles", "filter", role_paths[0], "--keep", 100) == role_paths[0].read_text(
        "utf-8"
    )
    write_file(directory / "filtered", invoke_cli(project, "roles", "filter", role_paths[0]))
    pairs = roles.read_aligned(*(Source(path, path.name) for path in (directory / "filtered", role_paths[0])))
    assert all(set(filtered.dependencies) <= set(unfiltered.dependencies) for filtered, unfiltered in pairs)
    assert any(filtered != unfiltered for filtered, unfiltered in pairs)


def test_fragments_export_keeps_confident_agreed_arcs(project):
    store_parses(
        project,
        [
            make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, 0.95),
            make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, 0.6),
        ],
    )
    heads = [
        line.split("\t")[6] for line in invoke_cli(project, "fragments", "export").split("\n") if "\t" in line
    ]
    assert "".join(heads) == "2025_" + "_____"


def test_fragments_gold_needs_no_project(tmp_path):
    wrong = write_file(tmp_path / "a.conllu", conllu.encode(VERB_ATTACHMENT).replace("fish", "fishs"))
    result = run_cli(
        tmp_path,
        "fragments",
        "gold",
        wrong,
        write_file(tmp_path / "b.conllu", conllu.encode(VERB_ATTACHMENT)),
    )
    assert [line.split("\t")[6] for line in result.stdout.split("\n") if "\t" in line] == list("20_5_")


def test_roles_are_read_in_both_formats_and_round_trip(tmp_path):
    def read_roles(text):
        return list(roles.read(Source(write_file(tmp_path / "a", text), "a")))

    rows = ["1 We we we P P _ _ 2 2 S S _ _ A0", "2 wait wait wait V V _ _ 0 0 R R Y wait.01 _"]
    conll_2009 = "\n".join(rows).replace(" ", "\t") + "\n\n"
    (sentence,) = read_roles("\ufeff" + conll_2009.replace("\n", " \r\n"))
    assert (sentence.dependencies, sentence.encode()) == ([(2, 1, "A0")], conll_2009)
    assert sentence.remove_dependencies(sentence.dependencies).encode() == conll_2009.replace("A0", "_")
    assert read_roles(add_roles(VERB_ATTACHMENT).encode())[0].dependencies == [
        (2, 1, "ARG0"),
        (2, 3, "ARG1"),
        (2, 5, "ARGM-LOC"),
    ]
    for bad, line in (
        (conll_2009.replace("\tA0", ""), 1),
        (conllu.encode(VERB_ATTACHMENT), 1),
        ("Plain text", 1),
    ):
        with pytest.raises(TreebankError, match=f"line {line}"):
            read_roles(bad)


def test_pseudo_gold_roles_follow_alignment():
    shorter = SrlSentence.from_tree(Sentence.of_forms(["caught", "fishs", "with", "nets"]), {}, [])
    assert project_dependencies(shorter, add_roles(VERB_ATTACHMENT)) == {(1, 2, "ARG1"), (1, 4, "ARGM-LOC")}

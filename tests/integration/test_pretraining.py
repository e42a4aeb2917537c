"""Reading pretraining treebanks, and planning a training that starts from a base model."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from tests.factories import VERB_ATTACHMENT, store_agreed_trees
from tests.support import RAW, SEED, import_files, load_files, make_tree, write_file
from tests.ud_server import serve_ud
from treebank.config import write_setting
from treebank.enums import DataSplit, GoldUsage, InputKind
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models.presets import TrainingOptions
from treebank.models.pretraining.catalog import select_treebanks
from treebank.operations.corpora.download import open_gold_sources
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.training.datasets import DevSource, load_datasets, load_soft_trees
from treebank.operations.training.options import read_retraining_options, resolve_training_options
from treebank.operations.training.planner import plan_training
from treebank.operations.training.pretraining_sources import read_pretraining_treebanks
from treebank.operations.training.validation import DevEvaluation, decide_promotion
from treebank.selection.calibration import Calibration
from treebank.selection.dev_results import DevResults
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.selection.sentence_scores import SentenceScores
from treebank.selection.ud_metrics import compute_ud_scores
from treebank.storage.tables.core import DocumentRow, ModelRow
from treebank.trees.sentence import HELD_OUT_KEY_LIMIT, compute_text_key

TREES = conllu.loads(SEED.read_text("utf-8"))
README = "=== Machine-readable metadata ===\nLicense: {}\nIncludes text: yes\n"


@pytest.fixture(autouse=True)
def cache_directory(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user cache"))


@pytest.fixture
def source(tmp_path):
    return write_file(tmp_path / "fi_one-ud-train.conllu", conllu.dumps(TREES[:200]))


def make_plan(project, *sources, parent=None, **overrides):
    options = resolve_training_options(
        project, {"preset": "quick", "pretrain": list(map(str, sources)), **overrides}
    )
    with project.sessions() as session:
        return plan_training(session, project.settings, datetime.now(UTC), options, parent), options


def import_seed(project, tmp_path, trees=TREES[300:]):
    import_files(project, write_file(tmp_path / "seed.conllu", conllu.dumps(trees)), split=DataSplit.TRAIN)


def make_parent(project, plan, options):
    model = plan.build_model_row(options, None)
    model.scores, model.calibration, model.training_seconds = {}, {}, 0
    with project.sessions.begin() as session:
        session.add(model)
    return model


def get_base_id(plan):
    return plan.pretraining.shared_key, plan.pretraining.training_data.compute_id(plan.pretraining.configs)


def test_auto_downloads_open_treebanks_once_and_lists_licenses(project, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "treebank")
    open_entry, relicensed_entry, missing_entry, *_ = select_treebanks("en", "LATIN")
    with serve_ud(project, tmp_path / "server", monkeypatch) as server:
        for entry, licence in ((open_entry, "CC BY 4.0"), (relicensed_entry, "CC BY-NC-SA 4.0")):
            (directory := tmp_path / entry.name).mkdir()
            write_file(directory / "README.md", README.format(licence))
            for split, trees in (("train", TREES[:100]), ("test", TREES[100:])):
                write_file(directory / f"{entry.language}_one-ud-{split}.conllu", conllu.dumps(trees))
            server.write_archive(entry.name, "heads/master", directory)
        (treebank,) = read_pretraining_treebanks(["auto"], project.settings, "LATIN", 10_000)
    assert treebank[:3] == (f"{open_entry.language}_one", open_entry.language, "CC BY 4.0")
    assert len(treebank.trees) == 100
    assert f"{open_entry.name}, {open_entry.licence}" in caplog.text
    assert f"Skipping {relicensed_entry.name}, which is not openly licensed" in caplog.text
    assert f"Skipping {missing_entry.name}" in caplog.text
    assert read_pretraining_treebanks(["auto"], project.settings, "LATIN", 10_000) == [treebank]  # no server
    with serve_ud(project, tmp_path / "updated server", monkeypatch) as server:
        server.write_archive(missing_entry.name, "heads/master", tmp_path / open_entry.name)
        assert read_pretraining_treebanks([missing_entry.name], project.settings, "LATIN", 10_000)


def test_failed_download_is_an_error_and_is_not_cached(project, tmp_path, monkeypatch):
    with serve_ud(project, tmp_path / "server", monkeypatch) as server:
        for _ in range(2):
            server.request_paths.clear()
            with pytest.raises(TreebankError, match="None of the treebanks"):
                read_pretraining_treebanks(["auto"], project.settings, "LATIN", 10_000)
            assert server.request_paths
        server.drops_connections = True
        with pytest.raises(TreebankError, match="could not be downloaded"):
            read_pretraining_treebanks(["auto"], project.settings, "LATIN", 10_000)


def test_directory_gives_one_treebank_for_each_file_prefix(project, tmp_path):
    for name in ("fi_one", "en_two"):
        (tmp_path / "ud" / name).mkdir(parents=True)
        for split, trees in (("train", TREES[:30]), ("dev", TREES[30:40]), ("test", TREES[40:])):
            text = "\ufeff" + conllu.dumps(trees).replace("\n", "\r\n")
            write_file(tmp_path / "ud" / name / f"{name}-ud-{split}.conllu", text)
    write_file(
        tmp_path / "ud" / "fi_one" / "LICENSE.txt", "See http://creativecommons.org/licenses/by-sa/4.0/"
    )
    treebanks = read_pretraining_treebanks([str(tmp_path / "ud")], project.settings, "LATIN", 10_000)
    assert [(item.name, item.licence, len(item.trees), item.is_close) for item in treebanks] == [
        ("en_two", "license not stated", 40, True),
        ("fi_one", "CC BY-SA 4.0", 40, False),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not `auto`, a file"),
        ("", "no gold trees"),
        ("Plain text.\n", "line 1"),
        (conllu.dumps(TREES[:2]), "at least 100 words"),
    ],
    ids=["missing", "empty", "prose", "tiny"],
)
def test_unusable_source_is_refused_with_its_cause(project, tmp_path, content, message):
    path = tmp_path / "source.conllu"
    if content is not None:
        write_file(path, content)
    with pytest.raises(TreebankError, match=message):
        make_plan(project, path)


def test_setting_is_relative_to_project_and_option_overrides_it(project):
    path = write_file(project.directory / "other.conllu", "")
    write_setting(project.directory, "training.pretrain", "auto, other.conllu")
    assert resolve_training_options(project, {}).pretraining_sources == ["auto", str(path.resolve())]
    assert resolve_training_options(project, {"pretrain": ["none"]}).pretraining_sources == []


def test_without_seed_base_model_is_used_unchanged(project, source):
    load_files(project, RAW, format="text")
    plan, options = make_plan(project, source)
    assert set(plan.configs) == {"tokenizer", "expander", "segmenter"}
    assert plan.datasets.dev_source == DevSource.PRETRAINING
    assert "nsubj" in plan.build_model_row(options, None).labels["deprel"]
    samples = plan.pretraining.training_data.samples
    assert {tree.text for tree in samples["stanza"]} != {tree.text for tree in samples["supar"]}


def test_script_that_nothing_covers_is_refused_without_seed(project, source, tmp_path):
    load_files(project, write_file(tmp_path / "coptic.txt", "ⲡⲣⲱⲙⲉ ⲥⲱⲧⲙ"))
    with pytest.raises(TreebankError, match="in the Coptic script"):
        make_plan(project, source, encoder="none")


def test_base_model_does_not_depend_on_seed_trees_or_random_seed(project, source, tmp_path):
    seedless, options = make_plan(project, source)
    import_seed(project, tmp_path)
    seeded, _ = make_plan(project, source, seed=7, parent=make_parent(project, seedless, options))
    assert seeded.parent is None, "a warm start would keep the base model's labels"
    assert get_base_id(seeded) == get_base_id(seedless)
    assert not seeded.configs["supar"].is_warm_start
    write_file(source, conllu.dumps(TREES[:190]))
    assert get_base_id(make_plan(project, source)[0]) != get_base_id(seedless)


def test_project_dev_is_not_pretrained_on(project, source, tmp_path):
    import_seed(project, tmp_path, TREES[:100])
    plan, _ = make_plan(project, source)
    dev_texts = {tree.text for tree in plan.datasets.dev if len(tree.words) > 3}
    assert dev_texts
    for sample in plan.pretraining.training_data.samples.values():
        assert dev_texts.isdisjoint(tree.text for tree in sample)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_pseudo_labels_lose_relations_that_seed_lacks(project, source, tmp_path, is_pretrained):
    make_parent(project, *make_plan(project, source))
    import_seed(project, tmp_path)
    deprels = [*VERB_ATTACHMENT.deprels[:-1], "orphan"]
    store_agreed_trees(project, VERB_ATTACHMENT.with_tree(VERB_ATTACHMENT.heads, deprels))
    (tree,) = make_plan(project, source if is_pretrained else "none")[0].training_data.soft_trees
    assert {arc.deprel for arc in tree.arcs} == set(deprels) - {"orphan"}


def test_sentence_that_may_join_dev_gets_no_pseudo_labels(project):
    trees = [make_tree(f"word{index}/NOUN/0/root") for index in range(40)]
    store_agreed_trees(project, *trees)
    with project.sessions() as session:
        datasets = replace(load_datasets(session, datetime.now(UTC)), train=TREES)
        keys = load_soft_trees(session, datetime.now(UTC), datasets)[0].keys()
    all_keys = {compute_text_key(tree.text) for tree in trees}
    assert keys == {key for key in all_keys if key >= HELD_OUT_KEY_LIMIT} != all_keys


def test_warm_start_keeps_provenance_until_sources_change(project, source, tmp_path):
    import_seed(project, tmp_path)
    first, options = make_plan(project, source)
    parent = make_parent(project, first, options)
    for sources in ([source], []):
        plan, _ = make_plan(project, *sources, parent=parent)
        assert (plan.parent, plan.pretraining) == (parent, None)
        assert plan.snapshot["pretraining"] == first.snapshot["pretraining"]
    plan, _ = make_plan(project, "none", parent=parent)
    assert (plan.parent, plan.pretraining) == (None, None)
    related = [replace(tree, comments=[]) for tree in TREES[200:300]]
    import_files(
        project, write_file(tmp_path / "related.conllu", conllu.dumps(related)), use=GoldUsage.RELATED
    )
    plan, _ = make_plan(project, source, parent=parent)
    assert [item["name"] for item in plan.pretraining.sources] == ["fi_one", "the imported related trees"]
    assert plan.pretraining.get_cache_directory(project).is_relative_to(project.directory)
    assert len(plan.training_data.samples["tokenizer"]) > len(plan.training_data.trees)


@pytest.mark.parametrize(
    ("overrides", "is_suggested"), [({}, True), ({"pretrain": ["none"]}, False), ({"encoder": "none"}, False)]
)
def test_small_seed_gets_suggestion(project, tmp_path, caplog, overrides, is_suggested):
    caplog.set_level(logging.INFO, "treebank")
    import_seed(project, tmp_path)
    make_plan(project, **overrides)
    assert ("treebank train --pretrain" in caplog.text) == is_suggested


def test_columns_that_are_not_pretrained_have_no_dev_score(project, source):
    dev = make_plan(project, source)[0].datasets.dev
    scores = compute_ud_scores(dev, dev)
    assert (scores["upos"], scores["xpos"], scores["lemmas"]) == (100, None, None)


def test_pretraining_dev_replaces_project_dev_that_is_entirely_in_mixture(project, tmp_path):
    short_tree = make_tree("1/NUM/0/root ./PUNCT/1/punct")
    import_files(project, write_file(tmp_path / "own.conllu", conllu.encode(short_tree)), split=DataSplit.DEV)
    plan, _ = make_plan(
        project, write_file(tmp_path / "other.conllu", conllu.dumps([*TREES[:50], short_tree]))
    )
    assert compute_text_key(short_tree.text) in plan.training_keys
    assert plan.datasets.dev_source == DevSource.PRETRAINING


def test_short_held_out_sentence_does_not_invalidate_base_model_of_related_trees(project, tmp_path):
    related_path = write_file(
        tmp_path / "related.conllu", conllu.dumps([*TREES[:50], make_tree("1/NUM/0/root ./PUNCT/1/punct")])
    )
    import_files(project, related_path, use=GoldUsage.RELATED)
    before, _ = make_plan(project)
    load_files(project, write_file(tmp_path / "own.txt", "1."))
    with project.sessions.begin() as session:
        session.execute(update(DocumentRow).where(DocumentRow.corpus_id == 2).values(split=DataSplit.TEST))
    after, _ = make_plan(project)
    assert compute_text_key("1.") in after.datasets.excluded_keys
    assert get_base_id(after) == get_base_id(before)
    assert after.snapshot["related_sha256"] == before.snapshot["related_sha256"]


def test_without_seed_stanza_package_of_base_model_is_reused(project, source, tmp_path):
    import_files(project, write_file(tmp_path / "own.conllu", conllu.dumps(TREES[300:])), split=DataSplit.DEV)
    plan, _ = make_plan(project, source, stanza_package="default")
    assert plan.pretraining.configs["stanza"].stanza_package == "default"
    assert set(plan.configs) == {"tokenizer", "expander", "segmenter"}


@pytest.mark.parametrize(("added_count", "is_retrained"), [(3, False), (40, True)])
def test_warm_start_keeps_pretrained_segmentation_under_500_words(
    project, source, tmp_path, added_count, is_retrained
):
    trees = [tree for tree in TREES[200:] if 8 <= len(tree.words) <= 20]
    import_files(project, write_file(tmp_path / "own.conllu", conllu.dumps(trees[:5])), split=DataSplit.DEV)
    import_seed(project, tmp_path, trees[5:20])
    parent = make_parent(project, *make_plan(project, source))
    added_path = write_file(tmp_path / "added.conllu", conllu.dumps(trees[20 : 20 + added_count]))
    import_files(project, added_path, split=DataSplit.TRAIN)
    plan, _ = make_plan(project, source, parent=parent)
    assert plan.parent is parent
    assert ("tokenizer" in plan.configs, plan.configs["segmenter"].is_warm_start) == (
        is_retrained,
        not is_retrained,
    )


def test_model_records_license_of_related_trees_and_of_each_file_with_same_name(project, tmp_path):
    for name, file_name, licence, trees in (
        ("first", "train.conllu", "CC BY 4.0", TREES[:30]),
        ("second", "train.conllu", "CC BY-NC 4.0", TREES[30:60]),
        ("related", "fi_one-ud-train.conllu", "CC BY-SA 4.0", TREES[60:90]),
    ):
        (tmp_path / name).mkdir()
        write_file(tmp_path / name / file_name, conllu.dumps(trees))
        write_file(tmp_path / name / "README.md", README.format(licence))
    with open_gold_sources([str(tmp_path / "related")], "utf-8", project.settings) as sources:
        import_gold(project, sources, use=GoldUsage.RELATED)
    plan, _ = make_plan(project, tmp_path / "first", tmp_path / "second")
    licences = [source["licence"] for source in plan.snapshot["pretraining"]]
    assert licences == ["CC BY 4.0", "CC BY-NC 4.0", "CC BY-SA 4.0"]


def test_no_transaction_is_open_while_sources_are_read(project, source, monkeypatch):
    connection_counts = []

    def read_treebanks(*arguments):
        connection_counts.append(project.engine.pool.checkedout())
        return read_pretraining_treebanks(*arguments)

    monkeypatch.setattr("treebank.operations.training.pretraining.read_pretraining_treebanks", read_treebanks)
    make_plan(project, source)
    assert connection_counts == [0]


@pytest.mark.parametrize(
    ("snapshot", "source_name", "is_inherited"),
    [
        ({}, "/data/other.conllu", True),
        ({"imported_from": "model.zip", "has_base_labels": True}, "other.conllu", False),
        ({"imported_from": "model.zip", "has_base_labels": True}, "auto", True),
        ({"imported_from": "model.zip"}, "auto", False),
    ],
)
def test_retraining_does_not_read_sources_of_another_machine(snapshot, source_name, is_inherited):
    options = TrainingOptions("en", "quick", "auto", 1, pretrain=[source_name])
    model = ModelRow(options=options.to_dict(), snapshot=snapshot)
    assert read_retraining_options(model).pretraining_sources == ([source_name] if is_inherited else [])


def test_licence_is_read_from_licence_title(project, source, tmp_path):
    write_file(tmp_path / "LICENSE.txt", "Attribution-NonCommercial-ShareAlike 4.0 International\n")
    assert make_plan(project, source)[0].pretraining.sources[0]["licence"] == "CC BY-NC-SA 4.0"


def test_scores_on_pretraining_trees_do_not_replace_calibrated_model(project, source):
    plan, options = make_plan(project, source)
    active_model = make_parent(project, plan, options)
    dev_results = DevResults(sentence_counts={LENGTH_BUCKETS[0].name: 300}, word_count=2000)
    active_model.calibration = Calibration(results={InputKind.TOKENS: dev_results}).to_dict()
    for force in (False, True):
        decision, _ = decide_promotion(
            project, DevEvaluation(SentenceScores({}), {}), active_model, plan.datasets, 90, force, ""
        )
        assert decision.qualifies == force

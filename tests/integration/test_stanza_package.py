"""Using a package built by Stanza's trainers, in its published layout, as the Stanza parser."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import stanza
import torch
from stanza.models import lemmatizer, parser, tagger
from stanza.models.common.pretrain import PretrainedWordVocab
from stanza.resources.common import DEFAULT_RESOURCES_VERSION

from tests.support import SEED, import_files, run_cli, write_file
from treebank.formats import conllu
from treebank.models.parsers.stanza_package import StanzaPackage, copy_stanza_package
from treebank.models.presets import TrainingConfig

pytestmark = pytest.mark.xdist_group("package")

TREES = conllu.loads(SEED.read_text("utf-8"))
SMALL = "--hidden_dim 32 --deep_biaff_hidden_dim 32 --num_layers 1 --no_char --dropout 0.1 --batch_size"
SHORT = "--max_steps 120 --eval_interval 120 --optim adam --lr 0.01 --no_second_optim"


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stanza resources")
    files = {kind: directory / "en" / kind / "tiny.pt" for kind in ("pretrain", "pos", "lemma", "depparse")}
    files["pretrain"].parent.mkdir(parents=True)
    vocabulary = PretrainedWordVocab(["the", "a"], lower=True)
    torch.save({"vocab": vocabulary.state_dict(), "emb": torch.eye(len(vocabulary))}, files["pretrain"])
    seed = write_file(directory / "seed.conllu", conllu.dumps(TREES[:100]))

    def train_component(module, kind, options, *more):
        data = ["--train_file", seed, "--eval_file", seed, "--shorthand", "en_tiny"]
        output_options = ["--save_dir", files[kind].parent, "--save_name", "tiny.pt"]
        module.main([*map(str, [*data, *output_options, *more]), *options.split()])

    vectors = ("--wordvec_pretrain_file", files["pretrain"])
    train_component(tagger, "pos", f"{SMALL} 20 {SHORT}", *vectors)
    train_component(lemmatizer, "lemma", "--dict_only")
    train_component(parser, "depparse", f"{SMALL} 200 {SHORT} --no_use_arc_embedding", *vectors)
    entries = {
        kind: {"tiny": {"md5": hashlib.md5(path.read_bytes()).hexdigest()}} for kind, path in files.items()
    }
    for kind in ("pos", "depparse"):
        entries[kind]["tiny"]["dependencies"] = [{"model": "pretrain", "package": "tiny"}]
    packages = {"default": dict.fromkeys(("pos", "lemma", "depparse"), "tiny")}
    write_file(directory / "resources.json", json.dumps({"en": {**entries, "packages": packages}}))
    return directory


def parse_with_stanza(resources, sentences):
    pipeline = stanza.Pipeline(
        "en", str(resources), processors="tokenize,pos,lemma,depparse", tokenize_pretokenized=True,
        download_method=None, depparse_resolve_head_constraints=False,
    )  # fmt: skip
    return pipeline([sentence.forms for sentence in sentences]).sentences


@pytest.mark.parametrize("reads_backwards", [False, True])
def test_package_output_equals_stanza_pipeline(reads_backwards, resources, tmp_path, tmp_path_factory):
    resources = shutil.copytree(resources, tmp_path_factory.mktemp("copy") / "resources")
    saved = torch.load(path := resources / "en" / "depparse" / "tiny.pt")
    saved["config"]["reversed"] = reads_backwards
    torch.save(saved, path)
    copy_stanza_package(TREES, TrainingConfig("none", 1, 1, 1, "en", str(resources)), tmp_path)
    sentences = [sentence.copy_unannotated() for sentence in TREES[80:140]]
    analyses = StanzaPackage(tmp_path).parse(sentences)
    reference = parse_with_stanza(resources, sentences)
    assert [analysis.heads for analysis in analyses] == [
        [word.head for word in sentence.words] for sentence in reference
    ]
    for sentence, analysis, expected in zip(sentences, analyses, reference, strict=True):
        for word, deprel, other in zip(sentence.words, analysis.deprels, expected.words, strict=True):
            assert (word.upos, word.feats) == (other.upos, other.feats or "_")
            assert deprel == other.deprel or "root" in (
                deprel,
                other.deprel,
            )  # the adapter gives `root` only to the root


def test_downloaded_package_is_stored_in_model(resources, project, tmp_path, monkeypatch):
    shutil.copy(resources / "resources.json", resources / f"resources_{DEFAULT_RESOURCES_VERSION}.json")
    import_files(project, write_file(tmp_path / "a-train.conllu", conllu.dumps(TREES[:20])))
    train_arguments = (
        "train",
        "--preset",
        "quick",
        "--effort",
        "0.1",
        "--encoder",
        "none",
        "--stanza-package",
        "default",
    )
    assert "needs a dev split" in run_cli(project.directory, *train_arguments, status=1).stderr
    import_files(project, write_file(tmp_path / "a-dev.conllu", conllu.dumps(TREES[100:140])))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=resources)) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("STANZA_RESOURCES_DIR", str(tmp_path / "downloads"))
        monkeypatch.setenv("STANZA_RESOURCES_URL", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("STANZA_MODEL_URL", f"http://127.0.0.1:{hub.server_port}/{{lang}}/{{filename}}")
        run_cli(project.directory, *train_arguments)
        hub.shutdown()
    shutil.rmtree(tmp_path / "downloads")
    actual = conllu.loads(
        run_cli(project.directory, "parse", tmp_path / "a-dev.conllu", "--parser", "stanza").stdout
    )
    reference = parse_with_stanza(resources, TREES[100:140])
    assert [sentence.heads for sentence in actual] == [
        [word.head for word in sentence.words] for sentence in reference
    ]

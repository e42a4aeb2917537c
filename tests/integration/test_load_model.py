"""`load_model` and `parse --model` on the archive that release 673369f wrote, and on a new export of it."""

import gc
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import treebank
from tests.support import CASES, ROOT, SEED, import_files, write_file
from treebank.annotation.lexicon_rules import LexiconRule
from treebank.enums import Role
from treebank.formats import conllu
from treebank.formats.files import open_sources
from treebank.models.device_selection import use_device
from treebank.operations.accounts.users import add_user
from treebank.operations.lexicon.counts import update_lexicon
from treebank.operations.lexicon.decisions import apply_decision
from treebank.operations.pipeline.parse_files import parse_files
from treebank.operations.revisions.scheme_store import declare_scheme, require_scheme
from treebank.operations.training.archive import export_model, import_model
from treebank.operations.training.model_card import get_model_card
from treebank.scheme.declaration import Declaration
from treebank.storage.tables.core import ModelRow
from treebank.utils.progress import ignore_progress

TEXT = "The kitchen smells wonderful. It's calm\r\nagain.\r\n\r\nThe cafe\u0301 is new!"
COMMAND_WITHOUT_SERVICES = """
import socket, sys
import treebank
assert not {"numpy", "pydantic", "torch"} & set(sys.modules)
for name in ("celery", "flask", "kombu", "psycopg", "sqlalchemy"):
    sys.modules[name] = None
socket.socket.connect = None
from treebank.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(CASES / "project-0007" / "projects.tar.xz") as archive:
        members = [archive.getmember(f"./{name}") for name in ("model.zip", "parse.txt", "parse.conllu")]
        archive.extractall(directory, members, filter="data")
    return directory


@pytest.fixture(scope="module")
def model(stored_directory):
    return treebank.load_model(stored_directory / "model.zip", cache_directory=stored_directory / "cache")


def list_columns(sentences):
    return [
        [
            (word.form, word.lemma, word.upos, word.xpos, word.feats, word.head, word.deprel)
            for word in sentence.words
        ]
        for sentence in sentences
    ]


def test_released_archive_parses_as_it_did_also_from_threads(model, stored_directory, capfd):
    text = (stored_directory / "parse.txt").read_text("utf-8")
    expected = list_columns(conllu.loads((stored_directory / "parse.conllu").read_text("utf-8")))
    with ThreadPoolExecutor(3) as executor:
        for sentences in executor.map(lambda _: model(text, split_sentences=False), range(3)):
            assert list_columns(sentences) == expected
    assert model("") == model([]) == [] and model([""]) == [[]]
    assert capfd.readouterr() == ("", "") and gc.isenabled()
    for value in (None, b"text", 3, ["text", ["word"]], {"a": "b"}):
        with pytest.raises(TypeError, match="must be a str"):
            model(value)
    with pytest.raises(treebank.TreebankError, match="stanza and supar"):
        model.iter_sentences("a", parser="other")
    with use_device("cuda:99"):  # the model keeps the device that it was loaded for
        assert len(model("It rains.")) == 1
    with pytest.raises(treebank.TreebankError, match=r"^The requested device cannot be used"):
        treebank.load_model(
            stored_directory / "model.zip", device="cuda:99", cache_directory=stored_directory / "cache"
        )


def test_conversions_keep_columns_and_offsets(model):
    sentences = model(TEXT)
    expected = list_columns(sentences)
    assert list_columns(conllu.loads(sentences.to_conllu())) == expected
    document = sentences.to_stanza()
    assert [(word.lemma, word.head, word.deprel) for word in document.iter_words()] == [
        (word.lemma, word.head, word.deprel) for sentence in sentences for word in sentence.words
    ]
    assert "cafe\u0301" in [TEXT[token.start_char : token.end_char] for token in document.iter_tokens()]
    assert sentences._repr_html_().count("<svg") == len(sentences)
    pytest.importorskip("spacy")
    for span, sentence in zip(sentences.to_spacy().sents, sentences, strict=True):
        assert [
            (token.text, token.lemma_, token.pos_, token.tag_ or "_", str(token.morph) or "_",
             0 if token.head == token else token.head.i - span.start + 1, token.dep_)
            for token in span
        ] == list_columns([sentence])[0]  # fmt: skip


def test_command_needs_no_project_or_services(model, stored_directory, tmp_path):
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            COMMAND_WITHOUT_SERVICES,
            "parse",
            "--model",
            stored_directory / "model.zip",
            "-",
        ],
        input=TEXT.encode(),
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode() == model(TEXT).to_conllu()
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_export_parses_as_its_project_and_has_a_card(project, stored_directory, tmp_path):
    import_files(project, SEED)
    model_id = import_model(project, stored_directory / "model.zip", force=True).id
    update_lexicon(project.sessions, 60)
    with project.sessions.begin() as session:
        relations = {name: {"description": "private note"} for name in require_scheme(session).relations}
        del relations["det"]
        declare_scheme(session, Declaration.from_values({"relations": relations}))
        user = add_user(session, "reviewer", Role.REVIEWER, None)
        apply_decision(session, user, [LexiconRule("kitchen", {}, {"lemma": "decided"})])
    export_model(project, None, tmp_path / "new.zip")

    output = treebank.load_model(tmp_path / "new.zip", cache_directory=tmp_path / "cache")(TEXT).to_conllu()
    with open_sources([str(write_file(tmp_path / "input.txt", TEXT.encode()))]) as sources:
        parsed = parse_files(project, sources, None, None, ignore_progress)
        assert output == conllu.dumps(sentence for sentence, _ in parsed)
    assert "\tkitchen\tdecided\t" in output and "\tdet\t" not in output
    with zipfile.ZipFile(tmp_path / "new.zip") as archive:
        assert not re.search(rb"private note|model\.zip|/tmp/", archive.read("pair.json"))

    with project.sessions.begin() as session:
        stored = session.get_one(ModelRow, model_id)
        assert [source.name for source in get_model_card(session, stored).sources] == ["tiny-bert"]
        stored.snapshot = {"pretraining": [{"name": "/data/other.conllu", "licence": "CC0 1.0", "words": 9}]}
        stored.snapshot |= {"encoders": ["FacebookAI/xlm-roberta-large"]}
        card = get_model_card(session, stored)  # as if it was trained here
    assert [source.kind for source in card.sources] == ["seed", "pretraining", "encoder"]
    assert (card.sources[1].name, card.licenses) == ("other.conllu", ["CC0 1.0", "MIT", "not recorded"])
    assert card.scores["upos"] == stored.scores["from_raw_text"]["upos"]


def test_documented_examples_run(stored_directory, tmp_path, monkeypatch, capsys):
    pytest.importorskip("spacy")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(stored_directory)
    write_file(stored_directory / "text.txt", "Be careful!\nHow old is the bell?\n")
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"))

    exec(compile("\n".join(examples), "docs/python.md", "exec"), {})

    output = capsys.readouterr().out
    for expected in ("2 kitchen kitchen NOUN", "\n2 1 2 5 2\n", "\n1 How old is the bell?\n", "| LAS |"):
        assert expected in output

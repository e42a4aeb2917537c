"""The archive container and the cache of extracted files, with small stand-ins for the weights."""

import json
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from treebank.errors import TreebankError
from treebank.standalone import cache
from treebank.standalone.archive import ModelArchive, encode_archive, open_archive
from treebank.standalone.manifest import Manifest
from treebank.standalone.model import load_model, read_model_card

FILES = {
    "stanza/frozen.safetensors": b"shared" * 50,
    "supar/frozen.safetensors": b"shared" * 50,
    "supar/labels.json": b"{}",
}
MANIFEST = Manifest(
    options={"language": "es", "preset": "quick", "encoder": "none", "seed": 1},
    trained_on={"gold": 1260, "human": 0},
    snapshot={"as_of": "2027-01-09T13:15:33+00:00"},
    scores={
        "sentences": 140,
        "from_raw_text": {"las": 85.89, "lemmas": 98.04, "xpos": None},
        "parsers": {"supar": {"las": 85.5}},
        "agreement": {"coverage": 0, "precision": None},
    },
    calibration={},
    labels={},
    validity_level=3,
    training_seconds=1,
    learnt=[],
    sources=[{"kind": "seed", "name": "a|<b>", "license": "CC BY-SA 4.0"}],
)


def create_archive(path, files=FILES):
    hashes = {name: content.hex() for name, content in files.items()}
    path.write_bytes(
        b"".join(encode_archive(MANIFEST, hashes, lambda name: [files[name][:3], files[name][3:]]))
    )
    return path


def read_cached_files(path):
    with (
        open_archive(path) as archive,
        cache.open_extracted_model(archive, path.parent / "cache") as directory,
    ):
        return {str(file.relative_to(directory)): file.read_bytes() for file in directory.glob("*/*")}


def rewrite_manifest(path, **values):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["pair.json"] = json.dumps(json.loads(members["pair.json"]) | values)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return create_archive(tmp_path / "model.zip")


@pytest.fixture
def extractions(monkeypatch):
    paths, extract = [], ModelArchive.extract

    def record_extraction(archive, directory):
        paths.append(archive.path)
        extract(archive, directory)

    monkeypatch.setattr(ModelArchive, "extract", record_extraction)
    return paths


def test_archive_stores_equal_files_once_with_card(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == [
            "pair.json",
            "README.md",
            "stanza/frozen.safetensors",
            "supar/labels.json",
        ]
        markdown = archive.read("README.md").decode()
    assert read_cached_files(path) == FILES
    card = read_model_card(path)
    assert (card.licenses, card.scores, str(card)) == (
        ["CC BY-SA 4.0"],
        {"lemmas": 98.04, "las": 85.89},
        markdown,
    )
    assert r"| Seed treebank | a\|\<b\> | CC BY-SA 4.0 |" in markdown and "| LAS | 85.9 |" in markdown


def test_damaged_archive_is_refused_or_yields_the_same_files(path):
    original, rng, refusal_count = path.read_bytes(), random.Random(1), 0
    assert read_cached_files(path) == FILES
    for index in range(300):
        damaged = bytearray(original[: rng.randrange(len(original))] if index % 10 == 0 else original)
        if index % 10:
            damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            assert read_cached_files(path) == FILES
        except TreebankError as error:
            assert str(path) in str(error)
            refusal_count += 1
    assert refusal_count > 150


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"files": {"../outside": "supar/labels.json"}}, "invalid file name '../outside'"),
        ({"files": {"a": "supar/labels.json", "a/b": "supar/labels.json"}}, "invalid file name 'a/b'"),
        ({"files": {"a": "absent"}}, "'absent' is missing"),
        ({"files": {"grammar/a": "supar/labels.json"}}, "HPSG"),
        ({"format": 3}, "newer ensemble-treebank"),
        ({"scores": {}}, "invalid scores"),
    ],
)
def test_load_model_refuses_invalid_manifest_before_extracting(path, values, message):
    rewrite_manifest(path, **values)
    with pytest.raises(TreebankError, match=message):
        load_model(path, cache_directory=path.parent / "cache")
    assert not (path.parent / "cache").exists()


def test_load_model_refuses_other_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("a.txt", "a")
    for name, message in {
        "other.zip": "is not a model",
        "absent": "no such file",
        ".": "regular file",
    }.items():
        with pytest.raises(TreebankError, match=message):
            load_model(tmp_path / name)


def test_cache_extracts_once_and_repairs_changed_files(path, extractions):
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_cached_files, [path] * 4)) == [FILES] * 4
    assert len(extractions) == 1
    (labels_path,) = (path.parent / "cache").rglob("labels.json")
    labels_path.write_bytes(b"")
    assert read_cached_files(path) == FILES and len(extractions) == 2


def test_cache_evicts_least_recently_used_entry(tmp_path, extractions, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 700)  # for two entries
    first, second, third = (create_archive(tmp_path / f"{number}.zip") for number in range(3))
    for path in (first, second, first, third, first, second):
        read_cached_files(path)
    assert extractions == [first, second, third, second]
    assert len(list((tmp_path / "cache").glob("model-*"))) == 2


def test_unusable_cache_directory_is_replaced_by_temporary_one(path):
    with open_archive(path) as archive, cache.open_extracted_model(archive, path / "cache") as directory:
        assert (directory / "supar/labels.json").exists()
    assert not directory.exists()

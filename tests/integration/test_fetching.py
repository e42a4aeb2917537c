"""Importing a UD treebank by directory, URL or name, from a local server."""

import shutil
from pathlib import Path

import pytest

from tests.support import (
    CASES,
    SEED,
    export_text,
    get_state_counts,
    import_files,
    make_tree,
    run_cli,
    write_file,
)
from tests.ud_server import LANGUAGES_PATH, serve_ud
from treebank.enums import GoldUsage
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.operations.corpora.download import open_gold_sources
from treebank.operations.ud.languages import require_project_language, resolve_short_name
from treebank.operations.ud.registry import UdRegistry

MASTER_COMMIT = "a" * 40
TAG_COMMIT = "b" * 40
README = "License: in prose\n=== Machine-readable metadata ===\nLicense: CC BY 4.0\nIncludes text: {}\n"


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "UD_English-EWT-master"
    (directory / "not-to-release").mkdir(parents=True)
    write_file(directory / "README.md", README.format("yes"))
    shutil.copy(SEED, directory / "en_ewt-ud-train.conllu")
    shutil.copy(SEED, directory / "not-to-release" / "en_ewt-ud-test.conllu")
    shutil.copy(CASES / "conllu" / "comments.conllu", directory / "en_ewt-ud-dev.conllu")
    return directory


@pytest.fixture
def ud_server(project, repository, tmp_path, monkeypatch):
    with serve_ud(project, tmp_path, monkeypatch) as server:
        server.write_archive("UD_English-EWT", "heads/master", repository, MASTER_COMMIT)
        yield server


@pytest.fixture
def base_url(ud_server):
    return ud_server.url


def get_metadata(project, name):
    with open_gold_sources([str(name)], "utf-8", project.settings) as sources:
        return sources[0].meta


def list_source_licenses(project, name):
    with open_gold_sources([str(name)], "utf-8", project.settings) as sources:
        return [(source.base_name.name, source.meta.get("licence")) for source in sources]


def test_import_by_name_downloads_treebank_and_prints_license(project, base_url):
    assert (
        "its licence is CC BY 4.0"
        in run_cli(project.directory, "import", "UD_English-EWT", "--use", "training").stderr
    )
    assert (get_state_counts(project), export_text(project)) == ({"gold": 362}, "")


def test_every_treebank_reference_yields_each_file_once(project, base_url, repository):
    for name in (repository, "English-EWT", "en_ewt", f"{base_url}/UD_English-EWT/"):
        assert list_source_licenses(project, name) == [
            (f"en_ewt-ud-{split}.conllu", "CC BY 4.0") for split in ("train", "dev")
        ]
    assert list_source_licenses(project, f"{base_url}/{repository.name}/en_ewt-ud-dev.conllu?a=b") == [
        ("en_ewt-ud-dev.conllu", None)
    ]


def test_unavailable_treebank_is_rejected_with_reason(project, base_url, repository, tmp_path):
    write_file(tmp_path / "broken.tar.gz", "not an archive")
    for name, expected_message in (
        ("UD_English-Missing", "404"),
        (f"{base_url}/broken.tar.gz", "not a readable archive"),
        ("en_missing", "no such file"),
    ):
        with pytest.raises(TreebankError, match=expected_message):
            list_source_licenses(project, name)


def test_treebank_without_text_is_accepted_once_its_words_are_restored(project, repository):
    write_file(repository / "README.md", README.format("no"))
    restored = conllu.encode(make_tree("Mend/VERB/0/root _/SYM/3/dep nets/NOUN/1/obj"))
    masked = conllu.encode(make_tree("_/VERB/0/root _/DET/3/det ____/NOUN/1/obj"))
    write_file(repository / "en_ewt-ud-test.conllu", restored + masked)
    with pytest.raises(TreebankError, match=r"en_ewt-ud-test\.conllu, line 5: .*without its words"):
        list_source_licenses(project, repository)
    write_file(repository / "en_ewt-ud-test.conllu", restored * 2)
    assert len(list_source_licenses(project, repository)) == 3


def test_download_records_the_ud_version_only_for_a_release_tag(project, ud_server, repository):
    metadata = get_metadata(project, "en_ewt")
    assert (metadata.get("ud_version"), metadata["commit"]) == (None, MASTER_COMMIT)
    ud_server.write_archive("UD_English-EWT", "tags/r2.10", repository, TAG_COMMIT)
    metadata = get_metadata(project, "en_ewt")
    assert (metadata["ud_version"], metadata["commit"]) == ("2.10", TAG_COMMIT)


@pytest.mark.parametrize("relative_path", ["ud-treebanks-v2.15/UD_English-EWT", "UD_English-EWT-r2.15"])
def test_directory_path_gives_the_ud_version(project, repository, tmp_path, relative_path):
    assert "ud_version" not in get_metadata(project, repository)
    assert (
        get_metadata(project, shutil.copytree(repository, tmp_path / relative_path))["ud_version"] == "2.15"
    )


def test_short_name_is_resolved_by_uds_lists_and_then_by_stanzas(ud_server, tmp_path):
    registry = UdRegistry(ud_server.url, tmp_path / "online")
    assert resolve_short_name("qhc_newtb", registry) == "UD_Harbour_Creole-NewTB"
    assert resolve_short_name("en_renamed", registry) == "UD_English-Renamed"
    (tmp_path / LANGUAGES_PATH).unlink()
    registry = UdRegistry(ud_server.url, tmp_path / "mirror")
    assert resolve_short_name("no_nynorsk", registry) == "UD_Norwegian-Nynorsk"
    assert resolve_short_name("qhc_newtb", registry) is None


@pytest.mark.parametrize(
    ("file_name", "language", "expected"),
    [
        ("cs_pdtc-ud-dev.conllu", "el", "refused"),
        ("fi_tdt-ud-dev.conllu.gz", "sme", "refused"),
        ("sme_giella-ud-test.conllu", "qhc", "refused"),
        ("de_gsd-ud-dev.conllu", "deu", "warned"),
        ("no_nynorsk-ud-dev.conllu", "nn", "accepted"),
        ("en_ewt-ud-dev.conllu", "eng", "accepted"),
        ("el_gdt-ud-dev.conllu", "el", "accepted"),
        ("my_trees-dev.conllu", "el", "accepted"),
    ],
)
def test_file_name_of_another_language_is_refused(file_name, language, expected, caplog):
    sources = [Source(Path(file_name), file_name)]
    if expected == "refused":
        with pytest.raises(TreebankError, match="--use related"):
            require_project_language(sources, language)
    else:
        require_project_language(sources, language)
        assert bool(caplog.text) == (expected == "warned")


def test_import_accepts_another_language_only_as_related(project, tmp_path):
    path = write_file(
        tmp_path / "cs_pdtc-ud-train.conllu", conllu.encode(make_tree("Ahoj/INTJ/0/root", "s1"))
    )
    with pytest.raises(TreebankError, match="language 'cs', and the project's is 'en'"):
        import_files(project, path)
    assert get_state_counts(project) == {}
    import_files(project, path, use=GoldUsage.RELATED)
    assert get_state_counts(project) == {"gold": 1}

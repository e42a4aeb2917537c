"""Validation and UD releases with the lists that a local server publishes."""

import re

import pytest

from tests.integration.test_releases import RELEASE_METADATA, create_release_files
from tests.support import import_files, make_tree, write_file
from tests.ud_server import (
    CONTRIBUTING_NOTICE,
    CONTRIBUTING_PATH,
    LANGUAGES_PATH,
    VALIDATOR_DATA_PATH,
    serve_ud,
)
from treebank.config import ReleaseSettings, write_setting
from treebank.enums import TIERS, DataSplit
from treebank.errors import TreebankError
from treebank.formats import conllu, ud_repository
from treebank.operations.releases.ud_checks import validate_project
from treebank.operations.releases.ud_metadata import find_metadata_errors
from treebank.operations.ud.registry import OFFLINE_VARIABLE, UdRegistry
from treebank.utils.progress import ignore_progress

METADATA = RELEASE_METADATA | {"name": "UD_English-Harbour"}


@pytest.fixture
def ud_server(project, tmp_path, monkeypatch):
    for key, value in METADATA.items():
        write_setting(project.directory, f"release.{key}", value)
    with serve_ud(project, tmp_path / "server", monkeypatch) as server:
        yield server


def import_minimal_treebank(project, deprel="nsubj", collection=None):
    """Import UD's minimum of 20 sentences and 100 words, as the test split."""
    rows = f"crews/NOUN/2/{deprel} mend/VERB/0/root {{}}/NUM/5/nummod old/ADJ/5/amod nets/NOUN/2/obj"
    sentences = [make_tree(rows.format(index), f"s{index}") for index in range(20)]
    if collection:
        sentences[0].set_comment("parallel_id", f"{collection}/1")
    path = write_file(project.directory / "harbour-test.conllu", conllu.dumps(sentences))
    return import_files(project, path, split=DataSplit.TEST)[0]


def find_errors(project, language="en", **overrides):
    registry = UdRegistry(project.settings.ud_url, project.cache_directory)
    return find_metadata_errors(ReleaseSettings(**METADATA | overrides), language, registry)


def test_ud_release_includes_current_contributing_notice(project, ud_server, caplog):
    import_minimal_treebank(project)
    assert create_release_files(project, "1", for_ud=True)["CONTRIBUTING.md"] == CONTRIBUTING_NOTICE
    assert "Could not" not in caplog.text

    revised_notice = "# Contributing\n\nRevised wording.\n"
    ud_server.write_file(CONTRIBUTING_PATH, revised_notice)
    assert create_release_files(project, "2", for_ud=True)["CONTRIBUTING.md"] == revised_notice

    ud_server.write_file(CONTRIBUTING_PATH, "<html>Sign in to the proxy</html>")
    assert create_release_files(project, "3", for_ud=True)["CONTRIBUTING.md"] == revised_notice
    assert "unknown format. Using the copy downloaded on" in caplog.text


def test_ud_release_without_network_or_cache_reports_what_it_lacks(project, ud_server, caplog):
    import_minimal_treebank(project)
    ud_server.drops_connections = True
    files = create_release_files(project, "1", for_ud=True)
    assert set(files) == {
        "README.md",
        "LICENSE.txt",
        "en_harbour-ud-test.conllu",
        "not-to-release/SHA256SUMS",
    }
    assert "label lists of udtools" in files["README.md"]
    assert "The release lacks it" in caplog.text
    assert "Only the format of release.since is checked" in caplog.text
    assert len(ud_server.request_paths) == 1


def test_ud_readme_defines_each_field_once_and_keeps_summary_limit(project, ud_server):
    write_setting(project.directory, "release.summary", "x" * 498)
    import_minimal_treebank(project)
    readme = create_release_files(project, "1", for_ud=True)["README.md"]
    for field in ud_repository.METADATA_FIELDS:
        assert len(re.findall(f"{field}:", readme, re.IGNORECASE)) == 1, field
    assert len(readme.removeprefix("# Summary\n").partition("# Introduction")[0]) == 500


def test_ud_release_accepts_label_once_ud_registers_it(project, ud_server):
    import_minimal_treebank(project, deprel="nsubj:crew")
    with pytest.raises(TreebankError, match="unknown-deprel"):
        create_release_files(project, "1", for_ud=True)
    ud_server.register_deprel("en", "nsubj:crew")
    assert (
        "label lists of UD's tools repository on 20"
        in create_release_files(project, "1", for_ud=True)["README.md"]
    )

    ud_server.request_paths.clear()
    assert "found no error" in create_release_files(project, "not-for-ud")["README.md"]
    assert ud_server.request_paths == []


def test_metadata_check_accepts_language_once_ud_registers_it(project, ud_server):
    assert find_errors(project, "qhc", name="UD_Harbour_Creole-Docks") == [
        "The validator does not know the language 'qhc'. UD must register it first."
    ]
    ud_server.register_deprel("qhc", "nsubj:pass")
    assert find_errors(project, "qhc", name="UD_Harbour_Creole-Docks") == []


def test_failed_refresh_keeps_cached_label_lists(project, ud_server, monkeypatch):
    import_minimal_treebank(project, deprel="nsubj:crew")
    ud_server.register_deprel("en", "nsubj:crew")
    result = validate_project(project, TIERS, ignore_progress)
    assert (result["faults"], result["warnings"]) == ([], [])

    def assert_cache_is_used(reason):
        result = validate_project(project, TIERS, ignore_progress)
        assert result["faults"] == []
        assert re.search(f"label lists: .*{reason}.* Using the copy downloaded on", result["warnings"][0])

    ud_server.write_file(f"{VALIDATOR_DATA_PATH}/deprels.json", '{"deprels": {"en": {"nsubj": {}}}}')
    assert_cache_is_used("unknown format")
    (ud_server.root_directory / VALIDATOR_DATA_PATH / "tospace.json").unlink()
    assert_cache_is_used("404")
    ud_server.request_paths.clear()
    monkeypatch.setenv(OFFLINE_VARIABLE, "1")
    assert_cache_is_used(OFFLINE_VARIABLE)
    assert ud_server.request_paths == []


def test_import_warnings_use_cached_label_lists(project, ud_server):
    ud_server.register_deprel("en", "nsubj:crew")
    assert UdRegistry(ud_server.url, project.cache_directory).validator_data
    ud_server.request_paths.clear()
    assert import_minimal_treebank(project, deprel="nsubj:crew").remarks == []
    assert ud_server.request_paths == []


def test_corrupt_cache_falls_back_to_installed_label_lists(project, ud_server):
    data_directory = UdRegistry(ud_server.url, project.cache_directory).validator_data
    write_file(data_directory / "feats.json", "{")
    assert UdRegistry(ud_server.url, project.cache_directory, refresh=False).validator_data is None


def test_metadata_check_looks_up_name_and_first_release(project, ud_server):
    for overrides, expected in (
        ({"name": "UD_Inglish-Harbour"}, "'Inglish', but UD's list has 'English' for the code 'en'"),
        ({"name": "UD_Czech-Harbour"}, "'Czech', but UD's list has 'English'"),
        ({"since": "UD v2.9"}, "must be later than UD v2.10"),
        ({"since": "UD v2.10"}, "must be later than UD v2.10"),
        ({"name": "UD_English-Renamed", "since": "UD v2.10"}, "must be UD v2.9"),
        ({"summary": "genre: sentences about a harbour and about its boats."}, "starts with 'genre:'"),
    ):
        (error,) = find_errors(project, **overrides)
        assert expected in error
    assert find_errors(project, since="UD v2.11") == []
    assert find_errors(project, name="UD_English-Renamed", since="UD v2.9") == []
    assert find_errors(project, "no", name="UD_Norwegian-Harbour") == []


def test_metadata_check_uses_stanza_names_without_ud_list(project, ud_server):
    (ud_server.root_directory / LANGUAGES_PATH).unlink()
    import_minimal_treebank(project)
    write_setting(project.directory, "release.name", "UD_Inglish-Harbour")
    with pytest.raises(TreebankError, match=r"'Inglish', but Stanza's list.* has 'English'"):
        create_release_files(project, "1", for_ud=True)
    assert find_errors(project, "zh", name="UD_Chinese-Harbour") == []


def test_ud_release_requires_registered_parallel_collection(project, ud_server):
    import_minimal_treebank(project, collection="docks")
    assert (
        "'docks', which UD must register"
        in validate_project(project, TIERS, ignore_progress)["ud"]["missing"][0]
    )
    with pytest.raises(TreebankError, match=r"'docks'.* cairo .* tides "):
        create_release_files(project, "1", for_ud=True)
    ud_server.write_file("docs/raw/pages-source/contributing/parallel.md", "* `docks`: English\n")
    assert "\nParallel: docks\n" in create_release_files(project, "1", for_ud=True)["README.md"]

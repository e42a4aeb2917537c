"""Importing gold trees: sentence ids, splits, duplicates and validation."""

import pytest

from tests.support import (
    CASES,
    SEED,
    SHARED,
    export_text,
    get_state_counts,
    import_files,
    list_validator_errors,
    make_tree,
    needs_shared,
    write_file,
)
from treebank.enums import TIERS, DataSplit
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.releases.ud_checks import validate_project
from treebank.utils.progress import ignore_progress


def get_case_path(name):
    return CASES / "conllu" / f"{name}.conllu"


def list_sent_ids(text):
    return [sentence.get_comment("sent_id") for sentence in conllu.loads(text)]


def test_gold_is_exported_unchanged_in_import_order(project):
    paths = [SEED, get_case_path("comments"), get_case_path("empty-node"), get_case_path("odd-forms")]
    import_files(project, *paths)
    assert export_text(project).encode() == b"".join(path.read_bytes() for path in paths)


@pytest.mark.parametrize("name", ["windows", "no-final-blank", "no-sent-id", "same-sent-id"])
def test_import_repairs_common_format_deviations(project, name):
    import_files(project, get_case_path(name))
    text = export_text(project)
    assert [sentence.text for sentence in conllu.loads(text)] == ["Dogs bark.", "Cats purr."]
    assert list_validator_errors(text, level=3) == []


def test_import_reports_duplicate_id_with_both_lines(project):
    (ingest_report,) = import_files(project, get_case_path("same-sent-id"))
    assert ingest_report.notes == ["line 7 has the sent_id 'twice', as line 1 does; it is kept as 'twice~2'"]
    assert list_sent_ids(export_text(project)) == ["twice", "twice~2"]


def test_import_keeps_ids_unique_across_files(project, tmp_path):
    for word in ("a", "b", "c"):
        import_files(
            project, write_file(tmp_path / "same.conllu", conllu.encode(make_tree(f"{word}/X/0/root", "1")))
        )
    assert list_sent_ids(export_text(project)) == ["1", "1~2", "1~3"]


def test_import_stores_nothing_if_any_file_is_invalid(project):
    with pytest.raises(InputError, match=r"cycle.conllu, line 9: the heads form a cycle"):
        import_files(project, SEED, get_case_path("cycle"))
    assert get_state_counts(project) == {}


def test_import_skips_identical_content(project, tmp_path):
    import_files(project, SEED)
    (again,) = import_files(
        project, write_file(tmp_path / "copy.conllu", SEED.read_bytes().replace(b"\n", b"\r\n"))
    )
    assert (again.added, again.already_there) == (0, 360)


def test_import_rejects_edited_copy(project, tmp_path):
    import_files(project, SEED)
    edited = write_file(tmp_path / "edited.conllu", SEED.read_bytes().replace(b"\tobj\t", b"\tiobj\t", 1))
    with pytest.raises(
        TreebankError, match=r"changes the annotation of 1 stored sentence.*`treebank update`"
    ):
        import_files(project, edited)
    assert get_state_counts(project) == {"gold": 360}


def test_split_option_overrides_file_name(project, tmp_path):
    named = write_file(tmp_path / "en_x-ud-dev.conllu", get_case_path("comments").read_bytes())
    overruled = write_file(tmp_path / "en_x-ud-train.conllu", get_case_path("odd-forms").read_bytes())
    assert import_files(project, named)[0].splits == {DataSplit.DEV: 2}
    assert import_files(project, overruled, split=DataSplit.TEST)[0].splits == {DataSplit.TEST: 2}


@pytest.mark.parametrize("marked", [True, False])
def test_default_splits_are_assigned_by_document(project, tmp_path, marked):
    text = SEED.read_text("utf-8")
    import_files(
        project, write_file(tmp_path / "a.conllu", text if marked else text.replace("# newdoc", "# was"))
    )
    documents = [
        {name[:-3] for name in list_sent_ids(export_text(project, split=split))} for split in DataSplit
    ]
    assert list(map(len, documents)) == [15, 2, 1]


def test_conllx_round_trips_with_original_labels(project, tmp_path):
    text = "1\tJa\tja\tADV\tAB\tx|y\t2\tMO\t2\tPM\n2\tgut\t_\tA\tAJ\t_\t0\tROOT\t_\t_\n\n"
    import_files(project, write_file(tmp_path / "old.conll", text.replace("\n", " \r\n")))
    assert export_text(project, output="conllx") == text
    assert not conllu.decode(export_text(project)).has_enhanced_graph
    result = validate_project(project, TIERS, ignore_progress)
    assert (result["level"], result["faults"]) == (1, [])


def test_skip_bad_skips_and_lists_invalid_sentences(project):
    (ingest_report,) = import_files(project, get_case_path("cycle"), skip_bad=True)
    assert ingest_report.added == 1
    assert ingest_report.remarks == ["skipped the sentence at line 9: the heads form a cycle through word 1"]


def test_import_reports_guideline_violations_and_repairs(project, tmp_path):
    text = conllu.encode(make_tree("Dogs/NOUN/2/punct bark/VERB/0/root", "a")) + conllu.encode(
        make_tree("Go/VERB/0/root")
    )
    (ingest_report,) = import_files(project, write_file(tmp_path / "a.conllu", text + "\n"))
    message = "\n".join(ingest_report.remarks)
    assert "1 sentence had no sent_id" in message and "one blank line" in message
    assert "the sentence at line 1 has a UD validation error at level 3" in message
    assert import_files(project, SEED)[0].remarks == []


@needs_shared
def test_validator_cases_are_rejected_reported_or_preserved(project, tmp_path):
    for path in sorted((SHARED / "ud_validator_cases").rglob("*.conllu")):
        try:
            # Some of the names are those of UD files in other languages.
            (ingest_report,) = import_files(project, write_file(tmp_path / "case.conllu", path.read_bytes()))
        except InputError:
            assert path.parent.name != "valid"
            continue
        if ingest_report.corpus:
            is_unchanged = export_text(project, corpus=ingest_report.corpus).encode() == path.read_bytes()
            assert (
                is_unchanged if path.parent.name == "valid" else ingest_report.remarks or ingest_report.notes
            ), path
            with project.sessions.begin() as session:
                delete_corpus(session, ingest_report.corpus, None)

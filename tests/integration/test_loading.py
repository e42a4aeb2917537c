"""Loading raw text: idempotence, resumption, concurrency and corpus names."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stub_ensemble import install_stub_ensemble, run_all_jobs
from tests.support import (
    CASES,
    export_text,
    get_state_counts,
    list_pending_batches,
    list_stored_sentences,
    load_files,
    write_file,
)
from treebank.enums import ExportFormat, State
from treebank.errors import InputError

LINES = [
    f"This is line number {number} of a file that is long enough for several commits."
    for number in range(9000)
]


@pytest.fixture
def big_file(tmp_path):
    return write_file(tmp_path / "big.txt", "\n".join(LINES))


def test_load_is_idempotent_and_keeps_repeats_within_file(project, tmp_path):
    load_files(project, write_file(tmp_path / "a.txt", "Yes.\nNo.\nYes.\n"))
    (again,) = load_files(project, write_file(tmp_path / "b.txt", "\ufeffYes.\r\n\r\nNo.\r\nYes."))
    assert (again.added, again.already_there) == (0, 3)
    assert [sentence.text for sentence in list_stored_sentences(project)] == ["Yes.", "No.", "Yes."]


def test_load_resumes_after_interruption(project, big_file):
    def interrupt(done, total):
        if done > 0.8 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_files(project, big_file, report=interrupt)
    assert 0 < get_state_counts(project)["waiting"] < len(LINES)
    load_files(project, big_file)
    stored = list_stored_sentences(project)
    assert [sentence.text for sentence in stored] == LINES
    assert {sentence.job_id for sentence in stored} == set(list_pending_batches(project))
    assert len({sentence.document_id for sentence in stored}) == len(LINES) / 20


def test_concurrent_loads_store_file_once(project, big_file):
    with ThreadPoolExecutor(2) as pool:
        ingest_reports = list(pool.map(lambda _: load_files(project, big_file)[0], range(2)))
    assert sum(ingest_report.added for ingest_report in ingest_reports) == len(LINES)
    assert [sentence.text for sentence in list_stored_sentences(project)] == LINES


def test_load_stores_nothing_if_last_line_is_invalid(project, big_file, tmp_path):
    with pytest.raises(InputError, match="line 9001"):
        load_files(project, big_file, write_file(tmp_path / "bad.txt", big_file.read_bytes() + b"\n\xff"))
    assert get_state_counts(project) == {}


def test_offsets_lead_back_to_file_past_removed_characters(project, tmp_path, monkeypatch):
    install_stub_ensemble(project, monkeypatch)
    content = "\u200bDer Ha\xadfen ist leer. \u200bWir war\xadten.\n\n船を見まし\nた。きれいでした。\n"
    path = write_file(tmp_path / "a.txt", content)
    assert load_files(project, path, format="text")[0].remarks == ["removed 4 invisible characters"]
    run_all_jobs(project)
    exported = export_text(
        project, corpus="a", states=(State.AGREED, State.QUEUED), output=ExportFormat.JSONL
    )
    assert [
        (sentence["text"], sentence["source"]["line"], sentence["source"]["offset"])
        for sentence in map(json.loads, exported.splitlines())
    ] == [
        ("Der Hafen ist leer.", 1, 1),
        ("Wir warten.", 1, content.index("Wir")),
        ("船を見ました。", 3, 0),
        ("きれいでした。", 3, 8),
    ]
    assert load_files(project, path, format="text")[0].added == 0


def test_csv_metadata_is_exported_and_sent_id_is_repaired(project, tmp_path, monkeypatch):
    install_stub_ensemble(project, monkeypatch)
    load_files(project, write_file(tmp_path / "a.csv", "id;text;genre\n7;Ja, gut.;news\n"), format="csv")
    (report,) = load_files(
        project, CASES / "reported" / "sent-id-with-space-blocks-release.conllu", format="conllu"
    )
    run_all_jobs(project)
    exported = export_text(project, states=(State.AGREED, State.QUEUED))
    assert "# newdoc id = 7\n# newpar\n# meta::genre = news\n" in exported
    assert "# sent_id = harbour_tale__1\n" in exported and "harbour_tale__1" in report.notes[0]


def test_files_with_same_name_get_distinct_valid_ids(project, tmp_path):
    for text in ("One.", "Two."):
        load_files(project, write_file(tmp_path / "my news.txt", text))
    assert [sentence.sent_id for sentence in list_stored_sentences(project)] == ["my_news-1", "my_news~2-1"]

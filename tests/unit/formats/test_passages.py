"""Reading passages from text files, and atomic file output."""

import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES, write_file
from treebank.enums import InputFormat
from treebank.errors import InputError, TreebankError
from treebank.formats import text as text_format
from treebank.formats.files import MAX_LINE_CHARACTERS, Source, open_atomic, open_sources

PROSE = "Café one\nwraps here.\n\nTwo.\n"


def read_passages(path, format="text", encoding="utf-8"):
    return list(text_format.read(Source(path, path.name, encoding), InputFormat(format)))


def read_passage_texts(path, *arguments):
    return [passage.text for passage in read_passages(path, *arguments)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.txt", PROSE.encode("utf-8-sig")),
        ("crlf.txt", PROSE.replace("\n", "\r\n").encode()),
        ("cr.txt", PROSE.replace("\n", "\r").encode()),
        ("blank.txt", ("\n\n" + PROSE.replace("\n\n", "\n \t\n\n") + "\n").encode()),
        ("decomposed.txt", PROSE.replace("é", "e\u0301").encode()),
        ("a.txt.gz", gzip.compress(PROSE.encode())),
        ("a.txt.bz2", bz2.compress(PROSE.encode())),
        ("a.txt.xz", lzma.compress(PROSE.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reader_normalizes_bom_newlines_unicode_and_compression(tmp_path, name, content):
    assert read_passage_texts(write_file(tmp_path / name, content)) == ["Café one\nwraps here.", "Two."]


@given(st.text("ab .\n\u2028\u0085", max_size=40), st.sampled_from(["text", "lines"]))
def test_reader_preserves_characters_and_line_numbers(tmp_path_factory, text, format):
    result = read_passages(write_file(tmp_path_factory.getbasetemp() / "drawn.txt", text), format)
    assert " ".join(passage.text for passage in result).split() == text.split()
    assert all(text.split("\n")[p.line - 1] == p.text.split("\n")[0] for p in result)


def test_reader_requires_explicit_non_utf8_encoding():
    path = CASES / "text" / "windows-1252.txt"
    with pytest.raises(InputError, match=r"line 1: this is not UTF-8.*--encoding"):
        read_passages(path, "lines")
    assert read_passage_texts(path, "lines", "windows-1252") == [path.read_text("windows-1252").strip()]


@pytest.mark.parametrize(
    ("name", "content", "format", "message"),
    [
        ("a.txt", "one\ntwo".encode("utf-16-le"), "text", "line 1: a NUL.*utf-16"),
        ("a.txt", b"%PDF-1.7\n", "text", "PDF"),
        ("a.txt", b"# text = w\n1\tw" + b"\t_" * 8, "lines", "line 2: this is CoNLL-U"),
        ("a.txt", b"ok\n" + b"x" * (MAX_LINE_CHARACTERS + 1), "lines", "line 2: longer than the limit"),
        ("a.txt.gz", gzip.compress(b"text\n" * 99)[:-9], "lines", "cannot be read"),
        ("a.jsonl", b'{"text": "ok"}\n{"text": ', "jsonl", "line 2: not JSON"),
        ("a.jsonl", b'{"body": "ok"}', "jsonl", 'under "text"'),
        ("a.jsonl", b'{"text": "a\\u0000b"}', "jsonl", "line 1"),
    ],
    ids=range(8),
)
def test_reader_error_names_file_line_and_reason(tmp_path, name, content, format, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_passages(write_file(tmp_path / name, content), format)


def test_jsonl_reader_yields_documents_and_paragraphs(tmp_path):
    path = write_file(
        tmp_path / "a.jsonl", '{"id": "d 1", "text": "One.\\r\\n\\r\\nTwo."}\n\n{"text": "Three."}'
    )
    result = [(p.line, p.text, p.starts_document, p.document_name) for p in read_passages(path, "jsonl")]
    assert result == [(1, "One.", True, "d_1"), (1, "Two.", False, "d_1"), (3, "Three.", True, None)]


def test_long_paragraph_is_split_only_at_sentence_end(tmp_path):
    result = read_passages(write_file(tmp_path / "a.txt", "A sentence that\nwraps.\n" * 3000))
    assert len(result) > 1
    assert all(passage.text.endswith("wraps.") for passage in result)
    assert sum(passage.starts_paragraph for passage in result) == 1


def test_directory_expands_to_non_hidden_files(tmp_path):
    for name in ("b.txt", "a.conllu.gz", ".hidden"):
        write_file(tmp_path / name, "")
    with open_sources([str(tmp_path)]) as sources:
        assert [source.path.name for source in sources] == ["a.conllu.gz", "b.txt"]
    with open_sources([str(tmp_path)], directory_suffix=".conllu") as sources:
        assert [source.path.name for source in sources] == ["a.conllu.gz"]


def test_failed_atomic_write_keeps_old_file(tmp_path):
    path = write_file(tmp_path / "out.conllu", "old")
    with pytest.raises(TreebankError), open_atomic(path) as file:
        file.write("new")
        raise TreebankError("stopped")
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("out.conllu", "old")]

"""Fuzzing: each reader parses or rejects mutated files. Set FUZZ=20000 for a long run."""

import gzip
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import CASES
from treebank.enums import InputFormat
from treebank.errors import TreebankError
from treebank.formats import conllu, conllx, ud_repository
from treebank.formats import text as text_format
from treebank.formats.files import Source
from treebank.search.patterns import parse_query
from treebank.trees.diff import diff_sentences
from treebank.trees.sentence import remove_whitespace

fuzzing = settings(max_examples=int(os.environ.get("FUZZ", 100)))

TREES = [path.read_bytes() for path in sorted((CASES / "conllu").iterdir())]
TEXTS = [path.read_bytes()[:300] for path in sorted((CASES / "text").iterdir())]
DOCUMENT = json.dumps({"id": "a", "text": "One.\n\nTwo.", "genre": "news", "year": [1]}).encode()
INSERTIONS = [
    *(bytes([byte]) for byte in b'\t\n\r _-.#=|019"\\{}[]():*?\0\x1c\xff'),
    *(
        text.encode()
        for text in ("\u2028", "\x85", "\ufeff", "²", "٣", "\u0301", "\\ud800", "\\u0000", "9" * 5000)
    ),
]


@st.composite
def draw_mutation(draw, samples):
    content = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(content)))
        content = (
            content[:start]
            + draw(st.sampled_from([b"", *INSERTIONS]))
            + content[start + draw(st.integers(0, 3)) :]
        )
    return content


def read_or_reject(content, read_source, name="given"):
    with tempfile.NamedTemporaryFile() as file, suppress(TreebankError):
        Path(file.name).write_bytes(content)
        return list(read_source(Source(Path(file.name), name)))
    return []


@fuzzing
@given(draw_mutation(TREES))
def test_conllu_reader_round_trips_or_rejects_input(content):
    for _, sentence in read_or_reject(content, lambda source: conllu.read(source.read_lines(), "given")):
        text = conllu.encode(sentence)
        assert conllu.decode(text) == conllu.decode_stored(text) == sentence
        assert diff_sentences(sentence, conllu.decode(text)) == []


@fuzzing
@given(
    draw_mutation([b"1\tJa\tja\tADV\tAB\tx|y\t2\tMO\t2\tPM\n2\tgut\t_\tA\tAJ\t_\t0\tROOT\t_\t_\n\n", *TREES])
)
def test_conllx_reader_round_trips_or_rejects_input(content):
    def read_source(source):
        return conllu.read(conllx.convert_to_conllu(source.read_lines()), "given")

    for _, sentence in read_or_reject(content, read_source):
        ((_, again),) = read_or_reject(conllx.encode(sentence).encode(), read_source)
        assert (again.heads, again.deprels) == (sentence.heads, sentence.deprels)


@fuzzing
@given(draw_mutation([*TEXTS, *TREES, DOCUMENT]), st.sampled_from(InputFormat))
def test_passage_reader_yields_storable_text_or_rejects_input(content, format):
    for passage in read_or_reject(content, lambda source: text_format.read(source, format)):
        stored = "".join(
            [passage.text, passage.document_name or "", *map("".join, (passage.meta or {}).items())]
        )
        assert remove_whitespace(passage.text) and b"\0" not in stored.encode()
        assert all("\n" not in key + value for key, value in (passage.meta or {}).items())


@fuzzing
@given(draw_mutation([gzip.compress(TREES[0], mtime=0)]))
def test_gzip_reader_returns_original_or_rejects_input(content):
    assert read_or_reject(content, Source.read_lines, "given.gz") in (
        [],
        read_or_reject(TREES[0], Source.read_lines),
    )


@fuzzing
@given(draw_mutation([b"=== Machine-readable metadata ===\nLicense: PD\n"]))
def test_readme_metadata_round_trips(content):
    fields = ud_repository.read_metadata(line for _, line in read_or_reject(content, Source.read_lines))
    assert ud_repository.read_metadata(ud_repository.format_metadata_block(fields).split("\n")) == fields


@fuzzing
@given(draw_mutation([b'V [upos=VERB]; N [lemma="a|b", Number=Plur]; V -[obj|obl]-> N; V << N', b"the boat"]))
def test_query_parser_accepts_or_rejects_input(content):
    with suppress(TreebankError):
        list(parse_query(content.decode(errors="replace")).find_matches(conllu.loads(TREES[0].decode())[0]))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.txt", b"PK\x03\x04", "office document"),
        ("a.txt", b"{\\rtf1 Text}", "word processor"),
        ("a.txt", b"<!DOCTYPE html><p>Text", "HTML"),
        ("a.txt", gzip.compress(b"Text"), "compressed"),
        ("a.txt", DOCUMENT, "--format jsonl"),
        ("a.txt.gz", gzip.compress(b"a\n" * 10**6) * 20_000, "200 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_passage_reader_names_wrong_file_type(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TreebankError, match=expected_message):
        next(text_format.read(Source(tmp_path / name, name), InputFormat.TEXT))

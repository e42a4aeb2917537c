"""Reading CoNLL-U as other tools save it: padded, quoted, partly annotated, or as CoNLL-U Plus."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES, SEED, write_file
from treebank.errors import InputError
from treebank.formats import conllu
from treebank.formats.files import Source, open_sources
from treebank.trees.boundaries import MarkedSentence, add_boundary_comments

CLEAN_TEXT = conllu.dumps(conllu.loads(SEED.read_text("utf-8"))[:3])


def read_text(text, **options):
    return [entry.sentence for entry in conllu.read(enumerate(text.split("\n"), 1), "given", **options)]


def read_case(name, **options):
    source = Source(CASES / "reported" / name, name)
    return [entry.sentence for entry in conllu.read(source.read_lines(), name, **options)]


@pytest.mark.parametrize(
    "name", ["trailing-space-in-misc", "trailing-tab", "excel-padded-tabs", "comment-after-last-sentence"]
)
def test_read_ignores_padding_and_trailing_comments(name):
    sentences = read_case(f"{name}.conllu")
    assert [sentence.text for sentence in sentences] == ["Gulls circle.", "Boats drift."]
    assert all(line == line.rstrip() for line in conllu.dumps(sentences).split("\n"))


@given(st.text(" \t", min_size=1, max_size=12))
def test_read_gives_clean_result_for_any_padding(padding):
    assert conllu.dumps(read_text(CLEAN_TEXT.replace("\n", padding + "\n"))) == CLEAN_TEXT


def test_read_keeps_trailing_space_of_valid_comment():
    text = "# text_en = Go \n" + CLEAN_TEXT
    assert conllu.dumps(read_text(text)) == text


def test_read_rejects_sentence_truncated_after_its_comments():
    with pytest.raises(InputError, match="no words"):
        read_text(CLEAN_TEXT + "# sent_id = lost\n")


def test_read_names_spreadsheet_quoting():
    with pytest.raises(InputError, match="line 2: spreadsheet quoting"):
        read_case("excel-quoted-cells.conllu")
    row = "1\t{}\t_\t_\t_\t_\t0\troot\t_\t_\n"
    for form in ('""""', '","', '"1,5"'):
        with pytest.raises(InputError, match="spreadsheet quoting"):
            read_text(row.format(form))
        assert read_text(f"# text = {form}\n" + row.format(form))[0].forms == [form]
    for form in ('"', '""', '"a"'):
        assert read_text(row.format(form))[0].forms == [form]


def test_read_keeps_additional_columns_in_misc():
    (sentence,) = read_case("conllu-plus-eleven-columns.conllup")
    assert [word.misc for word in sentence.words] == [
        "PARSEME:MWE=*",
        "PARSEME:MWE=1:VPC.full",
        "SpaceAfter=No|PARSEME:MWE=1",
        "PARSEME:MWE=*",
    ]
    assert (sentence.text, sentence.comments[0]) == ("Boats set off.", "# sent_id = plus-1")


def test_read_follows_each_header_of_concatenated_files():
    text = (
        "# global.columns = FORM NER HEAD DEPREL\n\n#\ta|b\t2\tdep\nyksi\t_\t0\troot\n\n"
        "# global.columns = ID DEPREL HEAD FORM\n1\troot\t0\tkaksi\n"
    )
    assert conllu.dumps(read_text(text)) == (
        "1\t#\t_\t_\t_\t_\t2\tdep\t_\tNER=a\\pb\n2\tyksi\t_\t_\t_\t_\t0\troot\t_\t_\n\n"
        "1\tkaksi\t_\t_\t_\t_\t0\troot\t_\t_\n\n"
    )
    with pytest.raises(InputError, match=r"line 8: .* lists 4 columns, and this line has 2"):
        read_text(text + "2\tdep\n")
    with pytest.raises(InputError, match=r"line 1: .* including FORM"):
        read_text("# global.columns = ID HEAD\n1\t0\n")


def test_standard_header_is_written_only_as_first_line():
    name = "global-columns-header-moves.conllu"
    marked = add_boundary_comments(map(MarkedSentence, read_case(name) + read_case(name)))
    text = conllu.dumps(entry.sentence for entry in marked)
    assert text.startswith((CASES / "reported" / name).read_text("utf-8"))
    assert text.count("global.columns") == 1
    assert "global.columns" not in conllu.dumps(read_case(name, trees=False))


def test_read_keeps_partial_heads_on_request():
    with pytest.raises(conllu.SentenceError) as raised:
        read_case("partial-heads-lost.conllu")
    assert (raised.value.line, raised.value.get_comment("sent_id"), raised.value.is_partial) == (
        10,
        "part-2",
        True,
    )
    _, sentence = read_case("partial-heads-lost.conllu", trees=False, keep_heads=True)
    assert [word.head for word in sentence.words] == [3, None, 4, 0, 6, 4, None]
    for head in ("2", "x", "-1"):
        with pytest.raises(InputError, match="HEAD from 0 to 1, or _"):
            read_text(f"1\tw\t_\t_\t_\t_\t{head}\t_\t_\t_\n", trees=False, keep_heads=True)


def test_repair_sent_id_replaces_whitespace_and_slashes():
    assert conllu.repair_sent_id("harbour  tale/e\u0301\u00a01") == "harbour_tale_é_1"


def test_file_extensions_match_in_any_letter_case(tmp_path):
    write_file(tmp_path / "SEED.CoNLLU.GZ", gzip.compress(CLEAN_TEXT.encode()))
    with open_sources([str(tmp_path)], directory_suffix=conllu.SUFFIXES) as (source,):
        assert source.suffix == ".conllu"
        assert len(list(conllu.read(source.read_lines(), source.name))) == 3

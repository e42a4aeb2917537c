"""Tables, JSON, layout characters and pretokenized input, and the refusal of files that are not prose."""

import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES, RAW, write_file
from treebank.enums import InputFormat
from treebank.errors import InputError
from treebank.formats import conllu
from treebank.formats import text as text_format
from treebank.formats.files import Source
from treebank.formats.text_cleaning import clean_text, get_source_offset, is_blank

REPORTED = CASES / "reported"


def read_path(path, format=None, **options):
    source = Source(path, path.name)
    source_format = InputFormat(format) if format else text_format.infer_format(source)
    return list(text_format.read(source, source_format, **options))


@pytest.fixture
def read_content(tmp_path):
    return lambda name, content, *arguments, **options: read_path(
        write_file(tmp_path / name, content), *arguments, **options
    )


def list_texts(passages):
    return [passage.text for passage in passages]


def make_conllu(*rows, comments=""):
    """Return a sentence from rows of FORM, HEAD and DEPREL."""
    lines = (
        f"{word_id}\t{form}\t_\t_\t_\t_\t{head}\t{deprel}\t_\t_\n"
        for word_id, (form, head, deprel) in enumerate(map(str.split, rows), 1)
    )
    return comments + "".join(lines)


def test_csv_and_json_array_load_their_text_field():
    passages = read_path(REPORTED / "csv-read-as-prose.csv") + read_path(
        REPORTED / "json-array-read-as-prose.json"
    )
    assert [(passage.line, passage.document_name, passage.text) for passage in passages] == [
        (2, "1", "The tide turned, and we left."),
        (3, "2", "Nobody came."),
        (2, "1", "The boat left."),
        (6, "2", "We stayed."),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("A.CSV", '\ufeffID;Text;genre\r\n7;"Ja, ""gut"".\r\nNein.";news\r\n;;\r\n'),
        ("a.csv", 'sep=;\nid;text;genre;\n7;"Ja, ""gut"".\nNein.";news;\n'),
        ("a.csv", '\n,id, text ,genre\n0,7, "Ja, ""gut"".\nNein.",news\n,id,text,genre'),
        ("a.Tsv", 'id\ttext\tgenre\n7\t"Ja, ""gut"".\nNein."\tnews\n'),
        ("a.JSON", '[{"id": 7, "Text": "Ja, \\"gut\\".\\nNein.", "genre": "news"}, {"text": null}]'),
        ("a.json", '{"id": 7,\n"text": "Ja, \\"gut\\".\\nNein.", "genre": "news"}\n'),
    ],
    ids=range(6),
)
def test_record_dialects_give_same_document(read_content, name, content):
    (passage,) = read_content(name, content)
    assert (passage.text, passage.document_name, passage.meta) == (
        'Ja, "gut".\nNein.',
        "7",
        {"genre": "news"},
    )


@pytest.mark.parametrize(
    "texts",
    [['"Ja," sa hon.', "Nej, tack."], ['"Ja', 'nej."'], ['"Ja."', 'Hon sa "nej".']],
    ids=range(3),
)
def test_unquoted_tsv_keeps_quotation_marks(read_content, texts):
    assert (
        list_texts(read_content("a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))) == texts
    )


def test_table_keeps_commas_of_single_column_and_reads_long_field(read_content):
    assert list_texts(read_content("a.csv", 'text\nJa, gut.\n"Nein, danke."\n')) == [
        "Ja, gut.",
        "Nein, danke.",
    ]
    assert list_texts(read_content("b.csv", "id,text\n1," + "a" * 200_000)) == ["a" * 200_000]


def test_json_array_may_be_one_long_line(read_content):
    assert len(read_content("a.json", json.dumps([{"text": "a" * 600_000}] * 2))) == 2


@given(st.lists(st.text('aé,;"\t \n', max_size=8), max_size=4), st.sampled_from(",;"))
def test_csv_reader_returns_what_csv_writer_wrote(tmp_path_factory, texts, delimiter):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    passages = read_path(write_file(tmp_path_factory.getbasetemp() / "drawn.csv", output.getvalue()))
    assert " ".join(list_texts(passages)).split() == " ".join(texts).split()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id;sentence\n1;Ja.", "line 1: .*named \"text\", and it has 'id', 'sentence'"),
        ("a.csv", "id,text\n1,Ja.\n2,Nein, danke.", "line 3: the header has 2 columns, and this row has 3"),
        ("a.csv", "text,id\nJa\ngut.,1", "line 2: the header has 2 columns, and this row has 1"),
        ("a.csv", 'id,text\n1,"Ja.\n2,Nein.\n', "line 2: this row is malformed"),
        ("a.csv", "text,genre\nJa.,\nNein, danke.,", "line 3: the header has 2 columns"),
        ("a.csv", "text,Text\na,b", "line 1: .*two columns named 'text'"),
        ("a.json", '[{"text": "a"},\n{"body": "b"}]', "line 2: .*Its keys are 'body'"),
        ("a.json", '[{"text": "a"}\n{"text": "b"}]', "line 2: not JSON"),
        ("a.json", '[{"text": "a"},\n', "line 1: not JSON"),
        ("a.json", '["a"]\n["b"]', "line 2: not JSON"),
        ("a.jsonl", '[{"text": "a"}]', "`--format json`"),
        ("a.txt", '[\n {\n  "id": 1,\n  "text": "a"\n }\n]', "is JSON, .*`--format json`"),
        ("a.txt", '{"body": "a"}\n{"body": "b"}', "`--format jsonl`"),
        ("a.txt", "id,text\n1,Ja.", "a table, .*`--format csv`"),
        ("a.txt", "nr;satz\n1;Ja, gut.\n2;Nein.", "`--format csv`"),
        ("a.txt", "1\tJa, gut.\n2\tNein.\n3\tDoch.", "`--format tsv`"),
        ("a.txt", "# global.columns = ID FORM\n1\tJa", "CoNLL-U"),
        ("a.txt", "# text = Ja.\n1 Ja _ _ _ _ 0 root _ _\n2 . _ _ _ _ 1 punct _ _", "with spaces"),
        ("a.txt", "<p>Ja, gut.\nNein.</p>\n", "HTML or XML"),
        ("a.txt", '<doc id="1">\nJa, gut.\nNein.\n', "HTML or XML"),
        ("a.txt", "1\n00:00:01,000 --> 00:00:02,000\nJa.", "subtitle"),
        ("a.txt", "% draft\n\\documentclass{article}", "LaTeX"),
        ("a.txt", "( (S (NP (PRP We)) (VP (VBD left))))", "bracketed trees"),
        ("a.txt", "| a | b |\n|---|---|\n| 1 | 2 |", "a table"),
        ("a.txt", "\x01\x02a\x03" * 20, "binary"),
    ],
    ids=range(25),
)
def test_reader_refuses_with_line_and_cause(read_content, name, content, message):
    with pytest.raises(InputError, match=message):
        read_content(name, content)


@pytest.mark.parametrize(
    "content",
    [
        (CASES / "text" / "markup.txt").read_text(),
        RAW.read_text(),
        "Well, we left.\nNo, they stayed.\nYes, it rained.",
        "你好,世界\n再见,朋友\n谢谢,老师",
        "\tIndented one.\n\tIndented two.\n\tIndented three.",
        "1.\tFirst point.\n2.\tSecond point.\n•\tThird point.",
        "ANNA:\tHello.\nBEN:\tHi.\nANNA:\tBye.",
        '["Yes," she said.]\n[1] A note.',
        "<laughter>\nWe left <pause> early.",
        "<<Bonjour>>\n<<Salut>>",
    ],
    ids=range(10),
)
def test_prose_is_not_refused(read_content, content):
    assert " ".join(list_texts(read_content("a.txt", content, "lines"))).split() == content.split()


def test_paragraphs_format_takes_one_paragraph_per_line():
    passages = read_path(REPORTED / "title-line-joins-sentence.txt", "paragraphs")
    assert [passage.line for passage in passages if passage.starts_paragraph] == [1, 2, 3, 4]


def test_tokens_format_keeps_no_break_space_inside_token():
    first, _ = read_path(REPORTED / "tokens-format-splits-at-nbsp.txt", "tokens")
    assert first.sentence.forms == ["The", "town", "has", "12\xa0000", "people", "."]


def test_layout_characters_are_removed_and_joiners_are_kept():
    assert list_texts(read_path(REPORTED / "japanese-line-break-becomes-space.txt")) == [
        "今朝は港で大きな船を見ました。とてもきれいでした。"
    ]
    texts = list_texts(read_path(REPORTED / "zero-width-space-as-word.txt", "lines"))
    assert texts[0].count("\u200c") == texts[6].count("\u200d") == 2
    assert texts[1][0] == "ה"
    assert [texts[4], *texts[8:]] == ["แมวกินปลา ที่บ้าน", "It was a wellknown harbour.", "They left  early."]
    assert list_texts(read_path(REPORTED / "word-control-characters.txt", "lines"))[1:] == [
        "The mother-in-law stayed on the harbour wall. Nobody came.",
        " The next page starts here.",
        "•\tBring a coat.",
        "Name Age ",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("会議は2024 \n年に開かれた。", "会議は2024年に開かれた。"),
        ("a city called 東京\nand its port", None),
        ("오늘 아침\n배를 보았다", None),
        ("അവന്\u200d വന്നു ❤\ufe0f 1\ufe0f\u20e3", None),
        ("\x1b[1;32mJa\x1b[0m.", "Ja."),
        ("a \u200c b\u200d \ufe0f", "a  b "),
    ],
    ids=range(6),
)
def test_clean_text_depends_on_script(text, expected):
    assert clean_text(text).text == (expected or text)


@given(st.text("a猫 \n\xad\u200b\u200c\x1f", max_size=20))
def test_source_offsets_lead_back_to_each_character(text):
    cleaned, removed_offsets, _ = clean_text(text)
    assert [text[get_source_offset(index, removed_offsets)] for index in range(len(cleaned))] == list(cleaned)
    assert is_blank(text) == (not cleaned.strip())
    assert unicodedata.is_normalized("NFC", cleaned)


def test_conllu_spacing_is_derived_from_text_comment(read_content):
    passages = read_path(REPORTED / "load-rewrites-text-without-spaceafter.conllu")
    assert list_texts(passages) == ["Well, the tug's late.", "猫が寝た。"]
    (passage,) = read_content("a.conllu", make_conllu("Oui _ _", "! _ _", comments="# text = Oui\xa0!\n"))
    assert passage.sentence.words[0].misc == r"SpacesAfter=\u00A0"
    for text in ("Non !", "Oui", "Oui ! Non"):
        with pytest.raises(InputError, match="line 2: the forms do not spell `# text`"):
            read_content("a.conllu", make_conllu("Oui _ _", "! _ _", comments=f"# a\n# text = {text}\n"))


def test_conllu_comments_that_fail_validation_are_renamed(read_content):
    comments = "# sent_id = a\n# sent_id_old = b\n# text = Ja\n# text = Yes\n"
    (passage,) = read_content("a.conllu", make_conllu("Ja _ _", comments=comments))
    assert [key for key, _ in passage.sentence.parse_comments()] == [
        "sent_id", "original_sent_id_old", "text", "original_text"
    ]  # fmt: skip


@pytest.mark.parametrize("name", ["trailing-tab", "trailing-space-in-misc", "excel-padded-tabs"])
def test_padded_conllu_keeps_its_text(name):
    path = REPORTED / f"{name}.conllu"
    expected = [line[8:].strip() for line in path.read_text().split("\n") if line.startswith("# text =")]
    assert list_texts(read_path(path)) == expected


def test_conllu_plus_is_recognized_by_extension():
    (passage,) = read_path(REPORTED / "conllu-plus-eleven-columns.conllup")
    assert (passage.text, passage.cell_counts) == ("Boats set off.", (0, 16))


def test_annotation_is_kept_only_on_request_and_never_from_a_model(read_content):
    path = REPORTED / "partial-heads-lost.conllu"
    assert [passage.cell_counts for passage in read_path(path)] == [(0, 13), (0, 24)]
    passages = read_path(path, keep_annotation=True)
    assert [passage.cell_counts for passage in passages] == [(13, 0), (24, 0)]
    assert "".join(passage.pretokenized.conllu for passage in passages) == path.read_text()
    for comment, expected in (("tier = agreed", (0, 13)), ("checked = questions", (6, 7))):
        passage, _ = read_content("a.conllu", f"# {comment}\n{path.read_text()}", keep_annotation=True)
        assert passage.cell_counts == expected
        assert conllu.decode(passage.pretokenized.conllu, trees=False).words[0].upos == "_"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (("a _ _", "b 3 _", "c 2 _"), "line 2: the heads form a cycle"),
        (("a _ _", "b 2 _"), "line 2: the heads form a cycle"),
        (("a 0 _", "b _ _", "c _ root"), "line 3: words 1 and 3 both"),
        (("a _ _", "b 3 obj"), "line 2: word 2 needs a HEAD from 0 to 2"),
    ],
    ids=range(4),
)
def test_impossible_heads_are_refused_only_if_kept(read_content, rows, message):
    with pytest.raises(InputError, match=message):
        read_content("a.conllu", make_conllu(*rows), keep_annotation=True)
    assert len(read_content("a.conllu", make_conllu(*rows))) == 1

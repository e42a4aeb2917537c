"""The lexicon: its counts, decisions with their undo, and TSV files."""

import random
from collections import Counter

import pytest

from tests.factories import ApiClient, make_tagged_parse, mock_parsers, store_parses
from tests.support import (
    SEED,
    import_files,
    load_files,
    parse_pending,
    run_cli,
    run_cli_json,
    write_file,
)
from treebank.annotation.lexicon_rules import LexiconRule
from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.lexicon.counts import update_lexicon
from treebank.operations.lexicon.entries import EntryFilter, encode_lexicon, read_rules
from treebank.storage.sentences import list_corpora


@pytest.fixture
def reviewer(project, app):
    store_parses(project, [make_tagged_parse("banc") for _ in range(3)])
    return ApiClient(app, role=Role.REVIEWER)


def list_entries(client, **query):
    entries = client.send_request("GET", "/lexicon", query_string=query)["entries"]
    return [(entry["form"], entry["lemma"], entry["count"]) for entry in entries]


def list_lemmas(client, count):
    return [client.open_sentence(number).view["words"][2]["lemma"] for number in range(1, count + 1)]


def decide(client, expected_status=200, **request):
    return client.send_request(
        "POST", "/lexicon/decisions", expected_status, json={"form": "banks", **request}
    )


def parse_more(project):
    load_files(project, write_file(project.directory / "more.txt", "They saw banks again"))
    with mock_parsers(lambda _: make_tagged_parse("banc")):
        parse_pending(project)


def read_text_rules(project, tmp_path, text):
    with project.sessions() as session:
        return read_rules(session, Source(write_file(tmp_path / "words.tsv", text), "words.tsv"))


def export_lexicon(project):
    update_lexicon(project.sessions)
    with project.sessions() as session:
        return "".join(encode_lexicon(session, EntryFilter()))


def test_entries_with_most_expected_errors_come_first(reviewer):
    assert list_entries(reviewer) == [("banks", "banc", 3), ("saw", "see", 3), ("They", "they", 3)]
    assert list_entries(reviewer, form="th") == [("They", "they", 3)]
    assert list_entries(reviewer, form="%") == []


@pytest.mark.parametrize("seed", range(3))
def test_counts_follow_random_edits_and_withdrawal(project, reviewer, seed):
    rng = random.Random(seed)
    import_files(project, SEED)
    for _ in range(6):
        reviewer.open_sentence(rng.randint(1, 3)).post_step(
            "tag", word=3, column="lemma", value=rng.choice("abc")
        )
        reviewer.submit_action("save", checked_whole=rng.random() < 0.5)
        if rng.random() < 0.5:
            update_lexicon(project.sessions)
    with project.sessions.begin() as session:
        delete_corpus(session, list_corpora(session)[1].name, None)
    expected = Counter(list_lemmas(reviewer, 3))
    assert {lemma: count for form, lemma, count in list_entries(reviewer) if form == "banks"} == expected
    assert sum(count for _, _, count in list_entries(reviewer)) == 9


def test_restored_backup_has_same_lexicon(project, reviewer, tmp_path):
    decide(reviewer, values={"lemma": "bank"}, apply=True)
    run_cli(project.directory, "backup", tmp_path / "backup.zip")
    run_cli(tmp_path, "restore", tmp_path / "backup.zip", tmp_path / "copy")
    for command in (["lexicon"], ["lexicon", "decisions"]):
        assert run_cli_json(tmp_path / "copy", *command) == run_cli_json(project.directory, *command)


def test_decision_corrects_machine_cells_and_later_parses_until_undone(project, reviewer):
    reviewer.open_sentence(1).submit_action("save", confirmed=[[3, "lemma"]])
    request = {"values": {"lemma": "bank"}, "conditions": {"lemma": "banc"}}
    assert decide(reviewer, **request)["words"] == 3
    assert list_lemmas(reviewer, 3) == ["banc"] * 3
    decision = decide(reviewer, **request, apply=True)
    parse_more(project)
    assert (decision["sentences"], list_lemmas(reviewer, 4)) == (2, ["banc", "bank", "bank", "bank"])
    assert [item["column"] for item in reviewer.view["review"]] == ["upos", "arc"]
    reviewer.send_request("DELETE", f"/lexicon/decisions/{decision['id']}")
    assert list_lemmas(reviewer, 4) == ["banc"] * 4
    assert list_entries(reviewer, form="banks") == [("banks", "banc", 4)]


def test_later_decision_applies_after_earlier_one(project, reviewer):
    for old, new in (("banc", "bnak"), ("bnak", "bank")):
        decide(reviewer, values={"lemma": new}, conditions={"lemma": old}, apply=True)
    parse_more(project)
    assert list_lemmas(reviewer, 4) == ["bank"] * 4


def test_new_upos_gets_predicted_columns(reviewer):
    decide(reviewer, form="saw", values={"upos": "NOUN"}, apply=True)
    word = reviewer.open_sentence(1).view["words"][1]
    assert (word["upos"], word["xpos"], word["feats"]) == ("NOUN", "NN", "Number=Sing")


def test_decision_obeys_scheme(reviewer):
    response = decide(reviewer, 422, values={"feats": "Numbr=Sing"}, conditions={"upos": "NOUN"}, apply=True)
    assert "Did you mean Number=Sing?" in response["error"]


def test_export_keeps_cells_text_and_imports_as_no_change(project, tmp_path):
    forms = ["=1+1", "007", "1/2", "true", '"', "'s", "-"]
    lines = [
        f"{number}\t{form}\t{form}\tX\t_\t_\t{min(number - 1, 1)}\t{'dep' if number > 1 else 'root'}\t_\t_"
        for number, form in enumerate(forms, 1)
    ]
    import_files(project, write_file(tmp_path / "odd.conllu", "\n".join([*lines, "", ""])))
    text = export_lexicon(project)
    assert {line.split("\t")[0] for line in text.splitlines()[1:]} == {
        "'=1+1",
        "'007",
        "'1/2",
        "'true",
        '""""',
        "''s",
        "'-",
    }
    assert read_text_rules(project, tmp_path, text) == []


def test_edited_export_corrects_only_edited_entry(project, reviewer, tmp_path):
    text = export_lexicon(project).replace("\tbanc\t", "\tbank\t")
    expected = [LexiconRule("banks", {"upos": "NOUN", "lemma": "banc"}, {"lemma": "bank"})]
    assert read_text_rules(project, tmp_path, text) == expected
    assert read_text_rules(project, tmp_path, "\ufeff\r\n" + text.replace("\n", " \r\n\r\n")) == expected


def test_dictionary_gives_each_occurrence_closest_row(project, reviewer, tmp_path):
    path = write_file(
        tmp_path / "terms.tsv", "Form\tLemma\tUPOS\nbanks\tbanks\tVERB\nbanks\tbank\tNOUN\nunseen\tunsee\n"
    )
    assert "up to 3 words" in run_cli(project.directory, "lexicon", "import", path).stdout
    assert list_lemmas(reviewer, 1) == ["banc"]
    assert run_cli_json(project.directory, "lexicon", "import", path, "--apply")["sentences"] == 3
    assert conllu.decode(reviewer.open_sentence(1).view["conllu"]).words[2].lemma == "bank"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("form,lemma\na,b\n", "tabs between the names"),
        ("form\tlema\tupos\na\tb\tX\n", "Did you mean lemma"),
        ("form\tgloss\na\tb\n", "needs a column named lemma"),
        ("form\tlemma\na\tb\tc\n", "3 cells"),
        ('form\tlemma\n"\tb\n', "quotation mark"),
        ("form\tlemma\n\tb\n", "line 2: A row needs a form"),
        ("form\tlemma\tentry\na\tb\tx0000000000000000\n", "no entry x0000000000000000"),
    ],
)
def test_malformed_file_is_refused_with_cause(project, tmp_path, text, expected):
    with pytest.raises(TreebankError, match=expected):
        read_text_rules(project, tmp_path, text)

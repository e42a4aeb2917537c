"""Grouping and export of search results, replacement from the command line, and tree downloads."""

import html
import re
from xml.etree import ElementTree

import pytest

from tests.factories import PASSWORD, make_user
from tests.integration.test_web import sign_in_client
from tests.support import export_text, import_files, make_tree, run_cli, run_cli_json, write_file
from treebank.enums import Role
from treebank.formats import conllu
from treebank.formats.drawing import render_latex, render_svg
from treebank.search.variation import find_variations


@pytest.fixture
def imported_project(project):
    trees = [
        make_tree("her/DET/2/det brothers/NOUN/0/root"),
        make_tree("her/DET/2/det =1+1/NOUN/0/root"),
        make_tree('"/PUNCT/2/punct brothers/NOUN/0/root'),
    ]
    import_files(project, write_file(project.directory / "gold.conllu", conllu.dumps(trees)))
    return project


@pytest.fixture
def client(app, imported_project):
    make_user(imported_project, role=Role.REVIEWER, password=PASSWORD)
    return sign_in_client(app)


def test_command_counts_groups_and_keeps_tsv_cells_as_text(imported_project):
    arguments = (imported_project.directory, "search", "e: H -> D", "--group-by")
    assert run_cli_json(*arguments, "e.label,D.Case")["groups"] == [
        {"D.deprel": "det", "D.Case": None, "count": 2},
        {"D.deprel": "punct", "D.Case": None, "count": 1},
    ]
    assert run_cli(*arguments, "H.form", "--tsv").stdout == "H.form\tcount\nbrothers\t2\n'=1+1\t1\n"
    assert run_cli(*arguments, "H.form", "--tsv", "--limit", 1).stdout == "H.form\tcount\nbrothers\t2\n"
    assert "nodes are H, D" in run_cli(*arguments, "N.form", status=1).stderr


def test_group_count_links_to_group_matches(client):
    page = client.get("/search", query_string={"q": "H -> D", "group": "D.form D.Case"}).text
    links = re.findall(r'<a href="(\?[^"]*)">(\d+)</a>', page)
    assert [count for _, count in links] == ["2", "1"]
    for link, count in links:
        assert client.get("/search" + html.unescape(link)).text.count('class="hit"') == int(count)


def test_empty_result_names_feature_that_no_word_has(client):
    assert "No word has a feature NOUN." in client.get("/search?q=[upos=DET,NOUN]").text
    assert "No word has" not in client.get("/search?q=[upos=VERB]").text


@pytest.mark.parametrize(
    ("key", "value", "message"), [("deprel", "root", "head 0"), ("lemma", "word.form", "literal")]
)
def test_impossible_edit_is_refused(client, key, value, message):
    assert message in client.get(f"/search/replace?q=her&node=word&key={key}&value={value}").text


def test_download_has_row_for_each_match(client):
    lines = client.get("/search.tsv?q=N[upos=NOUN]").data.decode("utf-8-sig").splitlines()
    assert [line.split("\t")[1:3] for line in lines] == [
        ["N.id", "N.form"], ["2", "brothers"], ["2", "'=1+1"], ["2", "brothers"]
    ]  # fmt: skip


def test_command_previews_applies_and_undoes_several_edits(imported_project):
    def list_labels():
        trees = conllu.loads(export_text(imported_project))
        return [(word.upos, word.feats, word.deprel) for word in trees[0].words]

    original = list_labels()
    arguments = (imported_project.directory, "replace", "her", "upos=PRON", "Poss=Yes", "deprel=nmod:poss")
    assert "would change 2 words in 2 sentences" in run_cli(*arguments).stdout
    assert list_labels() == original
    replacement_id = run_cli_json(*arguments, "--apply")["id"]
    assert list_labels() == [("PRON", "Poss=Yes", "nmod:poss"), original[1]]
    assert run_cli_json(imported_project.directory, "replace", "--undo", replacement_id)["restored"] == 2
    assert list_labels() == original
    assert "MISC" in run_cli(*arguments[:3], "SpaceAfter=No", status=1).stderr


def test_preview_page_skips_empty_rows(client):
    edits = "node=word&key=upos&value=PRON&node=word&key=Poss&value=Yes&node=word&key=&value="
    page = client.get(f"/search/replace?q=her&{edits}").text
    assert page.count("<ins>PRON</ins>") == page.count("<ins>Poss=Yes</ins>") == 2


def test_lemma_varies_in_any_context_and_features_in_same_context():
    trees = [make_tree(f"{form}/X/2/dep saw/VERB/0/root") for form in "aab"]
    for tree, lemma, tense in zip(trees, ("see", "see", "saw"), ("Past", "Pres", "Past"), strict=True):
        tree.words[1].lemma, tree.words[1].feats = lemma, f"Tense={tense}"
    assert {item.column: list(item.variants) for item in find_variations(lambda: enumerate(trees))} == {
        "feats": ["Tense=Past", "Tense=Pres"],
        "lemma": ["see", "saw"],
    }


def test_tree_downloads_in_both_formats(client):
    image = ElementTree.fromstring(client.get("/sentences/1/tree.svg").data)
    assert {"her", "det", "brothers", "root"} < {text.text for text in image.findall(".//{*}text")}
    assert r"\depedge{2}{1}{det}" in client.get("/sentences/1/tree.tex").text


def test_drawings_keep_forms_as_text_and_follow_direction():
    tree = make_tree(r"<b>&/X/0/root \input{a}%/X/1/dep")
    assert "<b>&" in [text.text for text in ElementTree.fromstring(render_svg(tree)).findall(".//{*}text")]
    assert r"\textbackslash{}input\{a\}\%" in render_latex(tree)
    texts = ElementTree.fromstring(render_svg(make_tree("שלום/X/0/root עולם/X/1/dep"))).findall(".//{*}text")
    positions = {text.text: float(text.get("x")) for text in texts}
    assert positions["שלום"] > positions["עולם"]

"""Export tiers, filters, metadata and compatibility with other readers."""

import json
from dataclasses import replace

import pytest
import udapi

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT, ApiClient, store_parses
from tests.support import (
    CASES,
    SEED,
    export_text,
    import_files,
    list_validator_errors,
    make_stub_parse,
    make_tree,
    parse_pending,
    write_file,
)
from treebank.enums import TIERS, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import open_sources
from treebank.operations.corpora.text_loader import load_text
from treebank.trees.boundaries import MarkedSentence, add_boundary_comments


@pytest.fixture
def mixed_project(project):
    store_parses(
        project, [make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT), make_stub_parse(VERB_ATTACHMENT)]
    )
    return project


def list_tiers(text):
    return [sentence.get_comment("tier") for sentence in conllu.loads(text)]


def test_export_marks_tiers_and_omits_queued_trees_by_default(mixed_project):
    import_files(mixed_project, CASES / "conllu" / "comments.conllu")
    assert list_tiers(export_text(mixed_project)) == ["agreed", None, None]
    assert list_tiers(export_text(mixed_project, states=(*TIERS, State.QUEUED))) == [
        "unreviewed",
        "agreed",
        None,
        None,
    ]
    assert list_tiers(export_text(mixed_project, corpus="comments")) == [None, None]
    assert list_validator_errors(export_text(mixed_project), level=3) == []


def test_export_fills_deps_only_with_enhanced_gold(mixed_project):
    import_files(mixed_project, CASES / "conllu" / "empty-node.conllu")
    assert conllu.loads(export_text(mixed_project))[0].words[0].deps == "2:nsubj"
    assert list_validator_errors(export_text(mixed_project), level=3) == []
    assert not conllu.decode(export_text(mixed_project, states=(State.AGREED,))).has_enhanced_graph


def test_export_rejects_unknown_corpus(mixed_project):
    with pytest.raises(TreebankError, match="no corpus 'nowhere'"):
        export_text(mixed_project, corpus="nowhere")


@pytest.mark.parametrize("is_gold", [False, True])
def test_export_starts_no_paragraph_after_space_after_no(is_gold):
    first, second = make_tree("好/X/0/root", "1"), make_tree("是/X/0/root", "2")
    first.words[0].misc = "SpaceAfter=No"
    text = conllu.dumps(
        marked.sentence
        for marked in add_boundary_comments(
            [MarkedSentence(first, is_read_only=is_gold), MarkedSentence(second, starts_paragraph=True)]
        )
    )
    assert list_validator_errors(text, level=2) == []
    assert ("SpaceAfter=No" in text, "newpar" in text) == (is_gold, not is_gold)


def test_export_filters_by_annotator_and_confidence(project, app):
    store_parses(
        project, [make_stub_parse(VERB_ATTACHMENT, confidence=confidence) for confidence in (0.9, 0.999, 0.9)]
    )
    ApiClient(app, "second").open_sentence(3).submit_action("save")
    assert list_tiers(export_text(project, annotator="second")) == ["human"]
    assert [
        sentence.get_comment("sent_id")[-1]
        for sentence in conllu.loads(export_text(project, min_confidence=90))
    ] == [
        "2",
        "3",
    ]
    assert export_text(project, output="text") == "We caught fish with nets\n" * 3


def test_export_keeps_metadata_and_source_offsets(trained_project, tmp_path):
    prose = "  The boat left.  The men\nslept. It rained.\n\nThe end came."
    document = json.dumps({"id": "d 1", "text": prose, "License": "CC0 1.0", "year": 1999, "note": "a\n# b"})
    paths = write_file(tmp_path / "a.txt", f"\n{prose}"), write_file(tmp_path / "b.jsonl", f"\n{document}")
    with open_sources(map(str, paths)) as sources:
        load_text(
            trained_project,
            [replace(source, meta={"genre": "news"}) for source in sources],
            keep_duplicates=True,
        )
    parse_pending(trained_project)
    rows = [
        json.loads(line)
        for line in export_text(trained_project, states=("agreed", "queued"), output="jsonl").splitlines()
    ]
    assert len(rows) >= 6
    for row in rows:
        location = row["source"]
        rest = "\n".join((tmp_path / location["file"]).read_text().split("\n")[location["line"] - 1 :])
        rest = (
            json.loads(rest)["text"].split("\n\n")[location["paragraph"]] if "paragraph" in location else rest
        )
        assert " ".join(rest[location["offset"] :].split()).startswith(row["text"])
    assert rows[-1]["meta"] == {"genre": "news", "licence": "CC0 1.0", "year": "1999", "note": "a # b"}
    assert export_text(trained_project, states=("agreed", "queued"), corpus="b").startswith(
        "# newdoc id = d_1\n# newpar\n# meta::genre = news\n# meta::licence = CC0 1.0\n"
    )


def test_export_has_same_counts_in_udapi_and_stanza(mixed_project):
    from stanza.utils.conll import CoNLL

    import_files(mixed_project, SEED, CASES / "conllu" / "empty-node.conllu")
    text, document = export_text(mixed_project), udapi.Document()
    document.from_conllu_string(text)
    expected = [len(sentence.words) for sentence in conllu.loads(text)]
    assert [len(sentence.descendants) for sentence in document.trees] == expected
    assert [len(sentence.words) for sentence in CoNLL.conll2doc(input_str=text).sentences] == expected

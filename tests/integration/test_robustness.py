"""Word alignment, parallel text readers and the parser robustness metric."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SEED, run_cli, run_cli_json, write_file
from treebank.errors import TreebankError
from treebank.formats.files import Source
from treebank.formats.parallel import read_aligned, read_m2
from treebank.operations.ungrammatical.robustness import of_parsers
from treebank.ungrammatical.alignment import align
from treebank.ungrammatical.robustness import count_arcs, scores

M2 = """S We live in changeable world .
A 3 4|||R|||changing||other|||REQUIRED|||-NONE-|||0
A 3 3|||M|||a|||REQUIRED|||-NONE-|||0
A 0 1|||U|||-NONE-|||REQUIRED|||-NONE-|||1

S We wait .
A -1 -1|||noop|||-NONE-|||REQUIRED|||-NONE-|||0
"""
WORDS = st.lists(st.sampled_from(["a", "an", "cat", "cats", "sat", ","]), min_size=1, max_size=9)


def make_source(directory, name, text):
    return Source(write_file(directory / name, text), name)


def test_robustness_score_reproduces_published_example():
    alignment = align(["I", "appreciate", "all", "about", "this"], ["I", "appreciate", "all", "this"])
    result = scores([count_arcs([2, 0, 4, 2, 4], [2, 0, 4, 2], alignment)])
    assert (result["precision"], result["recall"], round(result["f1"])) == (100, 50, 67)


def test_alignment_pairs_replaced_word_with_most_similar_word():
    pairs, errors = align(["in", "changeable", "world"], ["in", "a", "changing", "big", "world"])
    assert (pairs, errors) == ({1: 1, 2: 3, 3: 5}, {"replaced": 1, "missing": 2})


@given(WORDS, WORDS)
def test_alignment_is_monotonic_and_covers_every_word(first, second):
    pairs, errors = align(first, second)
    targets = [pairs[word] for word in sorted(pairs)]
    assert targets == sorted(set(targets)) and set(targets) <= set(range(1, len(second) + 1))
    assert len(first) - errors["unnecessary"] + errors["missing"] == len(second)
    assert bool(errors) == (first != second)


def test_read_m2_applies_edits_of_one_annotator(tmp_path, caplog):
    file = make_source(tmp_path, "a.m2", "\ufeff" + M2.replace("\n", "\r\n"))
    assert [pair.corrected.text for pair in read_m2(file)] == ["We live in a changing world .", "We wait ."]
    assert read_m2(file, 1)[0].corrected.text == "live in changeable world ."
    with pytest.raises(TreebankError, match="no annotator 2"):
        read_m2(file, 2)
    with pytest.raises(TreebankError, match="line 2"):
        read_m2(make_source(tmp_path, "b.m2", "S a\nplain text"))
    assert len(read_m2(make_source(tmp_path, "b.m2", M2.replace("3 4", "3 9")))) == 1
    assert "line 2: the sentence has no such span" in caplog.text


def test_read_aligned_handles_blank_lines_and_rejects_length_mismatch(tmp_path):
    def read_pairs(text):
        pairs = read_aligned(make_source(tmp_path, "a", "a\nb\nc\n"), make_source(tmp_path, "b", text))
        return [pair.source.text + pair.corrected.text for pair in pairs]

    assert read_pairs("\nA\n\nB\nC\n\n") == ["aA", "bB", "cC"]
    assert read_pairs("A\n\nC\n") == ["aA", "cC"]
    with pytest.raises(TreebankError, match="a has 3 sentences and b has 2"):
        read_pairs("A\nB\n")


def test_robustness_command_scores_external_files_without_project(tmp_path):
    wrong = write_file(
        tmp_path / "wrong.conllu", SEED.read_text("utf-8").replace("\tthe\tthe\t", "\tteh\tthe\t")
    )
    result = run_cli_json(tmp_path, "robustness", wrong, SEED, "--plot", tmp_path / "a.svg")
    assert 0 < result["edited"] == result["parsers"]["files"]["by_type"]["replaced"]["sentences"] < 360
    assert result["parsers"]["files"]["f1"] == 100
    assert "polyline" in (tmp_path / "a.svg").read_text()
    assert "F1 by number of errors" in run_cli(tmp_path, "robustness", wrong, SEED).stdout


def test_errors_lower_robustness_of_trained_parsers(trained_project, tmp_path):
    wrong = make_source(tmp_path, "a.conllu", SEED.read_text("utf-8").replace("\tthe\tthe\t", "\tis\tthe\t"))
    parsers = of_parsers(trained_project, read_aligned(wrong, Source(SEED, SEED.name))[:100])["parsers"]
    assert set(parsers) == {"stanza", "supar", "ensemble"}
    for metrics in parsers.values():
        assert 30 < metrics["f1"] < metrics["with_unedited"]["f1"] < 100 > metrics["gold_uas"] > 30

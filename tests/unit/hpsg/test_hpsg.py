"""HPSG profiles, conversion, ranking and discriminants, without a project."""

import csv
import gzip
import math
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import SHARED, needs_shared, run_cli, write_file
from tests.toy_grammar import RULES, Chart, generate_sentences, write_profile
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.derivations import Node, format_derivation, read_derivation
from treebank.hpsg.discriminants import CandidateReadings
from treebank.hpsg.items import load_item
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profiles import Profile, find_profiles
from treebank.hpsg.ranker import Ranker
from treebank.hpsg.rules import read_rule_table
from treebank.hpsg.tokenization import ChartToken, build_item_words
from treebank.trees.sentence import Sentence

LONG = "cats see boats of rope with nets of crews with fish"


def read_profile_gold(directory, *table):
    return read_profile(
        Profile(directory), read_rule_table(enumerate(table, 1), "t") if table else None
    ).build_gold_trees()


@pytest.fixture(scope="module")
def forest_item(tmp_path_factory):
    return load_item(read_profile_gold(write_profile(tmp_path_factory.mktemp("toy"), [LONG], "forest"))[0])


def test_convert_needs_no_project(tmp_path):
    write_profile(tmp_path / "toy", ["cats see boats of rope with nets", "of of"])
    (tree,) = conllu.loads(run_cli(tmp_path, "hpsg", "convert", tmp_path).stdout)
    assert tree.heads == [2, 0, 2, 3, 4, 2, 6]
    assert tree.deprels == ["subj", "root", "obj", "mod", "comp", "mod", "comp"]
    assert (tree.get_comment("sent_id"), tree.words[1].upos, tree.words[1].misc) == (
        "toy-1",
        "VERB",
        "Entry=see_v1",
    )


def test_custom_rule_table_sets_heads_and_reports_unknown_rule(tmp_path):
    directory = write_profile(
        tmp_path, ["cats see boats of rope"], rules=RULES | {("n", "pp"): ("novel_c", "n")}
    )
    with pytest.raises(TreebankError, match=r"no table has these rules: novel_c \(2 daughters\)"):
        read_profile_gold(directory)
    table_lines = ["sb-hd_mc_c 2 1", "hd-cmp_u_c 2 0", "", "hd-aj_int-unsl_c 2 0"]
    with pytest.raises(TreebankError, match="no table has these rules: novel_c"):
        read_profile_gold(directory, *table_lines)
    (tree,) = read_profile_gold(directory, *table_lines, "novel_c 2 1")
    assert (tree.heads, tree.deprels) == ([2, 0, 4, 2, 4], ["subj", "root", "novel", "comp", "comp"])
    (warning,) = read_profile(Profile(directory), read_rule_table([(1, "novel_c 2 0")], "t")).warnings
    assert "your table lacks hd-aj_int-unsl_c, hd-cmp_u_c, sb-hd_mc_c" in warning
    for line in ("novel_c 2 2", "novel_c 2 0 mod _", "novel_c"):
        with pytest.raises(TreebankError, match="line 5"):
            read_profile_gold(directory, *table_lines, line)


def test_profile_reader_accepts_bom_crlf_and_gzip(tmp_path):
    directory = write_profile(tmp_path, generate_sentences(5, 1), "forest")
    clean = read_profile_gold(directory)
    for path in list(directory.iterdir()):
        content = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
        write_file(path, content if path.name == "relations" else b"")
        if path.name != "relations":
            write_file(path.with_suffix(".gz"), gzip.compress(content))
    assert read_profile_gold(directory) == clean != []


@pytest.mark.parametrize(
    ("relation", "old", "new", "expected_message"),
    [
        ("result", ")))", "))", "result, line 1: the derivation cannot be read"),
        ("result", "sb-hd_mc_c 0 0 5 (0 cats_n1 0 0 1", "sb-hd_mc_c 0 0 5 (0 cats_n1 0 0 2", "do not fill"),
        ("preference", "@0", "@7", "there is no derivation of result 7"),
        ("item", "1@", "1@@", "item, line 1: it has 6 fields"),
        ("edge", "@(1)@", "@(99)@", "there is no edge '99'"),
        ("edge", "@(1)@", "@(2)@", "cycle"),
    ],
)
def test_profile_reader_reports_location_of_corruption(tmp_path, relation, old, new, expected_message):
    path = write_profile(tmp_path, ["cats see boats of rope"], "forest") / relation
    assert old in path.read_text()
    write_file(path, path.read_text().replace(old, new, 1))
    with pytest.raises(TreebankError, match=expected_message):
        read_profile_gold(tmp_path)


def test_words_are_text_slices_shared_by_all_readings():
    tokens = [ChartToken(0, 1, "de", (0, 3)), ChartToken(1, 2, "el", (0, 3)), ChartToken(2, 4, "x", (4, 9))]
    words, cuts = build_item_words(
        "Del can't", [*tokens, ChartToken(2, 3, "can", (4, 6)), ChartToken(3, 4, "not", (6, 9))]
    )
    assert (words.forms, words.text, cuts) == (["de", "el", "ca", "n't"], "Del can't", [0, 1, 2, 3, 4])
    assert build_item_words("?", [ChartToken(0, 1, "no"), ChartToken(1, 2, "offsets")])[0].forms == [
        "no",
        "offsets",
    ]


@given(
    st.text('a"\\ (', min_size=1, max_size=4).filter(lambda form: '\\"' not in form and "\\\\" not in form)
)
def test_derivation_round_trips_through_comment(form):
    node = Node("root", 0, 1, (Node("entry", 0, 1, form=form),), is_root=True)
    assert read_derivation(Sentence([], [f"# derivation = {format_derivation(node)}"])) == node


@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.integers(1, 50))
def test_forest_n_best_equals_exhaustive_ranking(forest_item, rng, limit):
    weights = {}

    def score_node(node):
        return weights.setdefault(node[:3], rng.random()) + sum(map(score_node, node.daughters))

    chart, forest = Chart(LONG), forest_item.forest
    all_items = forest.unpack_best_readings(1000, lambda _: 0)
    assert (
        len(set(all_items)) == forest.count_readings() == len(list(chart.iter_derivations(chart.top))) == 42
    )
    assert list(map(score_node, forest.unpack_best_readings(limit, score_node))) == pytest.approx(
        sorted(map(score_node, all_items))[::-1][:limit]
    )


def test_ranker_learns_from_competing_readings_and_from_gold_only(tmp_path):
    test = read_profile_gold(write_profile(tmp_path / "test", generate_sentences(30, 2)))

    def first(storage_mode):
        gold = (
            read_profile_gold(write_profile(tmp_path / storage_mode, generate_sentences(60, 1), storage_mode))
            if storage_mode
            else []
        )
        ranker = Ranker.fit([(tree.parser_input, read_derivation(tree)) for tree in gold])
        ranked = [ranker.rank_readings(load_item(tree)) for tree in test]
        assert all(sum(ranking.probabilities) == pytest.approx(1) for ranking in ranked)
        return sum(
            ranking.readings[0] == read_derivation(tree) for ranking, tree in zip(ranked, test, strict=True)
        )

    assert first("forest") >= 29 and first("gold") >= 22 > first(None)


def test_discriminants_select_any_reading_in_about_log2_steps(forest_item):
    choices = CandidateReadings(DependencyConverter(forest_item), Ranker().rank_readings(forest_item))
    answers = [choices.simulate_decisions(rank) for rank in range(42)]
    assert [choices.filter_ranks(decisions) for decisions in answers] == [{rank} for rank in range(42)]
    assert sum(map(len, answers)) / 42 < math.log2(42) + 1


def test_parse_command_runs_ace_compatible_program(tmp_path):
    chart = Chart("cats see boats")
    derivation = f"(root_strict {next(chart.iter_derivations(chart.top))[0]})".replace("\\", "\\\\").replace(
        '"', r"\""
    )
    ace_output = f'(:readings . 1) (:results . (((:result-id . 0) (:derivation . "{derivation}"))))\n\n'
    script = "import sys\nif '-V' in sys.argv: sys.exit(print('ACE version 0.9.34'))\n"
    script += f"for _ in sys.stdin: print({ace_output!r}, flush=True)"
    (program := write_file(tmp_path / "ace", f"#!{sys.executable}\n{script}")).chmod(0o755)
    options = ("--grammar", program, "-o", tmp_path / "out", "--ace")
    assert (
        "Install ACE"
        in run_cli(tmp_path, "hpsg", "parse", "-", *options, "absent", stdin="a", status=1).stderr
    )
    run_cli(tmp_path, "hpsg", "parse", "-", *options, program, stdin="cats see boats\n")
    (entry,) = read_profile(Profile(tmp_path / "out")).entries
    assert (entry.words.forms, load_item(entry.words).forest.count_readings()) == (
        ["cats", "see", "boats"],
        1,
    )


@needs_shared
@pytest.mark.parametrize(("name", "gold"), [("srg_tibidabo", 1897), ("erg_redwoods", 1355)])
def test_public_treebanks_convert_to_trees_that_preserve_text(name, gold):
    for directory in find_profiles([SHARED / "hpsg" / name]):
        contents = read_profile(Profile(directory))
        texts = [" ".join(row["i-input"].split()) for row in contents.profile.read_rows("item")]
        assert ([entry.words.text for entry in contents.entries], contents.warnings) == (texts, [])
        gold -= len(conllu.loads(conllu.dumps(contents.build_gold_trees())))
        if (sizes := SHARED / "hpsg/srg_unpacked" / directory.name / "forest-sizes.tsv").exists():
            expected = {row[0]: row[1] for row in csv.reader(sizes.read_text().splitlines(), delimiter="\t")}
            for entry in (entry for entry in contents.entries if entry.words.parser_input):
                assert load_item(entry.words).forest.count_readings() == int(expected[entry.parse_id])
    assert gold == 0

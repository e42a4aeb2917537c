"""Decisions in profiles mean what they mean to FFTB."""

from datetime import UTC, datetime

import pytest

from tests.factories import ApiClient
from tests.support import run_cli, write_file
from tests.toy_grammar import write_profile
from treebank.enums import TIERS
from treebank.errors import TreebankError
from treebank.hpsg.charts import Chart
from treebank.hpsg.decision_rows import read_decisions
from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import Decision, Discriminant, decode_decisions
from treebank.hpsg.fftb import ConstraintBuilder
from treebank.hpsg.forests import Edge, Forest
from treebank.hpsg.items import Item
from treebank.hpsg.lexicon import read_lexical_types
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profile_writer import ItemAnnotation, write_item_annotations
from treebank.hpsg.profiles import Profile, ProfileRecord, write_relation
from treebank.operations.hpsg.exporter import export_profiles
from treebank.operations.hpsg.importer import store_profiles

LEXICAL_TYPES = {"fish_n1": "count_le", "fish_n2": "mass_le", "fish_n3": "mass_le", "swim_v1": "verb_le"}


def build_chain(key, start, end, daughters=()):
    """Return the unary chain `a@b@c`. Its last label is an entry unless it has `daughters`."""
    *rules, label = key.split("@")
    node = Node(label, start, end, daughters)
    for rule in reversed(rules):
        node = Node(rule, start, end, (node,), is_root=rule.startswith("root"))
    return node


def build_reading(top="root_s@clause", subject="bare@fish_n1"):
    return build_chain(top, 0, 2, (build_chain(subject, 0, 1), build_chain("swim_v1", 1, 2)))


def select_first_reading(readings, stored_decisions=(), lexical_types=None):
    builder = ConstraintBuilder(Forest.from_readings(readings), lexical_types or {})
    return builder.select_reading(readings[0], decode_decisions(stored_decisions))


def test_negative_chain_is_exported_as_chosen_chain():
    readings = [build_reading(), build_reading("root_s@fragment@clause")]
    stored = [[["chain", "fragment@clause", 0, 2], False]]
    assert select_first_reading(readings, stored) == ([(7, "clause", 0, 2, True)], True)


def test_root_conditions_and_dependencies_are_not_exported():
    readings = [build_reading(), build_reading("root_np@clause")]
    stored = [[["constituent", "root_s", 0, 2], True], [["dependency", "subj", 0, 1], True]]
    assert select_first_reading(readings, stored) == ([], True)


def test_entry_is_exported_only_as_its_lexical_type():
    readings = [build_reading(), build_reading(subject="bare@fish_n2")]
    stored = [[["entry", "fish_n1", 0, 1], True], [["chain", "bare@fish_n1", 0, 1], True]]
    assert select_first_reading(readings, stored) == ([], False)
    assert select_first_reading(readings, stored, {"fish_n1": "count_le"}) == ([], False)
    expected = [(2, "count_le", 0, 1, True), (7, "bare@count_le", 0, 1, True)]
    assert select_first_reading(readings, stored, LEXICAL_TYPES) == (expected, True)


def test_rejected_entry_does_not_exclude_another_of_its_type():
    readings = [build_reading(subject="fish_n2"), build_reading(subject="fish_n3")]
    stored = [[["entry", "fish_n3", 0, 1], False]]
    assert select_first_reading(readings, stored, LEXICAL_TYPES) == ([], False)


def test_untyped_chain_is_selected_by_its_rules_and_their_order():
    subjects = ("a@b@fish_n1", "a@fish_n1", "a@b@c@fish_n1", "b@a@fish_n1")
    expected = [(3, "b", 0, 1, True), (3, "c", 0, 1, False), (3, "a@b", 0, 1, True)]
    assert select_first_reading([build_reading(subject=key) for key in subjects]) == (expected, True)


def test_negative_decision_inside_multiword_entry_is_not_exported():
    readings = [build_chain("root_s@fish+swim", 0, 2), build_reading()]
    stored = [[["constituent", "bare", 0, 1], False]]
    assert select_first_reading(readings, stored) == ([(3, "clause", 0, 2, False)], True)


def test_exponential_unary_closure_falls_back_to_readings_own_chains():
    groups = [[Edge("fish_n1", 0, 1, ())]]
    groups += [[Edge(f"rule{number}", 0, 1, (level,)) for number in range(101)] for level in range(8)]
    reading = build_chain("rule0@" * 8 + "fish_n1", 0, 1)
    selection = ConstraintBuilder(Forest(groups, [8]), {}).select_reading(reading, [])
    assert selection == ([(3, "rule0", 0, 1, True)], False)


def test_written_decisions_select_each_reading_of_packed_forest(tmp_path):
    text = "cats see boats of rope with nets"
    directory = write_profile(tmp_path / "profile", [text], "forest", is_treebanked=False)
    forest = Item.loads(read_profile(Profile(directory)).entries[0].words.parser_input).forest
    readings = forest.unpack_best_readings(100, lambda node: 0)
    assert len(readings) == 5
    for reading in readings:
        verdict = ItemAnnotation(reading, [], "annotator", datetime.now(UTC), "")
        assert write_item_annotations(Profile(directory), {"101": verdict}, {}) == 0
        rows = list(Profile(directory).read_rows("decision"))
        assert {(row["d-type"], row["d-state"]) for row in rows} == {("7", "1")}
        required = {(row["d-key"], int(row["d-start"]), int(row["d-end"])) for row in rows}
        assert [other for other in readings if required <= {node[:3] for node in other.walk()}] == [reading]


@pytest.mark.parametrize(
    ("d_state", "d_type", "key", "end", "has_types", "expected"),
    [
        (1, 7, "CLAUSE", 2, False, [("chain", "clause", True)]),
        (2, 7, "clause", 2, False, [("chain", "clause", True)]),
        (2, 7, "fragment@clause", 2, False, []),
        (1, 3, "CLAUSE", 2, False, [("constituent", "clause", True)]),
        (2, 3, "fragment", 2, False, [("constituent", "fragment", False)]),
        (4, 3, "fragment", 2, False, []),
        (1, 5, "clause", 2, False, []),
        (1, 7, "bare@count_le", 1, False, [("chain", "bare@fish_n1", True)]),
        (1, 7, "bare@fish_n2", 1, False, []),
        (1, 7, "bare@mass_le", 1, True, []),
        (1, 2, "count_le", 1, False, [("entry", "fish_n1", True)]),
        (2, 2, "mass_le", 1, False, []),
        (2, 2, "mass_le", 1, True, [("entry", "fish_n2", False), ("entry", "fish_n3", False)]),
        (1, 3, "absent_rule", 1, False, []),
    ],
)
def test_read_decisions_follows_d_type(d_state, d_type, key, end, has_types, expected):
    gold = build_reading()
    others = [build_reading("root_s@fragment@clause", f"bare@fish_n{number}") for number in (2, 3)]
    chart = Chart(Forest.from_readings([gold, *others]), types=LEXICAL_TYPES if has_types else {})
    fields = {"d-state": d_state, "d-type": d_type, "d-key": key, "d-start": 0, "d-end": end}
    assert read_decisions(
        [ProfileRecord(1, {name: str(value) for name, value in fields.items()})], chart, gold
    ) == [Decision(Discriminant(kind, label, 0, end), holds) for kind, label, holds in expected]


def test_read_lexical_types_takes_each_entrys_supertype(tmp_path):
    text = '\ufeff; nouns\nÁrbol_n := n_-_c_le &\n [ STEM < "árbol" > ].\nmixed := a_le & b_le.\n'
    assert read_lexical_types([write_file(tmp_path / "lexicon.tdl", text)]) == {"árbol_n": "n_-_c_le"}
    for content in ("fish_n := [ STEM", "", b"\xff"):
        with pytest.raises(TreebankError, match=r"bad\.tdl"):
            read_lexical_types([write_file(tmp_path / "bad.tdl", content)])


def test_export_needs_lexicon_to_tell_two_entries_apart(project, app, tmp_path, caplog):
    profile = Profile(write_profile(tmp_path / "work", ["cats see fish"], is_treebanked=False))
    (row,) = profile.read_rows("result")
    other_row = row | {"result-id": 1, "derivation": row["derivation"].replace("fish_n1", "fish_n2")}
    write_relation(profile.directory, profile.schema, "result", [row, other_row])
    store_profiles(project, [read_profile(profile)], False)
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.post_step("decide", kind="entry", key="fish_n1", start=2, end=3, holds=False)
    annotator.submit_action("save")

    export_profiles(project, tmp_path / "untyped", TIERS)
    assert list(Profile(tmp_path / "untyped" / "work").read_rows("decision")) == []
    assert "decisions on 1 item leave other readings" in caplog.text

    lexicon = write_file(tmp_path / "lexicon.tdl", "fish_n1 := count_le.\nfish_n2 := mass_le.\n")
    result = run_cli(project.directory, "hpsg", "export", tmp_path / "typed", "--lexicon", lexicon)
    (decision,) = Profile(tmp_path / "typed" / "work").read_rows("decision")
    assert (decision["d-state"], decision["d-type"], decision["d-key"]) == ("2", "2", "count_le")
    assert "other readings" not in result.stderr

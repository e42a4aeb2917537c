"""Read a profile's items, with their readings and their treebanking decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from treebank.enums import MAX_READINGS
from treebank.errors import TreebankError
from treebank.hpsg.charts import Chart, read_chart
from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.decision_rows import read_decisions
from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import Decision
from treebank.hpsg.items import Item
from treebank.hpsg.profiles import Profile, ProfileRecord, RelationIndex
from treebank.hpsg.rules import RuleTable, complete_rule_table, detect_built_in_table
from treebank.hpsg.tokenization import build_item_words
from treebank.trees.rule_tokenizer import segment_by_rule
from treebank.trees.sentence import BLANK, Sentence

_MAX_LISTED_RULES = 12  # per message


@dataclass
class ProfileItem:
    """One item of a profile."""

    line: int
    item_id: str
    parse_id: str | None
    words: Sentence  # with `item`, if it has readings
    gold: Node | None = None
    is_rejected: bool = False  # an annotator rejected all readings
    decisions: list[Decision] = field(default_factory=list)

    def build_gold_tree(self) -> Sentence:
        """Return the gold reading as a dependency tree, with the serialized item attached."""
        assert self.gold and self.words.parser_input
        sentence = DependencyConverter(Item.loads(self.words.parser_input)).build_sentence(
            self.gold, self.words.comments
        )
        sentence.parser_input = self.words.parser_input
        return sentence


@dataclass
class ProfileContents:
    """The items of one profile, and the warnings from reading it."""

    profile: Profile
    name: str
    entries: list[ProfileItem]
    is_thinned: bool  # the profile stores only the preferred readings
    warnings: list[str]

    def build_gold_trees(self) -> list[Sentence]:
        """Return the dependency trees of the items that have a gold reading."""
        return [entry.build_gold_tree() for entry in self.entries if entry.gold]


class ChartReader:
    """Reads the charts of a profile by `parse-id`."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._results = RelationIndex(profile, "result")
        self._edges = RelationIndex(profile, "edge")

    def __getitem__(self, parse_id: str) -> Chart:
        return read_chart(self._profile, self._results[parse_id], self._edges[parse_id])


def read_profile(
    profile: Profile, custom_table: RuleTable | None = None, max_readings: int = MAX_READINGS
) -> ProfileContents:
    """Read all items of `profile`.

    Rules in `custom_table` take precedence over the built-in table that matches the grammar. Raise
    `TreebankError` if neither has a branching rule that the profile uses.
    """
    name = "".join(
        character if character.isalnum() or character in ".-" else "_"
        for character in profile.directory.resolve().name
    )
    entries, used_rules, is_thinned = [], set(), True
    for entry, item in _read_entries(profile, name):
        entries.append(entry)
        if item:
            used_rules |= _collect_rules(item)
            is_thinned &= item.forest.count_readings() == 1
            entry.words.parser_input = item.dumps()
    table, warnings = _resolve_rule_table(used_rules, custom_table, profile)
    is_thinned &= any(entry.gold for entry in entries)
    find_rule = cache(table.find_rule)
    for entry in entries:
        if entry.words.parser_input:
            item = Item.loads(entry.words.parser_input)
            item_rules = {find_rule(label, arity) for label, arity in _collect_rules(item) if arity > 1}
            rules = tuple(rule for rule in table.rules if rule in item_rules)
            item.table = RuleTable(rules, table.refinements, table.upos_patterns)
            item.is_thinned = is_thinned
            item.max_readings = max_readings
            entry.words.parser_input = item.dumps()
    return ProfileContents(profile, name, entries, is_thinned, warnings)


def _read_entries(profile: Profile, profile_name: str) -> Iterator[tuple[ProfileItem, Item | None]]:
    parse_ids = {row["i-id"]: row["parse-id"] for row in profile.read_rows("parse")}  # the latest run wins
    charts = ChartReader(profile)
    trees, preferences, decisions = (
        RelationIndex(profile, relation) for relation in ("tree", "preference", "decision")
    )
    item_ids = set()
    for row in profile.read_rows("item"):
        if not row["i-id"].lstrip("-").isdigit() or row["i-id"] in item_ids:
            raise profile.make_input_error(
                "item", row.line, f"i-id must be a unique integer, but is {row['i-id']!r}"
            )
        item_ids.add(row["i-id"])
        parse_id = parse_ids.get(row["i-id"])
        chart = charts[parse_id] if parse_id else Chart()
        item = _build_item(profile, row, chart)
        words = item.words.copy_unannotated() if item else _tokenize_by_rule(row["i-input"])
        words.comments = [f"# sent_id = {profile_name}-{row['i-id']}", f"# text = {words.text}"]
        entry = ProfileItem(row.line, row["i-id"], parse_id, words)
        if parse_id and item:
            _read_annotation(entry, profile, chart, trees[parse_id], preferences[parse_id])
            if entry.gold:
                entry.decisions = read_decisions(_select_latest(decisions[parse_id]), chart, entry.gold)
        yield entry, item


def _tokenize_by_rule(text: str) -> Sentence:
    segments = segment_by_rule(text, split_sentences=False)
    return segments[0][1] if segments else Sentence.of_forms([BLANK])


def _build_item(profile: Profile, row: ProfileRecord, chart: Chart) -> Item | None:
    if not chart.forest.roots:
        return None
    try:
        chart.forest.validate_spans()
    except ValueError as error:
        raise profile.make_input_error(
            "item", row.line, f"item {row['i-id']} has an invalid reading: {error}"
        ) from None
    return Item(*build_item_words(row["i-input"], chart.tokens), chart.forest, RuleTable(), chart.types)


def _read_annotation(
    entry: ProfileItem,
    profile: Profile,
    chart: Chart,
    tree_rows: list[ProfileRecord],
    preference_rows: list[ProfileRecord],
) -> None:
    """Set `entry.gold` and `entry.is_rejected` from the rows with the latest `t-version`.

    An item with several preferred readings has no gold reading.
    """
    latest_version = max(map(_get_version, [*tree_rows, *preference_rows]), default=0)
    entry.is_rejected = any(
        _get_version(row) == latest_version and row["t-active"] == "0" for row in tree_rows
    )
    preferred_rows = [row for row in preference_rows if _get_version(row) == latest_version]
    if len(preferred_rows) == 1 and not entry.is_rejected:
        if (result_id := preferred_rows[0]["result-id"]) not in chart.results:
            raise profile.make_input_error(
                "preference", preferred_rows[0].line, f"there is no derivation of result {result_id}"
            )
        entry.gold = chart.results[result_id]


def _get_version(row: ProfileRecord) -> int:
    return int(row["t-version"]) if row["t-version"].isdecimal() else 0


def _select_latest(rows: list[ProfileRecord]) -> list[ProfileRecord]:
    latest_version = max(map(_get_version, rows), default=0)
    return [row for row in rows if _get_version(row) == latest_version]


def _collect_rules(item: Item) -> set[tuple[str, int]]:
    """Return the (label, arity) of each rule that `item` uses.

    Lexical rules select no head, so a unary rule is included only if it is named as a construction
    (`_c`).
    """
    return {
        (edge.label, len(edge.daughters))
        for edge in item.forest.iter_edges()
        if len(edge.daughters) > 1 or (edge.daughters and edge.label.lower().endswith("_c"))
    }


def _resolve_rule_table(
    used_rules: set[tuple[str, int]], custom_table: RuleTable | None, profile: Profile
) -> tuple[RuleTable, list[str]]:
    """Return the rule table for `used_rules`, and warnings about the rules that it lacks."""
    built_in_table = detect_built_in_table(used_rules)
    table, user_table, warnings = built_in_table or RuleTable(), RuleTable(), []
    if custom_table:
        user_table = complete_rule_table(custom_table, built_in_table)
        table = replace(user_table, rules=user_table.rules + table.rules)
    unknown_rules = sorted((label, arity) for label, arity in used_rules if not table.find_rule(label, arity))
    if branching := [f"{label} ({arity} daughters)" for label, arity in unknown_rules if arity > 1]:
        raise TreebankError(
            f"{profile.directory}: no table has these rules: {_format_rule_names(branching)}. "
            "Specify their head daughters with `--rules FILE`; docs/hpsg.md describes the format."
        )
    if unknown_rules:
        labels = _format_rule_names([label for label, _ in unknown_rules])
        warnings.append(f"no table has the unary rules {labels}; the only daughter is used as the head")
    if custom_table and (
        missing := sorted(
            label for label, arity in used_rules if arity > 1 and not user_table.find_rule(label, arity)
        )
    ):
        warnings.append(
            f"your table lacks {_format_rule_names(missing)}; the built-in table is used for them"
        )
    return table, warnings


def _format_rule_names(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_LISTED_RULES])
    if len(names) > _MAX_LISTED_RULES:
        text += f" and {len(names) - _MAX_LISTED_RULES} more"
    return text

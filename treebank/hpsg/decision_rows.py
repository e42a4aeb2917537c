"""Read a profile's `decision` rows by their `d-type`."""

from collections.abc import Iterable, Iterator

from treebank.hpsg.charts import Chart
from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import Decision, Discriminant, list_discriminants
from treebank.hpsg.fftb import Constraint, DecisionType
from treebank.hpsg.profiles import ProfileRecord

# `d-state` of an annotator's decision. 3 and 4 mark the decisions that a tool inferred.
DECISION_STATES = {True: 1, False: 2}


def read_decisions(rows: Iterable[ProfileRecord], chart: Chart, gold: Node) -> list[Decision]:
    """Return an annotator's decisions on labels that `chart` has, except any that contradict `gold`."""
    resolver = _LabelResolver(chart, gold)
    gold_discriminants = set(list_discriminants(gold))
    decisions = (
        Decision(discriminant, constraint.holds)
        for constraint in filter(None, map(_parse_constraint, rows))
        for discriminant in resolver.find_discriminants(constraint)
        if (discriminant in gold_discriminants) == constraint.holds
    )
    return list(dict.fromkeys(decisions))


def _parse_constraint(row: ProfileRecord) -> Constraint | None:
    """Return None for a row that is inferred, malformed, or of a `d-type` that FFTB ignores."""
    try:
        decision_type, state = DecisionType(int(row["d-type"])), int(row["d-state"])
        start, end = int(row["d-start"]), int(row["d-end"])
    except ValueError:
        return None
    if state not in DECISION_STATES.values():
        return None
    holds = decision_type == DecisionType.EXACT_CHAIN or state == DECISION_STATES[True]
    return Constraint(decision_type, row["d-key"].lower(), start, end, holds)


class _LabelResolver:
    """Maps keys in lower case to a chart's labels, and lexical types to its entries."""

    def __init__(self, chart: Chart, gold: Node) -> None:
        self._types = {entry: lexical_type.lower() for entry, lexical_type in chart.types.items()}
        self._edges = {edge.label.lower(): edge for edge in chart.forest.iter_edges()}
        self._entries = sorted({edge[:3] for edge in chart.forest.iter_edges() if not edge.daughters})
        self._gold_entries = {node[:3] for node in gold.walk() if not node.daughters}

    def find_discriminants(self, constraint: Constraint) -> Iterator[Discriminant]:
        """Yield the discriminants of the chart that `constraint` refers to."""
        start, end = constraint.start, constraint.end
        *upper_keys, last_key = constraint.key.split("@")
        if not all(key in self._edges for key in upper_keys):
            return
        upper_labels = [self._edges[key].label for key in upper_keys]
        if edge := self._edges.get(last_key):
            last_labels = [edge.label]
        else:
            last_labels = (
                [] if constraint.type == DecisionType.RULE else self._find_entries(last_key, constraint)
            )
        for label in last_labels:
            if constraint.type == DecisionType.EXACT_CHAIN:
                yield Discriminant("chain", "@".join([*upper_labels, label]), start, end)
            elif not upper_labels:
                yield Discriminant("constituent" if edge and edge.daughters else "entry", label, start, end)

    def _find_entries(self, lexical_type: str, constraint: Constraint) -> list[str]:
        """Return the entries on the constraint's span that have `lexical_type`.

        Most profiles record no types. A type that an annotator accepted is then that of the gold entry.
        """
        return [
            entry[0]
            for entry in self._entries
            if entry[1:] == (constraint.start, constraint.end)
            and self._types.get(
                entry[0], lexical_type if constraint.holds and entry in self._gold_entries else None
            )
            == lexical_type
        ]

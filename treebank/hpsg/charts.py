"""Read one parse of a profile: its stored derivations, or the edges of its packed forest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from delphin import derivation as udf
from delphin.exceptions import PyDelphinException

from treebank.hpsg.derivations import Node, convert_udf_node, quote_udf_string, unescape_terminal
from treebank.hpsg.forests import Edge, Forest
from treebank.hpsg.profiles import Profile, ProfileRecord
from treebank.hpsg.tokenization import ChartToken, extract_chart_tokens

# Values of `e-type`, as ACE writes them.
_TOKEN_EDGE_TYPE = "0"
_ROOT_EDGE_TYPE = "4"
_FORM_PATTERN = re.compile(r'\+FORM (?:#\d+= ?)?"((?:[^"\\]|\\.)*)"')


@dataclass
class Chart:
    """The readings of one parse, with their tokens and lexical types."""

    forest: Forest = field(default_factory=Forest)
    results: dict[str, Node] = field(default_factory=dict)  # by `result-id`
    tokens: set[ChartToken] = field(default_factory=set)
    types: dict[str, str] = field(default_factory=dict)  # lexical types, by entry name
    # The row of each edge and the rows of its tokens, indexed like `forest.groups`.
    edge_rows: list[list[tuple[ProfileRecord, list[ProfileRecord]]]] = field(default_factory=list)

    def format_full_derivation(self, reading: Node) -> str:
        """Return `reading` in UDF with the forest's edge ids and tokens, so a parser can rebuild it."""
        edge_indexes = iter(self.forest.trace_reading(reading))

        def format_node(node: Node) -> str:
            group, edge_index = next(edge_indexes)
            row, tokens = self.edge_rows[group][edge_index]
            terminal = [
                quote_udf_string(node.form),
                *(f"{token['e-id']} {quote_udf_string(token['e-label'])}" for token in tokens),
            ]
            daughters_text = " ".join(map(format_node, node.daughters)) or f"({' '.join(terminal)})"
            node_text = (
                node.label if node.is_root else f"{row['e-id']} {node.label} 0 {node.start} {node.end}"
            )
            return f"({node_text} {daughters_text})"

        return format_node(reading)


def read_chart(profile: Profile, result_rows: list[ProfileRecord], edge_rows: list[ProfileRecord]) -> Chart:
    """Build a chart from the `result` and `edge` rows of one parse.

    Stored derivations that the forest lacks are added to it.
    """
    chart = Chart()
    if edge_rows:
        try:
            _read_edges(chart, edge_rows)
        except (KeyError, ValueError) as error:
            message = {KeyError: f"there is no edge {error}", CycleError: "its edges form a cycle"}.get(
                type(error), error
            )
            raise profile.make_input_error(
                "edge", edge_rows[0].line, f"the forest that starts on this line is invalid: {message}"
            ) from None
    forest_forms = {edge[:3]: edge.form for edge in chart.forest.iter_edges() if not edge.daughters}
    for row in (row for row in result_rows if row["derivation"].strip()):
        try:
            udf_node = udf.from_string(row["derivation"].strip())
            chart.results[row["result-id"]] = (
                _normalize_terminals(forest_forms, convert_udf_node(udf_node))
                if forest_forms
                else convert_udf_node(udf_node)
            )
            _collect_tokens_and_types(chart, udf_node)
        except (PyDelphinException, ValueError, IndexError, RecursionError) as error:
            message = getattr(error, "message", str(error)) or "its brackets do not match"
            raise profile.make_input_error(
                "result", row.line, f"the derivation cannot be read: {message}"
            ) from None
    chart.forest.add_readings(
        [reading for reading in chart.results.values() if not chart.forest.trace_reading(reading)]
    )
    return chart


def _normalize_terminals(forms: dict[tuple[str, int, int], str], node: Node) -> Node:
    """Return `node` with the terminals in `forms`, which is keyed by label, start and end.

    A stored terminal can differ from its tokens in case or spacing and still denote the forest's
    reading.
    """
    daughters = tuple(_normalize_terminals(forms, daughter) for daughter in node.daughters)
    return node._replace(daughters=daughters, form="" if daughters else forms.get(node[:3], node.form))


def _collect_tokens_and_types(chart: Chart, udf_node: Any) -> None:
    for entry in udf_node.preterminals():
        (terminal,) = entry.daughters
        chart.tokens.update(
            extract_chart_tokens(
                entry.start,
                entry.end,
                unescape_terminal(terminal.form),
                [token.tfs for token in terminal.tokens],
            )
        )
        if entry.type:
            chart.types[entry.entity] = entry.type


def _read_edges(chart: Chart, rows: list[ProfileRecord]) -> None:
    rows_by_id = {row["e-id"]: row for row in rows}
    packed_ids = {edge_id for row in rows for edge_id in _parse_edge_ids(row["e-alternates"])}
    root_ids = [
        row["e-id"] for row in rows if row["e-type"] == _ROOT_EDGE_TYPE and row["e-id"] not in packed_ids
    ]

    def list_group_rows(host_id: str) -> list[ProfileRecord]:
        return [
            rows_by_id[edge_id]
            for edge_id in dict.fromkeys([host_id, *_parse_edge_ids(rows_by_id[host_id]["e-alternates"])])
        ]

    def iter_daughter_ids(row: ProfileRecord) -> Iterator[str]:
        return (
            edge_id
            for edge_id in _parse_edge_ids(row["e-daughters"])
            if rows_by_id[edge_id]["e-type"] != _TOKEN_EDGE_TYPE
        )

    daughter_ids: dict[str, list[str]] = {}
    pending_ids = list(root_ids)
    while pending_ids:
        if (host_id := pending_ids.pop()) not in daughter_ids:
            daughter_ids[host_id] = [
                edge_id for row in list_group_rows(host_id) for edge_id in iter_daughter_ids(row)
            ]
            pending_ids += daughter_ids[host_id]
    group_indexes = {
        host_id: index for index, host_id in enumerate(TopologicalSorter(daughter_ids).static_order())
    }
    for host_id in group_indexes:
        chart.forest.groups.append(group := [])
        chart.edge_rows.append(group_rows := [])
        for row in list_group_rows(host_id):
            daughters = tuple(map(group_indexes.__getitem__, iter_daughter_ids(row)))
            span = int(row["e-start"]), int(row["e-end"])
            tokens = (
                [] if daughters else [rows_by_id[edge_id] for edge_id in _parse_edge_ids(row["e-daughters"])]
            )
            structures = [token["e-label"] for token in tokens]
            form = " ".join(
                unescape_terminal(match[1]) for match in map(_FORM_PATTERN.search, structures) if match
            )
            label, _, lexical_type = row["e-label"].partition("@")
            if not re.fullmatch(r"[^\s()]+", label):
                raise ValueError(f"edge {row['e-id']} has the label {label!r}, which names no rule or entry")
            if not daughters:
                chart.tokens.update(extract_chart_tokens(*span, form, structures))
                if lexical_type:
                    chart.types[label] = lexical_type
            group.append(Edge(label, *span, daughters, form, row["e-type"] == _ROOT_EDGE_TYPE))
            group_rows.append((row, tokens))
    chart.forest.roots = [group_indexes[root_id] for root_id in root_ids]


def _parse_edge_ids(field_value: str) -> list[str]:
    return field_value.strip("() ").split()

"""Write preferences and decisions into a profile, as the treebanking tools record them."""

from collections import ChainMap
from collections.abc import Mapping
from datetime import datetime
from itertools import chain, count
from typing import Any, NamedTuple

from delphin import tsdb

from treebank.hpsg.charts import Chart
from treebank.hpsg.decision_rows import DECISION_STATES
from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import Decision
from treebank.hpsg.fftb import ConstraintBuilder, ReadingConstraints
from treebank.hpsg.profile_reader import ChartReader
from treebank.hpsg.profiles import Profile, build_standard_schema, write_relation

_ANNOTATION_RELATIONS = ("tree", "preference", "decision")
_TREE_VERSION = 1


class ItemAnnotation(NamedTuple):
    """The preferred reading of an item, or its rejection, with the decisions that led to it."""

    reading: Node | None  # None if all readings are rejected
    decisions: list[Decision] | None  # None if the reading was accepted automatically
    author: str
    time: datetime
    comment: str


def write_item_annotations(
    profile: Profile, annotations: Mapping[str, ItemAnnotation | None], lexical_types: dict[str, str]
) -> int:
    """Replace the annotations of the given `parse-id`s. An annotation of None leaves a parse undecided.

    Return the number of manual annotations whose decisions leave more than one reading in FFTB.
    """
    if not annotations:
        return 0
    ambiguous_count = 0
    new_rows: dict[str, list[dict[str, Any]]] = {
        relation: [] for relation in (*_ANNOTATION_RELATIONS, "result")
    }
    charts = ChartReader(profile)
    for parse_id, annotation in annotations.items():
        keys = {"parse-id": parse_id, "t-version": _TREE_VERSION}
        if annotation is None:
            new_rows["tree"].append(keys | {"t-active": -1})
            continue
        timestamps = dict.fromkeys(("t-start", "t-end", "d-date"), annotation.time)
        tree_fields = {
            "t-active": int(bool(annotation.reading)),
            "t-author": annotation.author,
            "t-comment": annotation.comment,
        }
        new_rows["tree"].append(keys | timestamps | tree_fields)
        chart = charts[parse_id]
        constraints, is_unique = _build_constraints(annotation, chart, lexical_types)
        ambiguous_count += not is_unique
        new_rows["decision"] += [
            keys
            | timestamps
            | {
                "d-state": DECISION_STATES[constraint.holds],
                "d-type": constraint.type.value,
                "d-key": constraint.key,
                "d-start": constraint.start,
                "d-end": constraint.end,
            }
            for constraint in constraints
        ]
        if annotation.reading:
            result_id = next(
                (key for key, reading in chart.results.items() if reading == annotation.reading), None
            )
            if result_id is None:  # the reading exists only in the packed forest
                result_id = next(str(number) for number in count() if str(number) not in chart.results)
                new_rows["result"].append(
                    keys
                    | {"result-id": result_id, "derivation": chart.format_full_derivation(annotation.reading)}
                )
            new_rows["preference"].append(keys | {"result-id": result_id})
    schema = {**build_standard_schema(), **profile.schema}
    if any(relation not in profile.schema for relation in new_rows):
        tsdb.write_schema(profile.directory, schema)
    for relation, rows in new_rows.items():
        if rows or relation in _ANNOTATION_RELATIONS:
            retained_rows = (
                row
                for row in profile.read_rows(relation)
                if relation not in _ANNOTATION_RELATIONS or row["parse-id"] not in annotations
            )
            write_relation(profile.directory, schema, relation, chain(retained_rows, rows))
    return ambiguous_count


def _build_constraints(
    annotation: ItemAnnotation, chart: Chart, lexical_types: dict[str, str]
) -> ReadingConstraints:
    if annotation.decisions is None:
        return ReadingConstraints([], is_unique=True)
    profile_types = {entry.lower(): lexical_type for entry, lexical_type in chart.types.items()}
    builder = ConstraintBuilder(chart.forest, ChainMap(profile_types, lexical_types))
    if annotation.reading:
        return builder.select_reading(annotation.reading, annotation.decisions)
    return ReadingConstraints(builder.translate_decisions(annotation.decisions), is_unique=True)

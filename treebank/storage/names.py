"""Allocate unique corpus names and sentence ids."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Text, any_, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import InstrumentedAttribute, Session

from treebank.storage.database import acquire_advisory_lock

# Advisory lock names by table and column.
_LOCK_NAMES = {("corpora", "name"): "Corpus.name", ("sentences", "sent_id"): "Sentence.sent_id"}


def allocate_unique_names(
    session: Session, column: InstrumentedAttribute[str], requested: Sequence[str]
) -> list[str]:
    """Return each name, or where it is taken the name with `~2`, `~3` and so on.

    The names stay free until the transaction ends.
    """
    if requested:
        acquire_advisory_lock(session, _LOCK_NAMES[column.class_.__tablename__, column.key])
    names = list(requested)
    last_suffixes: dict[str, int] = {}
    allocated: set[str] = set()
    pending = list(range(len(names)))
    while pending:
        taken = _find_taken_names(session, column, (names[index] for index in pending))
        conflicts = []
        for index in pending:
            if names[index] in taken or names[index] in allocated:
                conflicts.append(index)
            else:
                allocated.add(names[index])
        new_conflicts = {requested[index] for index in conflicts} - last_suffixes.keys()
        last_suffixes |= _find_last_suffixes(session, column, new_conflicts)
        for index in conflicts:
            last_suffixes[requested[index]] += 1
            names[index] = f"{requested[index]}~{last_suffixes[requested[index]]}"
        pending = conflicts
    return names


def _find_last_suffixes(
    session: Session, column: InstrumentedAttribute[str], names: Collection[str]
) -> dict[str, int]:
    """Return for each name a suffix that is taken and whose successor is free; 1 stands for the bare name.

    An exponential and then binary search takes a logarithmic number of queries.
    """
    taken_suffixes = dict.fromkeys(names, 1)
    free_suffixes: dict[str, int] = {}
    while probes := {
        name: (suffix + free_suffixes[name]) // 2 if name in free_suffixes else 2 * suffix
        for name, suffix in taken_suffixes.items()
        if free_suffixes.get(name) != suffix + 1
    }:
        taken = _find_taken_names(session, column, (f"{name}~{suffix}" for name, suffix in probes.items()))
        for name, suffix in probes.items():
            (taken_suffixes if f"{name}~{suffix}" in taken else free_suffixes)[name] = suffix
    return taken_suffixes


def _find_taken_names(session: Session, column: InstrumentedAttribute[str], names: Iterable[str]) -> set[str]:
    return set(session.scalars(select(column).where(column == any_(literal(list(names), ARRAY(Text))))))

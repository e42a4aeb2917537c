"""The complete set of tables, for code that must cover all of them without naming each."""

from typing import Any

from sqlalchemy import Column

from treebank.storage.tables import (  # noqa: F401
    annotation,
    diagnoses,
    hpsg,
    parse_requests,
    releases,
    review,
    selection,
    sign_ins,
)
from treebank.storage.tables.core import Base

METADATA = Base.metadata  # the imports above declare their tables in it


def list_columns(name: str) -> list[Column[Any]]:
    """Return the column called `name` of each table that has one. Referencing tables come first."""
    return [table.c[name] for table in reversed(METADATA.sorted_tables) if name in table.c]

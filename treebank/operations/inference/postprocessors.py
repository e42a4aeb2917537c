"""The extension point for analyses that run on each finished parse, such as a fragmenter's."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from treebank.enums import Fluency
from treebank.project import Project

if TYPE_CHECKING:
    from treebank.inference.passages import SentenceResult

# Imported on first use, so that the core does not depend on the add-on.
_POSTPROCESSOR = "treebank.operations.ungrammatical.postprocessor:FragmentPostprocessor"

Postprocess = Callable[[Sequence["SentenceResult"]], None]  # sets `postprocessing` on the results


class ParsePostprocessor(Protocol):
    """Adds information to parses, stores it, and offers it to the queue. Its failures cost no parse."""

    def load(self, project: Project) -> Postprocess | None:
        """Return the function to run on each batch of results, or None if the project has no such model."""

    def unload(self) -> None:
        """Drop any cached model."""

    def store_results(self, session: Session, results: Mapping[int, "SentenceResult"]) -> None:
        """Replace what is stored for these sentence ids by the results' `postprocessing`."""

    def find_unreliable_arcs(self, session: Session, sentence_id: int, heads: list[int]) -> frozenset[int]:
        """Return the words whose arcs in the tree `heads` should be asked about first."""

    def create_queue_condition(self, fluency: Fluency) -> ColumnElement[bool]:
        """Return the condition on `SentenceRow` that selects this fluency class."""


@cache
def get_postprocessor() -> ParsePostprocessor:
    """Return the registered postprocessor."""
    return pkgutil.resolve_name(_POSTPROCESSOR)()

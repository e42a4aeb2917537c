"""Run the latest fragmenter on each parse, and store its diagnoses."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, delete, exists
from sqlalchemy.orm import Session

from treebank.enums import Fluency, FragmenterMethod
from treebank.inference.failure_isolation import Failure, map_with_bisection
from treebank.inference.passages import SentenceResult
from treebank.operations.inference.postprocessors import ParsePostprocessor, Postprocess
from treebank.project import Project
from treebank.storage.auxiliary_models import get_latest_auxiliary_model, unpack_auxiliary_model
from treebank.storage.database import copy_rows, format_error, is_outage
from treebank.storage.sentences import is_any_of
from treebank.storage.tables import diagnoses
from treebank.storage.tables.core import SentenceRow

if TYPE_CHECKING:
    from treebank.ungrammatical.fragmenter import Fragmenter

log = logging.getLogger(__name__)


class FragmentPostprocessor(ParsePostprocessor):
    """A result's `postprocessing` is its `treebank.ungrammatical.diagnosis.Diagnosis`."""

    def load(self, project: Project) -> Postprocess | None:
        """Return a function that runs the latest fragmenter, or None if none can be loaded."""
        with project.sessions() as session:
            stored = get_latest_auxiliary_model(session, list(FragmenterMethod))
        try:
            return partial(_add_diagnoses, load_fragmenter(project, stored.sha256)) if stored else None
        except Exception as error:  # of torch, transformers or the archive
            if is_outage(error):
                raise
            log.warning("Parsing without the fragmenter, which could not be loaded: %s", format_error(error))
            return None

    def unload(self) -> None:
        """Drop the cached fragmenter."""
        load_fragmenter.cache_clear()

    def store_results(self, session: Session, results: Mapping[int, SentenceResult]) -> None:
        """Replace the stored diagnoses of these sentence ids."""
        table = diagnoses.DiagnosisRow
        session.execute(delete(table).where(is_any_of(table.sentence_id, list(results))))
        rows = [
            {
                "sentence_id": sentence_id,
                "heads": diagnosis.fragments.heads,
                "wrong": sorted(diagnosis.errors.wrong),
                "gaps": sorted(diagnosis.errors.gaps),
                "fluency": diagnosis.fluency.score,
                "is_fluent": diagnosis.fluency.kind == Fluency.FLUENT,
            }
            for sentence_id, result in results.items()
            if (diagnosis := result.postprocessing)
        ]
        copy_rows(session, table, rows)

    def find_unreliable_arcs(self, session: Session, sentence_id: int, heads: list[int]) -> frozenset[int]:
        """Return the words whose arcs in `heads` are in no stored fragment."""
        diagnosis = find_diagnosis(session, sentence_id, len(heads))
        return diagnosis.find_cut_words(heads) if diagnosis else frozenset()

    def create_queue_condition(self, fluency: Fluency) -> ColumnElement[bool]:
        """Return the condition that selects sentences diagnosed with this fluency class."""
        table = diagnoses.DiagnosisRow
        return exists().where(
            table.sentence_id == SentenceRow.id, table.is_fluent == (fluency == Fluency.FLUENT)
        )


def find_diagnosis(session: Session, sentence_id: int, word_count: int) -> diagnoses.DiagnosisRow | None:
    """Return the sentence's stored diagnosis, if it covers `word_count` words."""
    diagnosis = session.get(diagnoses.DiagnosisRow, sentence_id)
    return diagnosis if diagnosis and len(diagnosis.heads) == word_count else None


@lru_cache(maxsize=1)
def load_fragmenter(project: Project, sha256: str) -> "Fragmenter":
    """Load the stored fragmenter whose archive has the hash `sha256`."""
    from treebank.ungrammatical.fragmenter import Fragmenter  # imports torch

    with (
        project.sessions() as session,
        unpack_auxiliary_model(session, sha256, project.cache_directory) as directory,
    ):
        return Fragmenter.load(directory)


def _add_diagnoses(fragmenter: "Fragmenter", results: Sequence[SentenceResult]) -> None:
    """Diagnose each parsed result. One on which the fragmenter fails keeps its parse."""
    parses = [result.parse for result in results if result.parse]
    try:
        outputs = map_with_bisection(fragmenter.diagnose, parses)
    except Exception as error:  # a device error
        outputs = [Failure(error)] * len(parses)
    for result, output in zip((result for result in results if result.parse), outputs, strict=True):
        result.postprocessing = None if isinstance(output, Failure) else output
    if errors := [output.error for output in outputs if isinstance(output, Failure)]:
        log.warning(
            "The fragmenter failed on %d of %d sentences: %s",
            len(errors),
            len(parses),
            format_error(errors[0]),
        )

"""Load the active ensemble and its selector."""

import sys
from functools import lru_cache
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from treebank.enums import State
from treebank.errors import TreebankError
from treebank.inference.constraints import ConstrainedEnsemble
from treebank.inference.passages import explain_resource_errors
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.project import Project
from treebank.selection.calibration import Calibration
from treebank.selection.selector import Selector
from treebank.storage.model_files import get_active_model, open_cached_model
from treebank.storage.review import read_lexicon_rules
from treebank.storage.sentences import count_states
from treebank.storage.tables.core import ModelRow

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble


def require_active_model(session: Session) -> ModelRow:
    """Return the active model, or raise a `TreebankError` that says how to train one."""
    if model := get_active_model(session):
        return model
    if count_states(session).sentences[State.GOLD] or not get_project_type(session).supports(
        Feature.LOAD_FILES
    ):
        raise TreebankError("There are no parsers yet. Run `treebank train` first.")
    raise TreebankError(
        "There are no parsers yet. Run `treebank import SEED.conllu` and `treebank train` first."
    )


def build_selector(model: ModelRow, min_precision: float, columns: tuple[str, ...] = ()) -> Selector:
    """Return the selector of `model` at `min_precision`, a percentage that also covers the tag `columns`."""
    return Selector(model.validity_level, Calibration.from_dict(model.calibration), min_precision, columns)


@lru_cache(maxsize=1)
@explain_resource_errors()
def load_ensemble(project: Project, model_id: int) -> "ParserEnsemble":
    """Load and smoke-test the ensemble of model `model_id`. The last one loaded is cached."""
    unload_ensemble()  # so that two models are never in memory together
    with (
        project.sessions() as session,
        open_cached_model(
            session, session.get_one(ModelRow, model_id), project.cache_directory / "models"
        ) as directory,
    ):
        ensemble = get_project_type(session).open_ensemble(directory)
    ensemble.run_smoke_test()
    return ensemble


def constrain_ensemble(ensemble: "ParserEnsemble", project: Project) -> ConstrainedEnsemble:
    """Return `ensemble` under the current scheme and lexicon rules of `project`."""
    with project.sessions() as session:
        return ConstrainedEnsemble(ensemble, load_scheme(session), read_lexicon_rules(session))


def unload_ensemble() -> None:
    """Drop the cached ensemble and postprocessor, and release their host and GPU memory."""
    load_ensemble.cache_clear()
    get_postprocessor().unload()
    if "torch" in sys.modules:  # otherwise no model has been loaded, and the import would take seconds
        from treebank.models.memory import release_unused_memory

        release_unused_memory()

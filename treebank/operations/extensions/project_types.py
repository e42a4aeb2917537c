"""The extension point for projects whose trees come from another source than the two text parsers."""

import pkgutil
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.errors import TreebankError
from treebank.storage.database import acquire_advisory_lock, read_project_state, write_project_state
from treebank.storage.tables.core import CorpusRow, ModelRow, RevisionRow
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence

if TYPE_CHECKING:
    from treebank.annotation.draft import Draft
    from treebank.models.ensemble import ParserEnsemble
    from treebank.models.presets import TrainingConfig
    from treebank.selection.metrics import ParseOutcome

# Each implementation, by the project state key that selects it. They are imported on first use.
_PROJECT_TYPES = {"is_hpsg": "treebank.operations.hpsg.project_type:HpsgProjectType"}


class Feature(Enum):
    """A capability of text projects that another project type may lack."""

    LOAD_FILES = auto()
    PARSE_FILES = auto()
    EVALUATE_FILES = auto()
    SIMULATE = auto()
    EDIT_TREES = auto()
    REPLACE_LABELS = auto()
    RESEGMENT = auto()
    REPARSE = auto()
    USE_TEXT_MODEL = auto()
    ANALYZE_ERRORS = auto()


class ProjectType(Protocol):
    """The behavior that differs between project types. The default methods implement a text project."""

    import_hint: str = "Run `treebank import SEED.conllu`."
    load_hint: str = "Run `treebank load FILE` on some raw text."

    def supports(self, feature: Feature) -> bool:
        """Return whether this project type supports `feature`."""
        return True

    def require_feature(self, feature: Feature) -> None:
        """Raise a `TreebankError` that names the alternative, unless `feature` is supported."""
        return

    def prepare_sentences(self, session: Session, sentences: Mapping[int, Sentence]) -> None:
        """Set `parser_input` on `sentences`, keyed by sentence id, before parsing or training."""
        return

    def create_initial_tree(self, session: Session, sentence_id: int, words: Sentence) -> Sentence:
        """Return the tree that an annotator starts from while the project has no model."""
        return words

    def after_parse(self, session: Session, parses: Mapping[int, Parse | None], is_first_parse: bool) -> None:
        """Finish storing `parses`, keyed by sentence id. Their revisions are already written."""
        return

    def create_draft(self, session: Session, revision: RevisionRow, tree: Sentence) -> "Draft | None":
        """Return a specialized draft of `tree`, which derives from `revision`, or None for the editor's."""
        return None

    def describe_difference(self, first: Sentence, second: Sentence) -> str | None:
        """Return how two annotations with the same cells still differ, if they do."""
        return None

    def select_measurable(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """Return the gold `sentences` on which this type's models can be scored."""
        return [sentence for sentence in sentences if not sentence.parser_input]

    def compute_extra_scores(self, outcomes: Sequence["ParseOutcome"]) -> dict[str, Any]:
        """Return the entries that `evaluate` reports besides the attachment scores."""
        return {}

    def configure_training(self, configs: dict[str, "TrainingConfig"]) -> dict[str, "TrainingConfig"]:
        """Return the config of each component to train, given the `configs` of a text project."""
        return configs

    def matches_model(self, directory: Path) -> bool:
        """Return whether the model files in `directory` can only serve this project type."""
        return False

    def open_ensemble(self, directory: Path) -> "ParserEnsemble":
        """Load the model whose files are in `directory`."""
        from treebank.models.ensemble import open_text_ensemble  # imports torch

        return open_text_ensemble(directory)


class TextProjectType(ProjectType):
    """The default project type: raw text, parsed by two dependency parsers."""


def get_project_type(session: Session) -> ProjectType:
    """Return the type of the project that `session` is connected to."""
    key = next((key for key in _PROJECT_TYPES if read_project_state(session, key)), None)
    return _load_project_type(key) if key else TextProjectType()


def require_feature(session: Session, feature: Feature) -> None:
    """Raise a `TreebankError` unless the project's type supports `feature`."""
    get_project_type(session).require_feature(feature)


def set_project_type(session: Session, key: str) -> None:
    """Give an empty project the type that is registered under `key`. Refuse one with other data."""
    acquire_advisory_lock(session, "corpora")
    if not read_project_state(session, key):
        if any(session.scalar(select(exists().select_from(table))) for table in (CorpusRow, ModelRow)):
            raise TreebankError(
                "This project holds text or CoNLL-U. Make another for profiles with `treebank init`."
            )
        write_project_state(session, key, True)


def set_project_type_for_model(session: Session, directory: Path) -> None:
    """Give the project the type that the model files in `directory` need, or refuse them."""
    for key in _PROJECT_TYPES:
        if _load_project_type(key).matches_model(directory):
            set_project_type(session, key)
            return
    require_feature(session, Feature.USE_TEXT_MODEL)


def _load_project_type(key: str) -> ProjectType:
    return pkgutil.resolve_name(_PROJECT_TYPES[key])()

"""The progress of a new project through its first steps: seed, training, text and queue."""

from typing import NamedTuple

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.enums import MIN_SEED_WORDS, JobKind, JobState
from treebank.operations.annotation.treebank_size import measure_treebank
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import CorpusRow, JobRow


class FirstSteps(NamedTuple):
    """What a project has so far."""

    has_gold: bool
    has_seed: bool  # enough annotated words in the train split to train on
    training_state: JobState | None  # of the last training job
    has_model: bool
    has_text: bool


def get_first_steps(session: Session) -> FirstSteps | None:
    """Return the progress, or None once the project has a model and text, or if it loads no files."""
    has_model = get_active_model(session) is not None
    has_gold, has_text = (
        bool(session.scalar(select(exists().where(CorpusRow.is_gold == is_gold))))
        for is_gold in (True, False)
    )
    if (has_model and has_text) or not get_project_type(session).supports(Feature.LOAD_FILES):
        return None
    training_state = session.scalar(
        select(JobRow.state).where(JobRow.kind != JobKind.PARSE).order_by(JobRow.id.desc()).limit(1)
    )
    has_seed = measure_treebank(session).word_count >= MIN_SEED_WORDS
    return FirstSteps(has_gold, has_seed, training_state, has_model, has_text)

"""Validate edited trees, and decide which validation level a project's trees must meet."""

import unicodedata
from collections.abc import Sequence

from sqlalchemy import select, text
from sqlalchemy.orm import Session

from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.ud_validation import (
    STRUCTURE_ONLY,
    UD_FORMAT,
    UD_GUIDELINES,
    AnnotationError,
    find_new_validation_errors,
    find_validation_errors,
    infer_validation_level,
)
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.scheme.checks import LABEL_TEST, Scheme
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import IS_CURRENT_REVISION
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow
from treebank.trees import sentence as trees

_EDIT_SAMPLE_SENTENCES = 40
_PROJECT_SAMPLE_SENTENCES = 300


class BlockedEditError(TreebankError):
    """A tree cannot be stored, because it violates UD's format or has a label that the scheme lacks."""

    def __init__(self, errors: list[AnnotationError]) -> None:
        self.problem = "outside the annotation scheme" if errors[0].test == LABEL_TEST else "not valid UD"
        super().__init__(f"The tree is {self.problem}: {errors[0]}")
        self.errors = errors


def validate_edit(
    tree: trees.Sentence,
    level: int,
    scheme: Scheme | None,
    baseline: trees.Sentence | None = None,
    label_baseline: trees.Sentence | None = None,
) -> list[AnnotationError]:
    """Return the errors of `tree` by UD's guidelines up to `level` and by the rules of `scheme`.

    The caller flags them for a reviewer. Format errors and unknown labels raise `BlockedEditError`.
    Errors that `baseline`, an earlier tree of the same words, already has are ignored. So are the unknown
    labels of `label_baseline`.
    """

    def find_errors(max_level: int) -> list[AnnotationError]:
        return (
            find_validation_errors(tree, max_level)
            if baseline is None
            else find_new_validation_errors(baseline, tree, max_level)
        )

    if scheme and (label_errors := scheme.find_label_errors(tree, baseline or label_baseline)):
        raise BlockedEditError(label_errors)
    errors = find_errors(level)
    if errors and (format_errors := find_errors(min(level, UD_FORMAT))):
        raise BlockedEditError(format_errors)
    return errors + (scheme.find_rule_errors(tree, baseline) if scheme else [])


def infer_validity_level(seed: Sequence[trees.Sentence], annotated: Sequence[trees.Sentence]) -> int:
    """Return the validation level that the imported `seed` meets.

    Without a seed, return `UD_GUIDELINES`, unless most `annotated` trees have non-UD labels.
    Occasional typing errors therefore do not lower the level.
    """
    if seed:
        return infer_validation_level(seed)
    sample = annotated[:_PROJECT_SAMPLE_SENTENCES]
    non_ud_count = sum(bool(find_validation_errors(tree, UD_FORMAT)) for tree in sample)
    return STRUCTURE_ONLY if 2 * non_ud_count > len(sample) else UD_GUIDELINES


def get_project_level(session: Session, sample_size: int = _PROJECT_SAMPLE_SENTENCES) -> int:
    """Return the active model's level or, until there is one, infer it from `sample_size` stored trees."""
    if model := get_active_model(session):
        return model.validity_level
    decided = (
        select(RevisionRow.conllu)
        .join(SentenceRow, IS_CURRENT_REVISION)
        .order_by(SentenceRow.text_key)
        .limit(sample_size)
    )
    decided = decided.where(text("sentences.state IN ('gold', 'human')"))  # as in the partial index
    imported = decided.where(SentenceRow.corpus_id.in_(select(CorpusRow.id).where(CorpusRow.is_gold)))
    # Training and releases read imported trees in NFC.
    seed = [conllu.decode(unicodedata.normalize("NFC", tree or "")) for tree in session.scalars(imported)]
    annotated = [] if seed else [conllu.decode(tree or "") for tree in session.scalars(decided)]
    return infer_validity_level(seed, annotated)


def get_validity_level(session: Session, corpus_id: int, before: trees.Sentence) -> int:
    """Return the level for an edit of the tree `before`, which is in corpus `corpus_id`.

    Until there is a model, an imported or converted tree need only stay as valid as it was.
    """
    if get_active_model(session) is None and (
        session.get_one(CorpusRow, corpus_id).is_gold
        or not get_project_type(session).supports(Feature.EDIT_TREES)
    ):
        return infer_validation_level([before])
    return get_project_level(session, _EDIT_SAMPLE_SENTENCES)

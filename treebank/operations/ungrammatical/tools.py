"""Run the parsers and the fragmenter for the operations on ungrammatical text."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from more_itertools import chunked

from treebank.enums import FragmenterMethod, format_count
from treebank.errors import TreebankError
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import load_ensemble, require_active_model
from treebank.operations.training.raw_text import parse_in_batches
from treebank.operations.ungrammatical.postprocessor import load_fragmenter
from treebank.project import Project
from treebank.storage.auxiliary_models import get_latest_auxiliary_model
from treebank.storage.tables.core import ModelRow
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence, compute_text_key
from treebank.ungrammatical.diagnosis import Diagnosis
from treebank.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from treebank.ungrammatical.fragmenter import Fragmenter

log = logging.getLogger(__name__)

DIAGNOSIS_BATCH_SENTENCES = 500

T = TypeVar("T")


def require_text_model(project: Project) -> ModelRow:
    """Return the active model. Raise `TreebankError` if there is none, or if this is not a text project."""
    with project.sessions() as session:
        require_feature(session, Feature.ANALYZE_ERRORS)
        return require_active_model(session)


def parse_words(
    project: Project, sentences: Sequence[Sentence], report: ProgressCallback = ignore_progress
) -> list[Parse]:
    """Parse the forms of `sentences`, ignoring their comments. Duplicates are parsed once."""
    distinct_forms = list(dict.fromkeys(tuple(sentence.forms) for sentence in sentences))
    ensemble = load_ensemble(project, require_text_model(project).id)
    parses = dict(
        zip(
            distinct_forms,
            parse_in_batches(ensemble, list(map(Sentence.of_forms, distinct_forms)), report),
            strict=True,
        )
    )
    return [parses[tuple(sentence.forms)] for sentence in sentences]


def require_fragmenter(project: Project, method: FragmenterMethod | None = None) -> "Fragmenter":
    """Load the fragmenter of `method`, by default the latest. Raise `TreebankError` if there is none."""
    require_text_model(project)
    with project.sessions() as session:
        stored = get_latest_auxiliary_model(session, [method] if method else list(FragmenterMethod))
    if stored is None:
        option = f" --method {method}" if method else ""
        raise TreebankError(f"There is no such fragmenter yet. Run `treebank fragments train{option}` first.")
    return load_fragmenter(project, stored.sha256)


def diagnose(
    project: Project,
    fragmenter: "Fragmenter",
    sentences: Sequence[Sentence],
    report: ProgressCallback = ignore_progress,
) -> list[tuple[Parse, Diagnosis]]:
    """Return the parse and the diagnosis of each of the tokenized `sentences`."""
    results: list[tuple[Parse, Diagnosis]] = []
    for chunk in chunked(sentences, DIAGNOSIS_BATCH_SENTENCES):
        parses = parse_words(project, chunk)
        results += zip(parses, fragmenter.diagnose(parses), strict=True)
        report(len(results), len(sentences))
    return results


def exclude_training_sentences(
    fragmenter: "Fragmenter", items: Sequence[T], texts: Sequence[str], min_count: int
) -> list[T]:
    """Return the `items` whose text the fragmenter was not trained on, since the others inflate its
    scores.

    `texts` has the text of each item. Raise `TreebankError` if fewer than `min_count` distinct texts
    remain.
    """
    keys = list(map(compute_text_key, texts))
    retained = [item for item, key in zip(items, keys, strict=True) if key not in fragmenter.training_keys]
    if len(retained) < len(items):
        excluded = format_count(len(items) - len(retained), "sentence")
        log.warning("Excluded %s that the fragmenter was trained on.", excluded)
    unseen_count = len(set(keys) - fragmenter.training_keys)
    if unseen_count < min_count:
        raise TreebankError(
            f"The input needs at least {format_count(min_count, 'distinct sentence')} that the fragmenter "
            f"was not trained on, but has {unseen_count}."
        )
    return retained

"""Label semantic roles, and train, evaluate and apply the filter that removes incorrect ones."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from more_itertools import chunked

from treebank.enums import DEFAULT_ROLE_RECALL_PERCENT, FragmenterMethod, InputFormat
from treebank.errors import TreebankError
from treebank.formats.files import Source
from treebank.formats.roles import SrlSentence
from treebank.operations.pipeline.parse_files import parse_files
from treebank.operations.ungrammatical.tools import (
    DIAGNOSIS_BATCH_SENTENCES,
    diagnose,
    exclude_training_sentences,
    parse_words,
    require_fragmenter,
)
from treebank.project import Project
from treebank.storage.auxiliary_models import (
    create_temp_directory,
    get_latest_auxiliary_model,
    store_auxiliary_model,
    unpack_auxiliary_model,
)
from treebank.ungrammatical.gradient_boosting import FOLD_COUNT
from treebank.ungrammatical.srl import filter
from treebank.ungrammatical.srl.filter import RoleFilter, RoleFilterExample
from treebank.ungrammatical.srl.labeler import RoleLabeler, compute_labeling_f1
from treebank.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from treebank.ungrammatical.fragmenter import Fragmenter

# Stored model names.
_LABELER_NAME = "role labeller"
_FILTER_NAME = "role filter"
_TRAINING_COMMANDS = {_LABELER_NAME: "train-labeller", _FILTER_NAME: "train"}

ModelT = TypeVar("ModelT")
RolePairs = Sequence[tuple[SrlSentence, SrlSentence]]


def train_labeler(
    project: Project, examples: Sequence[SrlSentence], report: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Train and store the role labeler. Return its metadata, with F1 on a held-out 10% of `examples`."""
    examples = [example for example in examples if example.sentence.get_comment("propbank") != "no-up"]
    labeled_count = sum(bool(example.dependencies) for example in examples)
    if labeled_count < 2 * FOLD_COUNT:
        raise TreebankError(
            f"Training needs at least {2 * FOLD_COUNT} sentences with roles, but has {labeled_count}."
        )
    trees = [
        parse.sentence for parse in parse_words(project, [example.sentence for example in examples], report)
    ]
    parsed_examples = list(zip(trees, examples, strict=True))
    labeler = RoleLabeler.fit(
        [example for index, example in enumerate(parsed_examples) if index % FOLD_COUNT]
    )
    predictions = list(map(labeler.label_roles, trees[::FOLD_COUNT]))
    metadata = {"sentences": len(examples), "f1": compute_labeling_f1(predictions, examples[::FOLD_COUNT])}
    return _store_model(project, _LABELER_NAME, labeler.save, metadata)


def label_files(
    project: Project,
    sources: Sequence[Source],
    format: InputFormat | None = None,
    report: ProgressCallback = ignore_progress,
) -> Iterator[SrlSentence]:
    """Yield each sentence of `sources` with its predicted roles. An unparsable sentence has none."""
    labeler, _ = _load_model(project, _LABELER_NAME, RoleLabeler.load)
    for sentence, parse in parse_files(project, sources, format, None, report):
        yield labeler.label_roles(sentence) if parse else SrlSentence.from_tree(sentence, {}, [])


def train_filter(
    project: Project,
    pairs: RolePairs,
    method: FragmenterMethod | None = None,
    report: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Train and store the role filter on (source, corrected) `pairs`, and return its metadata."""
    fragmenter = require_fragmenter(project, method)
    examples = _build_examples(project, fragmenter, pairs, report)
    metadata = {"method": fragmenter.method, "features": fragmenter.features, "sentences": len(examples)}
    return _store_model(project, _FILTER_NAME, RoleFilter.fit(examples).save, metadata)


def evaluate_filter(
    project: Project,
    pairs: RolePairs,
    keep: float = DEFAULT_ROLE_RECALL_PERCENT,
    method: FragmenterMethod | None = None,
    report: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Cross-validate the role filter. `keep` is the percentage of correct dependencies to retain."""
    return filter.cross_validate_filter(
        _build_examples(project, require_fragmenter(project, method), pairs, report), keep
    )


def filter_roles(
    project: Project, sentences: Iterator[SrlSentence], keep_percent: float = DEFAULT_ROLE_RECALL_PERCENT
) -> Iterator[tuple[SrlSentence, int]]:
    """Yield each sentence without its unreliable dependencies, and the number that were dropped."""
    model, metadata = _load_model(project, _FILTER_NAME, RoleFilter.load)
    fragmenter = require_fragmenter(project, FragmenterMethod(metadata["method"]))
    if fragmenter.features != metadata["features"]:
        raise TreebankError(
            f"The role filter was trained with the fragmenter features {metadata['features']}, but the "
            f"fragmenter now uses {fragmenter.features}. Run `treebank roles train` again."
        )
    for chunk in chunked(sentences, DIAGNOSIS_BATCH_SENTENCES):
        results = diagnose(project, fragmenter, [sentence.sentence for sentence in chunk])
        for sentence, (parse, diagnosis) in zip(chunk, results, strict=True):
            dropped = model.find_unreliable_dependencies(
                filter.extract_dependency_features(sentence, parse, diagnosis, fragmenter.ngrams),
                keep_percent,
            )
            yield sentence.remove_dependencies(dropped), len(dropped)


def _build_examples(
    project: Project, fragmenter: "Fragmenter", pairs: RolePairs, report: ProgressCallback
) -> list[RoleFilterExample]:
    pairs = [pair for pair in pairs if pair[0].dependencies]
    pairs = exclude_training_sentences(
        fragmenter, pairs, [source.sentence.text for source, _ in pairs], 2 * FOLD_COUNT
    )
    results = diagnose(project, fragmenter, [source.sentence for source, _ in pairs], report)
    return [
        RoleFilterExample.from_pair(
            source,
            corrected,
            filter.extract_dependency_features(source, parse, diagnosis, fragmenter.ngrams),
        )
        for (source, corrected), (parse, diagnosis) in zip(pairs, results, strict=True)
    ]


def _store_model(
    project: Project, name: str, save: Callable[[Path], None], metadata: dict[str, Any]
) -> dict[str, Any]:
    with create_temp_directory(project.cache_directory) as directory, project.sessions.begin() as session:
        save(directory)
        store_auxiliary_model(session, name, directory, metadata)
    return metadata


def _load_model(project: Project, name: str, load: Callable[[Path], ModelT]) -> tuple[ModelT, dict[str, Any]]:
    with project.sessions() as session:
        if not (stored := get_latest_auxiliary_model(session, [name])):
            raise TreebankError(
                f"There is no {name} yet. Run `treebank roles {_TRAINING_COMMANDS[name]}` first."
            )
        with unpack_auxiliary_model(session, stored.sha256, project.cache_directory) as directory:
            return load(directory), stored.facts

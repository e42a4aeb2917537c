"""Predict which semantic dependencies of a sentence its correction would lack."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treebank.enums import MAX_ERROR_BUCKET
from treebank.formats.roles import SemanticDependency, SrlSentence
from treebank.selection.statistics import compute_percent
from treebank.trees.analysis import Parse
from treebank.trees.decoding import Matrix
from treebank.trees.sentence import compute_text_key
from treebank.ungrammatical.alignment import align, error_sites
from treebank.ungrammatical.diagnosis import Diagnosis
from treebank.ungrammatical.features import NgramCounts, extract_link_features
from treebank.ungrammatical.gradient_boosting import BoostedTrees, assign_folds, predict_out_of_fold

_ERROR_LOCATIONS = ("predicate", "argument", "no role")
_MAX_ROLE_COUNT = 30
_METADATA_FILENAME = "facts.json"
_MODEL_FILENAME = "model.npz"


class DependencyFeatures(NamedTuple):
    """A sentence's semantic dependencies, with a row of features for each."""

    dependencies: list[SemanticDependency]
    basic_features: Matrix  # [dependency, feature]
    fragment_features: Matrix  # [dependency, feature]


def extract_dependency_features(
    sentence: SrlSentence, parse: Parse, diagnosis: Diagnosis, ngrams: NgramCounts
) -> DependencyFeatures:
    """Return the basic features and the fragment features of each dependency of `sentence`."""
    if not (dependencies := sentence.dependencies):
        return DependencyFeatures([], np.zeros((0, 0)), np.zeros((0, 0)))
    prediction = diagnosis.guess
    groups = {word: group for group in diagnosis.fragments.groups for word in group}
    heads, rows = [0, *prediction.tree.heads], []
    for predicate, argument, _ in dependencies:
        path_words = _find_ancestors(predicate, heads) ^ _find_ancestors(argument, heads)
        path = [word - 1 for word in path_words] or [argument - 1]
        end_indexes = [predicate - 1, argument - 1]
        row = [argument not in groups[predicate], len(groups[predicate]), len(groups[argument]), len(path)]
        for probabilities in (prediction.risks, prediction.doubts):
            row += [1 - np.prod(1 - probabilities[path]), *probabilities[end_indexes], probabilities.mean()]
        for probabilities in prediction.suspicion or ():
            first, last = sorted((predicate, argument))
            row += [
                *probabilities[[predicate, argument, predicate - 1, argument - 1]],
                probabilities[first : last + 1].sum(),
            ]
        rows.append(row)
    basic_features = extract_link_features(
        parse.sentence, [(dependency.argument, dependency.predicate) for dependency in dependencies], ngrams
    )
    return DependencyFeatures(dependencies, basic_features, np.array(rows, dtype=float))


def _find_ancestors(word: int, heads: list[int]) -> set[int]:
    """Return `word` and its ancestors. `heads` is indexed by word id."""
    ancestors = {word}
    while word := heads[word]:
        ancestors.add(word)
    return ancestors


def project_dependencies(source: SrlSentence, corrected: SrlSentence) -> set[SemanticDependency]:
    """Return the pseudo-gold dependencies: those of `corrected`, projected onto the words of `source`."""
    source_ids = {
        corrected_id: source_id
        for source_id, corrected_id in align(source.sentence.forms, corrected.sentence.forms).pairs.items()
    }
    return {
        SemanticDependency(source_ids[predicate], source_ids[argument], role)
        for predicate, argument, role in corrected.dependencies
        if predicate in source_ids and argument in source_ids
    }


class RoleFilterExample(NamedTuple):
    """One sentence as a training or evaluation example."""

    links: DependencyFeatures
    is_wrong: list[bool]  # per dependency
    key: int  # the text key of the source sentence, which determines the fold
    error_count: int
    error_location: str | None  # the first of `_ERROR_LOCATIONS` that has an error

    @classmethod
    def from_pair(
        cls, source: SrlSentence, corrected: SrlSentence, links: DependencyFeatures
    ) -> "RoleFilterExample":
        """Label each dependency in `links` by whether the projection of `corrected` lacks it."""
        source_forms, corrected_forms = source.sentence.forms, corrected.sentence.forms
        gold = project_dependencies(source, corrected)
        # The reverse direction is included so that missing words count.
        wrong_words = [
            (source, error_sites(source_forms, corrected_forms).wrong),
            (corrected, error_sites(corrected_forms, source_forms).wrong),
        ]
        error_count = align(source_forms, corrected_forms).errors.total()
        has_error = [
            any(
                dependency[end] in wrong
                for sentence, wrong in wrong_words
                for dependency in sentence.dependencies
            )
            for end in (0, 1)  # predicate, argument
        ]
        return cls(
            links=links,
            is_wrong=[dependency not in gold for dependency in links.dependencies],
            key=compute_text_key("".join(source_forms)),
            error_count=error_count,
            error_location=_ERROR_LOCATIONS[[*has_error, True].index(True)] if error_count else None,
        )


class RoleFilter(NamedTuple):
    """A classifier of wrong semantic dependencies, with its decision thresholds."""

    roles: list[str]
    model: BoostedTrees
    thresholds: list[float]  # index N retains N percent of the correct dependencies

    @classmethod
    def fit(cls, examples: Sequence[RoleFilterExample]) -> "RoleFilter":
        """Fit the classifier to `examples`, and the thresholds to its out-of-fold predictions."""
        roles = _list_frequent_roles(examples)
        features = np.vstack([_build_feature_matrix(example.links, roles) for example in examples])
        is_wrong = _concatenate_targets(examples)
        probabilities = predict_out_of_fold(
            features,
            is_wrong,
            _repeat_per_dependency(examples, assign_folds([example.key for example in examples])),
        )
        thresholds = [
            _compute_threshold(probabilities, is_wrong, keep_percent) for keep_percent in range(101)
        ]
        return cls(roles, BoostedTrees.fit(features, is_wrong), thresholds)

    def find_unreliable_dependencies(
        self, links: DependencyFeatures, keep_percent: float
    ) -> list[SemanticDependency]:
        """Return the dependencies to drop, at the threshold that retains `keep_percent` of correct ones."""
        if not links.dependencies:
            return []
        probabilities = self.model.predict(_build_feature_matrix(links, self.roles))
        threshold = self.thresholds[round(keep_percent)]
        return [
            dependency
            for dependency, probability in zip(links.dependencies, probabilities, strict=True)
            if probability > threshold
        ]

    def save(self, directory: Path) -> None:
        """Write the filter to `directory`. The metadata file is the JSON array `[roles, thresholds]`."""
        (directory / _METADATA_FILENAME).write_text(json.dumps([self.roles, self.thresholds]), "utf-8")
        self.model.save(directory / _MODEL_FILENAME)

    @classmethod
    def load(cls, directory: Path) -> "RoleFilter":
        """Read the filter that `save` wrote to `directory`."""
        roles, thresholds = json.loads((directory / _METADATA_FILENAME).read_text("utf-8"))
        return cls(roles=roles, model=BoostedTrees.load(directory / _MODEL_FILENAME), thresholds=thresholds)


def cross_validate_filter(examples: Sequence[RoleFilterExample], keep_percent: float) -> dict[str, Any]:
    """Return the 10-fold false discovery rate and retention, with and without fragment features.

    Each fold uses the threshold that retains `keep_percent` of the correct dependencies in the other
    folds.
    """
    from sklearn.model_selection import PredefinedSplit  # slow to import

    roles, is_wrong = _list_frequent_roles(examples), _concatenate_targets(examples)
    folds = _repeat_per_dependency(examples, assign_folds([example.key for example in examples]))
    retained_masks = {"unfiltered": np.ones(len(is_wrong), dtype=bool)}
    for name, with_fragments in (("without fragments", False), ("with fragments", True)):
        features = np.vstack(
            [_build_feature_matrix(example.links, roles, with_fragments) for example in examples]
        )
        probabilities = predict_out_of_fold(features, is_wrong, folds)
        retained_masks[name] = np.zeros(len(is_wrong), dtype=bool)
        for train_rows, test_rows in PredefinedSplit(folds).split():
            threshold = _compute_threshold(probabilities[train_rows], is_wrong[train_rows], keep_percent)
            retained_masks[name][test_rows] = probabilities[test_rows] <= threshold

    def score_rows(rows: NDArray[np.bool_]) -> dict[str, Any]:
        wrong, correct = rows & is_wrong, rows & ~is_wrong
        filters = {
            name: {
                "fdr": compute_percent(int((is_retained & wrong).sum()), int((is_retained & rows).sum())),
                "kept": compute_percent(int((is_retained & correct).sum()), int(correct.sum())),
            }
            for name, is_retained in retained_masks.items()
        }
        return {"dependencies": int(rows.sum()), "filters": filters}

    error_counts = _repeat_per_dependency(
        examples, [min(example.error_count, MAX_ERROR_BUCKET) for example in examples]
    )
    locations = _repeat_per_dependency(examples, [example.error_location for example in examples])
    return {
        "sentences": len(examples),
        **score_rows(retained_masks["unfiltered"]),
        "by_errors": {
            count: score_rows(error_counts == count) for count in sorted(set(error_counts.tolist()))
        },
        "by_role": {location: score_rows(locations == location) for location in _ERROR_LOCATIONS},
    }


def _build_feature_matrix(links: DependencyFeatures, roles: list[str], with_fragments: bool = True) -> Matrix:
    role_indicators = np.array([dependency.role for dependency in links.dependencies])[:, None] == np.array(
        roles
    )
    blocks = [role_indicators, links.basic_features]
    if with_fragments:
        blocks.append(links.fragment_features)
    return np.hstack(blocks)


def _list_frequent_roles(examples: Sequence[RoleFilterExample]) -> list[str]:
    role_counts = Counter(
        dependency.role for example in examples for dependency in example.links.dependencies
    )
    return [role for role, _ in role_counts.most_common(_MAX_ROLE_COUNT)]


def _concatenate_targets(examples: Sequence[RoleFilterExample]) -> NDArray[np.bool_]:
    return np.concatenate([example.is_wrong for example in examples])


def _repeat_per_dependency(examples: Sequence[RoleFilterExample], values: Any) -> NDArray[Any]:
    return np.repeat(values, [len(example.is_wrong) for example in examples])


def _compute_threshold(probabilities: Matrix, is_wrong: NDArray[np.bool_], keep_percent: float) -> float:
    correct_probabilities = probabilities[~is_wrong]
    return (
        float(np.percentile(correct_probabilities, keep_percent))
        if len(correct_probabilities) and keep_percent < 100
        else 1.0
    )

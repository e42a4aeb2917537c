"""Predict a sentence's fluency from its fragments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treebank.enums import Fluency
from treebank.trees.decoding import Matrix
from treebank.ungrammatical.features import ErrorProbabilities
from treebank.ungrammatical.fragments import Fragments
from treebank.ungrammatical.gradient_boosting import BoostedTrees, assign_folds, predict_out_of_fold

_MIN_DISFLUENT_ERROR_COUNT = 3
_MIN_DISFLUENT_EDIT_RATE = 0.4
_FEATURE_SETS = {"length": slice(0, 1), "fragments": slice(1, 5), "all": slice(None)}
_RATE_MODEL_FILENAME = "rate.npz"
_CLASS_MODEL_FILENAME = "class.npz"


class FluencyPrediction(NamedTuple):
    """The fluency score and class of a sentence."""

    score: float  # the percentage of words that a correction is expected to leave unchanged
    kind: Fluency


def extract_fluency_features(
    fragments: Fragments, risks: Matrix, uncertainties: Matrix, error_probabilities: ErrorProbabilities | None
) -> list[float]:
    """Return the fluency features of a sentence.

    They are its length, Hashemi's four statistics of the fragments, and the sums, means and maxima of
    the models' probabilities.
    """
    sizes = list(map(len, fragments.groups))
    features = [sum(sizes), len(sizes), sum(sizes) / len(sizes), min(sizes), max(sizes)]
    for probabilities in (risks, uncertainties, *(error_probabilities or ())):
        features += [probabilities.sum(), probabilities.mean(), probabilities.max()]
    if error_probabilities:
        expected_error_count = error_probabilities.wrong.sum() + error_probabilities.gaps.sum()
        features += [expected_error_count, expected_error_count / sum(sizes)]
    return features


class FluencyClassifier(NamedTuple):
    """Predicts a fluency score and class from the output of `extract_fluency_features`."""

    rate_model: BoostedTrees  # regression on errors per word
    class_model: BoostedTrees  # probability that the sentence is disfluent

    @classmethod
    def fit(cls, features: Matrix, error_counts: Matrix) -> "FluencyClassifier":
        """Fit both models to `features` [sentence, feature] and `error_counts` [sentence]."""
        has_class = _has_class(error_counts, _MIN_DISFLUENT_ERROR_COUNT)
        rows = has_class if has_class.sum() > 1 else np.s_[:]
        rates = (error_counts / features[:, 0]).clip(max=1)
        return cls(
            rate_model=BoostedTrees.fit(features, rates),
            class_model=BoostedTrees.fit(features[rows], error_counts[rows] > 0),
        )

    def predict(self, features: Matrix) -> list[FluencyPrediction]:
        """Return a prediction for each row of `features` [sentence, feature]."""
        rates = self.rate_model.predict(features).clip(0, 1).tolist()
        probabilities = self.class_model.predict(features).clip(0, 1).tolist()
        return [
            FluencyPrediction(
                round(100 * (1 - rate), 1), Fluency.DISFLUENT if probability > 0.5 else Fluency.FLUENT
            )
            for rate, probability in zip(rates, probabilities, strict=True)
        ]

    def save(self, directory: Path) -> None:
        """Write both models to `directory`."""
        self.rate_model.save(directory / _RATE_MODEL_FILENAME)
        self.class_model.save(directory / _CLASS_MODEL_FILENAME)

    @classmethod
    def load(cls, directory: Path) -> "FluencyClassifier":
        """Read the models that `save` wrote to `directory`."""
        return cls(
            rate_model=BoostedTrees.load(directory / _RATE_MODEL_FILENAME),
            class_model=BoostedTrees.load(directory / _CLASS_MODEL_FILENAME),
        )


def cross_validate_fluency(
    features: Matrix, targets: Matrix, keys: Sequence[int], are_rates: bool
) -> dict[str, Any]:
    """Return the 10-fold class accuracy and Pearson's r of each feature set.

    `targets` are edit rates if `are_rates`, and otherwise error counts. Rows with the same key share a
    fold.
    """
    folds = assign_folds(keys)
    has_class = _has_class(targets, _MIN_DISFLUENT_EDIT_RATE if are_rates else _MIN_DISFLUENT_ERROR_COUNT)
    is_disfluent = targets[has_class] > 0
    has_classes = len(set(folds[has_class])) > 2

    def score_features(columns: Matrix) -> dict[str, float | None]:
        predicted = predict_out_of_fold(columns, targets, folds)
        has_variance = np.ptp(predicted) > 0 and np.ptp(targets) > 0
        scores = {
            "accuracy": None,
            "r": float(np.corrcoef(predicted, targets)[0, 1]) if has_variance else None,
        }
        if has_classes:
            probabilities = predict_out_of_fold(columns[has_class], is_disfluent, folds[has_class])
            scores["accuracy"] = 100 * float(np.mean((probabilities > 0.5) == is_disfluent))
        return scores

    majority_accuracy = (
        100 * float(max(is_disfluent.mean(), 1 - is_disfluent.mean())) if has_classes else None
    )
    return {
        "sentences": len(targets),
        "measure": "rate" if are_rates else "errors",
        "classes": {Fluency.FLUENT: int((~is_disfluent).sum()), Fluency.DISFLUENT: int(is_disfluent.sum())},
        "features": {
            "chance": {"accuracy": majority_accuracy, "r": None},
            **{name: score_features(features[:, columns]) for name, columns in _FEATURE_SETS.items()},
        },
    }


def _has_class(targets: Matrix, disfluency_threshold: float) -> Any:
    """Return a mask of the fluent and disfluent sentences. Those between 0 and the threshold are neither."""
    return (targets == 0) | (targets >= disfluency_threshold)

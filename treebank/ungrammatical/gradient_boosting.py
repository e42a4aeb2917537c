"""Store scikit-learn's gradient boosting as plain arrays, since a pickle runs code and is version-bound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treebank.trees.decoding import Matrix

FOLD_COUNT = 10

_TREE_COUNT = 150
_LEARNING_RATE = 0.05
_MAX_ROWS_PER_TREE = 20_000
_LEAF = -1


class BoostedTrees(NamedTuple):
    """The concatenated nodes of all trees. `roots` has shape [tree], and the other arrays [node]."""

    roots: NDArray[np.intp]
    left: NDArray[np.intp]  # a leaf is its own child
    right: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: Matrix
    value: Matrix
    is_logistic: NDArray[np.bool_]

    @classmethod
    def fit(cls, features: Matrix, targets: NDArray[Any]) -> "BoostedTrees":
        """Fit a classifier to boolean `targets`, or a regressor to numeric ones.

        `features` has shape [row, feature], with at least two rows.
        """
        from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor  # slow to import

        is_logistic = targets.dtype == bool and 0 < targets.sum() < len(targets)
        model = (GradientBoostingClassifier if is_logistic else GradientBoostingRegressor)(
            init="zero",
            n_estimators=_TREE_COUNT,
            learning_rate=_LEARNING_RATE,
            max_depth=max(2, round(np.log10(len(targets) / 2) * 1.3) - 1),
            min_samples_leaf=min(20, len(targets) // 10 + 1),
            subsample=min(0.7, _MAX_ROWS_PER_TREE / len(targets)),
            max_features=0.3,
            random_state=0,
        ).fit(features, targets)
        trees = [estimator.tree_ for estimator in model.estimators_[:, 0]]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

        def concatenate_children(attribute: str) -> NDArray[np.intp]:
            tree_children = (getattr(tree, attribute) for tree in trees)
            return np.concatenate(
                [
                    np.where(children == _LEAF, np.arange(len(children)), children) + root
                    for children, root in zip(tree_children, roots, strict=True)
                ]
            )

        return cls(
            roots=roots,
            left=concatenate_children("children_left"),
            right=concatenate_children("children_right"),
            feature=np.concatenate([tree.feature.clip(min=0) for tree in trees]),
            threshold=np.concatenate([tree.threshold for tree in trees]),
            value=np.concatenate([_LEARNING_RATE * tree.value[:, 0, 0] for tree in trees]),
            is_logistic=np.array(is_logistic),
        )

    def predict(self, features: Matrix) -> Matrix:
        """Return a value per row of `features` [row, feature]. A classifier returns probabilities."""
        features, rows = features.astype(np.float32), np.arange(len(features))[:, None]
        nodes = np.tile(self.roots, (len(features), 1))
        while (self.left[nodes] != nodes).any():
            goes_left = features[rows, self.feature[nodes]] <= self.threshold[nodes]
            nodes = np.where(goes_left, self.left[nodes], self.right[nodes])
        raw_scores = self.value[nodes].sum(axis=1)
        return 1 / (1 + np.exp(-raw_scores)) if self.is_logistic else raw_scores

    def save(self, path: Path) -> None:
        """Write the arrays to the `.npz` file `path`. The keys are a stored format."""
        np.savez(
            path,
            arr_0=self.roots,
            arr_1=self.left,
            arr_2=self.right,
            arr_3=self.feature,
            arr_4=self.threshold,
            arr_5=self.value,
            arr_6=self.is_logistic,
        )

    @classmethod
    def load(cls, path: Path) -> "BoostedTrees":
        """Read the model that `save` wrote to `path`."""
        with np.load(path) as arrays:
            return cls(
                roots=arrays["arr_0"],
                left=arrays["arr_1"],
                right=arrays["arr_2"],
                feature=arrays["arr_3"],
                threshold=arrays["arr_4"],
                value=arrays["arr_5"],
                is_logistic=arrays["arr_6"],
            )


def assign_folds(keys: Sequence[int]) -> NDArray[np.intp]:
    """Return the fold index of each row. Rows with the same key are in the same fold."""
    return np.unique(keys, return_inverse=True)[1] % FOLD_COUNT


def predict_out_of_fold(features: Matrix, targets: NDArray[Any], folds: NDArray[np.intp]) -> Matrix:
    """Return a prediction per row, from a model fitted on the folds that exclude the row."""
    from sklearn.model_selection import PredefinedSplit  # slow to import

    predictions = np.zeros(len(targets))
    for train_rows, test_rows in PredefinedSplit(folds).split():
        model = BoostedTrees.fit(features[train_rows], targets[train_rows])
        predictions[test_rows] = model.predict(features[test_rows])
    return predictions

"""A table of agreed trees with their confidences and errors, from dev, from a corpus or from its audit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from treebank.enums import SELECTION_COLUMNS
from treebank.selection.length_buckets import LENGTH_BUCKETS, LengthBucket, Thresholds
from treebank.selection.rule import Confidence, build_error_mask

_MAX_WORDS_BY_BUCKET = [bucket.max_words for bucket in LENGTH_BUCKETS[:-1]]


@dataclass(frozen=True, eq=False)
class ScoredTrees:
    """Parallel arrays with one element for each tree."""

    word_counts: np.ndarray
    confidences: np.ndarray  # `Confidence.compute_score` without tag columns
    column_confidences: np.ndarray  # `[tree, column]`, in the order of `SELECTION_COLUMNS`
    error_masks: np.ndarray  # 0 if the tree is correct or has not been checked

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, Confidence, int]]) -> "ScoredTrees":
        """Build the table from each tree's word count, confidence and error mask."""
        rows = list(rows)
        return cls.from_dict(
            {
                "words": [word_count for word_count, _, _ in rows],
                "confidences": [confidence.compute_score(()) for _, confidence, _ in rows],
                "columns": [confidence.columns or (1,) * len(SELECTION_COLUMNS) for _, confidence, _ in rows],
                "errors": [error_mask for _, _, error_mask in rows],
            }
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ScoredTrees":
        """Build the table from the stored format that `to_dict` returns."""
        tree_count = len(stored["words"])
        return cls(
            np.array(stored["words"], int),
            np.array(stored["confidences"], float).reshape(tree_count),
            np.array(stored["columns"], float).reshape(tree_count, len(SELECTION_COLUMNS)),
            np.array(stored["errors"], int).reshape(tree_count),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored format."""
        return {
            "words": self.word_counts.tolist(),
            "confidences": self.confidences.tolist(),
            "columns": self.column_confidences.tolist(),
            "errors": self.error_masks.tolist(),
        }

    def __len__(self) -> int:
        return len(self.word_counts)

    @property
    def bucket_indices(self) -> np.ndarray:
        """Each tree's index in `LENGTH_BUCKETS`."""
        return np.searchsorted(_MAX_WORDS_BY_BUCKET, self.word_counts)

    def select_rows(self, indices: np.ndarray) -> "ScoredTrees":
        """Return the trees at `indices`, which may repeat."""
        arrays = (self.word_counts, self.confidences, self.column_confidences, self.error_masks)
        return ScoredTrees(*(array[indices] for array in arrays))

    def compute_scores(self, columns: Collection[str]) -> np.ndarray:
        """Return `Confidence.compute_score` of each tree."""
        scores = self.confidences
        for index, column in enumerate(SELECTION_COLUMNS):
            if column in columns:
                scores = scores * self.column_confidences[:, index]
        return scores

    def find_correct(self, columns: Collection[str]) -> np.ndarray:
        """Return the mask of the trees that are exactly correct, including the tag `columns`."""
        return self.error_masks & build_error_mask(columns) == 0

    def find_in_bucket(self, bucket: LengthBucket) -> np.ndarray:
        """Return the mask of the trees in `bucket`."""
        return self.bucket_indices == LENGTH_BUCKETS.index(bucket)

    def find_accepted(self, thresholds: Thresholds, columns: Collection[str]) -> np.ndarray:
        """Return the mask of the trees whose scores reach `thresholds`."""
        by_index = np.array([thresholds[bucket] for bucket in LENGTH_BUCKETS])
        return self.compute_scores(columns) >= by_index[self.bucket_indices]

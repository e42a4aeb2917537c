"""A model's score on each dev sentence, in the form that a paired comparison of two models needs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from treebank.selection.metrics import ParseOutcome, compute_attachment_scores
from treebank.selection.ud_metrics import LayerCounts
from treebank.trees.sentence import Sentence, compute_sentence_key


class SentenceScore(NamedTuple):
    """The outcome of one parse of gold tokens. The order of the fields is stored."""

    word_count: int
    las: float
    confidence: float
    is_correct: bool
    is_candidate: bool  # agreed and valid
    is_accepted: bool

    @classmethod
    def from_outcome(cls, outcome: ParseOutcome) -> Self:
        """Return the score of `outcome`."""
        return cls(
            len(outcome.gold.words),
            compute_attachment_scores([outcome.gold], [outcome.parse.ensemble])["las"] or 0.0,
            float(outcome.selection.confidence),
            outcome.is_correct,
            outcome.selection.is_valid_agreement,
            outcome.selection.accepted,
        )


@dataclass(frozen=True)
class SentenceScores:
    """Scores by the ids that `assign_sentence_ids` returns."""

    trees: dict[int, SentenceScore]
    layer_counts: LayerCounts | None = None  # from prose; None for a model without a segmenter

    def to_dict(self) -> dict[str, Any]:
        """Return the format that is stored in `models.scores`. JSON readers may round a large integer."""
        counts = self.layer_counts
        return {
            "trees": {str(sentence_id): list(score) for sentence_id, score in self.trees.items()},
            "layers": counts.layers if counts else [],
            "blocks": [list(map(str, block)) for block in counts.blocks] if counts else [],
            "counts": counts.counts.tolist() if counts else [],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the scores that `to_dict` stored."""
        return cls(
            {int(sentence_id): SentenceScore(*row) for sentence_id, row in stored["trees"].items()},
            LayerCounts(
                stored["layers"],
                [list(map(int, block)) for block in stored["blocks"]],
                np.array(stored["counts"]),
            )
            if stored["blocks"]
            else None,
        )

    def merge(self, other: "SentenceScores") -> "SentenceScores":
        """Return these scores and those of `other`, which is of other sentences, in their common layers."""
        parts = [counts for counts in (self.layer_counts, other.layer_counts) if counts]
        if not parts:
            return SentenceScores(self.trees | other.trees)
        layers = [layer for layer in parts[0].layers if layer in parts[-1].layers]
        layer_counts = LayerCounts(
            layers,
            [block for part in parts for block in part.blocks],
            np.concatenate([part.counts[:, list(map(part.layers.index, layers))] for part in parts]),
        )
        return SentenceScores(self.trees | other.trees, layer_counts)


def assign_sentence_ids(sentences: Iterable[Sentence]) -> list[int]:
    """Return an id for each sentence that depends only on its text, and on its repetitions before it."""
    repetitions: Counter[int] = Counter()
    sentence_ids = []
    for key in map(compute_sentence_key, sentences):
        sentence_ids.append(key + repetitions[key])
        repetitions[key] += 1
    return sentence_ids

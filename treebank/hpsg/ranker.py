"""The MaxEnt ranker: a conditional log-linear model over an item's readings, with a Gaussian prior."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.derivations import Node
from treebank.hpsg.features import CHOICE_KINDS, FeatureExtractor
from treebank.hpsg.forests import Forest
from treebank.hpsg.items import Item
from treebank.hpsg.maxent import MaxEntProblem
from treebank.utils.progress import ProgressCallback, ignore_progress

_PRIOR_VARIANCE = 0.1
# Additive smoothing of the choice probabilities.
_PSEUDO_COUNT = 0.1
_ASSUMED_OUTCOME_COUNT = 30
_DEFAULT_CHOICE_WEIGHT = (
    0.1  # the weight of the choice probabilities if no training item has competing readings
)
_UNPACKING_FACTOR = 2  # readings unpacked per reading kept, because the unpacking order is approximate
_TOTAL_TRAINING_READINGS = 300_000
_MIN_TRAINING_READINGS_PER_ITEM = 10
_MODEL_FILENAME = "ranker.json"

_CountLookup = Callable[[str], float]


class RankedReadings(NamedTuple):
    """The readings of one item in rank order, with their probabilities."""

    readings: list[Node]  # best first
    probabilities: list[float]

    def dumps(self) -> bytes:
        """Return the stored format: compressed JSON of `[forest, probabilities]`."""
        forest = Forest.from_readings(self.readings)
        return zlib.compress(json.dumps([forest.to_json(), self.probabilities]).encode(), level=3)

    @classmethod
    def loads(cls, stored: bytes) -> "RankedReadings":
        """Return the readings that `dumps` encoded as `stored`."""
        forest, probabilities = json.loads(zlib.decompress(stored))
        return cls(Forest.from_json(forest).unpack_readings(), probabilities)


@dataclass
class Ranker:
    """Feature weights, and the counts of generative choices in the gold derivations."""

    weights: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(CHOICE_KINDS, _DEFAULT_CHOICE_WEIGHT)
    )
    counts: Counter[str] = field(default_factory=Counter)

    def rank_readings(self, item: Item) -> RankedReadings:
        """Return the best `item.max_readings` readings, with probabilities normalized over them."""
        extractor = FeatureExtractor(DependencyConverter(item))
        score_node = self._build_scorer(extractor, self.counts.__getitem__)
        scores = {
            reading: score_node(reading)
            + sum(self.weights.get(name, 0) for name in extractor.extract_reading_features(reading))
            for reading in item.forest.unpack_best_readings(_UNPACKING_FACTOR * item.max_readings, score_node)
        }
        # Ties are broken by label, not by input order: some profiles list the preferred reading first.
        readings = sorted(scores, key=lambda reading: (-round(scores[reading], 9), reading))[
            : item.max_readings
        ]
        weights = np.exp([scores[reading] - scores[readings[0]] for reading in readings])
        return RankedReadings(readings, (weights / weights.sum()).tolist())

    def _build_scorer(self, extractor: FeatureExtractor, get_count: _CountLookup) -> Callable[[Node], float]:
        @cache
        def score_node(node: Node) -> float:
            local_score = sum(
                self.weights.get(name, 0) * value
                for name, value in _compute_feature_values(extractor, node, get_count)
            )
            return local_score + sum(map(score_node, node.daughters))

        return score_node

    def save(self, directory: Path) -> None:
        """Write `ranker.json` to `directory`."""
        (directory / _MODEL_FILENAME).write_text(
            json.dumps({"weights": self.weights, "counts": self.counts}), "utf-8"
        )

    @classmethod
    def load(cls, directory: Path) -> "Ranker":
        """Read the ranker that `save` wrote to `directory`."""
        stored = json.loads((directory / _MODEL_FILENAME).read_text("utf-8"))
        return cls(stored["weights"], Counter(stored["counts"]))

    @classmethod
    def fit(
        cls, examples: Sequence[tuple[bytes, Node]], report: ProgressCallback = ignore_progress
    ) -> "Ranker":
        """Train a ranker on pairs of a serialized item and its gold reading."""
        ranker, ambiguous_examples = cls(), []
        for stored, gold in examples:
            item = Item.loads(stored)
            ranker.counts.update(_count_choices(FeatureExtractor(DependencyConverter(item)), gold))
            if item.forest.count_readings() > 1:
                ambiguous_examples.append((stored, gold))
        problem = MaxEntProblem(ranker.weights)
        readings_per_item = max(
            _TOTAL_TRAINING_READINGS // (len(ambiguous_examples) or 1), _MIN_TRAINING_READINGS_PER_ITEM
        )
        for index, (stored, gold) in enumerate(ambiguous_examples):
            report(index, len(ambiguous_examples))
            ranker._add_example(problem, Item.loads(stored), gold, readings_per_item)
        return cls(problem.fit_weights(_PRIOR_VARIANCE), ranker.counts) if ambiguous_examples else ranker

    def _add_example(self, problem: MaxEntProblem, item: Item, gold: Node, readings_per_item: int) -> None:
        extractor = FeatureExtractor(DependencyConverter(item))
        item_counts = _count_choices(extractor, gold)

        def get_held_out_count(key: str) -> float:
            """Return the count without this item, whose counts would leak the gold reading."""
            return self.counts[key] - item_counts[key]

        @cache
        def add_parts(node: Node) -> list[int]:
            return [
                problem.add_part(_compute_feature_values(extractor, node, get_held_out_count)),
                *chain(*map(add_parts, node.daughters)),
            ]

        competing_readings = item.forest.unpack_best_readings(
            min(readings_per_item, item.max_readings), self._build_scorer(extractor, get_held_out_count)
        )
        problem.add_item(
            [
                *add_parts(reading),
                problem.add_part((name, 1) for name in extractor.extract_reading_features(reading)),
            ]
            for reading in dict.fromkeys([gold, *competing_readings])
        )


def _count_choices(extractor: FeatureExtractor, gold: Node) -> Counter[str]:
    choices = [choice for node in gold.walk() for choice in extractor.list_choices(node)]
    return Counter("\t".join(key) for choice in choices for key in (choice, choice[:2]))


def _compute_feature_values(
    extractor: FeatureExtractor, node: Node, get_count: _CountLookup
) -> Iterable[tuple[str, float]]:
    yield from extractor.extract_node_features(node)
    for choice in extractor.list_choices(node):
        outcome_count, context_count = get_count("\t".join(choice)), get_count("\t".join(choice[:2]))
        yield (
            choice[0],
            math.log(
                (outcome_count + _PSEUDO_COUNT) / (context_count + _PSEUDO_COUNT * _ASSUMED_OUTCOME_COUNT)
            ),
        )

"""Train a parser's head, the layers above its pretrained encoder, on the encoder's cached output.

A short run otherwise spends most of its few steps on the randomly initialized head, whose early gradients
also distort the encoder (Kumar et al. 2022, linear probing before fine-tuning).
"""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from treebank.models.device import get_device
from treebank.models.encoders.base import Encoder, Forms
from treebank.models.parsers.base import GraphParser
from treebank.models.presets import TrainingConfig
from treebank.models.training import schedule
from treebank.models.training.schedule import Schedule, SentencePool, TrainingBatch
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback

_MAX_RUN_POSITIONS = 270 * schedule.MIN_BATCH_POSITIONS  # a run with more steps gains nothing
_MAX_ENCODING_FRACTION = 0.15  # of the budget
_MAX_STEP_FRACTION = 0.2  # of the budget
_SECONDS_PER_STEP = 0.06  # on the reference core for budgets
_MAX_STEPS = 600


class PretrainingPlan(NamedTuple):
    """The sentences and batches that a head is pretrained on."""

    sentences: list[Sentence]
    schedule: Schedule  # its indices refer to `sentences`
    seconds: float  # the estimated part of the budget


def plan_head_pretraining(
    encoder: Encoder, treebank: Sequence[Sentence], config: TrainingConfig
) -> PretrainingPlan | None:
    """Return the plan for a short run that starts from a pretrained `encoder`, and None for any other."""
    if config.has_parent or not encoder.layer_count:
        return None
    rng = random.Random(config.seed)
    shuffled = rng.sample(list(treebank), len(treebank))
    position_counts = [encoder.count_positions(sentence.forms) for sentence in shuffled]
    if schedule.estimate_positions(encoder, sum(position_counts), config) >= _MAX_RUN_POSITIONS:
        return None
    seconds, seconds_per_position = (
        schedule.get_seconds(config),
        schedule.estimate_encoding_seconds(encoder, config),
    )
    sentences = [
        sentence
        for sentence, start in zip(shuffled, accumulate(position_counts, initial=0), strict=False)
        if start * seconds_per_position <= _MAX_ENCODING_FRACTION * seconds
    ]
    pool = SentencePool.from_sentences(encoder, [sentence.forms for sentence in sentences])
    epoch_positions = sum(pool.position_counts)
    max_steps = min(_MAX_STEP_FRACTION * seconds / _SECONDS_PER_STEP, _MAX_STEPS)
    positions = min(max_steps * schedule.MIN_BATCH_POSITIONS, config.max_epochs * epoch_positions)
    batches = pool.sample_batches(positions, schedule.MIN_BATCH_POSITIONS, rng)
    return PretrainingPlan(
        sentences,
        Schedule(
            [TrainingBatch(indices, is_synthetic=False) for indices in batches],
            schedule.TIME_LIMIT_FACTOR * _MAX_STEP_FRACTION * seconds,
            is_short=False,
        ),
        epoch_positions * seconds_per_position + len(batches) * _SECONDS_PER_STEP,
    )


class VectorCache:
    """The output of a parser's encoder for a list of sentences, as float16."""

    @torch.no_grad()
    def __init__(
        self, parser: GraphParser, sentences: Sequence[Forms], on_progress: ProgressCallback
    ) -> None:
        self._vectors: dict[int, torch.Tensor] = {}
        parser.encoder.eval()
        for indices, vectors in parser.encode_batches(sentences):
            for index, padded in zip(indices, vectors.half().cpu(), strict=True):
                self._vectors[index] = padded[: len(sentences[index]) + 1]
            on_progress(len(self._vectors), len(sentences))
        parser.encoder.train()

    def get_vectors(self, indices: Sequence[int]) -> torch.Tensor:
        """Return the vectors [sentence, 1 + word, output_size] of the sentences at `indices`."""
        vectors = pad_sequence([self._vectors[index] for index in indices], batch_first=True)
        return vectors.to(get_device()).float()

"""Choose the encoder depth, epoch count and batch size that fit a parser's training budget.

Computation is measured in encoder positions: see `Encoder.count_positions`.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from treebank.models.device import get_device, has_fast_bfloat16
from treebank.models.encoders.base import Encoder, Forms
from treebank.models.encoders.character import CharacterEncoder
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.network import make_batches
from treebank.models.presets import NO_ENCODER, TrainingConfig
from treebank.trees.analysis import SoftTree
from treebank.trees.sentence import Sentence

_SUFFICIENT_STEPS = 1000
MIN_BATCH_POSITIONS = 320
TIME_LIMIT_FACTOR = 1.35  # steps are skipped if training is this many times slower than estimated
_MAX_GUARANTEED_POSITIONS = 40_000  # any budget covers one epoch of up to this size
_WARM_START_EPOCHS = 2.0
_FEW_EPOCHS = 4.0
_SUFFICIENT_EPOCHS = 8.0
_MAX_BATCH_POSITIONS = 800
_MAX_PSEUDO_LABEL_EPOCHS = 3
_MIN_SYNTHETIC_FRACTION = 0.1  # of the training positions
_MAX_SYNTHETIC_FRACTION = 0.6  # of the training positions
_ROUNDING_TOLERANCE = 1 - 1e-9
_DEEP_ENCODER_LAYERS = 12
_WIDE_ENCODER_SIZE = 768
_FORWARD_COST = 1 / 3  # of a forward and a backward pass


class TrainingBatch(NamedTuple):
    """The indices of one step's sentences, in the human or in the synthetic data."""

    indices: list[int]
    is_synthetic: bool  # pseudo-labels or injected errors, rather than human annotation


class Schedule(NamedTuple):
    """The batches of a training run, in order, with its time limit."""

    batches: list[TrainingBatch]
    time_limit: float  # in seconds
    is_short: bool  # too short to benefit from dropout


class _ComputeBudget(NamedTuple):
    positions: float
    batch_positions: int
    seconds: float


class SentencePool(NamedTuple):
    """The lengths of the sentences that batches are sampled from."""

    word_counts: list[int]
    position_counts: list[int]

    @classmethod
    def from_sentences(cls, encoder: Encoder, sentences: Sequence[Forms]) -> "SentencePool":
        """Return the pool of `sentences`, with their lengths in the positions of `encoder`."""
        return cls(list(map(len, sentences)), list(map(encoder.count_positions, sentences)))

    def sample_batches(self, positions: float, batch_positions: int, rng: random.Random) -> list[list[int]]:
        """Return shuffled batches of similar-length sentences, about `positions` in total."""
        epochs = positions / sum(self.position_counts)
        steps: list[list[int]] = []
        for epoch in range(int(epochs) + 1):
            order = sorted(
                range(len(self.position_counts)),
                key=lambda index: self.position_counts[index] * rng.uniform(0.95, 1.05),
            )
            shuffled = list(make_batches(self.word_counts, self.position_counts, order, batch_positions))
            rng.shuffle(shuffled)
            steps += shuffled[: round(len(shuffled) * min(epochs - epoch, 1))]
        return steps


def create_encoder(
    treebank: Sequence[Sentence], config: TrainingConfig, raw_sentences: Sequence[Forms]
) -> Encoder:
    """Create the encoder of `config`, dropping its top layers if the budget is small.

    With a small budget, more epochs improve accuracy more than a deep encoder's top layers do.
    """
    sentences = [sentence.forms for sentence in treebank]
    if config.encoder == NO_ENCODER:
        return CharacterEncoder.from_sentences(sentences, raw_sentences)
    encoder = PretrainedEncoder.from_pretrained(config.encoder)
    epoch_positions = sum(map(encoder.count_positions, sentences))
    epochs = estimate_positions(encoder, epoch_positions, config) / epoch_positions
    min_epochs = min(_SUFFICIENT_EPOCHS, config.max_epochs)
    if encoder.output_size >= _WIDE_ENCODER_SIZE:  # its top layers need many steps, however small the seed
        min_epochs = max(min_epochs, _SUFFICIENT_STEPS * MIN_BATCH_POSITIONS / epoch_positions)
    if epochs >= min_epochs * _ROUNDING_TOLERANCE or encoder.layer_count < _DEEP_ENCODER_LAYERS:
        return encoder
    layer_count = encoder.layer_count * 2 // 3 if epochs < _FEW_EPOCHS else encoder.layer_count * 3 // 4
    del encoder
    encoder = PretrainedEncoder.from_pretrained(config.encoder, layer_count)
    encoder.disable_dropout()
    return encoder


def build_parser_schedule(
    encoder: Encoder, treebank: Sequence[Sentence], soft_trees: Sequence[SoftTree], config: TrainingConfig
) -> Schedule:
    """Divide the budget between the human-annotated `treebank` and the pseudo-labeled `soft_trees`.

    Human annotation has priority. Pseudo-labels get the remainder, within a minimum and a maximum
    fraction.
    """
    human_pool, synthetic_pool = (
        SentencePool.from_sentences(encoder, [tree.forms for tree in trees])
        for trees in (treebank, soft_trees)
    )
    epoch_positions = sum(human_pool.position_counts)
    max_human_positions = config.max_epochs * epoch_positions
    max_synthetic_positions = min(
        _MAX_PSEUDO_LABEL_EPOCHS * sum(synthetic_pool.position_counts),
        max_human_positions * _MAX_SYNTHETIC_FRACTION / (1 - _MAX_SYNTHETIC_FRACTION),
    )
    positions, batch_positions, seconds = _estimate_budget(
        encoder, epoch_positions, max_human_positions + max_synthetic_positions, config
    )
    sufficient_positions = min(_SUFFICIENT_EPOCHS, config.max_epochs) * epoch_positions
    spare_positions = positions - (
        _WARM_START_EPOCHS * epoch_positions if config.is_warm_start else sufficient_positions
    )
    synthetic_positions = min(
        max(spare_positions, _MIN_SYNTHETIC_FRACTION * positions),
        _MAX_SYNTHETIC_FRACTION * positions,
        max_synthetic_positions,
    )
    steps = _build_batches(
        human_pool,
        positions - synthetic_positions,
        synthetic_pool,
        synthetic_positions,
        batch_positions,
        config.seed,
    )
    return Schedule(
        steps, TIME_LIMIT_FACTOR * seconds, positions < sufficient_positions * _ROUNDING_TOLERANCE
    )


def build_fragmenter_schedule(
    encoder: Encoder,
    real_sentences: Sequence[Forms],
    synthetic_sentences: Sequence[Forms],
    config: TrainingConfig,
) -> Schedule:
    """Schedule at most one epoch of synthetic sentences, followed by the real sentences.

    The real sentences get half of the budget, one epoch or what the synthetic ones leave, whichever is
    largest, up to `max_epochs`.
    """
    synthetic_pool, real_pool = (
        SentencePool.from_sentences(encoder, synthetic_sentences),
        SentencePool.from_sentences(encoder, real_sentences),
    )
    epoch_positions, max_synthetic_positions = (
        sum(real_pool.position_counts),
        sum(synthetic_pool.position_counts),
    )
    positions, batch_positions, seconds = _estimate_budget(
        encoder, epoch_positions, config.max_epochs * epoch_positions + max_synthetic_positions, config
    )
    real_positions = min(
        max(positions / 2, epoch_positions, positions - max_synthetic_positions),
        config.max_epochs * epoch_positions,
    )
    synthetic_positions = min(
        max(positions - real_positions, _MIN_SYNTHETIC_FRACTION * positions), max_synthetic_positions
    )
    steps = _build_batches(
        real_pool, real_positions, synthetic_pool, synthetic_positions, batch_positions, config.seed
    )
    return Schedule(
        steps,
        TIME_LIMIT_FACTOR * seconds * (real_positions + synthetic_positions) / positions,
        is_short=True,
    )


def build_adaptation_schedule(
    encoder: Encoder, sentences: Sequence[Forms], config: TrainingConfig
) -> Schedule:
    """Schedule as many epochs of the raw `sentences` as the budget covers, up to `max_epochs`."""
    pool = SentencePool.from_sentences(encoder, sentences)
    positions, batch_positions, seconds = _estimate_budget(
        encoder, 0, config.max_epochs * sum(pool.position_counts), config
    )
    batches = pool.sample_batches(positions, batch_positions, random.Random(config.seed))
    return Schedule(
        [TrainingBatch(indices, is_synthetic=False) for indices in batches],
        TIME_LIMIT_FACTOR * seconds,
        is_short=True,
    )


def _build_batches(
    human_pool: SentencePool,
    human_positions: float,
    synthetic_pool: SentencePool,
    synthetic_positions: float,
    batch_positions: int,
    seed: int,
) -> list[TrainingBatch]:
    """Return the synthetic batches followed by the human-annotated batches.

    Ending on human annotation corrects pseudo-label errors and reduces error correlation between the
    parsers.
    """
    rng = random.Random(seed)
    return [
        TrainingBatch(indices, pool is synthetic_pool)
        for pool, positions in ((synthetic_pool, synthetic_positions), (human_pool, human_positions))
        for indices in (pool.sample_batches(positions, batch_positions, rng) if positions else [])
    ]


def get_seconds(config: TrainingConfig) -> float:
    """Return the time budget of `config`. A CUDA device has none. MPS is too slow for that."""
    return math.inf if get_device().type == "cuda" else config.budget_seconds


def estimate_positions(encoder: Encoder, epoch_positions: int, config: TrainingConfig) -> float:
    """Estimate the number of positions that a run without pseudo-labels trains on."""
    return _estimate_budget(encoder, epoch_positions, config.max_epochs * epoch_positions, config).positions


def estimate_encoding_seconds(encoder: Encoder, config: TrainingConfig) -> float:
    """Estimate the seconds per position of a forward pass through `encoder`."""
    return _FORWARD_COST * _estimate_seconds_per_position(encoder, config)


def estimate_transformer_seconds(million_parameters: float) -> float:
    """Estimate the seconds per position of training transformer layers on the reference core."""
    return 0.0135 * million_parameters / 1000 * _get_precision_cost()


def _get_precision_cost() -> float:
    return 1 if has_fast_bfloat16() else 2.5


def _count_million_parameters(encoder: Encoder) -> float:
    return sum(parameter.numel() for parameter in encoder.get_pretrained_parameters()) / 1e6


def _estimate_seconds_per_position(encoder: Encoder, config: TrainingConfig) -> float:
    transformer_seconds = config.slowdown * estimate_transformer_seconds(_count_million_parameters(encoder))
    return 0.25 / 1000 * _get_precision_cost() + transformer_seconds


def _estimate_budget(
    encoder: Encoder, epoch_positions: int, requested_positions: float, config: TrainingConfig
) -> _ComputeBudget:
    """Estimate from the encoder's size how many of `requested_positions` fit the time budget."""
    seconds_per_step = 0.03 + 0.003 * _count_million_parameters(encoder)
    seconds_per_position = _estimate_seconds_per_position(encoder, config)
    seconds = get_seconds(config)
    # A short run gets small batches, so that it has enough steps.
    batch_positions = int(
        min(
            max(
                min(seconds / seconds_per_position, requested_positions) / _SUFFICIENT_STEPS,
                MIN_BATCH_POSITIONS,
            ),
            _MAX_BATCH_POSITIONS,
        )
    )
    amortized_seconds = seconds_per_position + seconds_per_step / batch_positions
    # A warm start has to reach every corrected tree, so it always gets a full epoch.
    min_positions = (
        epoch_positions if config.is_warm_start else min(epoch_positions, _MAX_GUARANTEED_POSITIONS)
    )
    seconds = max(seconds, min_positions * amortized_seconds)
    return _ComputeBudget(min(seconds / amortized_seconds, requested_positions), batch_positions, seconds)

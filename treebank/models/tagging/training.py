"""Train the tagger on the cached states of a trained parser's encoder, and calibrate it on dev."""

import math
import random
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import nll_loss

from treebank.models.device import get_device, has_fast_bfloat16, use_mixed_precision
from treebank.models.encoders.base import Encoder
from treebank.models.ensemble import load_parser
from treebank.models.network import StateReader
from treebank.models.parsers.base import GraphParser
from treebank.models.presets import TrainingConfig
from treebank.models.tagging.calibration import calibrate_tagger
from treebank.models.tagging.head import HIDDEN_SIZE, TaggerHead
from treebank.models.tagging.lemmas import LemmaModel
from treebank.models.tagging.lexicon import Lexicon
from treebank.models.tagging.supervision import MASKED, mask_unannotated_columns
from treebank.models.tagging.tag_set import IGNORED_TARGET, Scores, TagSet
from treebank.models.tagging.tagger import Tagger
from treebank.models.tagging.word_features import hash_word_features
from treebank.models.training.schedule import get_seconds
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback, scale_progress

_BATCH_WORDS = 128
_LEARNING_RATE = 2e-3
_EMBEDDING_LEARNING_RATE = 4e-2
_WARM_START_RATE_SCALE = 0.05  # a higher rate makes a few new trees overwrite what the parent learned
_WARMUP_FRACTION = 0.05
_MIN_STEPS = 100
_MIN_EPOCHS = 6  # a treebank that the budget does not cover this many times is sampled
_MIN_SAMPLE_WORDS = 20_000
_MAX_CACHE_BYTES = 1_500_000_000
_STANDARDIZATION_WORDS = 5000
_CALIBRATION_WORDS_PER_SECOND = 60  # of the budget
_MIN_CALIBRATION_WORDS = 2000
_MAX_CALIBRATION_WORDS = 30_000
_LEMMA_EXAMPLES_PER_SECOND = 100  # of the budget
_MIN_LEMMA_EXAMPLES = 2000
_MAX_LEMMA_EXAMPLES = 30_000


class _Examples(NamedTuple):
    states: torch.Tensor  # [word, size], as float16
    feature_ids: torch.Tensor  # [word, feature]
    targets: torch.Tensor  # [word, group]
    epoch_rows: torch.Tensor  # the words with a target


def train_tagger(
    treebank: Sequence[Sentence],
    dev: Sequence[Sentence],
    config: TrainingConfig,
    directory: Path,
    on_progress: ProgressCallback,
) -> None:
    """Train the tagger, and save it in `directory`, beside the trained parsers' directories.

    If `config.has_parent`, training continues from the tagger in `directory`. A warm start also keeps its
    lexicon, and thereby its labels. Without `dev`, the tagger keeps its parent's calibration.
    """
    torch.manual_seed(config.seed)
    parsers = {name: load_parser(directory.parent / name) for name in {"stanza", config.encoder_component}}
    parser = parsers[config.encoder_component]
    assert isinstance(parser, GraphParser)
    tagger = _create_tagger(treebank, parser.encoder, config, directory)
    tagger.has_stanza_package = parsers["stanza"] is not parser
    max_words, step_seconds, encoder_seconds = _estimate_costs(parser.encoder, tagger.head, treebank, config)
    labeled = list(filter(_has_tags, treebank))
    random.Random(config.seed).shuffle(labeled)
    del labeled[_count_within(labeled, max_words) :]
    if labeled:
        examples = _build_examples(parser, tagger, labeled, scale_progress(on_progress, 0, 1 / 3))
        if not config.has_parent:
            _standardize_inputs(tagger.head, examples.states)
        epoch_steps = len(examples.epoch_rows) / _BATCH_WORDS
        affordable_steps = (_get_head_seconds(config) - encoder_seconds * len(examples.states)) / step_seconds
        step_count = min(config.max_epochs * epoch_steps, max(affordable_steps, _MIN_EPOCHS * epoch_steps))
        _fit_head(
            tagger.head,
            examples,
            max(int(step_count), _MIN_STEPS),
            _WARM_START_RATE_SCALE if config.is_warm_start else 1.0,
            scale_progress(on_progress, 1 / 3, 2 / 3),
        )
        del examples
    tagger.head.eval()
    lemma_example_count = _LEMMA_EXAMPLES_PER_SECOND * config.budget_seconds
    tagger.lemma_model.fit(
        int(min(max(lemma_example_count, _MIN_LEMMA_EXAMPLES), _MAX_LEMMA_EXAMPLES)), config.seed
    )
    on_progress(5, 6)
    if dev:
        gold = mask_unannotated_columns(_sample_dev(dev, config), treebank)
        tagged, scores = [sentence.copy_unannotated() for sentence in gold], dict[int, Scores]()
        parser.parse(tagged, state_reader=tagger.make_state_reader(tagged, scores))
        if tagger.has_stanza_package:
            parsers["stanza"].parse(tagged)
        calibrate_tagger(tagger, gold, tagged, scores)
    tagger.save(directory)


def _create_tagger(
    sentences: Sequence[Sentence], encoder: Encoder, config: TrainingConfig, directory: Path
) -> Tagger:
    """Return an untrained tagger, or one with the weights of the parent in `directory`."""
    lexicon = Lexicon.from_sentences(sentences)
    parent = Tagger.load(directory, encoder) if config.has_parent else None
    if parent and config.is_warm_start:
        lexicon = Lexicon(lexicon.counts | parent.lexicon.counts)  # the maximum, as they share sentences
    layers = parent.layers if parent else sorted({math.ceil(encoder.layer_count / 2), encoder.layer_count})
    with torch.no_grad(), use_mixed_precision():
        state_size = encoder.encode_with_states([["a"]], layers)[1].shape[1]
    tag_set = TagSet(lexicon.counts)
    head = TaggerHead(state_size, tag_set.group_sizes).to(get_device())
    tagger = Tagger(layers, lexicon, tag_set, head, LemmaModel(lexicon, encoder.split_words))
    if parent:
        head.copy_weights(parent.head, parent.tag_set.labels, tag_set.labels)
        tagger.stanza_weights, tagger.calibration = parent.stanza_weights, parent.calibration
    return tagger


def _get_head_seconds(config: TrainingConfig) -> float:
    """Return the budget for the encoder pass and the head. The rest is for lemmas and calibration."""
    return 0.75 * get_seconds(config)


def _estimate_costs(
    encoder: Encoder, head: TaggerHead, treebank: Sequence[Sentence], config: TrainingConfig
) -> tuple[float, float, float]:
    """Return the number of words that fit the budget, the seconds per step, and those per encoded word."""
    sample = treebank[:: len(treebank) // 200 + 1]
    positions_per_word = sum(encoder.count_positions(sentence.forms) for sentence in sample) / sum(
        len(sentence.words) for sentence in sample
    )
    layer_parameters = 12 * encoder.layer_count * encoder.output_size**2
    encoder_seconds = positions_per_word * (
        1e-4 + layer_parameters * (0.6e-11 if has_fast_bfloat16() else 1.5e-11)
    )
    state_size = head.state_layer.in_features
    step_seconds = 0.004 + 1e-8 * HIDDEN_SIZE * (state_size + head.output_layer.out_features)
    word_count = _get_head_seconds(config) / (encoder_seconds + _MIN_EPOCHS * step_seconds / _BATCH_WORDS)
    return (
        min(max(word_count, _MIN_SAMPLE_WORDS), _MAX_CACHE_BYTES / 2 / state_size),
        step_seconds,
        encoder_seconds,
    )


def _has_tags(sentence: Sentence) -> bool:
    return any({word.upos, word.xpos, word.feats} != {MASKED} for word in sentence.words)


def _count_within(sentences: Sequence[Sentence], max_words: float) -> int:
    """Return how many of the first `sentences` have at most `max_words` words together."""
    return sum(total <= max_words for total in accumulate(len(sentence.words) for sentence in sentences))


def _sample_dev(dev: Sequence[Sentence], config: TrainingConfig) -> list[Sentence]:
    word_count = _CALIBRATION_WORDS_PER_SECOND * config.budget_seconds
    shuffled = random.Random(config.seed).sample(list(dev), len(dev))
    return shuffled[
        : _count_within(shuffled, min(max(word_count, _MIN_CALIBRATION_WORDS), _MAX_CALIBRATION_WORDS))
    ]


@torch.no_grad()
def _build_examples(
    parser: GraphParser,
    tagger: Tagger,
    sentences: Sequence[Sentence],
    on_progress: ProgressCallback,
) -> _Examples:
    """Run the encoder once over `sentences`."""
    starts = [0, *accumulate(len(sentence.words) for sentence in sentences)]
    states = torch.empty(starts[-1], tagger.head.state_layer.in_features, dtype=torch.half)

    def store_states(indices: list[int], batch_states: torch.Tensor) -> None:
        rows = [row for index in indices for row in range(starts[index], starts[index + 1])]
        states[rows] = batch_states.half().cpu()

    encoded_count = 0
    forms = [sentence.forms for sentence in sentences]
    for indices, _ in parser.encode_batches(forms, StateReader(tagger.layers, store_states)):
        encoded_count += len(indices)
        on_progress(encoded_count, len(sentences))
    feature_ids = torch.cat(
        [
            torch.tensor(hash_word_features(sentence, tagger.lexicon, is_in_lexicon=True))
            for sentence in sentences
        ]
    )
    targets = torch.cat(
        [torch.tensor(list(map(tagger.tag_set.encode, sentence.words))) for sentence in sentences]
    )
    epoch_rows = (targets != IGNORED_TARGET).any(dim=1).nonzero()[:, 0]
    return _Examples(states, feature_ids, targets, epoch_rows)


def _standardize_inputs(head: TaggerHead, states: torch.Tensor) -> None:
    sample = states[:_STANDARDIZATION_WORDS].float()
    scale = sample.std(dim=0, correction=0)
    head.state_mean.copy_(sample.mean(dim=0))
    head.state_scale.copy_(scale + 0.1 * scale.mean() + 1e-3)


def _fit_head(
    head: TaggerHead, examples: _Examples, step_count: int, rate_scale: float, on_progress: ProgressCallback
) -> None:
    """Optimize `head` for `step_count` steps, with linear warmup and decay.

    `rate_scale` multiplies the peak learning rates.
    """
    dense_parameters = [
        parameter for parameter in head.parameters() if parameter is not head.embeddings.weight
    ]
    optimizers = (
        torch.optim.AdamW(dense_parameters, rate_scale * _LEARNING_RATE, fused=True),
        torch.optim.SparseAdam(head.embeddings.parameters(), rate_scale * _EMBEDDING_LEARNING_RATE),
    )
    batches: list[torch.Tensor] = []
    head.train()
    for step in range(step_count):
        batches = batches or list(
            examples.epoch_rows[torch.randperm(len(examples.epoch_rows))].split(_BATCH_WORDS)
        )
        rows = batches.pop()
        states, feature_ids, targets = (
            tensor[rows].to(get_device())
            for tensor in (examples.states, examples.feature_ids, examples.targets)
        )
        losses = [
            nll_loss(scores, group_targets, ignore_index=IGNORED_TARGET, reduction="sum")
            for scores, group_targets in zip(head(states, feature_ids), targets.T, strict=True)
        ]
        (torch.stack(losses).sum() / _BATCH_WORDS).backward()
        fraction = (step + 0.5) / step_count
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * min(
                fraction / _WARMUP_FRACTION, 1 - fraction
            )
            optimizer.step()
            optimizer.zero_grad()
        on_progress(step + 1, step_count)

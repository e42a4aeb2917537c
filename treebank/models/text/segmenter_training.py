"""Train the encoder segmenter on cached encoder states, and tune its mixture with Stanza's segmenter."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from more_itertools import chunked
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.nn.utils.rnn import pad_sequence

from treebank.models.device import get_device
from treebank.models.encoders.base import Encoder
from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.presets import TrainingConfig
from treebank.models.text.encoder_segmenter import EncoderSegmenter
from treebank.models.text.lexicon import Lexicon
from treebank.models.text.mixture_tuning import tune_mixture
from treebank.models.text.paragraphs import Paragraph, iter_paragraphs
from treebank.models.text.segmenter_network import SegmenterNetwork, TextInput
from treebank.models.text.stanza_segmenter import StanzaSegmenter
from treebank.models.text.token_lexicon import LOOKUP, TokenLexicon, count_analyses
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback

# Each layer costs parsing time. Higher ones were worth it only in Chinese, by one point of F1.
_LAYERS = (2, 4)
_LAYERS_WITHOUT_SPACES = (4, 8)
_IGNORED = -100  # a target that adds no loss
_CROP_CHARACTERS = 64
_BATCH_CROPS = 16
_LEARNING_RATE = 4e-3
_MIN_EPOCH_CHARACTERS = 20_000  # a smaller treebank gets proportionally more epochs
_MAX_CACHE_BYTES = 2**30
# Costs on the reference core for budgets, and the parts of the budget that they may take.
_SECONDS_PER_STEP = 0.04
_SECONDS_PER_MULTIPLICATION = 2e-11  # in the encoder
_ENCODING_FRACTION = 0.35
_TUNING_FRACTION = 0.1


class _Example(NamedTuple):
    text_input: TextInput
    targets: torch.Tensor  # [character, 3]: token end, sentence end and edit label


def train_segmenter(
    treebank: Sequence[Sentence],
    config: TrainingConfig,
    directory: Path,
    encoder: Encoder | None,
    on_progress: ProgressCallback,
    dev: Sequence[Sentence] = (),
) -> None:
    """Train a segmenter on the states of `encoder`, and save it in `directory`.

    Its mixture with the tokenizer and expander beside `directory` is tuned on `dev`. Write nothing unless
    `encoder` is pretrained and its tokenizer reports offsets. A warm start continues from `directory`.
    """
    if not isinstance(encoder, SubwordEncoder) or not encoder.pieces.backend:
        return
    torch.manual_seed(config.seed)
    rng = random.Random(config.seed)
    # Repeated sentences would hide from the lexicon features which words are rare.
    treebank = list({sentence.text: sentence for sentence in treebank}.values())
    paragraphs = list(iter_paragraphs(treebank, rng.random))
    rng.shuffle(paragraphs)
    parent = EncoderSegmenter.load(directory, encoder) if config.is_warm_start else None
    segmenter = _create_segmenter(encoder, treebank, paragraphs, parent)
    seconds_per_piece = 12 * encoder.output_size**2 * max(segmenter.layers) * _SECONDS_PER_MULTIPLICATION
    max_pieces = min(
        _ENCODING_FRACTION * config.budget_seconds / seconds_per_piece,
        _MAX_CACHE_BYTES / (2 * len(segmenter.layers) * encoder.output_size),
    )
    examples, piece_count = [], 0
    for example in _iter_examples(segmenter, paragraphs):
        examples.append(example)
        piece_count += len(example.text_input.states)
        on_progress(_ENCODING_FRACTION * min(piece_count / max_pieces, 1), 1)
        if piece_count >= max_pieces:
            break
    if parent is None:
        segmenter.network.fit_standardization(
            torch.cat([example.text_input.states for example in examples[:200]])
        )
    character_count = sum(len(example.targets) for example in examples)
    step_count = min(
        ((1 - _TUNING_FRACTION) * config.budget_seconds - piece_count * seconds_per_piece)
        / _SECONDS_PER_STEP,
        config.max_epochs * max(character_count, _MIN_EPOCH_CHARACTERS) / (_CROP_CHARACTERS * _BATCH_CROPS),
    )
    _train_network(segmenter.network, examples, max(int(step_count), 1), rng, on_progress)
    dev_pieces = _TUNING_FRACTION * config.budget_seconds / seconds_per_piece
    if dev_paragraphs := _sample_paragraphs(dev, dev_pieces * character_count / max(piece_count, 1), rng):
        texts = [paragraph.text for paragraph in dev_paragraphs]
        stanza = StanzaSegmenter(directory.parent)
        segmenter.mixture = tune_mixture(dev_paragraphs, stanza.predict(texts), segmenter.predict(texts))
    segmenter.save(directory)


def _create_segmenter(
    encoder: SubwordEncoder,
    treebank: Sequence[Sentence],
    paragraphs: Sequence[Paragraph],
    parent: EncoderSegmenter | None,
) -> EncoderSegmenter:
    """Return a segmenter with the lexicons of `treebank`, and any lexicons and weights of `parent`."""
    tokens = ((text[slice(*token.span)], token.words) for text, tokens in paragraphs for token in tokens)
    token_lexicon = TokenLexicon(count_analyses(tokens, parent.token_lexicon.counts if parent else {}))
    lexicon = Lexicon.from_treebank(treebank)
    if parent is None:
        preferred = _LAYERS_WITHOUT_SPACES if lexicon.counts and not lexicon.spaces_in_tokens else _LAYERS
        layers = sorted({min(layer, encoder.layer_count) for layer in preferred})
        return EncoderSegmenter(encoder, layers, lexicon, token_lexicon, token_lexicon.list_labels())
    counts = Counter(parent.lexicon.counts) | Counter(lexicon.counts if parent.lexicon.counts else {})
    lexicon = Lexicon(dict(counts), parent.lexicon.spaces_in_tokens)
    segmenter = EncoderSegmenter(encoder, parent.layers, lexicon, token_lexicon, parent.labels)
    segmenter.network, segmenter.mixture = parent.network, parent.mixture
    return segmenter


def _sample_paragraphs(
    treebank: Sequence[Sentence], max_characters: float, rng: random.Random
) -> list[Paragraph]:
    """Return random paragraphs of `treebank`, until they have `max_characters`."""
    paragraphs = list(iter_paragraphs(treebank, rng.random))
    rng.shuffle(paragraphs)
    starts = accumulate((len(paragraph.text) for paragraph in paragraphs), initial=0)
    return [paragraph for paragraph, start in zip(paragraphs, starts, strict=False) if start < max_characters]


def _iter_examples(segmenter: EncoderSegmenter, paragraphs: Sequence[Paragraph]) -> Iterator[_Example]:
    """Yield an example for each window of `paragraphs`. The encoder runs only as far as they are read."""
    windows = segmenter.encode_windows([paragraph.text for paragraph in paragraphs], training=True)
    for index, paragraph_windows in groupby(windows, key=lambda window: window[0]):
        targets = _compute_targets(segmenter, paragraphs[index])
        for _, window, text_input in paragraph_windows:
            yield _Example(text_input, targets[slice(*window.context)])


def _compute_targets(segmenter: EncoderSegmenter, paragraph: Paragraph) -> torch.Tensor:
    label_ids = {label: index for index, label in enumerate(segmenter.labels)}
    targets = [[0, _IGNORED, _IGNORED] for _ in paragraph.text]
    for (start, end), words, ends_sentence in paragraph.tokens:
        labels = segmenter.token_lexicon.compute_labels(paragraph.text[start:end], words)
        for index, label in enumerate(labels, start):
            targets[index][2] = label_ids.get(label, label_ids[LOOKUP])  # a warm start adds no labels
        targets[end - 1][:2] = 1, int(ends_sentence)
    return torch.tensor(targets)


def _train_network(
    network: SegmenterNetwork,
    examples: Sequence[_Example],
    step_count: int,
    rng: random.Random,
    on_progress: ProgressCallback,
) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, (0.9, 0.98), fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    network.train()
    for step, batch in enumerate(islice(chunked(_iter_crops(examples, rng), _BATCH_CROPS), step_count), 1):
        logits = network([crop.text_input for crop in batch]).flatten(0, 1)
        targets = pad_sequence([crop.targets for crop in batch], batch_first=True, padding_value=_IGNORED)
        targets = targets.flatten(0, 1).to(get_device())
        is_scored = targets[:, :2] != _IGNORED
        loss = binary_cross_entropy_with_logits(
            logits[:, :2][is_scored], targets[:, :2][is_scored].float(), reduction="sum"
        ) + cross_entropy(logits[:, 2:], targets[:, 2], ignore_index=_IGNORED, reduction="sum")
        optimizer.zero_grad()
        (loss / len(targets)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        on_progress(_ENCODING_FRACTION + (1 - _ENCODING_FRACTION) * step / step_count, 1)
    network.eval()


def _iter_crops(examples: Sequence[_Example], rng: random.Random) -> Iterator[_Example]:
    """Yield short parts of `examples` without end. Each epoch cuts them at other offsets."""
    while True:
        crops = [
            (example, start)
            for example in examples
            for start in range(-rng.randrange(_CROP_CHARACTERS), len(example.targets), _CROP_CHARACTERS)
        ]
        rng.shuffle(crops)
        for example, start in crops:
            # A crop at either edge is extended inward, so that batches have little padding.
            start = max(min(start, len(example.targets) - _CROP_CHARACTERS), 0)
            end = start + _CROP_CHARACTERS
            yield _Example(example.text_input.crop(start, end), example.targets[start:end])

"""Measure how well a pretrained encoder covers a language, from a sample of its text."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from more_itertools import chunked
from torch.nn.functional import cross_entropy

from treebank.models.device import get_device
from treebank.models.encoders.base import Forms
from treebank.models.encoders.transformer_loading import load_masked_language_model
from treebank.models.vocabulary import pad_rows

_SAMPLE_PIECES = 2000
_MAX_SENTENCE_PIECES = 100
_BATCH_SENTENCES = 8
_MASKED_WORD_INTERVAL = 6
# With XLM-R, six of its languages have a loss of 2.8 to 5.3 a piece. Maltese has 7.4 and North Sami 8.6.
_MAX_LOSS_PER_PIECE = 6.4
_MAX_PIECES_PER_WORD = 4.0  # such pieces are single letters, whose loss is low in any language


class Coverage(NamedTuple):
    """The measurements on words that contain a letter."""

    pieces_per_word: float
    masked_word_loss: float  # the cross-entropy of a word's pieces, in nats, with all of them masked

    @property
    def is_poor(self) -> bool:
        """Whether the encoder has probably seen little or none of the language."""
        return (
            self.pieces_per_word > _MAX_PIECES_PER_WORD
            or self.masked_word_loss > _MAX_LOSS_PER_PIECE * self.pieces_per_word
        )


@torch.no_grad()
def measure_coverage(encoder_name: str, sentences: Sequence[Forms]) -> Coverage | None:
    """Return the coverage of `sentences`, or None without words or without a masked language model."""
    if (loaded := load_masked_language_model(encoder_name)) is None:
        return None
    model, tokenizer = loaded
    model.to(get_device())
    max_pieces = min(_MAX_SENTENCE_PIECES, getattr(model.config, "max_position_embeddings", 512) - 4)
    rng = random.Random(0)
    rows: list[tuple[list[int], list[bool]]] = []  # the piece IDs, and whether each is masked
    word_count, piece_count, sample_pieces = 0, 0, 0
    for forms in (
        rng.sample(list(sentences), len(sentences)) * _MASKED_WORD_INTERVAL
    ):  # a small seed is reused
        piece_ids, is_masked = [tokenizer.cls_token_id], [False]
        for index, form in enumerate(forms, rng.randrange(_MASKED_WORD_INTERVAL)):
            pieces = tokenizer.encode(" " + form, add_special_tokens=False, split_special_tokens=True)
            if len(piece_ids) + len(pieces) > max_pieces:
                break
            masks_word = index % _MASKED_WORD_INTERVAL == 0 and any(map(str.isalpha, form))
            word_count, piece_count = word_count + masks_word, piece_count + masks_word * len(pieces)
            piece_ids += pieces
            is_masked += [masks_word] * len(pieces)
        rows.append(([*piece_ids, tokenizer.sep_token_id], [*is_masked, False]))
        if (sample_pieces := sample_pieces + len(piece_ids)) >= _SAMPLE_PIECES:
            break
    if not word_count:
        return None
    loss = 0.0
    for batch in chunked(sorted(rows, key=lambda row: len(row[0])), _BATCH_SENTENCES):
        targets, mask = (pad_rows(column) for column in zip(*batch, strict=True))
        states = compute_output_states(
            model,
            input_ids=targets.masked_fill(mask.bool(), tokenizer.mask_token_id),
            attention_mask=pad_rows([1] * len(piece_ids) for piece_ids, _ in batch),
        )
        logits = model.get_output_embeddings()(states[mask.bool()])
        loss += float(cross_entropy(logits, targets[mask.bool()], reduction="sum"))
    return Coverage(piece_count / word_count, loss / word_count)


def compute_output_states(model: Any, **inputs: torch.Tensor) -> torch.Tensor:
    """Run the masked language `model`, and return the input [row, position, size] of its output layer.

    That layer is larger than the rest of the model, so it is run on no position.
    """
    states = []

    def store_states(layer: torch.nn.Linear, layer_inputs: tuple[torch.Tensor]) -> torch.Tensor:
        states.append(layer_inputs[0])
        return layer_inputs[0][:0].to(layer.weight.dtype)

    with model.get_output_embeddings().register_forward_pre_hook(store_states):
        model(**inputs)
    return states[0]

"""The encoder segmenter's network: a BiLSTM over characters, which sees the state of each one's piece."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from more_itertools import chunked
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from treebank.models.device import get_device
from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.text.mwt_edits import fold_form

_HASH_BUCKETS = 16_381  # a prime; for characters and their bigrams
_BIGRAM_MULTIPLIER = 7919
_CATEGORIES = ("Lu", "Ll", "Lo", "L", "M", "N", "Pd", "Ps", "Pe", "Po", "P", "S", "Z", "")  # Unicode prefixes
_PIECE_POSITION_COUNT = 5  # in no piece, or the middle, first, last or only character of one
_EMBEDDING_SIZE = 32
_PROJECTION_SIZE = 128
_HIDDEN_SIZE = 96
_STATE_DROPOUT = 0.5
_DROPOUT = 0.4
_NGRAM_DROPOUT = 0.6


class TextInput(NamedTuple):
    """The network's input for one text."""

    states: torch.Tensor  # [piece, size], from the encoder
    piece_indices: torch.Tensor  # [character], into `states`; -1 if no piece has the character
    ngram_ids: torch.Tensor  # [character, 3]: the character, and its bigrams with both neighbors
    shape_ids: torch.Tensor  # [character]: the Unicode category and the position in the piece
    lexicon_features: torch.Tensor  # [character, feature]

    def crop(self, start: int, end: int) -> "TextInput":
        """Return the input for the characters from `start` to `end`."""
        indices = self.piece_indices[start:end]
        last = int(indices.max())
        first = int(indices[indices >= 0].min()) if last >= 0 else 0
        return TextInput(
            self.states[first : last + 1],
            (indices - first).clamp(min=-1),
            self.ngram_ids[start:end],
            self.shape_ids[start:end],
            self.lexicon_features[start:end],
        )


def encode_texts(
    encoder: SubwordEncoder,
    layers: Sequence[int],
    texts: Sequence[str],
    lexicon_features: Sequence[np.ndarray],
) -> list[TextInput]:
    """Return the input for each of `texts`, with the float16 states of the encoder's `layers`."""
    # The leading space makes a byte-level tokenizer treat the first word like the others.
    assert encoder.pieces.backend, "a segmenter is trained only if the tokenizer reports offsets"
    encodings = [encoder.pieces.backend.encode(" " + text, add_special_tokens=False) for text in texts]
    rows = [list(chunked(encoding.ids, encoder.max_row_pieces)) or [[]] for encoding in encodings]
    row_states = iter(encoder.encode_pieces([row for text_rows in rows for row in text_rows], layers))
    inputs = []
    for text, text_rows, encoding, features in zip(texts, rows, encodings, lexicon_features, strict=True):
        piece_indices = np.full(len(text) + 1, -1)
        for index, (start, end) in enumerate(encoding.offsets):
            piece_indices[start:end] = index
        piece_indices = np.where([character == " " for character in text], -1, piece_indices[1:])
        changes = np.diff(piece_indices, prepend=-1, append=-1) != 0
        positions = (piece_indices >= 0) * (1 + changes[:-1] + 2 * changes[1:])
        categories = np.array(list(map(_classify_character, text)))
        inputs.append(
            TextInput(
                torch.cat([next(row_states) for _ in text_rows]).half().cpu(),
                torch.from_numpy(piece_indices),
                torch.from_numpy(_hash_ngrams(text)),
                torch.from_numpy(categories * _PIECE_POSITION_COUNT + positions),
                torch.from_numpy(features),
            )
        )
    return inputs


@lru_cache(20_000)
def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    return next(index for index, prefix in enumerate(_CATEGORIES) if category.startswith(prefix))


def _hash_ngrams(text: str) -> np.ndarray:
    """Return the `ngram_ids` of `text`. ID 0 is left for dropout."""
    codes = np.array(list(map(ord, fold_form(f" {text} "))), dtype=np.int64)
    bigrams = codes[:-1] * _BIGRAM_MULTIPLIER + codes[1:]
    return np.stack([codes[1:-1], bigrams[:-1], bigrams[1:]], axis=1) % _HASH_BUCKETS + 1


class SegmenterNetwork(nn.Module):
    """Score, for each character, a token end, a sentence end and each edit label."""

    state_mean: torch.Tensor
    state_scale: torch.Tensor

    def __init__(self, state_size: int, lexicon_feature_count: int, label_count: int) -> None:
        super().__init__()
        self.register_buffer("state_mean", torch.zeros(state_size))
        self.register_buffer("state_scale", torch.ones(state_size))
        self.projection = nn.Linear(state_size, _PROJECTION_SIZE)
        self.characters = nn.Embedding(_HASH_BUCKETS + 1, _EMBEDDING_SIZE, padding_idx=0)
        self.bigrams = nn.Embedding(_HASH_BUCKETS + 1, _EMBEDDING_SIZE // 2, padding_idx=0)
        for table in (self.characters, self.bigrams):
            nn.init.zeros_(table.weight)  # so that an n-gram that training has not seen adds no noise
        self.shapes = nn.Embedding(len(_CATEGORIES) * _PIECE_POSITION_COUNT, _EMBEDDING_SIZE // 2)
        input_size = _PROJECTION_SIZE + 5 * _EMBEDDING_SIZE // 2 + lexicon_feature_count
        self.lstm = nn.LSTM(input_size, _HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * _HIDDEN_SIZE, 2 + label_count)
        # Sentence ends are rare and the first label, COPY, is frequent. Short runs need not learn that.
        self.output.bias.data[1:3] = torch.tensor([-3.0, 4.0])

    def fit_standardization(self, states: torch.Tensor) -> None:
        """Set the mean and scale of each channel from the sample `states` [piece, size]."""
        self.state_mean.copy_(states.float().mean(dim=0))
        self.state_scale.copy_(states.float().std(dim=0, correction=0).clamp(min=1e-3))

    def forward(self, inputs: Sequence[TextInput]) -> torch.Tensor:
        """Return logits [text, character, 2 + label]. The LSTM reads padding, so predict texts singly."""
        states = torch.cat([text.states for text in inputs]).to(get_device()).float()
        projected = self.projection(
            self._drop(states.sub_(self.state_mean).div_(self.state_scale), _STATE_DROPOUT)
        )
        # Row 0 of the padded `projected` is for the characters without a piece.
        first_rows = accumulate((len(text.states) for text in inputs), initial=1)
        columns = (
            [
                (text.piece_indices + row) * (text.piece_indices >= 0)
                for text, row in zip(inputs, first_rows, strict=False)
            ],
            [text.ngram_ids for text in inputs],
            [text.shape_ids for text in inputs],
            [text.lexicon_features for text in inputs],
        )
        piece_indices, ngram_ids, shape_ids, lexicon_features = (
            pad_sequence(column, batch_first=True).to(get_device()) for column in columns
        )
        if self.training:
            ngram_ids = ngram_ids * (torch.rand_like(ngram_ids, dtype=torch.float) > _NGRAM_DROPOUT)
        features = [
            nn.functional.embedding(piece_indices, nn.functional.pad(projected, (0, 0, 1, 0))),
            self.characters(ngram_ids[..., 0]),
            self.bigrams(ngram_ids[..., 1:]).flatten(2),
            self.shapes(shape_ids),
            lexicon_features,
        ]
        hidden, _ = self.lstm(self._drop(torch.cat(features, dim=-1), _DROPOUT))
        return self.output(self._drop(hidden, _DROPOUT))

    def _drop(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        """Apply dropout with one random byte per value, which on a CPU is far faster than torch's."""
        if not self.training:
            return values
        bits = values.new_empty(values.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        mask = bits.view(torch.uint8)[: values.numel()].view_as(values) >= round(256 * rate)
        return values * mask.view(torch.uint8).float().div_(1 - rate)

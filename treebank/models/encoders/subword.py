"""The base class of pretrained encoders: split words into subword pieces, and pool their states."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import torch
from torch import nn
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pad_sequence

from treebank.models.device import get_device, use_mixed_precision
from treebank.models.encoders.base import Encoder, Forms
from treebank.models.encoders.piece_tokenizer import PieceTokenizer
from treebank.models.text.normalization import normalize_apostrophes

_MAX_PIECES_PER_WORD = 8  # a longer word keeps its first and last four
_WORD_SHAPE_COUNT = 5
_WORD_DROPOUT_RATE = 0.3

Rows = Sequence[Sequence[int]]


class SubwordEncoder(Encoder):
    """Encode each word as the mean of a transformer's states for its subword pieces."""

    def __init__(
        self, config: Mapping[str, Any], embedding_shape: Sequence[int], pieces: PieceTokenizer
    ) -> None:
        """`config` is that of `transformers`, with the layer count and sizes under BERT's names."""
        super().__init__()
        self.pieces = pieces
        self.output_size, self.layer_count = config["hidden_size"], config["num_hidden_layers"]
        piece_count, embedding_size = embedding_shape
        # Pieces do not show where a word starts, nor its case if the encoder is uncased. `marks` adds both.
        self.marks = nn.Embedding(2 * _WORD_SHAPE_COUNT + 1, embedding_size, padding_idx=0)
        nn.init.zeros_(self.marks.weight)
        self.max_row_pieces = min(config.get("max_position_embeddings", 512), 512) - 4
        self._unknown_id = pieces.find_special_id()
        self._start_id = pieces.find_special_id("cls", "bos")
        self._end_id = pieces.find_special_id("sep", "eos")
        mask_id = pieces.find_special_id("mask")
        self._mask_id = mask_id if mask_id < piece_count else self._unknown_id
        self._word_dropout_rate = 0.0
        self._word_piece_ids: dict[str, int] = config.get("word_piece_ids", {})
        self.get_pieces = lru_cache(200_000)(self._split_into_pieces)

    @abstractmethod
    def _run_transformer(
        self, rows: Rows, marks: torch.Tensor | None, layers: Sequence[int]
    ) -> list[torch.Tensor]:
        """Return the states [piece, size] of each of `layers` for the concatenated `rows` of piece IDs.

        `marks` [piece, size] is added to the embeddings.
        """

    def _split_into_pieces(self, form: str) -> list[int]:
        if form in self._word_piece_ids:
            return [self._word_piece_ids[form]]
        pieces = self.pieces.encode(" " + normalize_apostrophes(form[:200]))
        if len(pieces) > _MAX_PIECES_PER_WORD:
            del pieces[_MAX_PIECES_PER_WORD // 2 : -_MAX_PIECES_PER_WORD // 2]
        return pieces or [self._unknown_id]

    def split_words(self, forms: Forms) -> list[list[int]]:
        """Return the piece IDs of each form, without shortening or caching them."""
        return [self.pieces.encode(" " + form) for form in forms]

    def count_positions(self, forms: Forms) -> int:
        """Return the number of pieces, plus two for the start and end tokens."""
        return 2 + sum(len(self.get_pieces(form)) for form in forms)

    def forward(self, sentences: Sequence[Forms]) -> torch.Tensor:
        """Return contextual vectors [sentence, 1 + word, output_size]."""
        ((vectors, _),) = self._pool_layers(sentences, [self.layer_count])
        return _pad_sentences(vectors, sentences)

    def encode_with_states(
        self, sentences: Sequence[Forms], layers: Sequence[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the output, and for each word the mean and the last piece's state in each of `layers`."""
        *pooled, (vectors, _) = self._pool_layers(sentences, [*layers, self.layer_count])
        is_word = torch.tensor([index > 0 for forms in sentences for index in range(len(forms) + 1)])
        states = torch.cat(list(chain(*pooled)), dim=1)
        return _pad_sentences(vectors, sentences), states[is_word.to(states.device)]

    def _pool_layers(
        self, sentences: Sequence[Forms], layers: Sequence[int]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return the mean and the last piece's state [root or word, output_size] for each of `layers`."""
        rows: list[list[int]] = []
        shape_ids: list[list[int]] = []
        spans = []  # row, first column and width of each root and word
        for forms in sentences:
            spans.append((len(rows), 0, 1))
            for index, form in enumerate(forms):
                is_masked = self._word_dropout_rate and torch.rand(()) < self._word_dropout_rate
                pieces = [self._mask_id] if is_masked else self.get_pieces(form)
                # A long sentence takes several rows.
                if index == 0 or len(rows[-1]) + len(pieces) > self.max_row_pieces:
                    rows.append([self._start_id])
                    shape_ids.append([0])
                spans.append((len(rows) - 1, len(rows[-1]), len(pieces)))
                rows[-1] += pieces
                shape = 1 + _classify_word_shape(form)
                shape_ids[-1] += [shape] + [shape + _WORD_SHAPE_COUNT] * (len(pieces) - 1)
        mark_ids = torch.tensor([mark for row in shape_ids for mark in (*row, 0)], device=get_device())
        starts = [0, *accumulate(len(row) + 1 for row in rows)]
        state_indices = [starts[row] + column + step for row, column, count in spans for step in range(count)]
        indices, offsets = (
            torch.tensor(values, device=get_device())
            for values in (state_indices, [0, *accumulate(count for _, _, count in spans)])
        )
        return [
            (embedding_bag(indices, states.float(), offsets[:-1]), states[indices[offsets[1:] - 1]].float())
            for states in self._run_transformer(
                [[*row, self._end_id] for row in rows], self.marks(mark_ids), layers
            )
        ]

    @torch.no_grad()
    def encode_pieces(self, rows: Sequence[Sequence[int]], layers: Sequence[int]) -> list[torch.Tensor]:
        """Return for each row of piece IDs the float32 states [piece, len(layers) * output_size] of `layers`.

        Layers are counted from 1, and those above the highest are not run. A row has at most
        `max_row_pieces` IDs. The start and end tokens are added here, and their states are omitted.
        """
        with use_mixed_precision():
            states = self._run_transformer(
                [[self._start_id, *row, self._end_id] for row in rows], None, layers
            )
        return [row[1:-1] for row in torch.cat(states, dim=1).float().split([len(row) + 2 for row in rows])]

    @contextmanager
    def enable_word_dropout(self) -> Iterator[None]:
        """Replace random words by the mask token while the context is active."""
        self._word_dropout_rate = _WORD_DROPOUT_RATE
        try:
            yield
        finally:
            self._word_dropout_rate = 0.0


def _pad_sentences(vectors: torch.Tensor, sentences: Sequence[Forms]) -> torch.Tensor:
    return pad_sequence(list(vectors.split([len(forms) + 1 for forms in sentences])), batch_first=True)


def _classify_word_shape(form: str) -> int:
    """Return 0 for lowercase, 1 for uppercase, 2 for capitalized, 3 for a leading digit, or else 4."""
    if form.islower():
        return 0
    if form.isupper() and len(form) > 1:
        return 1
    if form[0].isupper():
        return 2
    return 3 if form[0].isdigit() else 4

"""The interface of encoders, which map sentences to contextual vectors [sentence, 1 + word, output_size].

Position 0 is the root. Each parser has its own encoder, which is stored in full in the parser's
directory.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import nn

Forms = Sequence[str]


class Encoder(nn.Module, ABC):
    """Base class of the word encoders."""

    output_size: int
    layer_count = 0  # pretrained layers only
    learning_rate = 1.5e-3  # for all parameters that are not pretrained, including the parser's

    @abstractmethod
    def count_positions(self, forms: Forms) -> int:
        """Return the sentence's length in encoder positions, the unit of batch sizes."""

    def save_config(self, directory: Path) -> None:
        """Write everything that `from_config` needs to `directory`. Weights are saved separately."""
        raise TypeError(f"{type(self).__name__} is for inference only, and cannot be saved.")

    def encode_with_states(
        self, sentences: Sequence[Forms], layers: Sequence[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the output for `sentences`, and from the same pass the states [word, size] for a tagger.

        An encoder with pretrained layers takes the states from `layers`, and any other from its output.
        """
        vectors = self(sentences)
        rows = [row[1 : len(forms) + 1] for row, forms in zip(vectors, sentences, strict=True)]
        return vectors, torch.cat(rows)

    def split_words(self, forms: Forms) -> list[list[int]]:
        """Return the subword piece IDs of each form, which are empty without a pretrained tokenizer."""
        return [[] for _ in forms]

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the trainable parameters that start from pretrained values."""
        return []

    def measure_unknown_fraction(self, sentences: Sequence[Forms]) -> float:
        """Return the fraction of words with letters that a pretrained tokenizer has no piece for."""
        return 0.0

    def disable_dropout(self) -> None:
        """Disable dropout in the pretrained layers."""

    def enable_word_dropout(self) -> AbstractContextManager[None]:
        """Return a context in which input words are masked at random.

        The noise gives a parser a training signal from its own predictions.
        """
        return nullcontext()

    def optimize_for_inference(self) -> None:
        """Convert the encoder to a faster form, which cannot be trained further."""

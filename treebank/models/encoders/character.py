"""An encoder without pretrained weights: LSTMs over characters and words (Dozat et al. 2017)."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from supar.modules import IndependentDropout, SharedDropout
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from treebank.models.encoders.base import Encoder, Forms
from treebank.models.encoders.fused_lstm import FusedLSTM
from treebank.models.encoders.word_vectors import WORD_VECTOR_SIZE, train_word_vectors
from treebank.models.text.normalization import normalize_apostrophes
from treebank.models.vocabulary import UNKNOWN_ID, assign_ids, pad_rows, sort_by_frequency

CHARACTER_CONFIG_FILE = "characters.json"

_ROOT_ID = 2
_FIRST_SYMBOL_ID = 3  # IDs below this are padding, unknown and root
_MAX_ENCODED_CHARACTERS = 20  # a longer word keeps its first and last characters
_WORD_VECTOR_NORM = 5.0


class CharacterEncoder(Encoder):
    """Encode a word from its characters, a trained embedding and a frozen vector from raw text."""

    output_size = 400
    learning_rate = 4e-3

    def __init__(self, words: list[str], characters: list[str], vector_words: list[str]) -> None:
        super().__init__()
        self._config = {"words": words, "characters": characters, "counted": vector_words}  # stored keys
        self._word_ids = assign_ids(words, _FIRST_SYMBOL_ID)
        self._character_ids = assign_ids(characters, _FIRST_SYMBOL_ID)
        self._vector_ids = assign_ids(vector_words, _FIRST_SYMBOL_ID)
        self.word_table = nn.Embedding.from_pretrained(
            torch.zeros(len(words) + _FIRST_SYMBOL_ID, WORD_VECTOR_SIZE), freeze=False
        )
        self.counted_table = nn.Embedding.from_pretrained(
            torch.zeros(len(vector_words) + _FIRST_SYMBOL_ID, WORD_VECTOR_SIZE)
        )
        self.character_table = nn.Embedding(len(characters) + _FIRST_SYMBOL_ID, 50)
        self.spelling, self.spelt = FusedLSTM(50, 100), nn.Linear(200, WORD_VECTOR_SIZE)
        self.input_dropout, self.dropout = IndependentDropout(0.25), SharedDropout(0.25)
        self.context = nn.ModuleList(
            FusedLSTM(size, self.output_size // 2) for size in (2 * WORD_VECTOR_SIZE, self.output_size)
        )

    @classmethod
    def from_sentences(cls, sentences: Sequence[Forms], raw_sentences: Sequence[Forms]) -> "CharacterEncoder":
        """Create an encoder with the vocabulary of `sentences`.

        The frozen word vectors are computed from `sentences` and `raw_sentences`.
        """
        forms = [normalize_apostrophes(form) for form in chain(*sentences)]
        vectors = train_word_vectors([*sentences, *raw_sentences])
        encoder = cls(
            sort_by_frequency(map(str.lower, forms), 2), sort_by_frequency(chain(*forms), 2), vectors.words
        )
        encoder.counted_table.weight[_FIRST_SYMBOL_ID:] = _WORD_VECTOR_NORM * torch.from_numpy(vectors.table)
        return encoder

    @classmethod
    def from_config(cls, directory: Path) -> "CharacterEncoder":
        """Create an encoder from the vocabularies in `directory`, without loading weights."""
        config = json.loads((directory / CHARACTER_CONFIG_FILE).read_text("utf-8"))
        return cls(config["words"], config["characters"], config["counted"])

    def count_positions(self, forms: Forms) -> int:
        """Return the number of words, plus one for the root."""
        return len(forms) + 1

    def forward(self, sentences: Sequence[Forms]) -> torch.Tensor:
        """Return contextual vectors [sentence, 1 + word, output_size]."""
        sentences = [list(map(normalize_apostrophes, forms)) for forms in sentences]
        form_ids = assign_ids(sort_by_frequency(chain(*sentences)), start=1)
        character_vectors = self._encode_characters(list(form_ids))[
            pad_rows([0, *map(form_ids.__getitem__, forms)] for forms in sentences)
        ]
        word_ids, vector_ids = (
            pad_rows(
                [_ROOT_ID, *(ids.get(form.lower(), UNKNOWN_ID) for form in forms)] for forms in sentences
            )
            for ids in (self._word_ids, self._vector_ids)
        )
        word_vectors = self.word_table(word_ids) + self.counted_table(vector_ids)
        states = torch.cat(self.input_dropout(word_vectors, character_vectors.float()), dim=-1)
        for layer in self.context:
            states = _run_lstm(layer, states, [len(forms) + 1 for forms in sentences])
            states = self.dropout(states) if layer is not self.context[-1] else states
        return states.float()

    def _encode_characters(self, forms: Forms) -> torch.Tensor:
        """Return vectors [1 + form, WORD_VECTOR_SIZE], with the root at index 0."""
        half = _MAX_ENCODED_CHARACTERS // 2
        shortened = (form[:half] + form[half:][-half:] for form in forms)
        rows = [
            [_ROOT_ID],
            *([self._character_ids.get(character, UNKNOWN_ID) for character in form] for form in shortened),
        ]
        lengths = list(map(len, rows))
        forward, backward = _run_lstm(self.spelling, self.character_table(pad_rows(rows)), lengths).chunk(
            2, dim=-1
        )
        final_states = forward[range(len(rows)), [length - 1 for length in lengths]], backward[:, 0]
        return self.spelt(torch.cat(final_states, dim=-1))

    def save_config(self, directory: Path) -> None:
        """Write the vocabularies to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / CHARACTER_CONFIG_FILE).write_text(json.dumps(self._config), "utf-8")


def _run_lstm(lstm: nn.Module, inputs: torch.Tensor, lengths: list[int]) -> torch.Tensor:
    states, _ = lstm(pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(states, batch_first=True)[0]

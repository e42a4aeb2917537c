"""Continue a pretrained encoder's masked language modeling on the raw text of a language that it lacks.

The result is stored as its difference from the original encoder. It can therefore be added to both parsers'
encoders, also after they were pretrained on other treebanks (Ansell et al. 2022, composable fine-tuning).
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from more_itertools import sliced
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import cross_entropy, linear

from treebank.models.device import get_device
from treebank.models.encoders.base import Forms
from treebank.models.encoders.coverage import compute_output_states
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.encoders.transformer_loading import load_masked_language_model
from treebank.models.network import Network
from treebank.models.presets import TrainingConfig
from treebank.models.training.loop import run_training_loop
from treebank.models.training.schedule import Schedule, TrainingBatch, build_adaptation_schedule
from treebank.models.vocabulary import pad_rows
from treebank.utils.progress import ProgressCallback

_WEIGHTS_FILE = "difference.safetensors"
_PIECES_FILE = "pieces.json"
_EMBEDDINGS_KEY = "piece_embeddings"
_LAYER_INDEX_PATTERN = re.compile(r"\.(\d+)\.")
_MIN_WORD_COUNT = 4  # occurrences in the text that the budget covers, for a word to get a piece
_MAX_NEW_PIECES = 5000
_MAX_SENTENCE_WORDS = 40
_PREDICTED_FRACTION = 0.25
_VISIBLE_FRACTION = 0.1  # of the predicted pieces, which are not replaced by the mask token


class _MaskedLanguageModel(Network):
    """Predicts masked pieces among those of one text. Their embeddings are trained with the encoder."""

    def __init__(self, encoder: PretrainedEncoder, model: Any, piece_ids: list[int]) -> None:
        super().__init__(encoder, {})
        self.model = model
        tokenizer, table = encoder.tokenizer, model.get_input_embeddings().weight
        self.embeddings = nn.Parameter(table[piece_ids].float())
        special_ids = [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id]
        self.special_embeddings = nn.Buffer(table[special_ids].float())
        bias = torch.zeros(len(table))
        if (output_bias := model.get_output_embeddings().bias) is not None:
            bias[: len(output_bias)] = output_bias
        self.bias = nn.Parameter(bias[piece_ids])
        model.get_output_embeddings().half()  # like the input embeddings that it shares

    def compute_loss(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the mean loss at random positions of `rows`, which index the trained embeddings."""
        start, end, mask = range(len(self.embeddings), len(self.embeddings) + 3)
        targets = pad_rows(([start, *row, end] for row in rows), end)
        noise = torch.rand(targets.shape, device=targets.device).masked_fill(targets >= start, 2)
        is_predicted = noise <= noise.min().clamp(min=_PREDICTED_FRACTION)
        inputs = targets.masked_fill(is_predicted & (noise > _VISIBLE_FRACTION * _PREDICTED_FRACTION), mask)
        states = compute_output_states(
            self.model,
            inputs_embeds=torch.cat([self.embeddings, self.special_embeddings])[inputs],
            attention_mask=pad_rows([1] * (len(row) + 2) for row in rows),
        )
        logits = linear(states[is_predicted], self.embeddings, self.bias)
        return cross_entropy(logits.float(), targets[is_predicted])


def train_adaptation(
    sentences: Sequence[Forms], config: TrainingConfig, directory: Path, on_progress: ProgressCallback
) -> None:
    """Adapt `config.encoder` to `sentences` and save it in `directory`."""
    loaded = load_masked_language_model(config.encoder)
    assert loaded, "coverage is measured only for a masked language model"
    model, tokenizer = loaded
    torch.manual_seed(config.seed)
    encoder = PretrainedEncoder(model.base_model, tokenizer)
    sentences = [part for forms in sentences for part in sliced(forms, _MAX_SENTENCE_WORDS)]
    words = _select_words(encoder, sentences, build_adaptation_schedule(encoder, sentences, config))
    encoder.add_word_pieces(words)
    schedule = build_adaptation_schedule(encoder, sentences, config)
    rows = {
        index: list(chain(*map(encoder.get_pieces, sentences[index])))[: encoder.max_row_pieces]
        for index in _list_indices(schedule)
    }
    piece_ids = sorted(set(chain(*rows.values())))
    piece_indices = {piece: index for index, piece in enumerate(piece_ids)}
    trained = _freeze_upper_layers(model)
    original = {key: value.detach().clone() for key, value in trained.items()}
    network = _MaskedLanguageModel(encoder, model, piece_ids).to(get_device()).train()

    def compute_loss(batch: TrainingBatch) -> torch.Tensor:
        return network.compute_loss(
            [[piece_indices[piece] for piece in rows[index]] for index in batch.indices]
        )

    checkpoint = directory / "checkpoint.pt"
    run_training_loop(network, schedule, compute_loss, config.seed, on_progress, checkpoint)
    weights = {key: value.detach().cpu() - original[key] for key, value in trained.items()}
    weights[_EMBEDDINGS_KEY] = network.embeddings.detach().cpu()
    save_file({key: value.half() for key, value in weights.items()}, directory / _WEIGHTS_FILE)
    (directory / _PIECES_FILE).write_text(json.dumps([words, piece_ids]), "utf-8")
    checkpoint.unlink(missing_ok=True)


def _list_indices(schedule: Schedule) -> list[int]:
    return sorted({index for batch in schedule.batches for index in batch.indices})


def _select_words(encoder: PretrainedEncoder, sentences: Sequence[Forms], schedule: Schedule) -> list[str]:
    """Return the forms of several pieces that `schedule` has often enough to learn a piece of their own."""
    counts = Counter(form for index in _list_indices(schedule) for form in sentences[index])
    frequent = (form for form, count in counts.most_common() if count >= _MIN_WORD_COUNT)
    return [form for form in frequent if len(encoder.get_pieces(form)) > 1][:_MAX_NEW_PIECES]


def _freeze_upper_layers(model: Any) -> dict[str, nn.Parameter]:
    """Freeze the head and the layers that a parser may drop. Return the other trainable parameters."""
    layer_count = model.config.num_hidden_layers
    trained = {
        key: parameter
        for key, parameter in model.base_model.named_parameters()
        if (match := _LAYER_INDEX_PATTERN.search(key)) and int(match[1]) < layer_count * 2 / 3
    }
    model.requires_grad_(False)
    for parameter in trained.values():
        parameter.requires_grad_(True)
    return trained


@torch.no_grad()
def apply_adaptation(encoder: PretrainedEncoder, directory: Path) -> None:
    """Add the adaptation in `directory` to `encoder`, which descends from the encoder that was adapted."""
    words, piece_ids = json.loads((directory / _PIECES_FILE).read_text("utf-8"))
    weights = load_file(directory / _WEIGHTS_FILE)
    encoder.add_word_pieces(words)
    encoder.model.get_input_embeddings().weight[piece_ids] = weights[_EMBEDDINGS_KEY]
    for key, parameter in encoder.model.named_parameters():
        if key in weights:
            parameter += weights[key]

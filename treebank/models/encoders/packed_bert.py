"""Inference for BERT-style encoders on a CPU, without padding: rows are concatenated.

No computation is spent on padding, and a row's result does not depend on its batch. That matters with
reduced precision, where rounding can amplify a difference in the last bit enough to change a tree.
This module does not import `transformers`, which takes longer to import than a model takes to load.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import torch
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from treebank.models.device import get_device, has_fast_bfloat16, has_fast_int8
from treebank.models.encoders.int8_linear import Int8Linear
from treebank.models.encoders.piece_tokenizer import PieceTokenizer
from treebank.models.encoders.subword import Rows, SubwordEncoder
from treebank.models.weights import StoredWeights

Transform = Callable[[torch.Tensor], torch.Tensor]

_ROBERTA_MODEL_TYPES = ("camembert", "roberta", "xlm-roberta")  # their positions start after the padding ID
_FREQUENT_PIECE_COUNT = 5000
_CALIBRATION_ROWS = 8
_CALIBRATION_ROW_PIECES = 15


def is_packable(config: Mapping[str, Any]) -> bool:
    """Return whether `PackedBertEncoder` implements the model of the transformers `config` on this device."""
    return (
        get_device().type == "cpu"
        and config["model_type"] in ("bert", *_ROBERTA_MODEL_TYPES)
        and config["hidden_act"] == "gelu"
        and not config.get("is_decoder")
    )


class _Projection:
    """A linear layer in the fastest number format. Its first inputs calibrate the int8 format."""

    def __init__(self, weights: StoredWeights, names: Sequence[str], shape: tuple[int, int]) -> None:
        """Concatenate the outputs of the layers `names`, each of which has a weight of `shape`."""
        self._weight = torch.cat([weights.get(f"{name}.weight", shape) for name in names])
        self._bias = torch.cat([weights.get(f"{name}.bias", shape[:1]) for name in names])
        self._transform: Transform | None = None

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._transform is None:
            self._transform = _build_linear(self._weight, self._bias, inputs)
            del self._weight, self._bias
        return self._transform(inputs)


def _build_linear(weight: torch.Tensor, bias: torch.Tensor, sample: torch.Tensor) -> Transform:
    if has_fast_int8() and not has_fast_bfloat16():
        return Int8Linear(weight, bias, sample)
    dtype = torch.bfloat16 if has_fast_bfloat16() else torch.float32
    weight, bias = weight.to(dtype), bias.to(dtype)
    return lambda inputs: linear(inputs.to(dtype), weight, bias)


def _build_norm(weights: StoredWeights, name: str, config: Mapping[str, Any]) -> Transform:
    shape = (config["hidden_size"],)
    weight, bias = (weights.get(f"{name}.LayerNorm.{key}", shape).float() for key in ("weight", "bias"))
    return lambda states: layer_norm(states, shape, weight, bias, config["layer_norm_eps"])


class _Layer:
    """One transformer layer. Its sums and norms use float32, since rounding them changes close decisions."""

    def __init__(self, weights: StoredWeights, name: str, config: Mapping[str, Any]) -> None:
        size, inner_size = config["hidden_size"], config["intermediate_size"]
        self._head_count = config["num_attention_heads"]
        self._attention_inputs = _Projection(
            weights, [f"{name}.attention.self.{part}" for part in ("query", "key", "value")], (size, size)
        )
        self._attention_output = _Projection(weights, [f"{name}.attention.output.dense"], (size, size))
        self._attention_norm = _build_norm(weights, f"{name}.attention.output", config)
        self._intermediate = _Projection(weights, [f"{name}.intermediate.dense"], (inner_size, size))
        self._output = _Projection(weights, [f"{name}.output.dense"], (size, inner_size))
        self._output_norm = _build_norm(weights, f"{name}.output", config)

    def __call__(self, states: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        attended = self._attend(self._attention_inputs(states), lengths)
        states = self._attention_norm(states + self._attention_output(attended))
        return self._output_norm(states + self._output(gelu(self._intermediate(states))))

    def _attend(self, inputs: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        """Apply attention within each row. `inputs` has the query, key and value of each position."""
        runs = [(len(list(group)), length) for length, group in groupby(lengths)]
        outputs = []
        for run, part in zip(runs, inputs.split([count * length for count, length in runs]), strict=True):
            query, key, value = part.view(*run, 3, self._head_count, -1).permute(2, 0, 3, 1, 4)
            outputs.append(scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).flatten(1)


class PackedBertEncoder(SubwordEncoder):
    """A stored BERT, RoBERTa, XLM-R or CamemBERT encoder."""

    @torch.no_grad()
    def __init__(self, config: Mapping[str, Any], weights: StoredWeights, pieces: PieceTokenizer) -> None:
        """Convert `weights`, which have the names that `transformers` gives them."""
        size = config["hidden_size"]
        super().__init__(config, (config["vocab_size"], size), pieces)
        self._embed = weights.get_table("embeddings.word_embeddings.weight", (config["vocab_size"], size))
        first_position = config["pad_token_id"] + 1 if config["model_type"] in _ROBERTA_MODEL_TYPES else 0
        positions, types = (
            weights.get(f"embeddings.{name}_embeddings.weight", (config[count_key], size)).float()
            for name, count_key in (
                ("position", "max_position_embeddings"),
                ("token_type", "type_vocab_size"),
            )
        )
        self._positions = positions[first_position:] + types[0]
        self._norm = _build_norm(weights, "embeddings", config)
        self._layers = [
            _Layer(weights, f"encoder.layer.{index}", config) for index in range(config["num_hidden_layers"])
        ]
        # Vocabularies start with their frequent pieces. The outlier channels hardly depend on the text.
        frequent_ids = range(min(config["vocab_size"], _FREQUENT_PIECE_COUNT))
        rng = random.Random(0)
        sample = [rng.choices(frequent_ids, k=_CALIBRATION_ROW_PIECES) for _ in range(_CALIBRATION_ROWS)]
        self._run_transformer(
            [[self._start_id, *row, self._end_id] for row in sample], None, [self.layer_count]
        )

    def _run_transformer(
        self, rows: Rows, marks: torch.Tensor | None, layers: Sequence[int]
    ) -> list[torch.Tensor]:
        lengths = list(map(len, rows))
        inputs = self._embed(torch.tensor(list(chain(*rows))))
        inputs += torch.cat([self._positions[:length] for length in lengths])
        states = [self._norm(inputs if marks is None else inputs + marks)]
        for layer in self._layers[: max(layers)]:
            states.append(layer(states[-1], lengths))
        return [states[layer] for layer in layers]

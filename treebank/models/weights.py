"""Write a network's weights, and read them with their names and shapes checked."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from treebank.errors import TreebankError
from treebank.models.encoders.weight_cache import load_shared

_WEIGHTS_FILE = "weights.safetensors"
_FROZEN_WEIGHTS_FILE = "frozen.safetensors"
_SCALES_SUFFIX = ".row_scales"
_MIN_QUANTIZED_ROWS = 20_000  # which only an embedding table has
_MAX_QUANTIZED_VALUE = 127
_MIN_ROW_SCALE = 2.0**-24  # the smallest float16
_QUANTIZATION_ROWS = 4096  # at a time, to limit memory


class _TensorDict(dict[str, torch.Tensor]):
    """A dict that supports weak references, which a plain dict does not."""


def save_weights(network: nn.Module, directory: Path) -> None:
    """Write the parameters of `network` as float16, and a large frozen embedding table as int8."""
    # Frozen weights are the same in every generation. A separate file lets storage deduplicate them.
    for name, is_trainable in ((_WEIGHTS_FILE, True), (_FROZEN_WEIGHTS_FILE, False)):
        weights = {
            key: value.detach().half().cpu().contiguous()
            for key, value in network.named_parameters()
            if value.requires_grad == is_trainable
        }
        for key, value in list(weights.items()):
            if not is_trainable and value.dim() == 2 and len(value) >= _MIN_QUANTIZED_ROWS:
                parts = zip(*map(_quantize_rows, value.split(_QUANTIZATION_ROWS)), strict=True)
                weights[key], weights[key + _SCALES_SUFFIX] = map(torch.cat, parts)
        save_file(weights, directory / name)


def _quantize_rows(table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return int8 rows and their scales.

    The scales are powers of two, so that a table which is loaded and saved again stays the same.
    """
    rows = table.float()
    min_scales = (rows.abs().amax(dim=1, keepdim=True) / _MAX_QUANTIZED_VALUE).clamp(min=_MIN_ROW_SCALE)
    scales = min_scales.log2().ceil().exp2()
    return rows.div_(scales).round_().to(torch.int8), scales.half()


@dataclass(frozen=True)
class StoredWeights:
    """The weights that `save_weights` wrote. Networks with equal frozen weights share them in memory."""

    directory: Path
    trainable: Mapping[str, torch.Tensor]
    frozen: Mapping[str, torch.Tensor]
    prefix: str = ""  # of every key that is requested

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the weights in `directory`."""
        path = directory / _FROZEN_WEIGHTS_FILE
        frozen = load_shared([path], lambda: _TensorDict(load_file(path, backend="pread")))
        return cls(directory, load_file(directory / _WEIGHTS_FILE), frozen)

    def select(self, prefix: str) -> Self:
        """Return the weights of the submodule whose keys start with `prefix`."""
        return replace(self, prefix=self.prefix + prefix)

    def get(self, key: str, shape: Sequence[int], missing_counts: Collection[int] = ()) -> torch.Tensor:
        """Return a float16 weight. Each dimension is as in `shape`, or short by one of `missing_counts`."""
        stored, scales = self._find(key, shape, missing_counts)
        return stored if scales is None else stored.half().mul_(scales)

    def get_table(self, key: str, shape: Sequence[int]) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return a function from row indices to the float32 rows of a weight, which stays as it is stored."""
        stored, scales = self._find(key, shape)
        if scales is None:
            return lambda indices: stored[indices].float()
        return lambda indices: stored[indices].float() * scales[indices]

    def _find(
        self, key: str, shape: Sequence[int], missing_counts: Collection[int] = ()
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        key = self.prefix + key
        stored, scales = self.frozen.get(key, self.trainable.get(key)), self.frozen.get(key + _SCALES_SUFFIX)
        if stored is None or (stored.dtype == torch.int8 and scales is None):
            problem = "is missing"
        elif stored.dim() != len(shape) or any(
            expected_size - size not in (0, *missing_counts)
            for size, expected_size in zip(stored.shape, shape, strict=True)
        ):
            problem = f"has shape {tuple(stored.shape)}, expected {tuple(shape)}"
        else:
            return stored, scales
        raise TreebankError(
            f"The stored model in {self.directory} is damaged or incompatible: the weight {key} {problem}.\n"
            "Train the parsers again with `treebank train --from-scratch --force`, "
            "or a fragmenter with `treebank fragments train`."
        )

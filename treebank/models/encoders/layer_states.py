"""Read the outputs of a transformer's intermediate layers, without running the layers above them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

# The layer stack of each model type whose layers output states [row, position, size].
_STACK_NAMES = {
    **dict.fromkeys(
        ("bert", "camembert", "deberta", "deberta-v2", "electra", "mpnet", "roberta", "xlm-roberta"),
        "encoder.layer",
    ),
    "distilbert": "transformer.layer",
    "modernbert": "layers",
}


class _StopForwardError(Exception):
    """Ends a forward pass after the highest requested layer."""


def read_layer_states(model: Any, run_model: Callable[..., Any], layers: Sequence[int]) -> list[torch.Tensor]:
    """Call `run_model`, a forward pass of `model`, and return the output of each of `layers`.

    Layers are counted from 1. A model of a type that is not in `_STACK_NAMES` runs all its layers.
    """
    layer_count = model.config.num_hidden_layers
    if not layers or not all(1 <= layer <= layer_count for layer in layers):
        raise ValueError(f"Invalid layers={list(layers)}: expected at least one, each in 1..{layer_count}.")
    states: dict[int, torch.Tensor] = {}

    def store_output(layer: int, module: Any, inputs: Any, output: Any) -> None:
        states[layer] = output[0] if isinstance(output, tuple) else output
        if layer == max(layers):
            raise _StopForwardError

    intermediate_layers = set(layers) - {layer_count}  # a final norm may follow the last layer
    if intermediate_layers and model.config.model_type not in _STACK_NAMES:
        hidden_states = run_model(output_hidden_states=True).hidden_states
        return [hidden_states[layer] for layer in layers]
    with ExitStack() as hooks, suppress(_StopForwardError):
        for layer in intermediate_layers:
            module = model.get_submodule(f"{_STACK_NAMES[model.config.model_type]}.{layer - 1}")
            hooks.enter_context(module.register_forward_hook(partial(store_output, layer)))
        states[layer_count] = run_model().last_hidden_state
    return [states[layer] for layer in layers]

"""An LSTM that is several times faster on a CPU, where torch's fused kernel takes only unpacked tensors."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence


class FusedLSTM(nn.LSTM):
    """One bidirectional LSTM layer. On a CPU the final states are not computed, and are returned as
    zeros.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, bidirectional=True)

    @classmethod
    def from_lstm(cls, lstm: nn.LSTM) -> "FusedLSTM":
        """Return a fused LSTM with the weights and device of `lstm`."""
        fused = cls(lstm.input_size, lstm.hidden_size)
        fused.load_state_dict(lstm.state_dict())
        return fused.to(next(lstm.parameters()).device)

    def forward(self, input: Any, hx: Any = None) -> Any:
        """Run the layer over the `PackedSequence` `input`, from the optional initial state `hx`."""
        if not input.data.is_cpu:
            return super().forward(input, hx)
        present = torch.arange(input.batch_sizes[0]) < input.batch_sizes[:, None]  # [step, sequence]
        steps, sequences = present.nonzero(as_tuple=True)
        zeros = input.data.new_zeros(2, present.shape[1], self.hidden_size)
        hx = self.permute_hidden(hx, input.sorted_indices) if hx else (zeros, zeros)
        outputs = []
        # Each direction reads its sequences from step 0, so padding comes last and affects no output.
        for direction, step_indices in enumerate((steps, present.sum(dim=0)[sequences] - 1 - steps)):
            padded_input = input.data.new_zeros(*present.shape, self.input_size)
            padded_input[step_indices, sequences] = input.data
            initial_state = [state[direction, None] for state in hx]
            weights: Any = self.all_weights[direction]
            states, _, _ = torch.lstm(
                padded_input, initial_state, weights, True, 1, 0.0, self.training, False, False
            )
            outputs.append(states[step_indices, sequences])
        return PackedSequence(torch.cat(outputs, dim=-1), *input[1:]), (zeros, zeros)

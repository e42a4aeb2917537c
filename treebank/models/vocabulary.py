"""Build vocabularies, and padded tensors of their IDs."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from treebank.models.device import get_device

PADDING_ID = 0
UNKNOWN_ID = 1


def sort_by_frequency(symbols: Iterable[str], min_count: int = 1) -> list[str]:
    """Return the distinct symbols that occur at least `min_count` times, most frequent first."""
    return [symbol for symbol, count in Counter(symbols).most_common() if count >= min_count]


def assign_ids(symbols: Sequence[str], start: int = 0) -> dict[str, int]:
    """Map `symbols` to consecutive IDs from `start`."""
    return {symbol: symbol_id for symbol_id, symbol in enumerate(symbols, start)}


def pad_rows(rows: Iterable[Sequence[int]], padding_value: int = PADDING_ID) -> torch.Tensor:
    """Return `rows` as a tensor [row, longest row] on the models' device."""
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=padding_value).to(get_device())

"""The base class of networks on top of an encoder: saving, loading and batching."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import nn

from treebank.models.device import get_device, get_inference_batch_positions, use_mixed_precision
from treebank.models.encoders.base import Encoder, Forms
from treebank.models.encoders.character import CHARACTER_CONFIG_FILE, CharacterEncoder
from treebank.models.encoders.packed_bert import PackedBertEncoder, is_packable
from treebank.models.encoders.piece_tokenizer import PieceTokenizer
from treebank.models.weights import StoredWeights, save_weights
from treebank.utils.system import trim_heap

Labels = dict[str, list[str]]

_LABELS_FILE = "labels.json"
_ENCODER_DIRECTORY = "encoder"


class StateReader(NamedTuple):
    """A consumer of the word states that an encoder computes on the way to its output."""

    layers: Sequence[int]
    read_batch: Callable[[list[int], torch.Tensor], None]  # sentence indices, and their states [word, size]


class Network(nn.Module):
    """An encoder with task-specific layers. Methods that take a batch expect its longest sentence first."""

    _frozen: Mapping[str, torch.Tensor]

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__()
        self.encoder, self.labels = encoder, labels

    def encode_batches(
        self, sentences: Sequence[Forms], state_reader: StateReader | None = None
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Encode `sentences` in batches of similar length.

        Yield each batch's indices into `sentences` and its vectors [sentence, 1 + word, output_size].
        """
        position_counts = list(map(self.encoder.count_positions, sentences))
        order = sorted(range(len(sentences)), key=position_counts.__getitem__)
        for indices in make_batches(
            list(map(len, sentences)), position_counts, order, get_inference_batch_positions()
        ):
            batch = [sentences[index] for index in indices]
            if state_reader:
                with use_mixed_precision():
                    vectors, states = self.encoder.encode_with_states(batch, state_reader.layers)
                state_reader.read_batch(indices, states)
            else:
                with use_mixed_precision():
                    vectors = self.encoder(batch)
            yield indices, vectors

    def save(self, directory: Path) -> None:
        """Write the encoder's config, the labels and the weights, as float16, to `directory`."""
        self.encoder.save_config(directory / _ENCODER_DIRECTORY)
        (directory / _LABELS_FILE).write_text(json.dumps(self.labels), "utf-8")
        save_weights(self, directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the network in `directory` for inference only."""
        weights = StoredWeights.load(directory)
        encoder = _load_packed_encoder(weights) or _create_encoder(directory, for_training=False)
        network = cls(encoder, _read_labels(directory)).eval()
        network._copy_weights(weights)
        network.encoder.optimize_for_inference()
        network._frozen = weights.frozen  # keeps them available to other networks
        del weights
        trim_heap()
        return network.to(get_device())

    @classmethod
    def restore(
        cls, directory: Path, training_labels: Labels | None = None, new_modules: Collection[str] = ()
    ) -> Self:
        """Load the stored weights, and append the labels of `training_labels` to the stored ones.

        Only the rows of new labels and the top-level modules in `new_modules` keep their initial values.
        Any other weight that is missing or has the wrong shape raises `TreebankError`.
        """
        stored = _read_labels(directory)
        labels = {
            key: list(dict.fromkeys([*old, *(training_labels or {}).get(key, ())]))
            for key, old in stored.items()
        }
        network = cls(_create_encoder(directory, for_training=bool(training_labels)), labels)
        new_label_counts = {len(labels[key]) - len(stored[key]) for key in stored}
        network._copy_weights(StoredWeights.load(directory), new_label_counts, new_modules)
        return network

    @torch.no_grad()
    def _copy_weights(
        self,
        weights: StoredWeights,
        new_label_counts: Collection[int] = (),
        new_modules: Collection[str] = (),
    ) -> None:
        for key, parameter in self.named_parameters():
            if key.partition(".")[0] in new_modules:
                continue
            if key in weights.frozen:
                parameter.data = weights.get(key, parameter.shape).to(parameter.dtype)
            else:
                stored = weights.get(key, parameter.shape, new_label_counts)
                parameter[tuple(map(slice, stored.shape))] = stored


def _read_labels(directory: Path) -> Labels:
    return json.loads((directory / _LABELS_FILE).read_text("utf-8"))


def _load_packed_encoder(weights: StoredWeights) -> PackedBertEncoder | None:
    """Return the encoder of `weights` in its fastest form, if it has one."""
    directory = weights.directory / _ENCODER_DIRECTORY
    if (directory / CHARACTER_CONFIG_FILE).exists():
        return None
    config = json.loads((directory / "config.json").read_text("utf-8"))
    if not is_packable(config):
        return None
    return PackedBertEncoder(config, weights.select("encoder.model."), PieceTokenizer.load(directory))


def _create_encoder(directory: Path, for_training: bool) -> Encoder:
    """Return the encoder of the network in `directory`, without its weights."""
    if (directory / _ENCODER_DIRECTORY / CHARACTER_CONFIG_FILE).exists():
        return CharacterEncoder.from_config(directory / _ENCODER_DIRECTORY)
    from treebank.models.encoders.transformer import PretrainedEncoder  # slow to import

    return PretrainedEncoder.from_config(directory / _ENCODER_DIRECTORY, for_training)


def make_batches(
    word_counts: Sequence[int], position_counts: Sequence[int], order: Sequence[int], max_positions: int
) -> Iterator[list[int]]:
    """Split the indices in `order` into batches of at most `max_positions`, including padding.

    Each batch is sorted by descending word count. A sentence over the limit forms a batch by itself.
    """
    batch: list[int] = []
    padded_length = 0
    for index in order:
        if batch and max(padded_length, position_counts[index]) * (len(batch) + 1) > max_positions:
            yield sorted(batch, key=lambda member: -word_counts[member])
            batch, padded_length = [], 0
        batch.append(index)
        padded_length = max(padded_length, position_counts[index])
    if batch:
        yield sorted(batch, key=lambda member: -word_counts[member])

"""The tagger's network: one hidden layer over an encoder's word states and hashed word features."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import dropout, gelu

from treebank.models.tagging.word_features import BUCKET_COUNT, FEATURE_COUNT, PADDING_BUCKET
from treebank.models.vocabulary import assign_ids

HIDDEN_SIZE = 384
_EMBEDDING_SIZE = 32
_DROPOUT_RATE = 0.2


class TaggerHead(nn.Module):
    """Score the labels of a `TagSet`, with one softmax for each of its groups."""

    state_mean: torch.Tensor
    state_scale: torch.Tensor

    def __init__(self, state_size: int, group_sizes: Sequence[int]) -> None:
        super().__init__()
        self._group_sizes = list(group_sizes)
        self.register_buffer("state_mean", torch.zeros(state_size))
        self.register_buffer("state_scale", torch.ones(state_size))
        self.embeddings = nn.Embedding.from_pretrained(
            torch.zeros(BUCKET_COUNT, _EMBEDDING_SIZE), freeze=False, padding_idx=PADDING_BUCKET, sparse=True
        )
        self.state_layer = nn.Linear(state_size, HIDDEN_SIZE)
        self.feature_layer = nn.Linear(FEATURE_COUNT * _EMBEDDING_SIZE, HIDDEN_SIZE)
        self.output_layer = nn.Linear(HIDDEN_SIZE, sum(group_sizes))

    def forward(self, states: torch.Tensor, feature_ids: torch.Tensor) -> list[torch.Tensor]:
        """Map `states` [word, size] and `feature_ids` [word, feature] to each group's log-probabilities."""
        # Dropout masks whole features and, for speed, the same channels of every word.
        states = (states - self.state_mean) * dropout(1 / self.state_scale, _DROPOUT_RATE, self.training)
        feature_mask = dropout(torch.ones_like(feature_ids, dtype=torch.float), _DROPOUT_RATE, self.training)
        features = (self.embeddings(feature_ids) * feature_mask[..., None]).flatten(1)
        hidden = gelu(self.state_layer(states) + self.feature_layer(features))
        logits = self.output_layer(dropout(hidden, _DROPOUT_RATE, self.training))
        return [group.log_softmax(dim=1) for group in logits.split(self._group_sizes, dim=1)]

    def copy_weights(self, source: "TaggerHead", source_labels: Sequence[str], labels: Sequence[str]) -> None:
        """Copy the weights of `source`. Those of `labels` that it lacks keep their initial values."""
        weights, label_ids = source.state_dict(), assign_ids(labels)
        source_rows = [row for row, label in enumerate(source_labels) if label in label_ids]
        rows = [label_ids[source_labels[row]] for row in source_rows]
        for key, values in self.output_layer.state_dict(prefix="output_layer.").items():
            values[rows] = weights[key][source_rows]
            weights[key] = values
        self.load_state_dict(weights)

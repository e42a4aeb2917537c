"""The base class of the two neural parsers: arc scoring over an encoder, and decoding."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from treebank.models.device import get_device
from treebank.models.network import Labels, Network, StateReader
from treebank.models.vocabulary import assign_ids, sort_by_frequency
from treebank.trees.analysis import Analysis, SoftTree, decode_scores
from treebank.trees.sentence import Sentence


class LabelAxis(NamedTuple):
    """The dimension of a parameter that has one slice for each label of a column."""

    column: str
    dimension: int
    offset: int = 0  # the number of special symbols before the first label


class GraphParser(Network, ABC):
    """A graph-based dependency parser."""

    label_axes: ClassVar[dict[str, LabelAxis]]  # by parameter name

    @classmethod
    @torch.no_grad()
    def restore_with_labels(cls, directory: Path, labels: Labels) -> Self:
        """Load the stored weights for training into a parser that predicts only `labels`.

        A new subtype, such as `nmod:poss`, starts from the weights of its relation. Any other new label
        keeps its initial weights.
        """
        stored = cls.restore(directory, {column: [] for column in labels})
        parser, weights = cls(stored.encoder, labels), dict(stored.named_parameters())
        for key, parameter in parser.named_parameters():
            if key not in cls.label_axes:
                parameter.data = weights[key].data
                continue
            column, dimension, offset = cls.label_axes[key]
            stored_ids = assign_ids(stored.labels[column], offset)
            source, destination = (tensor.movedim(dimension, 0) for tensor in (weights[key], parameter))
            destination[:offset] = source[:offset]
            for label_id, label in enumerate(labels[column], offset):
                if (stored_id := stored_ids.get(label, stored_ids.get(label.partition(":")[0]))) is not None:
                    destination[label_id] = source[stored_id]
        return parser

    @classmethod
    def collect_labels(cls, treebank: Sequence[Sentence]) -> Labels:
        """Return the label vocabulary of each predicted column, most frequent label first."""
        return {"deprel": sort_by_frequency(word.deprel for sentence in treebank for word in sentence.words)}

    def add_training_parameters(self) -> AbstractContextManager[None]:
        """Return a context that adds training-only parameters, and folds them into the others on exit."""
        return nullcontext()

    @abstractmethod
    def compute_loss(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> torch.Tensor:
        """Return the mean loss per word on fully annotated sentences, given the encoder's `vectors`."""

    @abstractmethod
    def score(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return arc scores [sentence, dependent, head] and label scores [sentence, dependent, head,
        relation].

        `vectors` is the encoder's output for `batch`. The root is at index 0.
        """

    def compute_soft_loss(self, batch: Sequence[SoftTree]) -> torch.Tensor:
        """Return the mean loss per word on partial trees with weighted arcs."""
        sentences = [Sentence.of_forms(tree.forms) for tree in batch]
        scores = self.score(sentences, self.encoder([tree.forms for tree in batch]))
        return compute_arc_loss(*scores, batch, self.labels["deprel"])

    def tag(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> None:
        """Set the words' tags in place, if this parser has a tagger."""

    @torch.inference_mode()
    def parse(
        self, sentences: Sequence[Sentence], baselines: bool = False, state_reader: StateReader | None = None
    ) -> list[Analysis]:
        """Tag `sentences` in place and return their analyses.

        If `baselines`, also compute the entropy and the margin.
        """
        analyses: dict[int, Analysis] = {}
        for indices, vectors in self.encode_batches([sentence.forms for sentence in sentences], state_reader):
            batch = [sentences[index] for index in indices]
            self.tag(batch, vectors)
            arcs, labels = (scores.cpu().numpy() for scores in self.score(batch, vectors))
            for row, index in enumerate(indices):
                size = len(sentences[index].words) + 1
                unpadded = np.s_[row, :size, :size]
                analyses[index] = decode_scores(
                    arcs[unpadded],
                    labels[unpadded],
                    self.labels["deprel"],
                    baselines,
                    sentences[index].provided,
                )
        return [analyses[index] for index in range(len(sentences))]


def compute_arc_loss(
    arcs: torch.Tensor, labels: torch.Tensor, batch: Sequence[SoftTree], deprels: Sequence[str]
) -> torch.Tensor:
    """Return the weighted cross-entropy of the heads and labels in `batch`, per word.

    `arcs` and `labels` are shaped as `GraphParser.score` returns them. Each word's head is predicted
    independently, so a word without a target arc adds no loss.
    """
    deprel_ids = assign_ids(deprels)
    target_arcs = [
        (row, *arc[:2], deprel_ids[arc.deprel]) for row, tree in enumerate(batch) for arc in tree.arcs
    ]
    rows, words, heads, target_labels = torch.tensor(target_arcs, device=get_device()).T
    lengths = torch.tensor([len(tree.forms) for tree in batch], device=get_device())
    positions = torch.arange(arcs.shape[1], device=get_device())
    impossible = (positions > lengths[rows, None]) | (positions == words[:, None])
    head_scores = arcs[rows, words].float().masked_fill(impossible, -1e9)
    head_loss = cross_entropy(head_scores, heads, reduction="none")
    label_loss = cross_entropy(labels[rows, words, heads].float(), target_labels, reduction="none")
    weights = torch.tensor([weight for tree in batch for weight in tree.weights], device=get_device())
    return (weights * (head_loss + label_loss)).sum() / lengths.sum()

"""SuPar's biaffine scorer directly on the encoder, trained as a CRF over all non-projective trees."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from supar.models import CRFDependencyModel
from torch import nn

from treebank.models.device import to_float64
from treebank.models.encoders.base import Encoder
from treebank.models.network import Labels
from treebank.models.parsers.base import GraphParser, LabelAxis
from treebank.models.vocabulary import assign_ids, pad_rows
from treebank.trees.sentence import Sentence


class BiaffineScorer(CRFDependencyModel):
    """SuPar's CRF dependency model, with its encoder replaced by precomputed word vectors."""

    def __init__(self, input_size: int, relation_count: int) -> None:
        super().__init__(
            n_words=1, n_rels=relation_count, feat=[], n_lstm_hidden=input_size // 2, n_lstm_layers=1,
            n_arc_mlp=384, n_rel_mlp=100, mlp_dropout=0.2, scale=0.5, proj=False,
        )  # fmt: skip
        del self.word_embed, self.encoder
        self.encoder_dropout = nn.Dropout(0.1)

    def encode(self, words: torch.Tensor, feats: torch.Tensor) -> torch.Tensor:
        """Return the word vectors `feats` [sentence, 1 + word, input_size], with dropout."""
        return self.encoder_dropout(feats)


class SuparParser(GraphParser):
    """Predict a dependency tree, without tags."""

    label_axes: ClassVar = {"scorer.rel_attn.weight": LabelAxis("deprel", 0)}

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__(encoder, labels)
        self.scorer = BiaffineScorer(encoder.output_size, len(labels["deprel"]))
        self._deprel_ids = assign_ids(labels["deprel"])

    def score(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the arc and label scores, shaped as in `GraphParser.score`."""
        return self.scorer(pad_rows([1] * (len(sentence.words) + 1) for sentence in batch), vectors)

    def compute_loss(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> torch.Tensor:
        """Return the CRF loss of the trees plus the label loss, per word."""
        arcs, labels = self.score(batch, vectors)
        heads = pad_rows([0, *sentence.heads] for sentence in batch)
        deprel_ids = pad_rows([0, *map(self._deprel_ids.__getitem__, sentence.deprels)] for sentence in batch)
        is_word = pad_rows([0] + [1] * len(sentence.words) for sentence in batch).bool()
        # The matrix-tree theorem exponentiates: without float64 and a shift, large scores give NaN.
        arcs = to_float64(arcs)
        self_loops = torch.eye(arcs.shape[1], dtype=torch.bool, device=arcs.device)
        arcs = arcs.masked_fill(self_loops, -1e30)
        arcs = arcs - arcs.detach().amax(dim=-1, keepdim=True)
        others = (tensor.to(arcs.device) for tensor in (labels, heads, deprel_ids, is_word))
        return self.scorer.loss(arcs, *others, mbr=False)[0]

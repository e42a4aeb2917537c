"""Stanza's tagger and graph parser, trained jointly on one encoder.

Unlike the SuPar parser, this one has its own LSTM, scores arc direction and distance, and is trained
to predict each word's head independently.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from stanza.models.common.vocab import PAD_ID, VOCAB_PREFIX, VOCAB_PREFIX_SIZE
from stanza.models.depparse import model as depparse
from stanza.models.pos.model import Tagger
from torch import nn
from torch.nn.utils import parametrize

from treebank.models.encoders.base import Encoder
from treebank.models.encoders.fused_lstm import FusedLSTM
from treebank.models.network import Labels
from treebank.models.parsers.base import GraphParser, LabelAxis
from treebank.models.parsers.feature_factorization import SharedFeatures
from treebank.models.tagging.supervision import CLASSIFIED_COLUMNS, MASKED, iter_labels
from treebank.models.vocabulary import assign_ids, pad_rows, sort_by_frequency
from treebank.trees.sentence import BLANK, Sentence

_TAGGING_WEIGHT = 0.5

_COMMON_ARGUMENTS = {
    "word_emb_dim": 0, "tag_emb_dim": 0, "char": False, "pretrain": True,
    "num_layers": 1, "dropout": 0.15, "rec_dropout": 0, "word_dropout": 0,
}  # fmt: skip
_TAGGER_ARGUMENTS = {
    **_COMMON_ARGUMENTS,
    "transformed_dim": 256,
    "hidden_dim": 96,
    "deep_biaff_hidden_dim": 256,
}
_PARSER_ARGUMENTS = {
    **_COMMON_ARGUMENTS, "transformed_dim": 384, "hidden_dim": 192, "deep_biaff_hidden_dim": 128,
    "linearization": True, "distance": True,
}  # fmt: skip


class StanzaParser(GraphParser):
    """Predict UPOS, XPOS, FEATS and a dependency tree."""

    label_axes: ClassVar = {
        "parser.deprel.scorer.W_bilin.weight": LabelAxis("deprel", 2),
        "parser.deprel.scorer.W_bilin.bias": LabelAxis("deprel", 0),
        **{
            f"tagger.{module}.{name}": LabelAxis(column, 0, VOCAB_PREFIX_SIZE)
            for column, module in {
                "upos": "upos_clf",
                "xpos": "tag_clf.xpos",
                "feats": "tag_clf.feats",
            }.items()
            for name in ("weight", "bias")
        },
    }

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__(encoder, labels)
        vocabulary = {column: [*VOCAB_PREFIX, *labels[column]] for column in (*CLASSIFIED_COLUMNS, "deprel")}
        table = torch.zeros(1, encoder.output_size)
        self.tagger = Tagger(_TAGGER_ARGUMENTS, vocabulary, emb_matrix=table, share_hid=True)
        self.parser = depparse.GraphParser(_PARSER_ARGUMENTS, vocabulary, emb_matrix=table)
        # The encoder's vectors enter where Stanza would look up pretrained word vectors.
        self.tagger.pretrained_emb = self.parser.pretrained_emb = nn.Identity()
        for layer in (*self.tagger.taggerlstm.lstm, *self.parser.parserlstm.lstm):
            layer.lstm = FusedLSTM.from_lstm(layer.lstm)
        self._label_ids = {column: assign_ids(labels[column], VOCAB_PREFIX_SIZE) for column in vocabulary}
        for column in CLASSIFIED_COLUMNS:
            self._label_ids[column][MASKED] = PAD_ID  # Stanza's loss ignores it
        self._features_by_upos: defaultdict[str, set[str]] = defaultdict(set)
        for pair in labels["upos and feature"]:
            upos, _, feature = pair.partition(" ")
            self._features_by_upos[upos].add(feature)

    @classmethod
    def collect_labels(cls, treebank: Sequence[Sentence]) -> Labels:
        """Return the relation and tag vocabularies, and the attested pairs of UPOS and feature."""
        words = [word for sentence in treebank for word in sentence.words]
        labels = {
            column: sort_by_frequency(iter_labels(treebank, column)) or [BLANK]
            for column in CLASSIFIED_COLUMNS
        }
        pairs = sort_by_frequency(
            f"{word.upos} {feature}"
            for word in words
            if MASKED not in (word.upos, word.feats)
            for feature in word.feats.split("|")
        )
        return {**super().collect_labels(treebank), **labels, "upos and feature": pairs}

    @contextmanager
    def add_training_parameters(self) -> Iterator[None]:
        """Share weights between FEATS bundles while the context is active."""
        classifier = self.tagger.tag_clf["feats"]
        shared_features = SharedFeatures([*VOCAB_PREFIX, *self.labels["feats"]], classifier.in_features)
        parametrize.register_parametrization(
            classifier, "weight", shared_features.to(classifier.weight.device)
        )
        yield
        parametrize.remove_parametrizations(classifier, "weight")

    def compute_loss(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> torch.Tensor:
        """Return the parsing loss plus the weighted tagging loss."""
        tags = [self._encode_column(batch, column) for column in CLASSIFIED_COLUMNS]
        # The mean loss of a column that is masked in the whole batch would be NaN.
        targets = [label_ids if (label_ids != PAD_ID).any() else None for label_ids in tags]
        tagging_loss, _ = self.tagger(**_build_inputs(batch, vectors[:, 1:]), tags=targets)
        heads = pad_rows(sentence.heads for sentence in batch)
        parsing_loss, _ = self.parser(
            **_build_parser_inputs(batch, vectors, heads, self._encode_column(batch, "deprel"))
        )
        return parsing_loss + _TAGGING_WEIGHT * tagging_loss

    def score(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the arc and label scores, shaped as in `GraphParser.score`."""
        no_heads = pad_rows([0] * len(sentence.words) for sentence in batch)
        arcs, labels, *_ = self.parser.forward_scores(**_build_parser_inputs(batch, vectors, no_heads, None))
        return arcs, labels

    def tag(self, batch: Sequence[Sentence], vectors: torch.Tensor) -> None:
        """Set UPOS, XPOS and FEATS in place, dropping features that are not attested for the UPOS."""
        _, predictions = self.tagger(**_build_inputs(batch, vectors[:, 1:]), tags=None)
        for column, label_ids in zip(CLASSIFIED_COLUMNS, predictions, strict=True):
            for sentence, row in zip(
                batch, (label_ids - VOCAB_PREFIX_SIZE).clamp(min=0).tolist(), strict=True
            ):
                for word, label_id in zip(sentence.words, row, strict=False):
                    setattr(word, column, self.labels[column][label_id])
        for sentence in batch:
            for word in sentence.words:
                # UD registers each feature for certain parts of speech only.
                attested = self._features_by_upos[word.upos]
                word.feats = "|".join(filter(attested.__contains__, word.feats.split("|"))) or BLANK

    def _encode_column(self, batch: Sequence[Sentence], column: str) -> torch.Tensor:
        return pad_rows(
            [self._label_ids[column][getattr(word, column)] for word in sentence.words] for sentence in batch
        )


def _build_inputs(batch: Sequence[Sentence], vectors: torch.Tensor) -> dict[str, Any]:
    """Return the keyword arguments of Stanza's models. Only the shapes of `word` and `wordchars` are
    read.
    """
    counts = [len(sentence.words) for sentence in batch]
    lengths = [count + vectors.shape[1] - counts[0] for count in counts]  # with the root, if `vectors` has it
    present = pad_rows([1] * length for length in lengths)
    return {
        "word": present, "word_mask": present == 0, "wordchars": torch.empty(sum(lengths), 0),
        "pretrained": vectors, "sentlens": lengths,
        **dict.fromkeys(("wordchars_mask", "word_orig_idx", "wordlens", "text")),
    }  # fmt: skip


def _build_parser_inputs(
    batch: Sequence[Sentence], vectors: torch.Tensor, heads: torch.Tensor, deprels: torch.Tensor | None
) -> dict[str, Any]:
    unused = dict.fromkeys(("upos", "xpos", "ufeats", "lemma"))
    return {**_build_inputs(batch, vectors), **unused, "head": heads, "deprel": deprels}

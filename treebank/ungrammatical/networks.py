"""The fragmenter networks. Each starts from the SuPar parser's encoder and also detects errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from treebank.models.device import get_device, to_float64
from treebank.models.encoders.base import Encoder
from treebank.models.network import Labels, Network
from treebank.models.parsers.base import compute_arc_loss
from treebank.models.parsers.supar import BiaffineScorer
from treebank.models.vocabulary import pad_rows
from treebank.trees.analysis import Arc, SoftTree
from treebank.trees.decoding import Matrix, decode_best_tree
from treebank.ungrammatical.alignment import ErrorPositions
from treebank.ungrammatical.features import ErrorProbabilities
from treebank.ungrammatical.fragments import Fragments
from treebank.ungrammatical.transitions import Action, TransitionState, derive_oracle_actions

CUT_DEPREL = "(cut)"  # the relation of a word that is attached to the root because its arc is cut

_HIDDEN_SIZE = 256
_IGNORE_INDEX = -100  # the default `ignore_index` of `cross_entropy`


class FragmenterExample(NamedTuple):
    """A training sentence with its error positions and gold fragments."""

    forms: list[str]
    errors: ErrorPositions
    gold: Fragments | None  # None when training a plain ErrorDetector


class PredictedStructure(NamedTuple):
    """A predicted tree, with a cut probability for each arc."""

    heads: list[int]
    cut_probabilities: Matrix  # [word]: the probability that the word's arc is cut


class ErrorDetector(Network):
    """Predict the error positions in a sentence. Subclasses also predict its tree and cuts."""

    _NEW_MODULES: tuple[str, ...] = ("detector",)  # modules that the SuPar parser has no weights for

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__(encoder, labels)
        self.detector = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(2 * encoder.output_size, _HIDDEN_SIZE),
            nn.GELU(),
            nn.Linear(_HIDDEN_SIZE, 2),
        )

    @classmethod
    def from_parser(cls, parser_directory: Path, labels: Labels) -> Self:
        """Return a network for training, with the weights that it shares with a stored SuPar parser."""
        return cls.restore(parser_directory, labels, cls._NEW_MODULES)

    def _score_errors(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return logits [sentence, 1 + word, 2] that the word is wrong, and that a word is missing after
        it.
        """
        following = nn.functional.pad(vectors[:, 1:], (0, 0, 0, 1))
        return self.detector(torch.cat([vectors, following], dim=-1)).float()

    def compute_loss(self, batch: Sequence[FragmenterExample]) -> torch.Tensor:
        """Return the weighted sum of the error detection loss and the structure loss."""
        vectors = self.encoder([example.forms for example in batch])
        position_ranges = [range(len(example.forms) + 1) for example in batch]
        targets = [
            [position in error_positions for error_positions in example.errors]
            for example, position_range in zip(batch, position_ranges, strict=True)
            for position in position_range
        ]
        logits = self._score_errors(vectors)[
            pad_rows([1] * len(position_range) for position_range in position_ranges).bool()
        ]
        detection_loss = binary_cross_entropy_with_logits(logits, torch.tensor(targets).to(logits))
        return 2 * detection_loss + self._compute_structure_loss(
            [example.gold for example in batch if example.gold], vectors
        )

    @torch.inference_mode()
    def predict(
        self, sentences: Sequence[list[str]]
    ) -> list[tuple[ErrorProbabilities, PredictedStructure | None]]:
        """Return each sentence's error probabilities and, if the network predicts one, its structure."""
        results = {}
        for indices, vectors in self.encode_batches(sentences):
            lengths = [len(sentences[index]) for index in indices]
            probabilities = self._score_errors(vectors).sigmoid().cpu().double().numpy()
            probabilities[:, 0, 0] = 0
            for row, structure in enumerate(self._decode_structures(lengths, vectors)):
                results[indices[row]] = (
                    ErrorProbabilities(*probabilities[row, : lengths[row] + 1].T),
                    structure,
                )
        return [results[index] for index in range(len(sentences))]

    def _compute_structure_loss(
        self, gold: Sequence[Fragments], vectors: torch.Tensor
    ) -> torch.Tensor | float:
        return 0

    def _decode_structures(
        self, lengths: list[int], vectors: torch.Tensor
    ) -> Sequence[PredictedStructure | None]:
        return [None] * len(lengths)


class FragmentParser(ErrorDetector):
    """The SuPar parser, trained on trees in which the top word of each fragment is attached to the root."""

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__(encoder, labels)
        self.scorer = BiaffineScorer(encoder.output_size, len(labels["deprel"]))

    def _compute_structure_loss(self, gold: Sequence[Fragments], vectors: torch.Tensor) -> torch.Tensor:
        trees = [
            SoftTree.from_arcs(
                tree.forms,
                [
                    Arc(word_id, 0, CUT_DEPREL)
                    if word_id in cut
                    else Arc(word_id, word.head or 0, word.deprel)
                    for word_id, word in enumerate(tree.words, 1)
                ],
            )
            for tree, cut in gold
        ]
        scores = self._score_arcs([len(tree.forms) for tree in trees], vectors)
        return compute_arc_loss(*scores, trees, self.labels["deprel"])

    def _score_arcs(self, lengths: list[int], vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.scorer(pad_rows([1] * (length + 1) for length in lengths), vectors)

    def _decode_structures(self, lengths: list[int], vectors: torch.Tensor) -> list[PredictedStructure]:
        arcs, labels = self._score_arcs(lengths, vectors)
        cut_given_root = to_float64(labels[:, :, 0]).softmax(dim=-1)[
            ..., self.labels["deprel"].index(CUT_DEPREL)
        ]
        structures = []
        for row, size in enumerate(length + 1 for length in lengths):
            scores = to_float64(arcs[row, :size, :size]).fill_diagonal_(-torch.inf).log_softmax(dim=-1)
            cut_probabilities = scores[1:, 0].exp() * cut_given_root[row, 1:size]
            scores[:, 0] += torch.log1p(-cut_given_root[row, :size].clamp(max=1 - 1e-12))
            structures.append(
                PredictedStructure(decode_best_tree(scores.cpu().numpy()), cut_probabilities.cpu().numpy())
            )
        return structures


class Transducer(ErrorDetector):
    """A sequence-to-sequence model from words to shift-reduce actions.

    The decoder uses hard attention: it reads the focus words of the transition state.
    """

    _NEW_MODULES = ("detector", "narrowed", "last_action", "decoder", "chooser")

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        super().__init__(encoder, labels)
        self.narrowed = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(encoder.output_size, _HIDDEN_SIZE), nn.GELU()
        )
        self.last_action = nn.Embedding(len(Action), 32)
        self.decoder = nn.LSTM(3 * _HIDDEN_SIZE + 32, _HIDDEN_SIZE, batch_first=True)
        self.chooser = nn.Sequential(
            nn.Linear(5 * _HIDDEN_SIZE, _HIDDEN_SIZE), nn.GELU(), nn.Linear(_HIDDEN_SIZE, len(Action))
        )

    def _score_actions(
        self,
        words: torch.Tensor,
        focus: torch.Tensor,
        last_actions: torch.Tensor,
        decoder_state: object = None,
    ) -> tuple[torch.Tensor, object]:
        """Return logits [sentence, step, action] and the new decoder state.

        `words` is [sentence, 1 + word, hidden], `focus` is [sentence, step, 3], and `last_actions` is
        [sentence, step].
        """
        focus_vectors = words[torch.arange(len(words), device=get_device())[:, None, None], focus].float()
        with torch.autocast(get_device().type, enabled=False):
            states, decoder_state = self.decoder(
                torch.cat([focus_vectors.flatten(2), self.last_action(last_actions)], dim=-1), decoder_state
            )
        products = focus_vectors[:, :, 0] * focus_vectors[:, :, 1]
        return self.chooser(
            torch.cat([focus_vectors.flatten(2), products, states], dim=-1)
        ).float(), decoder_state

    def _compute_structure_loss(self, gold: Sequence[Fragments], vectors: torch.Tensor) -> torch.Tensor:
        sequences, focus_rows = list(map(derive_oracle_actions, gold)), []
        for fragments, actions in zip(gold, sequences, strict=True):
            state = TransitionState(len(fragments.tree.words))
            focus_rows.append(list(state.focus_words))
            for action in actions:
                state.apply_action(action)
                focus_rows[-1] += state.focus_words
        last_actions = pad_rows([Action.SHIFT, *actions] for actions in sequences)
        logits, _ = self._score_actions(
            self.narrowed(vectors), pad_rows(focus_rows).unflatten(1, (-1, 3)), last_actions
        )
        targets = pad_rows(([*actions, _IGNORE_INDEX] for actions in sequences), _IGNORE_INDEX)
        return (
            cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
            / vectors.shape[:2].numel()
        )

    def _decode_structures(self, lengths: list[int], vectors: torch.Tensor) -> list[PredictedStructure]:
        """Decode greedily among the allowed actions. An arc's direction is chosen before its cut."""
        words, decoder_state = self.narrowed(vectors), None
        states, cut_probabilities = list(map(TransitionState, lengths)), list(map(np.zeros, lengths))
        last_actions = [Action.SHIFT] * len(lengths)
        for step in range(2 * max(lengths) - 1):
            focus = pad_rows(state.focus_words for state in states)[:, None]
            logits, decoder_state = self._score_actions(
                words, focus, pad_rows([action] for action in last_actions), decoder_state
            )
            batch_probabilities = (to_float64(logits[:, 0]).softmax(dim=-1) + 1e-30).tolist()
            for row, (state, action_probabilities) in enumerate(
                zip(states, batch_probabilities, strict=True)
            ):
                if step < 2 * lengths[row] - 1:
                    shift, left, right, left_cut, right_cut = np.multiply(
                        action_probabilities, state.allowed_actions
                    )
                    _, last_actions[row], cut_probability = max(
                        (shift, Action.SHIFT, 0),
                        _choose_arc_action(left, left_cut, Action.LEFT, Action.LEFT_CUT),
                        _choose_arc_action(right, right_cut, Action.RIGHT, Action.RIGHT_CUT),
                    )
                    if word := state.apply_action(last_actions[row]):
                        cut_probabilities[row][word - 1] = cut_probability
        return [
            PredictedStructure(state.heads, row) for state, row in zip(states, cut_probabilities, strict=True)
        ]


def _choose_arc_action(
    keep_probability: float, cut_probability: float, keep_action: Action, cut_action: Action
) -> tuple[float, Action, float]:
    """Return the probability of this arc direction, its likelier action, and the cut probability."""
    return (
        keep_probability + cut_probability,
        cut_action if cut_probability > keep_probability else keep_action,
        cut_probability / (keep_probability + cut_probability or 1),
    )

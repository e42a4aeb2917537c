"""The segmenter that reads the low layers of a parser's pretrained encoder."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from more_itertools import constrained_batches
from safetensors.torch import load_file, save_file

from treebank.models.device import get_device
from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.text.boundaries import (
    Expansion,
    Prediction,
    Probabilities,
    Span,
    Window,
    collapse_whitespace,
    constrain_token_ends,
    find_urls,
    iter_windows,
)
from treebank.models.text.combination import Mixture
from treebank.models.text.expansion_decoder import ExpansionDecoder
from treebank.models.text.lexicon import Lexicon
from treebank.models.text.normalization import build_punctuation_table
from treebank.models.text.segmenter_network import SegmenterNetwork, TextInput, encode_texts
from treebank.models.text.token_lexicon import TokenLexicon

_CONFIG_FILE = "config.json"
_WEIGHTS_FILE = "weights.safetensors"
_WINDOW_CHARACTERS = 600
_CONTEXT_CHARACTERS = 40
_BATCH_CHARACTERS = 3000


@dataclass
class _EncoderPrediction(Prediction):
    edits: Probabilities  # [character, label]
    decoder: ExpansionDecoder

    def score_expansions(self, tokens: Sequence[Span]) -> list[dict[Expansion, float]]:
        urls = set(find_urls(self.text))
        return [
            {(self.text[start:end],): 1.0}
            if (start, end) in urls
            else self.decoder.score_expansions(self.text[start:end], self.edits[start:end])
            for start, end in tokens
        ]


class EncoderSegmenter:
    """Predict boundaries and expansions from characters and the states of the `layers` of `encoder`."""

    def __init__(
        self,
        encoder: SubwordEncoder,
        layers: list[int],
        lexicon: Lexicon,
        token_lexicon: TokenLexicon,
        labels: list[str],
    ) -> None:
        """Create an untrained segmenter that predicts the edits in `labels`."""
        self.layers, self.lexicon, self.token_lexicon, self.labels = layers, lexicon, token_lexicon, labels
        self.network = SegmenterNetwork(len(layers) * encoder.output_size, lexicon.feature_count, len(labels))
        self.network.to(get_device()).eval()
        self.mixture = Mixture()
        self._encoder, self._decoder = encoder, ExpansionDecoder(token_lexicon, labels)
        self._replacements = build_punctuation_table(set("".join(token_lexicon.counts)))

    @classmethod
    def load(cls, directory: Path, encoder: SubwordEncoder) -> Self | None:
        """Return the segmenter in `directory`, or None if there is none."""
        if not (directory / _CONFIG_FILE).exists():
            return None
        stored = json.loads((directory / _CONFIG_FILE).read_text("utf-8"))
        lexicon = Lexicon(stored["word_counts"], stored["spaces_in_tokens"])
        segmenter = cls(
            encoder, stored["layers"], lexicon, TokenLexicon(stored["analyses"]), stored["labels"]
        )
        segmenter.network.load_state_dict(load_file(directory / _WEIGHTS_FILE))
        segmenter.mixture = Mixture.from_dict(stored["mixture"])
        return segmenter

    def save(self, directory: Path) -> None:
        """Write everything but the encoder to `directory`."""
        stored = {
            "layers": self.layers,
            "labels": self.labels,
            "mixture": self.mixture.to_dict(),
            "spaces_in_tokens": self.lexicon.spaces_in_tokens,
            "word_counts": self.lexicon.counts,
            "analyses": self.token_lexicon.counts,
        }
        save_file(
            {key: value.cpu().clone() for key, value in self.network.state_dict().items()},
            directory / _WEIGHTS_FILE,
        )
        (directory / _CONFIG_FILE).write_text(json.dumps(stored), "utf-8")

    def encode_windows(
        self, texts: Sequence[str], training: bool = False
    ) -> Iterator[tuple[int, Window, TextInput]]:
        """Yield the index, each window and its input for `texts`, in which whitespace must be collapsed."""
        windows = (
            (index, window, text[window.context.start : window.context.end])
            for index, text in enumerate(texts)
            for window in iter_windows(len(text), _WINDOW_CHARACTERS, _CONTEXT_CHARACTERS)
        )
        for batch in constrained_batches(windows, _BATCH_CHARACTERS, get_len=lambda window: len(window[2])):
            parts = [part.translate(self._replacements) for _, _, part in batch]
            features = [self.lexicon.compute_features(part, training) for part in parts]
            inputs = encode_texts(self._encoder, self.layers, parts, features)
            for (index, window, _), text_input in zip(batch, inputs, strict=True):
                yield index, window, text_input

    @torch.no_grad()
    def predict(self, texts: Sequence[str]) -> list[Prediction]:
        """Return the prediction for each text. It does not depend on the other texts."""
        collapsed = list(map(collapse_whitespace, texts))
        outputs = [np.zeros((len(text), 2 + len(self.labels)), dtype=np.float32) for text in texts]
        for index, (core, context), text_input in self.encode_windows([text for text, _ in collapsed]):
            logits = self.network([text_input])[0, core.start - context.start : core.end - context.start]
            probabilities = torch.cat([logits[:, :2].sigmoid(), logits[:, 2:].softmax(dim=1)], dim=1)
            outputs[index][collapsed[index][1][core.start : core.end]] = probabilities.cpu().numpy()
        for text, output in zip(texts, outputs, strict=True):
            constrain_token_ends(text, output[:, 0], self.lexicon.spaces_in_tokens)
        return [
            _EncoderPrediction(text, output[:, 0], output[:, 1], output[:, 2:], self._decoder)
            for text, output in zip(texts, outputs, strict=True)
        ]

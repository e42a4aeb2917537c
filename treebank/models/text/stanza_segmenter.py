"""Stanza's tokenizer and multiword-token expander as one segmenter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from treebank.models.text.boundaries import Expansion, Prediction, Probabilities, Span
from treebank.models.text.mwt_expander import MwtExpander
from treebank.models.text.tokenizer import Tokenizer

_MIN_MULTIWORD_PROBABILITY = 0.05  # below this, a token's expansion is not computed


@dataclass
class _StanzaPrediction(Prediction):
    multiword_ends: Probabilities
    expander: MwtExpander

    def score_expansions(self, tokens: Sequence[Span]) -> list[dict[Expansion, float]]:
        forms = [self.text[start:end] for start, end in tokens]
        probabilities = self.multiword_ends[[token.end - 1 for token in tokens]].tolist()
        expansions = self.expander.expand(
            form
            for form, probability in zip(forms, probabilities, strict=True)
            if probability >= _MIN_MULTIWORD_PROBABILITY and " " not in form
        )
        scores: list[dict[Expansion, float]] = []
        for form, probability in zip(forms, probabilities, strict=True):
            scores.append({(form,): 1 - probability})
            if probability >= _MIN_MULTIWORD_PROBABILITY and len(expansions.get(form, ())) > 1:
                scores[-1][tuple(expansions[form])] = probability
        return scores


class StanzaSegmenter:
    """Predict boundaries and expansions from characters alone."""

    def __init__(self, model_directory: Path) -> None:
        self._tokenizer = Tokenizer(model_directory / "tokenizer")
        self._expander = MwtExpander(model_directory / "expander")

    def predict(self, texts: Sequence[str]) -> list[Prediction]:
        """Return the prediction for each text."""
        return [
            _StanzaPrediction(text, *output, self._expander)
            for text, output in zip(texts, self._tokenizer.predict(texts), strict=True)
        ]

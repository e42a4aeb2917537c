"""Combine the predictions of the two segmenters into tokens, with confidences and disputes."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from treebank.models.text.boundaries import Expansion, Prediction, Span, decode_tokens

MIN_CONFIDENCE = 0.8  # a boundary decision with a lower probability is reported as uncertain


@dataclass(frozen=True)
class Mixture:
    """How the encoder segmenter is combined with Stanza's."""

    # The encoder segmenter's weight in each kind of decision. Stanza's has the remainder.
    token_weight: float = 0.5
    sentence_weight: float = 0.5
    expansion_weight: float = 0.5
    # Stanza's segmenter disputes a token if it gives other extents or words more than this probability.
    dispute_threshold: float = 0.5

    def to_dict(self) -> dict[str, float]:
        """Return the form that is stored with the encoder segmenter."""
        return {
            "token_weight": self.token_weight,
            "sentence_weight": self.sentence_weight,
            "expansion_weight": self.expansion_weight,
            "dispute_threshold": self.dispute_threshold,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> Self:
        """Return the mixture that `to_dict` stored."""
        return cls(
            stored["token_weight"],
            stored["sentence_weight"],
            stored["expansion_weight"],
            stored["dispute_threshold"],
        )


class ScoredToken(NamedTuple):
    """A predicted token."""

    span: Span
    words: Expansion
    confidence: float  # that `span` and `words` are correct
    is_disputed: bool  # in `span` or `words`
    uncertain_ends: list[int]  # lengths, without whitespace, at which it is unclear whether the token ends
    # Set if `words` is disputed or uncertain: the second most probable words, or () if there are none.
    alternative_words: Expansion | None
    sentence_end_probability: float
    is_sentence_end_disputed: bool

    @property
    def sentence_end_confidence(self) -> float:
        """The probability that the decision whether a sentence ends after the token is correct."""
        return max(self.sentence_end_probability, 1 - self.sentence_end_probability)


def combine_predictions(
    stanza: Prediction, encoder: Prediction | None, mixture: Mixture
) -> list[ScoredToken]:
    """Return the tokens of the predictions' text. Without `encoder`, they are Stanza's and undisputed."""
    has_two_segmenters = encoder is not None
    encoder = encoder or stanza
    token_ends = stanza.token_ends + mixture.token_weight * (encoder.token_ends - stanza.token_ends)
    sentence_ends = stanza.sentence_ends + mixture.sentence_weight * (
        encoder.sentence_ends - stanza.sentence_ends
    )
    spans = decode_tokens(stanza.text, token_ends)
    is_end = token_ends > 0.5
    end_confidences = np.maximum(token_ends, 1 - token_ends).tolist()
    is_end_disputed = (
        (abs(stanza.token_ends - is_end) > mixture.dispute_threshold)
        | (abs(encoder.token_ends - is_end) > 0.5)
    ).tolist()
    is_sentence_end_disputed = (stanza.sentence_ends > 0.5) != (encoder.sentence_ends > 0.5)
    stanza_expansions = stanza.score_expansions(spans)
    encoder_expansions = encoder.score_expansions(spans) if has_two_segmenters else stanza_expansions
    tokens, previous_end = [], 0
    for span, stanza_scores, encoder_scores in zip(spans, stanza_expansions, encoder_expansions, strict=True):
        scores = {
            words: (1 - mixture.expansion_weight) * stanza_scores.get(words, 0)
            + mixture.expansion_weight * encoder_scores.get(words, 0)
            for words in stanza_scores | encoder_scores
        }
        words, *alternatives = sorted(scores, key=scores.__getitem__, reverse=True)
        extent = slice(max(previous_end - 1, 0), span.end)  # both of the token's boundaries, and its inside
        are_words_disputed = has_two_segmenters and (
            1 - stanza_scores.get(words, 0) > mixture.dispute_threshold
            or encoder_scores.get(words, 0) < max(encoder_scores.values())
        )
        indices = (index for index in range(*span) if stanza.text[index] != " ")
        tokens.append(
            ScoredToken(
                span,
                words,
                min(prod(end_confidences[extent]) * scores[words], 1.0),
                are_words_disputed or (has_two_segmenters and any(is_end_disputed[extent])),
                [
                    length
                    for length, index in enumerate(indices, 1)
                    if is_end_disputed[index] or end_confidences[index] < MIN_CONFIDENCE
                ],
                next(iter(alternatives), ())
                if are_words_disputed or scores[words] < MIN_CONFIDENCE
                else None,
                float(sentence_ends[span.end - 1]),
                bool(is_sentence_end_disputed[span.end - 1]),
            )
        )
        previous_end = span.end
    return tokens

"""Select, on held-out text, how the encoder segmenter is combined with Stanza's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treebank.models.text.boundaries import Prediction
from treebank.models.text.combination import Mixture, combine_predictions
from treebank.models.text.paragraphs import Paragraph

_WEIGHTS = np.array([0, 0.25, 0.5, 0.75, 1])
_MIN_PROBABILITY = 1e-3  # limits the loss of one decision, which may be an annotation error
_PRIOR_STRENGTH = 4.0  # the loss, in nats, that a weight of 0 or 1 must save to be preferred to 0.5
# A dispute blocks acceptance, so a much weaker Stanza segmenter disputes only where it is confident.
_DISPUTE_THRESHOLDS = (0.5, 0.9, 0.99, 0.999, 0.9999)
_MAX_FALSE_DISPUTE_RATE = 0.03  # of correct tokens, which blocks nearly half of correct 20-word sentences


def tune_mixture(
    paragraphs: Sequence[Paragraph], stanza: Sequence[Prediction], encoder: Sequence[Prediction]
) -> Mixture:
    """Return the mixture that fits `paragraphs` best, given each segmenter's predictions for them."""
    weights = map(_select_weight, _score_gold(paragraphs, stanza), _score_gold(paragraphs, encoder))
    mixture = Mixture(*weights)
    for threshold in _DISPUTE_THRESHOLDS:
        mixture = replace(mixture, dispute_threshold=threshold)
        if _measure_false_disputes(paragraphs, stanza, encoder, mixture) <= _MAX_FALSE_DISPUTE_RATE:
            break
    return mixture


def _measure_false_disputes(
    paragraphs: Sequence[Paragraph],
    stanza: Sequence[Prediction],
    encoder: Sequence[Prediction],
    mixture: Mixture,
) -> float:
    """Return the fraction of the correctly predicted tokens that are disputed."""
    disputes = []
    for paragraph, stanza_prediction, encoder_prediction in zip(paragraphs, stanza, encoder, strict=True):
        gold = {token.span: token.words for token in paragraph.tokens}
        tokens = combine_predictions(stanza_prediction, encoder_prediction, mixture)
        disputes += [token.is_disputed for token in tokens if gold.get(token.span) == token.words]
    return sum(disputes) / max(len(disputes), 1)


def _score_gold(paragraphs: Sequence[Paragraph], predictions: Sequence[Prediction]) -> list[np.ndarray]:
    """Return the probabilities of the gold decisions: for token ends, sentence ends and expansions."""
    token_scores, sentence_scores, expansion_scores = [], [], []
    for (_, tokens), prediction in zip(paragraphs, predictions, strict=True):
        ends = [token.span.end - 1 for token in tokens]
        scores = 1 - prediction.token_ends
        scores[ends] = prediction.token_ends[ends]
        token_scores += scores.tolist()
        sentence_scores += [
            probability if token.ends_sentence else 1 - probability
            for token, probability in zip(tokens[:-1], prediction.sentence_ends[ends], strict=False)
        ]
        expansions = prediction.score_expansions([token.span for token in tokens])
        expansion_scores += [
            scores.get(token.words, 0) for token, scores in zip(tokens, expansions, strict=True)
        ]
    return [np.array(scores) for scores in (token_scores, sentence_scores, expansion_scores)]


def _select_weight(stanza_scores: np.ndarray, encoder_scores: np.ndarray) -> float:
    """Return the encoder segmenter's weight with the lowest log loss. With little evidence it is 0.5."""
    mixed = stanza_scores + _WEIGHTS[:, None] * (encoder_scores - stanza_scores)
    losses = -np.log(mixed.clip(min=_MIN_PROBABILITY)).sum(axis=1) + _PRIOR_STRENGTH * (2 * _WEIGHTS - 1) ** 2
    return float(_WEIGHTS[losses.argmin()])

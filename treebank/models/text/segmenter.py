"""Split raw text into sentences and words."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path
from typing import NamedTuple

from more_itertools import split_after

from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.text.combination import MIN_CONFIDENCE, Mixture, ScoredToken, combine_predictions
from treebank.models.text.encoder_segmenter import EncoderSegmenter
from treebank.models.text.stanza_segmenter import StanzaSegmenter
from treebank.trees.segmentation import SegmentationEvidence, UncertainBoundary
from treebank.trees.sentence import MultiwordToken, Sentence, Word, remove_whitespace
from treebank.trees.spacing import encode_spacing


class Segment(NamedTuple):
    """A sentence with its offset in the text."""

    start: int  # in characters, from the start of the text
    sentence: Sentence


class Segmenter:
    """Stanza's segmenter, combined with the encoder segmenter if the model has one."""

    def __init__(self, model_directory: Path, encoder: SubwordEncoder | None = None) -> None:
        """Load the segmenters in `model_directory`. Without the parser's `encoder`, use only Stanza's."""
        self._stanza_segmenter = StanzaSegmenter(model_directory)
        self._encoder_segmenter = (
            EncoderSegmenter.load(model_directory / "segmenter", encoder) if encoder else None
        )

    def segment(self, texts: Sequence[str], split_sentences: bool) -> list[list[Segment]]:
        """Return the sentences of each text. Their tokens cover all of it except whitespace.

        A line break counts as a space. Unless `split_sentences`, each text is one sentence.
        """
        texts = [text.replace("\n", " ") for text in texts]
        stanza = self._stanza_segmenter.predict(texts)
        if self._encoder_segmenter is None:
            tokenized = [combine_predictions(prediction, None, Mixture()) for prediction in stanza]
        else:
            mixture, encoder = self._encoder_segmenter.mixture, self._encoder_segmenter.predict(texts)
            tokenized = [combine_predictions(*pair, mixture) for pair in zip(stanza, encoder, strict=True)]
        return [build_segments(*pair, split_sentences) for pair in zip(texts, tokenized, strict=True)]


def build_segments(text: str, tokens: Sequence[ScoredToken], split_sentences: bool) -> list[Segment]:
    """Group the `tokens` of `text` into sentences, each with its `segmentation`."""
    if not tokens:
        return []
    # The end of the text is a certain sentence boundary, and the only one unless `split_sentences`.
    tokens = [
        token
        if split_sentences and token is not tokens[-1]
        else token._replace(
            sentence_end_probability=float(token is tokens[-1]), is_sentence_end_disputed=False
        )
        for token in tokens
    ]
    gaps = iter([*(text[left.span.end : right.span.start] for left, right in pairwise(tokens)), " "])
    segments, previous_token = [], tokens[-1]
    for sentence_tokens in split_after(tokens, lambda token: token.sentence_end_probability > 0.5):
        sentence = Sentence(
            [], segmentation=_collect_evidence(text, previous_token, sentence_tokens, split_sentences)
        )
        for token in sentence_tokens:
            form, misc = text[token.span.start : token.span.end], encode_spacing(next(gaps))
            if len(token.words) > 1:
                first = len(sentence.words) + 1
                sentence.multiwords[first] = MultiwordToken(
                    first, first + len(token.words) - 1, form, misc=misc
                )
                sentence.words += map(Word, token.words)
            else:
                sentence.words.append(Word(form, misc=misc))
        segments.append(Segment(sentence_tokens[0].span.start, sentence))
        previous_token = sentence_tokens[-1]
    return segments


def _collect_evidence(
    text: str, previous_token: ScoredToken, tokens: Sequence[ScoredToken], split_sentences: bool
) -> SegmentationEvidence:
    """Return the evidence for the sentence of `tokens`, whose start is the end of `previous_token`."""
    word_tokens = [token for token in tokens for _ in token.words]
    boundary_ids = accumulate((len(token.words) for token in tokens), initial=0)
    boundaries = dict(zip(boundary_ids, [previous_token, *tokens], strict=True))
    return SegmentationEvidence(
        word_confidences=[token.confidence for token in word_tokens],
        sentence_confidence=prod(token.sentence_end_confidence for token in boundaries.values()),
        is_sentence_given=not split_sentences,
        disputed_word_ids=[word_id for word_id, token in enumerate(word_tokens, 1) if token.is_disputed],
        disputed_boundary_ids=[
            word_id for word_id, token in boundaries.items() if token.is_sentence_end_disputed
        ],
        uncertain_boundaries=_list_uncertain_boundaries(text, previous_token, tokens),
    )


def _list_uncertain_boundaries(
    text: str, previous_token: ScoredToken, tokens: Sequence[ScoredToken]
) -> list[UncertainBoundary]:
    """Return the disputed and the uncertain boundaries of the sentence of `tokens`, in text order."""
    lengths = (len(remove_whitespace(text[token.span.start : token.span.end])) for token in tokens)
    offsets = list(accumulate(lengths, initial=0))
    boundaries = [
        UncertainBoundary("sentence", offset)
        for offset, token in zip(offsets, [previous_token, *tokens], strict=True)
        if token.is_sentence_end_disputed or token.sentence_end_confidence < MIN_CONFIDENCE
    ]
    boundaries += [
        # The last token can be joined to the next one only by joining the sentences.
        UncertainBoundary("token" if offset + length < offsets[-1] else "sentence", offset + length)
        for offset, token in zip(offsets, tokens, strict=False)
        for length in token.uncertain_ends
    ]
    boundaries += [
        UncertainBoundary("word", offset, token.alternative_words)
        for offset, token in zip(offsets, tokens, strict=False)
        if token.alternative_words is not None
    ]
    return sorted(set(boundaries), key=lambda boundary: (boundary.offset, boundary.kind))

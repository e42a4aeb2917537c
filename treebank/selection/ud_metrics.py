"""End-to-end metrics on raw text, with the official UD scorer aligning predicted and gold words."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from udtools import udeval

from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.selection.alignment import list_sentence_offsets
from treebank.selection.layers import LAYER_LABELS
from treebank.trees.sentence import BLANK, Sentence, has_space_after, remove_whitespace

_OPTIONAL_COLUMNS = {"upos": "upos", "xpos": "xpos", "ufeats": "feats", "lemmas": "lemma"}  # by layer
_DEFAULT_PARAGRAPH_SENTENCES = 20


@dataclass(frozen=True)
class LayerCounts:
    """The UD scorer's counts for each block: the text between two sentence boundaries that both sides have.

    Blocks are scored independently of each other, so a bootstrap can resample them.
    """

    layers: list[str]  # without those whose column is blank in the gold data
    blocks: list[Sequence[int]]  # the ids of each block's gold sentences
    counts: np.ndarray  # [block, layer, 2]: the numerator and the denominator of F1

    def compute_scores(self) -> dict[str, float | None]:
        """Return each layer's F1 score in percent, or None for a column that is blank in the gold data."""
        scores = compute_f1(self.counts.sum(axis=0)).tolist()
        return dict.fromkeys(LAYER_LABELS) | dict(zip(self.layers, scores, strict=True))


def compute_f1(counts: np.ndarray) -> np.ndarray:
    """Return F1 in percent from `counts`, whose last axis holds its numerator and denominator."""
    return np.asarray(100 * counts[..., 0] / np.maximum(counts[..., 1], 1))


def reconstruct_paragraphs(gold: Sequence[Sentence]) -> list[str]:
    """Return the paragraphs of `gold` as raw text. Without `newpar` comments, each has 20 sentences."""
    has_paragraph_comments = any(sentence.starts_unit("newpar") for sentence in gold)
    paragraphs: list[str] = []
    for index, sentence in enumerate(gold):
        starts_paragraph = (
            sentence.starts_unit("newpar")
            if has_paragraph_comments
            else index % _DEFAULT_PARAGRAPH_SENTENCES == 0
        )
        if starts_paragraph or sentence.starts_unit("newdoc") or not paragraphs:
            paragraphs.append("")
        paragraphs[-1] += sentence.text + (" " if has_space_after(sentence.last_token) else "")
    return paragraphs


def compute_ud_scores(gold: Sequence[Sentence], system: Sequence[Sentence]) -> dict[str, float | None]:
    """Return the CoNLL 2018 shared task's F1 scores, as `LayerCounts.compute_scores` does."""
    return count_layer_matches(gold, system).compute_scores()


def count_layer_matches(
    gold: Sequence[Sentence], system: Sequence[Sentence], gold_ids: Sequence[int] | None = None
) -> LayerCounts:
    """Score `system` against `gold`, block by block. `gold_ids` defaults to the indices of `gold`."""
    layers = [layer for layer in LAYER_LABELS if _has_layer(gold, layer)]
    system_indices = {offset: index for index, offset in enumerate(list_sentence_offsets(system)[:-1])}
    block_starts = [
        (index, system_indices[offset])
        for index, offset in enumerate(list_sentence_offsets(gold)[:-1])
        if index and offset in system_indices
    ]
    gold_ids = gold_ids or range(len(gold))
    blocks, counts = [], []
    for (gold_start, system_start), (gold_end, system_end) in pairwise(
        [(0, 0), *block_starts, (len(gold), len(system))]
    ):
        blocks.append(gold_ids[gold_start:gold_end])
        counts.append(_count_block(gold[gold_start:gold_end], system[system_start:system_end], layers))
    return LayerCounts(layers, blocks, np.array(counts))


def _has_layer(gold: Sequence[Sentence], layer: str) -> bool:
    column = _OPTIONAL_COLUMNS.get(layer)
    return not column or any(getattr(word, column) != BLANK for sentence in gold for word in sentence.words)


def _count_block(
    gold: Sequence[Sentence], system: Sequence[Sentence], layers: Sequence[str]
) -> list[tuple[int, int]]:
    try:
        scores = udeval.evaluate(_convert_for_scorer(gold), _convert_for_scorer(system))
    except udeval.UDError as error:
        raise TreebankError(f"UD's scorer cannot compare the sentences: {error}") from error
    counts = {
        metric.lower(): (2 * score.correct, score.gold_total + score.system_total)
        for metric, score in scores.items()
    }
    return [counts[layer] for layer in layers]


def _convert_for_scorer(sentences: Sequence[Sentence]) -> object:
    """Return the basic trees in the scorer's representation.

    The scorer ignores spaces in forms, but not other whitespace such as U+2028, where a segmenter splits.
    """
    basic = (
        Sentence(
            [replace(word, form=remove_whitespace(word.form), deps=BLANK) for word in sentence.words],
            multiwords={
                first: replace(token, form=remove_whitespace(token.form))
                for first, token in sentence.multiwords.items()
            },
        )
        for sentence in sentences
    )
    return udeval.load_conllu(io.StringIO(conllu.dumps(basic)), "treebank", {})

"""Align the sentences that a segmenter finds in raw text with the gold sentences of that text."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence, remove_whitespace


@dataclass(frozen=True)
class AlignedParse:
    """A predicted sentence with its parse and its position in the gold data."""

    sentence: Sentence  # `parse.sentence`, or the words with a placeholder tree if `parse` is None
    parse: Parse | None  # None if the sentence has over `MAX_WORDS` words; it is then never accepted
    gold_indices: range  # of the gold sentences that it overlaps
    gold: Sentence | None  # the gold tree with the same start, end and word forms, if there is one


def align_parses(
    gold: Sequence[Sentence], sentences: Sequence[Sentence], parses: Sequence[Parse | None]
) -> list[AlignedParse]:
    """Align `sentences`, which have the same text as `gold` apart from whitespace, by character offset."""
    gold_offsets = list_sentence_offsets(gold)
    aligned = []
    for sentence, parse, (start, end) in zip(
        sentences, parses, pairwise(list_sentence_offsets(sentences)), strict=True
    ):
        first = bisect_right(gold_offsets, start) - 1
        is_match = gold_offsets[first : first + 2] == [start, end] and gold[first].forms == sentence.forms
        gold_indices = range(first, bisect_left(gold_offsets, end))
        aligned.append(AlignedParse(sentence, parse, gold_indices, gold[first] if is_match else None))
    return aligned


def list_sentence_offsets(sentences: Sequence[Sentence]) -> list[int]:
    """Return the start of each sentence and the end of the last, in characters other than whitespace."""
    return list(accumulate((len(remove_whitespace(sentence.text)) for sentence in sentences), initial=0))

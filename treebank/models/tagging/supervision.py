"""Mask the tags that training must not learn from. Does not import torch."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from treebank.trees.cells import Cell
from treebank.trees.sentence import BLANK, Sentence, Word

MASKED = "<masked>"  # the value of a cell that adds no loss and no label; `BLANK` is a label
CLASSIFIED_COLUMNS = ("upos", "xpos", "feats")  # in Stanza's order
PREDICTED_COLUMNS = (*CLASSIFIED_COLUMNS, "lemma")
MIN_ANNOTATED_FRACTION = 0.1  # of the words; a column that fewer have counts as blank in the treebank
_MIN_BLANK_PROBABILITY = 1e-3  # of an annotated sentence in which a whole column is blank
_SOURCE_COMMENT_KEY = "training_source"
_FOREIGN_SOURCE = "foreign"


def mask_unverified_tags(sentence: Sentence, verified_cells: Collection[Cell]) -> Sentence:
    """Return a copy of `sentence` with each predicted column masked outside `verified_cells`."""
    words = [
        _mask_columns(word, (name for name in PREDICTED_COLUMNS if Cell(word_id, name) not in verified_cells))
        for word_id, word in enumerate(sentence.words, 1)
    ]
    return replace(sentence, words=words)


def mask_unannotated_columns(
    sentences: Sequence[Sentence], reference: Sequence[Sentence] = ()
) -> list[Sentence]:
    """Return `sentences` with each tag column masked where a sentence omits it, but others have it.

    The others are the rest of `sentences`, and `reference`. Lemmas need no mask: blank is no label of theirs.
    """
    masked = list(sentences)
    for column in CLASSIFIED_COLUMNS:
        for index in _find_unannotated([*sentences, *reference], column):
            if index < len(masked):
                words = [_mask_columns(word, [column]) for word in masked[index].words]
                masked[index] = replace(masked[index], words=words)
    return masked


def _find_unannotated(sentences: Sequence[Sentence], column: str) -> list[int]:
    """Return the indices of the sentences in which `column` is blank, though that is improbable by UPOS."""
    blank_indices, word_counts, blank_counts = [], Counter[str](), Counter[str]()
    for index, sentence in enumerate(sentences):
        if all(getattr(word, column) == BLANK for word in sentence.words):
            blank_indices.append(index)
        else:
            word_counts.update(word.upos for word in sentence.words if getattr(word, column) != MASKED)
            blank_counts.update(word.upos for word in sentence.words if getattr(word, column) == BLANK)
    total = word_counts.total() + sum(len(sentences[index].words) for index in blank_indices)
    if word_counts.total() < MIN_ANNOTATED_FRACTION * total:
        return []
    blank_rate = (blank_counts.total() + 1) / (word_counts.total() + 2)
    return [
        index
        for index in blank_indices
        if math.prod(
            (blank_counts[word.upos] + blank_rate) / (word_counts[word.upos] + 1)
            for word in sentences[index].words
        )
        < _MIN_BLANK_PROBABILITY
    ]


def blank_masked_cells(sentence: Sentence) -> Sentence:
    """Return a copy of `sentence` with `BLANK` in place of `MASKED`."""
    words = [
        _mask_columns(word, (name for name in PREDICTED_COLUMNS if getattr(word, name) == MASKED), BLANK)
        for word in sentence.words
    ]
    return replace(sentence, words=words)


def mark_foreign(sentence: Sentence) -> Sentence:
    """Return a copy of `sentence` that is marked as foreign, without its other comments."""
    marked = replace(sentence, comments=[])
    marked.set_comment(_SOURCE_COMMENT_KEY, _FOREIGN_SOURCE)
    return marked


def is_foreign(sentence: Sentence) -> bool:
    """Return whether the tagger must ignore the spellings of `sentence`, which is in another language."""
    return sentence.get_comment(_SOURCE_COMMENT_KEY) == _FOREIGN_SOURCE


def count_tagged_words(sentences: Iterable[Sentence]) -> int:
    """Return the number of words in the sentences that have no masked UPOS."""
    return sum(
        len(sentence.words) for sentence in sentences if all(word.upos != MASKED for word in sentence.words)
    )


def iter_labels(sentences: Iterable[Sentence], column: str) -> Iterator[str]:
    """Yield the value of `column` for each word in which it is not masked."""
    values = (getattr(word, column) for sentence in sentences for word in sentence.words)
    return (value for value in values if value != MASKED)


def split_features(bundle: str) -> dict[str, str]:
    """Map each feature name in the FEATS value `bundle` to its item, such as `Case=Nom`."""
    return {item.partition("=")[0]: item for item in bundle.split("|") if item != BLANK}


def _mask_columns(word: Word, columns: Iterable[str], value: str = MASKED) -> Word:
    masked = replace(word)
    for column in columns:
        setattr(masked, column, value)
    return masked

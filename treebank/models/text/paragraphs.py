"""Reconstruct running text from a treebank, with its gold tokens, to train and tune the segmenters."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from treebank.models.text.boundaries import Expansion, Span
from treebank.trees.sentence import Sentence, has_space_after


class GoldToken(NamedTuple):
    """A token of a `Paragraph`."""

    span: Span
    words: Expansion
    ends_sentence: bool


class Paragraph(NamedTuple):
    """A text in which all whitespace is single spaces, with its tokens."""

    text: str
    tokens: list[GoldToken]


def iter_paragraphs(
    treebank: Sequence[Sentence], sample_uniform: Callable[[], float] = random.random
) -> Iterator[Paragraph]:
    """Yield the paragraphs of `treebank`.

    If it has few paragraph marks, sentences are grouped with `sample_uniform`, five to a paragraph on
    average.
    """
    has_paragraph_marks = sum(sentence.starts_unit("newpar") for sentence in treebank) > len(treebank) / 20
    text, gap = "", ""
    gold_tokens: list[GoldToken] = []
    for sentence in treebank:
        if text and (sentence.starts_unit("newpar") if has_paragraph_marks else sample_uniform() < 0.2):
            yield Paragraph(text, gold_tokens)
            text, gap, gold_tokens = "", "", []
        tokens = [(token, words) for token, words in sentence.iter_tokens() if token.form.strip()]
        for position, (token, words) in enumerate(tokens, 1):
            form = " ".join(token.form.split())
            text += gap + form
            forms = tuple(word.form for word in words) if len(words) > 1 else (form,)
            gold_tokens.append(
                GoldToken(Span(len(text) - len(form), len(text)), forms, position == len(tokens))
            )
            gap = " " if has_space_after(token) else ""
    if text:
        yield Paragraph(text, gold_tokens)

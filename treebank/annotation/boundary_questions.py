"""Questions about the token, word and sentence boundaries of which the segmenters are uncertain."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from treebank.trees.segmentation import BoundaryKind, UncertainBoundary
from treebank.trees.sentence import Sentence, remove_whitespace

BoundaryEdit = Literal[
    "split_token", "merge_tokens", "expand_token", "split_sentence", "join_next", "join_previous"
]


class BoundaryQuestion(NamedTuple):
    """A choice between keeping the segmentation at `boundary` and applying the edit `alternative`."""

    boundary: UncertainBoundary
    alternative: BoundaryEdit
    word: int  # the id of the first word of the token that the edit applies to
    forms: list[str]  # the parts of the token to split, the tokens to merge, or the words to expand to


class _TokenSpan(NamedTuple):
    word: int
    form: str
    start: int  # counted like `UncertainBoundary.offset`
    end: int
    word_forms: list[str]


def list_boundary_questions(
    boundaries: Iterable[UncertainBoundary], segmented: Sentence, current: Sentence
) -> list[BoundaryQuestion]:
    """Return a question for each of `boundaries` that `current` has as the segmenters left it in `segmented`.

    Token boundaries come first, and then the words of each token. Sentence boundaries follow from last to
    first, because only the first part of a split sentence keeps the remaining questions.
    """
    segmented_tokens, tokens = _list_token_spans(segmented), _list_token_spans(current)

    def build_question(boundary: UncertainBoundary) -> BoundaryQuestion | None:
        if boundary.kind == "word":
            return _build_word_question(boundary, segmented_tokens, tokens)
        if _has_boundary(tokens, boundary) != _has_boundary(segmented_tokens, boundary):
            return None
        if boundary.kind == "token":
            return _build_token_question(boundary, tokens)
        return _build_sentence_question(boundary, tokens)

    return list(filter(None, map(build_question, sorted(set(boundaries), key=_get_sort_key))))


def _get_sort_key(boundary: UncertainBoundary) -> tuple[int, int]:
    kind, offset = boundary.kind, boundary.offset
    return get_args(BoundaryKind).index(kind), -offset if kind == "sentence" else offset


def _list_token_spans(sentence: Sentence) -> list[_TokenSpan]:
    spans, word, start = [], 1, 0
    for token, words in sentence.iter_tokens():
        end = start + len(remove_whitespace(token.form))
        spans.append(_TokenSpan(word, token.form, start, end, [part.form for part in words]))
        word, start = word + len(words), end
    return spans


def _has_boundary(tokens: list[_TokenSpan], boundary: UncertainBoundary) -> bool:
    ending_tokens = tokens if boundary.kind == "token" else tokens[-1:]
    return boundary.offset in (0, *(token.end for token in ending_tokens))


def _build_token_question(boundary: UncertainBoundary, tokens: list[_TokenSpan]) -> BoundaryQuestion | None:
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=True):
        if token.start < boundary.offset < token.end:
            indices = [index for index, character in enumerate(token.form) if not character.isspace()]
            split_index = indices[boundary.offset - token.start]
            parts = [token.form[:split_index].rstrip(), token.form[split_index:]]
            return BoundaryQuestion(boundary, "split_token", token.word, parts)
        if boundary.offset == token.end and next_token:
            return BoundaryQuestion(boundary, "merge_tokens", token.word, [token.form, next_token.form])
    return None


def _build_word_question(
    boundary: UncertainBoundary, segmented_tokens: list[_TokenSpan], tokens: list[_TokenSpan]
) -> BoundaryQuestion | None:
    """Return the question about the token at `boundary`, unless its extent or its words were edited."""
    segmented, token = (
        next((span for span in spans if span.start == boundary.offset), None)
        for spans in (segmented_tokens, tokens)
    )
    if segmented and token and (token.end, token.word_forms) == (segmented.end, segmented.word_forms):
        return BoundaryQuestion(boundary, "expand_token", token.word, list(boundary.alternative_forms))
    return None


def _build_sentence_question(
    boundary: UncertainBoundary, tokens: list[_TokenSpan]
) -> BoundaryQuestion | None:
    if boundary.offset == 0:
        return BoundaryQuestion(boundary, "join_previous", 1, [])
    if boundary.offset == tokens[-1].end:
        return BoundaryQuestion(boundary, "join_next", tokens[-1].word, [])
    word = next((token.word for token in tokens if token.start == boundary.offset), None)
    return BoundaryQuestion(boundary, "split_sentence", word, []) if word else None

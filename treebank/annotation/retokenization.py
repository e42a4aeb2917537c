"""Change token, word and sentence boundaries without changing the surface text.

Each edit returns a new sentence with a valid tree.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from treebank.errors import TreebankError
from treebank.trees.cells import Cell, shift_cells
from treebank.trees.sentence import (
    BLANK,
    MAX_WORDS,
    UNSPECIFIED,
    MultiwordToken,
    Sentence,
    Word,
    has_space_after,
)
from treebank.trees.spacing import encode_spacing, extract_spacing


def split_token(sentence: Sentence, word_id: int, forms: Sequence[str]) -> Sentence:
    """Split the token that contains `word_id` into tokens with `forms`, which must concatenate to it."""
    first, last, token = _find_token(sentence, word_id)
    pieces, remaining = [], token.form
    for form in forms:
        if not remaining.startswith(form):
            break
        after = remaining[len(form) :]
        remaining = after.lstrip()
        pieces.append(Word(form, misc=encode_spacing(after[: len(after) - len(remaining)])))
    if remaining or len(pieces) < len(forms):
        raise TreebankError(
            f"The forms {' + '.join(forms)} do not spell “{token.form}”. "
            "For words that differ from the text, create a multiword token."
        )
    pieces[-1].misc = token.misc
    return _replace_words(sentence, first, last, pieces)


def expand_token(sentence: Sentence, word_id: int, forms: Sequence[str]) -> Sentence:
    """Replace the token that contains `word_id` with a multiword token of two or more words with `forms`."""
    first, last, token = _find_token(sentence, word_id)
    changed = _replace_words(sentence, first, last, [Word(form) for form in forms])
    multiword = MultiwordToken(first, first + len(forms) - 1, token.form, misc=token.misc)
    changed.multiwords = dict(sorted({**changed.multiwords, first: multiword}.items()))
    return changed


def merge_tokens(sentence: Sentence, word_id: int) -> Sentence:
    """Merge the token that contains `word_id` and the next token into one word."""
    first, last, token = _find_token(sentence, word_id)
    if last == len(sentence.words):
        raise TreebankError(f"No token follows “{token.form}”, so there is nothing to merge it with.")
    _, last, next_token = _find_token(sentence, last + 1)
    form = token.form + (" " if has_space_after(token) else "") + next_token.form
    return _replace_words(sentence, first, last, [Word(form, misc=extract_spacing(next_token.misc))])


def split_sentence(sentence: Sentence, word_id: int) -> tuple[Sentence, Sentence]:
    """Split `sentence` before `word_id`. The first part keeps the comments."""
    if _find_token(sentence, word_id)[0] != word_id or word_id == 1:
        raise TreebankError("Select the first word of the second sentence. It must begin a token.")
    left = _extract_span(sentence, 1, word_id - 1)
    left.comments = list(sentence.comments)
    return left, _extract_span(sentence, word_id, len(sentence.words))


def join_sentences(left: Sentence, right: Sentence) -> Sentence:
    """Concatenate two sentences, attaching the second root to the first as `parataxis`."""
    offset, root = len(left.words), left.heads.index(0) + 1
    _check_length(offset + len(right.words))
    shifted_words = [
        replace(word, head=word.head + offset) if word.head else replace(word, head=root, deprel="parataxis")
        for word in right.words
    ]
    user_comments = [line for line in right.user_comments if line not in left.comments]
    multiwords = {**left.multiwords, **_shift_multiwords(right.multiwords.values(), offset)}
    return deepcopy(Sentence([*left.words, *shifted_words], left.comments + user_comments, multiwords))


def get_token_span(sentence: Sentence, word_id: int) -> tuple[int, int]:
    """Return the ids of the first and last word of the token that contains `word_id`."""
    return _find_token(sentence, word_id)[:2]


def move_cells(
    cells: Collection[Cell], before: Sentence, after: Sentence, first: int, last: int
) -> set[Cell]:
    """Map `cells` from `before` to `after`, in which words `first` to `last` of `before` were replaced."""
    span_head = before.find_span_head(first, last)
    return {
        *(cell for cell in cells if cell.word < first),
        *(Cell(first, column) for word, column in cells if word == span_head and column != "lemma"),
        *shift_cells((cell for cell in cells if cell.word > last), len(after.words) - len(before.words)),
    }


def hash_tokenization(sentence: Sentence) -> str:
    """Return a hash that changes whenever the sentence's tokens or words change."""
    structure = [(token.form, [word.form for word in words]) for token, words in sentence.iter_tokens()]
    return hashlib.blake2b(json.dumps(structure).encode(), digest_size=8).hexdigest()


def _find_token(sentence: Sentence, word_id: int) -> tuple[int, int, Word | MultiwordToken]:
    if sentence.has_enhanced_graph:
        raise TreebankError("This sentence has an enhanced graph, so its tokenization cannot be changed.")
    for token in sentence.multiwords.values():
        if token.first <= word_id <= token.last:
            return token.first, token.last, token
    return word_id, word_id, sentence.words[word_id - 1]


def _replace_words(sentence: Sentence, first: int, last: int, new_words: list[Word]) -> Sentence:
    """Replace words `first` to `last`. The first new word inherits the span head's arc and tags, and
    heads the rest.
    """
    length_change = len(new_words) - (last - first + 1)
    _check_length(len(sentence.words) + length_change)

    def renumber_head(word: Word) -> Word:
        head = word.head or 0
        return replace(word, head=head if head < first else head + length_change if head > last else first)

    span_head = renumber_head(sentence.words[sentence.find_span_head(first, last) - 1])
    inserted = [
        replace(span_head, form=new_words[0].form, lemma=BLANK, misc=new_words[0].misc),
        *(replace(word, upos=span_head.upos, head=first, deprel=UNSPECIFIED) for word in new_words[1:]),
    ]
    before, after = sentence.words[: first - 1], sentence.words[last:]
    tokens = sentence.multiwords.values()
    multiwords = {
        **_shift_multiwords((token for token in tokens if token.last < first), 0),
        **_shift_multiwords((token for token in tokens if token.first > last), length_change),
    }
    words = [*map(renumber_head, before), *inserted, *map(renumber_head, after)]
    return Sentence(words, list(sentence.comments), multiwords)


def _extract_span(sentence: Sentence, first: int, last: int) -> Sentence:
    """Return words `first` to `last` as a tree. The span head becomes the root, and adopts orphaned
    words.
    """
    span_head, root_relation = sentence.find_span_head(first, last), sentence.deprels[sentence.heads.index(0)]
    words = []
    for word_id, word in enumerate(sentence.words[first - 1 : last], first):
        head = word.head if word.head and first <= word.head <= last else span_head
        words.append(
            replace(word, head=0, deprel=root_relation)
            if word_id == span_head
            else replace(word, head=head - first + 1)
        )
    inside = (token for token in sentence.multiwords.values() if first <= token.first <= last)
    return Sentence(words, multiwords=_shift_multiwords(inside, 1 - first))


def _shift_multiwords(tokens: Iterable[MultiwordToken], offset: int) -> dict[int, MultiwordToken]:
    return {
        token.first + offset: replace(token, first=token.first + offset, last=token.last + offset)
        for token in tokens
    }


def _check_length(word_count: int) -> None:
    if word_count > MAX_WORDS:
        raise TreebankError(
            f"A sentence can have {MAX_WORDS:,} words at most, and this would have {word_count:,}."
        )

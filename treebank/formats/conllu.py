"""Read and write CoNLL-U (universaldependencies.org/format.html). A sentence round-trips byte for byte."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from treebank.errors import InputError, TreeError
from treebank.formats.conllu_dialects import COLUMNS, Block, BlockNormalizer
from treebank.trees.sentence import BLANK, MultiwordToken, Sentence, Word, check_tree

SUFFIXES = (".conllu", ".conllup")
MAX_SENTENCE_LINES = 20_000
MAX_SENTENCE_CHARACTERS = 5_000_000

_RANGE = re.compile(r"([1-9][0-9]{0,8})-([1-9][0-9]{0,8})")
_WORD_IDS = {str(number): number for number in range(MAX_SENTENCE_LINES + 1)}
_HEAD_IDS: dict[str, int | None] = {**_WORD_IDS, BLANK: None}
_INVALID_HEAD = MAX_SENTENCE_LINES + 1  # out of range in every sentence
_FORBIDDEN_IN_SENT_ID = re.compile(r"[\s/]+")


class NumberedSentence(NamedTuple):
    """A sentence with the number of its first line in the file."""

    line: int
    sentence: Sentence


class SentenceError(InputError):
    """An error in one sentence, after which reading can continue.

    `comments` are the sentence's comment lines. `is_partial` means that the cause is a HEAD or DEPREL of `_`.
    """

    def __init__(
        self, source: str, line: int, reason: str, comments: Iterable[str] = (), is_partial: bool = False
    ) -> None:
        super().__init__(source, line, reason)
        self._comments, self.is_partial = list(comments), is_partial

    def get_comment(self, key: str) -> str | None:
        """Return the value of the sentence's comment `key`, as `Sentence.get_comment` does."""
        return Sentence([], self._comments).get_comment(key)


def read(
    lines: Iterable[tuple[int, str]],
    source: str,
    trees: bool = True,
    on_error: Callable[[SentenceError], object] | None = None,
    keep_heads: bool = False,
) -> Iterator[NumberedSentence]:
    """Yield the sentences in the numbered `lines` of a user's CoNLL-U or CoNLL-U Plus file named `source`.

    With `trees`, each sentence must be a valid tree. Otherwise HEAD is ignored, unless `keep_heads` is
    set, in which case `_` is read as None. An invalid sentence raises `SentenceError` or, if `on_error`
    is set, is passed to it and skipped. Trailing whitespace and comments after the last sentence are dropped.
    """
    normalizer = BlockNormalizer(source, keep_header=trees)
    for block in read_blocks(lines, source):
        if not (block := normalizer.apply_header(block)) or _is_trailing_comment(block):
            continue
        try:
            sentence = _read_sentence(normalizer.normalize_block(block), source, trees, keep_heads)
        except InputError as error:
            comments = (line for _, line in block if line[0] == "#")
            is_partial = isinstance(error, SentenceError) and error.is_partial
            sentence_error = SentenceError(source, error.line, error.reason, comments, is_partial)
            if on_error is None:
                raise sentence_error from None
            on_error(sentence_error)
        else:
            yield NumberedSentence(block[0][0], sentence)


def read_blocks(lines: Iterable[tuple[int, str]], source: str) -> Iterator[Block]:
    """Yield the numbered lines of each sentence. A block of only comments is joined to the next one."""
    block: Block = []
    character_count = 0
    for line_number, line in lines:
        if line and not line.isspace():
            block.append((line_number, line))
            if (
                len(block) > MAX_SENTENCE_LINES
                or (character_count := character_count + len(line)) > MAX_SENTENCE_CHARACTERS
            ):
                reason = (
                    f"no blank line ends this sentence within {MAX_SENTENCE_LINES:,} lines "
                    f"and {MAX_SENTENCE_CHARACTERS:,} characters"
                )
                raise InputError(source, block[0][0], reason)
        elif block and not all(text.startswith("#") for _, text in block):
            yield block
            block, character_count = [], 0
    if block:
        yield block


def loads(text: str, trees: bool = True, keep_heads: bool = False) -> list[Sentence]:
    """Parse all sentences in `text` exactly, without the repairs of `read`. See there for the options."""
    blocks = read_blocks(enumerate(text.split("\n"), 1), "CoNLL-U")
    return [_read_sentence(block, "CoNLL-U", trees, keep_heads) for block in blocks]


def decode(text: str, trees: bool = True, keep_heads: bool = False) -> Sentence:
    """Parse `text`, which must contain exactly one sentence. See `read` for the options."""
    (sentence,) = loads(text, trees, keep_heads)
    return sentence


def decode_stored(text: str) -> Sentence:
    """Parse one sentence that was validated before it was stored, without validating its words again."""
    sentence = Sentence([])
    for line in text.split("\n")[:-2]:
        columns = line.split("\t")
        if columns[0].isdigit():
            _, form, lemma, upos, xpos, feats, head, deprel, deps, misc = columns
            sentence.words.append(Word(form, lemma, upos, xpos, feats, int(head), deprel, deps, misc))
        else:
            _add_line(sentence, line, keep_heads=True)
    return sentence


def dumps(sentences: Iterable[Sentence]) -> str:
    """Serialize `sentences` as CoNLL-U."""
    return "".join(map(encode, sentences))


def encode(sentence: Sentence) -> str:
    """Serialize one sentence, including its terminating blank line."""
    lines = [
        f"{word_id}\t{word.form}\t{word.lemma}\t{word.upos}\t{word.xpos}\t{word.feats}"
        f"\t{BLANK if word.head is None else word.head}\t{word.deprel}\t{word.deps}\t{word.misc}"
        for word_id, word in enumerate(sentence.words, 1)
    ]
    for first, token in sentence.multiwords.items():
        range_line = (
            f"{token.first}-{token.last}\t{token.form}\t_\t_\t_\t{token.feats}\t_\t_\t_\t{token.misc}"
        )
        lines[first - 1] = f"{range_line}\n{lines[first - 1]}"
    for word_id, node_lines in sentence.empty_nodes.items():
        if word_id:
            lines[word_id - 1] = "\n".join([lines[word_id - 1], *node_lines])
    return "\n".join([*sentence.comments, *sentence.empty_nodes.get(0, ()), *lines]) + "\n\n"


def is_word_line(line: str) -> bool:
    """Return whether `line` starts with a digit and has the ten CoNLL-U columns, apart from padding."""
    return line[:1].isdigit() and len(COLUMNS) - 1 in (line.count("\t"), line.rstrip(" \t").count("\t"))


def repair_sent_id(sent_id: str) -> str:
    """Return `sent_id` in NFC, with `_` for each run of whitespace and slashes, which UD forbids in it."""
    return _FORBIDDEN_IN_SENT_ID.sub("_", unicodedata.normalize("NFC", sent_id))


def _is_trailing_comment(block: Block) -> bool:
    """Return whether `block` has only comments, and is not the start of a truncated sentence."""
    if not all(line[0] == "#" for _, line in block):
        return False
    comments = Sentence([], [line for _, line in block])
    return comments.get_comment("sent_id") is None and comments.get_comment("text") is None


def _read_sentence(block: Block, source: str, trees: bool, keep_heads: bool) -> Sentence:
    sentence, reads_heads = Sentence([]), trees or keep_heads
    try:
        for line_number, line in block:  # noqa: B007  the handler reports the last line number
            _add_line(sentence, line, reads_heads)
    except ValueError as error:
        raise InputError(source, line_number, str(error)) from None
    if not sentence.words:
        raise InputError(source, block[0][0], "the sentence has no words")
    if _get_last_multiword_end(sentence) > len(sentence.words):
        raise InputError(source, block[-1][0], "the sentence ends inside a multiword token's range")
    try:
        if trees:
            check_tree(sentence.heads, sentence.deprels)
        elif keep_heads:
            _check_head_range(sentence)
    except TreeError as error:
        error_line = next(line_number for line_number, line in block if line.startswith(f"{error.word}\t"))
        word = sentence.words[error.word - 1]
        is_partial = trees and (word.head is None or word.deprel == BLANK)
        raise SentenceError(source, error_line, str(error), is_partial=is_partial) from None
    return sentence


def _check_head_range(sentence: Sentence) -> None:
    for word_id, word in enumerate(sentence.words, 1):
        if word.head is not None and word.head > len(sentence.words):
            raise TreeError(word_id, f"word {word_id} needs a HEAD from 0 to {len(sentence.words)}, or _")


def _add_line(sentence: Sentence, line: str, keep_heads: bool) -> None:
    if line[0] == "#":
        if sentence.words or sentence.multiwords or sentence.empty_nodes:
            raise ValueError("a comment inside a sentence; a blank line must end the sentence first")
        sentence.comments.append(line)
        return
    columns = line.split("\t")
    try:
        identifier, form, lemma, upos, xpos, feats, head, deprel, deps, misc = columns
    except ValueError:
        raise ValueError(
            f"CoNLL-U has 10 columns with tabs between them, and this line has {len(columns)}"
        ) from None
    if not all(columns) or form.isspace():
        empty_column = next(name for name, value in zip(COLUMNS, columns, strict=True) if not value.strip())
        raise ValueError(f"{empty_column} is empty; write _ for no value")
    word_count = len(sentence.words)
    if _WORD_IDS.get(identifier) == word_count + 1:
        head_id = _HEAD_IDS.get(head, _INVALID_HEAD) if keep_heads else None
        sentence.words.append(Word(form, lemma, upos, xpos, feats, head_id, deprel, deps, misc))
    elif match := _RANGE.fullmatch(identifier):
        first, last = int(match[1]), int(match[2])
        if first != word_count + 1 or last <= first or _get_last_multiword_end(sentence) >= first:
            raise ValueError(
                f"the range {identifier} must span the next two or more words, and no other range"
            )
        if {lemma, upos, xpos, head, deprel, deps} != {BLANK}:
            raise ValueError("a multiword token may fill only FORM, FEATS and MISC")
        sentence.multiwords[first] = MultiwordToken(first, last, form, feats, misc)
    elif identifier == f"{word_count}.{len(sentence.empty_nodes.get(word_count, ())) + 1}":
        if word_count + 1 in sentence.multiwords:
            raise ValueError(f"the empty node {identifier} must come before the range line")
        sentence.empty_nodes.setdefault(word_count, []).append(line)
    else:
        raise ValueError(f"the ID is {identifier[:20]!r} where word {word_count + 1} is expected")


def _get_last_multiword_end(sentence: Sentence) -> int:
    return next(reversed(sentence.multiwords.values())).last if sentence.multiwords else 0

"""Read CoNLL-U as input for the parsers: its words and spacing and, on request, its annotation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from treebank.errors import InputError, TreeError
from treebank.formats import conllu
from treebank.formats.conllu_dialects import COLUMNS, Block, BlockNormalizer
from treebank.trees.origin import is_machine_tree
from treebank.trees.provided import (
    PROVIDED_COLUMNS,
    align_provided,
    check_partial_tree,
    count_provided_cells,
    extract_provided,
    retain_columns,
)
from treebank.trees.sentence import BLANK, Sentence, Word, has_space_after
from treebank.trees.spacing import encode_spacing, extract_spacing, join_items, remove_spacing

_ANNOTATION_COLUMNS = slice(COLUMNS.index("LEMMA"), COLUMNS.index("DEPREL") + 1)
_WHITESPACE = re.compile(r"\s")
_GAP = re.compile(r"\s*")
_TEXT_COMMENT = re.compile(r"#\s*text\s*=")
_MAX_QUOTED_CHARACTERS = 20


class CellCounts(NamedTuple):
    """The filled LEMMA, UPOS, XPOS, FEATS, HEAD and DEPREL cells of a sentence in a file."""

    provided: int = 0
    ignored: int = 0


def read_pretokenized(
    lines: Iterable[tuple[int, str]], source_name: str, keep_annotation: bool
) -> Iterator[tuple[conllu.NumberedSentence, CellCounts]]:
    """Yield each sentence with the spacing of its `# text`, and without an enhanced graph.

    With `keep_annotation` it retains its annotation, except what its comments mark as a model's.
    """
    normalizer = BlockNormalizer(source_name, keep_header=False)
    for raw_block in conllu.read_blocks(lines, source_name):
        block = normalizer.normalize_block(normalizer.apply_header(raw_block))
        for line_number, sentence in conllu.read(block, source_name, trees=False, keep_heads=keep_annotation):
            columns = _list_human_columns(sentence) if keep_annotation else ()
            words = [retain_columns(word, columns) for word in sentence.words]
            sentence = replace(sentence, words=words, empty_nodes={})
            _rename_conflicting_comments(sentence)
            try:
                _derive_spacing(sentence)
            except ValueError as error:
                text_line = next(number for number, line in block if _TEXT_COMMENT.match(line))
                raise InputError(source_name, text_line, str(error)) from None
            if columns:
                _validate_annotation(sentence, block, source_name)
            provided_count = count_provided_cells(words) if columns else 0
            counts = CellCounts(provided_count, _count_filled_cells(block) - provided_count)
            yield conllu.NumberedSentence(line_number, sentence), counts


def decode_pretokenized(stored: str) -> Sentence:
    """Return the unannotated words of the CoNLL-U `stored`, with its annotation as their `provided`."""
    return extract_provided(conllu.decode(stored, trees=False, keep_heads=True))


def find_provided_cells(stored: str | None, tree: Sentence) -> list[Word]:
    """Return, by word of `tree`, the cells that still have their values from the CoNLL-U `stored`."""
    return align_provided(decode_pretokenized(stored).provided, tree) if stored else []


def _list_human_columns(sentence: Sentence) -> tuple[str, ...]:
    """Return the columns that the comments of an export or of `parse` do not attribute to a model."""
    if is_machine_tree(sentence):
        return ()
    return ("head", "deprel") if sentence.get_comment("checked") == "questions" else PROVIDED_COLUMNS


def _count_filled_cells(block: Block) -> int:
    rows = (line.split("\t") for _, line in block)
    return sum(value != BLANK for row in rows if row[0].isdigit() for value in row[_ANNOTATION_COLUMNS])


def _rename_conflicting_comments(sentence: Sentence) -> None:
    """Prefix `original_` to each comment that UD's validator takes for a second or malformed id or text."""
    seen_keys = set()
    for index, (key, _) in enumerate(sentence.parse_comments()):
        if key in seen_keys or (key.startswith("sent_id") and key != "sent_id"):
            sentence.comments[index] = "# original_" + sentence.comments[index][1:].lstrip()
        elif key in ("sent_id", "text"):
            seen_keys.add(key)


def _validate_annotation(sentence: Sentence, block: Block, source_name: str) -> None:
    """Sort each FEATS as UD requires. Raise `InputError` if the cells cannot be part of a tree."""
    try:
        for word_id, word in enumerate(sentence.words, 1):
            for column in ("upos", "xpos", "feats", "deprel"):
                if _WHITESPACE.search(value := getattr(word, column)):
                    raise TreeError(word_id, f"the {column.upper()} {value!r} of word {word_id} has a space")
            word.feats = join_items(sorted(word.feats.split("|"), key=str.lower))
        check_partial_tree(sentence.words)
    except TreeError as error:
        line_number = next(number for number, line in block if line.startswith(f"{error.word}\t"))
        raise InputError(source_name, line_number, f"{error}. Correct the cell, or write _ in it") from None


def _derive_spacing(sentence: Sentence) -> None:
    """Set the spacing in each token's MISC from `# text`. Raise `ValueError` unless the forms spell it."""
    text = sentence.get_comment("text")
    if not text or text == sentence.text:
        return
    spaced_text, index = _WHITESPACE.sub(" ", text), 0
    for token, _ in sentence.iter_tokens():
        if not spaced_text.startswith(_WHITESPACE.sub(" ", token.form), index):
            raise ValueError(_describe_mismatch(text[index:], repr(token.form)))
        match = _GAP.match(text, index + len(token.form))
        assert match is not None
        gap, index = match[0], match.end()
        if index < len(text) and (
            has_space_after(token) != bool(gap) or (gap != " " and extract_spacing(token.misc) == BLANK)
        ):
            token.misc = join_items([remove_spacing(token.misc), encode_spacing(gap)])
    if index < len(text):
        raise ValueError(_describe_mismatch(text[index:], "no further token"))


def _describe_mismatch(remaining_text: str, token_description: str) -> str:
    continuation = repr(remaining_text[:_MAX_QUOTED_CHARACTERS]) if remaining_text else "nothing"
    return (
        f"the forms do not spell `# text`: it continues with {continuation} where the sentence has "
        f"{token_description}. Correct one of them, or delete this line"
    )

"""Cell-by-cell differences between two versions of a sentence."""

from dataclasses import fields
from typing import NamedTuple

from treebank.trees.sentence import Sentence, Word

WORDS_COLUMN = "words"


class CellDifference(NamedTuple):
    """The old and the new value of one column."""

    word: int  # 0 for a sentence-level difference
    column: str
    before: str
    after: str

    def __str__(self) -> str:
        location = f"word {self.word} " if self.word else ""
        return f"{location}{self.column}: {self.before or '(none)'} → {self.after or '(none)'}"


def diff_sentences(before: Sentence, after: Sentence) -> list[CellDifference]:
    """Return the cells that differ. If the word forms differ, that is the only difference reported."""
    if before.forms != after.forms:
        return [CellDifference(0, WORDS_COLUMN, " | ".join(before.forms), " | ".join(after.forms))]
    cells = [
        CellDifference(word_id, field.name, str(getattr(old, field.name)), str(getattr(new, field.name)))
        for word_id, (old, new) in enumerate(zip(before.words, after.words, strict=True), 1)
        if old != new
        for field in fields(Word)
    ]
    cells += [
        CellDifference(0, name, old, new)
        for (name, old), new in zip(
            _format_sentence_fields(before).items(), _format_sentence_fields(after).values(), strict=True
        )
    ]
    return [cell for cell in cells if cell.before != cell.after]


def _format_sentence_fields(sentence: Sentence) -> dict[str, str]:
    """Return the comments, multiword tokens and empty nodes as one string each."""
    tokens = (
        f"{token.first}-{token.last} {token.form} {token.feats} {token.misc}"
        for token in sentence.multiwords.values()
    )
    nodes = (line.replace("\t", " ") for lines in sentence.empty_nodes.values() for line in lines)
    parts = {"comments": sorted(sentence.user_comments), "multiword tokens": tokens, "empty nodes": nodes}
    return {name: "; ".join(items) for name, items in parts.items()}

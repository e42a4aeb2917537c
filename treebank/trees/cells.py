"""Address the cells of a sentence, and transfer cell changes from one version of it to another."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from treebank.trees.sentence import BLANK, Sentence
from treebank.trees.spacing import join_items

ARC = "arc"  # HEAD and DEPREL, which count as one cell
TAG_COLUMNS = ("lemma", "upos", "xpos", "feats", "misc")
ITEM_COLUMNS = ("feats", "misc")  # hold `|`-separated items


class Cell(NamedTuple):
    """A word id, counted from 1, and `ARC` or one of `TAG_COLUMNS`."""

    word: int
    column: str


def list_cells(sentence: Sentence) -> set[Cell]:
    """Return every cell of `sentence`."""
    word_ids = range(1, len(sentence.words) + 1)
    return {Cell(word_id, column) for word_id in word_ids for column in (ARC, *TAG_COLUMNS)}


def get_cell_value(sentence: Sentence, cell: Cell) -> object:
    """Return the column's value, or `(head, deprel)` for an arc."""
    word = sentence.words[cell.word - 1]
    return (word.head, word.deprel) if cell.column == ARC else getattr(word, cell.column)


def find_changed_cells(before: Sentence, after: Sentence) -> set[Cell]:
    """Return the cells of `after` that differ from `before`: all of them if the forms differ."""
    cells = list_cells(after)
    if before.forms != after.forms:
        return cells
    return {cell for cell in cells if get_cell_value(before, cell) != get_cell_value(after, cell)}


def align_word_ids(old_forms: Sequence[str], new_forms: Sequence[str]) -> dict[int, int]:
    """Return the old id of each word that `new_forms` retains from `old_forms`, by its new id."""
    if old_forms == new_forms:
        return {word_id: word_id for word_id in range(1, len(new_forms) + 1)}
    blocks = SequenceMatcher(None, old_forms, new_forms, autojunk=False).get_matching_blocks()
    return {new + offset: old + offset for old, new, size in blocks for offset in range(1, size + 1)}


def find_manual_cells(before: Sentence, after: Sentence, manual_cells: Collection[Cell]) -> set[Cell]:
    """Return the cells of `after` that a user has set, given the `manual_cells` of `before`.

    If the forms differ, that is every arc, each tag of a retained word that is manual or has changed, and
    each tag of a new word that is not blank.
    """
    if before.forms == after.forms:
        return {*manual_cells, *find_changed_cells(before, after)}
    old_ids = align_word_ids(before.forms, after.forms)

    def is_manual_tag(cell: Cell) -> bool:
        if cell.word not in old_ids:
            return get_cell_value(after, cell) != BLANK
        old_cell = cell._replace(word=old_ids[cell.word])
        return old_cell in manual_cells or get_cell_value(before, old_cell) != get_cell_value(after, cell)

    return {cell for cell in list_cells(after) if cell.column == ARC or is_manual_tag(cell)}


def shift_cells(cells: Iterable[Cell], offset: int) -> set[Cell]:
    """Return `cells` with `offset` added to each word id."""
    return {Cell(word_id + offset, column) for word_id, column in cells}


def merge_items(column: str, current: str, before: str, after: str, overwrite: bool = True) -> str:
    """Return the FEATS or MISC value `current` with the item changes from `before` to `after` applied.

    Without `overwrite`, an item that `current` has changed too keeps its value.
    """
    if current == before:
        return after
    items, old_items, new_items = (
        {item.partition("=")[0]: item for item in value.split("|") if item != BLANK}
        for value in (current, before, after)
    )
    for key in old_items | new_items:
        old_item = old_items.get(key)
        if old_item != new_items.get(key) and (overwrite or items.get(key) == old_item):
            items[key] = new_items.get(key, BLANK)
    return join_items(sorted(items.values(), key=str.lower) if column == "feats" else items.values())


def apply_changes(sentence: Sentence, before: Sentence, after: Sentence, overwrite: bool = True) -> Sentence:
    """Return a copy of `sentence` with the column changes from `before` to `after` applied.

    Without `overwrite`, a value that differs from `before` is kept. Nothing is applied if the forms differ.
    """
    words = [replace(word) for word in sentence.words]
    if sentence.forms == before.forms == after.forms:
        for word, old_word, new_word in zip(words, before.words, after.words, strict=True):
            for column in ("head", "deprel", "deps", *TAG_COLUMNS) if old_word != new_word else ():
                current, old, new = (getattr(version, column) for version in (word, old_word, new_word))
                if old != new and column in ITEM_COLUMNS:
                    setattr(word, column, merge_items(column, current, old, new, overwrite))
                elif old != new and (overwrite or current == old):
                    setattr(word, column, new)
    return replace(sentence, words=words, comments=list(sentence.comments))


def copy_cells(source: Sentence, target: Sentence, cells: Iterable[Cell]) -> None:
    """Copy `cells` from `source` into `target`. Of an arc, only the relation is copied."""
    for word_id, column in cells:
        attribute = "deprel" if column == ARC else column
        setattr(target.words[word_id - 1], attribute, getattr(source.words[word_id - 1], attribute))

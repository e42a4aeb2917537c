"""Provided cells: the annotation that came with a loaded sentence, and that no model may change.

They are held as a list of `Word`, in which `_` and a head of None mean that the cell is open.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from more_itertools import consecutive_groups

from treebank.trees.analysis import ROOT_RELATION, get_required_head
from treebank.trees.cells import ARC, Cell, align_word_ids
from treebank.trees.sentence import BLANK, UNANNOTATED, Sentence, Word, check_heads

PROVIDED_TAG_COLUMNS = ("lemma", "upos", "xpos", "feats")
PROVIDED_COLUMNS = (*PROVIDED_TAG_COLUMNS, "head", "deprel")


def list_provided_columns(word: Word) -> list[str]:
    """Return those of `PROVIDED_COLUMNS` in which `word` has a value."""
    return [column for column in PROVIDED_COLUMNS if getattr(word, column) not in (BLANK, None)]


def count_provided_cells(provided: Iterable[Word]) -> int:
    """Return the number of cells that have a value. HEAD and DEPREL count separately."""
    return sum(len(list_provided_columns(word)) for word in provided)


def list_fixed_cells(provided: Iterable[Word]) -> set[Cell]:
    """Return the provided tags, and the arcs of which both HEAD and DEPREL are provided."""
    cells: set[Cell] = set()
    for word_id, word in enumerate(provided, 1):
        columns = list_provided_columns(word)
        cells.update(Cell(word_id, column) for column in columns if column in PROVIDED_TAG_COLUMNS)
        if "head" in columns and "deprel" in columns:
            cells.add(Cell(word_id, ARC))
    return cells


def check_partial_tree(provided: Sequence[Word]) -> None:
    """Raise `TreeError` unless some single-rooted tree has all the required heads."""
    check_heads([get_required_head(word) for word in provided])


def extract_provided(sentence: Sentence) -> Sentence:
    """Return the unannotated words of `sentence`, with its annotation, if it has any, as `provided`."""
    words = sentence.copy_unannotated()
    words.provided = sentence.words if count_provided_cells(sentence.words) else ()
    return words


def align_provided(provided: Sequence[Word], tree: Sentence) -> list[Word]:
    """Return, for each word of `tree`, the cells of `provided` that it still has. Empty stays empty."""
    if not provided:
        return []
    old_ids = align_word_ids([word.form for word in provided], tree.forms)
    aligned = []
    for word_id, word in enumerate(tree.words, 1):
        original = provided[old_ids[word_id] - 1] if word_id in old_ids else Word(word.form)
        comparable = replace(word, head=word.head and old_ids.get(word.head, -1))
        unchanged = (
            column
            for column in list_provided_columns(original)
            if getattr(original, column) == getattr(comparable, column)
        )
        aligned.append(retain_columns(word, list(unchanged)))
    return aligned


def join_provided(first: Sequence[Word], second: Sequence[Word]) -> list[Word]:
    """Return the provided cells of two joined sentences, of which `first` has a word for every word."""
    return [*first, *(replace(word, head=word.head and word.head + len(first)) for word in second)]


def retain_columns(word: Word, columns: Collection[str]) -> Word:
    """Return a word with the FORM and MISC of `word`, and of its other columns only `columns`."""
    return Word(word.form, misc=word.misc, **{column: getattr(word, column) for column in columns})


def complete_with_placeholders(sentence: Sentence) -> Sentence:
    """Return a tree with the provided cells of `sentence`, and with `UNANNOTATED` for each open relation.

    Each word without a head is attached to the root, which is by default the first word without an arc.
    """
    provided = sentence.provided or [Word(form) for form in sentence.forms]
    heads = [get_required_head(word) for word in provided]
    open_indexes = [index for index, head in enumerate(heads) if not head]
    root_id = 1 + min(open_indexes, key=lambda index: (heads[index] != 0, provided[index].deprel != BLANK))
    words = []
    for word_id, (word, provided_word, head) in enumerate(
        zip(sentence.words, provided, heads, strict=True), 1
    ):
        placeholder = replace(
            word,
            head=0 if word_id == root_id else head or root_id,
            deprel=ROOT_RELATION if word_id == root_id else UNANNOTATED,
        )
        values = {column: getattr(provided_word, column) for column in list_provided_columns(provided_word)}
        words.append(replace(placeholder, **values))
    return replace(sentence, words=words, comments=list(sentence.comments))


def group_provided_cells(provided: Sequence[Word]) -> dict[str, list[int]]:
    """Return, for each column with provided cells, the ids of their words."""
    word_ids: dict[str, list[int]] = {column: [] for column in PROVIDED_COLUMNS}
    for word_id, word in enumerate(provided, 1):
        for column in list_provided_columns(word):
            word_ids[column].append(word_id)
    return {column: ids for column, ids in word_ids.items() if ids}


def format_provided_cells(provided: Sequence[Word]) -> str:
    """Return the provided cells as columns with ranges of word ids, such as `upos:1-7 head:1,3-6`."""

    def format_range(word_ids: Iterable[int]) -> str:
        first, *others = word_ids
        return f"{first}-{others[-1]}" if others else str(first)

    return " ".join(
        f"{column}:{','.join(map(format_range, consecutive_groups(word_ids)))}"
        for column, word_ids in group_provided_cells(provided).items()
    )

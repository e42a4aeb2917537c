"""A simulated annotator, who corrects the cells of a draft that are shown as uncertain and are wrong.

An action is one selection: of an option, a word, a head or a relation, a typed tag or lemma, or saving.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from treebank.annotation.draft import Draft
from treebank.annotation.edits import Attach, Tag
from treebank.annotation.preferences import RECENCY_WEIGHTS
from treebank.trees.analysis import Arc
from treebank.trees.cells import ARC, Cell, get_cell_value
from treebank.trees.sentence import BLANK, Sentence


class SimulatedReview(NamedTuple):
    """The result and the cost of reviewing one sentence."""

    sentence: Sentence
    shown_cells: Collection[Cell] = ()
    action_count: int = 0

    @property
    def words_read(self) -> set[int]:
        """The ids of the words with a cell that was shown at any time."""
        return {cell.word for cell in self.shown_cells}


class DecisionLog:
    """The decisions of a simulation, in memory."""

    def __init__(self) -> None:
        self._values: dict[int, list[str]] = {}

    def find_decisions(self, keys: Collection[int]) -> dict[int, Sequence[str]]:
        """Return the latest values of those of `keys` that have any, newest first."""
        return {key: self._values[key] for key in keys if key in self._values}

    def add_decisions(self, draft: Draft) -> None:
        """Add the cells that were set or confirmed in `draft`."""
        for key, value in draft.evidence.preferences.list_decisions(
            draft.sentence, draft.manual_cells
        ).items():
            self._values[key] = [value, *self._values.get(key, ())][: len(RECENCY_WEIGHTS)]


def is_wrong(sentence: Sentence, gold: Sentence, cell: Cell) -> bool:
    """Return whether `cell` differs from `gold`. As in UD's evaluation, any lemma matches a missing one."""
    expected = get_cell_value(gold, cell)
    return get_cell_value(sentence, cell) != expected and (cell.column, expected) != ("lemma", BLANK)


def count_errors(sentence: Sentence, gold: Sentence, column: str) -> int:
    """Return the number of wrong cells in `column`. As in LAS, the subtype of a relation does not count."""
    if column != ARC:
        return sum(
            is_wrong(sentence, gold, Cell(word_id, column)) for word_id in range(1, len(gold.words) + 1)
        )
    return sum(
        (word.head, word.deprel.partition(":")[0]) != (expected.head, expected.deprel.partition(":")[0])
        for word, expected in zip(sentence.words, gold.words, strict=True)
    )


def review_draft(draft: Draft, gold: Sentence) -> SimulatedReview:
    """Correct the shown cells of `draft` in the order of the page, and confirm the rest by saving."""
    action_count = 1
    while cell := next(
        (cell for cell in draft.uncertain_cells if is_wrong(draft.sentence, gold, cell)), None
    ):
        action_count += correct_cell(draft, gold, cell)
    shown_cells = draft.shown_cells.union(draft.uncertain_cells)
    draft.confirm_cells(draft.uncertain_cells)
    return SimulatedReview(draft.sentence, shown_cells, action_count)


def correct_cell(draft: Draft, gold: Sentence, cell: Cell) -> int:
    """Set `cell` as in `gold`, and return the actions: one for a listed option, and more for any other."""
    word = gold.words[cell.word - 1]
    if cell.column != ARC:
        value = getattr(word, cell.column)
        is_listed = value in draft.list_tag_options(cell)
        draft.apply_step(Tag.model_construct(word=cell.word, column=cell.column, value=value))
        return 1 if is_listed else 2
    arc, action_count = Arc(cell.word, word.head or 0, word.deprel), 1
    if arc not in draft.list_arc_options(cell.word):
        if arc.head != draft.sentence.words[cell.word - 1].head:
            draft.apply_step(Attach(word=arc.word, head=arc.head))
            action_count += 1
        if arc.deprel == draft.sentence.words[cell.word - 1].deprel:
            return action_count
        action_count += 1
    draft.apply_step(Attach(word=arc.word, head=arc.head, deprel=arc.deprel))
    return action_count

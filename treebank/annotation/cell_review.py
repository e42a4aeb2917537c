"""Which cells of a sentence are uncertain, and how the open ones follow those that an annotator fixes."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import product

from treebank.annotation.arc_model import decode_tree
from treebank.annotation.posterior import Evidence, Posterior
from treebank.annotation.questions import (
    Question,
    build_question,
    list_arc_options,
    list_tag_options,
)
from treebank.annotation.risk_model import REVIEWED_COLUMNS, ReviewPolicy
from treebank.trees.analysis import Analysis, Arc, get_required_head, list_arcs, replace_arcs
from treebank.trees.cells import ARC, Cell
from treebank.trees.provided import align_provided, list_fixed_cells
from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.trees.tag_candidates import Distribution

# The columns that are predicted again for a new relation, each with those that its change overwrites.
_OVERWRITTEN_COLUMNS = {"upos": ("upos", "xpos", "feats"), "feats": ("feats",)}


class CellReview:
    """The arcs and tags of a sentence under review.

    With analyses in `evidence`, each answer decodes the other cells again, and `policy` selects the cells
    that are shown as uncertain. Without them there are no questions, and an edit changes as few arcs as
    possible.

    `manual_cells` are the cells that a user has set or confirmed, which a reparse preserves. With
    `pins_manual_arcs`, their arcs count as answers. `cut_words` becomes None once the tokenization
    changes. The cells in `sentence.provided` change only by an edit that contradicts them.
    """

    def __init__(
        self,
        sentence: Sentence,
        evidence: Evidence,
        policy: ReviewPolicy,
        cut_words: frozenset[int] = frozenset(),
        manual_cells: Iterable[Cell] = (),
        pins_manual_arcs: bool = True,
    ) -> None:
        self.cut_words: frozenset[int] | None = cut_words  # ids of the words whose arcs a fragmenter cut
        self._sentence, self._policy = deepcopy(sentence), policy
        self._initial_tree = list_arcs(sentence)
        self.evidence = evidence
        self._initial_provided: Sequence[Word] = sentence.provided
        self.manual_cells = set(manual_cells)
        self.confirmed_cells: set[Cell] = set()  # the manual cells that were shown, and kept as they were
        self.shown_cells: set[Cell] = set()  # those that were uncertain at an earlier step
        self.answers = self._get_manual_arcs(sentence) if evidence.analyses and pins_manual_arcs else {}
        self._edited_cells: set[Cell] = set()  # the tag cells that the user has changed in this review
        self.posterior = Posterior(
            self._sentence,
            self._initial_tree,
            evidence,
            policy.model,
            self.answers,
            self.manual_cells,
            provided=self.provided,
        )

    @property
    def sentence(self) -> Sentence:
        """The sentence with all steps applied."""
        return self._sentence

    @property
    def provided(self) -> list[Word]:
        """By word, the provided cells that still have their values. Empty if the sentence came with none."""
        return align_provided(self._initial_provided, self._sentence)

    @property
    def candidate_analyses(self) -> Mapping[str, Analysis]:
        """The competing analyses of the current words, by name."""
        return self.evidence.analyses

    def compute_risks(self) -> dict[Cell, float]:
        """Return the error probability of each reviewed cell that is not fixed, in the order of the page."""
        return self.posterior.compute_risks(self._policy.min_risks)

    @property
    def uncertain_cells(self) -> list[Cell]:
        """The cells to show, by word and column. A cell that was shown stays until it is set or confirmed."""
        return [
            cell
            for cell, risk in self.compute_risks().items()
            if risk >= self._policy.min_risks[cell.column] or cell in self.shown_cells
        ]

    @property
    def uncertain_words(self) -> list[int]:
        """The words whose arcs are uncertain: those in `cut_words` first, then by error probability."""
        return sorted(
            (cell.word for cell in self.uncertain_cells if cell.column == ARC),
            key=lambda word: (
                word not in (self.cut_words or ()),
                -self.posterior.arc_risks[word - 1],
            ),
        )

    @property
    def question(self) -> Question | None:
        """The question about the first of `uncertain_words`, or None if there is none."""
        word_ids = self.uncertain_words
        return (
            build_question(word_ids[0], self._sentence, self.posterior.arcs, self._get_fixed_heads())
            if word_ids
            else None
        )

    def list_arc_options(self, word: int) -> list[Arc]:
        """Return the options for the arc of `word`, the current one first."""
        return list_arc_options(word, self.posterior.arcs, self._get_fixed_heads())

    def list_tag_options(self, cell: Cell) -> Distribution:
        """Return the options for the tag `cell`, the current one first."""
        current_value = getattr(self._sentence.words[cell.word - 1], cell.column)
        return list_tag_options(current_value, self.posterior.get_tag_distribution(cell))

    def confirm_cells(self, cells: Iterable[Cell]) -> None:
        """Fix `cells` at their current values, without decoding the others again."""
        for cell in set(cells) - self.manual_cells:
            self.manual_cells.add(cell)
            self.confirmed_cells.add(cell)
            if cell.column == ARC and self.evidence.analyses:
                word = self._sentence.words[cell.word - 1]
                self.answers[cell.word] = Arc(cell.word, word.head or 0, word.deprel)
        self._reset_posterior()

    def apply_preferences(self) -> None:
        """Give each open cell a value that annotators decided in its context, if it is the best."""
        preferences = self.evidence.preferences
        for column, (word_id, word) in product(REVIEWED_COLUMNS, enumerate(self._sentence.words, 1)):
            cell = Cell(word_id, column)
            values = preferences.list_decided_values(cell, word.upos)
            current_value = word.deprel if column == ARC else getattr(word, column)
            if cell in self.manual_cells or set(values) <= {current_value}:
                continue
            if column == ARC:
                arcs = self.posterior.arcs.arcs
                matching = (arc for arc in arcs if arc[:2] == (word_id, word.head))
                if (best := max(matching, key=arcs.__getitem__)).deprel in values:
                    word.deprel, self._initial_tree[word_id - 1] = best.deprel, best
                    self._reset_posterior()
            elif (value := self.posterior.predict_tag(cell)) in values:
                self._write_tag(cell, value)

    def _reset_posterior(self) -> None:
        self.posterior = Posterior(
            self._sentence,
            self._initial_tree,
            self.evidence,
            self._policy.model,
            self.answers,
            self.manual_cells,
            self.posterior.last_inference,
            self.provided,
        )

    def _get_fixed_heads(self) -> dict[int, Arc]:
        """Return the answers and the current arcs of the words with a provided head, by word id."""
        arcs = zip(self.posterior.arcs.tree, self.posterior.provided, strict=False)
        return {arc.word: arc for arc, word in arcs if get_required_head(word) is not None} | self.answers

    def _find_best_tree(self) -> list[Arc]:
        return decode_tree(self._initial_tree, self.posterior.arcs.arcs, self.answers, self.provided)

    def _decode(self) -> None:
        """Decode the unanswered arcs, and then the open tags of each word whose relation changed."""
        self._reset_posterior()
        before = self._sentence
        tree = self._find_best_tree()
        self._sentence = replace_arcs(before, tree)
        self._reset_posterior()
        for arc, old_word in zip(tree, before.words, strict=True):
            for column in _OVERWRITTEN_COLUMNS if arc.deprel != old_word.deprel else ():
                cell = Cell(arc.word, column)
                overwritten_cells = {Cell(arc.word, name) for name in _OVERWRITTEN_COLUMNS[column]}
                if self.evidence.tag_candidates and not overwritten_cells & self.manual_cells:
                    self._write_tag(cell, self.posterior.predict_tag(cell))

    def _write_tag(self, cell: Cell, value: str) -> None:
        """Set the tag `cell`. For a new UPOS, predict the dependent columns that were not edited."""
        word = self._sentence.words[cell.word - 1]
        if value == getattr(word, cell.column):
            return
        was_untagged = word.upos == BLANK
        setattr(word, cell.column, value)
        self._reset_posterior()
        if cell.column != "upos" or (was_untagged and not self.evidence.tag_candidates):
            return
        if self.evidence.tag_candidates:
            values = {"xpos": self.posterior.tag_candidates[cell.word - 1][value].xpos}
            values["feats"] = self.posterior.predict_tag(cell._replace(column="feats"))
            if (lemma_cell := cell._replace(column="lemma")) not in self.manual_cells:
                values["lemma"] = self.posterior.predict_tag(lemma_cell)
        else:
            fallback = self._policy.model.statistics.predict_candidate(word, value)
            values = {"xpos": fallback.xpos, "feats": next(iter(fallback.feats))}
        retained_cells = self._edited_cells | list_fixed_cells(self.provided)
        for column, predicted in values.items():
            if cell._replace(column=column) not in retained_cells:
                setattr(word, column, predicted)
                self.manual_cells.discard(cell._replace(column=column))
        self._reset_posterior()

    def _mark_cell(self, cell: Cell, is_changed: bool) -> None:
        """Record that the user has set `cell`, or has confirmed it unless `is_changed`."""
        if is_changed:
            self.confirmed_cells.discard(cell)
        elif cell not in self.manual_cells:
            self.confirmed_cells.add(cell)
        self.manual_cells.add(cell)

    def _get_manual_arcs(self, sentence: Sentence) -> dict[int, Arc]:
        return {arc.word: arc for arc in list_arcs(sentence) if Cell(arc.word, ARC) in self.manual_cells}

    def _set_all_answers(self, arcs: list[Arc]) -> None:
        for arc, old_arc in zip(arcs, list_arcs(self._sentence), strict=True):
            self._mark_cell(Cell(arc.word, ARC), is_changed=arc != old_arc)
        self.answers = {arc.word: arc for arc in arcs}
        self._decode()

"""The state of a sentence after an annotator's unsaved edits, shared by the UI, the API and the
simulation.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treebank.annotation import edits, retokenization
from treebank.annotation.cell_review import CellReview
from treebank.annotation.comments import get_comment_key, merge_comments, replace_comments
from treebank.annotation.label_statistics import describe_attachment
from treebank.annotation.posterior import Evidence
from treebank.annotation.questions import (
    find_conflicting_answers,
)
from treebank.annotation.risk_model import REVIEWED_COLUMNS, ReviewPolicy
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.trees.analysis import ROOT_RELATION, Analysis, Arc, list_arcs, replace_arcs
from treebank.trees.cells import ARC, ITEM_COLUMNS, Cell, find_changed_cells, find_manual_cells, merge_items
from treebank.trees.provided import align_provided, count_provided_cells, list_fixed_cells
from treebank.trees.segmentation import BoundaryKind
from treebank.trees.sentence import BLANK, Sentence, remove_whitespace
from treebank.trees.spacing import extract_spacing, join_items, remove_spacing
from treebank.trees.tag_candidates import decode_candidates, encode_candidates

_CELL_SETS = ("manual_cells", "confirmed_cells", "shown_cells", "_edited_cells")


class Draft(CellReview):
    """A sentence under annotation, with the steps that edit it. The arguments are those of `CellReview`."""

    def __init__(
        self,
        sentence: Sentence,
        evidence: Evidence,
        policy: ReviewPolicy,
        cut_words: frozenset[int] = frozenset(),
        manual_cells: Iterable[Cell] = (),
        pins_manual_arcs: bool = True,
    ) -> None:
        super().__init__(sentence, evidence, policy, cut_words, manual_cells, pins_manual_arcs)
        self._initial_evidence = evidence
        self.confirmed_boundaries: set[tuple[BoundaryKind, int]] = set()  # kinds and offsets
        self.is_edited = False  # by the user; a reparse alone does not count
        self.is_adopted = False  # the tree came from the parsers or from another sentence

    def describe_changes(self, before: Sentence) -> str:
        """Return a summary of how the draft differs from `before`, for the revision's `detail`."""
        if self._sentence.forms != before.forms:
            return "changed the words"
        changed_cells = find_changed_cells(before, self._sentence)
        arc_count = sum(cell.column == ARC for cell in changed_cells)
        counts = {
            "answers": len(
                {Cell(word_id, ARC) for word_id in self.answers} - list_fixed_cells(self.provided)
            ),
            "arcs changed": arc_count,
            "other cells changed": len(changed_cells) - arc_count,
            "questions left open": len(self.uncertain_cells),
        }
        return ", ".join(f"{name}: {count}" for name, count in counts.items() if count) or "kept the arcs"

    def get_stored_decisions(self, is_complete: bool) -> Sequence[Any] | None:
        """Return a specialized draft's `decisions` to store. `is_complete` is true for a save."""
        return None

    def make_snapshot(self) -> dict[str, Any]:
        """Return the state that the steps have changed, as a JSON object with stored keys."""
        evidence = None
        if self.evidence is not self._initial_evidence:
            analyses = [[name, analysis.to_dict()] for name, analysis in self.candidate_analyses.items()]
            evidence = [analyses, encode_candidates(self.evidence.tag_candidates)]
        return {
            "conllu": conllu.encode(self._sentence),
            "initial_tree": self._initial_tree,
            "evidence": evidence,
            "answers": list(self.answers.values()),
            **{name: sorted(getattr(self, name)) for name in _CELL_SETS},
            "confirmed_boundaries": sorted(self.confirmed_boundaries),
            "has_cut": self.cut_words is not None,
            "is_edited": self.is_edited,
            "is_adopted": self.is_adopted,
        }

    def load_snapshot(self, snapshot: Mapping[str, Any]) -> None:
        """Restore the state that `make_snapshot` returned for a draft of the same revision."""
        self._sentence = conllu.decode(snapshot["conllu"])
        self._initial_tree = [Arc(*arc) for arc in snapshot["initial_tree"]]
        if snapshot["evidence"] is not None:
            analyses, tag_candidates = snapshot["evidence"]
            self._replace_evidence(dict(analyses), tag_candidates)
        self.answers = {arc[0]: Arc(*arc) for arc in snapshot["answers"]}
        for name in _CELL_SETS:
            setattr(self, name, {Cell(*cell) for cell in snapshot[name]})
        self.confirmed_boundaries = {(kind, offset) for kind, offset in snapshot["confirmed_boundaries"]}
        self.cut_words = self.cut_words if snapshot["has_cut"] else None
        self.is_edited, self.is_adopted = snapshot["is_edited"], snapshot["is_adopted"]
        self._reset_posterior()

    def apply_step(self, step: edits.StoredStep) -> None:
        """Apply `step`. An invalid step raises `TreebankError` and changes nothing."""
        if isinstance(step, edits.WordStep):
            forms = self._sentence.forms
            if (
                step.word > len(forms)
                or step.form not in (None, forms[step.word - 1])
                or (
                    step.tokenization
                    and step.tokenization != retokenization.hash_tokenization(self._sentence)
                )
            ):
                raise TreebankError("The words have changed since you saw them, so this edit was not made.")
        before, uncertain_cells = self._sentence, self.uncertain_cells
        match step:
            case edits.Attach():
                self._attach_word(step)
            case edits.Tag():
                self._set_tag(step)
            case edits.ConfirmPhrase():
                phrase = self._sentence.list_subtree(step.word)
                self.confirm_cells(cell for cell in uncertain_cells if cell.word in phrase)
            case edits.Annotate():
                self._set_comments(step)
            case edits.Take() if step.name in self.candidate_analyses:
                self._set_all_answers(self.candidate_analyses[step.name].tree)
            case edits.Take():
                raise TreebankError(f"There is no tree of {step.name!r} among this draft's analyses.")
            case edits.Split() | edits.Merge():
                self._retokenize(step)
            case edits.ConfirmBoundary():
                self._confirm_boundary(step)
            case edits.Adopt() if step.analyses:
                self._adopt_parse(step)
            case edits.Adopt():
                self._adopt_annotation(step)
            case edits.Decide() | edits.StartOver():
                raise TreebankError(
                    f"The step {step.do!r} needs an HPSG item. This sentence has no readings."
                )
        self.is_edited |= not (isinstance(step, edits.Adopt) and step.analyses)
        if self._sentence.forms == before.forms:
            self.shown_cells.update(uncertain_cells)
        self.confirmed_cells &= self.manual_cells
        self._reset_posterior()

    def _replace_evidence(self, analyses: Mapping[str, Any], tag_candidates: Sequence[Any]) -> None:
        """Set the evidence for the current words from its stored format."""
        self.evidence = Evidence(
            {name: Analysis.from_dict(columns) for name, columns in analyses.items()},
            decode_candidates(tag_candidates),
            self._sentence.forms,
            self._initial_evidence.find_decisions,
        )

    def _reset_sentence(self, sentence: Sentence) -> None:
        self._sentence, self._initial_tree, self.evidence = sentence, list_arcs(sentence), Evidence()
        self.answers, self.cut_words, self.shown_cells = {}, None, set()

    def _retokenize(self, step: edits.Split | edits.Merge) -> None:
        before = self.sentence
        first, last = retokenization.get_token_span(before, step.word)
        if isinstance(step, edits.Merge):
            after = retokenization.merge_tokens(before, step.word)
            last = retokenization.get_token_span(before, last + 1)[1]
        elif step.multiword and len(step.forms) > 1:
            after = retokenization.expand_token(before, step.word, step.forms)
        else:
            after = retokenization.split_token(before, step.word, step.forms)
        if retokenization.hash_tokenization(after) == retokenization.hash_tokenization(before):
            return
        self.manual_cells, self.confirmed_cells, self._edited_cells = (
            retokenization.move_cells(cells, before, after, first, last)
            for cells in (self.manual_cells, self.confirmed_cells, self._edited_cells)
        )
        self._reset_sentence(after)

    def _confirm_boundary(self, step: edits.ConfirmBoundary) -> None:
        if step.offset > (length := len(remove_whitespace(self._sentence.text))):
            raise TreebankError(
                f"Invalid offset {step.offset}: the sentence has {length} characters besides whitespace."
            )
        self.confirmed_boundaries.add((step.kind, step.offset))

    def _attach_word(self, step: edits.Attach) -> None:
        head = self.sentence.heads[step.word - 1] if step.head is None else step.head
        if head == step.word or head > len(self._sentence.words) or step.deprel == BLANK:
            raise TreebankError(
                f"Invalid arc for word {step.word}: head={head}, deprel={step.deprel!r}. head must be in "
                f"0..{len(self._sentence.words)} and differ from word, and deprel must not be '_'."
            )
        arc = Arc(step.word, head, step.deprel or self._predict_relation(step.word, head))
        before = self._sentence
        if self.candidate_analyses:
            for word in find_conflicting_answers(arc, self.answers):
                del self.answers[word]
                self.manual_cells.discard(Cell(word, ARC))
            self.answers[arc.word] = arc
            self._decode()
        else:
            self._sentence = replace_arcs(before, _reattach_word(before, arc))
            self.manual_cells -= find_changed_cells(before, self._sentence)
        self._mark_cell(Cell(arc.word, ARC), is_changed=arc != list_arcs(before)[arc.word - 1])

    def _predict_relation(self, word: int, head: int) -> str:
        if (provided := self.provided) and head and provided[word - 1].deprel not in (BLANK, ROOT_RELATION):
            return provided[word - 1].deprel
        scored_arcs = [
            scored_arc
            for analysis in self.candidate_analyses.values()
            for scored_arc in analysis.arcs.items()
        ]
        if matching := [
            (probability, arc.deprel) for arc, probability in scored_arcs if arc[:2] == (word, head)
        ]:
            return max(matching)[1]
        sentence = self.sentence
        if head == 0:
            return sentence.deprels[sentence.heads.index(0)]
        upos, attachment = sentence.words[word - 1].upos, describe_attachment(sentence, word, head)
        if self.candidate_analyses and (
            deprel := self._policy.model.statistics.predict_relation(upos, attachment)
        ):
            return deprel
        # A word that is attached to its own descendant swaps roles with that descendant.
        source_word = sentence.words[(head if head in sentence.list_subtree(word) else word) - 1]
        return source_word.deprel

    def _set_tag(self, step: edits.Tag) -> None:
        word, value = self._sentence.words[step.word - 1], step.value
        if step.column == "feats":
            value = join_items(sorted(value.replace("|", " ").split(), key=str.lower))
        elif step.column in ("upos", "xpos") and len(value.split()) > 1:
            raise TreebankError(f"The tag {value!r} is invalid: a tag has no spaces.")
        if step.column in ITEM_COLUMNS and step.previous is not None:
            value = merge_items(step.column, getattr(word, step.column), step.previous, value)
        if step.column == "misc":
            value = join_items([remove_spacing(value), extract_spacing(word.misc)])
        cell, is_changed = Cell(step.word, step.column), value != getattr(word, step.column)
        affects_arcs = is_changed and step.column == "upos" and self.evidence.tag_candidates
        previous_best_tree = self._find_best_tree() if affects_arcs else None
        self._mark_cell(cell, is_changed)
        if is_changed or step.column not in REVIEWED_COLUMNS:
            self._edited_cells.add(cell)
        self._write_tag(cell, value)
        if affects_arcs and self._find_best_tree() != previous_best_tree:
            self._decode()

    def _set_comments(self, step: edits.Annotate) -> None:
        lines = _make_comment_lines(step.comments)
        user_comments = Sentence([], lines).user_comments
        if reserved := [line for line in lines if line not in user_comments]:
            raise TreebankError(f"The comment “{reserved[0][2:]}” has a reserved key. Use another key.")
        if step.previous is not None:
            current = _make_comment_lines(self._sentence.user_comments)
            lines = merge_comments(current, _make_comment_lines(step.previous), lines)
        replace_comments(self._sentence, lines)

    def _adopt_annotation(self, step: edits.Adopt) -> None:
        """Copy the words, tags and arcs of a duplicate sentence, or of one side of a dispute."""
        before, adopted = self.sentence, conllu.decode(step.conllu)
        if step.annotator is None and count_provided_cells(
            align_provided(self.provided, adopted)
        ) < count_provided_cells(self.provided):
            raise TreebankError("That tree differs from the annotation that was loaded with this sentence.")
        # The space after a sentence belongs to its position in the text.
        last_token = adopted.last_token
        last_token.misc = join_items(
            [remove_spacing(last_token.misc), extract_spacing(before.last_token.misc)]
        )
        if not before.has_enhanced_graph:
            adopted.drop_enhanced_graph()
        user_comments, adopted.comments = adopted.user_comments, list(before.comments)
        has_same_forms = adopted.forms == before.forms
        self.manual_cells = find_manual_cells(before, adopted, self.manual_cells)
        self._edited_cells, self.confirmed_cells = set(), set()
        if step.annotator is None:
            # A duplicate's tags may be a model's. Those that a user set are learned from the duplicate.
            self.manual_cells -= {cell for cell in find_changed_cells(before, adopted) if cell.column != ARC}
            self.is_adopted = True
        else:
            keys = {get_comment_key(line) for line in user_comments}
            replace_comments(
                adopted,
                [line for line in before.user_comments if get_comment_key(line) not in keys] + user_comments,
            )
        if step.annotator in self.candidate_analyses and has_same_forms:
            self._sentence = adopted
            self._set_all_answers(list_arcs(adopted))
        else:
            self._reset_sentence(adopted)

    def _adopt_parse(self, step: edits.Adopt) -> None:
        """Copy the tree and tags of a reparse, preserving the cells that a user has set."""
        before, parsed = self.sentence, conllu.decode(step.conllu)
        if parsed.forms != before.forms:
            raise TreebankError("The words have changed since they were parsed. Parse again.")
        self.answers = self._get_manual_arcs(before)
        self._sentence = replace_arcs(before, list_arcs(parsed))
        for word_id, (word, parsed_word) in enumerate(
            zip(self._sentence.words, parsed.words, strict=True), 1
        ):
            if word.lemma == BLANK:  # as token edits leave it; the other words keep their tags
                has_other_upos = Cell(word_id, "upos") in self.manual_cells and word.upos != parsed_word.upos
                for column in ("lemma",) if has_other_upos else ("lemma", "upos", "xpos", "feats"):
                    if Cell(word_id, column) not in self.manual_cells:
                        setattr(word, column, getattr(parsed_word, column))
        self._replace_evidence(step.analyses, step.tag_candidates)
        self._initial_tree, self.is_adopted = list_arcs(parsed), True
        if self.answers:
            self._decode()


def _make_comment_lines(comments: Iterable[str]) -> list[str]:
    return [f"# {text}" for line in comments if (text := line.lstrip("# "))]


def list_active_steps(step_log: Iterable[edits.StoredStep]) -> list[edits.StoredStep]:
    """Return the steps in `step_log` that have not been undone."""
    active_steps: list[edits.StoredStep] = []
    for step in step_log:
        if isinstance(step, edits.Undo):
            del active_steps[-1:]
        else:
            active_steps.append(step)
    return active_steps


def _reattach_word(sentence: Sentence, arc: Arc) -> list[Arc]:
    """Return the tree with `arc` applied, and at most one other arc changed to keep it a tree."""
    arcs, root = list_arcs(sentence), sentence.heads.index(0) + 1
    old = arcs[arc.word - 1]
    if arc.head == 0 and old.head:
        arcs[root - 1] = Arc(root, arc.word, old.deprel)
    elif arc.head in sentence.list_subtree(arc.word):
        arcs[arc.head - 1] = old._replace(word=arc.head)
    arcs[arc.word - 1] = arc
    return arcs

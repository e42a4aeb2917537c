"""The context in which one user annotates one sentence. The `permissions` module decides what they may
do.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy.orm import Session

from treebank.annotation import edits
from treebank.annotation.draft import Draft
from treebank.annotation.posterior import Evidence
from treebank.config import AnnotationSettings
from treebank.enums import MACHINE_STATES, Reason, Role, State
from treebank.errors import ConflictError, TreebankError
from treebank.formats import conllu
from treebank.formats.pretokenized import find_provided_cells
from treebank.operations.annotation.concordance import find_annotated_duplicate
from treebank.operations.annotation.draft_store import DraftStore
from treebank.operations.annotation.permissions import TREELESS_REASONS, is_second_annotator
from treebank.operations.annotation.review_policy import load_review_policy
from treebank.operations.extensions.project_types import Feature, ProjectType, get_project_type
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.revisions import audits
from treebank.operations.revisions.cell_decisions import load_evidence
from treebank.operations.revisions.double_annotation import AnnotatorDecision, load_both_decisions
from treebank.storage.review import read_lexicon_rules
from treebank.storage.sentences import (
    decode_revision,
    get_current_revision,
    get_manual_cells,
    list_revisions,
    read_analyses,
)
from treebank.storage.tables.annotation import DoubleAnnotationRow, ReparseRequestRow
from treebank.storage.tables.core import RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees
from treebank.trees.analysis import Analysis
from treebank.trees.cells import Cell, find_changed_cells
from treebank.trees.tag_candidates import decode_candidates, encode_candidates


@dataclass
class AnnotationSession:
    """One user's view of one sentence within a request: the base revision and the draft."""

    session: Session
    user: UserRow
    sentence: SentenceRow
    settings: AnnotationSettings
    base_revision: RevisionRow  # the revision that the draft starts from
    double_annotation: DoubleAnnotationRow | None  # set if this user is giving or amending the second opinion
    draft_store: DraftStore

    @cached_property
    def project_type(self) -> ProjectType:
        """The type of the project."""
        return get_project_type(self.session)

    @cached_property
    def base_tree(self) -> trees.Sentence:
        """The tree that the draft starts from: that of `base_revision`, or the user's second opinion."""
        if self.double_annotation and self.double_annotation.conllu:
            return conllu.decode(self.double_annotation.conllu)
        return decode_revision(self.base_revision)

    @cached_property
    def dispute(self) -> tuple[AnnotatorDecision, AnnotatorDecision] | None:
        """The two differing opinions that this user, as a reviewer, is to adjudicate."""
        if self.double_annotation or not self.user.role.includes(Role.REVIEWER):
            return None
        double_annotation = self.session.get(DoubleAnnotationRow, self.sentence.id)
        is_disputed = (
            double_annotation and double_annotation.is_same is False and not double_annotation.is_closed
        )
        return (
            load_both_decisions(self.session, self.sentence, double_annotation)
            if double_annotation and is_disputed
            else None
        )

    @cached_property
    def candidate_analyses(self) -> dict[str, Analysis]:
        """The parsers' analyses of an undecided tree, or two annotators' differing trees, by name."""
        if self.is_amending_opinion or self.is_unassisted:
            return {}
        if self.dispute and self.base_revision.number == self.latest_number:
            first, second = self.dispute
            is_comparable = first.forms == second.forms and not (first.is_rejected or second.is_rejected)
            return {
                decision.annotator: Analysis.from_sentence(decision.tree)
                for decision in self.dispute
                if is_comparable
            }
        if self.draft_store.row:
            return self.draft_store.get_candidate_analyses()
        if self.base_revision.state not in MACHINE_STATES:
            return {}
        # Stored analyses always refer to the words of revision 1.
        first_revision = self.session.get_one(RevisionRow, (self.sentence.id, 1))
        is_parsed = (
            first_revision is self.base_revision
            or decode_revision(first_revision).forms == self.base_tree.forms
        )
        return read_analyses(self.session, self.sentence.id) if is_parsed else {}

    @property
    def has_parser_analyses(self) -> bool:
        """Whether the parsers' and the postprocessor's analyses cover the draft's initial words."""
        return self.base_revision.state in MACHINE_STATES and bool(self.candidate_analyses)

    def load_draft(self) -> Draft:
        """Return the draft after all stored steps."""
        tree = self.base_tree
        draft = self.project_type.create_draft(self.session, self.base_revision, tree)
        if draft is None:
            cut_words, evidence = frozenset[int](), Evidence(self.candidate_analyses)
            if self.has_parser_analyses:
                evidence = load_evidence(self.session, self.sentence.id, tree, self.candidate_analyses)
                cut_words = get_postprocessor().find_unreliable_arcs(
                    self.session, self.sentence.id, tree.heads
                )
            cells = get_manual_cells(self.base_revision)
            if self.is_amending_opinion:
                cells = find_changed_cells(decode_revision(self.base_revision), tree)
            is_undecided = self.base_revision.state in MACHINE_STATES
            policy = load_review_policy(self.session, self.settings)
            tree = replace(tree, provided=find_provided_cells(self.sentence.given_words, tree))
            draft = Draft(tree, evidence, policy, cut_words, cells, is_undecided)
            draft.confirmed_cells = {Cell(*cell) for cell in self.base_revision.confirmed_cells or ()}
        self.draft_store.apply_steps(draft, self.base_revision.number)
        return draft

    @property
    def draft_version(self) -> int:
        """The number of steps in the draft, including those that undo."""
        return self.draft_store.version

    @property
    def latest_number(self) -> int:
        """The number of the newest revision that is visible to this user."""
        return self.double_annotation.offered if self.double_annotation else self.sentence.revision or 0

    @property
    def is_amending_opinion(self) -> bool:
        """Whether the user has already given the second opinion, and is changing it."""
        return self.double_annotation is not None and self.double_annotation.second_id is not None

    @property
    def is_blind(self) -> bool:
        """Whether the sentence's state and history are hidden, for an audit or a double annotation."""
        return (
            not self.is_amending_opinion
            if self.double_annotation
            else self.is_unassisted or audits.has_open_audit(self.session, self.sentence)
        )

    @property
    def is_unassisted(self) -> bool:
        """Whether the sentence is sampled for double annotation from scratch, so that no parse is offered."""
        return self.base_revision.reason == Reason.FROM_SCRATCH

    def require_assistance(self) -> None:
        """Raise `TreebankError` if the user may not start from a parse or from another sentence's tree."""
        if self.is_unassisted:
            raise TreebankError("This sentence measures agreement, so it is annotated from scratch.")

    @property
    def label_baseline(self) -> trees.Sentence | None:
        """The decided tree whose labels may stay even if the scheme lacks them."""
        return None if self.base_revision.state in MACHINE_STATES else self.base_tree

    def implies_full_review(self, draft: Draft) -> bool:
        """Return whether saving `draft` counts as a full review without the user's confirmation.

        That holds for a correction of a fully reviewed or gold tree, for annotation from scratch, and
        for a grammar's reading. It does not hold if the draft adopted another tree.
        """
        is_fully_reviewed = self.base_revision.checked_whole or self.base_revision.state == State.GOLD
        return (
            is_fully_reviewed or self.is_from_scratch or not self.project_type.supports(Feature.EDIT_TREES)
        ) and not draft.is_adopted

    @property
    def is_from_scratch(self) -> bool:
        """Whether the sentence was queued without a parse, for annotation from scratch."""
        return self.base_revision.state == State.QUEUED and self.base_revision.model_id is None

    def is_equivalent_revision(self, expected_number: int, number: int) -> bool:
        """Return whether two revisions are the same, or hold the same parsers' tree in different states."""
        if expected_number == number:
            return True
        expected, other = (
            self.session.get(RevisionRow, (self.sentence.id, key)) for key in (expected_number, number)
        )
        if expected is None or other is None:
            return False
        return expected.conllu == other.conllu and {expected.state, other.state} <= set(MACHINE_STATES)

    def apply_step(self, step: edits.Step, version: int | None = None) -> Draft:
        """Apply `step` to the stored draft and return the draft. A step that is already stored is
        ignored.

        If `version` is given, it must equal `draft_version`. The caller holds the lock on the
        sentence.
        """
        draft = self.load_draft()
        if self.draft_store.has_step(step.id):
            return draft
        if version not in (None, self.draft_version):
            raise ConflictError("The draft has changed since you saw it.")
        if self.base_revision.reason in TREELESS_REASONS:
            raise TreebankError("This sentence has no tree.")
        stored_step = self._resolve_step(step)
        draft.apply_step(stored_step)
        self.draft_store.append_step(stored_step, draft, self.base_revision.number, self.candidate_analyses)
        return self.load_draft() if isinstance(step, edits.Undo) else draft

    def discard_draft(self) -> None:
        """Delete the user's draft and reparse request for the sentence."""
        self.draft_store.clear()

    def _resolve_step(self, step: edits.Step) -> edits.StoredStep:
        """Replace a step that refers to another tree with one that contains that tree."""
        if isinstance(step, edits.Reuse):
            self.require_assistance()
            if duplicate := find_annotated_duplicate(self.session, self.user, self.sentence):
                return edits.Adopt(id=step.id, conllu=duplicate.conllu)
            raise TreebankError("No identical sentence has been decided.")
        if isinstance(step, edits.TakeParse):
            request = self.session.get(ReparseRequestRow, (self.sentence.id, self.user.id))
            if request and request.analyses:
                words = conllu.decode(request.conllu).words
                rules = read_lexicon_rules(self.session, [word.form for word in words])
                candidates = map(
                    rules.restrict_candidates, words, decode_candidates(request.tag_candidates or ())
                )
                return edits.Adopt(
                    id=step.id,
                    conllu=request.conllu,
                    analyses=request.analyses,
                    tag_candidates=encode_candidates(candidates),
                )
            raise TreebankError("The sentence has not been parsed again yet.")
        for decision in self.dispute or ():
            if isinstance(step, edits.Take) and step.name == decision.annotator:
                return edits.Adopt(id=step.id, conllu=decision.conllu, annotator=decision.annotator)
        return step


def open_annotation_session(
    session: Session,
    user: UserRow,
    sentence: SentenceRow,
    settings: AnnotationSettings,
    expected_revision: int | None = None,
) -> AnnotationSession:
    """Return the user's view of a sentence.

    A new draft starts from `expected_revision`, the last one that the user has read, or from the
    current one.
    """
    draft_store = DraftStore(session, sentence.id, user.id)
    double_annotation = session.get(DoubleAnnotationRow, sentence.id)
    if double_annotation and is_second_annotator(session, user, double_annotation, draft_store.row):
        base_revision = session.get_one(RevisionRow, (sentence.id, double_annotation.offered))
        return AnnotationSession(
            session, user, sentence, settings, base_revision, double_annotation, draft_store
        )
    base_revision = get_current_revision(session, sentence)
    start_number = draft_store.row.revision if draft_store.row else expected_revision
    if start_number and start_number < base_revision.number:
        start_revision, *later_revisions = list_revisions(session, sentence.id, start_number - 1)
        # A draft is rebased on bulk replacements and automatic changes; a new draft on the user's saves too.
        if not all(
            revision.is_automatic or (revision.user_id == user.id and not draft_store.row)
            for revision in later_revisions
        ):
            base_revision = start_revision
    return AnnotationSession(session, user, sentence, settings, base_revision, None, draft_store)

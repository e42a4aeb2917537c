"""API schemas for a sentence as one annotator sees it, with the draft and the next question."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from treebank.annotation.draft import Draft
from treebank.annotation.retokenization import hash_tokenization
from treebank.enums import MACHINE_STATES, Fluency, Reason, State
from treebank.formats import conllu
from treebank.hpsg.draft import DiscriminantDraft
from treebank.operations.annotation.permissions import get_lock_reason, requires_full_review
from treebank.operations.annotation.resegmentation import find_next_sentence
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.extensions.project_types import Feature
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.revisions.thresholds import get_columns
from treebank.operations.ungrammatical.postprocessor import find_diagnosis
from treebank.storage.tables.core import UserRow
from treebank.trees.sentence import Sentence, Word, has_space_after
from treebank.trees.text_direction import is_right_to_left
from treebank.ungrammatical.fragments import Fragments
from treebank.web.api.boundary_schemas import BoundaryQuestionView, build_boundary_question_views
from treebank.web.api.hpsg_schemas import ReadingsView, build_readings_view
from treebank.web.api.review_schemas import (
    QuestionView,
    ReviewItemView,
    UnknownLabelView,
    build_question_view,
    build_review_views,
    build_unknown_label_views,
)

AnnotationTask = Literal["settle", "confirm", "adjudicate", "edit"]


class TokenView(BaseModel):
    """A surface token, which spans the words `first` to `last`."""

    form: str
    first: int
    last: int
    space_after: bool


class TreeView(BaseModel):
    """The head and relation of each word."""

    heads: list[int]
    deprels: list[str]


class DiagnosisView(BaseModel):
    """A fragmenter's predictions for the sentence."""

    fluency: float
    fluency_class: Fluency
    wrong: list[int] = Field(description="The words that are likely errors.")
    gaps: list[int] = Field(
        description="Positions of likely missing words, as the number of preceding words."
    )
    cut: list[int] = Field(description="The words whose arcs are cut, and not yet answered.")
    fragments: list[list[int]] = Field(description="The groups of words that the uncut arcs connect.")


class OpinionView(BaseModel):
    """One annotator's decision on a double-annotated sentence."""

    model_config = ConfigDict(from_attributes=True)
    annotator: str
    is_rejected: bool
    reason: str | None = Field(description="Reason for the rejection.")
    forms: list[str]
    comments: list[str]
    conllu: str


class NextSentenceView(BaseModel):
    """The next sentence of the document."""

    model_config = ConfigDict(from_attributes=True)
    sent_id: str
    state: State
    is_settled: bool = Field(description="Joining it needs `include_settled`.")


class SentenceView(BaseModel):
    """A sentence with the user's draft and the next question."""

    id: int
    sent_id: str
    state: State = Field(description="`queued` if the user is to annotate the sentence blind.")
    task: AnnotationTask
    status: str
    locked: str | None = Field(description="Why the user may not save the sentence, or null.")
    revision: int
    version: int = Field(description="Version of the draft: its number of steps, including undo steps.")
    is_stale: bool = Field(description="The draft began from an older revision.")
    can_undo: bool
    needs_whole_check: bool
    columns_to_check: list[str] = Field(
        description="The tag columns that confirming a tree covers, besides its arcs."
    )
    right_to_left: bool
    conllu: str
    words: list[Word]
    tokens: list[TokenView]
    tokenization: str = Field(description="Identifies these words. Send it with each step on a word.")
    next_sentence: NextSentenceView | None = Field(description="The sentence that a join would append.")
    dispute: list[OpinionView] | None = Field(description="For a reviewer, two opinions that differ.")
    comments: list[str]
    rivals: dict[str, TreeView] = Field(
        description="The competing trees, of the parsers or of two annotators."
    )
    answered: list[int]
    doubtful: list[int]
    boundary_question: BoundaryQuestionView | None = Field(
        description="Answer it before `question`: the alternative changes the words that arcs connect."
    )
    boundary_questions: list[BoundaryQuestionView] = Field(description="All of them, in that order.")
    question: QuestionView | None = Field(description="The arc in `review` that is most likely wrong.")
    review: list[ReviewItemView] = Field(description="All uncertain arcs, tags and lemmas, by word.")
    unknown_labels: list[UnknownLabelView]
    diagnosis: DiagnosisView | None = Field(description="Null unless the project has a fragmenter.")
    readings: ReadingsView | None = Field(description="The grammar's readings; null outside HPSG projects.")


def build_sentence_view(annotation_session: AnnotationSession, draft: Draft) -> SentenceView:
    """Return the API representation of `draft` for the user of `annotation_session`."""
    tree, task, next_sentence = (
        draft.sentence,
        _get_task(annotation_session),
        find_next_sentence(annotation_session),
    )
    scheme = load_scheme(annotation_session.session)
    boundary_questions = build_boundary_question_views(annotation_session, draft)
    return SentenceView(
        id=annotation_session.sentence.id,
        sent_id=annotation_session.sentence.sent_id,
        state=State.QUEUED if annotation_session.is_blind else annotation_session.sentence.state,
        task=task,
        status=_describe_status(annotation_session, task),
        locked=get_lock_reason(annotation_session),
        revision=annotation_session.latest_number,
        version=annotation_session.draft_version,
        is_stale=annotation_session.base_revision.number != annotation_session.latest_number,
        can_undo=annotation_session.draft_store.can_undo,
        needs_whole_check=not annotation_session.implies_full_review(draft)
        and requires_full_review(annotation_session),
        columns_to_check=list(get_columns(annotation_session.session)) if task == "confirm" else [],
        right_to_left=is_right_to_left(annotation_session.sentence.text),
        conllu=conllu.encode(tree),
        words=tree.words,
        tokens=_build_token_views(tree),
        tokenization=hash_tokenization(tree),
        next_sentence=NextSentenceView.model_validate(next_sentence) if next_sentence else None,
        dispute=list(map(OpinionView.model_validate, annotation_session.dispute))
        if annotation_session.dispute
        else None,
        comments=[line.lstrip("# ") for line in tree.user_comments],
        rivals={
            name: TreeView(heads=analysis.heads, deprels=analysis.deprels)
            for name, analysis in draft.candidate_analyses.items()
        },
        answered=sorted(draft.answers),
        doubtful=draft.uncertain_words,
        boundary_question=next(iter(boundary_questions), None),
        boundary_questions=boundary_questions,
        question=build_question_view(draft, scheme),
        review=build_review_views(draft, scheme),
        unknown_labels=build_unknown_label_views(tree, annotation_session.label_baseline, scheme),
        diagnosis=_build_diagnosis_view(annotation_session, draft),
        readings=build_readings_view(draft) if isinstance(draft, DiscriminantDraft) else None,
    )


def _get_task(annotation_session: AnnotationSession) -> AnnotationTask:
    if annotation_session.dispute:
        return "adjudicate"
    if annotation_session.is_amending_opinion or annotation_session.base_revision.state not in MACHINE_STATES:
        return "edit"
    is_agreed = annotation_session.base_revision.reason in (
        Reason.LOW_CONFIDENCE,
        Reason.DISPUTED_BOUNDARY,
        Reason.SENT_BACK,
        Reason.HELD_OUT,
    )
    return "confirm" if is_agreed or annotation_session.base_revision.state == State.AGREED else "settle"


def _describe_status(annotation_session: AnnotationSession, task: AnnotationTask) -> str:
    revision = annotation_session.base_revision
    if annotation_session.dispute:
        return f"{' and '.join(decision.annotator for decision in annotation_session.dispute)} differ"
    if annotation_session.double_annotation and annotation_session.is_amending_opinion:
        return "Your second opinion" + (
            ": rejected" if annotation_session.double_annotation.is_rejected else ""
        )
    if revision.reason == Reason.DISPUTED_BOUNDARY:
        return "The parsers agree, but the segmenters differ"
    if task == "confirm":  # an audited tree must look like an agreed tree with low confidence
        return (
            "Accepted automatically"
            if annotation_session.sentence.state == State.AGREED and not annotation_session.is_blind
            else "The parsers agree"
        )
    user_id = (
        revision.user_id if revision.reason == Reason.REPLACED else revision.annotator_id or revision.user_id
    )
    name = annotation_session.session.get_one(UserRow, user_id).name if user_id else ""
    review_scope = "fully reviewed" if revision.checked_whole else "questions answered"
    rejection = f"Rejected by {name}" if name else "Rejected"
    if revision.detail:
        rejection += f": {revision.detail}"
    return {
        Reason.IMPORTED: "Imported gold",
        Reason.DISAGREEMENT: "The parsers differ",
        Reason.INVALID: "The parsers agree, but the tree breaks a rule",
        Reason.CONTRADICTED: "Accepted earlier, but the new parsers are confident of another arc",
        Reason.UNPARSED: "Not ranked yet"
        if not annotation_session.project_type.supports(Feature.EDIT_TREES)
        else "Not parsed: give each word its head, relation and tag",
        Reason.PREFERRED: f"Follows earlier corrections: {revision.detail}",
        Reason.FROM_SCRATCH: "To measure agreement, give each word its head, relation and UPOS",
        Reason.RESOLVED: f"Settled by {name}: {review_scope}",
        Reason.RESOLVED_WITH_ERRORS: f"Saved with validation errors by {name}",
        Reason.REJECTED: rejection,
        Reason.UNPARSABLE: f"Not parsed: {revision.detail}",
        Reason.UPDATED: f"Updated by {name}, {revision.detail}",
        Reason.REPLACED: f"Changed by {name}: {revision.detail}",
    }.get(revision.reason, f"{name}: {revision.detail}" if name else f"{revision.detail}")


def _build_token_views(tree: Sentence) -> list[TokenView]:
    tokens: list[TokenView] = []
    for token, words in tree.iter_tokens():
        previous_word_id = tokens[-1].last if tokens else 0
        tokens.append(
            TokenView(
                form=token.form,
                first=previous_word_id + 1,
                last=previous_word_id + len(words),
                space_after=has_space_after(token),
            )
        )
    return tokens


def _build_diagnosis_view(annotation_session: AnnotationSession, draft: Draft) -> DiagnosisView | None:
    if not annotation_session.has_parser_analyses or draft.cut_words is None:
        return None
    if (
        diagnosis := find_diagnosis(
            annotation_session.session,
            annotation_session.sentence.id,
            len(annotation_session.base_tree.words),
        )
    ) is None:
        return None
    tree = draft.sentence
    cut_words = frozenset(
        word for word in draft.cut_words - draft.answers.keys() if tree.words[word - 1].head
    )
    return DiagnosisView(
        fluency=round(diagnosis.fluency, 1),
        fluency_class=Fluency.FLUENT if diagnosis.is_fluent else Fluency.DISFLUENT,
        wrong=diagnosis.wrong,
        gaps=diagnosis.gaps,
        cut=sorted(cut_words),
        fragments=Fragments(tree, cut_words).groups,
    )

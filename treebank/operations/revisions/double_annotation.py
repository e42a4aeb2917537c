"""Double annotation: two annotators decide a sentence independently, and their agreement is measured."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from treebank.annotation.comments import get_comment_key
from treebank.config import AnnotationSettings
from treebank.enums import MACHINE_STATES, Reason, State
from treebank.formats import conllu
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.revisions.comments import add_comment
from treebank.selection.statistics import compute_percent
from treebank.storage.sentences import apply_replacements, decode_revision, get_current_revision
from treebank.storage.tables.annotation import DoubleAnnotationRow, NoteRow
from treebank.storage.tables.core import DocumentRow, RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees

_COMPARED_COLUMNS = ("head", "deprel", "upos", "xpos", "feats", "lemma", "misc")


class AnnotatorDecision(NamedTuple):
    """One annotator's decision on a sentence. `reason` is set only for a rejection."""

    annotator: str
    is_rejected: bool
    reason: str | None
    tree: trees.Sentence

    @property
    def forms(self) -> list[str]:
        """The word forms of the tree."""
        return self.tree.forms

    @property
    def comments(self) -> list[str]:
        """The user comments of the tree, without the leading `#`."""
        return [line.lstrip("# ") for line in self.tree.user_comments]

    @property
    def conllu(self) -> str:
        """The tree as CoNLL-U."""
        return conllu.encode(self.tree)


def build_awaiting_opinion_condition(user: UserRow) -> ColumnElement[bool]:
    """Return a condition on `SentenceRow`: it awaits a second opinion that `user` may give."""
    is_pending = (DoubleAnnotationRow.second_id.is_(None), DoubleAnnotationRow.first_id != user.id)
    return SentenceRow.id.in_(select(DoubleAnnotationRow.sentence_id).where(*is_pending))


def sample_for_second_opinion(
    session: Session,
    user: UserRow,
    sentence: SentenceRow,
    base_revision: RevisionRow,
    settings: AnnotationSettings,
) -> None:
    """Request a second opinion on `double_share` percent of the parsers' trees that `user` decides.

    That share includes the sentences that were sampled for annotation from scratch when they were claimed.
    An assigned document is not sampled, because the queue gives it to nobody else.
    """
    is_from_parsers = base_revision.state in MACHINE_STATES and (base_revision.is_automatic)
    share = settings.double_share / 100
    scratch_share = share * settings.scratch_share / 100 if base_revision.state == State.QUEUED else 0
    is_sampled = random.random() * (1 - scratch_share) < share - scratch_share
    if (
        is_from_parsers
        and (is_sampled or base_revision.reason == Reason.FROM_SCRATCH)
        and session.get(DoubleAnnotationRow, sentence.id) is None
        and session.get_one(DocumentRow, sentence.document_id).assignee_id is None
    ):
        session.add(
            DoubleAnnotationRow(sentence_id=sentence.id, offered=base_revision.number, first_id=user.id)
        )


def update_after_revision(session: Session, sentence: SentenceRow) -> bool:
    """Update the double annotation after a user's revision. Return whether a second opinion is pending.

    An amendment by the first annotator is compared again. Any other revision ends the double
    annotation, but a dispute that nobody has adjudicated resumes when the first annotator's tree returns.
    """
    double_annotation = session.get(DoubleAnnotationRow, sentence.id)
    if double_annotation is None:
        return False
    is_amendment = get_current_revision(session, sentence).annotator_id == double_annotation.first_id
    if double_annotation.is_closed:
        if not (is_amendment and _is_dispute_unresolved(session, sentence, double_annotation)):
            return False
        double_annotation.is_closed = False
    if double_annotation.second_id is None:
        if not is_amendment:
            session.delete(double_annotation)
        return is_amendment
    if is_amendment:
        _compare_decisions(session, sentence, double_annotation)
    else:
        double_annotation.is_closed = True
    return False


def store_second_opinion(
    session: Session,
    user: UserRow,
    sentence: SentenceRow,
    tree: trees.Sentence,
    is_rejected: bool,
    reason: str | None,
) -> None:
    """Store or amend the second opinion. If the two differ, the first stays current and is flagged."""
    double_annotation = session.get_one(DoubleAnnotationRow, sentence.id)
    double_annotation.second_id = user.id
    double_annotation.is_same = False
    double_annotation.decided_at = func.now()
    double_annotation.conllu = conllu.encode(tree)
    double_annotation.is_rejected = is_rejected
    double_annotation.rejection_reason = reason
    _compare_decisions(session, sentence, double_annotation)


def load_second_opinion(session: Session, double_annotation: DoubleAnnotationRow) -> AnnotatorDecision:
    """Return a second opinion that has been given, with the sentence's later replacements applied."""
    sentence_id, base_number = double_annotation.sentence_id, double_annotation.offered
    text = double_annotation.conllu or session.get_one(RevisionRow, (sentence_id, base_number)).conllu or ""
    tree = apply_replacements(session, sentence_id, base_number, conllu.decode(text))
    name = session.get_one(UserRow, double_annotation.second_id).name
    return AnnotatorDecision(name, double_annotation.is_rejected, double_annotation.rejection_reason, tree)


def load_both_decisions(
    session: Session, sentence: SentenceRow, double_annotation: DoubleAnnotationRow
) -> tuple[AnnotatorDecision, AnnotatorDecision]:
    """Return the first opinion, which is the current revision, and the second."""
    current, name = (
        get_current_revision(session, sentence),
        session.get_one(UserRow, double_annotation.first_id).name,
    )
    is_rejected = current.state == State.SET_ASIDE
    first = AnnotatorDecision(
        name, is_rejected, current.detail if is_rejected else None, decode_revision(current)
    )
    return first, load_second_opinion(session, double_annotation)


def find_new_comments(
    first: AnnotatorDecision, second: AnnotatorDecision, base_tree: trees.Sentence
) -> tuple[list[str], list[str]]:
    """Return the sentence comments that only the second annotator added, as `(mergeable, conflicting)`.

    A comment conflicts if the first annotator's tree has another value for its key.
    """
    keys = {get_comment_key(line) for line in first.tree.user_comments}
    added = [
        line
        for line in second.tree.user_comments
        if line not in (*first.tree.user_comments, *base_tree.user_comments)
    ]
    conflicting = [line for line in added if get_comment_key(line) in keys]
    return [line for line in added if line not in conflicting], conflicting


def _is_dispute_unresolved(
    session: Session, sentence: SentenceRow, double_annotation: DoubleAnnotationRow
) -> bool:
    """Return whether the dispute's flag is open, and the sentence has the text that both annotators saw."""
    flag = session.get(NoteRow, double_annotation.flag_id) if double_annotation.flag_id else None
    initial_tree = decode_revision(session.get_one(RevisionRow, (sentence.id, double_annotation.offered)))
    has_same_text = trees.remove_whitespace(initial_tree.text) == trees.remove_whitespace(sentence.text)
    return flag is not None and flag.is_open and has_same_text


def _compare_decisions(
    session: Session, sentence: SentenceRow, double_annotation: DoubleAnnotationRow
) -> None:
    """Update the agreement counts, and replace the flag that describes the differences."""
    first, second = load_both_decisions(session, sentence, double_annotation)
    double_annotation.words = None
    double_annotation.same_heads = None
    double_annotation.same_arcs = None
    double_annotation.same_tags = None
    if first.is_rejected or second.is_rejected:
        rejection = first if first.is_rejected else second
        description = f"{rejection.annotator} rejected the sentence"
        differences = [f"{description} ({rejection.reason})" if rejection.reason else description]
        differences = [] if first.is_rejected == second.is_rejected else differences
    elif first.tree.forms != second.tree.forms:
        differences = ["they cut it into different words"]
    else:
        word_pairs = list(zip(first.tree.words, second.tree.words, strict=True))
        double_annotation.words = len(word_pairs)
        double_annotation.same_heads = sum(
            first_word.head == second_word.head for first_word, second_word in word_pairs
        )
        double_annotation.same_arcs = sum(
            (first_word.head, first_word.deprel) == (second_word.head, second_word.deprel)
            for first_word, second_word in word_pairs
        )
        double_annotation.same_tags = sum(
            first_word.upos == second_word.upos for first_word, second_word in word_pairs
        )
        differences = [
            f"{first_word.form}: {column} {getattr(first_word, column)} or {getattr(second_word, column)}"
            for first_word, second_word in word_pairs
            for column in _COMPARED_COLUMNS
            if getattr(first_word, column) != getattr(second_word, column)
        ]
        if not differences and (
            difference := get_project_type(session).describe_difference(first.tree, second.tree)
        ):
            differences = [difference]
        elif not differences:
            base_tree = decode_revision(
                session.get_one(RevisionRow, (sentence.id, double_annotation.offered))
            )
            _, conflicting = find_new_comments(first, second, base_tree)
            differences = [f"{second.annotator} wrote “{line.lstrip('# ')}”" for line in conflicting]
    double_annotation.is_same = not differences
    flag = session.get(NoteRow, double_annotation.flag_id) if double_annotation.flag_id else None
    text = f"{first.annotator} and {second.annotator} differ: {'; '.join(differences)}"
    if flag and not (differences and flag.text == text):
        flag.is_open = False
    if differences and not (flag and flag.is_open):
        double_annotation.flag_id = add_comment(
            session, session.get_one(UserRow, double_annotation.second_id), sentence, text, is_flag=True
        ).id


def compute_annotator_agreement(session: Session) -> list[dict[str, Any]]:
    """Return the inter-annotator agreement of each pair of annotators, in percent.

    Sentences that both annotated from scratch have their own row.
    """
    first, second = aliased(UserRow), aliased(UserRow)
    is_from_scratch = RevisionRow.reason.in_((Reason.FROM_SCRATCH, Reason.UNPARSED)).label("is_from_scratch")
    names = (func.least(first.name, second.name), func.greatest(first.name, second.name), is_from_scratch)
    columns = (
        DoubleAnnotationRow.words,
        DoubleAnnotationRow.same_heads,
        DoubleAnnotationRow.same_arcs,
        DoubleAnnotationRow.same_tags,
    )
    sums = (func.coalesce(func.sum(column), 0) for column in columns)
    query = (
        select(*names, func.count(), func.count().filter(DoubleAnnotationRow.is_same.is_(True)), *sums)
        .select_from(DoubleAnnotationRow)
        .join(
            RevisionRow,
            (RevisionRow.sentence_id == DoubleAnnotationRow.sentence_id)
            & (RevisionRow.number == DoubleAnnotationRow.offered),
        )
        .join(first, first.id == DoubleAnnotationRow.first_id)
        .join(second, second.id == DoubleAnnotationRow.second_id)
    )
    rows: Sequence[Any] = session.execute(query.group_by(*names).order_by(*names)).all()
    return [
        {
            "people": keys[:2],
            "from_scratch": keys[2],
            "sentences": sentence_count,
            "identical": compute_percent(identical_count, sentence_count),
            "uas": compute_percent(same_heads, word_count),
            "las": compute_percent(same_arcs, word_count),
            "upos": compute_percent(same_tags, word_count),
        }
        for *keys, sentence_count, identical_count, word_count, same_heads, same_arcs, same_tags in rows
    ]

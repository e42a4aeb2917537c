"""Sample dev and test by document. Loaded documents get a split before parsing, and count once fully
reviewed.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, exists, func, select, true, update
from sqlalchemy.orm import Session, aliased

from treebank.enums import DataSplit, Reason, State
from treebank.errors import TreebankError
from treebank.operations.revisions.state_changes import queue_agreed
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.tables.core import CorpusRow, DocumentRow, SentenceRow

EVALUATION_SPLITS = (DataSplit.DEV, DataSplit.TEST)
NEEDS_FULL_REVIEW = and_(SentenceRow.state != State.SET_ASIDE, ~SentenceRow.checked_whole)

_GOLD_HELD_OUT_PERCENT = 10
# The latest documents with which dev and test start, so that a small project has both.
_FIRST_DEV_INDEX = 4
_FIRST_TEST_INDEX = 6
_FIRST_GOLD_TEST_INDEX = 9  # a small seed is needed for training
_IS_LOADED = DocumentRow.corpus_id.in_(select(CorpusRow.id).where(~CorpusRow.is_gold))
_DOCUMENT_SENTENCE = aliased(SentenceRow)
_HAS_SENTENCE = exists().where(_DOCUMENT_SENTENCE.document_id == DocumentRow.id).correlate(DocumentRow)
_HAS_UNREVIEWED_SENTENCE = _HAS_SENTENCE.where(
    _DOCUMENT_SENTENCE.state != State.SET_ASIDE, ~_DOCUMENT_SENTENCE.checked_whole
)


class ReviewPlan(NamedTuple):
    """The documents selected for a full review, and the size of their unreviewed part."""

    split: DataSplit
    document_ids: list[int]
    sentence_count: int
    word_count: int


def generate_splits(
    session: Session,
    percent: float,
    corpora: ColumnElement[bool] = ~CorpusRow.is_gold,
    first_test_index: int = _FIRST_TEST_INDEX,
) -> Iterator[DataSplit]:
    """Yield the splits of the project's next sampled documents: `percent` percent each to dev and to test.

    The sequence continues from the documents of `corpora`, so it does not depend on how documents are
    divided among files. Dev and test are spread evenly, and the first documents go to train.
    """
    sampled = select(func.count()).select_from(DocumentRow).join(CorpusRow)
    sampled = sampled.where(corpora, ~CorpusRow.has_fixed_split)
    fraction = percent / 100

    def is_sampled(index: int, first_index: int, phase: float) -> bool:
        offset = max(phase, 1 - (first_index + 1) * fraction) if fraction else 0
        return int(round((index + 1) * fraction + offset, 9)) > int(round(index * fraction + offset, 9))

    for index in count(session.execute(sampled).scalar_one()):
        if is_sampled(index, first_test_index, phase=0):
            yield DataSplit.TEST
        else:
            yield DataSplit.DEV if is_sampled(index, _FIRST_DEV_INDEX, phase=0.5) else DataSplit.TRAIN


def generate_gold_splits(session: Session, corpus_id: int | None = None) -> Iterator[DataSplit]:
    """Yield the splits of the next gold documents without an official split, or again those of a corpus."""
    is_earlier = true() if corpus_id is None else CorpusRow.id < corpus_id
    return generate_splits(
        session, _GOLD_HELD_OUT_PERCENT, CorpusRow.is_gold & is_earlier, _FIRST_GOLD_TEST_INDEX
    )


def count_sentences_by_split(session: Session, corpus_id: int) -> dict[DataSplit, int]:
    """Return the sentence count of each non-empty split of a corpus. An unparsed paragraph counts as one."""
    query = (
        select(DocumentRow.split, func.count()).join(SentenceRow).where(SentenceRow.corpus_id == corpus_id)
    )
    return dict(session.execute(query.group_by(DocumentRow.split).order_by(DocumentRow.split)).all())


def select_reviewed_documents(split: DataSplit) -> Select[int]:
    """Select the ids of the loaded documents of `split` whose sentences are all fully reviewed.

    Partly reviewed documents would bias the scores, because annotators receive the hard sentences
    first.
    """
    started_ids = select(SentenceRow.document_id).where(SentenceRow.checked_whole)
    finished = select(DocumentRow.id).where(DocumentRow.id.in_(started_ids), ~_HAS_UNREVIEWED_SENTENCE)
    return finished.where(_IS_LOADED, DocumentRow.split == split).correlate(None)


def select_pending_review_documents() -> Select[int]:
    """Select the ids of the documents whose requested review is incomplete."""
    return select(DocumentRow.id).where(DocumentRow.is_requested, _HAS_UNREVIEWED_SENTENCE)


def request_review(session: Session, split: DataSplit, words: int) -> int:
    """Put documents with about `words` words at the head of the queue, and return their word count."""
    plan = plan_review(session, split, words)
    queue_review(session, plan)
    return plan.word_count


def plan_review(session: Session, split: DataSplit, words: int) -> ReviewPlan:
    """Select unreviewed documents of `split` with about `words` words, under an advisory lock."""
    acquire_advisory_lock(session, "held out")
    unreviewed_words = select(func.sum(SentenceRow.words)).where(
        SentenceRow.document_id == DocumentRow.id, NEEDS_FULL_REVIEW
    )
    candidates = select(DocumentRow.id, unreviewed_words.scalar_subquery()).where(
        _IS_LOADED,
        DocumentRow.split == split,
        ~DocumentRow.is_requested,
        _HAS_UNREVIEWED_SENTENCE,
        ~_HAS_SENTENCE.where(_DOCUMENT_SENTENCE.state == State.WAITING),
    )
    document_ids, selected_word_count = [], 0
    shuffled = candidates.order_by(func.hashint8(DocumentRow.id)).execution_options(yield_per=100)
    with session.execute(shuffled) as rows:
        for document_id, word_count in rows:
            document_ids.append(document_id)
            if (selected_word_count := selected_word_count + word_count) >= words:
                break
    if not document_ids:
        raise TreebankError(
            f"No parsed {split} document is left to check. `splits.held_out` percent of the documents that "
            f"are loaded go to {split}, so load more text."
        )
    sentences = select(func.count()).where(SentenceRow.document_id.in_(document_ids), NEEDS_FULL_REVIEW)
    return ReviewPlan(split, document_ids, session.execute(sentences).scalar_one(), selected_word_count)


def queue_review(session: Session, plan: ReviewPlan) -> None:
    """Put the documents of `plan` at the head of the queue, including their agreed sentences."""
    split, document_ids = plan.split, plan.document_ids
    session.execute(update(DocumentRow).where(DocumentRow.id.in_(document_ids)).values(is_requested=True))
    queue_agreed(session, SentenceRow.document_id.in_(document_ids), Reason.HELD_OUT, f"for {split}")


def get_review_progress(session: Session) -> dict[DataSplit, dict[str, Any]]:
    """Return, for dev and test, the sentence counts that are usable and that await a requested review."""

    def count_sentences(split: DataSplit, *conditions: Any) -> int:
        query = (
            select(func.count()).select_from(SentenceRow).join(DocumentRow).where(DocumentRow.split == split)
        )
        return session.execute(query.where(*conditions)).scalar_one()

    return {
        split: {
            "checked": count_sentences(
                split, SentenceRow.checked_whole, DocumentRow.id.in_(select_reviewed_documents(split))
            ),
            "requested": count_sentences(split, DocumentRow.is_requested, NEEDS_FULL_REVIEW),
        }
        for split in EVALUATION_SPLITS
    }

"""Measure corpora: the size of each split, and the gold that no export holds."""

from typing import NamedTuple

from sqlalchemy import distinct, func, select
from sqlalchemy.orm import Session

from treebank.enums import TIERS, DataSplit
from treebank.storage.tables.core import CorpusRow, DocumentRow, SentenceRow, StateCountRow


class SplitSize(NamedTuple):
    """The size of one split of a corpus."""

    document_count: int
    word_count: int  # separated by white space, in text that is not parsed yet


class TreeCounts(NamedTuple):
    """A number of trees, and of their words."""

    sentence_count: int
    word_count: int


def measure_splits(session: Session, corpus_id: int) -> dict[DataSplit, SplitSize]:
    """Return the size of each split in which the corpus `corpus_id` has a sentence."""
    sizes = (
        select(DocumentRow.split, func.count(distinct(DocumentRow.id)), func.sum(SentenceRow.words))
        .join(SentenceRow)
        .where(SentenceRow.corpus_id == corpus_id)
        .group_by(DocumentRow.split)
        .order_by(DocumentRow.split)
    )
    return {split: SplitSize(*counts) for split, *counts in session.execute(sizes)}


def count_training_only(session: Session) -> TreeCounts:
    """Return the counts of the trees that are excluded from every export."""
    sentence_count, word_count = session.execute(
        select(func.sum(StateCountRow.sentences), func.sum(StateCountRow.words))
        .join(CorpusRow, CorpusRow.id == StateCountRow.corpus_id)
        .where(CorpusRow.is_training_only, StateCountRow.state.in_(TIERS))
    ).one()
    return TreeCounts(int(sentence_count or 0), int(word_count or 0))

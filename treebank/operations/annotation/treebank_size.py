"""Measure the project's own annotated training data, which decides whether the treebank counts as small."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Select, exists, func, select, text
from sqlalchemy.orm import Session

from treebank.enums import SMALL_TREEBANK_SENTENCES, DataSplit, State
from treebank.storage.tables.core import CorpusRow, DocumentRow, RevisionRow, SentenceRow

_IS_ANNOTATED = text("sentences.state IN ('gold', 'human')")  # a literal, which matches the partial index


class TreebankSize(NamedTuple):
    """The size of the annotated training data. Counting stops at `SMALL_TREEBANK_SENTENCES`."""

    sentence_count: int
    seed_sentence_count: int  # the imported ones
    word_count: int

    @property
    def is_small(self) -> bool:
        """Whether the queue selects sentences for coverage, and retraining is early and short."""
        return self.sentence_count < SMALL_TREEBANK_SENTENCES


def select_annotated_sentences() -> Select[int]:
    """Select the ids of up to `SMALL_TREEBANK_SENTENCES` gold and human sentences of the train split.

    Trees of a related language are excluded.
    """
    return (
        select(SentenceRow.id)
        .join(CorpusRow, CorpusRow.id == SentenceRow.corpus_id)
        .join(DocumentRow, DocumentRow.id == SentenceRow.document_id)
        .where(_IS_ANNOTATED, ~CorpusRow.is_related, DocumentRow.split == DataSplit.TRAIN)
        .limit(SMALL_TREEBANK_SENTENCES)
    )


def measure_treebank(session: Session, as_of: datetime | None = None) -> TreebankSize:
    """Return the size of the annotated training data, without sentences first annotated after `as_of`."""
    query = select_annotated_sentences().add_columns(SentenceRow.words, CorpusRow.is_gold)
    if as_of:
        query = query.where(
            exists().where(
                RevisionRow.sentence_id == SentenceRow.id,
                RevisionRow.state.in_((State.GOLD, State.HUMAN)),
                RevisionRow.created_at <= as_of,
            )
        )
    rows = query.subquery()
    totals = select(
        func.count(), func.count().filter(rows.c.is_gold), func.coalesce(func.sum(rows.c.words), 0)
    )
    return TreebankSize(*session.execute(totals).one())

"""Report the sizes of the splits, and move documents between them."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from sqlalchemy import ARRAY, BigInteger, ColumnElement, any_, exists, func, literal, select, update
from sqlalchemy.orm import Session

from treebank.enums import TIERS, DataSplit, ModelState, format_count
from treebank.errors import ConflictError, TreebankError
from treebank.formats.ud_repository import compute_min_split_words, find_size_errors
from treebank.operations.corpora import holdout
from treebank.operations.corpora.ingest import acquire_ingest_lock
from treebank.operations.releases.contents import IS_FOR_UD, select_publishable
from treebank.operations.releases.store import RELEASE_LOCK
from treebank.operations.releases.ud_checks import count_ud_releasable
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.sentences import get_corpus_id
from treebank.storage.tables.core import CorpusRow, DocumentRow, ModelRow, SentenceRow
from treebank.storage.tables.releases import ReleasedSentenceRow, ReleaseRow

log = logging.getLogger(__name__)

_LARGE_TREEBANK_WORDS = 110_000  # from this size, UD recommends a tenth each for dev and test
_IS_TRAINED_ON = SentenceRow.text_key.in_(
    select(func.unnest(ModelRow.learnt)).where(ModelRow.state == ModelState.ACTIVE)
)


@dataclass
class CorpusMove:
    """The result of `move_corpus`. The field names are the keys of its `--json` output."""

    corpus: str
    moved_sentences: int
    splits: dict[DataSplit, int]  # the sentence counts after the move
    remarks: list[str]


def describe_splits(session: Session) -> dict[str, Any]:
    """Return the word counts and review progress of each split, and the UD size requirements not yet met."""
    exported = select_publishable(DocumentRow.split, func.sum(SentenceRow.words)).where(
        SentenceRow.state.in_(TIERS)
    )
    words, review_progress = (
        dict(session.execute(exported.group_by(DocumentRow.split)).all()),
        holdout.get_review_progress(session),
    )
    sentence_count, ud_words = count_ud_releasable(session)
    return {
        "splits": {
            split: {
                "words": words.get(split, 0),
                "words_for_ud": ud_words[split],
                **review_progress.get(split, {}),
            }
            for split in DataSplit
        },
        "short_for_ud": find_size_errors(sentence_count, ud_words),
    }


def move_corpus(session: Session, name: str, split: DataSplit | None, held_out_percent: float) -> CorpusMove:
    """Move all documents of the corpus `name` to `split`, or with None sample their splits.

    `held_out_percent` applies to the sampling of a loaded corpus. Raise `TreebankError` if a released
    sentence would change its split.
    """
    _acquire_split_locks(session)
    corpus = session.get_one(CorpusRow, get_corpus_id(session, name), populate_existing=True)
    if corpus.is_related and split != DataSplit.TRAIN:
        raise TreebankError(f"{name} is in a related language, so its trees can only be in train.")
    moves = {}
    if split or corpus.has_fixed_split:
        next_splits = (
            repeat(split)
            if split
            else holdout.generate_gold_splits(session)
            if corpus.is_gold
            else holdout.generate_splits(session, held_out_percent)
        )
        documents = select(DocumentRow.id, DocumentRow.split).filter_by(corpus_id=corpus.id)
        rows = session.execute(documents.order_by(DocumentRow.first_passage)).all()
        moves = {
            row.id: target for row, target in zip(rows, next_splits, strict=False) if target != row.split
        }
    is_moved = _build_document_condition(list(moves))
    is_released = SentenceRow.sent_id.in_(select(ReleasedSentenceRow.sent_id))
    if released_count := _count_sentences(session, is_moved, is_released):
        raise TreebankError(
            f"Nothing was moved. {name} has {format_count(released_count, 'sentence')} in a release, and "
            "a released sentence never changes its split."
        )
    remarks = list(_describe_trained_sentences(session, moves))
    _move_documents(session, moves)
    corpus.has_fixed_split = split is not None
    splits = holdout.count_sentences_by_split(session, corpus.id)
    if split is None and not splits.keys() & set(holdout.EVALUATION_SPLITS):
        remarks.append("The corpus has too few documents for the sample to include one for dev or test.")
    return CorpusMove(name, _count_sentences(session, is_moved), splits, remarks)


def reassign_splits(session: Session) -> int:
    """Reassign the documents without a fixed split by their UD-releasable words, and return how many moved.

    Held-out documents stay held out where possible, and those that the active model was trained on are
    held out last. Raise a `TreebankError` once a release exists.
    """
    _acquire_split_locks(session)
    if session.scalar(select(exists(ReleaseRow))):
        raise TreebankError("The splits are fixed, since a release has been made.")
    rows = session.execute(
        select_publishable(
            DocumentRow.id,
            DocumentRow.split,
            CorpusRow.has_fixed_split,
            func.sum(SentenceRow.words).label("words"),
        )
        .where(IS_FOR_UD)
        .group_by(DocumentRow.id, CorpusRow.has_fixed_split)
        .order_by(func.hashint8(DocumentRow.id))
    ).all()
    total_words = sum(row.words for row in rows)
    words = {
        split: sum(row.words for row in rows if row.has_fixed_split and row.split == split)
        for split in DataSplit
    }
    movable_rows, assignments = [row for row in rows if not row.has_fixed_split], {}
    trained_ids = set(session.scalars(select(SentenceRow.document_id).where(_IS_TRAINED_ON).distinct()))
    movable_rows.sort(key=lambda row: row.id in trained_ids)
    for split in (DataSplit.TEST, DataSplit.DEV):
        for row in sorted(movable_rows, key=lambda row: (row.split != split, row.split == DataSplit.TRAIN)):
            min_words = compute_min_split_words(total_words, words[DataSplit.TEST])
            recommended_words = (
                total_words // 11
                if total_words >= _LARGE_TREEBANK_WORDS
                else (total_words - words[DataSplit.TEST]) // 10
            )
            remaining_train_words = total_words - words[DataSplit.TEST] - words[DataSplit.DEV] - row.words
            is_needed, leaves_enough_train = (
                words[split] < min_words[split],
                remaining_train_words >= max(min_words[DataSplit.TRAIN], 1),
            )
            if (
                row.id not in assignments
                and (is_needed or words[split] < recommended_words)
                and (leaves_enough_train or (is_needed and not min_words[DataSplit.TRAIN]))
            ):
                assignments[row.id] = split
                words[split] += row.words
    moves = {
        row.id: split
        for row in movable_rows
        if (split := assignments.get(row.id, DataSplit.TRAIN)) != row.split
    }
    for remark in _describe_trained_sentences(session, moves):
        log.warning("%s", remark)
    _move_documents(session, moves)
    return len(moves)


def _acquire_split_locks(session: Session) -> None:
    """Exclude releases, loads, imports and withdrawals. Raise during a release, which can take minutes."""
    if not acquire_advisory_lock(session, RELEASE_LOCK, wait=False):
        raise ConflictError("A release is being made. Try again when it has finished.")
    acquire_ingest_lock(session)
    acquire_advisory_lock(session, "corpora")


def _move_documents(session: Session, moves: Mapping[int, DataSplit]) -> None:
    if moves:
        rows = [
            {"id": document_id, "split": split, "is_requested": False} for document_id, split in moves.items()
        ]
        session.execute(update(DocumentRow), rows)


def _describe_trained_sentences(session: Session, moves: Mapping[int, DataSplit]) -> Iterator[str]:
    """Yield a warning if `moves` holds out sentences that the active model was trained on."""
    held_out_ids = [document_id for document_id, split in moves.items() if split != DataSplit.TRAIN]
    if trained_count := _count_sentences(session, _build_document_condition(held_out_ids), _IS_TRAINED_ON):
        yield (
            f"The active model was trained on {format_count(trained_count, 'sentence')} now in dev or test, "
            "so they cannot measure it. Run `treebank train --from-scratch` for a model without them."
        )


def _build_document_condition(document_ids: list[int]) -> ColumnElement[bool]:
    return SentenceRow.document_id == any_(literal(document_ids, ARRAY(BigInteger)))


def _count_sentences(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.execute(select(func.count()).select_from(SentenceRow).where(*conditions)).scalar_one()

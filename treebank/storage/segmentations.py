"""Store the segmenters' evidence with each sentence, for reparses and for the queue's questions."""

import hashlib
import json
from collections.abc import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from treebank.storage.database import copy_rows
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.selection import SegmentationRow
from treebank.trees.segmentation import SegmentationEvidence, UncertainBoundary
from treebank.trees.sentence import MAX_WORDS, Sentence


def store_segmentations(session: Session, sentences: Mapping[int, Sentence]) -> None:
    """Store the evidence of those of `sentences`, keyed by sentence id, that have any."""
    rows = [
        {
            "sentence_id": sentence_id,
            "words_key": hash_forms(sentence),
            "word_confidences": list(map(float, evidence.word_confidences)),
            "sentence_confidence": float(evidence.sentence_confidence),
            "is_sentence_given": evidence.is_sentence_given,
            "disputed_word_ids": evidence.disputed_word_ids,
            "disputed_boundary_ids": evidence.disputed_boundary_ids,
            "uncertain_boundaries": json.dumps(evidence.uncertain_boundaries),
        }
        for sentence_id, sentence in sentences.items()
        if (evidence := sentence.segmentation) and len(sentence.words) <= MAX_WORDS
    ]
    if rows:
        session.execute(
            delete(SegmentationRow).where(is_any_of(SegmentationRow.sentence_id, list(sentences)))
        )
        copy_rows(session, SegmentationRow, rows)


def read_segmentation(session: Session, sentence_id: int, tree: Sentence) -> SegmentationEvidence | None:
    """Return the sentence's evidence, or None if it has none or `tree` has other words than it refers to."""
    return _read_segmentations(session, {sentence_id: tree}).get(sentence_id)


def attach_segmentations(session: Session, sentences: Mapping[int, Sentence]) -> None:
    """Set `segmentation` on those of `sentences`, keyed by sentence id, whose words have evidence."""
    for sentence_id, evidence in _read_segmentations(session, sentences).items():
        sentences[sentence_id].segmentation = evidence


def _read_segmentations(session: Session, trees: Mapping[int, Sentence]) -> dict[int, SegmentationEvidence]:
    query = select(SegmentationRow.__table__).where(is_any_of(SegmentationRow.sentence_id, list(trees)))
    return {
        row.sentence_id: SegmentationEvidence(
            row.word_confidences,
            row.sentence_confidence,
            row.is_sentence_given,
            row.disputed_word_ids,
            row.disputed_boundary_ids,
            list(map(UncertainBoundary.from_list, row.uncertain_boundaries)),
        )
        for row in session.execute(query)
        if row.words_key == hash_forms(trees[row.sentence_id])
    }


def hash_forms(sentence: Sentence) -> int:
    """Return the `words_key` of the forms of `sentence`."""
    digest = hashlib.blake2b("\t".join(sentence.forms).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)

"""Tables for the evidence that automatic acceptance uses."""

from typing import Any

from sqlalchemy import BigInteger, ForeignKey, SmallInteger
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.core import Base


class SegmentationRow(Base):
    """The `SegmentationEvidence` of a sentence that the segmenters found in raw text."""

    __tablename__ = "segmentations"
    sentence_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("sentences.id"), primary_key=True)
    words_key: Mapped[int] = mapped_column(BigInteger)  # a hash of the word forms that the row refers to
    word_confidences: Mapped[list[float]] = mapped_column(ARRAY(REAL))
    sentence_confidence: Mapped[float] = mapped_column(REAL)
    is_sentence_given: Mapped[bool]
    disputed_word_ids: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger))
    disputed_boundary_ids: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger))
    uncertain_boundaries: Mapped[list[Any]] = mapped_column(JSONB)  # `UncertainBoundary` arrays


class CorpusCalibrationRow(Base):
    """The evidence that a corpus's thresholds are derived from. It changes only under the rule's lock."""

    __tablename__ = "corpus_calibrations"
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"), primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))  # that parsed most of the sampled trees
    evidence: Mapped[dict[str, Any]]  # a `CorpusEvidence`
    signature: Mapped[str]  # of the corpus's size and audit, the model and the rule, at collection time
    is_enforced: Mapped[bool]  # the stored trees have been checked against the resulting thresholds
    needs_audit: Mapped[bool]  # stricter than dev, with few audit results so far

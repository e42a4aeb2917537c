"""Tables for ungrammatical text."""

from typing import Annotated, Any

from sqlalchemy import Index, SmallInteger
from sqlalchemy.dialects.postgresql import ARRAY, REAL
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.annotation import SentenceKey
from treebank.storage.tables.core import Base, Now

SmallIntArray = Annotated[list[int], mapped_column(ARRAY(SmallInteger))]


class AuxiliaryModelRow(Base):
    """A model outside the ensemble: a fragmenter, named after its method, or a semantic role model."""

    __tablename__ = "side_models"
    name: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]  # of its directory as a ZIP file
    facts: Mapped[dict[str, Any]]
    created_at: Mapped[Now]


class DiagnosisRow(Base):
    """The fragmenter's output from the sentence's latest parse."""

    __tablename__ = "diagnoses"
    sentence_id: Mapped[SentenceKey]
    heads: Mapped[SmallIntArray]  # 0 for the root of each fragment
    wrong: Mapped[SmallIntArray]  # the ids of replaced or unnecessary words
    gaps: Mapped[SmallIntArray]  # the ids of the words after which something is missing
    fluency: Mapped[float] = mapped_column(REAL)
    is_fluent: Mapped[bool]
    __table_args__ = (Index("diagnoses_by_class", "is_fluent", "sentence_id"),)

    def find_cut_words(self, heads: list[int]) -> frozenset[int]:
        """Return the ids of the words whose arc in `heads` is not in any fragment."""
        head_pairs = enumerate(zip(heads, self.heads, strict=True), 1)
        return frozenset(word for word, (head, fragment_head) in head_pairs if head and head != fragment_head)

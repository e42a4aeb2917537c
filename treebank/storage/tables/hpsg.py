"""Tables of an HPSG project."""

from sqlalchemy import BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.core import Base


class ProfileFileRow(Base):
    """One file of a corpus's profile. All files are stored, so that an export preserves their content."""

    __tablename__ = "profile_files"
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"), primary_key=True)
    path: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]


class ItemRow(Base):
    """The HPSG item of a sentence, with its parse forest."""

    __tablename__ = "items"
    # Deferred, because a worker replaces the sentence's row.
    sentence_id: Mapped[int] = mapped_column(
        BigInteger, ForeignKey("sentences.id", deferrable=True, initially="DEFERRED"), primary_key=True
    )
    parse_id: Mapped[str | None]  # in its profile
    content: Mapped[bytes | None]  # its words, forest and rules; None if it has no reading
    ranked: Mapped[bytes | None]  # the best readings, as ranked by the latest model

"""Tables of releases. They have no foreign key to sentences, so a release survives their deletion."""

from typing import Annotated, Any

from sqlalchemy import BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from treebank.enums import DataSplit, State
from treebank.storage.tables.core import Base, Id, Now

ReleaseKey = Annotated[int, mapped_column(ForeignKey("releases.id"), primary_key=True)]


class ReleaseRow(Base):
    """A frozen version of the treebank."""

    __tablename__ = "releases"
    id: Mapped[Id]
    version: Mapped[str] = mapped_column(unique=True)
    ud_name: Mapped[str | None]  # the repository name, for a UD release
    summary: Mapped[dict[str, Any]]
    created_at: Mapped[Now]


class ReleaseFileRow(Base):
    """One file of a release, stored compressed in `chunks` so that later versions write identical bytes."""

    __tablename__ = "release_files"
    release_id: Mapped[ReleaseKey]
    path: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]  # of the compressed content


class ReleasedSentenceRow(Base):
    """One sentence of a release."""

    __tablename__ = "released"
    release_id: Mapped[ReleaseKey]
    sent_id: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int]
    split: Mapped[DataSplit]
    tier: Mapped[State]
    digest: Mapped[int] = mapped_column(BigInteger)  # of the revision's CoNLL-U

"""Tables for annotation in progress and for quality control."""

from datetime import datetime
from typing import Annotated, Any

from sqlalchemy import BigInteger, CheckConstraint, ForeignKey, ForeignKeyConstraint, Index, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.core import Base, BigId, Flag, Now

SentenceKey = Annotated[int, mapped_column(BigInteger, ForeignKey("sentences.id"), primary_key=True)]
UserKey = Annotated[int, mapped_column(ForeignKey("users.id"), primary_key=True)]


class ClaimRow(Base):
    """A user's expiring exclusive claim on a sentence."""

    __tablename__ = "claims"
    sentence_id: Mapped[SentenceKey]
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), unique=True)
    expires_at: Mapped[datetime]


class SkipRow(Base):
    """A sentence that a user has skipped in the queue."""

    __tablename__ = "skips"
    sentence_id: Mapped[SentenceKey]
    user_id: Mapped[UserKey]


class DraftRow(Base):
    """A user's unsaved edits to one revision. All of the user's browser tabs append to the same steps."""

    __tablename__ = "drafts"
    sentence_id: Mapped[SentenceKey]
    user_id: Mapped[UserKey]
    revision: Mapped[int]
    rivals: Mapped[list[Any]] = mapped_column(JSONB)  # `[name, analysis]` pairs as of the draft's creation
    __table_args__ = (Index("drafts_by_user", "user_id"),)


class DraftStepRow(Base):
    """One step of a draft, with a snapshot of the draft after it so that no request replays the others."""

    __tablename__ = "draft_steps"
    sentence_id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[dict[str, Any]]
    id_hash: Mapped[str | None]  # MD5 of the client's id for the step
    active_number: Mapped[int]  # of the last step that is not undone after this one; 0 if there is none
    snapshot: Mapped[dict[str, Any] | None] = mapped_column(JSONB(none_as_null=True))
    snapshot_revision: Mapped[int | None]  # the revision that the snapshot was computed from
    __table_args__ = (
        ForeignKeyConstraint(
            ["sentence_id", "user_id"], ["drafts.sentence_id", "drafts.user_id"], ondelete="CASCADE"
        ),
        Index("draft_steps_by_id", "sentence_id", "user_id", "id_hash"),
    )


class ReparseRequestRow(Base):
    """A user's request to parse a draft's words, and later the worker's result."""

    __tablename__ = "reparses"
    sentence_id: Mapped[SentenceKey]
    user_id: Mapped[UserKey]
    job_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("jobs.id"), unique=True)
    conllu: Mapped[str]
    analyses: Mapped[dict[str, Any] | None]  # empty if the parsers failed
    tag_candidates: Mapped[list[Any] | None] = mapped_column(JSONB(none_as_null=True))


class NoteRow(Base):
    """A comment on a sentence. An open flag requests a reviewer and excludes the sentence from the queue."""

    __tablename__ = "notes"
    id: Mapped[BigId]
    sentence_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("sentences.id"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    text: Mapped[str]
    is_flag: Mapped[Flag]
    is_open: Mapped[Flag]
    created_at: Mapped[Now]
    __table_args__ = (
        CheckConstraint("is_flag OR NOT is_open", "only_flags_are_open"),
        Index("notes_by_sentence", "sentence_id"),
        Index("notes_open", "sentence_id", postgresql_where="is_open"),
    )


class AuditRow(Base):
    """An agreed tree that was sampled for review."""

    __tablename__ = "audits"
    sentence_id: Mapped[SentenceKey]
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"))
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))
    was_right: Mapped[bool | None]
    revision: Mapped[int]  # the revision under audit: agreed, or held back by its corpus's threshold
    wrong_columns: Mapped[list[str]] = mapped_column(ARRAY(Text), server_default="{}")  # of tags


class DoubleAnnotationRow(Base):
    """A sentence for two annotators. The first's decision is a revision, and the second's is stored here."""

    __tablename__ = "second_opinions"
    sentence_id: Mapped[SentenceKey]
    offered: Mapped[int]  # the base revision of both annotators
    first_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    second_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    conllu: Mapped[str | None]  # may be None for a rejection
    is_same: Mapped[bool | None]
    words: Mapped[int | None]  # None if the two cannot be compared word by word
    same_heads: Mapped[int | None]
    same_arcs: Mapped[int | None]
    same_tags: Mapped[int | None]
    is_rejected: Mapped[Flag]
    rejection_reason: Mapped[str | None]
    decided_at: Mapped[datetime | None]
    flag_id: Mapped[int | None] = mapped_column(BigInteger, ForeignKey("notes.id", ondelete="SET NULL"))
    is_closed: Mapped[Flag]  # adjudicated or superseded, so that the comparison is final
    __table_args__ = (
        CheckConstraint("first_id <> second_id", "two_people"),
        CheckConstraint("(second_id IS NULL) = (is_same IS NULL)", "compared_when_given"),
        Index("second_opinions_due", "sentence_id", postgresql_where="second_id IS NULL"),
        Index("second_opinions_by_user", "second_id", "decided_at"),
        Index("second_opinions_by_flag", "flag_id", postgresql_where="flag_id IS NOT NULL"),
    )

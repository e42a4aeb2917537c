"""The core tables. Invariants are constraints, and only `migrations/` creates the schema.

An attribute's name is its column's name.
"""

from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Any

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    DateTime,
    Double,
    Enum,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Text,
    UniqueConstraint,
    column,
    false,
    func,
    literal_column,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from treebank.enums import DataSplit, JobKind, JobState, ModelState, Reason, Role, State

SCHEMA_REVISION = "0015"

Id = Annotated[int, mapped_column(Identity(), primary_key=True)]
BigId = Annotated[int, mapped_column(BigInteger, Identity(), primary_key=True)]
Now = Annotated[datetime, mapped_column(server_default=func.now())]
Flag = Annotated[bool, mapped_column(server_default=false())]
Count = Annotated[int, mapped_column(server_default="0")]


def _make_enum_type(enum_class: type[StrEnum], type_name: str) -> Enum:
    """Return the PostgreSQL enum type `type_name`, which stores the members' values."""
    return Enum(
        enum_class, name=type_name, values_callable=lambda members: [member.value for member in members]
    )


class Base(DeclarativeBase):
    """The declarative base, with the constraint naming convention and the column type of each Python
    type.
    """

    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ck": "%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: Text,
        datetime: DateTime(timezone=True),
        dict[str, Any]: JSONB,
        JobKind: _make_enum_type(JobKind, "jobkind"),
        JobState: _make_enum_type(JobState, "jobstate"),
        ModelState: _make_enum_type(ModelState, "modelstate"),
        Reason: _make_enum_type(Reason, "reason"),
        Role: _make_enum_type(Role, "role"),
        DataSplit: _make_enum_type(DataSplit, "split"),
        State: _make_enum_type(State, "state"),
    }


class ProjectStateRow(Base):
    """One key of the project state that all processes share, on every host."""

    __tablename__ = "facts"
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(JSONB)


class UserRow(Base):
    """An account, with the hashes of its credentials."""

    __tablename__ = "users"
    id: Mapped[Id]
    name: Mapped[str]
    role: Mapped[Role]
    password_hash: Mapped[str | None]
    session_key: Mapped[str] = mapped_column(unique=True)  # sign-ins refer to it; a new value revokes them
    link_hash: Mapped[str | None] = mapped_column(unique=True)  # of a one-time sign-in link
    link_expires_at: Mapped[datetime | None]
    token_hash: Mapped[str | None] = mapped_column(unique=True)  # for the API
    is_disabled: Mapped[Flag]  # accounts are never deleted, because revisions refer to them
    created_at: Mapped[Now]
    __table_args__ = (
        Index("users_name_key", func.lower(text("name")), unique=True),
        CheckConstraint("(link_hash IS NULL) = (link_expires_at IS NULL)", "links_expire"),
    )


class CorpusRow(Base):
    """One imported or loaded file."""

    __tablename__ = "corpora"
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    source: Mapped[str]
    is_gold: Mapped[bool]
    format: Mapped[str]
    digest: Mapped[str]  # of the content, independent of file name, line endings and compression
    is_enhanced: Mapped[bool]
    passages: Mapped[int]
    passages_stored: Mapped[Count]  # fewer while a load is running or interrupted
    created_at: Mapped[Now]
    is_training_only: Mapped[Flag]  # gold that is excluded from exports
    is_related: Mapped[Flag]  # in another language, so it is excluded from evaluation
    meta: Mapped[dict[str, Any]] = mapped_column(server_default="{}")  # such as its license and genre
    labels: Mapped[dict[str, Any] | None] = mapped_column(JSONB(none_as_null=True), deferred=True)  # of gold
    withdrawal_count: Mapped[Count]  # partial withdrawals; a running load stops when this changes
    has_fixed_split: Mapped[Flag]  # from the file name or the user; otherwise splits are sampled by document
    __table_args__ = (
        UniqueConstraint("is_gold", "format", "digest"),
        CheckConstraint("passages_stored BETWEEN 0 AND passages", "stored_once"),
        CheckConstraint("is_training_only OR NOT is_related", "related_is_for_training"),
    )


class DocumentRow(Base):
    """A document of a corpus, which is the unit of splits and of assignment."""

    __tablename__ = "documents"
    id: Mapped[BigId]
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"))
    first_passage: Mapped[int]
    name: Mapped[str | None]  # None for a run of sentences in a file without document marks
    split: Mapped[DataSplit]
    assignee_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    is_requested: Mapped[Flag]  # held-out loaded text for which an admin has requested a full review
    meta: Mapped[dict[str, Any] | None]
    __table_args__ = (
        UniqueConstraint("corpus_id", "first_passage"),
        Index("documents_requested", "id", postgresql_where="is_requested"),
        Index("documents_assigned", "assignee_id", "id", postgresql_where="assignee_id IS NOT NULL"),
    )


class SentenceRow(Base):
    """A sentence's position and state. Its annotation is in `revisions`.

    A waiting row of running text holds a paragraph or a part of one. The worker truncates it to its
    first sentence and adds rows for the others.
    """

    __tablename__ = "sentences"
    id: Mapped[BigId]
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"))
    document_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("documents.id"))
    passage: Mapped[int]  # the 0-based index of the paragraph, line or CoNLL-U sentence in the file
    start: Mapped[int]  # the character offset in the passage
    line: Mapped[int]  # the line number in the file
    opens_paragraph: Mapped[bool]  # whether its passage starts a paragraph
    sent_id: Mapped[str] = mapped_column(unique=True)
    text: Mapped[str]
    text_key: Mapped[int] = mapped_column(BigInteger)  # excludes dev and test duplicates from training
    words: Mapped[int]
    state: Mapped[State]
    revision: Mapped[int | None]
    job_id: Mapped[int | None] = mapped_column(BigInteger, ForeignKey("jobs.id"))
    # The CoNLL-U of a pretokenized sentence. After the first parse it is retained only if it has annotation.
    given_words: Mapped[str | None]
    doubt: Mapped[float] = mapped_column(REAL, server_default="0")  # the expected number of wrong arcs
    checked_whole: Mapped[Flag]  # copied from the current revision
    joined_at: Mapped[int | None]  # its offset in the sentence it was merged into, excluding whitespace
    __table_args__ = (
        UniqueConstraint("corpus_id", "passage", "start"),
        ForeignKeyConstraint(
            ["id", "revision", "state"],
            ["revisions.sentence_id", "revisions.number", "revisions.state"],
            deferrable=True,
            initially="DEFERRED",
            use_alter=True,
        ),
        CheckConstraint("(state = 'waiting') = (revision IS NULL)", "only_waiting_lacks_a_revision"),
        CheckConstraint("(state = 'waiting') = (job_id IS NOT NULL)", "waiting_has_a_job"),
        Index("sentences_waiting", "job_id", postgresql_where="job_id IS NOT NULL"),
        Index("sentences_set_aside", "id", postgresql_where="state = 'set_aside'"),
        Index("sentences_queued", "corpus_id", "passage", "start", postgresql_where="state = 'queued'"),
        Index("sentences_queued_by_document", "document_id", postgresql_where="state = 'queued'"),
        Index("sentences_by_document", "document_id"),
        Index("sentences_quickest", "doubt", "id", postgresql_where="state = 'queued'"),
        Index(
            "sentences_useful",
            literal_column("(doubt / sqrt(words))"),
            "id",
            postgresql_where="state = 'queued'",
        ),
        Index(
            "sentences_lots", "corpus_id", func.hashint8(column("id")), postgresql_where="state = 'agreed'"
        ),
        Index(
            "sentences_unchecked",
            *("corpus_id", "passage", "start"),
            postgresql_where="state IN ('agreed', 'human') AND NOT checked_whole",
        ),
        Index("sentences_checked", "id", "words", postgresql_where="checked_whole"),
        Index("sentences_decided", "text_key", postgresql_where="state IN ('gold', 'human')"),
        Index("sentences_by_text", "text_key"),
    )


class SegmentRow(Base):
    """The content index: one row for each `formats.segments.Segment` of the text that a corpus holds.

    Parsing, splitting and joining do not change a corpus's text, so they do not change these rows.
    """

    __tablename__ = "segments"
    id: Mapped[BigId]
    key: Mapped[int] = mapped_column(BigInteger)
    document_id: Mapped[int] = mapped_column(BigInteger)  # no foreign key, which would need another index
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"))
    size: Mapped[int]
    before_key: Mapped[int]
    after_key: Mapped[int]
    nested_count: Mapped[int]  # the number of directly following ids that are nested in this segment
    divisions: Mapped[int] = mapped_column(SmallInteger)
    is_first: Mapped[bool]  # in the stored part of its passage
    is_last: Mapped[bool]
    __table_args__ = (
        Index("segments_by_text_before", "key", "before_key", "after_key"),
        Index("segments_by_text_after", "key", "after_key"),
        Index("segments_by_corpus", "corpus_id"),
    )


class PassageLineRow(Base):
    """Where a passage is in its file, if it has lost characters or may lack its first sentence."""

    __tablename__ = "passage_lines"
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"), primary_key=True)
    passage: Mapped[int] = mapped_column(primary_key=True)
    line: Mapped[int]
    removed_offsets: Mapped[list[int] | None] = mapped_column(ARRAY(Integer))  # as in `CleanedText`


class RevisionRow(Base):
    """One version of a sentence, with its author and reason. A trigger makes rows immutable."""

    __tablename__ = "revisions"
    sentence_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("sentences.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[State]
    reason: Mapped[Reason]
    detail: Mapped[str | None]
    conllu: Mapped[str | None]
    confidence: Mapped[float | None]
    model_id: Mapped[int | None] = mapped_column(ForeignKey("models.id"))
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    created_at: Mapped[Now]
    checked_whole: Mapped[Flag]  # fully reviewed: an annotator checked every arc and tag
    replacement_id: Mapped[int | None] = mapped_column(ForeignKey("replacements.id"))  # also set by an undo
    decisions: Mapped[list[Any] | None] = mapped_column(JSONB(none_as_null=True))  # on HPSG discriminants
    # `user_id` caused this revision. `annotator_id` decided or rejected its tree, perhaps in an earlier one.
    annotator_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    # `[word, column]` for each cell that a user set, which no parser may overwrite.
    manual_cells: Mapped[list[Any] | None] = mapped_column(JSONB(none_as_null=True))
    # Those of `manual_cells` that were shown as uncertain, and confirmed without a change.
    confirmed_cells: Mapped[list[Any] | None] = mapped_column(JSONB(none_as_null=True))
    has_validation_errors: Mapped[Flag]  # that a user's edit introduced or accepted
    # The other fields of the `Confidence` of a valid agreed tree.
    column_confidences: Mapped[list[float] | None] = mapped_column(ARRAY(Double))
    has_uncertain_segmentation: Mapped[Flag]
    __table_args__ = (
        UniqueConstraint("sentence_id", "number", "state"),
        CheckConstraint("state <> 'waiting'", "not_waiting"),
        CheckConstraint("conllu IS NOT NULL OR state = 'set_aside'", "has_a_tree"),
        CheckConstraint("state <> 'human' OR annotator_id IS NOT NULL", "human_names_the_person"),
        CheckConstraint("state <> 'agreed' OR model_id IS NOT NULL", "agreed_names_the_model"),
        CheckConstraint("annotator_id IS NULL OR state IN ('human', 'set_aside')", "annotator_decided"),
        CheckConstraint("state = 'human' OR NOT checked_whole", "only_people_check"),
        CheckConstraint("(state = 'gold') = (reason = 'imported')", "only_gold_is_imported"),
        CheckConstraint("confidence BETWEEN 0 AND 1", "confidence_is_a_probability"),
        Index(
            "revisions_by_user",
            *("user_id", "created_at"),
            postgresql_where="user_id IS NOT NULL AND replacement_id IS NULL",
        ),
        Index("revisions_replaced", "replacement_id", postgresql_where="replacement_id IS NOT NULL"),
        Index(
            "revisions_forms",
            func.forms_of(text("conllu")),
            postgresql_using="gin",
            postgresql_where="state IN ('gold', 'human')",
        ),
    )

    def list_set_cells(self) -> list[Any]:
        """Return those of `manual_cells` that were set, as opposed to confirmed."""
        return [cell for cell in self.manual_cells or () if cell not in (self.confirmed_cells or ())]

    @property
    def is_automatic(self) -> bool:
        """Whether no user edited this sentence itself: a parse, a state change or a bulk replacement."""
        return self.user_id is None or self.replacement_id is not None


class ReplacementRow(Base):
    """A bulk replacement of one label in all matches of a search."""

    __tablename__ = "replacements"
    id: Mapped[Id]
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    description: Mapped[str]
    sentences: Mapped[Count]
    is_undone: Mapped[Flag]
    created_at: Mapped[Now]


# Finds every revision with given words, whatever its multiword tokens and spacing.
Index("revisions_by_words", func.compute_words_key(RevisionRow.conllu))


class AnalysisRow(Base):
    """One parser's tree and alternative arcs for a sentence, as four parallel arrays."""

    __tablename__ = "analyses"
    sentence_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("sentences.id"), primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), primary_key=True)
    parser: Mapped[str] = mapped_column(primary_key=True)
    tree_size: Mapped[int] = mapped_column(SmallInteger)  # the number of leading arcs that form the tree
    words: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger))
    heads: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger))
    deprels: Mapped[list[str]] = mapped_column(ARRAY(Text))
    probabilities: Mapped[list[float]] = mapped_column(ARRAY(REAL))
    __table_args__ = (
        CheckConstraint(
            "tree_size BETWEEN 1 AND cardinality(words) AND cardinality(words) = "
            "ALL (ARRAY[cardinality(heads), cardinality(deprels), cardinality(probabilities)])",
            "whole_arcs",
        ),
    )


class StateCountRow(Base):
    """A change in the counts of one state. Triggers on `sentences` append rows, so counting takes no
    lock.
    """

    __tablename__ = "tallies"
    id: Mapped[BigId]
    corpus_id: Mapped[int] = mapped_column(ForeignKey("corpora.id"))
    state: Mapped[State]
    sentences: Mapped[int] = mapped_column(BigInteger)
    words: Mapped[int] = mapped_column(BigInteger)
    day: Mapped[date] = mapped_column(server_default=func.current_date())


class ModelRow(Base):
    """A trained ensemble: two parsers and their text pipeline."""

    __tablename__ = "models"
    id: Mapped[Id]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("models.id"))  # active when this was trained
    state: Mapped[ModelState]
    reason: Mapped[str]
    options: Mapped[dict[str, Any]]
    trained_on: Mapped[dict[str, Any]]  # sentence counts by tier
    scores: Mapped[dict[str, Any]]  # on dev
    calibration: Mapped[dict[str, Any]]
    labels: Mapped[dict[str, Any]]
    risk_model: Mapped[dict[str, Any] | None] = mapped_column(JSONB(none_as_null=True), deferred=True)
    validity_level: Mapped[int]
    training_seconds: Mapped[float]
    created_at: Mapped[Now]
    snapshot: Mapped[dict[str, Any]] = mapped_column(server_default="{}")  # describes the training run
    learnt: Mapped[list[int]] = mapped_column(ARRAY(BigInteger), server_default="{}", deferred=True)
    """The text keys of the training sentences of this model and of its warm-start ancestors."""
    shortfall: Mapped[float] = mapped_column(server_default="0")  # LAS below the best earlier model
    served_at: Mapped[datetime | None]  # when it was last activated
    __table_args__ = (
        Index("models_one_in_service", "state", unique=True, postgresql_where="state = 'in_service'"),
    )


class ModelFileRow(Base):
    """One file of a model. Its content is in `chunks`."""

    __tablename__ = "model_files"
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), primary_key=True)
    path: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]
    __table_args__ = (CheckConstraint(r"path ~ '^\w[\w.-]*(/\w[\w.-]*)*$'", "path_stays_inside"),)


class ChunkRow(Base):
    """A part of a stored file. Files with the same content are stored once."""

    __tablename__ = "chunks"
    sha256: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    content: Mapped[bytes]


class JobRow(Base):
    """A background job. A broker message contains only its id."""

    __tablename__ = "jobs"
    id: Mapped[BigId]
    kind: Mapped[JobKind]
    state: Mapped[JobState] = mapped_column(server_default=JobState.PENDING)
    rank: Mapped[Count]  # a batch's index in its corpus; lowest first, which interleaves corpora
    attempt: Mapped[Count]  # only the latest attempt may store results
    failures: Mapped[Count]  # failed attempts that are not attributed to the text
    lease_until: Mapped[datetime | None]
    sent_at: Mapped[datetime | None]
    progress: Mapped[float | None]  # 0 for a batch while the parsers are running on it
    treebank_size: Mapped[int | None]  # the sentence count when training was requested
    error: Mapped[str | None]
    created_at: Mapped[Now]
    finished_at: Mapped[datetime | None]
    crashes: Mapped[Count]  # worker crashes while the parsers were running on the batch
    __table_args__ = (
        CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", "running_has_a_lease"),
        CheckConstraint("(kind = 'parse') = (treebank_size IS NULL)", "training_knows_its_size"),
        Index("jobs_unfinished", "state", "kind", "rank", "id", postgresql_where="state <> 'done'"),
        Index("jobs_sent", "kind", "sent_at", postgresql_where="state = 'pending' AND sent_at IS NOT NULL"),
        Index("jobs_trainings", "id", postgresql_where="kind <> 'parse'"),
        Index(
            "jobs_one_training",
            text("(true)"),
            unique=True,
            postgresql_where="kind <> 'parse' AND state IN ('pending', 'running')",
        ),
    )


class ReparseBatchRow(Base):
    """The sentences that a parse job reparses after a new model is activated."""

    __tablename__ = "refreshes"
    job_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("jobs.id"), primary_key=True)
    sentence_ids: Mapped[list[int]] = mapped_column(ARRAY(BigInteger))
    is_front: Mapped[bool]  # at the head of the queue, which is reparsed regardless of the time budget
    seconds: Mapped[float | None]  # the duration; None until the batch is done


class WorkerRow(Base):
    """The latest heartbeat of a worker process."""

    __tablename__ = "workers"
    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    seen_at: Mapped[Now]

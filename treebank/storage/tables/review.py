"""Tables for the review of tags, and for the lexicon."""

from typing import Any

from sqlalchemy import BigInteger, ForeignKey, Index, SmallInteger, func, text
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.annotation import SentenceKey
from treebank.storage.tables.core import Base, BigId

# The expected number of errors in an entry. Each verified occurrence makes the others less suspicious.
LEXICON_PRIORITY = "(machine_count * risk / (1 + verified_count))"


class TagCandidatesRow(Base):
    """The tagger's candidates from a sentence's latest parse, before any lexicon rule."""

    __tablename__ = "tag_candidates"
    sentence_id: Mapped[SentenceKey]
    words_key: Mapped[int] = mapped_column(BigInteger)  # a hash of the word forms that the row refers to
    content: Mapped[bytes]  # JSON from `encode_candidates`, compressed with zlib


class CellDecisionRow(Base):
    """The value that an annotator set or confirmed in the context that `key` stands for."""

    __tablename__ = "cell_decisions"
    id: Mapped[BigId]
    sentence_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("sentences.id"))
    key: Mapped[int] = mapped_column(BigInteger)
    value: Mapped[str]
    __table_args__ = (
        Index("cell_decisions_by_key", "key", "id"),
        Index("cell_decisions_by_sentence", "sentence_id"),
    )


class LexiconEntryRow(Base):
    """One analysis of a form, with its counts as of the revisions that have left `lexicon_changes`."""

    __tablename__ = "lexicon_entries"
    key: Mapped[int] = mapped_column(
        BigInteger, primary_key=True, autoincrement=False
    )  # hashes the four columns
    form: Mapped[str]
    lemma: Mapped[str]
    upos: Mapped[str]
    feats: Mapped[str]
    verified_count: Mapped[int]  # occurrences that are gold, or that an annotator set or confirmed
    machine_count: Mapped[int]
    risk: Mapped[float]  # the mean probability that a machine-annotated occurrence has an error
    __table_args__ = (
        Index("lexicon_entries_by_priority", text(LEXICON_PRIORITY), "verified_count", "key"),
        Index(
            "lexicon_entries_by_form",
            func.lower(func.left(text("form"), 100)).label("prefix"),
            postgresql_ops={"prefix": "text_pattern_ops"},
        ),
    )


class LexiconChangeRow(Base):
    """A revision whose words are still to be added to the lexicon, or subtracted. A trigger appends rows."""

    __tablename__ = "lexicon_changes"
    id: Mapped[BigId]
    sentence_id: Mapped[int] = mapped_column(BigInteger)
    number: Mapped[int]
    sign: Mapped[int] = mapped_column(SmallInteger)


class LexiconRuleRow(Base):
    """A `LexiconRule`. Its decision is a replacement, and undoing that deletes the row."""

    __tablename__ = "lexicon_rules"
    id: Mapped[BigId]
    replacement_id: Mapped[int] = mapped_column(ForeignKey("replacements.id"))
    form: Mapped[str]
    conditions: Mapped[dict[str, Any]]
    new_values: Mapped[dict[str, Any]]
    __table_args__ = (Index("lexicon_rules_by_form", "form", postgresql_using="hash"),)

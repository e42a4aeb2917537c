"""Store a file's passages as a corpus, documents and sentences. Import and load share this module."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ARRAY, Text, any_, literal, select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, InputFormat
from treebank.errors import InputError
from treebank.formats.boundaries import find_terminal_boundaries
from treebank.formats.conllu import repair_sent_id
from treebank.formats.files import Source
from treebank.formats.text import Passage
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.storage.database import acquire_advisory_lock, allocate_ids, copy_rows
from treebank.storage.names import allocate_unique_names
from treebank.storage.tables.core import CorpusRow, DocumentRow, SentenceRow
from treebank.storage.tables.releases import ReleasedSentenceRow, ReleaseRow
from treebank.trees.sentence import compute_text_key
from treebank.utils.batching import batch_by_length

UNMARKED_DOCUMENT_SENTENCES = 20  # sentences that count as a document where the file marks none
MAX_SENT_ID_LENGTH = 500
_LONG_SENTENCE_CHARACTERS = 200
_MAX_LISTED_RENAMINGS = 5
_BATCH_CHARACTERS = 320_000  # of text that is compared and stored at once


@dataclass
class FileSummary:
    """The digest and properties of a file, from a full scan before anything is stored."""

    source: Source
    format: InputFormat
    digest: str = ""
    passage_count: int = 0
    marks_documents: bool = False
    is_enhanced: bool = False


@dataclass
class IngestReport:
    """The result of importing or loading one file."""

    source: str
    corpus: str | None  # None for an empty file
    unit: str = "sentence"  # the unit of the counts
    added: int = 0
    already_there: int = 0
    renamed: int = 0
    skipped: int = 0  # malformed sentences that `--skip-bad` left out
    changed: int = 0  # stored gold sentences that the file annotates differently; these were not applied
    machine_trees: int = 0  # trees excluded from an import because a parser made them
    metadata_updates: int = 0  # stored documents whose metadata or id the file corrected
    splits: dict[DataSplit, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # describe the first renamed sent_ids
    remarks: list[str] = field(default_factory=list)  # the license, repairs, skips and validation errors


class LocatedPassage(NamedTuple):
    """A passage with its position in the file."""

    number: int  # from 0
    offset: int  # the length of all earlier passages, plus one for each
    passage: Passage
    first_number: int  # of the first passage of its document
    first_passage: Passage

    @property
    def next_offset(self) -> int:
        """The offset of the following passage."""
        return self.offset + len(self.passage.text) + 1


class PassagePart(NamedTuple):
    """The characters from `start` to `stop` of a passage, which become one row of `sentences`."""

    located: LocatedPassage
    start: int
    stop: int
    line: int

    @classmethod
    def from_passage(cls, located: LocatedPassage) -> "PassagePart":
        """Return the part that covers the entire passage."""
        return cls(located, 0, len(located.passage.text), located.passage.line)

    @property
    def text(self) -> str:
        """The characters of the part."""
        return self.located.passage.text[self.start : self.stop]


def scan_file(source: Source, format: InputFormat, passages: Iterable[Passage]) -> FileSummary:
    """Consume all `passages` of `source`, and return their summary. Raise on the first input error."""
    file_summary, digest = FileSummary(source, format), hashlib.sha256()
    for passage in passages:
        file_summary.passage_count += 1
        # Plain text marks only the start of the file.
        file_summary.marks_documents |= passage.starts_document and format != InputFormat.TEXT
        if passage.pretokenized:
            file_summary.is_enhanced |= passage.pretokenized.is_enhanced
            if len(passage.pretokenized.sent_id or "") > MAX_SENT_ID_LENGTH:
                raise InputError(
                    source.name, passage.line, f"sent_id is longer than {MAX_SENT_ID_LENGTH} characters"
                )
        content = passage.pretokenized.conllu if passage.pretokenized else " ".join(passage.text.split())
        digest.update(f"{passage.starts_document:d}{content}\0".encode())
    file_summary.digest = digest.hexdigest()
    return file_summary


def locate_passages(file_summary: FileSummary, passages: Iterable[Passage]) -> Iterator[LocatedPassage]:
    """Yield all passages of a file with their numbers, offsets and documents."""
    offset = run_sentence_count = 0
    for number, passage in enumerate(passages):
        opens_document = (
            passage.starts_document
            if file_summary.marks_documents
            else run_sentence_count >= UNMARKED_DOCUMENT_SENTENCES
        )
        if number == 0 or opens_document:
            first_number, first_passage, run_sentence_count = number, passage, 0
        if not file_summary.marks_documents:
            is_paragraph = file_summary.format.is_running_text
            run_sentence_count += _estimate_sentence_count(passage.text) if is_paragraph else 1
        located = LocatedPassage(number, offset, passage, first_number, first_passage)
        offset = located.next_offset
        yield located


def _estimate_sentence_count(paragraph: str) -> int:
    """Return the number of sentences by punctuation or, where that is sparse as in Thai, by length."""
    return max(len(find_terminal_boundaries(paragraph)) + 1, len(paragraph) // _LONG_SENTENCE_CHARACTERS)


def batch_passages(passages: Iterable[LocatedPassage]) -> Iterator[list[LocatedPassage]]:
    """Yield `passages` in batches of the size that is compared and stored at once."""
    return batch_by_length(passages, lambda located: located.passage.text, _BATCH_CHARACTERS)


def acquire_ingest_lock(session: Session) -> None:
    """Keep other loads and imports waiting until the transaction ends, so that none misses a duplicate."""
    acquire_advisory_lock(session, "ingest")


def require_text_project(session: Session) -> None:
    """Raise `TreebankError` unless the project type supports loading and importing files."""
    require_feature(session, Feature.LOAD_FILES)


def find_corpus(session: Session, file_summary: FileSummary, is_gold: bool) -> CorpusRow | None:
    """Return the corpus that was made from a file with the same content and format."""
    query = select(CorpusRow).filter_by(
        is_gold=is_gold, format=file_summary.format.value, digest=file_summary.digest
    )
    return session.scalar(query.execution_options(populate_existing=True))


def find_or_add_corpus(
    session: Session, file_summary: FileSummary, is_gold: bool, is_profile: bool = False
) -> CorpusRow:
    """Return the file's corpus, creating it if needed, and merge the source's metadata into it.

    `is_profile` skips the check of the project type, for inputs that the project type reads itself.
    """
    acquire_advisory_lock(session, "corpora")
    if not is_profile:
        require_text_project(session)
    corpus = find_corpus(session, file_summary, is_gold)
    if corpus is None:
        # The name goes into sentence ids, in which UD allows no white space or slash.
        requested_name = re.sub(r"[^\w.-]+", "_", file_summary.source.base_name.stem)
        (name,) = allocate_unique_names(session, CorpusRow.name, [requested_name])
        source = file_summary.source.name.encode(errors="replace").decode()
        corpus = CorpusRow(
            is_gold=is_gold,
            format=file_summary.format.value,
            digest=file_summary.digest,
            name=name,
            source=source,
            is_enhanced=file_summary.is_enhanced,
            passages=file_summary.passage_count,
            passages_stored=0,
        )
        session.add(corpus)
        session.flush()
    corpus.meta = {**corpus.meta, **file_summary.source.meta}
    return corpus


def build_sentence_rows(
    session: Session,
    corpus: CorpusRow,
    file_summary: FileSummary,
    parts: Sequence[PassagePart],
    choose_split: Callable[[int], DataSplit],
    ingest_report: IngestReport,
) -> list[dict[str, Any]]:
    """Return a row for each of `parts`, lacking only its state, and store the documents that they need.

    `choose_split` is called for each new document, with the number of its first passage.
    """
    file_sent_ids = [
        part.located.passage.pretokenized and part.located.passage.pretokenized.sent_id for part in parts
    ]
    requested = [
        repair_sent_id(
            sent_id or f"{corpus.name}-{part.located.number + 1}" + (f"+{part.start}" if part.start else "")
        )
        for sent_id, part in zip(file_sent_ids, parts, strict=True)
    ]
    sent_ids = allocate_unique_names(session, SentenceRow.sent_id, requested)
    released = {} if corpus.has_fixed_split else _find_released_splits(session, parts, sent_ids)
    document_ids = _store_documents(
        session, corpus, file_summary, parts, lambda number: released.get(number) or choose_split(number)
    )
    rows = []
    for part, sent_id, sentence_id in zip(
        parts, sent_ids, allocate_ids(session, SentenceRow, len(parts)), strict=True
    ):
        located, passage, text = part.located, part.located.passage, part.text
        rows.append(
            {
                "id": sentence_id, "corpus_id": corpus.id, "document_id": document_ids[located.first_number],
                "passage": located.number, "start": part.start, "line": part.line,
                "opens_paragraph": passage.starts_paragraph, "sent_id": sent_id, "text": text,
                "text_key": compute_text_key(text),
                "words": passage.pretokenized.word_count if passage.pretokenized else len(text.split()),
            }
        )  # fmt: skip
    for row, file_sent_id in zip(rows, file_sent_ids, strict=True):
        if file_sent_id and file_sent_id != row["sent_id"]:
            ingest_report.renamed += 1
            if ingest_report.renamed <= _MAX_LISTED_RENAMINGS:
                ingest_report.notes.append(_describe_renaming(session, file_sent_id, row, rows))
    ingest_report.added += len({part.located.number for part in parts})
    return rows


def _find_released_splits(
    session: Session, parts: Sequence[PassagePart], sent_ids: Sequence[str]
) -> dict[int, DataSplit]:
    """Return, by first passage, the splits of documents that were released and then withdrawn."""
    if not (release_ids := session.scalars(select(ReleaseRow.id)).all()):
        return {}
    query = select(ReleasedSentenceRow.sent_id, ReleasedSentenceRow.split).where(
        ReleasedSentenceRow.release_id.in_(release_ids),
        ReleasedSentenceRow.sent_id == any_(literal(sent_ids, ARRAY(Text))),
    )
    splits = dict(session.execute(query).all())
    return {
        part.located.first_number: splits[sent_id]
        for part, sent_id in zip(parts, sent_ids, strict=True)
        if sent_id in splits
    }


def _store_documents(
    session: Session,
    corpus: CorpusRow,
    file_summary: FileSummary,
    parts: Sequence[PassagePart],
    choose_split: Callable[[int], DataSplit],
) -> dict[int, int]:
    """Return the ids of the documents of `parts` by their first passage, and store those that are missing."""
    first_passages = {part.located.first_number: part.located.first_passage for part in parts}
    stored = select(DocumentRow.first_passage, DocumentRow.id).where(
        DocumentRow.corpus_id == corpus.id,
        DocumentRow.first_passage.between(min(first_passages, default=0), max(first_passages, default=0)),
    )
    ids = dict(session.execute(stored).all())
    missing = [number for number in first_passages if number not in ids]
    ids.update(zip(missing, allocate_ids(session, DocumentRow, len(missing)), strict=True))
    rows = []
    for number in missing:
        passage = first_passages[number]
        name = passage.document_name or (corpus.name if number == 0 else None)
        if name is None and file_summary.marks_documents:
            name = f"{corpus.name}-{number + 1}"
        rows.append(
            {
                "id": ids[number],
                "corpus_id": corpus.id,
                "first_passage": number,
                "name": name,
                "meta": json.dumps(passage.meta) if passage.meta else None,
                "split": choose_split(number).value,
            }
        )
    copy_rows(session, DocumentRow, rows)
    return ids


def _describe_renaming(
    session: Session, sent_id: str, row: dict[str, Any], unstored_rows: list[dict[str, Any]]
) -> str:
    if repair_sent_id(sent_id) != sent_id:
        return (
            f"line {row['line']} has the sent_id {sent_id!r}, but UD allows no whitespace, slash or "
            f"non-NFC text in an id; it is kept as {row['sent_id']!r}"
        )
    first = session.execute(
        select(SentenceRow.line, CorpusRow.source).join(CorpusRow).where(SentenceRow.sent_id == sent_id)
    ).first()
    if first:
        location = f"line {first.line} of {first.source}"
    else:
        location = f"line {next(other['line'] for other in unstored_rows if other['sent_id'] == sent_id)}"
    return (
        f"line {row['line']} has the sent_id {sent_id!r}, as {location} does; "
        f"it is kept as {row['sent_id']!r}"
    )

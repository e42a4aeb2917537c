"""Load raw text: validate each file in full, then store its new text in batches for the parsing workers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select, tuple_
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session, aliased

from treebank.enums import DataSplit, InputFormat, JobKind, State, format_count
from treebank.errors import InputError, TreebankError
from treebank.formats import text as text_format
from treebank.formats.boundaries import split_range
from treebank.formats.files import BytesReadCallback, Source, make_byte_callbacks
from treebank.operations.corpora.document_metadata import MetadataUpdater
from treebank.operations.corpora.duplicates.text import ComparedPassage, TextComparison, store_segments
from treebank.operations.corpora.duplicates.versions import (
    describe_duplicates,
    find_main_corpus_name,
    read_corpus_metadata,
    read_document_splits,
    update_corpus_metadata,
)
from treebank.operations.corpora.holdout import generate_splits
from treebank.operations.corpora.ingest import (
    FileSummary,
    IngestReport,
    LocatedPassage,
    PassagePart,
    acquire_ingest_lock,
    batch_passages,
    build_sentence_rows,
    find_corpus,
    find_or_add_corpus,
    locate_passages,
    require_text_project,
    scan_file,
)
from treebank.operations.corpora.load_remarks import RemarkCollector
from treebank.operations.jobs.enqueue import enqueue_jobs
from treebank.operations.jobs.leases import retry_failed_batches
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.project import Project
from treebank.storage.database import acquire_advisory_lock, copy_rows
from treebank.storage.tables.core import CorpusRow, PassageLineRow, SentenceRow
from treebank.utils.batching import BATCH_CHARACTERS, batch_by_length
from treebank.utils.progress import ProgressCallback, ignore_progress


def load_text(
    project: Project,
    sources: Sequence[Source],
    format: InputFormat | None = None,
    report: ProgressCallback = ignore_progress,
    keep_duplicates: bool = False,
    keep_annotation: bool = False,
) -> list[IngestReport]:
    """Store the text of `sources` that the project lacks, so a second load finishes an interrupted one.

    With `keep_duplicates`, text that only another corpus holds is stored too. With `keep_annotation`, the
    filled cells of a CoNLL-U file are stored as provided cells.
    """
    scan_callbacks, compare_callbacks, store_callbacks = make_byte_callbacks(sources, report, passes=3)
    file_summaries = []
    for source in sources:
        source_format = format or text_format.infer_format(source)
        passages = text_format.read(source, source_format, scan_callbacks[source], keep_annotation)
        file_summaries.append(scan_file(source, source_format, passages))
    # This transaction holds the lock and the comparison. Batches commit separately, so workers can start.
    with project.sessions.begin() as session:
        acquire_ingest_lock(session)
        require_text_project(session)
        ingest_reports = [
            _FileLoader(
                project,
                session,
                file_summary,
                compare_callbacks[file_summary.source],
                keep_duplicates,
                keep_annotation,
            ).store_file(store_callbacks[file_summary.source])
            if file_summary.passage_count
            else IngestReport(file_summary.source.name, None)
            for file_summary in file_summaries
        ]
        retry_failed_batches(session)
    return ingest_reports


class _FileLoader:
    """Store the new text of one file. Its corpus is created with the first new passage."""

    def __init__(
        self,
        project: Project,
        session: Session,
        file_summary: FileSummary,
        on_bytes: BytesReadCallback,
        keep_duplicates: bool,
        keep_annotation: bool,
    ) -> None:
        self._keep_annotation = keep_annotation
        self._remarks = RemarkCollector(keep_annotation, load_scheme(session) if keep_annotation else None)
        self._project, self._file_summary = project, file_summary
        self._held_out_percent = project.settings.splits.held_out
        self._ingest_report = IngestReport(
            file_summary.source.name, None, "paragraph" if file_summary.format.is_running_text else "sentence"
        )
        corpus = find_corpus(session, file_summary, is_gold=False)
        self._has_earlier_load = corpus is not None
        self._corpus_version = corpus and (corpus.id, corpus.withdrawal_count)
        self._comparison = TextComparison(
            session, file_summary, self._read_passages(on_bytes), corpus.id if corpus else None
        )
        if not keep_duplicates:
            self._comparison.match_stored_text()

    def store_file(self, on_bytes: BytesReadCallback) -> IngestReport:
        """Store the new passages, committing each batch, and return the file's report."""
        ingest_report, earlier_ids = self._ingest_report, self._comparison.contained_corpus_ids
        metadata_updater = MetadataUpdater(earlier_ids)
        duplicate_counts: Counter[int] = Counter()
        partial_count = 0
        for batch in batch_passages(self._read_passages(on_bytes)):
            compared = self._comparison.compare_passages(batch)
            with self._project.sessions.begin() as session:
                if corpus := self._lock_corpus(session, create=any(entry.new_ranges for entry in compared)):
                    self._store_new_text(session, corpus, compared)
                    corpus.passages_stored = max(corpus.passages_stored, batch[-1].number + 1)
                    ingest_report.corpus = corpus.name
                if self._file_summary.format.has_records:
                    metadata_updater.update_documents(session, compared)
            duplicate_counts.update(
                entry.matches[0].corpus_id for entry in compared if entry.matches and not entry.new_ranges
            )
            self._remarks.count_passages(compared)
            partial_count += sum(entry.is_partly_stored for entry in compared)
        ingest_report.already_there = self._file_summary.passage_count - ingest_report.added
        ingest_report.metadata_updates = metadata_updater.update_count
        with self._project.sessions.begin() as session:
            if ingest_report.corpus is None:
                update_corpus_metadata(session, earlier_ids, self._file_summary.source.meta)
                ingest_report.corpus = find_main_corpus_name(session, duplicate_counts)
            ingest_report.remarks += describe_duplicates(session, duplicate_counts, ingest_report.unit)
        if partial_count:
            ingest_report.remarks.append(
                f"added only the new sentences of {format_count(partial_count, 'paragraph')}"
            )
        ingest_report.remarks += metadata_updater.describe_updates()
        ingest_report.remarks += self._remarks.describe_counts(ingest_report.corpus)
        return ingest_report

    def _read_passages(self, on_bytes: BytesReadCallback) -> Iterator[LocatedPassage]:
        return locate_passages(
            self._file_summary,
            text_format.read(
                self._file_summary.source, self._file_summary.format, on_bytes, self._keep_annotation
            ),
        )

    def _lock_corpus(self, session: Session, create: bool) -> CorpusRow | None:
        """Return the file's corpus, which cannot be withdrawn until the transaction ends."""
        acquire_advisory_lock(session, "corpora")
        if self._corpus_version:
            corpus = find_corpus(session, self._file_summary, is_gold=False)
            if corpus is None or (corpus.id, corpus.withdrawal_count) != self._corpus_version:
                raise TreebankError(
                    f"The corpus of {self._file_summary.source.name} was withdrawn during the load, "
                    "so the load has stopped. Load the file again to store it."
                )
        elif not create:
            return None
        corpus = find_or_add_corpus(session, self._file_summary, is_gold=False)
        if not self._corpus_version:
            corpus.meta = read_corpus_metadata(session, self._comparison.contained_corpus_ids) | corpus.meta
        self._corpus_version = (corpus.id, corpus.withdrawal_count)
        return corpus

    def _store_new_text(self, session: Session, corpus: CorpusRow, compared: list[ComparedPassage]) -> None:
        parts = [part for entry in compared for part in self._divide_new_text(entry)]
        if not parts:
            return
        next_splits = generate_splits(session, self._held_out_percent)
        inherited = self._find_inherited_splits(session, compared)
        rows = build_sentence_rows(
            session,
            corpus,
            self._file_summary,
            parts,
            lambda number: inherited.get(number) or next(next_splits),
            self._ingest_report,
        )
        for row, part in zip(rows, parts, strict=True):
            pretokenized = part.located.passage.pretokenized
            row |= {"state": State.WAITING.value, "given_words": pretokenized and pretokenized.conllu}
        batches = list(batch_by_length(rows, lambda row: row["text"], BATCH_CHARACTERS))
        job_ids = enqueue_jobs(session, JobKind.PARSE, [batch[0]["passage"] for batch in batches])
        for job_id, batch in zip(job_ids, batches, strict=True):
            for row in batch:
                row["job_id"] = job_id
        copy_rows(session, SentenceRow, rows)
        if self._has_earlier_load:
            _require_contiguous_joins(session, corpus, self._file_summary.source)
        store_segments(session, rows, compared)
        _store_passage_lines(session, corpus, compared)

    def _divide_new_text(self, entry: ComparedPassage) -> Iterator[PassagePart]:
        """Yield the new ranges of a passage, with running text divided into parts that fit a job."""
        located, text = entry.located, entry.located.passage.text
        line, previous_start = located.passage.line, 0
        max_characters = BATCH_CHARACTERS if self._file_summary.format.is_running_text else len(text)
        for new_start, new_stop in entry.new_ranges:
            for start, stop in split_range(text, new_start, new_stop, max_characters):
                if self._file_summary.format == InputFormat.TEXT:
                    line += text.count("\n", previous_start, start)
                previous_start = start
                if not text[start:stop].isspace():
                    yield PassagePart(located, start, stop, line)

    def _find_inherited_splits(
        self, session: Session, compared: list[ComparedPassage]
    ) -> dict[int, DataSplit]:
        """Return, by first passage, the splits of documents that continue one of an earlier version."""
        document_ids = {
            entry.located.first_number: match.document_id
            for entry in compared
            if self._file_summary.marks_documents or entry.is_partly_stored
            for match in entry.matches
            if match.corpus_id in self._comparison.contained_corpus_ids
        }
        return read_document_splits(session, document_ids)


def _store_passage_lines(session: Session, corpus: CorpusRow, compared: Iterable[ComparedPassage]) -> None:
    """Record the position of each new passage for which its sentences' lines and offsets do not give it."""
    rows = [
        {
            "corpus_id": corpus.id,
            "passage": entry.located.number,
            "line": passage.line,
            "removed_offsets": list(passage.removed_offsets) or None,
        }
        for entry in compared
        if entry.new_ranges
        and (
            (passage := entry.located.passage).removed_offsets
            or (entry.is_partly_stored and "\n" in passage.text[: entry.new_ranges[0][0]])
        )
    ]
    if rows:
        session.execute(insert(PassageLineRow).on_conflict_do_nothing(), rows)


def _require_contiguous_joins(session: Session, corpus: CorpusRow, source: Source) -> None:
    """Raise if a new waiting row lies between two sentences that were joined while its text was missing."""
    earlier = aliased(SentenceRow)
    previous_state = (
        select(earlier.state)
        .where(earlier.corpus_id == corpus.id)
        .where(tuple_(earlier.passage, earlier.start) < tuple_(SentenceRow.passage, SentenceRow.start))
        .order_by(earlier.passage.desc(), earlier.start.desc())
        .limit(1)
    )
    joined = (
        select(SentenceRow)
        .filter_by(corpus_id=corpus.id, state=State.SET_ASIDE)
        .where(SentenceRow.joined_at.is_not(None))
    )
    if sentence := session.scalar(joined.where(previous_state.scalar_subquery() == State.WAITING).limit(1)):
        raise InputError(
            source.name,
            sentence.line,
            f"{sentence.sent_id} is joined to an earlier sentence across text that this load would add. "
            "Split them in the editor, and load the file again",
        )

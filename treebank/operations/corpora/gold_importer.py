"""Import gold CoNLL-U. All files of one import are stored, or none."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, GoldUsage, Reason, State, format_count
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source, make_byte_callbacks
from treebank.formats.text import Passage
from treebank.formats.ud_repository import DATA_FILE_PATTERN
from treebank.formats.ud_validation import STRUCTURE_ONLY, UD_FORMAT
from treebank.operations.corpora.annotators import AnnotatorFilter
from treebank.operations.corpora.duplicates.gold import GoldComparison
from treebank.operations.corpora.duplicates.text import store_segments
from treebank.operations.corpora.duplicates.versions import (
    describe_duplicates,
    find_main_corpus_name,
    read_corpus_metadata,
    read_document_splits,
    update_corpus_metadata,
)
from treebank.operations.corpora.gold_reader import GoldFileReader
from treebank.operations.corpora.holdout import count_sentences_by_split, generate_gold_splits
from treebank.operations.corpora.ingest import (
    FileSummary,
    IngestReport,
    PassagePart,
    acquire_ingest_lock,
    batch_passages,
    build_sentence_rows,
    find_corpus,
    find_or_add_corpus,
    require_text_project,
)
from treebank.operations.revisions.scheme_store import update_corpus_labels
from treebank.operations.revisions.validation import get_project_level
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.operations.ud.languages import require_project_language
from treebank.operations.ud.registry import find_cached_validator_data
from treebank.project import Project
from treebank.storage.database import acquire_advisory_lock, copy_rows
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import CorpusRow, DocumentRow, SentenceRow
from treebank.utils.progress import ProgressCallback, ignore_progress

_READ_PROGRESS_FRACTION = 0.6  # of the progress bar, for reading the files
_MAX_LISTED_REMARKS = 20  # per file, in an error
_SPLIT_SUFFIX = re.compile(r"(?:^|[-_.])(train|dev|test)(?:-[a-z]{1,2}(?:-[0-9])?)?$")


def import_gold(
    project: Project,
    sources: Sequence[Source],
    split: DataSplit | None = None,
    report: ProgressCallback = ignore_progress,
    use: GoldUsage = GoldUsage.TREEBANK,
    skip_bad: bool = False,
    annotator: str | None = None,
) -> list[IngestReport]:
    """Import `sources` as gold in one transaction, and return a report for each.

    Without `split`, a file's split comes from its name, or else is assigned by document. `skip_bad`
    skips malformed sentences instead of raising `InputError`. `annotator` selects trees by `# user_id`.
    """
    if use == GoldUsage.RELATED:
        if split not in (None, DataSplit.TRAIN):
            raise TreebankError(
                "A related language's trees go into train, because they are not used for evaluation."
            )
        split = DataSplit.TRAIN
    else:
        require_project_language(sources, project.settings.language)
    (on_bytes,) = make_byte_callbacks(
        sources, lambda done, total: report(_READ_PROGRESS_FRACTION * done / (total or 1), 1)
    )
    with tempfile.TemporaryFile() as spool:
        annotator_filter = AnnotatorFilter(annotator)
        readers = [
            GoldFileReader(source, skip_bad, annotator_filter, spool, on_bytes[source]) for source in sources
        ]
        annotator_filter.require_unambiguous()
        spool_size = spool.tell()

        def on_chunk() -> None:
            report(_READ_PROGRESS_FRACTION + (1 - _READ_PROGRESS_FRACTION) * spool.tell() / spool_size, 1)

        with project.sessions.begin() as session:
            acquire_ingest_lock(session)
            acquire_advisory_lock(session, "corpora")
            require_text_project(session)
            ingest_reports = [
                _store_file(
                    session,
                    file_reader,
                    split or _infer_split_from_name(file_reader.file_summary.source),
                    use,
                    on_chunk,
                )
                for file_reader in readers
            ]
            for ingest_report, reader in zip(ingest_reports, readers, strict=True):
                ingest_report.remarks += reader.describe_reading(is_new=bool(ingest_report.added))
            _require_effect(ingest_reports)
            if split is None:
                _add_missing_train_remark(session, ingest_reports)
    _add_validation_remarks(project, ingest_reports, readers, use)
    return ingest_reports


def get_gold_usage(corpus: CorpusRow) -> GoldUsage:
    """Return the `--use` value with which the gold `corpus` was imported."""
    return (
        GoldUsage.RELATED
        if corpus.is_related
        else GoldUsage.TRAINING
        if corpus.is_training_only
        else GoldUsage.TREEBANK
    )


def _infer_split_from_name(source: Source) -> DataSplit | None:
    match = DATA_FILE_PATTERN.fullmatch(source.base_name.name) or _SPLIT_SUFFIX.search(source.base_name.stem)
    return DataSplit(match[1]) if match else None


def _store_file(
    session: Session,
    reader: GoldFileReader,
    split: DataSplit | None,
    use: GoldUsage,
    on_chunk: Callable[[], None],
) -> IngestReport:
    file_summary = reader.file_summary
    ingest_report = IngestReport(file_summary.source.name, None, skipped=reader.skipped_count)
    if not file_summary.passage_count:
        return ingest_report
    file_corpus = find_corpus(session, file_summary, is_gold=True)
    comparison = GoldComparison(
        session,
        file_summary,
        reader.read_passages,
        file_corpus.id if file_corpus else None,
        use,
        split is not None,
    )
    corpus = file_corpus and find_or_add_corpus(session, file_summary, is_gold=True)
    next_splits = (
        repeat(split) if split else generate_gold_splits(session, file_corpus.id if file_corpus else None)
    )
    inherited: dict[int, DataSplit] = {}  # by first passage
    for batch in batch_passages(reader.read_passages()):
        on_chunk()
        if file_corpus:  # stored documents consume a split too, so that withdrawn ones get theirs back
            inherited.update(
                (entry.number, next(next_splits)) for entry in batch if entry.number == entry.first_number
            )
        if not (entries := comparison.select_new_sentences(batch)):
            continue
        if corpus is None:
            corpus = find_or_add_corpus(session, file_summary, is_gold=True)
            corpus.is_training_only, corpus.is_related = use != GoldUsage.TREEBANK, use == GoldUsage.RELATED
            corpus.meta = read_corpus_metadata(session, comparison.contained_corpus_ids) | corpus.meta
            corpus.passages_stored, corpus.has_fixed_split = corpus.passages, split is not None
        parts = [PassagePart.from_passage(entry.located) for entry in entries]
        passages = [part.located.passage for part in parts]
        if split is None:
            inherited.update(read_document_splits(session, comparison.find_stored_documents(batch)))
        rows = build_sentence_rows(
            session,
            corpus,
            file_summary,
            parts,
            lambda number: inherited.get(number) or next(next_splits),
            ingest_report,
        )
        copy_rows(session, SentenceRow, [{**row, "state": State.GOLD.value, "revision": 1} for row in rows])
        write_revisions(session, list(map(_make_gold_revision, rows, passages)))
        if use == GoldUsage.TREEBANK:
            store_segments(session, rows, entries)
    _require_same_use(session, ingest_report, use, file_corpus, comparison.duplicate_counts)
    if corpus is None:
        update_corpus_metadata(session, comparison.contained_corpus_ids, file_summary.source.meta)
    else:
        update_corpus_labels(session, corpus.id)
    _complete_report(session, ingest_report, file_summary, corpus, comparison)
    return ingest_report


def _require_same_use(
    session: Session,
    ingest_report: IngestReport,
    use: GoldUsage,
    file_corpus: CorpusRow | None,
    duplicate_ids: Iterable[int],
) -> None:
    """Raise if sentences would be skipped that are stored with another use.

    A training-only file with new sentences may overlap other gold, which is trained on anyway.
    """
    must_match = use == GoldUsage.TREEBANK or not ingest_report.added
    other_corpora = [session.get_one(CorpusRow, corpus_id) for corpus_id in duplicate_ids if must_match]
    for corpus in filter(None, [file_corpus, *other_corpora]):
        if use != get_gold_usage(corpus):
            raise TreebankError(
                f"{ingest_report.source} has sentences that are imported already as {corpus.name!r}, "
                f"whose use ({get_gold_usage(corpus)}) cannot be changed. Nothing was imported. "
                "To import them "
                f"with `--use {use}`, run `treebank withdraw {corpus.name}` first."
            )


def _complete_report(
    session: Session,
    ingest_report: IngestReport,
    file_summary: FileSummary,
    corpus: CorpusRow | None,
    comparison: GoldComparison,
) -> None:
    ingest_report.changed, ingest_report.machine_trees = (
        comparison.change_count,
        comparison.machine_tree_count,
    )
    ingest_report.already_there = (
        file_summary.passage_count - ingest_report.added - ingest_report.machine_trees
    )
    ingest_report.corpus = (
        corpus.name if corpus else find_main_corpus_name(session, comparison.duplicate_counts)
    )
    ingest_report.remarks += describe_duplicates(session, comparison.duplicate_counts, ingest_report.unit)
    ingest_report.remarks += comparison.describe_changes()
    if ingest_report.machine_trees:
        ingest_report.remarks.append(
            f"left out {format_count(ingest_report.machine_trees, 'tree')} that `# tier` or `# "
            "parsers_agree` "
            "marks as a parser's, since those are not gold. `treebank load` adds their words for parsing"
        )
    if corpus:
        ingest_report.remarks += comparison.describe_coincidences() if ingest_report.added else ()
        ingest_report.splits = count_sentences_by_split(session, corpus.id)


def _require_effect(ingest_reports: Sequence[IngestReport]) -> None:
    """Raise if all that the files would have added is corrections, machine trees or skipped sentences."""
    if any(ingest_report.added for ingest_report in ingest_reports):
        return
    is_stored = any(ingest_report.already_there for ingest_report in ingest_reports)
    lines = []
    for ingest_report in ingest_reports:
        is_skipped = ingest_report.skipped and not is_stored
        if (
            is_skipped
            or ingest_report.changed
            or (ingest_report.machine_trees and not ingest_report.already_there)
        ):
            remarks = ["every sentence was skipped"] * bool(is_skipped) + ingest_report.remarks
            lines += [f"{ingest_report.source}: {remark}." for remark in remarks[:_MAX_LISTED_REMARKS]]
    if lines:
        raise TreebankError("\n".join(["Nothing was imported.", *lines]))


def _add_missing_train_remark(session: Session, ingest_reports: Sequence[IngestReport]) -> None:
    """Suggest `move` if the file names put all of the project's gold in dev or test."""
    has_train = exists().where(DocumentRow.corpus_id == CorpusRow.id, DocumentRow.split == DataSplit.TRAIN)
    largest = max(ingest_reports, key=lambda ingest_report: ingest_report.added, default=None)
    if largest and largest.added and not session.scalar(select(exists().where(CorpusRow.is_gold, has_train))):
        largest.remarks.append(
            f"its name puts it in {next(iter(largest.splits))}, and the project has no gold in train. "
            f"To train on it, run `treebank move {largest.corpus} --split auto`"
        )


def _add_validation_remarks(
    project: Project,
    ingest_reports: Sequence[IngestReport],
    readers: Sequence[GoldFileReader],
    use: GoldUsage,
) -> None:
    """Report the errors of the newly stored files, up to the level that `validate` now applies."""
    stored = [
        (ingest_report, reader.validator)
        for ingest_report, reader in zip(ingest_reports, readers, strict=True)
        if ingest_report.added
    ]
    deviation_notes = [
        (ingest_report, note)
        for ingest_report, validator in stored
        if (note := validator.describe_deviation())
    ]
    with project.sessions() as session:
        # Inferring the level is slow, and files that pass level 2 do not lower it.
        needs_level = deviation_notes or get_active_model(session)
        has_ud_labels = not needs_level or get_project_level(session) != STRUCTURE_ONLY
    if deviation_notes and not has_ud_labels:
        ingest_report, note = deviation_notes[0]
        ingest_report.remarks.append(note)
    data_directory = find_cached_validator_data(project.cache_directory)
    for ingest_report, validator in stored:
        if use == GoldUsage.TREEBANK:
            max_level = UD_FORMAT if has_ud_labels else 1
            ingest_report.remarks += validator.describe_release_effects(str(ingest_report.corpus), max_level)
        elif has_ud_labels and (errors := validator.list_format_errors(UD_FORMAT)):
            ingest_report.remarks.append(f"it has UD format errors: {errors}")
        if has_ud_labels:
            ingest_report.remarks += validator.describe_guideline_errors(
                project.settings.language, data_directory
            )


def _make_gold_revision(row: dict[str, Any], passage: Passage) -> NewRevision:
    assert passage.pretokenized
    text = passage.pretokenized.conllu
    if passage.pretokenized.sent_id != row["sent_id"]:
        sentence = conllu.decode_stored(text)
        sentence.set_comment("sent_id", str(row["sent_id"]))
        text = conllu.encode(sentence)
    return NewRevision(row["id"], 1, State.GOLD, Reason.IMPORTED, text)

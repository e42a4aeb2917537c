"""Store profiles as gold or as sentences to annotate, all in one transaction."""

import gzip
import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from more_itertools import chunked
from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, InputFormat, JobKind, Reason, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.formats.text import Passage, PretokenizedSentence
from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.items import load_item
from treebank.hpsg.profile_reader import ProfileContents, ProfileItem
from treebank.hpsg.profiles import SCHEMA_FILENAME, Profile
from treebank.operations.corpora.holdout import generate_gold_splits, generate_splits
from treebank.operations.corpora.ingest import (
    FileSummary,
    IngestReport,
    PassagePart,
    build_sentence_rows,
    find_or_add_corpus,
    locate_passages,
)
from treebank.operations.extensions.project_types import set_project_type
from treebank.operations.hpsg.project_type import PROJECT_TYPE_KEY
from treebank.operations.jobs.enqueue import enqueue_job
from treebank.operations.jobs.leases import retry_failed_batches
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.project import Project
from treebank.storage.blobs import store_content
from treebank.storage.database import acquire_advisory_lock, copy_rows
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.tables.core import CorpusRow, SentenceRow
from treebank.storage.tables.hpsg import ItemRow, ProfileFileRow
from treebank.trees.rule_tokenizer import add_placeholder_tree

_BATCH_ITEM_COUNT = 50
# Stored as the `detail` of the revision.
_EXCLUSION_DETAILS = {
    Reason.NO_READING: "the profile has no reading of it",
    Reason.REJECTED: "all its readings were rejected in the profile",
    Reason.UNDECIDED: "the profile does not prefer one reading of it",
}


def store_profiles(
    project: Project, profiles: Sequence[ProfileContents], is_gold: bool, split: DataSplit | None = None
) -> list[IngestReport]:
    """Store `profiles` in one transaction, and return a report for each.

    With `is_gold`, preferred readings become gold trees; otherwise the items wait to be parsed.
    Without `split`, splits are assigned automatically.
    """
    if is_gold and not any(entry.gold for contents in profiles for entry in contents.entries):
        raise TreebankError(
            "No item has a preferred reading. Use `treebank hpsg load` for unannotated profiles."
        )
    with project.sessions.begin() as session:
        set_project_type(session, PROJECT_TYPE_KEY)
        acquire_advisory_lock(
            session, MODEL_LOCK
        )  # prevents pruning from deleting the files' chunks concurrently
        automatic_splits = (
            generate_gold_splits(session)
            if is_gold
            else generate_splits(session, project.settings.splits.held_out)
        )
        reports = []
        for contents in profiles:
            # Thinned gold profiles go to train: without competing readings, any ranker scores 100%.
            has_fixed_split = bool(split or (is_gold and contents.is_thinned))
            splits = repeat(split or DataSplit.TRAIN) if has_fixed_split else automatic_splits
            reports.append(_store_profile(session, contents, is_gold, splits, has_fixed_split))
        retry_failed_batches(session)
    return reports


def _store_profile(
    session: Session,
    contents: ProfileContents,
    is_gold: bool,
    splits: Iterator[DataSplit],
    has_fixed_split: bool,
) -> IngestReport:
    source_name = str(contents.profile.directory)
    if not contents.entries:
        return IngestReport(source_name, None)
    with tempfile.TemporaryDirectory() as temp_directory:
        digest = _copy_files(contents.profile, Path(temp_directory))
        # Without this suffix, a dot in the name would be parsed as the start of a file extension.
        source = Source(contents.profile.directory, f"{contents.name}.profile")
        file_summary = FileSummary(source, InputFormat.CONLLU, digest, len(contents.entries))
        corpus = find_or_add_corpus(session, file_summary, is_gold, is_profile=True)
        # After a partial withdrawal, only some of the items are stored.
        stored_numbers = set(session.scalars(select(SentenceRow.passage).filter_by(corpus_id=corpus.id)))
        report = IngestReport(source_name, corpus.name, "item", already_there=len(stored_numbers))
        if not corpus.passages_stored:
            corpus.has_fixed_split = has_fixed_split
            corpus.source = source_name.encode(errors="replace").decode()
            for path in Path(temp_directory).iterdir():
                sha256 = store_content(session, path)
                session.add(ProfileFileRow(corpus_id=corpus.id, path=path.name, sha256=sha256))
    corpus.passages_stored = corpus.passages
    if len(stored_numbers) == corpus.passages:
        return report
    reason_counts: Counter[Reason | None] = Counter()
    passages = locate_passages(file_summary, (_make_passage(entry, corpus) for entry in contents.entries))
    for batch in chunked(
        (located for located in passages if located.number not in stored_numbers), _BATCH_ITEM_COUNT
    ):
        entries = [contents.entries[located.number] for located in batch]
        parts = list(map(PassagePart.from_passage, batch))
        rows = build_sentence_rows(session, corpus, file_summary, parts, lambda _: next(splits), report)
        _store_items(session, rows, entries, is_gold)
        reason_counts.update(_get_initial_reason(entry, is_gold) for entry in entries)
    report.remarks = [
        *contents.warnings,
        *(
            f"{reason_counts[reason]:,} set aside: {detail}"
            for reason, detail in _EXCLUSION_DETAILS.items()
            if reason_counts[reason]
        ),
    ]
    return report


def _copy_files(profile: Profile, output_directory: Path) -> str:
    """Write the profile's files as gzipped UTF-8, and return a SHA-256 of their text.

    The digest does not depend on the original encoding or compression.
    """
    digest = hashlib.sha256()
    for name in (SCHEMA_FILENAME, *filter(profile.find_file, profile.schema)):
        with gzip.GzipFile(output_directory / name, "wb", compresslevel=1, mtime=0) as output:
            for line in (
                profile.schema_lines
                if name == SCHEMA_FILENAME
                else (text for _, text in profile.read_lines(name))
            ):
                output.write(encoded_line := f"{line}\n".encode())
                digest.update(encoded_line.strip())
    return digest.hexdigest()


def _make_passage(entry: ProfileItem, corpus: CorpusRow) -> Passage:
    entry.words.set_comment("sent_id", f"{corpus.name}-{entry.item_id}")
    return Passage(entry.line, entry.words.text, pretokenized=PretokenizedSentence.from_sentence(entry.words))


def _get_initial_reason(entry: ProfileItem, is_gold: bool) -> Reason | None:
    """Return the reason of the item's first revision, or None if it has to be parsed first."""
    if not entry.words.parser_input:
        return Reason.NO_READING
    if is_gold:
        return Reason.IMPORTED if entry.gold else Reason.REJECTED if entry.is_rejected else Reason.UNDECIDED
    return None


def _store_items(
    session: Session, rows: list[dict[str, Any]], entries: list[ProfileItem], is_gold: bool
) -> None:
    job_id = None
    if not all(_get_initial_reason(entry, is_gold) for entry in entries):
        job_id = enqueue_job(session, JobKind.PARSE, rows[0]["passage"])
    revisions, items = [], []
    for row, entry in zip(rows, entries, strict=True):
        entry.words.set_comment("sent_id", row["sent_id"])
        items.append(
            {"sentence_id": row["id"], "parse_id": entry.parse_id, "content": entry.words.parser_input}
        )
        if reason := _get_initial_reason(entry, is_gold):
            revisions.append(_make_revision(row["id"], entry, reason))
            row |= {"state": revisions[-1].state.value, "revision": 1, "job_id": None, "given_words": None}
        else:
            row |= {
                "state": State.WAITING.value,
                "revision": None,
                "job_id": job_id,
                "given_words": conllu.encode(entry.words),
            }
    copy_rows(session, SentenceRow, rows)
    write_revisions(session, revisions)
    copy_rows(session, ItemRow, items)


def _make_revision(sentence_id: int, entry: ProfileItem, reason: Reason) -> NewRevision:
    if reason == Reason.IMPORTED:
        tree = entry.build_gold_tree()
    elif reason == Reason.NO_READING:
        tree = add_placeholder_tree(entry.words)
    else:
        item = load_item(entry.words)
        tree = DependencyConverter(item).build_sentence(
            item.forest.unpack_best_readings(1, lambda _: 0)[0], entry.words.comments
        )
    state = State.GOLD if reason == Reason.IMPORTED else State.SET_ASIDE
    decisions = entry.decisions if entry.gold else None
    return NewRevision(
        sentence_id, 1, state, reason, tree=tree, detail=_EXCLUSION_DETAILS.get(reason), decisions=decisions
    )

"""Recognize, preview and store one uploaded file, by importing or loading it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import sessionmaker

from treebank.enums import DataSplit, GoldUsage, InputFormat
from treebank.formats import conllu, conllx
from treebank.formats.files import Source
from treebank.formats.text import infer_format
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.corpora.ingest import IngestReport
from treebank.operations.corpora.summary import SplitSize, measure_splits
from treebank.operations.corpora.text_loader import load_text
from treebank.project import Project
from treebank.storage.sentences import CORPUS_ORDER
from treebank.storage.tables.core import CorpusRow, SentenceRow
from treebank.trees.sentence import BLANK

UploadFormat = InputFormat | Literal["gold"]

_SAMPLE_LINE_COUNT = 1000
_SAMPLE_SENTENCE_COUNT = 500
_MIN_GOLD_ARC_FRACTION = 0.9  # of the words; a few missing arcs are errors in a seed
_PREVIEW_PASSAGE_COUNT = 5
_PREVIEW_CHARACTERS = 300


@dataclass(frozen=True)
class UploadOptions:
    """How to read an uploaded file. The fields are the options of `import` and `load`."""

    format: UploadFormat | None = None  # None loads raw text in the format of the file name
    split: DataSplit | None = None
    use: GoldUsage = GoldUsage.TREEBANK
    skip_bad: bool = False
    annotator: str | None = None
    keep_duplicates: bool = False
    keep_annotation: bool = False


class UploadPreview(NamedTuple):
    """What storing a file would do. The other fields describe the corpus that `ingest_report` names."""

    ingest_report: IngestReport
    splits: dict[DataSplit, SplitSize]
    first_passages: list[str]


def recognize_format(source: Source) -> UploadFormat:
    """Return the format of `source`: `gold` for CoNLL-U or CoNLL-X in which nearly all words have arcs.

    Those two are also recognized by their first word line, and any other format only by the file name.
    """
    first_lines = (line for _, line in islice(source.read_lines(), _SAMPLE_LINE_COUNT))
    first_line = next((line for line in first_lines if line.strip() and not line.startswith("#")), "")
    if source.suffix not in (*conllu.SUFFIXES, *conllx.SUFFIXES) and not conllu.is_word_line(first_line):
        return infer_format(source)
    entries = conllu.read(source.read_lines(), source.name, False, lambda error: None, keep_heads=True)
    words = [word for entry in islice(entries, _SAMPLE_SENTENCE_COUNT) for word in entry.sentence.words]
    arc_count = sum(word.head is not None and word.deprel != BLANK for word in words)
    return "gold" if arc_count >= _MIN_GOLD_ARC_FRACTION * len(words) else InputFormat.CONLLU


def store_upload(project: Project, source: Source, options: UploadOptions) -> IngestReport:
    """Import or load `source`, and return its report. The caller dispatches the parse jobs."""
    if options.format == "gold":
        (ingest_report,) = import_gold(
            project,
            [source],
            options.split,
            use=options.use,
            skip_bad=options.skip_bad,
            annotator=options.annotator,
        )
    else:
        (ingest_report,) = load_text(
            project,
            [source],
            options.format,
            keep_duplicates=options.keep_duplicates,
            keep_annotation=options.keep_annotation,
        )
    return ingest_report


def preview_upload(project: Project, source: Source, options: UploadOptions) -> UploadPreview:
    """Run `store_upload` in a transaction that is rolled back, so that the counts and errors are exact."""
    with _open_dry_run(project) as dry_run_project:
        ingest_report = store_upload(dry_run_project, source, options)
        if not ingest_report.added:
            return UploadPreview(ingest_report, {}, [])
        with dry_run_project.sessions() as session:
            corpus_id = session.scalars(select(CorpusRow.id).filter_by(name=ingest_report.corpus)).one()
            texts = select(func.left(SentenceRow.text, _PREVIEW_CHARACTERS + 1)).filter_by(
                corpus_id=corpus_id
            )
            first_passages = [
                text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"
                for text in session.scalars(texts.order_by(*CORPUS_ORDER).limit(_PREVIEW_PASSAGE_COUNT))
            ]
            return UploadPreview(ingest_report, measure_splits(session, corpus_id), first_passages)


@contextmanager
def _open_dry_run(project: Project) -> Iterator[Project]:
    """Yield a copy of `project` whose sessions share one transaction, which is never committed."""
    with project.engine.connect() as connection:
        transaction = connection.begin()
        dry_run_project = copy.copy(project)
        dry_run_project.sessions = sessionmaker(
            connection, expire_on_commit=False, join_transaction_mode="rollback_only"
        )
        yield dry_run_project
        transaction.rollback()

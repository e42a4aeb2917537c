"""Export the treebank in corpus order, from one snapshot of the database."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, NamedTuple, TextIO

from sqlalchemy import ARRAY, BigInteger, ColumnElement, Row, Select, all_, and_, case, func, literal, select
from sqlalchemy.orm import Session, aliased

from treebank.enums import TIERS, UNREVIEWED, DataSplit, ExportFormat, InputFormat, State
from treebank.formats import conllu, conllx
from treebank.formats.pretokenized import find_provided_cells
from treebank.formats.text_cleaning import get_source_offset
from treebank.operations.accounts.users import require_user
from treebank.operations.corpora.duplicates.held_out import build_leak_condition
from treebank.project import Project
from treebank.storage.database import open_snapshot_session
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, get_corpus_id
from treebank.storage.tables.core import (
    CorpusRow,
    DocumentRow,
    PassageLineRow,
    RevisionRow,
    SentenceRow,
    UserRow,
)
from treebank.trees import sentence as trees
from treebank.trees.boundaries import MarkedSentence, add_boundary_comments
from treebank.trees.provided import format_provided_cells, group_provided_cells
from treebank.trees.sentence import PROVIDED_COMMENT_KEY, UNANNOTATED, UNSPECIFIED
from treebank.utils.progress import ProgressCallback, ignore_progress

# Sentence comments that an export adds.
REVISION_COMMENT_KEY = "revision"
METADATA_COMMENT_PREFIX = "meta::"

_PROGRESS_INTERVAL_SENTENCES = 256
_JSON_WORD_KEYS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_JSON_MULTIWORD_KEYS = ("first", "last", "form", "feats", "misc")


@dataclass(frozen=True)
class ExportFilter:
    """The sentences to export, and the output format."""

    states: tuple[State, ...] = TIERS
    split: DataSplit | None = None
    corpus: str | None = None
    annotator: str | None = None  # the name of the user who decided the tree
    min_confidence: float = 0  # in percent; applies only to the parsers' trees
    output: ExportFormat = ExportFormat.CONLLU
    is_editable: bool = False  # adds the revision number to each sentence
    conditions: tuple[ColumnElement[bool], ...] = ()
    excluded_sent_ids: frozenset[str] = frozenset()
    extra_columns: tuple[Any, ...] = ()  # to add to `ExportRecord.row`


@dataclass
class ExportSummary:
    """The counts of an export. The field names are the keys of its `--json` output."""

    exported: Counter[State] = field(default_factory=Counter)
    left_out: Counter[State] = field(default_factory=Counter)
    with_faults: int = 0  # saved by an annotator despite validation errors
    mixes_enhanced: bool = False  # some gold has enhanced graphs and some has none
    held_out_repeats: int = 0  # excluded from train because dev or test has the same text


class ExportRecord(NamedTuple):
    """A sentence with its export comments, and the database row that it was read from."""

    sentence: trees.Sentence
    row: Row[*tuple[Any, ...]]

    @property
    def provided(self) -> Sequence[trees.Word]:
        """By word, the cells that still have the values that were loaded with the sentence."""
        return self.sentence.provided


def write_export(
    project: Project, export_filter: ExportFilter, output: TextIO, report: ProgressCallback = ignore_progress
) -> ExportSummary:
    """Write the sentences that pass `export_filter` to `output`, and return their counts."""
    summary = ExportSummary()
    for exported_count, sentence in enumerate(stream_export(project, export_filter, summary), 1):
        output.write(sentence)
        if exported_count % _PROGRESS_INTERVAL_SENTENCES == 0:
            report(exported_count, summary.exported.total())
    return summary


def stream_export(project: Project, export_filter: ExportFilter, summary: ExportSummary) -> Iterator[str]:
    """Yield each sentence encoded in `export_filter.output`, and fill in `summary` during iteration."""
    with open_snapshot_session(project.sessions) as session:
        if export_filter.split == DataSplit.TRAIN:
            export_filter = _exclude_held_out_text(session, export_filter, summary)
        has_enhanced_gold = count_exported_sentences(session, export_filter, summary)
        for record in iter_export_records(session, export_filter, has_enhanced_gold):
            summary.with_faults += record.row.has_validation_errors
            yield _ENCODERS[export_filter.output](record)


def count_exported_sentences(session: Session, export_filter: ExportFilter, summary: ExportSummary) -> bool:
    """Add the exported and excluded counts to `summary`. Return whether any exported gold is enhanced."""
    gold_enhanced_flags = set()
    groups = (SentenceRow.state, CorpusRow.is_gold, CorpusRow.is_enhanced)
    scope, condition = (
        _build_scope_conditions(session, export_filter),
        _build_filter_condition(session, export_filter),
    )
    counts = _select_from_sentences(*groups, func.count(), func.count().filter(condition)).outerjoin(
        RevisionRow, IS_CURRENT_REVISION
    )
    for state, is_gold, is_enhanced, total_count, exported_count in session.execute(
        counts.where(*scope).group_by(*groups)
    ):
        summary.exported += Counter({state: exported_count})
        summary.left_out += Counter({state: total_count - exported_count})
        if is_gold and exported_count:
            gold_enhanced_flags.add(is_enhanced)
    summary.mixes_enhanced = len(gold_enhanced_flags) > 1
    return True in gold_enhanced_flags


def iter_export_records(
    session: Session, export_filter: ExportFilter, enhanced: bool
) -> Iterator[ExportRecord]:
    """Yield the sentences that pass `export_filter`, in corpus order.

    With `enhanced`, each sentence that was not imported repeats its basic tree in DEPS.
    """
    passage_sentence = aliased(SentenceRow)
    first_line = select(func.min(passage_sentence.line)).where(
        passage_sentence.corpus_id == SentenceRow.corpus_id, passage_sentence.passage == SentenceRow.passage
    )
    query = _select_from_sentences(
        *(
            RevisionRow.conllu,
            RevisionRow.reason,
            RevisionRow.checked_whole,
            RevisionRow.number,
            RevisionRow.model_id,
        ),
        RevisionRow.has_validation_errors,
        *(
            SentenceRow.id,
            SentenceRow.state,
            SentenceRow.corpus_id,
            SentenceRow.document_id,
            SentenceRow.passage,
            SentenceRow.opens_paragraph,
        ),
        *(SentenceRow.sent_id, DocumentRow.split, DocumentRow.name.label("document"), CorpusRow.is_gold),
        CorpusRow.name.label("corpus"),
        SentenceRow.given_words,
        *export_filter.extra_columns,
        case(
            (
                ~CorpusRow.is_gold,
                CorpusRow.meta.concat(func.coalesce(DocumentRow.meta, func.jsonb_build_object())),
            )
        ).label("meta"),
    ).join(RevisionRow, IS_CURRENT_REVISION)
    if export_filter.output == ExportFormat.JSONL:
        query = query.outerjoin(
            PassageLineRow,
            and_(
                PassageLineRow.corpus_id == SentenceRow.corpus_id,
                PassageLineRow.passage == SentenceRow.passage,
            ),
        )
        query = query.outerjoin(UserRow, UserRow.id == RevisionRow.annotator_id).add_columns(
            *(
                RevisionRow.confidence,
                UserRow.name.label("annotator"),
                CorpusRow.source,
                CorpusRow.format,
                SentenceRow.start,
                PassageLineRow.removed_offsets,
            ),
            *(
                DocumentRow.first_passage,
                func.coalesce(PassageLineRow.line, first_line.scalar_subquery()).label("line"),
                CorpusRow.meta.label("corpus_meta"),
            ),
        )
    filtered_query = query.where(
        *_build_scope_conditions(session, export_filter), _build_filter_condition(session, export_filter)
    ).order_by(*CORPUS_ORDER)
    rows = session.connection().execute(filtered_query.execution_options(yield_per=2000))
    included_rows = (row for row in rows if row.sent_id not in export_filter.excluded_sent_ids)
    for marked in add_boundary_comments(
        _iter_marked_sentences(included_rows, enhanced, export_filter.is_editable)
    ):
        yield ExportRecord(marked.sentence, marked.origin)


def fill_unannotated_deprels(sentence: trees.Sentence) -> trees.Sentence:
    """Give each unannotated word UD's unspecified relation, in place, and return `sentence`."""
    for word in sentence.words:
        word.deprel = UNSPECIFIED if word.deprel == UNANNOTATED else word.deprel
    return sentence


def _exclude_held_out_text(
    session: Session, export_filter: ExportFilter, summary: ExportSummary
) -> ExportFilter:
    """Return `export_filter` without the text that is in dev or test, and count it in `summary`."""
    query = (
        _select_from_sentences(SentenceRow.id)
        .join(RevisionRow, IS_CURRENT_REVISION)
        .where(*_build_scope_conditions(session, export_filter))
    )
    ids = session.scalars(
        query.where(_build_filter_condition(session, export_filter), build_leak_condition(session))
    ).all()
    summary.held_out_repeats = len(ids)
    return replace(
        export_filter,
        conditions=(*export_filter.conditions, SentenceRow.id != all_(literal(ids, ARRAY(BigInteger)))),
    )


def _select_from_sentences(*columns: Any) -> Select[*tuple[Any, ...]]:
    return (
        select(*columns)
        .select_from(SentenceRow)
        .join(DocumentRow)
        .join(CorpusRow, CorpusRow.id == SentenceRow.corpus_id)
    )


def _build_scope_conditions(session: Session, export_filter: ExportFilter) -> list[ColumnElement[bool]]:
    scope = [DocumentRow.split == export_filter.split] if export_filter.split else []
    if export_filter.corpus:
        scope.append(CorpusRow.id == get_corpus_id(session, export_filter.corpus))
    return [*scope, ~CorpusRow.is_training_only]


def _build_filter_condition(session: Session, export_filter: ExportFilter) -> ColumnElement[bool]:
    condition = and_(SentenceRow.state.in_(export_filter.states), *export_filter.conditions)
    if export_filter.annotator:
        condition &= RevisionRow.annotator_id == require_user(session, export_filter.annotator).id
    if export_filter.min_confidence:
        condition &= SentenceRow.state.in_((State.GOLD, State.HUMAN)) | (
            RevisionRow.confidence >= export_filter.min_confidence / 100
        )
    return condition


def _iter_marked_sentences(
    rows: Iterable[Row[*tuple[Any, ...]]], has_enhanced_gold: bool, is_editable: bool
) -> Iterator[MarkedSentence]:
    previous = None
    for row in rows:
        sentence = conllu.decode_stored(row.conllu)
        sentence.provided = find_provided_cells(row.given_words, sentence)
        if row.state == State.QUEUED:
            fill_unannotated_deprels(sentence)
        if row.state != State.GOLD:
            sentence.set_comment("tier", row.state if row.state in TIERS else UNREVIEWED)
        if row.state == State.HUMAN:
            sentence.set_comment("checked", "whole" if row.checked_whole else "questions")
        if sentence.provided and (cell_ranges := format_provided_cells(sentence.provided)):
            sentence.set_comment(PROVIDED_COMMENT_KEY, cell_ranges)
        if is_editable:
            sentence.set_comment(REVISION_COMMENT_KEY, str(row.number))
        if row.is_gold:
            yield MarkedSentence(sentence, is_read_only=True, origin=row)
        else:
            for word in sentence.words if has_enhanced_gold else ():
                word.deps = f"{word.head}:{word.deprel}"
            is_new_corpus = previous is None or previous.corpus_id != row.corpus_id
            is_new_document = previous is None or previous.document_id != row.document_id
            document = (row.document or (row.corpus if is_new_corpus else None)) if is_new_document else None
            if document is not None:
                sentence.comments[:0] = [
                    f"# {METADATA_COMMENT_PREFIX}{key} = {value}" for key, value in sorted(row.meta.items())
                ]
            # If a paragraph's first sentences are excluded, the first exported one starts it.
            is_new_passage = is_new_document or (previous is not None and previous.passage != row.passage)
            yield MarkedSentence(sentence, document, is_new_passage and row.opens_paragraph, origin=row)
        previous = row


def _encode_json(record: ExportRecord) -> str:
    sentence, row = record
    is_parsed = row.state in (State.AGREED, State.QUEUED)
    offset = get_source_offset(row.start, row.removed_offsets or ())
    location = {"file": PurePath(row.source).name, "line": row.line, "offset": offset}
    if InputFormat(row.format).has_records:
        location["paragraph"] = row.passage - row.first_passage
    fields = {
        "sent_id": row.sent_id,
        "text": sentence.text,
        "tier": row.state if row.state in TIERS else UNREVIEWED,
        "checked": sentence.get_comment("checked"),
        "annotator": row.annotator,
        "confidence": round(100 * row.confidence, 2) if is_parsed and row.confidence is not None else None,
        **{key: getattr(row, key) for key in ("split", "corpus", "document")},
        "meta": row.meta or row.corpus_meta,
        "source": location,
        "comments": [
            line.lstrip("# ")
            for line in sentence.user_comments
            if not line.startswith(f"# {METADATA_COMMENT_PREFIX}") or row.is_gold
        ],
        "words": [
            {"id": number, **{key: getattr(word, key) for key in _JSON_WORD_KEYS}}
            for number, word in enumerate(sentence.words, 1)
        ],
        "multiword_tokens": [
            {key: getattr(token, key) for key in _JSON_MULTIWORD_KEYS}
            for token in sentence.multiwords.values()
        ],
    }
    if provided_cells := group_provided_cells(sentence.provided):
        fields[PROVIDED_COMMENT_KEY] = provided_cells
    return json.dumps(fields, ensure_ascii=False).translate(_LINE_BREAKS) + "\n"


_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # as str.splitlines sees them
# To add an export format, add a member to `ExportFormat` and its encoder here.
_ENCODERS: dict[ExportFormat, Callable[[ExportRecord], str]] = {
    ExportFormat.CONLLU: lambda record: conllu.encode(record.sentence),
    ExportFormat.CONLLX: lambda record: conllx.encode(record.sentence),
    ExportFormat.JSONL: _encode_json,
    ExportFormat.TEXT: lambda record: record.sentence.text + "\n",
}

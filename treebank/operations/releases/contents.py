"""Select the sentences of a release, and summarize the UD validator's findings on them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from sqlalchemy import Select, and_, exists, func, or_, select
from sqlalchemy.orm import Session

from treebank.enums import TIERS, DataSplit, State
from treebank.formats import conllu
from treebank.formats.ud_validation import ValidationFinding
from treebank.operations.corpora.duplicates.held_out import build_leak_condition
from treebank.operations.corpora.exporter import (
    ExportFilter,
    ExportRecord,
    ExportSummary,
    count_exported_sentences,
    iter_export_records,
)
from treebank.operations.releases.provenance import REVISION_COLUMNS
from treebank.storage.sentences import IS_CURRENT_REVISION
from treebank.storage.tables.annotation import NoteRow
from treebank.storage.tables.core import CorpusRow, DocumentRow, RevisionRow, SentenceRow
from treebank.trees.boundaries import MarkedSentence, add_boundary_comments
from treebank.trees.sentence import BLANK, Sentence

MAX_VALIDATION_LEVEL = 5
VALIDATION_CACHE_FILE = "valid-sentences"  # in the project's cache
DEFAULT_MAX_EXAMPLES = 5  # of each validator test
# Prefixes of the validator's tests that fail for a label that UD has not registered for the language.
_UNREGISTERED_LABEL_TESTS = (
    "unknown-deprel",
    "unknown-edeprel",
    "aux-lemma",
    "cop-lemma",
    "invalid-word-with-space",
    "feature-",
)

# A re-imported export is stored as gold, but its comments still identify the unreviewed trees.
_HAS_UNREVIEWED_COMMENT = RevisionRow.conllu.regexp_match(
    r"(^|\n)# (tier = (agreed|unreviewed|simulated)|checked = questions)\n"
)
IS_FOR_UD = and_(
    or_(and_(SentenceRow.state == State.GOLD, ~_HAS_UNREVIEWED_COMMENT), SentenceRow.checked_whole),
    ~exists().where(NoteRow.sentence_id == SentenceRow.id, NoteRow.is_open),
)


def select_publishable(*columns: Any) -> Select[*tuple[Any, ...]]:
    """Select `columns` of the sentences that are not training-only, with document, revision and corpus."""
    query = select(*columns).select_from(SentenceRow).join(DocumentRow).join(RevisionRow, IS_CURRENT_REVISION)
    return query.join(CorpusRow, CorpusRow.id == SentenceRow.corpus_id).where(~CorpusRow.is_training_only)


def encode_released(sentence: Sentence) -> str:
    """Return `sentence` as CoNLL-U in NFC, which UD requires. Imported trees are stored unnormalized."""
    return unicodedata.normalize("NFC", conllu.encode(sentence))


class ReleaseContents:
    """The sentences of a release, and statistics that are complete once `iter_records` is exhausted.

    `for_ud` selects only what UD accepts. Training sentences that duplicate dev or test sentences are
    excluded, unless `whole_treebank` is set.
    """

    def __init__(
        self, session: Session, tiers: tuple[State, ...], for_ud: bool, whole_treebank: bool = False
    ) -> None:
        self._session = session
        self._filter = ExportFilter(
            tiers, conditions=(IS_FOR_UD,) if for_ud else (), extra_columns=REVISION_COLUMNS
        )
        self._summary = ExportSummary()
        has_enhanced_gold = count_exported_sentences(session, self._filter, self._summary)
        in_release = select_publishable(func.count()).where(
            SentenceRow.state.in_(tiers), *self._filter.conditions
        )
        loaded_count = session.scalar(in_release.where(~CorpusRow.is_gold))
        self.is_enhanced = (
            has_enhanced_gold and not self._summary.mixes_enhanced and not (for_ud and loaded_count)
        )
        self.drops_enhanced = has_enhanced_gold and not self.is_enhanced
        leaks = session.execute(
            in_release.with_only_columns(SentenceRow.sent_id, CorpusRow.is_gold).where(
                build_leak_condition(session)
            )
        ).all()
        self._excluded_sent_ids = set() if whole_treebank else {sent_id for sent_id, _ in leaks}
        self.sentence_count = self._summary.exported.total() - len(self._excluded_sent_ids)
        self.repeats = {
            "left_out": len(self._excluded_sent_ids),
            "in_gold": sum(is_gold for _, is_gold in leaks),
        }
        self.sentences: Counter[tuple[DataSplit, State]] = Counter()
        self.words: Counter[tuple[DataSplit, State]] = Counter()
        self.corpora: Counter[int] = Counter()
        self.agreed_counts: Counter[tuple[int, int]] = Counter()  # by model id and corpus id
        self.filled_columns: set[str] = set()  # the optional columns with any value
        self.parallel_collections: set[str] = set()  # the collections that `# parallel_id` names
        self.licences: defaultdict[int, set[str]] = defaultdict(set)  # of each corpus's documents

    def iter_records(self) -> Iterator[ExportRecord]:
        """Yield the sentences split by split, and update the statistics. Call it only once."""
        records = (
            record
            for split in DataSplit
            for record in iter_export_records(
                self._session,
                replace(self._filter, split=split, excluded_sent_ids=frozenset(self._excluded_sent_ids)),
                self.is_enhanced,
            )
        )
        # Unlike an export, a release also removes `SpaceAfter=No` from gold, where a new paragraph follows.
        for marked in add_boundary_comments(
            MarkedSentence(record.sentence, origin=record) for record in records
        ):
            sentence = marked.sentence
            if self.drops_enhanced:
                sentence.drop_enhanced_graph()
            if sentence.get_comment("text") is None:
                sentence.set_comment("text", sentence.text)
            self._count_record(marked.origin)
            yield marked.origin

    def _count_record(self, record: ExportRecord) -> None:
        sentence, row = record.sentence, record.row
        self.sentences[row.split, row.state] += 1
        self.words[row.split, row.state] += len(sentence.words)
        self.corpora[row.corpus_id] += 1
        if row.state == State.AGREED:
            self.agreed_counts[row.model_id, row.corpus_id] += 1
        if collection := (sentence.get_comment("parallel_id") or "").partition("/")[0]:
            self.parallel_collections.add(collection)
        if licence := (row.meta or {}).get("licence"):
            self.licences[row.corpus_id].add(licence)
        self.filled_columns.update(
            column
            for column in {"lemma", "upos", "xpos", "feats"} - self.filled_columns
            if any(getattr(word, column) != BLANK for word in sentence.words)
        )

    def count_left_out(self) -> dict[State, int]:
        """Return the number of excluded sentences by state. One that was joined to another is not counted."""
        is_joined = (SentenceRow.state == State.SET_ASIDE, SentenceRow.joined_at.is_not(None))
        joined_count = self._session.scalar(select_publishable(func.count()).where(*is_joined))
        return dict(self._summary.left_out - Counter({State.SET_ASIDE: joined_count}))

    def get_sizes(self) -> dict[DataSplit, dict[State, dict[str, int]]]:
        """Return the sentence and word counts by split and tier."""
        return {
            split: {
                tier: {"sentences": self.sentences[split, tier], "words": self.words[split, tier]}
                for tier in TIERS
            }
            for split in DataSplit
        }


class ErrorGroup(TypedDict):
    """The errors of one validator test, as `validate --json` reports them."""

    level: int
    test: str
    count: int
    examples: list[dict[str, Any]]


@dataclass
class ValidationSummary:
    """Counts and examples of validation errors by (level, test), and counts of unregistered labels."""

    max_examples: int = DEFAULT_MAX_EXAMPLES
    counts: Counter[tuple[int, str]] = field(default_factory=Counter)
    examples: defaultdict[tuple[int, str], list[ValidationFinding]] = field(
        default_factory=lambda: defaultdict(list)
    )
    labels: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_findings(cls, findings: Iterable[ValidationFinding]) -> "ValidationSummary":
        """Aggregate the validator's `findings`."""
        summary = cls()
        for finding in findings:
            summary.add_finding(finding)
        return summary

    def add_finding(self, finding: ValidationFinding) -> None:
        """Count `finding`, and keep it if it is among the first of its test."""
        kind = (finding.level, finding.test)
        self.counts[kind] += 1
        if self.counts[kind] <= self.max_examples:
            self.examples[kind].append(finding)
        if finding.test.startswith(_UNREGISTERED_LABEL_TESTS):
            self.labels[finding.message.partition(" ('")[0].rstrip(".")] += 1

    def list_errors(self, max_level: int = MAX_VALIDATION_LEVEL) -> list[ErrorGroup]:
        """Return the errors of each test up to `max_level`, lowest level first."""
        return [
            {
                "level": level,
                "test": test,
                "count": count,
                "examples": [example._asdict() for example in self.examples[level, test]],
            }
            for (level, test), count in sorted(self.counts.items())
            if level <= max_level
        ]

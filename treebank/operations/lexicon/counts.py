"""Keep the lexicon's counts up to date, from the log of revisions that a trigger appends to."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from more_itertools import chunked
from sqlalchemy import ColumnElement, delete, func, insert, literal, select, text
from sqlalchemy.orm import Session, sessionmaker

from treebank.enums import MACHINE_STATES, TIERS, State
from treebank.formats import conllu
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.review import read_tag_candidates
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.core import SentenceRow
from treebank.storage.tables.review import LexiconChangeRow, LexiconEntryRow
from treebank.trees.sentence import BLANK, Word
from treebank.trees.tag_candidates import REVIEWED_TAG_COLUMNS, TagCandidates
from treebank.utils.progress import ProgressCallback, ignore_progress

COUNTED_STATES = (*TIERS, *MACHINE_STATES)
REQUEST_TIMEOUT_SECONDS = 0.3  # for counting during a web request

_LOCK = "lexicon"
_SMALL_BATCH_SIZE, _LARGE_BATCH_SIZE = 200, 5000  # revisions; a request must not wait for a large batch
_UNKNOWN_RISK = 0.1  # of a word that was parsed without tag candidates

_SELECT_REVISIONS = text("""
    SELECT changes.sentence_id, changes.sign, revisions.state, conllu, revisions.checked_whole, manual_cells
    FROM unnest(CAST(:ids AS bigint[]), CAST(:numbers AS int[]), CAST(:signs AS int[]))
        AS changes (sentence_id, number, sign)
    JOIN revisions USING (sentence_id, number)
    JOIN sentences ON sentences.id = sentence_id
    JOIN corpora ON corpora.id = corpus_id AND NOT is_related
""")
_UPSERT_ENTRIES = text("""
    INSERT INTO lexicon_entries AS old (key, form, lemma, upos, feats, verified_count, machine_count, risk)
    SELECT * FROM unnest(
        CAST(:key AS bigint[]), CAST(:form AS text[]), CAST(:lemma AS text[]), CAST(:upos AS text[]),
        CAST(:feats AS text[]), CAST(:verified AS int[]), CAST(:machine AS int[]), CAST(:risk AS float[])
    )
    ON CONFLICT (key) DO UPDATE SET
        verified_count = old.verified_count + excluded.verified_count,
        machine_count = old.machine_count + excluded.machine_count,
        risk = old.risk + (excluded.risk - old.risk) * greatest(excluded.machine_count, 0)
            / greatest(greatest(old.machine_count, 0) + excluded.machine_count, 1)
    RETURNING key, verified_count, machine_count
""")


class Entry(NamedTuple):
    """A form with one analysis."""

    form: str
    lemma: str
    upos: str
    feats: str

    @property
    def key(self) -> int:
        """The signed 64-bit hash that identifies the entry in any project."""
        return int.from_bytes(hashlib.blake2b("\t".join(self).encode(), digest_size=8).digest(), signed=True)


@dataclass(slots=True)
class _CountChange:
    verified: int = 0
    machine: int = 0
    risk_sum: float = 0.0  # of the added machine-annotated occurrences
    risk_count: int = 0


def update_lexicon(
    sessions: sessionmaker[Session], timeout: float = math.inf, report: ProgressCallback = ignore_progress
) -> None:
    """Count the logged revisions, until none is left or `timeout` seconds have passed.

    With a finite `timeout`, do not wait for another process that is counting.
    """
    deadline, done_count = time.monotonic() + timeout, 0
    batch_size = _SMALL_BATCH_SIZE if timeout <= REQUEST_TIMEOUT_SECONDS else _LARGE_BATCH_SIZE
    while time.monotonic() < deadline:
        with sessions.begin() as session:
            if not acquire_advisory_lock(session, _LOCK, wait=timeout == math.inf):
                return
            oldest = select(LexiconChangeRow.id).order_by(LexiconChangeRow.id).limit(batch_size)
            count = _count_changes(session, LexiconChangeRow.id.in_(oldest))
            done_count += count
            if count < batch_size:
                return
            report(done_count, done_count + estimate_pending_count(session))


def estimate_pending_count(session: Session) -> int:
    """Return an upper bound on the number of logged revisions that are not counted yet."""
    return session.scalar(select(func.max(LexiconChangeRow.id) - func.min(LexiconChangeRow.id) + 1)) or 0


def subtract_sentences(session: Session, condition: ColumnElement[bool]) -> None:
    """Remove the sentences that match `condition` from the counts, before their revisions are deleted."""
    acquire_advisory_lock(session, _LOCK)
    current = select(SentenceRow.id, SentenceRow.revision, literal(-1))
    current = current.where(condition, SentenceRow.revision.is_not(None))
    session.execute(insert(LexiconChangeRow).from_select(["sentence_id", "number", "sign"], current))
    _count_changes(session, LexiconChangeRow.sentence_id.in_(select(SentenceRow.id).where(condition)))


def _count_changes(session: Session, condition: ColumnElement[bool]) -> int:
    """Delete the logged changes that match `condition`, apply them, and return their number."""
    row = LexiconChangeRow
    deleted = delete(row).where(condition).returning(row.sentence_id, row.number, row.sign).cte()
    keys = (deleted.c.sentence_id, deleted.c.number)
    changes = session.execute(select(*keys, func.sum(deleted.c.sign), func.count()).group_by(*keys)).all()
    for batch in chunked((change[:3] for change in changes if change[2]), _LARGE_BATCH_SIZE):
        parameters = dict(zip(("ids", "numbers", "signs"), map(list, zip(*batch, strict=True)), strict=True))
        revisions = session.execute(_SELECT_REVISIONS, parameters)
        _store_changes(
            session, _count_words(session, [row for row in revisions if row.state in COUNTED_STATES])
        )
    return sum(change[3] for change in changes)


def _count_words(session: Session, revisions: Sequence[Any]) -> dict[Entry, _CountChange]:
    trees = [conllu.decode_stored(revision.conllu) for revision in revisions]
    added = {
        revision.sentence_id: tree
        for revision, tree in zip(revisions, trees, strict=True)
        if revision.sign > 0 and revision.state != State.GOLD
    }
    candidates_by_id = read_tag_candidates(session, added)
    changes: defaultdict[Entry, _CountChange] = defaultdict(_CountChange)
    for (sentence_id, sign, state, _, is_fully_reviewed, manual_cells), tree in zip(
        revisions, trees, strict=True
    ):
        verified_words = _find_verified_words(manual_cells or ())
        candidates = candidates_by_id.get(sentence_id) if added.get(sentence_id) is tree else None
        for word_id, word in enumerate(tree.words, 1):
            if word.upos == word.lemma == BLANK:
                continue
            change = changes[Entry(word.form, word.lemma, word.upos, word.feats)]
            if state == State.GOLD or is_fully_reviewed or word_id in verified_words:
                change.verified += sign
                continue
            change.machine += sign
            if sign > 0:
                change.risk_sum += (
                    compute_word_risk(word, candidates[word_id - 1]) if candidates else _UNKNOWN_RISK
                )
                change.risk_count += 1
    return changes


def _find_verified_words(manual_cells: Iterable[Any]) -> set[int]:
    """Return the words whose UPOS, features and lemma were all set or confirmed."""
    word_ids = [word_id for word_id, column in manual_cells if column in REVIEWED_TAG_COLUMNS]
    return {word_id for word_id in word_ids if word_ids.count(word_id) == len(REVIEWED_TAG_COLUMNS)}


def compute_word_risk(word: Word, candidates: TagCandidates) -> float:
    """Return the risk of the least certain predicted cell. A value that is not the tagger's was decided."""
    upos, candidate = next(iter(candidates.items()))
    if word.upos != upos:
        return 0.0
    return 1 - min(
        candidate.probability,
        candidate.feats[word.feats] if next(iter(candidate.feats)) == word.feats else 1,
        candidate.lemma[word.lemma] if next(iter(candidate.lemma)) == word.lemma else 1,
    )


def _store_changes(session: Session, changes: dict[Entry, _CountChange]) -> None:
    rows = [
        (entry.key, *entry, change.verified, change.machine, change.risk_sum / max(change.risk_count, 1))
        for entry, change in changes.items()
        if change.verified or change.machine
    ]
    if rows:
        names = ("key", *Entry._fields, "verified", "machine", "risk")
        totals = session.execute(
            _UPSERT_ENTRIES, dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        )
        empty_keys = [
            key for key, verified_count, machine_count in totals if not (verified_count or machine_count)
        ]
        session.execute(delete(LexiconEntryRow).where(is_any_of(LexiconEntryRow.key, empty_keys)))

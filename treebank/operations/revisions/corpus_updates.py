"""Update each corpus's thresholds from its text and its audit, and apply them to its stored trees.

This runs after parse jobs, in the periodic sweep and before a release, so no annotator waits for it.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice

from more_itertools import chunked
from sqlalchemy import select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from treebank.operations.revisions.corpus_evidence import collect_evidence, find_outdated_corpora
from treebank.operations.revisions.state_changes import list_misclassified, reclassify_sentences
from treebank.operations.revisions.thresholds import Origin, get_rule, lock_rule, read_calibrations
from treebank.storage.database import format_error, is_outage
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import CorpusRow, SentenceRow
from treebank.storage.tables.selection import CorpusCalibrationRow

log = logging.getLogger(__name__)

PRIORITY_AUDIT_COUNT = 100  # a corpus that is stricter than dev is audited first until it has this many

_BATCH_SENTENCES = 500  # in one transaction, which is the longest that a save of one of them waits
_MAX_BACKGROUND_CORPORA = 50  # in one call; the next sweep continues
_SET_LOCK_TIMEOUT = text("SET LOCAL lock_timeout = '3s'")


_TransactionFactory = Callable[[], AbstractContextManager[Session]]


def update_corpus_thresholds(sessions: sessionmaker[Session]) -> None:
    """Bring every corpus up to date, waiting for any lock."""
    with sessions() as session:
        outdated = find_outdated_corpora(session, None)
    for corpus_id, signature in outdated.items():
        _update_corpus(sessions.begin, corpus_id, signature, skip_locked=False)


def try_update_corpus_thresholds(
    sessions: sessionmaker[Session], corpus_ids: Collection[int] | None = None
) -> None:
    """Bring `corpus_ids`, or all corpora, up to date. What a lock or an outage prevents stays outdated."""
    begin = partial(_begin_with_lock_timeout, sessions)
    try:
        with begin() as session:
            outdated = find_outdated_corpora(session, corpus_ids)
        for corpus_id, signature in islice(outdated.items(), _MAX_BACKGROUND_CORPORA):
            _update_corpus(begin, corpus_id, signature, skip_locked=True)
    except DBAPIError as error:
        if not is_outage(error):
            raise
        log.warning(
            "Could not update a corpus's thresholds (%s). The next sweep retries.", format_error(error)
        )


@contextmanager
def _begin_with_lock_timeout(sessions: sessionmaker[Session]) -> Iterator[Session]:
    with sessions.begin() as session:
        session.execute(_SET_LOCK_TIMEOUT)
        yield session


def _update_corpus(begin: _TransactionFactory, corpus_id: int, signature: str, skip_locked: bool) -> None:
    """Store new evidence, and then move the trees in short transactions that no exclusive lock covers."""
    with begin() as session:
        _store_evidence(session, corpus_id, signature)
    with begin() as session:
        sentence_ids = list_misclassified(session, get_rule(session), SentenceRow.corpus_id == corpus_id)
    skipped_count = 0
    for batch in chunked(sentence_ids, _BATCH_SENTENCES):
        with begin() as session:
            skipped_count += reclassify_sentences(session, batch, skip_locked).skipped
    if not skipped_count:
        with begin() as session:
            row = update(CorpusCalibrationRow).filter_by(corpus_id=corpus_id, signature=signature)
            session.execute(row.values(is_enforced=True))


def _store_evidence(session: Session, corpus_id: int, signature: str) -> None:
    corpus, model = session.get(CorpusRow, corpus_id), get_active_model(session)
    if corpus is None or model is None:
        return
    evidence, sampled_model_id = collect_evidence(session, corpus)
    model_id = sampled_model_id or model.id
    rule = lock_rule(session, exclusive=True)
    # Skip a corpus that has been deleted meanwhile, or that `delete_corpus` has locked.
    corpus_query = select(CorpusRow.id).filter_by(id=corpus_id)
    if not session.scalar(corpus_query.with_for_update(read=True, key_share=True, skip_locked=True)):
        return
    values = {
        "model_id": model_id,
        "evidence": evidence.to_dict(),
        "signature": signature,
        "is_enforced": False,
        "needs_audit": False,
    }
    session.execute(
        insert(CorpusCalibrationRow)
        .values(corpus_id=corpus_id, **values)
        .on_conflict_do_update(index_elements=["corpus_id"], set_=values)
    )
    (origin,) = read_calibrations(session, rule, [Origin(corpus_id, model_id)]).values()
    is_suspect = origin.is_stricter or origin.is_unlike_dev
    if is_suspect and len(evidence.audits) < PRIORITY_AUDIT_COUNT:
        session.execute(update(CorpusCalibrationRow).filter_by(corpus_id=corpus_id).values(needs_audit=True))

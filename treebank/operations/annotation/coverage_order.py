"""Select the sentences that cover the most of the corpus, from a sample whose size is bounded."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any

from sqlalchemy import Select, Text, any_, cast, exists, func, select, text
from sqlalchemy.orm import Session

from treebank.annotation.coverage import SentenceProfile, iter_best_candidates, rank_by_coverage
from treebank.enums import DataSplit, State
from treebank.operations.annotation import cold_start
from treebank.operations.annotation.profile_cache import KEY_COLUMNS, LocatedProfile, RowKey, load_profiles
from treebank.operations.annotation.treebank_size import measure_treebank, select_annotated_sentences
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.sentences import CORPUS_ORDER
from treebank.storage.tables.annotation import ClaimRow, SkipRow
from treebank.storage.tables.core import DocumentRow, SentenceRow, UserRow
from treebank.trees.sentence import HELD_OUT_KEY_LIMIT

_SAMPLE_ROWS = 2000
_MIN_SAMPLE_ROWS = 750  # a smaller random sample is extended with the first rows in corpus order
_MAX_SAMPLE_CHARACTERS = 250_000
_MAX_DECLINED_SENTENCES = 200  # skipped ones, and as many that are set aside
IS_QUEUED = text("sentences.state = 'queued'")  # a literal, which matches the partial indexes
_IS_TRAIN = exists().where(DocumentRow.id == SentenceRow.document_id, DocumentRow.split == DataSplit.TRAIN)


def is_enabled(session: Session) -> bool:
    """Return whether the treebank is small, and annotated as dependency trees and not as readings."""
    return get_project_type(session).supports(Feature.EDIT_TREES) and measure_treebank(session).is_small


def iter_sentence_ids(
    session: Session,
    user: UserRow,
    available: Select[SentenceRow],
    corpus_id: int | None,
    is_cold_start: bool,
) -> Iterator[int]:
    """Yield the ids of queued sentences in `available`, those that add the most to the treebank first.

    Sentences that other users have claimed count as annotated. If `is_cold_start`, waiting passages are
    candidates too, and each is queued just before its sentence is yielded.
    """
    acquire_advisory_lock(session, "coverage")  # a concurrent request must see the resulting claim
    if _needs_held_out_sentence(session):
        is_held_out = SentenceRow.text_key < HELD_OUT_KEY_LIMIT
        held_out = available.with_only_columns(SentenceRow.id).where(is_held_out, IS_QUEUED, _IS_TRAIN)
        yield from session.scalars(held_out.order_by(SentenceRow.text_key).limit(1)).all()
    sample = _load_sample(session, _sample_rows(session, available, corpus_id, is_cold_start))
    claimed = select(ClaimRow.sentence_id).where(
        ClaimRow.user_id != user.id, ClaimRow.expires_at > func.now()
    )
    skipped = select(SkipRow.sentence_id).filter_by(user_id=user.id).limit(_MAX_DECLINED_SENTENCES)
    set_aside = select(SentenceRow.id).where(text("sentences.state = 'set_aside'"))
    set_aside = set_aside.order_by(SentenceRow.id.desc()).limit(_MAX_DECLINED_SENTENCES)
    for index in iter_best_candidates(
        [located.profile for located in sample],
        _read_profiles(session, select_annotated_sentences(), claimed),
        _read_profiles(session, skipped, set_aside),
    ):
        row_id, offset, _ = sample[index]
        if offset is None:
            yield row_id
        elif sentence_id := cold_start.queue_unparsed_sentence(session, user, row_id, offset):
            yield sentence_id


def _needs_held_out_sentence(session: Session) -> bool:
    """Return whether under a tenth of the annotators' sentences have a text key that dev may take.

    Those are served in pseudorandom order and never by coverage, which would make dev easier than the corpus.
    """
    keys = (
        select_annotated_sentences()
        .where(SentenceRow.state == State.HUMAN)
        .add_columns(SentenceRow.text_key)
        .subquery()
    )
    counts = select(func.count().filter(keys.c.text_key < HELD_OUT_KEY_LIMIT), func.count())
    held_out_count, total = session.execute(counts).one()
    return held_out_count < total // 10


def list_sampled_ids(session: Session) -> list[int]:
    """Return the ids of all queued sentences in the sample, those that add the most first.

    None is omitted, because a new parse can move any of them to the front.
    """
    rows = _sample_rows(session, select(SentenceRow), None, includes_waiting=False)
    sample = _load_sample(session, rows)
    ranking = rank_by_coverage(
        [located.profile for located in sample], _read_profiles(session, select_annotated_sentences())
    )
    return list(
        dict.fromkeys([*(sample[index].row_id for index in ranking), *(row_id for row_id, _, _ in rows)])
    )


def count_sampled_rows(character_counts: Iterable[int]) -> int:
    """Return how many leading rows with these `character_counts` are ranked for one request."""
    totals = islice(accumulate(character_counts), _SAMPLE_ROWS)
    return sum(total <= _MAX_SAMPLE_CHARACTERS for total in totals)


def _sample_rows(
    session: Session, available: Select[SentenceRow], corpus_id: int | None, includes_waiting: bool
) -> dict[RowKey, int]:
    """Return a stable pseudorandom sample of the train split in `available`, with one row for each text.

    The values are character counts. Text keys are hashes, so their index gives such a sample. The highest
    are used, because pseudo-labels and a dev set that is held out of train take the lowest.
    """
    states = (State.QUEUED, State.WAITING) if includes_waiting else (State.QUEUED,)
    ids = select(SentenceRow.id).limit(_SAMPLE_ROWS)
    corpus_ids = ids.filter_by(corpus_id=corpus_id) if corpus_id else ids
    id_queries = [
        ids.order_by(SentenceRow.text_key.desc()),
        corpus_ids.where(IS_QUEUED).order_by(*CORPUS_ORDER),
    ]
    if includes_waiting:
        id_queries.append(corpus_ids.where(SentenceRow.job_id.is_not(None)).order_by(SentenceRow.job_id))
    candidates = available.with_only_columns(*KEY_COLUMNS, func.char_length(SentenceRow.text)).where(
        # No partial index matches a cast state, so the query planner looks rows up by id.
        cast(SentenceRow.state, Text).in_([state.value for state in states]),
        _IS_TRAIN,
        (SentenceRow.text_key >= HELD_OUT_KEY_LIMIT) | SentenceRow.job_id.is_not(None),
    )
    rows_by_text: dict[int, tuple[RowKey, int]] = {}
    for id_query in id_queries:
        query = _restrict_to_ids(candidates, id_query).order_by(SentenceRow.text_key.desc(), SentenceRow.id)
        for row_id, revision, text_key, character_count in session.execute(query).all():
            rows_by_text.setdefault(text_key, ((row_id, revision, text_key), character_count))
        if len(rows_by_text) >= _MIN_SAMPLE_ROWS:
            break
    return dict(islice(rows_by_text.values(), _SAMPLE_ROWS))


def _load_sample(session: Session, rows: Mapping[RowKey, int]) -> list[LocatedProfile]:
    """Return the profiles of the first `_MAX_SAMPLE_CHARACTERS` of `rows`, in order of row id."""
    retained = list(rows)[: count_sampled_rows(rows.values())]
    return sorted(load_profiles(session, retained), key=attrgetter("row_id"))


def _read_profiles(session: Session, *id_queries: Select[int]) -> list[SentenceProfile]:
    keys = [
        tuple(row)
        for query in id_queries
        for row in session.execute(_restrict_to_ids(select(*KEY_COLUMNS), query)).all()
    ]
    return [located.profile for located in load_profiles(session, keys)]


def _restrict_to_ids(query: Select[*tuple[Any, ...]], id_query: Select[int]) -> Select[*tuple[Any, ...]]:
    """Return `query` for the sentences that `id_query` selects. An array prevents a join with a full scan."""
    return query.where(SentenceRow.id == any_(func.array(id_query.correlate(None).scalar_subquery())))

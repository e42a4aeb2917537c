"""Search the stored trees. SQL conditions prefilter the sentences, and the pattern matcher decides."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, and_, or_, select, tuple_
from sqlalchemy.orm import Session

from treebank.enums import TIERS, Role, State
from treebank.formats import conllu
from treebank.operations.revisions.double_annotation import build_awaiting_opinion_condition
from treebank.search.budget import Budget, DeadlineExceeded, StepLimitExceeded
from treebank.search.matches import Matches
from treebank.search.patterns import Query
from treebank.search.spellings import build_regexes, find_invariant_substring
from treebank.search.text import TextQuery
from treebank.search.variation import Variation, find_variations
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, get_corpus_id, get_corpus_position
from treebank.storage.tables.core import RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees

PAGE_TIMEOUT_SECONDS = 0.7
SCAN_BATCH_SIZE = 10_000  # sentences that one statement scans for a page
_MAX_PREFILTER_SCANS = 48  # scans of a row's CoNLL-U; more take longer than decoding and matching it
_MAX_CHECKED_FEATURES = 5  # each may take a scan of all sentences
_JSON_BATCH_SIZE = 1000  # matches


@dataclass(frozen=True)
class SearchScope:
    """The sentences to search: by state, by corpus name and by additional SQL conditions."""

    states: tuple[State, ...] = TIERS
    corpus: str | None = None
    conditions: tuple[ColumnElement[bool], ...] = ()


class SearchHit(NamedTuple):
    """A matching sentence, with all matches in it."""

    id: int
    sent_id: str
    state: State
    revision: int
    tree: trees.Sentence
    matches: Matches

    @property
    def words(self) -> list[int]:
        """The ids of the matched words."""
        return self.matches.get_word_ids()


class SearchPage(NamedTuple):
    """One page of hits, and the cursor for the next page."""

    hits: list[SearchHit]
    go_on_after: int | None  # the id of the sentence to resume after; None if the search is complete


def build_user_scope(user: UserRow, states: tuple[State, ...], corpus: str | None) -> SearchScope:
    """Return the scope for `user`. For an annotator, it excludes sentences awaiting their second opinion."""
    return SearchScope(
        states, corpus, (~build_awaiting_opinion_condition(user),) if user.role == Role.ANNOTATOR else ()
    )


def search_sentences(
    session: Session,
    query: Query | None,
    scope: SearchScope,
    after: SentenceRow | None = None,
    budget: Budget | None = None,
) -> Iterator[SearchHit]:
    """Yield the sentences that match, or without a query all, in corpus order.

    A hit has all its matches. A pattern that exceeds `budget` raises `StepLimitExceeded`.
    """
    budget = budget or Budget()
    candidates = _select_in_scope(session, scope).where(*_build_prefilter(query) if query else ())
    if after:
        candidates = candidates.where(tuple_(*CORPUS_ORDER) > get_corpus_position(after))
    rows, transaction = session.execute(candidates), session.get_transaction()
    try:
        yield from filter(None, (_match_row(row, query, budget) for row in rows))
    finally:
        # The garbage collector may finalize this generator while another transaction uses the connection.
        if transaction and transaction.is_active:
            rows.close()


def fetch_search_page(
    session: Session,
    query: Query,
    scope: SearchScope,
    after: SentenceRow | None,
    limit: int,
    timeout: float = PAGE_TIMEOUT_SECONDS,
    batch_size: int = SCAN_BATCH_SIZE,
) -> SearchPage:
    """Return up to `limit` hits that are found within `timeout` seconds, and where to resume.

    The deadline interrupts the matcher, and the next page repeats that sentence. Only the step limit
    applies to the first sentence, so that each page makes progress.
    """
    candidates = _select_in_scope(session, scope).where(*_build_prefilter(query))
    parsed = select(SentenceRow).where(SentenceRow.state != State.WAITING).order_by(*CORPUS_ORDER)
    deadline, budget = time.monotonic() + timeout, Budget(total_steps=math.inf)
    hits: list[SearchHit] = []
    last_searched_id = None
    while True:
        lower_bound = [tuple_(*CORPUS_ORDER) > get_corpus_position(after)] if after else []
        after = session.scalar(parsed.where(*lower_bound).offset(batch_size).limit(1))
        upper_bound = [tuple_(*CORPUS_ORDER) <= get_corpus_position(after)] if after else []
        with session.execute(candidates.where(*lower_bound, *upper_bound)) as rows:
            for row in rows:
                try:
                    hits += filter(None, [_match_row(row, query, budget)])
                except DeadlineExceeded:
                    return SearchPage(hits, last_searched_id)
                if len(hits) > limit:
                    return SearchPage(hits[:limit], hits[limit - 1].id)
                last_searched_id, budget.deadline = row.id, deadline
        if after is None or time.monotonic() > deadline:
            return SearchPage(hits, after.id if after else None)
        last_searched_id, budget.deadline = after.id, deadline


def explain_empty_result(session: Session, query: Query, scope: SearchScope) -> str:
    """Return a hint if `query` requires a feature that no sentence in `scope` has, and otherwise ""."""
    for key in [] if isinstance(query, TextQuery) else query.required_features[:_MAX_CHECKED_FEATURES]:
        candidates = _select_in_scope(session, scope).where(
            RevisionRow.conllu.contains(f"{key}=", autoescape=True)
        )
        if not session.scalar(select(candidates.order_by(None).exists())):
            return (
                f"No word has a feature {key}. Names are case-sensitive, `|` separates alternatives, "
                'and a value with a comma needs quotes, as in Case="Acc,Dat".'
            )
    return ""


def encode_hit_json(hit: SearchHit) -> Iterator[str]:
    """Yield the JSON object of `hit` in chunks of bounded size."""
    fields = {"id": hit.id, "sent_id": hit.sent_id, "state": hit.state, "revision": hit.revision}
    fields |= {"text": hit.tree.text, "conllu": conllu.encode(hit.tree), "matches": []}
    yield json.dumps(fields, ensure_ascii=False).removesuffix("]}")
    matches, separator = iter(hit.matches), ""
    while batch := list(islice(matches, _JSON_BATCH_SIZE)):
        yield separator + json.dumps(batch, ensure_ascii=False)[1:-1]
        separator = ", "
    yield "]}"


def _match_row(row: Row[*tuple[Any, ...]], query: Query | None, budget: Budget) -> SearchHit | None:
    tree = conllu.decode_stored(row.conllu)
    try:
        matches = Matches(query.nodes, query.find_matches(tree, budget)) if query else Matches()
    except StepLimitExceeded as error:
        raise StepLimitExceeded(f"The search stopped at sentence {row.sent_id}. {error}") from None
    return (
        SearchHit(row.id, row.sent_id, row.state, row.number, tree, matches) if matches or not query else None
    )


def find_inconsistencies(session: Session, scope: SearchScope) -> list[Variation]:
    """Return the word pairs that are annotated differently in the same context within `scope`."""
    rows = _select_in_scope(session, scope)
    return find_variations(
        lambda: ((row.id, conllu.decode_stored(row.conllu)) for row in session.execute(rows))
    )


def _select_in_scope(session: Session, scope: SearchScope) -> Select[*tuple[Any, ...]]:
    columns = (SentenceRow.id, SentenceRow.sent_id, SentenceRow.state, RevisionRow.number, RevisionRow.conllu)
    query = (
        select(*columns)
        .join(RevisionRow, IS_CURRENT_REVISION)
        .where(SentenceRow.state.in_(scope.states), *scope.conditions)
    )
    if scope.corpus:
        query = query.where(SentenceRow.corpus_id == get_corpus_id(session, scope.corpus))
    return query.order_by(*CORPUS_ORDER).execution_options(yield_per=200)


def _build_prefilter(query: Query) -> list[ColumnElement[bool]]:
    """Return SQL conditions that every sentence that matches `query` satisfies, in any database locale."""
    if isinstance(query, TextQuery):
        return [SentenceRow.text.regexp_match(regex) for regex in build_regexes(query.phrase)]
    conditions, remaining_scans = [], _MAX_PREFILTER_SCANS
    for alternatives in dict.fromkeys(map(tuple, query.required_strings)):
        scans = [_build_substring_scans(string) for string in alternatives[: remaining_scans + 1]]
        if (scan_count := sum(map(len, scans))) <= remaining_scans:
            conditions.append(or_(*(and_(*string_scans) for string_scans in scans)))
            remaining_scans -= scan_count
    return conditions


def _build_substring_scans(string: str) -> list[ColumnElement[bool]]:
    """Return conditions that hold if the CoNLL-U contains `string` in any normalization form.

    LIKE comes first because it is several times faster than a regular expression.
    """
    invariant = find_invariant_substring(string)
    regexes = [] if invariant == string else build_regexes(string)
    return [
        RevisionRow.conllu.contains(invariant, autoescape=True),
        *map(RevisionRow.conllu.regexp_match, regexes),
    ]

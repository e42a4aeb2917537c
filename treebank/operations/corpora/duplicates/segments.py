"""Match the segments of one file against the content index.

The file's segments go into a temporary table, so that memory does not grow with the file. Each stored segment
matches at most one of them, which keeps the repeats inside a file. Matches are made in this order:

1. equal text with equal text before and after it;
2. equal text with equal text on one side;
3. equal text of at least DISTINCTIVE_BYTES;
4. equal text in a corpus that shares more than half of its own text or of the file's.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import text
from sqlalchemy.orm import Session

from treebank.formats.segments import BY_LINE, BY_TERMINAL, DISTINCTIVE_BYTES, NO_CONTEXT, TextSegment

# A corpus is compared whole only if it has few segments for each that has matched, which bounds the cost.
_SCAN_FACTOR = 5
_SMALL_CORPUS_SEGMENTS = 100

# Temporary tables have no statistics, so the planner must be told that every lookup is an index scan.
_DISABLED_SETTINGS = ("jit", "enable_seqscan", "enable_bitmapscan")
_PREPARE = """
CREATE TEMPORARY TABLE IF NOT EXISTS file_segments (
    start bigint, stop bigint, size integer, key bigint, divisions smallint, before_key integer,
    after_key integer, PRIMARY KEY (start, stop)
) ON COMMIT DROP;
CREATE TEMPORARY TABLE IF NOT EXISTS known_segments (LIKE file_segments) ON COMMIT DROP;
CREATE TEMPORARY TABLE IF NOT EXISTS known_keys (key bigint PRIMARY KEY, count bigint) ON COMMIT DROP;
CREATE TEMPORARY TABLE IF NOT EXISTS segment_matches (
    start bigint, stop bigint, segment_id bigint UNIQUE, document_id bigint, corpus_id integer, size integer,
    nested_count integer, divisions smallint, is_first boolean, is_last boolean, PRIMARY KEY (start, stop)
) ON COMMIT DROP;
TRUNCATE file_segments, known_segments, known_keys, segment_matches
"""
_FIND_KNOWN = """
INSERT INTO known_segments SELECT incoming.* FROM file_segments incoming,
LATERAL (SELECT FROM segments WHERE key = incoming.key LIMIT 1) stored
"""
_MATCH = """
INSERT INTO segment_matches
SELECT pending.start, pending.stop, stored.id, stored.document_id, stored.corpus_id, stored.size,
    stored.nested_count, stored.divisions, stored.is_first, stored.is_last
FROM (
    SELECT {columns}, array_agg(start ORDER BY start, stop) AS starts,
        array_agg(stop ORDER BY start, stop) AS stops
    FROM known_segments WHERE {condition} GROUP BY {columns}
) incoming,
LATERAL (
    SELECT *, row_number() OVER () AS rank FROM segments
    WHERE ({columns}) = ({incoming_columns}) AND {corpus_condition}
        AND (SELECT true FROM segment_matches WHERE segment_id = segments.id) IS NULL
    LIMIT cardinality(incoming.starts)
) stored,
LATERAL (SELECT incoming.starts[stored.rank] AS start, incoming.stops[stored.rank] AS stop) pending
"""
_REMOVE_MATCHED = """
DELETE FROM known_segments incoming
WHERE (SELECT true FROM segment_matches WHERE (start, stop) = (incoming.start, incoming.stop))
"""
# A stored sentence must not account for one repeat as a whole and for another with its parts.
_REMOVE_CONFLICTS = """
DELETE FROM segment_matches WHERE segment_id = ANY(ARRAY(
    SELECT nested.segment_id FROM segment_matches parent, LATERAL (
        SELECT segment_id FROM segment_matches
        WHERE segment_id BETWEEN parent.segment_id + 1 AND parent.segment_id + parent.nested_count
            AND NOT (start >= parent.start AND stop <= parent.stop) OFFSET 0
    ) nested WHERE parent.nested_count > 0
))
"""
# Segments overlap, so sizes are summed within one division.
_SUM_BY_DIVISION = f"""greatest(
    sum({{0}}) FILTER (WHERE divisions & {BY_LINE} > 0),
    sum({{0}}) FILTER (WHERE divisions & {BY_TERMINAL} > 0), 0
)"""
_MEASURE_OVERLAPS = f"""
SELECT related.corpus_id, related.matched_size, scan.total_size, scan.shared_size,
    scan.segment_count < related.scan_limit AS is_complete
FROM (
    SELECT corpus_id, {_SUM_BY_DIVISION.format("size")} AS matched_size,
        {_SCAN_FACTOR} * count(size) + {_SMALL_CORPUS_SEGMENTS} AS scan_limit
    FROM (
        SELECT corpus_id, size, divisions FROM segment_matches
        UNION ALL
        SELECT stored.corpus_id, NULL, NULL FROM known_keys, LATERAL (
            SELECT corpus_id FROM segments
            WHERE key = known_keys.key AND before_key = {NO_CONTEXT} AND after_key = {NO_CONTEXT} OFFSET 0
        ) stored
    ) hits WHERE corpus_id <> ALL(:excluded_ids) GROUP BY corpus_id
) related,
LATERAL (
    SELECT count(*) AS segment_count, {_SUM_BY_DIVISION.format("size")} AS total_size,
        {_SUM_BY_DIVISION.format("size * (occurrence <= coalesce(file_count, 0))::integer")} AS shared_size
    FROM (
        SELECT size, divisions, row_number() OVER (PARTITION BY key) AS occurrence,
            (SELECT count FROM known_keys WHERE key = scanned.key) AS file_count
        FROM (SELECT * FROM segments WHERE corpus_id = related.corpus_id LIMIT related.scan_limit) scanned
    ) counted
) scan
"""
_READ = """
SELECT incoming.*, match.corpus_id, match.document_id, match.is_first, match.is_last
FROM file_segments incoming LEFT JOIN LATERAL (
    SELECT * FROM segment_matches WHERE (start, stop) = (incoming.start, incoming.stop) OFFSET 0
) match ON true
WHERE incoming.start >= :start AND incoming.start < :stop ORDER BY incoming.start, incoming.stop
"""
_READ_UNMATCHED = f"""
SELECT key, size, corpus_id, document_id, is_first, is_last FROM segments
WHERE corpus_id = ANY(:corpus_ids) AND (divisions & {BY_TERMINAL} > 0 OR is_first OR is_last)
    AND (SELECT true FROM segment_matches WHERE segment_id = segments.id) IS NULL
"""
_STAGES = (
    (("key", "before_key", "after_key"), f"before_key <> {NO_CONTEXT} OR after_key <> {NO_CONTEXT}"),
    (("key", "before_key"), f"before_key <> {NO_CONTEXT}"),
    (("key", "after_key"), f"after_key <> {NO_CONTEXT}"),
    (("key",), f"size >= {DISTINCTIVE_BYTES}"),
)


class SegmentMatch(NamedTuple):
    """The location at which a segment is stored."""

    corpus_id: int
    document_id: int
    is_first: bool  # in the stored part of its passage
    is_last: bool


class SegmentMatcher:
    """Holds one file's segments until the transaction of `session` ends or the next matcher is made."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._file_size = 0
        self.contained_corpus_ids: set[int] = set()  # the file has more than half of each one's text
        self.version_corpus_ids: set[int] = set()  # those, and any that has more than half of the file's
        session.execute(text(_PREPARE))

    def add_segments(self, segments: Iterable[TextSegment]) -> None:
        """Copy `segments` of the file into the temporary table."""
        driver: Any = self._session.connection().connection
        with driver.cursor() as cursor, cursor.copy("COPY file_segments FROM STDIN") as copy:
            for segment in segments:
                copy.write_row(segment)
                self._file_size += segment.size if segment.divisions & BY_LINE else 0

    def match_segments(self, excluded_corpus_ids: Sequence[int]) -> None:
        """Match the file's segments with those of all corpora but `excluded_corpus_ids`."""
        with _force_index_scans(self._session):
            if self._execute_write(_FIND_KNOWN):
                self._match_known_segments(excluded_corpus_ids)

    def read_segments(self, start: int, stop: int) -> list[tuple[TextSegment, SegmentMatch | None]]:
        """Return the file's segments that start between the offsets `start` and `stop`, with matches."""
        with _force_index_scans(self._session):
            rows = self._session.execute(text(_READ), {"start": start, "stop": stop}).all()
        field_count = len(TextSegment._fields)
        return [
            (TextSegment(*row[:field_count]), SegmentMatch(*row[field_count:]) if row[field_count] else None)
            for row in rows
        ]

    def read_unmatched_stored_segments(self) -> list[tuple[int, int, SegmentMatch]]:
        """Return the key, size and location of each segment of `contained_corpus_ids` that has no match."""
        if not self.contained_corpus_ids:
            return []
        with _force_index_scans(self._session):
            rows = self._session.execute(
                text(_READ_UNMATCHED), {"corpus_ids": list(self.contained_corpus_ids)}
            )
            return [(key, size, SegmentMatch(*location)) for key, size, *location in rows]

    def find_known_keys(self, keys: list[int]) -> set[int]:
        """Return those of the file's `keys` that any stored segment has."""
        query = text("SELECT key FROM known_keys WHERE key = ANY(CAST(:keys AS bigint[]))")
        with _force_index_scans(self._session):
            return set(self._session.scalars(query, {"keys": keys}))

    def _match_known_segments(self, excluded_corpus_ids: Sequence[int]) -> None:
        excluded = {"excluded_ids": list(excluded_corpus_ids)}
        self._execute_write("INSERT INTO known_keys SELECT key, count(*) FROM known_segments GROUP BY key")
        for columns, condition in _STAGES:
            self._run_stage(columns, condition, "corpus_id <> ALL(:excluded_ids)", **excluded)
        for overlap in self._session.execute(text(_MEASURE_OVERLAPS), excluded):
            shared_size = overlap.shared_size if overlap.is_complete else overlap.matched_size
            if overlap.is_complete and 2 * shared_size > overlap.total_size:
                self.contained_corpus_ids.add(overlap.corpus_id)
            if overlap.corpus_id in self.contained_corpus_ids or 2 * shared_size > self._file_size:
                self.version_corpus_ids.add(overlap.corpus_id)
        if version_ids := list(self.version_corpus_ids):
            # `+ 0` keeps the planner from scanning a whole corpus for each key.
            self._run_stage(("key",), "true", "corpus_id + 0 = ANY(:version_ids)", version_ids=version_ids)
        self._execute_write(_REMOVE_CONFLICTS)

    def _run_stage(
        self, columns: Sequence[str], condition: str, corpus_condition: str, **parameters: object
    ) -> None:
        statement = _MATCH.format(
            columns=", ".join(columns),
            incoming_columns=", ".join(f"incoming.{column}" for column in columns),
            condition=condition,
            corpus_condition=corpus_condition,
        )
        if self._execute_write(statement, **parameters):
            self._execute_write(_REMOVE_MATCHED)

    def _execute_write(self, statement: str, **parameters: object) -> int:
        """Return the number of rows that `statement` wrote."""
        return self._session.connection().execute(text(statement), parameters).rowcount


@contextmanager
def _force_index_scans(session: Session) -> Iterator[None]:
    session.execute(text(";".join(f"SET LOCAL {name} = off" for name in _DISABLED_SETTINGS)))
    yield
    session.execute(text(";".join(f"SET LOCAL {name} TO DEFAULT" for name in _DISABLED_SETTINGS)))

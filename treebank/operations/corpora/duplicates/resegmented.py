"""Match text that an earlier version divides at a point without terminal punctuation or a line break.

Such a boundary comes from a parser, an annotator or a treebank. Segments on its two sides have no equal in
text that runs across it, so `segments` leaves them unmatched.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import ARRAY, BigInteger, any_, literal, select
from sqlalchemy.orm import Session

from treebank.formats.segments import BY_TERMINAL, TextSegment, compute_key, strip_quotes
from treebank.operations.corpora.duplicates.segments import SegmentMatch, SegmentMatcher
from treebank.operations.corpora.ingest import LocatedPassage
from treebank.storage.tables.core import SentenceRow
from treebank.trees.sentence import compute_text_key, remove_whitespace

PassageSegments = Sequence[tuple[TextSegment, SegmentMatch | None]]

_MAX_CONCATENATION_BYTES = 20_000  # the search is quadratic in the length


class ResegmentedText:
    """Find further matches for one file, after `matcher` has matched its segments."""

    def __init__(self, session: Session, matcher: SegmentMatcher) -> None:
        self._session, self._matcher = session, matcher
        self._unmatched: defaultdict[int, list[SegmentMatch]] = defaultdict(list)  # stored segments, by key
        sizes = set()
        for key, size, match in matcher.read_unmatched_stored_segments():
            self._unmatched[key].append(match)
            sizes.add(size)
        self._sizes = sorted(sizes)
        self._matched_sentence_ids: set[int] = set()

    def match_concatenations(
        self, located: LocatedPassage, segments: PassageSegments
    ) -> Iterator[tuple[TextSegment, SegmentMatch]]:
        """Yield the unmatched `segments` of a passage that consist wholly of unmatched stored segments."""
        for segment, match in segments if self._sizes else ():
            is_candidate = segment.divisions & BY_TERMINAL and segment.size <= _MAX_CONCATENATION_BYTES
            if match is None and is_candidate and segment.stop < located.next_offset:
                text = located.passage.text[segment.start - located.offset : segment.stop - located.offset]
                if matches := self._consume_segments(remove_whitespace(text)):
                    yield segment, matches[0]._replace(is_last=matches[-1].is_last)

    def match_sentences(
        self, passages: Sequence[tuple[LocatedPassage, PassageSegments]]
    ) -> dict[int, SegmentMatch]:
        """Return by number the `passages` that are a sentence of an earlier version as it is divided now."""
        if not self._matcher.version_corpus_ids:
            return {}
        # A passage of which every segment is stored somewhere is unmatched because it is a further repeat.
        known_keys = self._matcher.find_known_keys(
            [segment.key for _, rows in passages for segment, _ in rows]
        )
        unknown = [located for located, rows in passages if any(row[0].key not in known_keys for row in rows)]
        keys = literal([compute_text_key(located.passage.text) for located in unknown], ARRAY(BigInteger))
        query = select(SentenceRow.id, SentenceRow.text, SentenceRow.corpus_id, SentenceRow.document_id)
        stored = defaultdict(list)
        for row in self._session.execute(query.where(SentenceRow.text_key == any_(keys))):
            if row.corpus_id in self._matcher.version_corpus_ids and row.id not in self._matched_sentence_ids:
                stored[remove_whitespace(row.text)].append(row)
        matches = {}
        for located in unknown:
            if rows := stored.get(remove_whitespace(located.passage.text)):
                row = rows.pop()
                self._matched_sentence_ids.add(row.id)
                matches[located.number] = SegmentMatch(row.corpus_id, row.document_id, False, False)
        return matches

    def _consume_segments(self, content: str) -> list[SegmentMatch]:
        """Consume and return the stored segments that spell `content`, or consume nothing and return []."""
        consumed: list[tuple[int, SegmentMatch]] = []
        while encoded := strip_quotes(content).encode():
            sizes = (size for size in reversed(self._sizes) if size <= len(encoded))
            size = next((size for size in sizes if self._unmatched.get(compute_key(encoded[:size]))), None)
            if size is None:
                for key, match in consumed:
                    self._unmatched[key].append(match)
                return []
            key = compute_key(encoded[:size])
            consumed.append((key, self._unmatched[key].pop()))
            content = encoded[size:].decode()
        return [match for _, match in consumed]

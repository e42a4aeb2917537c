"""Pair the sentences of a gold file with stored sentences.

A stored sentence is a candidate if any of its revisions has the same words, or if it has the same text.
Official treebanks repeat sentences across their split files and must stay whole, so a candidate is a
duplicate only if:

- the file and the candidate's corpus share at least half of either, or all of the file is stored;
- or the sentence is in a run of MIN_RUN_SENTENCES with candidates in one corpus;
- or the sentence is distinctive and has the candidate's sent_id, has no sent_id and no official split, or is
  in a file of which at least half is stored.

Each stored sentence pairs with at most one of the file's, which keeps the repeats inside a file.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from more_itertools import chunked
from sqlalchemy import ARRAY, BigInteger, any_, func, literal, select, text
from sqlalchemy.orm import Session

from treebank.formats.segments import DISTINCTIVE_BYTES
from treebank.operations.corpora.ingest import LocatedPassage
from treebank.storage.tables.core import CorpusRow, RevisionRow, StateCountRow
from treebank.trees.sentence import compute_text_key, remove_whitespace

MIN_RUN_SENTENCES = 20

_BATCH_SENTENCES = 2000
_COMPUTE_WORDS_KEYS = """
SELECT compute_words_key(conllu) FROM unnest(CAST(:trees AS text[])) WITH ORDINALITY AS tree(conllu, number)
ORDER BY number
"""
# OFFSET 0 keeps each subquery an index lookup for one key.
_FIND_BY_WORDS = """
SELECT DISTINCT key, stored.* FROM unnest(CAST(:keys AS bigint[])) AS key,
LATERAL (SELECT sentence_id FROM revisions WHERE compute_words_key(conllu) = key OFFSET 0) revision,
LATERAL (
    SELECT id, corpus_id, document_id, sent_id FROM sentences WHERE id = revision.sentence_id OFFSET 0
) stored
"""
_FIND_BY_TEXT = """
SELECT key, stored.* FROM unnest(CAST(:keys AS bigint[])) AS key, LATERAL (
    SELECT id, corpus_id, document_id, sent_id FROM sentences
    WHERE text_key = key AND revision IS NOT NULL OFFSET 0
) stored
"""


class StoredSentence(NamedTuple):
    """The identifiers of a stored sentence that a sentence of the file may duplicate."""

    id: int
    corpus_id: int
    document_id: int
    sent_id: str


class _CorpusSize(NamedTuple):
    id: int
    is_gold: bool
    sentence_count: int


class _FileSentence(NamedTuple):
    number: int
    key: int
    sent_id: str | None
    size: int  # in UTF-8 bytes, without white space
    arcs_key: int
    has_tier: bool


class TreeComparison:
    """Pair the sentences of one file with their stored duplicates.

    Call `add_passages` for all sentences that the file's corpus lacks, then `pair_sentences`.
    """

    def __init__(self, session: Session, file_corpus_id: int | None, has_official_split: bool) -> None:
        self._session, self._file_corpus_id = session, file_corpus_id
        self._has_official_split = has_official_split
        self._candidates: dict[int, list[StoredSentence]] = {}  # by key
        self._sentences: defaultdict[int, list[_FileSentence]] = defaultdict(list)  # with candidates, by key
        self._text_matches: defaultdict[int, list[_FileSentence]] = defaultdict(list)  # by corpus id
        self._file_size = self._known_size = 0
        self._paired_ids: set[int] = set()
        self.pairs: dict[int, StoredSentence] = {}  # by passage number
        self.contained_corpus_ids: set[int] = set()  # the file has at least half of each one's sentences
        self.loaded_text_counts: Counter[int] = Counter()  # duplicates among `text_corpus_ids`, by corpus id
        self.coincidence_count = 0  # distinctive sentences with a candidate that is no duplicate

    def add_passages(self, passages: Sequence[LocatedPassage], text_corpus_ids: Sequence[int | None]) -> None:
        """Look up `passages`. `text_corpus_ids` has for each the loaded corpus with its text, if any."""
        trees = [located.passage.pretokenized for located in passages if located.passage.pretokenized]
        parameters = {"trees": [tree.conllu for tree in trees]}
        words_keys = self._session.scalars(text(_COMPUTE_WORDS_KEYS), parameters).all()
        self._find_candidates(_FIND_BY_WORDS, words_keys)
        keys = [
            key if key in self._candidates else compute_text_key(located.passage.text)
            for key, located in zip(words_keys, passages, strict=True)
        ]
        self._find_candidates(_FIND_BY_TEXT, keys)
        for located, tree, key, corpus_id in zip(passages, trees, keys, text_corpus_ids, strict=True):
            size = len(remove_whitespace(located.passage.text).encode())
            self._file_size += size
            if key not in self._candidates and corpus_id is None:
                continue
            self._known_size += size
            arcs_key, has_tier = _compute_arcs_key(tree.conllu), "# tier = " in tree.conllu
            sentence = _FileSentence(located.number, key, tree.sent_id, size, arcs_key, has_tier)
            if key in self._candidates:
                self._sentences[key].append(sentence)
            if corpus_id is not None:
                self._text_matches[corpus_id].append(sentence)

    def pair_sentences(self, contained_text_corpus_ids: set[int]) -> None:
        """Fill `pairs` and the counts. The file has most of the text of `contained_text_corpus_ids`."""
        by_corpus: defaultdict[int, dict[int, list[StoredSentence]]] = defaultdict(dict)
        for key, candidates in self._candidates.items():
            for candidate in candidates:
                by_corpus[candidate.corpus_id].setdefault(key, []).append(candidate)
        totals = (
            select(CorpusRow.id, CorpusRow.is_gold, func.sum(StateCountRow.sentences))
            .join(StateCountRow)
            .group_by(CorpusRow.id)
        )
        corpora = map(
            _CorpusSize._make, self._session.execute(totals.where(CorpusRow.id.in_(by_corpus))).all()
        )
        # The corpus that shares most with the file pairs first.
        for corpus in sorted(corpora, key=lambda corpus: (-len(by_corpus[corpus.id]), corpus.id)):
            self._pair_with_corpus(corpus, by_corpus[corpus.id])
        for corpus_id, matched in self._text_matches.items():
            size = sum(sentence.size for sentence in matched)
            is_version = 2 * size >= self._file_size or (
                corpus_id in contained_text_corpus_ids and size >= DISTINCTIVE_BYTES
            )
            duplicates = self._select_duplicates(matched, is_version, set())
            self.loaded_text_counts.update(
                corpus_id for entry in duplicates if entry.number not in self.pairs
            )
        known = (
            entry for group in (*self._sentences.values(), *self._text_matches.values()) for entry in group
        )
        self.coincidence_count = len(
            {entry.number for entry in known if entry.size >= DISTINCTIVE_BYTES} - self.pairs.keys()
        )

    def _find_candidates(self, query: str, keys: Iterable[int]) -> None:
        new_keys = list({key for key in keys if key not in self._candidates})
        for key, *columns in sorted(self._session.execute(text(query), {"keys": new_keys})):
            if (candidate := StoredSentence(*columns)).corpus_id != self._file_corpus_id:
                self._candidates.setdefault(key, []).append(candidate)

    def _pair_with_corpus(self, corpus: _CorpusSize, candidates: dict[int, list[StoredSentence]]) -> None:
        sentences = sorted(entry for key in candidates for entry in self._sentences[key])
        shared = [
            entry for key, stored in candidates.items() for entry in self._sentences[key][: len(stored)]
        ]
        shared_size = sum(entry.size for entry in shared)
        stored_ids = {(key, stored.sent_id) for key in candidates for stored in candidates[key]}
        is_coincidence = (
            shared_size < DISTINCTIVE_BYTES
            and not any((entry.key, entry.sent_id) in stored_ids for entry in sentences)
            and not (corpus.is_gold and len(shared) == corpus.sentence_count)
        )
        if 2 * len(shared) >= corpus.sentence_count and not is_coincidence:
            self.contained_corpus_ids.add(corpus.id)
        is_version = corpus.id in self.contained_corpus_ids or 2 * shared_size >= self._file_size
        duplicates = list(self._select_duplicates(sentences, is_version, stored_ids))
        self._pair_by(duplicates, candidates, lambda entry: entry.sent_id, lambda stored: stored.sent_id)
        # Among equal sentences, the one with the same arcs is the stored one.
        ambiguous_keys = {
            entry.key
            for entry in duplicates
            if entry.number not in self.pairs
            and len(candidates[entry.key]) + len(self._sentences[entry.key]) > 2
        }
        arcs_keys = self._read_arcs_keys([stored.id for key in ambiguous_keys for stored in candidates[key]])
        self._pair_by(
            duplicates, candidates, lambda entry: entry.arcs_key, lambda stored: arcs_keys.get(stored.id)
        )
        self._pair_by(duplicates, candidates, lambda entry: None, lambda stored: None)

    def _select_duplicates(
        self, sentences: Sequence[_FileSentence], is_version: bool, stored_ids: set[tuple[int, str]]
    ) -> Iterator[_FileSentence]:
        """Yield the duplicates among `sentences`, which are in order and have candidates in one corpus."""
        is_mostly_stored = 2 * self._known_size >= self._file_size
        for _, group in groupby(enumerate(sentences), lambda pair: pair[1].number - pair[0]):
            run = [entry for _, entry in group]
            if is_version or self._known_size == self._file_size or len(run) >= MIN_RUN_SENTENCES:
                yield from run
                continue
            for entry in run:
                has_same_id = (entry.key, entry.sent_id) in stored_ids
                is_anonymous = entry.sent_id is None and not self._has_official_split
                if (has_same_id and entry.has_tier) or (
                    entry.size >= DISTINCTIVE_BYTES and (has_same_id or is_anonymous or is_mostly_stored)
                ):
                    yield entry

    def _pair_by(
        self,
        sentences: Iterable[_FileSentence],
        candidates: dict[int, list[StoredSentence]],
        get_file_value: Callable[[_FileSentence], Hashable],
        get_stored_value: Callable[[StoredSentence], Hashable],
    ) -> None:
        """Pair each unpaired sentence with the first unpaired candidate that has the same value."""
        available: defaultdict[tuple[int, Hashable], list[StoredSentence]] = defaultdict(list)
        for key, group in candidates.items():
            for stored in reversed(group):
                available[key, get_stored_value(stored)].append(stored)
        for entry in sentences:
            group = available[entry.key, get_file_value(entry)]
            while group and entry.number not in self.pairs:
                if (stored := group.pop()).id not in self._paired_ids:
                    self.pairs[entry.number] = stored
                    self._paired_ids.add(stored.id)

    def _read_arcs_keys(self, sentence_ids: Sequence[int]) -> dict[int, int]:
        arcs_keys: dict[int, int] = {}
        for batch in chunked(sentence_ids, _BATCH_SENTENCES):
            query = select(RevisionRow.sentence_id, RevisionRow.conllu).where(
                RevisionRow.sentence_id == any_(literal(batch, ARRAY(BigInteger))), RevisionRow.number == 1
            )
            arcs_keys |= {
                sentence_id: _compute_arcs_key(tree or "")
                for sentence_id, tree in self._session.execute(query)
            }
        return arcs_keys


def _compute_arcs_key(conllu: str) -> int:
    """Return a hash of the UPOS, HEAD and DEPREL columns, valid within this process."""
    rows = (line.split("\t") for line in conllu.split("\n"))
    return hash(tuple((row[3], row[6], row[7]) for row in rows if row[0].isdigit()))

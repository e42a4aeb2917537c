"""Cache the coverage profiles of stored sentences in this process. A revision never changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from treebank.annotation.coverage import SentenceProfile, build_profile
from treebank.enums import InputFormat, State
from treebank.formats import conllu
from treebank.storage.sentences import IS_CURRENT_REVISION, is_any_of
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow
from treebank.trees.rule_tokenizer import segment_by_rule

_MAX_CACHED_ROWS = 10_000

KEY_COLUMNS = (SentenceRow.id, SentenceRow.revision, SentenceRow.text_key)
RowKey = tuple[Any, ...]  # the values of `KEY_COLUMNS`


class LocatedProfile(NamedTuple):
    """The profile of a stored sentence, or of one sentence in a waiting passage."""

    row_id: int
    passage_offset: int | None  # None unless the row is waiting
    profile: SentenceProfile


_caches: WeakKeyDictionary[object, dict[RowKey, list[LocatedProfile]]] = WeakKeyDictionary()


def load_profiles(session: Session, keys: Sequence[RowKey]) -> list[LocatedProfile]:
    """Return the profiles of the rows with `keys`, in order. A row that has changed since is omitted."""
    engine = session.get_bind()
    cache = _caches.setdefault(engine, {})
    if len(cache) > _MAX_CACHED_ROWS:  # replaced and not cleared, because another thread may be reading it
        cache = _caches[engine] = {key: cache[key] for key in keys if key in cache}
    if missing_ids := [key[0] for key in keys if key not in cache]:
        columns = (SentenceRow.state, SentenceRow.text, SentenceRow.given_words, RevisionRow.conllu)
        query = (
            select(*KEY_COLUMNS, *columns, CorpusRow.format)
            .select_from(SentenceRow)
            .join(CorpusRow)
            .outerjoin(RevisionRow, IS_CURRENT_REVISION)
            .where(is_any_of(SentenceRow.id, missing_ids))
        )
        for row in session.execute(query):
            cache[row[: len(KEY_COLUMNS)]] = _build_profiles(row)
    return [located for key in keys for located in cache.get(key, ())]


def _build_profiles(row: Row[*tuple[Any, ...]]) -> list[LocatedProfile]:
    if row.state == State.WAITING:
        segments = (
            [(0, conllu.decode(row.given_words, trees=False))]
            if row.given_words
            else segment_by_rule(row.text, InputFormat(row.format).is_running_text)
        )
        return [LocatedProfile(row.id, offset, build_profile(sentence)) for offset, sentence in segments]
    if row.state == State.SET_ASIDE:  # it may have no tree
        sentences = [sentence for _, sentence in segment_by_rule(row.text, False)]
    else:
        sentences = [conllu.decode_stored(row.conllu)]
    is_annotated = row.state in (State.GOLD, State.HUMAN)
    return [LocatedProfile(row.id, None, build_profile(sentence, is_annotated)) for sentence in sentences]

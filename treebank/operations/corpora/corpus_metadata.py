"""Edit the metadata of a stored corpus, such as its license and genre."""

from collections.abc import Iterable, Mapping

from sqlalchemy.orm import Session

from treebank.errors import ConflictError, TreebankError
from treebank.formats.text import normalize_metadata
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.tables.core import CorpusRow


def replace_corpus_metadata(
    session: Session,
    corpus: CorpusRow,
    entries: Iterable[tuple[str, str]],
    expected_metadata: Mapping[str, object],
) -> None:
    """Make the keys and values in `entries` the metadata of `corpus`. An empty value removes its key.

    Raise `ConflictError` if the stored metadata differs from `expected_metadata`, which the user saw.
    """
    metadata: dict[str, str] = {}
    for key, value in entries:
        if not value.strip():
            continue
        entry = normalize_metadata({key.strip(): value})
        if not entry or not all(map(str.isprintable, entry)):
            raise TreebankError(
                f"Not changed: the value {value[:40]!r} needs a printable key, and the two are limited to "
                "1,000 characters."
            )
        if repeated_keys := entry.keys() & metadata.keys():
            raise TreebankError(f"Not changed: the key {repeated_keys.pop()!r} is given twice.")
        metadata |= entry
    acquire_advisory_lock(session, "corpora")
    current_corpus = session.get(CorpusRow, corpus.id, populate_existing=True)
    if current_corpus is None or current_corpus.meta not in (expected_metadata, metadata):
        raise ConflictError("Not changed: the metadata was changed elsewhere. Edit these current values.")
    current_corpus.meta = metadata

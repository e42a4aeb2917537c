"""Exchange metadata and splits with the corpora that hold earlier versions of a file, and report on them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import ARRAY, BigInteger, any_, literal, select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, format_count
from treebank.storage.tables.core import CorpusRow, DocumentRow

_MAX_LISTED_CORPORA = 5


def read_corpus_metadata(session: Session, corpus_ids: Collection[int]) -> dict[str, Any]:
    """Return the metadata, such as a licence, on which all of `corpus_ids` agree."""
    if not corpus_ids:
        return {}
    first, *others = session.scalars(select(CorpusRow.meta).where(CorpusRow.id.in_(corpus_ids))).all() or [{}]
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


def update_corpus_metadata(session: Session, corpus_ids: Collection[int], meta: Mapping[str, str]) -> None:
    """Merge `meta` into the metadata of each of `corpus_ids`."""
    for corpus in session.scalars(select(CorpusRow).where(CorpusRow.id.in_(corpus_ids))):
        corpus.meta = {**corpus.meta, **meta}


def read_document_splits(session: Session, document_ids: Mapping[int, int]) -> dict[int, DataSplit]:
    """Return `document_ids` with each id replaced by the document's split."""
    if not document_ids:
        return {}
    ids = literal(list(document_ids.values()), ARRAY(BigInteger))
    splits = dict(
        session.execute(select(DocumentRow.id, DocumentRow.split).where(DocumentRow.id == any_(ids))).all()
    )
    return {key: splits[document_id] for key, document_id in document_ids.items() if document_id in splits}


def find_main_corpus_name(session: Session, duplicate_counts: Counter[int]) -> str | None:
    """Return the name of the corpus with the highest count in `duplicate_counts`, which is by corpus id."""
    corpora = (session.get(CorpusRow, corpus_id) for corpus_id, _ in duplicate_counts.most_common())
    return next((corpus.name for corpus in corpora if corpus), None)


def describe_duplicates(session: Session, duplicate_counts: Counter[int], unit: str) -> Iterator[str]:
    """Yield a remark for each of the corpora that hold most of a file's skipped passages."""
    for corpus_id, count in duplicate_counts.most_common(_MAX_LISTED_CORPORA):
        if corpus := session.get(CorpusRow, corpus_id):
            yield f"skipped {format_count(count, unit)} that corpus {corpus.name} already holds"

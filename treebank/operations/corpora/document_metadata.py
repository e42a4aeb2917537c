"""Apply the corrected metadata and ids of a JSON or CSV file to the documents that are already stored."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ARRAY, BigInteger, any_, literal, null, select
from sqlalchemy.orm import Session

from treebank.enums import InputFormat, format_count
from treebank.operations.corpora.duplicates.text import ComparedPassage
from treebank.storage.tables.core import CorpusRow, DocumentRow


class MetadataUpdater:
    """Update the metadata of stored documents batch by batch, and count the updates.

    A stored document corresponds to one of the file if it came from a record and is in the file's
    corpus, has the same id, or is in one of `earlier_corpus_ids` and contains the document's first
    paragraph.
    """

    def __init__(self, earlier_corpus_ids: Collection[int]) -> None:
        self._earlier_corpus_ids = earlier_corpus_ids
        self._seen_ids: set[int] = set()
        self._unapplied_numbers: set[int] = set()  # of first passages
        self.update_count = 0

    def update_documents(self, session: Session, compared: Sequence[ComparedPassage]) -> None:
        """Apply the metadata and ids of one batch of passages to the corresponding documents."""
        ids = {
            document_id for entry in compared for document_id in _list_document_ids(entry)
        } - self._seen_ids
        query = select(DocumentRow, CorpusRow.format).join(CorpusRow)
        query = query.where(DocumentRow.id == any_(literal(list(ids), ARRAY(BigInteger))))
        stored = {document.id: (document, format) for document, format in session.execute(query)}
        for entry in compared:
            passage = entry.located.passage
            for document, format in (
                stored[document_id] for document_id in _list_document_ids(entry) if document_id in stored
            ):
                if document.id in self._seen_ids:
                    continue
                if InputFormat(format).has_records and self._is_same_document(entry, document):
                    self._seen_ids.add(document.id)
                    name = passage.document_name or document.name
                    if (document.meta or None, document.name) != (passage.meta, name):
                        document.meta, document.name = passage.meta or null(), name
                        self.update_count += 1
                elif (
                    passage.starts_document
                    and not entry.new_ranges
                    and passage.meta not in (None, document.meta)
                ):
                    self._unapplied_numbers.add(entry.located.number)

    def describe_updates(self) -> Iterator[str]:
        """Yield remarks on the metadata that was and was not applied."""
        if self.update_count:
            yield f"updated the metadata of {format_count(self.update_count, 'stored document')}"
        if count := len(self._unapplied_numbers):
            yield (
                f"the metadata of {format_count(count, 'document')} was not applied to the skipped "
                "text, which is "
                "stored in other documents. To replace those, withdraw their corpus and load the file again"
            )

    def _is_same_document(self, entry: ComparedPassage, document: DocumentRow) -> bool:
        passage = entry.located.passage
        return (
            document.id == entry.file_document_id
            or (passage.document_name is not None and passage.document_name == document.name)
            or (
                document.corpus_id in self._earlier_corpus_ids
                and passage.starts_document
                and any(match.is_first and match.document_id == document.id for match in entry.matches)
            )
        )


def _list_document_ids(entry: ComparedPassage) -> list[int]:
    ids = [entry.file_document_id, *(match.document_id for match in entry.matches)]
    return list(dict.fromkeys(filter(None, ids)))

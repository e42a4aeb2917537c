"""Grow a project by copying the rows of its loaded corpus in SQL, which is cheaper than storing parses."""

from sqlalchemy import Table, func, select, text
from sqlalchemy.orm import Session

from treebank.project import Project
from treebank.storage.schema import METADATA
from treebank.storage.sentences import compact_state_counts
from treebank.storage.tables.core import DocumentRow, SentenceRow

# The SQL expression of each column that differs in a copy. A number before its first word makes it unique.
_NEW_ID = "sentence_id + :sentence_offset"
_NEW_VALUES = {
    "documents": {"id": "id + :document_offset", "first_passage": "first_passage + :sentence_offset"},
    "sentences": {
        "id": "id + :sentence_offset",
        "document_id": "document_id + :document_offset",
        "passage": "passage + :sentence_offset",
        "sent_id": "id + :sentence_offset || sent_id",
        "text": "id + :sentence_offset || text",
        "text_key": "hashint8extended(id + :sentence_offset, 0)",
    },
    "revisions": {
        "sentence_id": _NEW_ID,
        "conllu": rf"regexp_replace(conllu, '^(# sent_id = |# text = |1(-\d)?\t)', '\1' || {_NEW_ID}, 'gn')",
    },
    "analyses": {"sentence_id": _NEW_ID},
}
_LOADED = "corpus_id IN (SELECT id FROM corpora WHERE NOT is_gold)"
_ORIGINAL_SENTENCES = f"{_LOADED} AND id <= :last_sentence_id"
_SOURCE_CONDITIONS = {"documents": f"{_LOADED} AND id <= :last_document_id", "sentences": _ORIGINAL_SENTENCES}


def replicate_corpus(project: Project, copy_count: int) -> None:
    """Append `copy_count` copies of the loaded sentences, with their documents, revisions and analyses."""
    with project.sessions() as session:
        last_sentence_id, last_document_id = (
            session.execute(select(func.max(table.id))).scalar_one() for table in (SentenceRow, DocumentRow)
        )
    for copy_number in range(1, copy_count + 1):
        parameters = {
            "last_sentence_id": last_sentence_id,
            "last_document_id": last_document_id,
            "sentence_offset": copy_number * last_sentence_id,
            "document_offset": copy_number * last_document_id,
        }
        with project.sessions.begin() as session:
            for name in _NEW_VALUES:
                _copy_table_rows(session, METADATA.tables[name], parameters)
    with project.sessions.begin() as session:
        compact_state_counts(session)
    with project.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")


def _copy_table_rows(session: Session, table: Table, parameters: dict[str, int]) -> None:
    names = table.columns.keys()
    values = ", ".join(_NEW_VALUES[table.name].get(name, name) for name in names)
    condition = _SOURCE_CONDITIONS.get(
        table.name, f"sentence_id IN (SELECT id FROM sentences WHERE {_ORIGINAL_SENTENCES})"
    )
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {values} FROM {table.name}"
    session.execute(text(f"{statement} WHERE {condition}"), parameters)

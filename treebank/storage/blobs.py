"""Content-addressed file storage in the database, keyed and deduplicated by SHA-256."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sqlalchemy import delete, exists, insert, select
from sqlalchemy.orm import Session

from treebank.formats.files import compute_sha256
from treebank.storage.tables.core import ChunkRow

_CHUNK_BYTES = 8 * 2**20


def store_content(session: Session, path: Path) -> str:
    """Store the file at `path` unless its content is already stored, and return its SHA-256."""
    sha256 = compute_sha256(path)
    if not session.scalar(select(exists().where(ChunkRow.sha256 == sha256))):
        with path.open("rb") as file:
            for position, content in enumerate(iter(partial(file.read, _CHUNK_BYTES), b"")):
                session.execute(
                    insert(ChunkRow), {"sha256": sha256, "position": position, "content": content}
                )
    return sha256


def read_content(session: Session, sha256: str) -> Iterator[bytes]:
    """Return an iterator over the chunks of a stored file, which fetches one at a time."""
    chunks = select(ChunkRow.content).where(ChunkRow.sha256 == sha256).order_by(ChunkRow.position)
    return iter(session.scalars(chunks.execution_options(yield_per=1)))


def drop_unused_content(session: Session) -> None:
    """Delete the chunks that no table's `sha256` column refers to."""
    from treebank.storage.schema import list_columns  # declares every table, which is slow

    references = [column for column in list_columns("sha256") if column.table is not ChunkRow.__table__]
    unused = (~exists().where(column == ChunkRow.sha256) for column in references)
    session.execute(delete(ChunkRow).where(*unused))

"""Store model files in the database, so that any worker can load them, and cache them on each host."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from treebank.enums import ModelState
from treebank.errors import TreebankError
from treebank.formats.files import compute_sha256
from treebank.storage.blobs import drop_unused_content, read_content, store_content
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.tables.core import ChunkRow, ModelFileRow, ModelRow
from treebank.utils.file_lock import acquire_file_lock

# The advisory lock that guards the stored models, the choice of the active one, and its reparse jobs.
MODEL_LOCK = "service"


def get_active_model(session: Session) -> ModelRow | None:
    """Return the active model, or None if there is none."""
    return session.scalar(select(ModelRow).where(ModelRow.state == ModelState.ACTIVE))


def read_training_keys(session: Session, model: ModelRow) -> set[int]:
    """Return the text keys of the sentences that `model` or its warm-start ancestors were trained on."""
    return set(session.execute(select(ModelRow.learnt).filter_by(id=model.id)).scalar_one())


def store_model_files(session: Session, model: ModelRow, directory: Path) -> None:
    """Store all files under `directory` as the files of `model`."""
    acquire_advisory_lock(session, MODEL_LOCK)
    for path in sorted(filter(Path.is_file, directory.rglob("*"))):
        name = path.relative_to(directory).as_posix()
        session.add(ModelFileRow(model_id=model.id, path=name, sha256=store_content(session, path)))


def drop_model_files(session: Session, model_ids: Sequence[int]) -> None:
    """Delete the files of the models in `model_ids`, except content that is still referenced."""
    acquire_advisory_lock(session, MODEL_LOCK)
    session.execute(delete(ModelFileRow).where(ModelFileRow.model_id.in_(model_ids)))
    drop_unused_content(session)


def read_model_sizes(session: Session) -> dict[int, int]:
    """Return the total file size in bytes for each model id that has files."""
    sizes = select(ModelFileRow.model_id, func.sum(func.octet_length(ChunkRow.content)))
    return dict(
        session.execute(
            sizes.join(ChunkRow, ChunkRow.sha256 == ModelFileRow.sha256).group_by(ModelFileRow.model_id)
        ).all()
    )


@contextmanager
def open_cached_model(session: Session, model: ModelRow, cache_directory: Path) -> Iterator[Path]:
    """Yield a directory with the model's files, verified by hash and locked during the block.

    Missing files are fetched from the database, which also evicts other models from `cache_directory`.
    """
    directory = cache_directory / f"model-{model.id}"
    cache_directory.mkdir(parents=True, exist_ok=True)
    files = session.scalars(select(ModelFileRow).where(ModelFileRow.model_id == model.id)).all()

    def list_missing_files() -> list[ModelFileRow]:
        paths = ((file, directory / file.path) for file in files)
        return [file for file, path in paths if not path.exists() or compute_sha256(path) != file.sha256]

    while True:
        with acquire_file_lock(cache_directory / "lock", shared=True):  # lets workers load concurrently
            if not list_missing_files():
                yield directory
                return
        with acquire_file_lock(cache_directory / "lock"):
            for stale_directory in set(cache_directory.glob("model-*")) - {directory}:
                shutil.rmtree(stale_directory)
            for file in list_missing_files():
                _download_file(session, file, directory / file.path)


def _download_file(session: Session, file: ModelFileRow, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as output:
        output.writelines(read_content(session, file.sha256))
    _check_hash(file, compute_sha256(path))


def read_model_file(open_session: Callable[[], Session], file: ModelFileRow) -> Iterator[bytes]:
    """Yield the chunks of `file`, and then verify its hash.

    Each chunk has its own transaction, so that a slow download keeps none open.
    """
    digest = hashlib.sha256()
    for position in count():
        with open_session() as session:
            chunk = session.scalar(select(ChunkRow.content).filter_by(sha256=file.sha256, position=position))
        if chunk is None:
            break
        digest.update(chunk)
        yield chunk
    _check_hash(file, digest.hexdigest())


def _check_hash(file: ModelFileRow, sha256: str) -> None:
    if sha256 != file.sha256:
        raise TreebankError(
            f"{file.path} of model {file.model_id} is damaged in the database. "
            "Run `treebank train --from-scratch --force`."
        )

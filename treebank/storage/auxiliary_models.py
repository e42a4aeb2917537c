"""Store auxiliary models in the database, so that backups and remote workers have them."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from treebank.storage.blobs import drop_unused_content, read_content, store_content
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.tables.diagnoses import AuxiliaryModelRow


def list_auxiliary_models(session: Session, names: Sequence[str]) -> Sequence[AuxiliaryModelRow]:
    """Return the stored models that have one of `names`, newest first."""
    query = select(AuxiliaryModelRow).where(AuxiliaryModelRow.name.in_(names))
    return session.scalars(query.order_by(AuxiliaryModelRow.created_at.desc())).all()


def get_latest_auxiliary_model(session: Session, names: Sequence[str]) -> AuxiliaryModelRow | None:
    """Return the newest stored model that has one of `names`, or None."""
    return next(iter(list_auxiliary_models(session, names)), None)


def store_auxiliary_model(session: Session, name: str, directory: Path, metadata: dict[str, Any]) -> None:
    """Store the files in `directory` as the model `name`, replacing any model of that name."""
    drop_auxiliary_models(session, [name])
    with create_temp_directory(directory.parent) as temp_directory:
        with ZipFile(temp_directory / "packed", "w") as archive:
            for path in directory.rglob("*"):
                archive.write(path, path.relative_to(directory))
        session.add(
            AuxiliaryModelRow(
                name=name, sha256=store_content(session, temp_directory / "packed"), facts=metadata
            )
        )


def drop_auxiliary_models(session: Session, names: Sequence[str]) -> None:
    """Delete the models with `names`, and their content unless it is still referenced."""
    acquire_advisory_lock(session, MODEL_LOCK)
    session.execute(delete(AuxiliaryModelRow).where(AuxiliaryModelRow.name.in_(names)))
    drop_unused_content(session)


@contextmanager
def unpack_auxiliary_model(session: Session, sha256: str, cache_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory under `cache_directory` with the files of the stored archive `sha256`."""
    with create_temp_directory(cache_directory) as temp_directory:
        with (temp_directory / "packed").open("wb") as file:
            file.writelines(read_content(session, sha256))
        shutil.unpack_archive(temp_directory / "packed", temp_directory / "model", "zip")
        yield temp_directory / "model"


@contextmanager
def create_temp_directory(cache_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory under `cache_directory`, which is created if necessary."""
    cache_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="side-", dir=cache_directory) as name:
        yield Path(name)

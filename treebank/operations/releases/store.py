"""Read the stored releases: list them, compare two, and write one to a directory or a ZIP archive."""

import filecmp
import gzip
import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import and_, case, func, or_, select
from sqlalchemy.orm import Session, sessionmaker

from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.releases.notices import list_release_warnings
from treebank.storage.blobs import read_content
from treebank.storage.tables.core import RevisionRow, SentenceRow
from treebank.storage.tables.releases import ReleasedSentenceRow, ReleaseFileRow, ReleaseRow
from treebank.trees.diff import diff_sentences

RELEASE_LOCK = "releases"  # advisory lock for building a release, or changing the splits that it fixes
_ZIP_BLOCK_BYTES = 2**20


class ReleaseChange(NamedTuple):
    """The difference in one sentence between two releases."""

    sent_id: str
    kind: str  # added, removed, changed, or confirmed (the same annotation in another tier)
    split: str
    tier: str
    revision_before: int | None
    revision_after: int | None


def list_releases(session: Session) -> list[dict[str, Any]]:
    """Return the summary of every release, newest first."""
    return list(map(describe_release, session.scalars(select(ReleaseRow).order_by(ReleaseRow.id.desc()))))


def describe_release(release: ReleaseRow) -> dict[str, Any]:
    """Return the JSON summary of `release`, with its total sentence and word counts."""
    sizes = [size for tiers in release.summary["sizes"].values() for size in tiers.values()]
    return {
        "version": release.version,
        "made_at": release.created_at.isoformat(timespec="seconds"),
        "ud_name": release.ud_name,
        **{key: sum(size[key] for size in sizes) for key in ("sentences", "words")},
        **release.summary,
        "warnings": list_release_warnings(release.summary, bool(release.ud_name)),
    }


def find_release(session: Session, version: str) -> ReleaseRow:
    """Return the release with `version`, or raise a `TreebankError`."""
    if version.isprintable() and (release := session.scalar(select(ReleaseRow).filter_by(version=version))):
        return release
    raise TreebankError(f"There is no release {version!r}. `treebank release --list` lists them.")


def diff_releases(session: Session, before: ReleaseRow, after: ReleaseRow) -> Iterator[ReleaseChange]:
    """Yield the sentences whose annotation or tier differs between two releases, ordered by `sent_id`."""
    old, new = (
        select(ReleasedSentenceRow).filter_by(release_id=release.id).subquery() for release in (before, after)
    )
    kind = case(
        (old.c.sent_id.is_(None), "added"),
        (new.c.sent_id.is_(None), "removed"),
        (old.c.digest != new.c.digest, "changed"),
        else_="confirmed",
    )
    sent_id, split, tier = (func.coalesce(new.c[name], old.c[name]) for name in ("sent_id", "split", "tier"))
    query = (
        select(sent_id, kind, split, tier, old.c.revision, new.c.revision)
        .select_from(old.outerjoin(new, old.c.sent_id == new.c.sent_id, full=True))
        .where(or_(old.c.digest.is_distinct_from(new.c.digest), old.c.tier != new.c.tier))
        .order_by(sent_id.collate("C"))
    )
    return (ReleaseChange(*row) for row in session.execute(query.execution_options(yield_per=2000)))


def describe_change(session: Session, change: ReleaseChange) -> list[str]:
    """Return the cell differences of a `changed` sentence whose revisions are both stored, or else []."""
    numbers = (change.revision_before, change.revision_after)
    if change.kind != "changed" or numbers[0] == numbers[1]:
        return []
    join_condition = and_(SentenceRow.id == RevisionRow.sentence_id, SentenceRow.sent_id == change.sent_id)
    stored = dict(
        session.execute(
            select(RevisionRow.number, RevisionRow.conllu).join(SentenceRow, join_condition)
        ).all()
    )
    old, new = (stored.get(number or 0) for number in numbers)
    return list(map(str, diff_sentences(conllu.decode(old), conllu.decode(new)))) if old and new else []


def resolve_output_directory(directory: Path, ud_name: str | None) -> Path:
    """Return the directory to write a release to. A UD release needs one that is named `ud_name`."""
    return directory if ud_name in (None, directory.resolve().name) else directory / str(ud_name)


def require_empty_directory(directory: Path) -> None:
    """Raise a `TreebankError` unless `directory` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise TreebankError(f"{directory} is not empty. Name a new directory for the release.")


def write_release_directory(session: Session, release: ReleaseRow, directory: Path) -> None:
    """Write the files of `release` to `directory` atomically. Do nothing if it already holds them."""
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temp_directory:
        staged_directory, names = Path(temp_directory, "release"), []
        for name, content in _iter_release_files(session, release):
            names.append(name)
            (staged_directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (staged_directory / name).open("wb") as file:
                shutil.copyfileobj(content, file)
        if filecmp.cmpfiles(staged_directory, directory, names, shallow=False)[0] != names:
            require_empty_directory(directory)
            staged_directory.replace(directory)


def stream_release_zip(sessions: sessionmaker[Session], release: ReleaseRow) -> Iterator[bytes]:
    """Yield a ZIP archive of `release` with one root directory, while it is being compressed."""
    root_name, output = release.ud_name or f"treebank-{release.version}", _UnseekableBuffer()
    with sessions() as session, zipfile.ZipFile(output, "w") as archive:
        for name, content in _iter_release_files(session, release):
            member = zipfile.ZipInfo(
                f"{root_name}/{name}", release.created_at.astimezone(UTC).timetuple()[:6]
            )
            member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            with archive.open(member, "w", force_zip64=True) as file:
                while block := content.read(_ZIP_BLOCK_BYTES):
                    file.write(block)
                    yield output.drain()
    yield output.drain()


class _UnseekableBuffer(io.BytesIO):
    """An output that has no position, so that `zipfile` never returns to a header that it has written."""

    def tell(self) -> int:
        raise io.UnsupportedOperation("tell")

    def drain(self) -> bytes:
        """Remove and return the bytes that were written since the last call."""
        content = self.getvalue()
        self.truncate(self.seek(0))
        return content


def _iter_release_files(session: Session, release: ReleaseRow) -> Iterator[tuple[str, io.BufferedIOBase]]:
    for file in session.scalars(
        select(ReleaseFileRow).filter_by(release_id=release.id).order_by(ReleaseFileRow.path)
    ).all():
        if ".." in Path(file.path).parts or Path(file.path).is_absolute():
            raise TreebankError(f"Release {release.version} is damaged: it names {file.path!r}.")
        with tempfile.TemporaryFile() as compressed:
            compressed.writelines(read_content(session, file.sha256))
            compressed.seek(0)
            yield file.path, gzip.GzipFile(fileobj=compressed, mode="rb")

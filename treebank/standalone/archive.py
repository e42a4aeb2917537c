"""Read and write a model archive: a ZIP file with a manifest, a model card and each distinct file once."""

import hashlib
import io
import os
import re
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from treebank.errors import TreebankError
from treebank.formats.files import check_unpacked_size
from treebank.standalone.card import ModelCard, build_model_card
from treebank.standalone.manifest import ARCHIVE_FORMAT, Manifest

_MANIFEST_FILE = "pair.json"
_CARD_FILE = "README.md"
_MAX_UNPACKED_BYTES = 20 * 10**9
_MAX_MANIFEST_BYTES = 200 * 10**6
_MAX_FILE_COUNT = 1000
_MEMBER_MODE = 0o644
_COPY_BLOCK_BYTES = 2**22
_MEMBER_PATH_PATTERN = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,5}", re.ASCII)
_INCOMPRESSIBLE_SUFFIXES = (".safetensors", ".pt")  # deflate saves a tenth of these, and slows the first load
# `zipfile` raises all of these for damaged input.
_ZIP_ERRORS = (zipfile.BadZipFile, KeyError, EOFError, RuntimeError, ValueError, struct.error, zlib.error)


class DamagedArchiveError(TreebankError):
    """A file that is not an intact model archive."""

    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(
            f"{path} is not a model that this version's `treebank models export` wrote, or is damaged: "
            f"{str(reason).rstrip('.')}. Copy or export the model again."
        )


class ModelArchive:
    """An open archive whose manifest and file list are valid. `extract` checks the files' content."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, status: os.stat_result) -> None:
        self.path, self._archive = path, archive
        members = [member for member in archive.infolist() if not member.is_dir()]
        if (
            sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES
            or len(members) > _MAX_FILE_COUNT
            or archive.getinfo(_MANIFEST_FILE).file_size > _MAX_MANIFEST_BYTES
        ):
            raise TreebankError(
                f"{path} exceeds the limit of {_MAX_UNPACKED_BYTES // 10**9} GB or {_MAX_FILE_COUNT:,} files."
            )
        check_unpacked_size(str(path), sum(member.file_size for member in members), status.st_size)
        if any(not 0 <= member.header_offset < status.st_size for member in members):
            raise ValueError("a member lies outside the file")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("a member has an unsupported compression method")
        manifest_bytes = archive.read(_MANIFEST_FILE)
        self.manifest = Manifest.model_validate_json(manifest_bytes)
        names = {member.filename for member in members} - {_MANIFEST_FILE, _CARD_FILE}
        self.files = self.manifest.files or {name: name for name in names}
        _check_paths(names, self.files)
        self.unpacked_bytes = sum(archive.getinfo(name).file_size for name in set(self.files.values()))
        # Any write to the file changes its ctime, so a changed archive never has the same fingerprint.
        identity = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        checksums = [(member.filename, member.CRC) for member in members]
        self.fingerprint = hashlib.sha256(repr((identity, checksums)).encode() + manifest_bytes).hexdigest()

    @property
    def card(self) -> ModelCard:
        """The model card, which is derived from the manifest."""
        try:
            return _build_card(self.manifest)
        except (LookupError, TypeError, AttributeError) as error:
            raise DamagedArchiveError(self.path, f"invalid scores: {error!r}") from None

    def extract(self, directory: Path) -> None:
        """Write the model's files into the empty `directory`, and verify each one's CRC."""
        extracted: dict[str, Path] = {}
        with _report_damage(self.path):
            for name, member_name in self.files.items():
                target = directory / name
                target.parent.mkdir(parents=True, exist_ok=True)
                if member_name in extracted:
                    _link_or_copy(extracted[member_name], target)
                    continue
                with self._archive.open(member_name) as member, target.open("xb") as file:
                    shutil.copyfileobj(member, file, _COPY_BLOCK_BYTES)
                extracted[member_name] = target


@contextmanager
def open_archive(path: Path) -> Iterator[ModelArchive]:
    """Open the archive at `path`. Raise `TreebankError` if it is no file or no model archive."""
    if not path.is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise TreebankError(f"{path}: {reason}. `treebank models export FILE` writes a model archive.")
    with path.open("rb") as file:
        with _report_damage(path):
            archive = ModelArchive(path, zipfile.ZipFile(file), os.fstat(file.fileno()))
        yield archive


def encode_archive(
    manifest: Manifest, hashes: Mapping[str, str], read_file: Callable[[str], Iterable[bytes]]
) -> Iterator[bytes]:
    """Yield the bytes of an archive, without holding a whole file in memory.

    `hashes` has the content hash of each file by its relative path, and `read_file` yields its blocks.
    """
    members: dict[str, str] = {}
    files = {name: members.setdefault(hashes[name], name) for name in sorted(hashes)}
    manifest = manifest.model_copy(update={"format": ARCHIVE_FORMAT, "files": files})
    output = _BlockBuffer()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST_FILE, manifest.model_dump_json())
        archive.writestr(_CARD_FILE, _build_card(manifest).to_markdown())
        for name in members.values():
            info = zipfile.ZipInfo(name, archive.getinfo(_MANIFEST_FILE).date_time)
            info.external_attr = _MEMBER_MODE << 16
            if not name.endswith(_INCOMPRESSIBLE_SUFFIXES):
                info.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(info, "w", force_zip64=True) as member:
                for block in read_file(name):
                    member.write(block)
                    yield output.take_bytes()
    yield output.take_bytes()


class _BlockBuffer(io.RawIOBase):
    """An output stream that cannot seek, so that `zipfile` never changes what it has written."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []

    def write(self, block: Any) -> int:
        self._blocks.append(bytes(block))
        return len(self._blocks[-1])

    def take_bytes(self) -> bytes:
        """Remove and return everything that was written."""
        blocks, self._blocks = self._blocks, []
        return b"".join(blocks)


def _build_card(manifest: Manifest) -> ModelCard:
    return build_model_card(
        manifest.options.model_dump(),
        manifest.trained_on,
        manifest.snapshot,
        manifest.scores,
        manifest.sources,
    )


def _check_paths(member_names: set[str], files: Mapping[str, str]) -> None:
    """Raise `ValueError` unless all paths stay inside the model's directory and each has a member."""
    if len(files) > _MAX_FILE_COUNT:
        raise ValueError(f"it lists more than {_MAX_FILE_COUNT:,} files")
    for name in sorted({*member_names, *files}):
        if not _MEMBER_PATH_PATTERN.fullmatch(name) or any(
            str(parent) in files for parent in PurePosixPath(name).parents
        ):
            raise ValueError(f"invalid file name {name[:200]!r}")
    if missing_names := set(files.values()) - member_names:
        raise ValueError(f"the file {min(missing_names)[:200]!r} is missing")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, target)


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"] == ("format",):
            raise TreebankError(
                f"A newer ensemble-treebank made {path}. Upgrade this installation."
            ) from None
        location = ".".join(map(str, first_error["loc"])) or _MANIFEST_FILE
        raise DamagedArchiveError(path, f"{location}: {first_error['msg']}") from None
    except _ZIP_ERRORS as error:
        raise DamagedArchiveError(path, error.args[0] if error.args else "it is truncated") from None

"""Keep the extracted files of recently used archives, so that a later start neither unpacks nor hashes."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treebank.standalone.archive import ModelArchive
from treebank.utils.file_lock import acquire_file_lock

MAX_CACHE_BYTES = 3 * 10**9
MAX_CACHE_ENTRIES = 8

_FILES_DIRECTORY = "files"
_RECORD_FILE = "record.json"  # written last; its modification time is the entry's last use


@contextmanager
def open_extracted_model(archive: ModelArchive, cache_directory: Path) -> Iterator[Path]:
    """Yield a directory with the files of `archive`. No process evicts it during the block.

    If `cache_directory` is not writable, the directory is a temporary one.
    """
    with suppress(OSError):
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(cache_directory, os.W_OK):
        with tempfile.TemporaryDirectory() as temp_directory:
            archive.extract(Path(temp_directory))
            yield Path(temp_directory)
        return
    entry, lock_path = cache_directory / f"model-{archive.fingerprint}", cache_directory / "lock"
    with acquire_file_lock(lock_path, shared=True):
        if _is_intact(entry):
            _record_use(entry)
            yield entry / _FILES_DIRECTORY
            return
    with acquire_file_lock(lock_path):
        if not _is_intact(entry):  # another process may have extracted it
            _create_entry(archive, entry)
        yield entry / _FILES_DIRECTORY


def _create_entry(archive: ModelArchive, entry: Path) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    _evict_entries(entry.parent, archive.unpacked_bytes)
    try:
        (entry / _FILES_DIRECTORY).mkdir(parents=True)
        archive.extract(entry / _FILES_DIRECTORY)
        (entry / _RECORD_FILE).write_text(_describe_files(entry), "utf-8")
        _record_use(entry)
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise


def _record_use(entry: Path) -> None:
    """Set the time of last use. The kernel's own timestamps are too coarse to order consecutive loads."""
    now = time.time_ns()
    os.utime(entry / _RECORD_FILE, ns=(now, now))


def _is_intact(entry: Path) -> bool:
    """Return whether `entry` is complete, and no file has changed since its CRC was verified."""
    try:
        return (entry / _RECORD_FILE).read_bytes() == _describe_files(entry).encode()
    except OSError:
        return False


def _describe_files(entry: Path) -> str:
    return json.dumps(
        {
            str(path.relative_to(entry)): [status.st_size, status.st_mtime_ns]
            for path, status in _stat_files(entry).items()
        }
    )


def _stat_files(entry: Path) -> dict[Path, os.stat_result]:
    return {path: path.stat() for path in sorted((entry / _FILES_DIRECTORY).rglob("*")) if path.is_file()}


def _evict_entries(cache_directory: Path, new_bytes: int) -> None:
    """Delete the incomplete entries, and the least recently used ones until a new entry fits the limits."""
    entries = set(cache_directory.glob("model-" + "[0-9a-f]" * 64))
    complete = [entry for entry in entries if (entry / _RECORD_FILE).exists()]
    complete.sort(key=lambda entry: (entry / _RECORD_FILE).stat().st_mtime_ns, reverse=True)
    total_bytes = new_bytes
    for entry in complete[: MAX_CACHE_ENTRIES - 1]:
        total_bytes += sum({status.st_ino: status.st_size for status in _stat_files(entry).values()}.values())
        if total_bytes <= MAX_CACHE_BYTES:
            entries.remove(entry)
    for entry in entries:
        shutil.rmtree(entry)

"""Locate installed PostgreSQL binaries, or download them once from conda-forge."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from treebank.errors import TreebankError
from treebank.utils.file_lock import acquire_file_lock

log = logging.getLogger(__name__)

_MIN_MAJOR_VERSION = 14
_DEFAULT_MAJOR_VERSION = 17
_SEARCH_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
)


def find_binaries(major: int | None) -> Path:
    """Return the directory of `initdb` and `pg_ctl`, downloading them if necessary.

    `major` is the version that created the cluster, which no other can open, or None for any supported
    version.
    """
    return find_installed_binaries(major) or fetch_from_conda_forge(
        "postgresql", major or _DEFAULT_MAJOR_VERSION
    )


def find_installed_binaries(major: int | None) -> Path | None:
    """Return the directory of an installed PostgreSQL of version `major` (None for any), or None."""
    for directory in _list_candidate_directories():
        version = _read_major_version(directory)
        if version >= _MIN_MAJOR_VERSION and major in (None, version) and _is_accessible(directory):
            return directory
    return None


def fetch_from_conda_forge(package: str, major: int) -> Path:
    """Install version `major` of `package` in the cache unless it is there, and return its `bin`
    directory.
    """
    # Under root the server runs as another user, who cannot read root's home directory.
    get_cache_path = platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path
    prefix = get_cache_path("ensemble-treebank", ensure_exists=True) / f"{package}-{major}"
    with acquire_file_lock(prefix.with_suffix(".lock")):
        if not (prefix / "complete").exists():
            log.info("Fetching %s %d from conda-forge into %s", package, major, prefix)
            asyncio.run(_install_package(package, major, prefix))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install_package(package: str, major: int, prefix: Path) -> None:
    import rattler

    try:
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], [f"{package} {major}.*"], virtual_packages=virtual_packages
        )
        await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)
    except Exception as error:  # rattler's errors have no common base
        raise TreebankError(
            f"{package} {major} is not installed and could not be fetched from conda-forge: {error}\n"
            "Install it with the system's package manager, or use a server with `init --database-url URL`."
        ) from error


def _list_candidate_directories() -> Iterator[Path]:
    if on_path := shutil.which("pg_ctl"):
        yield Path(on_path).resolve().parent
    for pattern in _SEARCH_PATTERNS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _read_major_version(directory: Path) -> int:
    with suppress(OSError):
        output = subprocess.run([directory / "postgres", "--version"], capture_output=True, text=True).stdout
        if match := re.search(r"\d+", output):
            return int(match[0])
    return 0


def _is_accessible(directory: Path) -> bool:
    return os.geteuid() != 0 or all(path.stat().st_mode & 0o001 for path in (directory, *directory.parents))

"""Download the files of UD's repositories that validation and releases need, and cache them."""

import os
import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TypeVar

from treebank.errors import TreebankError
from treebank.formats import ud_registry, ud_repository
from treebank.formats.ud_validation import DATA_FILE_NAMES, check_data_directory
from treebank.operations.ud.downloads import TransferError, download_file, redact_url

OFFLINE_VARIABLE = "TREEBANK_OFFLINE"

_CACHE_SUBDIRECTORY = "ud"
# Paths under `ud_url`.
_VALIDATOR_DATA_PATHS = tuple(f"tools/raw/master/data/{name}" for name in DATA_FILE_NAMES)
_LANGUAGES_PATH = "docs-automation/raw/master/codes_and_flags.yaml"
_RELEASES_PATH = "docs-automation/raw/master/valdan/releases.json"
_PARALLEL_PATH = "docs/raw/pages-source/contributing/parallel.md"
_CONTRIBUTING_PATH = "UD_English-EWT/raw/dev/CONTRIBUTING.md"  # the same in every treebank's repository

_Content = TypeVar("_Content")


class UdRegistry:
    """UD's registry files. Each property downloads its files on first use, or falls back to the cached copy.

    A download replaces the cached copy only if it is complete and can be parsed. Every fallback adds a
    message to `warnings`. With `refresh=False` nothing is downloaded, and there are no warnings.
    """

    def __init__(self, ud_url: str, cache_directory: Path, refresh: bool = True) -> None:
        self.warnings: list[str] = []
        self._base_url = ud_url.rstrip("/")
        self._directory = cache_directory / _CACHE_SUBDIRECTORY
        self._refresh = refresh
        # Once set, no further request is made, so an unreachable server costs one timeout.
        self._offline_reason = f"{OFFLINE_VARIABLE}=1." if os.environ.get(OFFLINE_VARIABLE) == "1" else None

    @cached_property
    def validator_data(self) -> Path | None:
        """The validator's data directory, or None for the data in the installed `udtools`."""
        fallback = f"Using those of udtools {version('udtools')}."
        return self._load("label lists", _VALIDATOR_DATA_PATHS, _check_validator_data, fallback)

    @cached_property
    def language_codes(self) -> dict[str, str] | None:
        """The code of each language by its UD name, or None if unavailable."""
        fallback = "Using Stanza's language names."
        return self._load("language names", [_LANGUAGES_PATH], ud_registry.read_language_codes, fallback)

    @cached_property
    def release_history(self) -> ud_registry.ReleaseHistory | None:
        """The UD releases and their treebanks, or None if unavailable."""
        fallback = "Only the format of release.since is checked."
        return self._load("release history", [_RELEASES_PATH], ud_registry.read_release_history, fallback)

    @cached_property
    def parallel_collections(self) -> frozenset[str]:
        """The collection names that `# parallel_id` may use, including the built-in ones."""
        fallback = "Using the built-in list."
        names = self._load(
            "parallel collections", [_PARALLEL_PATH], ud_registry.read_parallel_collections, fallback
        )
        return ud_repository.PARALLEL_COLLECTIONS.union(names or ())

    @cached_property
    def contributing_notice(self) -> bytes | None:
        """The content of UD's standard CONTRIBUTING.md, or None if unavailable."""
        fallback = "The release lacks it, so keep the one in the repository that UD creates for you."
        return self._load(
            "CONTRIBUTING.md", [_CONTRIBUTING_PATH], ud_registry.read_contributing_notice, fallback
        )

    def describe_validator_data(self) -> str:
        """Return the origin of `validator_data`, for reports."""
        if self.validator_data is None:
            return f"udtools {version('udtools')}"
        return f"UD's tools repository on {_get_download_date(self.validator_data / DATA_FILE_NAMES[0])}"

    def _load(
        self, title: str, url_paths: Sequence[str], read: Callable[[Path], _Content], fallback: str
    ) -> _Content | None:
        """Return the result of `read` on the first of `url_paths`, or None if no copy can be read."""
        error_message = self._update_cache(url_paths, read) if self._refresh else None
        path = self._directory / PurePosixPath(url_paths[0]).name
        try:
            content = read(path)
            fallback = f"Using the copy downloaded on {_get_download_date(path)}."
        except (OSError, ValueError):
            content = None
        if error_message:
            self.warnings.append(f"Could not refresh UD's {title}: {error_message} {fallback}")
        return content

    def _update_cache(self, url_paths: Sequence[str], read: Callable[[Path], object]) -> str | None:
        """Replace the cached files with UD's current ones. Return an error message if that fails."""
        if self._offline_reason:
            return self._offline_reason
        self._directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._directory) as temp_directory:
            paths = [Path(temp_directory, PurePosixPath(url_path).name) for url_path in url_paths]
            try:
                for url_path, path in zip(url_paths, paths, strict=True):
                    download_file(f"{self._base_url}/{url_path}", path)
                read(paths[0])
            except TransferError as error:
                self._offline_reason = f"the connection to {redact_url(self._base_url)} failed."
                return str(error)
            except TreebankError as error:
                return str(error)
            except ValueError:
                return f"the content from {redact_url(self._base_url)} has an unknown format."
            for path in paths:
                path.replace(self._directory / path.name)
        return None


def find_cached_validator_data(cache_directory: Path) -> Path | None:
    """Return the validator's data directory as last downloaded, without network access."""
    return UdRegistry("", cache_directory, refresh=False).validator_data


def _check_validator_data(first_file: Path) -> Path:
    check_data_directory(first_file.parent)
    return first_file.parent


def _get_download_date(path: Path) -> date:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).date()

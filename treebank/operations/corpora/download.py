"""Resolve gold inputs, downloading them if needed: files, UD treebank directories, URLs and UD names."""

import logging
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from treebank.config import Settings
from treebank.enums import format_count
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu, conllx, ud_repository
from treebank.formats.files import Source, check_unpacked_size, open_sources
from treebank.operations.ud.downloads import NotFoundError, TransferError, download_file, redact_url
from treebank.operations.ud.languages import resolve_short_name
from treebank.operations.ud.registry import UdRegistry

log = logging.getLogger(__name__)

_GOLD_SUFFIXES = (*conllu.SUFFIXES, *conllx.SUFFIXES)
_UNRELEASED_DIRECTORY = "not-to-release"
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")
_MASTER_ARCHIVE = "archive/refs/heads/master.tar.gz"  # UD updates this branch at each release
# The end of a treebank's path in UD's complete release, or in the archive of a release tag.
_VERSIONED_PATH = re.compile(r"/ud-treebanks-v(\d+\.\d+)/UD_[^/]+$|/UD_[^/]+-r(\d+\.\d+)$")
_MIN_MASKED_WORDS = 3  # a shorter sentence may really consist of underscores

_Metadata = dict[str, str]


@contextmanager
def open_gold_sources(names: Sequence[str], encoding: str, settings: Settings) -> Iterator[list[Source]]:
    """Yield the sources that `names` refer to. Downloaded files are deleted when the context exits."""
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        registry = UdRegistry(settings.ud_url, temp_directory)
        sources: list[Source] = []
        for name in names:
            download = None
            if name != "-" and not Path(name).exists():
                download = _download_gold(
                    name, settings, registry, Path(tempfile.mkdtemp(dir=temp_directory))
                )
            path, metadata = download or (Path(name), {})
            files = _list_repository_sources(path, encoding) if path.is_dir() else []
            files = files or _exclude_unreleased(
                path, stack.enter_context(open_sources([str(path)], encoding, _GOLD_SUFFIXES))
            )
            sources += [
                replace(source, name=source.path.name, meta=source.meta | metadata) if download else source
                for source in files
            ]
        yield sources


def _exclude_unreleased(path: Path, sources: list[Source]) -> list[Source]:
    """Return the `sources` from `path` that are not in a `not-to-release` directory below it."""
    if not path.is_dir():
        return sources
    included = [
        source
        for source in sources
        if _UNRELEASED_DIRECTORY not in map(str.lower, source.path.relative_to(path).parts)
    ]
    if excluded_count := len(sources) - len(included):
        message = (
            f"{path}: left out {format_count(excluded_count, 'file')} in {_UNRELEASED_DIRECTORY}. To import "
            "its files, name that directory; `--use training` keeps them out of releases."
        )
        if not included:
            raise TreebankError(message)
        log.warning("%s", message)
    return included


def _download_gold(
    name: str, settings: Settings, registry: UdRegistry, directory: Path
) -> tuple[Path, _Metadata] | None:
    """Download what `name` refers to into `directory`. Return None if it is no URL or treebank name."""
    if re.match(r"https?://", name):
        url = (
            name.rstrip("/").removesuffix(".git")
            if ud_repository.REPOSITORY_NAME_PATTERN.search(name)
            else name
        )
        is_repository = ud_repository.REPOSITORY_NAME_PATTERN.fullmatch(url.rpartition("/")[2])
        return _download_url(f"{url}/{_MASTER_ARCHIVE}" if is_repository else url, directory)
    repository = resolve_short_name(name, registry) or "UD_" + name.removeprefix("UD_")
    if not ud_repository.REPOSITORY_NAME_PATTERN.fullmatch(repository):
        return None
    repository_url = f"{settings.ud_url.rstrip('/')}/{repository}"
    if registry.release_history and (versions := registry.release_history.treebanks.get(repository)):
        with suppress(NotFoundError):  # a mirror may lack the tags
            path, metadata = _download_url(
                f"{repository_url}/archive/refs/tags/r{versions.last}.tar.gz", directory
            )
            return path, metadata | {"ud_version": versions.last}
    return _download_url(f"{repository_url}/{_MASTER_ARCHIVE}", directory)


def _download_url(url: str, directory: Path) -> tuple[Path, _Metadata]:
    """Return the downloaded file, or the directory that an archive was extracted to, and its provenance."""
    origin = redact_url(url)
    log.info("Downloading %s", origin)
    name = re.sub(r"[^\w.-]", "_", PurePosixPath(unquote(urlsplit(url).path)).name)[-100:].lstrip(".")
    path = directory / (name or "download")
    try:
        download_file(url, path)
    except TransferError as error:
        raise TreebankError(
            f"{error} Download it some other way, and name the file or the directory."
        ) from None
    if not name.lower().endswith(_ARCHIVE_SUFFIXES):
        return path, {"origin": origin}
    (unpacked := directory / "unpacked").mkdir()
    try:
        commit = _unpack_treebank(path, unpacked)
    except (tarfile.TarError, EOFError) as error:
        raise TreebankError(f"{origin} is not a readable archive: {error}") from None
    if not ud_repository.list_data_files(unpacked):
        raise TreebankError(f"{origin} holds no files named like xx_name-ud-train.conllu.")
    return unpacked, {"origin": origin} | ({"commit": commit} if commit else {})


def _unpack_treebank(path: Path, directory: Path) -> str | None:
    """Extract the top-level data files and README. Return the commit that `git archive` recorded, if any."""
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            check_unpacked_size(path.name, member.offset_data + member.size, path.stat().st_size)
            member_path = PurePosixPath(member.name)
            is_treebank_file = (
                member_path.name in ud_repository.README_NAMES
                or ud_repository.DATA_FILE_PATTERN.fullmatch(member_path.name)
            )
            if (
                is_treebank_file
                and len(member_path.parts) <= 2
                and member.isfile()
                and (content := archive.extractfile(member))
            ):
                with (directory / member_path.name).open("wb") as file:
                    shutil.copyfileobj(content, file)
        comment = archive.pax_headers.get("comment", "")
    return comment if re.fullmatch(r"[0-9a-f]{40,64}", comment) else None


def _list_repository_sources(directory: Path, encoding: str) -> list[Source]:
    """Return the data files of a UD repository, or [] if `directory` is not one.

    `not-to-release` is excluded, because it duplicates the released sentences.
    """
    readme = next(filter(Path.is_file, map(directory.joinpath, ud_repository.README_NAMES)), None)
    files = ud_repository.list_data_files(directory)
    if not files or not (readme or (directory / _UNRELEASED_DIRECTORY).is_dir()):
        return []
    fields = (
        ud_repository.read_metadata(line for _, line in Source(readme, str(readme)).read_lines())
        if readme
        else {}
    )
    if fields.get("Includes text", "").lower() == "no":
        for path in files:
            _require_restored_words(Source(path, path.name, encoding))
    names = {"licence": "License", "genre": "Genre", "contributors": "Contributors"}
    meta = {key: fields[name] for key, name in names.items() if fields.get(name)}
    if match := _VERSIONED_PATH.search(directory.resolve().as_posix()):
        meta["ud_version"] = match[1] or match[2]
    return [Source(path, str(path), encoding, meta) for path in files]


def _require_restored_words(source: Source) -> None:
    """Raise `InputError` at the first sentence whose forms are all underscores.

    A treebank's script restores its words without changing `Includes text: no`, so the data decides.
    """
    for _, block in groupby(source.read_lines(), lambda line: bool(line[1].strip())):
        words = [(number, text.split("\t")[1]) for number, text in block if re.match(r"\d+\t", text)]
        if len(words) >= _MIN_MASKED_WORDS and not any(form.strip("_") for _, form in words):
            raise InputError(
                source.name,
                words[0][0],
                "this treebank is published without its words, and this sentence has not been restored. "
                "Its README says how to get them",
            )

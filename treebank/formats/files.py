"""Read input files as numbered lines (plain, compressed, in directories or on stdin), and write
atomically.
"""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from treebank.errors import InputError, TreebankError
from treebank.utils.progress import ProgressCallback

BytesReadCallback = Callable[[int], object]  # called with the number of bytes read so far

MAX_LINE_CHARACTERS = 1_000_000
_CHUNK_CHARACTERS = 8192
_MAX_FILE_BYTES = 20 * 10**9
_MAX_COMPRESSION_RATIO = 200  # natural text compresses by a factor of at most 20
_MIN_RATIO_CHECK_BYTES = 100 * 10**6  # the ratio is not checked below this uncompressed size

_OPENERS_BY_SUFFIX: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READ_ERRORS = (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error)
_NON_TEXT_SIGNATURES = {
    "a PDF. Save it as plain text first": rb"%PDF-",
    "a word processor's file. Save it as plain text first": rb"\{\\rtf1|\xd0\xcf\x11\xe0",
    "a ZIP archive or an office document. Unpack it, or save it as plain text": rb"PK\x03\x04",
    "a tar archive. Unpack it, and pass the directory": rb".{257}ustar[\0 ]",
    "compressed. Give it a name that ends in .gz, .bz2 or .xz": rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ",
    "HTML or XML. Save its text alone first": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|\?xml )",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Source:
    """An input file, which can be read repeatedly."""

    path: Path
    name: str  # the name that the user gave, for messages and format detection
    encoding: str = "utf-8"
    meta: dict[str, str] = field(default_factory=dict, hash=False)  # such as its license

    @property
    def base_name(self) -> Path:
        """The file name without its directory and its compression suffix."""
        name = Path(Path(self.name).name)
        return name.with_suffix("") if self._is_compressed else name

    @property
    def suffix(self) -> str:
        """The file extension before any compression suffix, in lowercase."""
        return self.base_name.suffix.lower()

    @property
    def _is_compressed(self) -> bool:
        return Path(self.name).suffix.lower() in _OPENERS_BY_SUFFIX

    def read_lines(
        self, on_bytes: BytesReadCallback = lambda count: None, max_characters: int = MAX_LINE_CHARACTERS
    ) -> Iterator[tuple[int, str]]:
        """Yield 1-based line numbers and lines without their terminators (LF, CRLF or CR)."""
        line_number = 0
        self._require_text_file()
        try:
            with self.path.open("rb") as raw:
                text = io.TextIOWrapper(self._decompress(raw), self.encoding, errors="surrogateescape")
                while chunk := text.read(_CHUNK_CHARACTERS):
                    chunk += text.readline(max_characters + 1)  # to the end of the line
                    lines = chunk.removesuffix("\n").split("\n")
                    if len(chunk) > max_characters or _needs_line_checks(chunk):
                        yield from self._check_lines(lines, line_number + 1, max_characters)
                    else:
                        yield from enumerate(lines, line_number + 1)
                    line_number += len(lines)
                    on_bytes(raw.tell())
                on_bytes(raw.tell())
        except _READ_ERRORS as error:
            raise InputError(self.name, line_number + 1, f"the file cannot be read: {error}") from error

    @cached_property
    def sha256(self) -> str:
        """The hash of the decompressed bytes. Computing it also enforces the size limits, without
        decoding.
        """
        digest, size = hashlib.sha256(), 0
        with self.path.open("rb") as raw, suppress(*_READ_ERRORS):  # `read_lines` reports corruption
            for block in iter(partial(self._decompress(raw).read, 2**20), b""):
                digest.update(block)
                check_unpacked_size(self.name, size := size + len(block), raw.tell())
        return digest.hexdigest()

    def _check_lines(self, lines: list[str], start: int, max_characters: int) -> Iterator[tuple[int, str]]:
        for line_number, line in enumerate(lines, start):
            self.check_text(line_number, line, max_characters)
            # Concatenated files can have a byte order mark on any line.
            yield line_number, line.removeprefix("\ufeff")

    def _decompress(self, raw: BinaryIO) -> BinaryIO:
        return _OPENERS_BY_SUFFIX.get(Path(self.name).suffix.lower(), lambda plain: plain)(raw)

    def _require_text_file(self) -> None:
        with self.path.open("rb") as raw, suppress(*_READ_ERRORS):
            header = self._decompress(raw).read(300)
            if description := next(
                (
                    description
                    for description, signature in _NON_TEXT_SIGNATURES.items()
                    if re.match(signature, header, re.DOTALL)
                ),
                None,
            ):
                raise InputError(self.name, 1, f"this is {description}")
        check_unpacked_size(self.name, size := self.path.stat().st_size, size)
        if self._is_compressed:
            _ = self.sha256

    def check_text(self, line: int, text: str, max_characters: int = MAX_LINE_CHARACTERS) -> None:
        """Raise `InputError` for line `line` if `text` is too long, contains NUL or was not decodable."""
        if len(text) > max_characters:
            raise InputError(self.name, line, f"longer than the limit of {max_characters:,} characters")
        if "\0" in text:
            reason = "a NUL character. The file is binary, or it is UTF-16 and needs `--encoding utf-16`"
            raise InputError(self.name, line, reason)
        if _SURROGATE.search(text):
            raise InputError(
                self.name,
                line,
                f"this is not {self.encoding.upper()} text. If it is text in another encoding, set "
                "`--encoding`, such as `--encoding windows-1252` or `--encoding utf-16`",
            )


def _needs_line_checks(chunk: str) -> bool:
    """Return whether `chunk` has a NUL, a byte order mark or a byte that was not decodable."""
    return "\0" in chunk or "\ufeff" in chunk or bool(not chunk.isascii() and _SURROGATE.search(chunk))


def check_unpacked_size(name: str, unpacked_bytes: int, packed_bytes: int) -> None:
    """Raise `TreebankError` if the file `name` exceeds the size limit or the compression ratio limit."""
    if unpacked_bytes > _MAX_FILE_BYTES:
        raise TreebankError(f"{name} passes the limit of {_MAX_FILE_BYTES // 10**9} GB for one file.")
    if unpacked_bytes > max(_MIN_RATIO_CHECK_BYTES, _MAX_COMPRESSION_RATIO * packed_bytes):
        raise TreebankError(
            f"{name} unpacks to over {_MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it is really text, unpack it first."
        )


def check_encoding(encoding: str) -> None:
    """Raise `TreebankError` unless `encoding` names a text codec."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise TreebankError(
            f"{encoding!r} is not a known text encoding. Try utf-8 or windows-1252."
        ) from None


@contextmanager
def open_sources(
    names: Iterable[str], encoding: str = "utf-8", directory_suffix: str | tuple[str, ...] = ""
) -> Iterator[list[Source]]:
    """Yield a source for each file in `names`, where `-` is stdin. Pipes are copied to temporary files.

    A directory expands recursively to its non-hidden files whose names end with `directory_suffix`,
    in any letter case.
    """
    check_encoding(encoding)
    with ExitStack() as stack:
        sources = []
        for name in names:
            path = Path(name)
            if name != "-" and path.is_dir():
                sources += _list_sources(path, encoding, directory_suffix)
            elif name != "-" and path.is_file():
                sources.append(Source(path, name, encoding))
            elif name == "-" or path.exists():  # a pipe can be read only once
                temp_file = stack.enter_context(tempfile.NamedTemporaryFile())
                pipe = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
                for block in iter(partial(pipe.read, 2**20), b""):
                    temp_file.write(block)
                    check_unpacked_size(name, temp_file.tell(), temp_file.tell())
                temp_file.flush()
                sources.append(Source(Path(temp_file.name), "stdin" if name == "-" else name, encoding))
            else:
                raise TreebankError(f"{name}: there is no such file or directory.")
        yield sources


def _list_sources(directory: Path, encoding: str, suffix: str | tuple[str, ...]) -> list[Source]:
    visible = (
        Source(path, str(path), encoding)
        for path in sorted(directory.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    sources = [source for source in visible if source.base_name.name.lower().endswith(suffix)]
    if not sources:
        raise TreebankError(f"{directory}: the directory has no {'CoNLL' if suffix else 'visible'} files.")
    return sources


def make_byte_callbacks(
    sources: Sequence[Source], on_progress: ProgressCallback, passes: int = 1
) -> list[dict[Source, BytesReadCallback]]:
    """Return, for each of `passes` over all `sources`, callbacks that report overall progress in bytes."""
    sizes = [source.path.stat().st_size for source in sources]
    starts = accumulate(sizes * passes, initial=0)
    total = sum(sizes) * passes

    def make_callback(start: int) -> BytesReadCallback:
        return lambda count: on_progress(start + count, total)

    return [{source: make_callback(next(starts)) for source in sources} for _ in range(passes)]


@contextmanager
def open_atomic(path: Path) -> Iterator[TextIO]:
    """Open `path` for atomic writing as UTF-8, compressed if its suffix is `.gz`, `.bz2` or `.xz`."""
    opener = _OPENERS_BY_SUFFIX.get(path.suffix.lower(), open)
    with stage_file(path) as temp_path, opener(temp_path, mode="wt", encoding="utf-8", newline="\n") as file:
        yield file


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds.

    A device or a pipe is yielded as it is.
    """
    if path.exists() and not path.is_file():  # a device or a pipe
        yield path
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise TreebankError(f"{path.parent}: there is no such directory.")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as temp_directory:
        temp_path = Path(temp_directory, path.name)
        yield temp_path
        if path.exists():
            shutil.copymode(path, temp_path)
        temp_path.replace(path)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

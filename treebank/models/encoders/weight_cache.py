"""Load the tokenizer and frozen weights once for parsers with the same encoder. XLM-R's take 500 MB."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

Loaded = TypeVar("Loaded")

_BLOCK_BYTES = 2**20

_cache: WeakValueDictionary[tuple[tuple[int, int], ...], Any] = WeakValueDictionary()


def load_shared(files: Sequence[Path], load: Callable[[], Loaded]) -> Loaded:
    """Return `load()`, or a live object that was loaded from `files` with the same content."""
    key = tuple(map(_identify_content, files))
    if (loaded := _cache.get(key)) is None:
        loaded = _cache[key] = load()
    return loaded


def _identify_content(path: Path) -> tuple[int, int]:
    """Return the size and the CRC-32 of `path`. SHA-256 would take a fifth of the time to load a model."""
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            checksum = crc32(block, checksum)
    return path.stat().st_size, checksum

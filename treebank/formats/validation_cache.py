"""Remember which sentences passed the UD validator, so that a later run need not validate them again."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treebank.formats.files import stage_file

_KEY_TYPE = "Q"
_KEY_BYTES = 8
_MAX_ENTRIES = 4_000_000  # beyond this, only the entries of the latest run are retained


class ValidationCache:
    """A persistent map from a hashed text to one bit.

    `context` is everything else that the results depend on, and is part of each hash. The file is a sorted
    array of entries, each a 63-bit hash followed by the bit. A damaged entry matches nothing.
    """

    def __init__(self, path: Path, context: Iterable[bytes]) -> None:
        self._path = path
        self._salt = hashlib.blake2b(b"\0".join(context), digest_size=16).digest()
        self._stored, self._used, self._added = array(_KEY_TYPE), array(_KEY_TYPE), array(_KEY_TYPE)
        with suppress(FileNotFoundError, ValueError):  # the latter for a truncated file
            self._stored.frombytes(path.read_bytes())

    def compute_key(self, text: str) -> int:
        """Return the key of `text` in this context."""
        digest = hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES, salt=self._salt).digest()
        return int.from_bytes(digest) & ~1

    def find_entry(self, key: int) -> bool | None:
        """Return the bit that an earlier run stored for `key`, or None."""
        index = bisect_left(self._stored, key)
        if index == len(self._stored) or self._stored[index] & ~1 != key:
            return None
        self._used.append(self._stored[index])
        return bool(self._stored[index] & 1)

    def add_entry(self, key: int, bit: bool) -> None:
        """Record `bit` for `key`, for later runs."""
        self._added.append(key | bit)

    def write_entries(self) -> None:
        """Replace the file atomically, if any entry was added."""
        import numpy as np  # slow to import

        if self._added:
            retained = self._stored if len(self._stored) + len(self._added) <= _MAX_ENTRIES else self._used
            self._path.parent.mkdir(exist_ok=True)
            with stage_file(self._path) as temp_path:
                np.sort(np.frombuffer(retained + self._added, np.uint64)).tofile(temp_path)

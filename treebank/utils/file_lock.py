"""File locks between the processes of one host. The kernel releases a lock when its holder exits."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def acquire_file_lock(path: Path, shared: bool = False) -> Iterator[None]:
    """Hold an exclusive or `shared` lock on `path` during the block, creating the file if necessary."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield

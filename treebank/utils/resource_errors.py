"""Classification of errors that the machine causes, and that therefore say nothing about the input.

Errors of torch are recognized by their text, because only `treebank.models` imports torch, and because most
of them are plain RuntimeErrors.
"""

import errno
import re
from collections.abc import Iterator

from treebank.errors import TreebankError

_MEMORY_PATTERN = re.compile(
    r"OutOfMemoryError|out of memory|not enough memory|can(?:'t|not) allocate memory|bad_alloc|ALLOC_FAILED"
    r"|could not create a (?:primitive(?! descriptor)|memory)|can't start new thread",
    re.IGNORECASE,
)
_DEVICE_PATTERN = re.compile(
    r"AcceleratorError|\b(?:CUDA|cuDNN|cuBLAS|HIP|MPS)[ _]|NVIDIA driver", re.IGNORECASE
)


class ResourceError(TreebankError):
    """A memory or device error as a message for users. Its `__cause__` is the original error."""

    def __init__(self, cause: BaseException) -> None:
        summary = "Out of memory" if is_memory_error(cause) else "The GPU failed"
        super().__init__(f"{summary} while running the models ({type(cause).__name__}: {cause})")


def is_memory_error(error: BaseException) -> bool:
    """Return whether `error` or one of its causes is a failure to allocate host or GPU memory."""
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
        or _matches_runtime_error(_MEMORY_PATTERN, cause)
        for cause in _iterate_causes(error)
    )


def is_device_error(error: BaseException) -> bool:
    """Return whether `error` is a GPU error that can leave the process's CUDA context unusable."""
    return not is_memory_error(error) and any(
        _matches_runtime_error(_DEVICE_PATTERN, cause) for cause in _iterate_causes(error)
    )


def is_resource_error(error: BaseException) -> bool:
    """Return whether `error` is a memory error or a device error."""
    return is_memory_error(error) or is_device_error(error)


def _matches_runtime_error(pattern: re.Pattern[str], error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(pattern.search(f"{type(error).__name__}: {error}"))


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    visited_ids = set()
    while cause is not None and id(cause) not in visited_ids:
        visited_ids.add(id(cause))
        yield cause
        cause = cause.__cause__ or cause.__context__

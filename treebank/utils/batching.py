"""Group a stream of texts into batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

BATCH_CHARACTERS = 16_000  # a few seconds of parsing; a longer paragraph is divided
_PASSAGE_OVERHEAD_CHARACTERS = 20  # even an almost empty passage takes some work


def batch_by_length(items: Iterable[T], get_text: Callable[[T], str], characters: int) -> Iterator[list[T]]:
    """Yield lists of `items`, each ending with the item that brings its text to `characters` or more."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(get_text(item)) + _PASSAGE_OVERHEAD_CHARACTERS
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch

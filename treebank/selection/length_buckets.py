"""The ranges of sentence lengths that each have their own threshold."""

from typing import NamedTuple

from treebank.trees.sentence import MAX_WORDS


class LengthBucket(NamedTuple):
    """An inclusive range of sentence lengths, in words."""

    min_words: int
    max_words: int

    @property
    def name(self) -> str:
        """The label, such as `4-20`, which is also a key in stored calibrations."""
        return f"{self.min_words}+" if self.max_words == MAX_WORDS else f"{self.min_words}-{self.max_words}"


LENGTH_BUCKETS = (LengthBucket(1, 3), LengthBucket(4, 20), LengthBucket(21, MAX_WORDS))

Thresholds = dict[LengthBucket, float]  # the lowest accepted score; infinite if nothing is accepted


def get_length_bucket(word_count: int) -> LengthBucket:
    """Return the bucket for a sentence of `word_count` words."""
    return next((bucket for bucket in LENGTH_BUCKETS if word_count <= bucket.max_words), LENGTH_BUCKETS[-1])

"""How certain the segmenters are of a sentence's boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

BoundaryKind = Literal["token", "word", "sentence"]


class UncertainBoundary(NamedTuple):
    """A position where the segmenters differ or are unsure.

    For a token or a sentence, the question is whether one ends there. The alternative is to add that
    boundary if the sentence lacks it, and otherwise to remove it. For the kind `word`, the question is
    which words the token that starts there has.
    """

    kind: BoundaryKind
    offset: int  # the number of the sentence's characters before the position, without whitespace
    alternative_forms: tuple[str, ...] = ()  # for `word`: the second most probable words, if there are any

    @classmethod
    def from_list(cls, stored: Sequence[Any]) -> Self:
        """Return the boundary that was stored as the JSON array `stored`."""
        kind, offset, alternative_forms = stored
        return cls(kind, offset, tuple(alternative_forms))


@dataclass(frozen=True, slots=True)
class SegmentationEvidence:
    """The segmenters' uncalibrated probabilities for one sentence that they found in raw text.

    A sentence whose words were given has none.
    """

    word_confidences: list[float]  # for each word: that its form, including its token's extent, is correct
    sentence_confidence: float  # that it starts and ends here and nowhere between; 1 if that was given
    is_sentence_given: bool  # the input had one sentence a line
    # Word ids where the two segmenters differ. Any of them keeps the sentence from being accepted.
    disputed_word_ids: list[int]  # in the extent of the word's token
    disputed_boundary_ids: list[int]  # in whether a sentence ends after the word; 0 is the sentence's start
    uncertain_boundaries: list[UncertainBoundary] = field(default_factory=list)  # the queue asks about these

    @property
    def is_agreed(self) -> bool:
        """Whether both segmenters give the same tokens and sentence boundaries."""
        return not (self.disputed_word_ids or self.disputed_boundary_ids)

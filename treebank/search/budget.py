"""Limits on the work of the matcher. A step is a constant amount of time and of memory."""

import math
import time
from dataclasses import dataclass, field

from treebank.errors import TreebankError

MAX_SENTENCE_STEPS = 500_000  # steps over all clauses, in one sentence
INITIAL_SEARCH_STEPS = 3_000_000  # steps over all sentences
SEARCH_STEPS_PER_WORD = 50  # steps that each word read adds to INITIAL_SEARCH_STEPS

_ADVICE = "Link its nodes by arcs, or add conditions to them."


class StepLimitExceeded(TreebankError):
    """The pattern needs more steps than the budget has."""


class DeadlineExceeded(Exception):
    """The deadline passed before the sentence was searched completely."""


@dataclass(slots=True)
class Budget:
    """The steps and the time that one search has left.

    The total grows with the words read, so that a cheap pattern can search a treebank of any size.
    """

    total_steps: float = INITIAL_SEARCH_STEPS
    deadline: float = math.inf  # a value of time.monotonic()
    sentence_steps: int = field(default=MAX_SENTENCE_STEPS, init=False)

    def start_sentence(self, word_count: int) -> None:
        """Reset the per-sentence limit, and add the allowance for `word_count` words to the total."""
        self.sentence_steps = MAX_SENTENCE_STEPS
        self.total_steps += SEARCH_STEPS_PER_WORD * word_count

    def spend_steps(self, step_count: int) -> None:
        """Subtract `step_count`, and raise if a step limit or the deadline is exceeded."""
        self.sentence_steps -= step_count
        self.total_steps -= step_count
        if self.sentence_steps < 0:
            raise StepLimitExceeded(
                f"This pattern matches in too many ways: it needs over {MAX_SENTENCE_STEPS:,} steps "
                f"in one sentence. {_ADVICE}"
            )
        if self.total_steps < 0:
            raise StepLimitExceeded(
                f"This pattern matches in too many ways: it needs over {INITIAL_SEARCH_STEPS:,} steps plus "
                f"{SEARCH_STEPS_PER_WORD} for each word searched. {_ADVICE} "
                "`treebank search` has no limit on the total."
            )
        if time.monotonic() > self.deadline:
            raise DeadlineExceeded

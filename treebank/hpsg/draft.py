"""The draft of a sentence that has a grammar's readings. Its tree is always that of one reading."""

from collections.abc import Mapping
from typing import Any

from treebank.annotation import edits
from treebank.annotation.draft import Draft
from treebank.annotation.posterior import Evidence
from treebank.annotation.risk_model import ReviewPolicy
from treebank.errors import TreebankError
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.discriminants import (
    CandidateReadings,
    Decision,
    Discriminant,
    DiscriminantSplit,
    decode_decisions,
)
from treebank.trees.sentence import Sentence


class DiscriminantDraft(Draft):
    """A draft whose tree is always that of one of the grammar's readings."""

    def __init__(self, sentence: Sentence, candidates: CandidateReadings, decisions: list[Decision]) -> None:
        super().__init__(sentence, Evidence(), ReviewPolicy({}))
        self.candidates = candidates
        self.decisions = candidates.filter_applicable_decisions(decisions)
        self._initial_reading = read_derivation(sentence)

    @property
    def remaining_ranks(self) -> set[int]:
        """The ranks of the readings that satisfy the decisions."""
        return self.candidates.filter_ranks(self.decisions)

    @property
    def displayed_rank(self) -> int:
        """The rank of the initial reading if it remains, and otherwise of the best remaining one."""
        readings = self.candidates.ranked.readings
        return min(self.remaining_ranks, key=lambda rank: (readings[rank] != self._initial_reading, rank))

    @property
    def sentence(self) -> Sentence:
        """The dependency tree of the displayed reading."""
        return self.candidates.converter.build_sentence(
            self.candidates.ranked.readings[self.displayed_rank], self._sentence.comments
        )

    @property
    def splits(self) -> list[DiscriminantSplit]:
        """The discriminants that divide the remaining readings, most informative first."""
        return self.candidates.list_splits(self.remaining_ranks)

    def complete_decisions(self) -> list[Decision]:
        """Return the decisions, plus those that accepting the displayed reading implies.

        Profiles cannot store decisions on dependencies, so the result isolates the reading without
        them.
        """
        exportable = [decision for decision in self.decisions if decision.discriminant.kind != "dependency"]
        return self.decisions + self.candidates.simulate_decisions(
            self.displayed_rank, exportable, with_dependencies=False
        )

    def describe_changes(self, before: Sentence) -> str:
        """Return the rank of the displayed reading, as text for the revision history."""
        return f"reading {self.displayed_rank + 1} of {len(self.candidates.ranked.readings)}"

    def get_stored_decisions(self, is_complete: bool) -> list[Decision]:
        """Return the decisions to store, with the implied ones if `is_complete`."""
        return self.complete_decisions() if is_complete else self.decisions

    def make_snapshot(self) -> dict[str, Any]:
        """Return the state that `load_snapshot` restores."""
        return {"decisions": self.decisions, "is_edited": self.is_edited}

    def load_snapshot(self, snapshot: Mapping[str, Any]) -> None:
        """Restore the state from `make_snapshot`."""
        self.decisions, self.is_edited = decode_decisions(snapshot["decisions"]), snapshot["is_edited"]

    def apply_step(self, step: edits.StoredStep) -> None:
        """Apply `step`. Raise `TreebankError` if it edits the tree directly or excludes all readings."""
        match step:
            case edits.Decide():
                discriminant = Discriminant(step.kind, step.key, step.start, step.end)
                decisions = [decision for decision in self.decisions if decision.discriminant != discriminant]
                if step.holds is not None and not self.candidates.contains_discriminant(discriminant):
                    raise TreebankError(
                        f"No reading has the {step.kind} {step.key!r} at {step.start}..{step.end}."
                    )
                if step.holds is not None:
                    decisions.append(Decision(discriminant, step.holds))
                if not self.candidates.filter_ranks(decisions):
                    raise TreebankError(
                        "No reading would remain after this step. To reject them all, reject the sentence."
                    )
                self.decisions = decisions
            case edits.StartOver():
                self.decisions = []
            case edits.Undo():
                pass
            case _:
                raise TreebankError(
                    "This tree comes from a grammar's reading and cannot be edited directly. "
                    "Select a reading with `decide` steps."
                )
        self.is_edited = True

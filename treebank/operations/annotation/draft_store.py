"""Store one user's draft of one sentence. The cost of a step does not depend on how many came before."""

import hashlib
from collections.abc import Mapping

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from treebank.annotation import edits
from treebank.annotation.draft import Draft, list_active_steps
from treebank.errors import TreebankError
from treebank.storage.tables import annotation
from treebank.storage.tables.annotation import DraftStepRow, ReparseRequestRow
from treebank.trees.analysis import Analysis

MAX_DRAFT_STEPS = 5000


class DraftStore:
    """The repository of one user's draft of one sentence.

    `row` is None until the first step. A caller that writes holds the lock on the sentence.
    """

    def __init__(self, session: Session, sentence_id: int, user_id: int) -> None:
        self._session, self._keys = session, {"sentence_id": sentence_id, "user_id": user_id}
        self.row = session.get(annotation.DraftRow, self._keys)
        numbers_query = select(DraftStepRow.number, DraftStepRow.active_number).filter_by(**self._keys)
        numbers = (
            session.execute(numbers_query.order_by(DraftStepRow.number.desc()).limit(1)).first()
            if self.row
            else None
        )
        self.version: int = numbers.number if numbers else 0  # counts all steps, including undo
        self._active_number: int = numbers.active_number if numbers else 0

    @property
    def can_undo(self) -> bool:
        """Whether the draft has a step that has not been undone."""
        return self._active_number > 0

    def get_candidate_analyses(self) -> dict[str, Analysis]:
        """Return the analyses that the draft started with."""
        return {name: Analysis.from_dict(columns) for name, columns in self.row.rivals} if self.row else {}

    def has_step(self, step_id: str | None) -> bool:
        """Return whether the step with this client id is stored already."""
        if not step_id or not self.row:
            return False
        matching = select(DraftStepRow.number).filter_by(**self._keys, id_hash=_hash_id(step_id))
        return bool(self._session.scalar(select(exists(matching))))

    def apply_steps(self, draft: Draft, revision: int) -> None:
        """Bring `draft`, which is new and starts from `revision`, to the state after the stored steps."""
        if not self._active_number:
            return
        active = self._get_step(self._active_number)
        if active.snapshot is not None and active.snapshot_revision == revision:
            draft.load_snapshot(active.snapshot)
            return
        step_log = select(DraftStepRow.step).filter_by(**self._keys).order_by(DraftStepRow.number)
        for step in list_active_steps(
            map(edits.STORED_STEP_ADAPTER.validate_python, self._session.scalars(step_log))
        ):
            draft.apply_step(step)

    def append_step(
        self, step: edits.StoredStep, draft: Draft, revision: int, analyses: Mapping[str, Analysis]
    ) -> None:
        """Store `step`, which has produced `draft` from `revision` and its candidate `analyses`."""
        if self.version >= MAX_DRAFT_STEPS:
            raise TreebankError(
                f"A draft holds at most {MAX_DRAFT_STEPS:,} steps. Save it, then continue editing."
            )
        if self.row is None:
            stored_analyses = [[name, analysis.to_dict()] for name, analysis in analyses.items()]
            self.row = annotation.DraftRow(**self._keys, revision=revision, rivals=stored_analyses)
            self._session.add(self.row)
            self._session.flush()
        self.version += 1
        row = DraftStepRow(**self._keys, number=self.version, id_hash=step.id and _hash_id(step.id))
        row.step = edits.STORED_STEP_ADAPTER.dump_python(step, exclude_none=True)
        if not isinstance(step, edits.Undo):
            self._active_number = row.number
            row.snapshot = draft.make_snapshot()
            row.snapshot_revision = revision
        elif self._active_number:
            previous_number = self._active_number - 1
            self._active_number = previous_number and self._get_step(previous_number).active_number
        row.active_number = self._active_number
        self._session.add(row)
        self._session.flush()

    def clear(self) -> None:
        """Delete the draft, and any request to parse it again."""
        for table in (annotation.DraftRow, ReparseRequestRow):
            self._session.execute(delete(table).filter_by(**self._keys))
        self.row, self.version, self._active_number = None, 0, 0

    def _get_step(self, number: int) -> DraftStepRow:
        return self._session.get_one(DraftStepRow, {**self._keys, "number": number})


def _hash_id(step_id: str) -> str:
    return hashlib.md5(step_id.encode(), usedforsecurity=False).hexdigest()

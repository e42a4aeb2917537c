"""The kinds of parse job, and the data that their handlers receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from treebank.enums import InputFormat
from treebank.operations.inference.persistence import PassageRecord
from treebank.operations.inference.postprocessors import Postprocess
from treebank.operations.jobs.leases import Lease
from treebank.project import Project
from treebank.selection.selector import Selector
from treebank.trees.sentence import Sentence

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble


class ParseJobKind(Enum):
    """The purpose of a `JobKind.PARSE` job. It is not stored: `read_job_input` derives it."""

    FIRST_PARSE = auto()  # of newly loaded passages
    REPARSE = auto()  # of machine trees, after a promotion
    RETRY = auto()  # of sentences that a parser failure has set aside
    REQUESTED_REPARSE = auto()  # of an annotator's draft


@dataclass(frozen=True)
class JobInput:
    """The kind of a parse job and the data to parse. Each kind uses only the fields marked for it."""

    kind: ParseJobKind
    rows: Sequence[PassageRecord] = ()  # FIRST_PARSE and RETRY
    passages: Sequence[str | Sentence] = ()  # the text or the words of each row
    sentence_ids: Sequence[int] = ()  # REPARSE and RETRY
    request_conllu: str = ""  # REQUESTED_REPARSE

    @property
    def has_reparse_batch(self) -> bool:
        """Whether a `ReparseBatchRow` lists the job's sentences. A promotion cancels such a job."""
        return self.kind in (ParseJobKind.REPARSE, ParseJobKind.RETRY)

    @property
    def has_running_text(self) -> bool:
        """Whether the passages must be split into sentences."""
        return any(InputFormat(row.format).is_running_text for row in self.rows)


@dataclass(frozen=True)
class JobContext:
    """The lease on a parse job and the loaded models that process it."""

    project: Project
    lease: Lease
    model_id: int
    ensemble: "ParserEnsemble"
    selector: Selector
    postprocess: Postprocess | None

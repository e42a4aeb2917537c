"""Enumerations and constants that all layers share.

Enum values are stored in the database or appear in the CLI and the API, so they must not change.
"""

from enum import StrEnum


class State(StrEnum):
    """The state of a sentence. The first three are the tiers of the treebank."""

    GOLD = "gold"
    HUMAN = "human"
    AGREED = "agreed"
    QUEUED = "queued"
    WAITING = "waiting"
    SET_ASIDE = "set_aside"


TIERS = (State.GOLD, State.HUMAN, State.AGREED)
MACHINE_STATES = (State.AGREED, State.QUEUED)  # the tree is a parser's, and no annotator has decided it
UNREVIEWED = "unreviewed"  # the exported tier of a parser's tree that has not been accepted
SIMULATED = "simulated"  # the exported tier of a tree that the oracle annotator resolved
SELECTION_COLUMNS = ("upos", "feats", "lemma")  # that the rule can cover; stored arrays follow this order
MIN_SEED_WORDS = 100
SMALL_SEED_WORDS = 10_000  # a smaller seed is cross-validated
MAX_PRETRAINING_SEED_WORDS = 20_000  # with `quick`, pretraining adds 5 LAS at 11,000 words and 0 at 37,500
MAX_ERROR_BUCKET = 10  # errors per sentence; sentences with more are counted in this bucket
DEFAULT_ROLE_RECALL_PERCENT = 82  # of the correct semantic dependencies, retained by the role filter
MAX_READINGS = 500  # HPSG readings stored per item, by default
FIRST_TRAINING_WORDS = 500  # annotated words that trigger training in a project without a seed
SMALL_TREEBANK_SENTENCES = 1000  # a treebank with fewer annotated training sentences is small


class Reason(StrEnum):
    """The reason for which a sentence is in its state."""

    IMPORTED = "imported"
    AGREEMENT = "agreement"
    DISAGREEMENT = "disagreement"
    INVALID = "invalid"  # agreed, but the UD validator reports errors
    LOW_CONFIDENCE = "unsure"  # agreed and valid, but below the confidence threshold
    DISPUTED_BOUNDARY = "boundary"  # agreed and valid, but the segmenters differ on a word or the sentence
    RESOLVED = "resolved"
    RESOLVED_WITH_ERRORS = "resolved_with_faults"
    REJECTED = "rejected"
    UNPARSABLE = "unparsable"
    RESEGMENTED = "resegmented"  # split from another sentence or joined with one, and queued
    JOINED = "joined"  # merged into the preceding sentence
    RESTORED = "restored"  # an earlier tree that no annotator had resolved, restored and queued
    REPLACED = "replaced"  # changed by a bulk replacement
    SENT_BACK = "sent_back"  # agreed, and queued by an admin with its batch
    CONTRADICTED = "contradicted"  # agreed, and queued because a later model is confident of another arc
    HELD_OUT = "held_out"  # agreed, and queued for a full review as dev or test data
    UNPARSED = "unparsed"  # queued without a tree, in a project that had no parsers
    UPDATED = "updated"  # from a file that was corrected in another tool
    NO_READING = "no_reading"  # the HPSG grammar produced no reading
    UNDECIDED = "undecided"  # imported from a profile that has no decision for it
    PREFERRED = "preferred"  # queued, and changed to follow annotators' decisions in other sentences
    FROM_SCRATCH = "from_scratch"  # queued without its tree, for a double annotation
    REPLAYED = "replayed"  # the decisions on an earlier parse of the same text were applied


class DataSplit(StrEnum):
    """The data split of a document."""

    TRAIN = "train"
    DEV = "dev"
    TEST = "test"


class InputKind(StrEnum):
    """What the input leaves to the segmenters. Each kind has its own confidences and thresholds."""

    TEXT = "text"  # sentences and words
    LINES = "lines"  # words
    TOKENS = "tokens"  # nothing


class InputFormat(StrEnum):
    """The format of a file of raw text."""

    TEXT = "text"
    PARAGRAPHS = "paragraphs"
    LINES = "lines"
    TOKENS = "tokens"
    CONLLU = "conllu"
    JSONL = "jsonl"
    JSON = "json"
    CSV = "csv"
    TSV = "tsv"

    @property
    def has_records(self) -> bool:
        """Whether the format holds documents as records, each with its text and its metadata."""
        return self in (InputFormat.JSONL, InputFormat.JSON, InputFormat.CSV, InputFormat.TSV)

    @property
    def is_running_text(self) -> bool:
        """Whether the format needs sentence splitting."""
        return self in (InputFormat.TEXT, InputFormat.PARAGRAPHS) or self.has_records

    @property
    def kind(self) -> InputKind:
        """What the format leaves to the segmenters."""
        if self.is_running_text:
            return InputKind.TEXT
        return InputKind.LINES if self == InputFormat.LINES else InputKind.TOKENS


class ExportFormat(StrEnum):
    """The file format of an export."""

    CONLLU = "conllu"
    CONLLX = "conllx"
    JSONL = "jsonl"
    TEXT = "text"


class GoldUsage(StrEnum):
    """The purpose of imported gold trees. Only `TREEBANK` data is exported."""

    TREEBANK = "treebank"
    TRAINING = "training"
    RELATED = "related"  # for training only, and in another language


class Role(StrEnum):
    """A user's permission level, in ascending order."""

    ANNOTATOR = "annotator"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        """Return whether this role has all permissions of `other`."""
        return list(Role).index(self) >= list(Role).index(other)


class Order(StrEnum):
    """The order in which the queue serves sentences."""

    AUTO = "auto"  # by coverage while the treebank is small, and then as `DOCUMENT`
    DOCUMENT = "document"
    USEFUL = "useful"
    QUICKEST = "quickest"


class FragmenterMethod(StrEnum):
    """The algorithm of a fragmenter."""

    CLASSIFICATION = "classification"
    PARSER = "parser"
    SEQ2SEQ = "seq2seq"


class ArcFeatureSet(StrEnum):
    """The feature set of the fragmenter's arc classifier. Each set includes the preceding ones."""

    BASIC = "basic"
    ENSEMBLE = "ensemble"
    ALL = "all"


class Fluency(StrEnum):
    """The label of the fluency classifier."""

    FLUENT = "fluent"
    DISFLUENT = "disfluent"


class ModelState(StrEnum):
    """The state of a trained model. At most one model is active."""

    ACTIVE = "in_service"
    RETIRED = "retired"
    REJECTED = "rejected"


class JobKind(StrEnum):
    """The type of a background job."""

    PARSE = "parse"
    RETRAIN = "retrain"  # requested by the scheduler, run by a worker
    TRAIN = "train"  # run by the `treebank train` process


class JobState(StrEnum):
    """The state of a background job."""

    PENDING = "pending"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TaskQueue(StrEnum):
    """The name of a Celery queue."""

    PARSING = "parsing"
    TRAINING = "training"


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or the regular plural."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

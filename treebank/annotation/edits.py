"""The edit steps of which a draft consists.

Class names, docstrings and field descriptions are published in the OpenAPI document. Field names and
`do` values are stored in `draft_steps` and in browser storage.
"""

import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from treebank.trees.segmentation import BoundaryKind
from treebank.trees.sentence import BLANK, MAX_WORDS


def _validate_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError("must be on one line, with no tab or other control character")
    return unicodedata.normalize("NFC", text).strip()


def _validate_label(text: str) -> str:
    if len(text.split()) > 1:
        raise ValueError("must have no spaces")
    return text


SingleLine = Annotated[str, Field(max_length=20_000), AfterValidator(_validate_line)]
CellValue = Annotated[str, Field(max_length=2000), AfterValidator(lambda text: _validate_line(text) or BLANK)]
Label = Annotated[CellValue, AfterValidator(_validate_label)]


class _Step(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: SingleLine | None = Field(
        default=None, description="An idempotency key. A step that repeats an earlier `id` is ignored."
    )


class WordStep(_Step):
    """A step that applies to one word."""

    word: int = Field(ge=1, le=MAX_WORDS, description="The word's id, counted from 1.")
    form: str | None = Field(
        default=None,
        exclude=True,
        description="If provided, the step is rejected unless the word has this form.",
    )
    tokenization: str | None = Field(
        default=None,
        exclude=True,
        description="The sentence's `tokenization` as last read. If it has changed, the step is rejected, "
        "because its word and head ids would refer to other words.",
    )


class Attach(WordStep):
    """Set a word's arc, as the answer to a question or directly. `deprel` defaults to the most probable
    one.
    """

    do: Literal["attach"] = "attach"
    head: int | None = Field(
        default=None,
        ge=0,
        le=MAX_WORDS,
        description="The head's id, or 0 for the root. Default: the current head.",
    )
    deprel: Label | None = None


class Tag(WordStep):
    """Set one column of a word. In MISC, `SpaceAfter` and `SpacesAfter` are preserved."""

    do: Literal["tag"] = "tag"
    column: Literal["lemma", "upos", "xpos", "feats", "misc"]
    value: CellValue
    previous: CellValue | None = Field(
        default=None,
        description="The value that was edited. In FEATS and MISC, only the items that differ from it are "
        "changed, so that other edits to the cell are kept.",
    )


class ConfirmPhrase(WordStep):
    """Confirm the uncertain arcs and tags of a word and of all its descendants."""

    do: Literal["confirm_phrase"] = "confirm_phrase"


class Split(WordStep):
    """Split a token into tokens that concatenate to it or, with `multiword`, into syntactic words."""

    do: Literal["split"] = "split"
    forms: list[Annotated[SingleLine, Field(min_length=1)]] = Field(min_length=1, max_length=50)
    multiword: bool = False


class Merge(WordStep):
    """Merge a token with the next token into one word."""

    do: Literal["merge"] = "merge"


class ConfirmBoundary(_Step):
    """Keep the segmentation at the position that `boundary_question` asks about."""

    do: Literal["confirm_boundary"] = "confirm_boundary"
    kind: BoundaryKind
    offset: int = Field(ge=0, lt=2**31)


class Annotate(_Step):
    """Replace the sentence's comments, such as `text_en = …`."""

    do: Literal["annotate"] = "annotate"
    comments: list[SingleLine] = Field(max_length=200)
    previous: list[str] | None = Field(
        default=None,
        description="The comments that were edited. Only the lines that differ from them are changed, "
        "so that other edits are kept.",
    )


class Take(_Step):
    """Apply the tree of one of the `rivals`, or the full annotation of one side of a `dispute`, by
    `name`.
    """

    do: Literal["take"] = "take"
    name: SingleLine


class Reuse(_Step):
    """Copy the annotation of the duplicate sentence that is returned as `twin`."""

    do: Literal["reuse"] = "reuse"


class TakeParse(_Step):
    """Apply the result of a finished reparse request."""

    do: Literal["take_parse"] = "take_parse"


class Decide(_Step):
    """Record whether the correct HPSG reading has a discriminant. A null `holds` retracts the decision."""

    do: Literal["decide"] = "decide"
    kind: Literal["dependency", "constituent", "entry", "chain"]
    key: SingleLine
    start: int = Field(ge=0, lt=2**31)
    end: int = Field(ge=-1, lt=2**31)
    holds: bool | None = None


class StartOver(_Step):
    """Retract all decisions on discriminants."""

    do: Literal["start_over"] = "start_over"


class Undo(_Step):
    """Revert the most recent step that has not been undone."""

    do: Literal["undo"] = "undo"


class Adopt(_Step):
    """The stored form of a step that copies an annotation. It embeds a copy, because the source may
    change.
    """

    do: Literal["adopt"] = "adopt"
    conllu: str
    analyses: dict[str, dict[str, Any]] = {}  # by parser name, for a reparse
    tag_candidates: list[Any] = []  # for a reparse, in the stored format
    annotator: str | None = None  # set for one side of a dispute


_SelfContainedStep = (
    Attach
    | Tag
    | ConfirmPhrase
    | Split
    | Merge
    | ConfirmBoundary
    | Annotate
    | Take
    | Decide
    | StartOver
    | Undo
)
Step = Annotated[_SelfContainedStep | Reuse | TakeParse, Field(discriminator="do")]
StoredStep = Annotated[_SelfContainedStep | Adopt, Field(discriminator="do")]
STORED_STEP_ADAPTER: TypeAdapter[StoredStep] = TypeAdapter(StoredStep)

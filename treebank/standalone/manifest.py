"""The manifest of a model archive. The field names are its stored keys: existing archives depend on them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt

from treebank.models.presets import Preset

ARCHIVE_FORMAT = 2


class ManifestOptions(BaseModel):
    """The training options, without paths."""

    language: str
    preset: Preset
    encoder: str
    seed: int
    stanza_package: str = ""
    effort: float = 1.0
    pretrain: list[str] = []


class ManifestRiskModel(BaseModel):
    """The weights that order an annotator's questions."""

    weights: Annotated[
        dict[Literal["arc", "upos", "feats", "lemma"], dict[str, FiniteFloat]], Field(min_length=4)
    ]
    counts: dict[str, dict[str, PositiveInt]]


class ModelSource(BaseModel, frozen=True):
    """Something that a model was made from. An empty `license` was not recorded."""

    kind: Literal["seed", "pretraining", "text", "encoder"]
    name: str
    license: str = ""


class ManifestLexiconRule(BaseModel):
    """The fields of a `LexiconRule`."""

    form: str
    conditions: dict[Literal["lemma", "upos", "xpos", "feats"], str]
    values: dict[Literal["lemma", "upos", "xpos", "feats"], str]
    decision_id: int


class Manifest(BaseModel):
    """All of a model except its files."""

    format: Literal[1, 2] = 1
    options: ManifestOptions
    trained_on: dict[str, int]
    snapshot: dict[str, Any]
    scores: dict[str, Any]
    calibration: dict[str, Any]
    labels: dict[str, list[str]]
    risk_model: ManifestRiskModel | None = None
    validity_level: Literal[0, 2, 3]
    training_seconds: float
    learnt: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]  # the training keys
    # Format 1 lacks the following keys.
    files: dict[str, str] | None = None  # for each path of the model, the member that has its content
    sources: list[ModelSource] = []
    scheme: dict[str, Any] | None = None  # the project's at the time of the export
    lexicon_rules: list[ManifestLexiconRule] = []

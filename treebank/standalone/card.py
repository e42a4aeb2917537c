"""The model card: a model's language, training data, licenses and scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treebank.selection.layers import LAYER_LABELS
from treebank.standalone.manifest import ModelSource
from treebank.utils.markdown import escape_markdown

_SOURCE_LABELS = {
    "seed": "Seed treebank",
    "pretraining": "Pretraining treebank",
    "text": "Loaded text",
    "encoder": "Encoder",
}
_TIER_LABELS = {
    "gold": "imported gold",
    "human": "reviewed by annotators",
    "agreed": "accepted by agreement",
    "queued": "queued, for their agreed arcs only",
    "related": "in related languages",
}
_UNKNOWN_LICENSE = "not recorded"
_LAYERS_BY_COLUMN = {"upos": "upos", "xpos": "xpos", "feats": "ufeats", "lemma": "lemmas"}


@dataclass(frozen=True)
class ModelCard:
    """The facts about a model that its users need. Scores are percentages on the dev set."""

    language: str
    preset: str
    random_seed: int
    trained_at: str  # the date of the training data, in ISO 8601; empty if it was not recorded
    sources: list[ModelSource]
    training_sentences: dict[str, int]  # by tier
    dev_sentences: int
    is_dev_foreign: bool  # the dev set is from the pretraining treebanks
    is_cross_validated: bool  # the scores are those of models that were trained without the dev sentences
    is_scored_from_raw_text: bool  # otherwise on gold words
    scores: dict[str, float]  # by layer, as `LAYER_LABELS` names them
    parser_las: dict[str, float]  # of each parser, on gold words
    agreement_coverage: float | None  # sentences on which the parsers agree, on gold words
    agreement_precision: float | None  # those of them whose whole tree is correct

    @property
    def licenses(self) -> list[str]:
        """The distinct licenses of `sources`, with "not recorded" if that of any is unknown."""
        return sorted({source.license or _UNKNOWN_LICENSE for source in self.sources} or {_UNKNOWN_LICENSE})

    def to_markdown(self) -> str:
        """Return the card as it is stored in an archive."""
        return "\n".join([*self._iter_data_lines(), "", *self._iter_score_lines(), "", *_USAGE_LINES, ""])

    __str__ = _repr_markdown_ = to_markdown

    def _iter_data_lines(self) -> Iterator[str]:
        language = escape_markdown(self.language)
        yield f"# Model card: dependency parser for {language}"
        yield ""
        yield f"- Language: {language}"
        yield f"- Training: preset {self.preset}, random seed {self.random_seed}" + (
            f", data as of {escape_markdown(self.trained_at)}" if self.trained_at else ""
        )
        counts = [
            f"{count:,} {_TIER_LABELS.get(tier, escape_markdown(tier))}"
            for tier, count in self.training_sentences.items()
            if count
        ]
        yield f"- Training sentences: {'; '.join(counts) or 'none in this language'}"
        yield from ("", "## Sources and licenses", "")
        if not self.sources:
            yield "This archive does not record them."
            return
        yield from ("| Source | Name | License |", "|---|---|---|")
        for source in self.sources:
            name, license = escape_markdown(source.name), escape_markdown(source.license or _UNKNOWN_LICENSE)
            yield f"| {_SOURCE_LABELS[source.kind]} | {name} | {license} |"
        yield ""
        yield "The licenses of its sources apply to the model. It contains word lists from its training data."

    def _iter_score_lines(self) -> Iterator[str]:
        origin = " of the pretraining treebanks, in other languages" if self.is_dev_foreign else ""
        origin += ", by cross-validation" if self.is_cross_validated else ""
        input_label = "F1 from raw text" if self.is_scored_from_raw_text else "Accuracy on gold words"
        yield from ("## Scores", "", f"{input_label}, on {self.dev_sentences:,} dev sentences{origin}.", "")
        yield from ("| Layer | % |", "|---|---:|")
        yield from (f"| {LAYER_LABELS[layer]} | {score:.1f} |" for layer, score in self.scores.items())
        parsers = ", ".join(f"{escape_markdown(name)} {las:.1f}" for name, las in self.parser_las.items())
        yield from ("", f"LAS of each parser on gold words: {parsers}.")
        if self.agreement_coverage and self.agreement_precision is not None:
            yield (
                f"The parsers agree on {self.agreement_coverage:.1f}% of the sentences, "
                f"and {self.agreement_precision:.1f}% of those trees are entirely correct."
            )
        yield "Expect lower scores on text that differs from the training data."


_USAGE_LINES = (
    "## Usage",
    "",
    "Install `ensemble-treebank`, and run `treebank parse --model FILE TEXT_FILE`,",
    'or in Python `treebank.load_model("FILE")(text)`.',
)


def build_model_card(
    options: Mapping[str, Any],
    trained_on: Mapping[str, int],
    snapshot: Mapping[str, Any],
    scores: Mapping[str, Any],
    sources: Sequence[ModelSource],
) -> ModelCard:
    """Return the card of a model. The first four arguments are the stored values of the same names."""
    layer_scores = scores.get("from_raw_text") or scores["ensemble"] | {
        _LAYERS_BY_COLUMN[column]: score for column, score in (scores.get("tags") or {}).items()
    }
    return ModelCard(
        language=options["language"],
        preset=options["preset"],
        random_seed=options["seed"],
        trained_at=snapshot.get("as_of", "").partition("T")[0],
        sources=list(sources),
        training_sentences=dict(trained_on),
        dev_sentences=scores["sentences"],
        is_dev_foreign=scores.get("is_foreign", False),
        is_cross_validated="folds" in snapshot,
        is_scored_from_raw_text=bool(scores.get("from_raw_text")),
        scores={layer: layer_scores[layer] for layer in LAYER_LABELS if layer_scores.get(layer) is not None},
        parser_las={name: parser_scores["las"] for name, parser_scores in sorted(scores["parsers"].items())},
        agreement_coverage=scores["agreement"]["coverage"],
        agreement_precision=scores["agreement"]["precision"],
    )

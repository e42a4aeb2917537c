"""A model's calibration: its confidence model, and its results on dev for each kind of input."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treebank.enums import InputKind
from treebank.selection.confidence import ArcLevelModel, ConfidenceModel, DevParse, TreeLevelModel
from treebank.selection.dev_results import DevResults
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.rule import find_errors
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.text_profile import build_text_profile, check_text_profile

_FORMAT = 2
_FOLD_COUNT = 5
_MAX_FOLD_RUN_SENTENCES = 20  # consecutive sentences share a fold, because a document repeats its errors


@dataclass(frozen=True, eq=False)
class Calibration:
    """Everything that thresholds are derived from, so that a new rule needs no new parse of dev.

    The default accepts nothing above a minimum precision of 0.
    """

    model: ConfidenceModel = field(default_factory=TreeLevelModel)
    results: Mapping[InputKind, DevResults] = field(default_factory=lambda: {InputKind.TOKENS: DevResults()})
    text_profile: Sequence[int] = ()  # of the dev text

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Build a calibration from the format that `to_dict` returns, or from format 1."""
        model = ArcLevelModel(stored["chain"]) if "chain" in stored else TreeLevelModel(stored["weights"])
        if "format" not in stored:
            return cls(model, {InputKind.TOKENS: DevResults.from_format_1(stored["results"])})
        results = {InputKind(kind): DevResults.from_dict(value) for kind, value in stored["inputs"].items()}
        return cls(model, results, check_text_profile(stored["text_profile"]))

    def to_dict(self) -> dict[str, Any]:
        """Return the format that is stored in `models.calibration`."""
        return {
            "format": _FORMAT,
            **self.model.to_dict(),
            "inputs": {kind.value: results.to_dict() for kind, results in self.results.items()},
            "text_profile": list(self.text_profile),
        }

    @classmethod
    def fit(
        cls,
        dev_parses: Mapping[InputKind, Sequence[DevParse]],
        model: ConfidenceModel | None = None,
    ) -> "Calibration":
        """Fit a calibration to the parses of dev, which include those of the gold tokens.

        If `model` is provided it is reused, so that confidences already stored with trees stay comparable.
        Otherwise each dev tree is scored by a model that was fitted without its fold.
        """
        tokens = dev_parses[InputKind.TOKENS]
        run_size = max(min(len(tokens) // _FOLD_COUNT, _MAX_FOLD_RUN_SENTENCES), 1)

        def get_fold(item: DevParse) -> int:
            return item.position // run_size % _FOLD_COUNT

        fold_models = [
            model
            or ArcLevelModel.fit(
                {
                    kind: [item for item in items if get_fold(item) != fold]
                    for kind, items in dev_parses.items()
                }
            )
            for fold in range(_FOLD_COUNT)
        ]
        results = {
            kind: _collect_results(kind, items, lambda item: fold_models[get_fold(item)])
            for kind, items in dev_parses.items()
        }
        text_profile = build_text_profile(item.parse.sentence.text for item in tokens)
        return cls(model or ArcLevelModel.fit(dev_parses), results, text_profile)

    @property
    def primary_kind(self) -> InputKind:
        """The input that reports describe: prose, unless the model was measured only on gold tokens."""
        return self.get_measured_kind(InputKind.TEXT)

    def get_measured_kind(self, input_kind: InputKind) -> InputKind:
        """Return `input_kind` if the model was measured on it, and otherwise gold tokens."""
        return input_kind if input_kind in self.results else InputKind.TOKENS

    def get_results(self, input_kind: InputKind) -> DevResults:
        """Return the dev results for `input_kind`, or those on gold tokens if it was not measured."""
        return self.results[self.get_measured_kind(input_kind)]


def _collect_results(
    input_kind: InputKind,
    items: Sequence[DevParse],
    get_model: Callable[[DevParse], ConfidenceModel],
) -> DevResults:
    word_counts = [len(item.parse.sentence.words) for item in items]
    trees = ScoredTrees.from_rows(
        (
            word_count,
            get_model(item).estimate_confidence(item.parse, input_kind),
            find_errors(item.gold, item.parse.sentence),
        )
        for item, word_count in zip(items, word_counts, strict=True)
        if item.is_candidate
    )
    disputed_count = sum(
        item.parse.agreed and not evidence.is_agreed
        for item in items
        if (evidence := item.parse.sentence.segmentation)
    )
    sentence_counts = Counter(get_length_bucket(word_count).name for word_count in word_counts)
    return DevResults(trees, dict(sentence_counts), sum(word_counts), disputed_count)

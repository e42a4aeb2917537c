"""Parse the dev set as each kind of input, and join the results of several models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from treebank.enums import InputKind
from treebank.operations.training.raw_text import parse_in_batches, parse_raw_text
from treebank.selection.alignment import AlignedParse
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble


@dataclass(frozen=True)
class DevPredictions:
    """Gold trees, with the parses of a model that was not trained on them."""

    gold: list[Sentence]
    parses: dict[InputKind, list[AlignedParse]]  # of the gold tokens, and of raw text if `gold` has any

    def list_token_parses(self) -> list[Parse]:
        """Return the parse of the gold tokens of each tree."""
        return [item.parse for item in self.parses[InputKind.TOKENS] if item.parse]


NO_PREDICTIONS = DevPredictions([], {InputKind.TOKENS: []})


def predict_dev(
    ensemble: "ParserEnsemble", dev: Sequence[Sentence], report: ProgressCallback = ignore_progress
) -> DevPredictions:
    """Parse the gold tokens of `dev`, and its text as prose and as lines. Equal words are parsed once."""
    parses = parse_in_batches(ensemble, dev, report)
    by_kind = {
        InputKind.TOKENS: [
            AlignedParse(parse.sentence, parse, range(index, index + 1), gold)
            for index, (gold, parse) in enumerate(zip(dev, parses, strict=True))
        ]
    }
    if dev and not any(sentence.parser_input for sentence in dev):
        by_kind[InputKind.TEXT] = parse_raw_text(ensemble, dev, parses)
        known_parses = [*parses, *(item.parse for item in by_kind[InputKind.TEXT] if item.parse)]
        by_kind[InputKind.LINES] = parse_raw_text(ensemble, dev, known_parses, split_sentences=False)
    return DevPredictions(list(dev), by_kind)


def join_predictions(folds: Sequence[DevPredictions]) -> DevPredictions:
    """Return the predictions for the concatenation of the gold trees of `folds`."""
    joined = DevPredictions([], {})
    for fold in folds:
        offset = len(joined.gold)
        joined.gold.extend(fold.gold)
        for kind, items in fold.parses.items():
            joined.parses.setdefault(kind, []).extend(
                replace(
                    item,
                    gold_indices=range(item.gold_indices.start + offset, item.gold_indices.stop + offset),
                )
                for item in items
            )
    return joined

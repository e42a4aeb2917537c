"""Estimate the probability that an agreed tree is exactly correct.

The estimate is a chain of logistic models. The first gives each arc's probability, and is fitted on all
dev words. The second maps the product of those to the tree's probability, which corrects for the
dependence between arcs. The others give the probability of the segmentation and of each tag column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treebank.enums import SELECTION_COLUMNS, InputKind
from treebank.selection.logistic import Features, Prior, compute_logit, fit_weights, predict_probability
from treebank.selection.rule import TREE_ERROR, Confidence, find_errors, list_wrong_columns
from treebank.trees.analysis import Parse, analyses_agree
from treebank.trees.cells import ARC, Cell
from treebank.trees.provided import list_fixed_cells
from treebank.trees.sentence import Sentence

# Feature names are keys in stored calibrations.
_ARC_PRIORS = {
    "bias": Prior(0.3, 1),
    "min_logit": Prior(0.3, 0.2),
    "max_logit": Prior(0.2, 0.2),
    "parser=": Prior(0, 0.1),
    "arc_agreed": Prior(0.3, 0.3),
    "tree_agreed": Prior(0.3, 0.3),
    "log_length": Prior(0, 0.2),
    "log_distance": Prior(0, 0.2),
    "tag_logit": Prior(0, 0.15),
    "head_tag_logit": Prior(0, 0.15),
    "deprel=": Prior(0, 0.4),
}
_TREE_PRIORS = {"bias": Prior(0.2, 0.5), "arcs_logit": Prior(1, 0.15), "log_length": Prior(0, 0.15)}
_SEGMENTATION_PRIORS = {
    "bias": Prior(0, 1.5),
    "logit": Prior(0.5, 0.25),
    "tree_logit": Prior(0, 0.2),
    "log_length": Prior(0, 0.3),
}
_COLUMN_PRIORS = {"bias": Prior(0, 1.5), "logit": Prior(0.8, 0.3), "log_length": Prior(0, 0.5)}
_BASE_RATE_PRIORS = {"bias": Prior(2, 1.5)}
_TYPICAL_SENTENCE_WORDS = 10
_MIN_WORD_CONFIDENCE = 0.8
_STORED_DIGITS = 6


class DevParse(NamedTuple):
    """A parse of dev text. `gold` is None if its boundaries or words match no gold sentence."""

    parse: Parse
    gold: Sentence | None
    position: int  # the index of the gold sentence in which it starts
    is_candidate: bool  # agreed, valid and without a disputed boundary


@dataclass(frozen=True)
class ArcLevelModel:
    """The weights of each logistic model in the chain, by model name and feature name."""

    weights: Mapping[str, Features]

    @classmethod
    def fit(cls, dev_parses: Mapping[InputKind, Sequence[DevParse]]) -> "ArcLevelModel":
        """Fit the chain. `dev_parses` has the gold tokens, and each kind of raw text that the model reads."""
        weights: dict[str, Features] = {}
        model = cls(weights)
        parsed = [(item, item.gold) for item in dev_parses[InputKind.TOKENS] if item.gold]
        weights["arc"] = fit_weights(
            [row for item, _ in parsed for row in _extract_arc_features(item.parse)],
            [
                (word.head, word.deprel) == (gold_word.head, gold_word.deprel)
                for item, gold in parsed
                for word, gold_word in zip(item.parse.sentence.words, gold.words, strict=True)
            ],
            _ARC_PRIORS,
        )
        candidates = [(item.parse, gold) for item, gold in parsed if item.is_candidate]
        correctness = [not find_errors(gold, parse.sentence) & TREE_ERROR for parse, gold in candidates]
        weights["tree"] = fit_weights(
            [model._extract_tree_features(parse) for parse, _ in candidates], correctness, _TREE_PRIORS
        )
        correct_trees = [pair for pair, is_correct in zip(candidates, correctness, strict=True) if is_correct]
        wrong_columns = [list_wrong_columns(gold, parse.sentence) for parse, gold in correct_trees]
        for column in SELECTION_COLUMNS:
            weights[column] = fit_weights(
                [_extract_column_features(parse, column) for parse, _ in correct_trees],
                [column not in columns for columns in wrong_columns],
                _COLUMN_PRIORS,
            )
        for input_kind in dev_parses.keys() - {InputKind.TOKENS}:
            weights |= model._fit_segmentation(input_kind, dev_parses[input_kind])
        return model

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that this model adds to a stored calibration."""
        return {"chain": self.weights}

    def estimate_confidence(self, parse: Parse, input_kind: InputKind) -> Confidence:
        """Return the probabilities of the agreed `parse`, whose sentence was given as `input_kind`."""
        probability = self._estimate_tree(parse)
        if input_kind != InputKind.TOKENS and input_kind in self.weights:
            name = input_kind if parse.sentence.segmentation else f"{input_kind}_base_rate"
            features = _extract_segmentation_features(parse, probability)
            probability *= predict_probability(self.weights[name], features)
        columns = (
            predict_probability(self.weights[column], _extract_column_features(parse, column))
            for column in SELECTION_COLUMNS
        )
        return Confidence(
            round(probability, _STORED_DIGITS),
            tuple(round(value, _STORED_DIGITS) for value in columns),
            _has_uncertain_segmentation(parse),
        )

    def _estimate_tree(self, parse: Parse) -> float:
        return predict_probability(self.weights["tree"], self._extract_tree_features(parse))

    def _extract_tree_features(self, parse: Parse) -> Features:
        arc_weights, fixed_cells = self.weights["arc"], list_fixed_cells(parse.sentence.provided)
        product = math.prod(
            predict_probability(arc_weights, row)
            for word_id, row in enumerate(_extract_arc_features(parse), 1)
            if Cell(word_id, ARC) not in fixed_cells
        )
        return {"bias": 1, "arcs_logit": compute_logit(product), "log_length": _compute_log_length(parse)}

    def _fit_segmentation(self, input_kind: InputKind, dev_parses: Sequence[DevParse]) -> dict[str, Features]:
        """Fit one model on the segmenters' evidence, and a base rate for sentences that have none stored."""
        certain = [
            item for item in dev_parses if item.is_candidate and not _has_uncertain_segmentation(item.parse)
        ]
        agreed = [item for item in dev_parses if item.parse.agreed]
        return {
            input_kind.value: fit_weights(
                [
                    _extract_segmentation_features(item.parse, self._estimate_tree(item.parse))
                    for item in certain
                ],
                [item.gold is not None for item in certain],
                _SEGMENTATION_PRIORS,
            ),
            f"{input_kind}_base_rate": fit_weights(
                [{"bias": 1}] * len(agreed), [item.gold is not None for item in agreed], _BASE_RATE_PRIORS
            ),
        }


@dataclass(frozen=True)
class TreeLevelModel:
    """One logistic model of the whole tree, as calibrations of format 1 have. It ignores the input kind.

    Without weights, the confidence is the product of the ensemble's arc probabilities.
    """

    weights: Sequence[float] = field(default_factory=list)  # the intercept, each parser, and the length

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that this model adds to a stored calibration."""
        return {"weights": list(self.weights)}

    def estimate_confidence(self, parse: Parse, input_kind: InputKind) -> Confidence:
        """Return the probability of the agreed `parse`, with none for the tag columns."""
        probability = min(parse.ensemble.confidence, 1.0)
        if self.weights:
            losses = (
                math.log(analysis.negative_log_likelihood + 1e-4) for analysis in parse.analyses.values()
            )
            values = [1, *losses, math.log(len(parse.sentence.words))]
            logit = sum(weight * value for weight, value in zip(self.weights, values, strict=True))
            probability = 1 / (1 + math.exp(-logit))
        return Confidence(probability, (), _has_uncertain_segmentation(parse))


ConfidenceModel = ArcLevelModel | TreeLevelModel


def _has_uncertain_segmentation(parse: Parse) -> bool:
    """Return whether the queue would ask about a boundary, or a multiword expansion is improbable."""
    evidence = parse.sentence.segmentation
    return evidence is not None and (
        bool(evidence.uncertain_boundaries) or min(evidence.word_confidences) < _MIN_WORD_CONFIDENCE
    )


def _compute_log_length(parse: Parse) -> float:
    return math.log(len(parse.sentence.words) / _TYPICAL_SENTENCE_WORDS)


def _extract_arc_features(parse: Parse) -> Iterator[Features]:
    """Yield the features of each arc of the ensemble's tree.

    They describe what the parsers predict without any provided cells, as on dev. Conditioned on those
    cells, the parsers agree more often and are overconfident.
    """
    analyses = {name: analysis.unconditioned or analysis for name, analysis in parse.analyses.items()}
    log_length, is_agreed = _compute_log_length(parse), analyses_agree(list(analyses.values()))
    parser_trees = [analysis.tree for analysis in analyses.values()]
    tag_logits = [compute_logit(value) for value in parse.tag_confidences.get("upos", ())]
    for arc, *parser_arcs in zip(parse.ensemble.tree, *parser_trees, strict=True):
        logits = {
            f"parser={name}": compute_logit(max(analysis.arcs.get(arc, 0.0), 0.002))
            for name, analysis in analyses.items()
        }
        yield {
            "bias": 1,
            "min_logit": min(logits.values()),
            "max_logit": max(logits.values()),
            **logits,
            "arc_agreed": all(parser_arc == arc for parser_arc in parser_arcs),
            "tree_agreed": is_agreed,
            "log_length": log_length,
            "log_distance": math.log(abs(arc.head - arc.word)) if arc.head else 0,
            "tag_logit": tag_logits[arc.word - 1] if tag_logits else 0,
            "head_tag_logit": tag_logits[(arc.head or arc.word) - 1] if tag_logits else 0,
            f"deprel={arc.deprel}": 1,
        }


def _extract_segmentation_features(parse: Parse, tree_probability: float) -> Features:
    evidence = parse.sentence.segmentation
    return {
        "bias": 1,
        "logit": compute_logit(math.prod(evidence.word_confidences, start=evidence.sentence_confidence))
        if evidence
        else 0,
        "tree_logit": compute_logit(tree_probability),
        "log_length": _compute_log_length(parse),
    }


def _extract_column_features(parse: Parse, column: str) -> Features:
    fixed_cells = list_fixed_cells(parse.sentence.provided)
    confidences = [
        1.0 if fixed_cells and Cell(word_id, column) in fixed_cells else value
        for word_id, value in enumerate(parse.tag_confidences.get(column, ()), 1)
    ]
    return {
        "bias": 1,
        "logit": compute_logit(math.prod(confidences)) if confidences else 0,
        "log_length": _compute_log_length(parse),
    }

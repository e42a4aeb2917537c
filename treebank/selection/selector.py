"""The acceptance rule: the parsers agree exactly, the tree is valid, the segmenters agree, and the
confidence meets the threshold.
"""

from dataclasses import dataclass

from treebank.enums import InputKind, Reason
from treebank.formats.ud_validation import find_validation_errors
from treebank.selection.calibration import Calibration
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.rule import Confidence, SelectionRule
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence


@dataclass(frozen=True)
class SelectionResult:
    """The reason for which a parse is accepted or queued, and its confidence."""

    reason: Reason
    confidence: float  # probability that the tree is exactly correct; calibrated for valid agreed trees
    detail: str | None = None
    column_confidences: tuple[float, ...] = ()  # as in `Confidence`
    has_uncertain_segmentation: bool = False

    @property
    def accepted(self) -> bool:
        """Whether the tree is accepted without review."""
        return self.reason == Reason.AGREEMENT

    @property
    def is_valid_agreement(self) -> bool:
        """Whether the parsers agree on a valid tree with undisputed boundaries, whatever the threshold."""
        return self.reason in (Reason.AGREEMENT, Reason.LOW_CONFIDENCE)


def describe_rule(rule: SelectionRule) -> str:
    """Return the text that is stored in `revisions.detail` for `rule`."""
    if not rule.min_precision:
        return "no precision floor"
    columns = f" with {', '.join(rule.columns)}" if rule.columns else ""
    return f"precision floor {rule.min_precision:g}%{columns}"


def find_obstacle(parse: Parse, validity_level: int) -> SelectionResult | None:
    """Return the result that queues `parse` at any minimum precision, or None if its confidence decides."""
    confidence, evidence = parse.ensemble.confidence, parse.sentence.segmentation
    if not parse.agreed:
        return SelectionResult(Reason.DISAGREEMENT, confidence)
    if errors := parse.scheme_errors or find_validation_errors(parse.sentence, validity_level):
        return SelectionResult(Reason.INVALID, confidence, "\n".join(map(str, errors)))
    if evidence and not evidence.is_agreed:
        return SelectionResult(Reason.DISPUTED_BOUNDARY, confidence * evidence.sentence_confidence)
    return None


class Selector:
    """Decides by the thresholds from dev whether a parse is accepted automatically or queued."""

    def __init__(
        self,
        validity_level: int,
        calibration: Calibration,
        min_precision: float,
        columns: tuple[str, ...] = (),
    ) -> None:
        self._validity_level, self._model = validity_level, calibration.model
        self._rule = SelectionRule(min_precision, columns)
        self._thresholds = {
            kind: calibration.get_results(kind).compute_thresholds(self._rule) for kind in InputKind
        }

    def classify_parse(
        self, parse: Parse, seen_in_training: bool = False, input_kind: InputKind | None = None
    ) -> SelectionResult:
        """Return the selection result for `parse`. By default its segmentation gives the `input_kind`.

        If `seen_in_training`, halve the odds of the calibrated confidence: a model is overconfident on
        sentences that it was self-trained on, which dev calibration does not cover.
        """
        if obstacle := find_obstacle(parse, self._validity_level):
            return obstacle
        input_kind = input_kind or _infer_input_kind(parse.sentence)
        confidence = self._model.estimate_confidence(parse, input_kind)
        if seen_in_training:
            confidence = Confidence(confidence.tree / (2 - confidence.tree), *confidence[1:])
        threshold = self._thresholds[input_kind][get_length_bucket(len(parse.sentence.words))]
        is_confident = confidence.compute_score(self._rule.columns) >= threshold
        return SelectionResult(
            Reason.AGREEMENT if is_confident else Reason.LOW_CONFIDENCE,
            confidence.tree,
            describe_rule(self._rule),
            confidence.columns,
            confidence.has_uncertain_segmentation,
        )


def _infer_input_kind(sentence: Sentence) -> InputKind:
    if sentence.segmentation is None:
        return InputKind.TOKENS
    return InputKind.LINES if sentence.segmentation.is_sentence_given else InputKind.TEXT

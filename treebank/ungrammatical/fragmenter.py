"""A trained fragmenter of any of the three methods, with its fluency classifier."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from treebank.enums import ArcFeatureSet, FragmenterMethod
from treebank.trees.analysis import ROOT_RELATION, Parse
from treebank.trees.decoding import Matrix
from treebank.trees.sentence import UNSPECIFIED, Sentence
from treebank.ungrammatical import features, fluency
from treebank.ungrammatical.diagnosis import CutPrediction, Diagnosis
from treebank.ungrammatical.features import ErrorProbabilities, NgramCounts
from treebank.ungrammatical.fluency import FluencyClassifier
from treebank.ungrammatical.gradient_boosting import BoostedTrees
from treebank.ungrammatical.networks import ErrorDetector, FragmentParser, PredictedStructure, Transducer

NETWORK_CLASSES = {
    FragmenterMethod.CLASSIFICATION: ErrorDetector,
    FragmenterMethod.PARSER: FragmentParser,
    FragmenterMethod.SEQ2SEQ: Transducer,
}
NETWORK_DIRECTORY = "network"

_METADATA_FILE = "facts.json"
_NGRAMS_FILE = "ngrams.npz"
_CLASSIFIER_FILE = "arcs.npz"


class FragmenterInput(NamedTuple):
    """A sentence's parse, with the outputs of the fragmenter's network if it has one."""

    parse: Parse
    error_probabilities: ErrorProbabilities | None
    structure: PredictedStructure | None


@dataclass
class Fragmenter:
    """Cut the arcs of a parse that involve grammatical errors, and classify the sentence's fluency."""

    method: FragmenterMethod
    features: ArcFeatureSet
    training_keys: set[int]  # text keys of the real training sentences
    ngrams: NgramCounts
    network: ErrorDetector | None = None
    classifier: BoostedTrees | None = None
    fluency_classifier: FluencyClassifier | None = None
    threshold: float = 0.5

    def diagnose(self, parses: Sequence[Parse]) -> list[Diagnosis]:
        """Return the fragments and the fluency prediction for each parse."""
        predictions = list(map(self.predict, self.collect_inputs(parses)))
        if not predictions:
            return []
        assert self.fluency_classifier
        fluency_predictions = self.fluency_classifier.predict(self.compute_fluency_features(predictions))
        return [
            Diagnosis(prediction, prediction.cut_tree(self.threshold), fluency_prediction)
            for prediction, fluency_prediction in zip(predictions, fluency_predictions, strict=True)
        ]

    def collect_inputs(self, parses: Sequence[Parse]) -> list[FragmenterInput]:
        """Run the network, if there is one, and combine its outputs with each parse."""
        sentences = [parse.sentence.forms for parse in parses]
        outputs = self.network.predict(sentences) if self.network else [(None, None)] * len(parses)
        return [FragmenterInput(parse, *output) for parse, output in zip(parses, outputs, strict=True)]

    def compute_arc_features(self, inputs: FragmenterInput) -> Matrix:
        """Return the cut classifier's features [word, feature]."""
        tree = inputs.parse.sentence
        blocks = [features.extract_link_features(tree, list(enumerate(tree.heads, 1)), self.ngrams)]
        if self.features != ArcFeatureSet.BASIC:
            blocks.append(features.extract_ensemble_features(inputs.parse))
        if inputs.error_probabilities:
            blocks.append(features.extract_error_features(tree.heads, inputs.error_probabilities))
        return np.hstack(blocks)

    def predict(self, inputs: FragmenterInput) -> CutPrediction:
        """Return a tree and the cut probability of each of its arcs."""
        parse, error_probabilities, structure = inputs
        uncertainties = 1 - np.array(parse.ensemble.word_confidences)
        if structure:
            return CutPrediction(
                _label_arcs(parse, structure.heads),
                structure.cut_probabilities,
                uncertainties,
                error_probabilities,
            )
        assert self.classifier
        cut_probabilities = self.classifier.predict(self.compute_arc_features(inputs)) * np.sign(
            parse.sentence.heads
        )
        return CutPrediction(parse.sentence, cut_probabilities, uncertainties, error_probabilities)

    def compute_fluency_features(self, predictions: Sequence[CutPrediction]) -> Matrix:
        """Return the fluency classifier's features [sentence, feature]."""
        return np.array(
            [
                fluency.extract_fluency_features(prediction.cut_tree(self.threshold), *prediction[1:])
                for prediction in predictions
            ]
        )

    def save(self, directory: Path) -> None:
        """Write everything to `directory` except the network, which training has already saved."""
        metadata = {
            "method": self.method,
            "features": self.features,
            "threshold": self.threshold,
            "learnt": sorted(self.training_keys),
        }
        (directory / _METADATA_FILE).write_text(json.dumps(metadata), "utf-8")
        self.ngrams.save(directory / _NGRAMS_FILE)
        if self.classifier:
            self.classifier.save(directory / _CLASSIFIER_FILE)
        if self.fluency_classifier:
            self.fluency_classifier.save(directory)

    @classmethod
    def load(cls, directory: Path) -> "Fragmenter":
        """Load the fragmenter that is stored in `directory`."""
        metadata = json.loads((directory / _METADATA_FILE).read_text("utf-8"))
        method = FragmenterMethod(metadata["method"])
        return cls(
            method,
            ArcFeatureSet(metadata["features"]),
            set(metadata["learnt"]),
            NgramCounts.load(directory / _NGRAMS_FILE),
            NETWORK_CLASSES[method].load(directory / NETWORK_DIRECTORY)
            if (directory / NETWORK_DIRECTORY).exists()
            else None,
            BoostedTrees.load(directory / _CLASSIFIER_FILE)
            if (directory / _CLASSIFIER_FILE).exists()
            else None,
            FluencyClassifier.load(directory),
            metadata["threshold"],
        )


def _label_arcs(parse: Parse, heads: list[int]) -> Sentence:
    """Return the sentence with `heads`, giving each arc the ensemble's most probable relation for it."""
    arcs = parse.ensemble.arcs
    relations = {arc[:2]: arc.deprel for arc in sorted(arcs, key=arcs.__getitem__)}
    deprels = [relations.get(arc, UNSPECIFIED if arc[1] else ROOT_RELATION) for arc in enumerate(heads, 1)]
    return parse.sentence.with_tree(heads, deprels)

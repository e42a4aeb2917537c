"""Train a fragmenter on real corrections, and on synthetic errors injected into treebank sentences."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treebank.enums import ArcFeatureSet, FragmenterMethod
from treebank.formats.parallel import SentencePair
from treebank.models.device import get_device
from treebank.models.presets import TrainingConfig
from treebank.models.training.loop import run_training_loop
from treebank.models.training.schedule import TrainingBatch, build_fragmenter_schedule
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence, compute_text_key
from treebank.ungrammatical.alignment import align, error_sites
from treebank.ungrammatical.diagnosis import CutPrediction
from treebank.ungrammatical.error_injection import ErrorInjector
from treebank.ungrammatical.features import NgramCounts
from treebank.ungrammatical.fluency import FluencyClassifier
from treebank.ungrammatical.fragment_scores import fragment_scores
from treebank.ungrammatical.fragmenter import NETWORK_CLASSES, NETWORK_DIRECTORY, Fragmenter, FragmenterInput
from treebank.ungrammatical.fragments import Fragments, pseudo_gold, reference
from treebank.ungrammatical.gradient_boosting import BoostedTrees
from treebank.ungrammatical.networks import CUT_DEPREL, FragmenterExample
from treebank.utils.progress import ProgressCallback

_PAIRS_PER_SECOND = 20  # useful sentence pairs, real or synthetic, per second of the budget
_MAX_CORRUPTIONS_PER_SENTENCE = 10
_HELD_OUT_FRACTION = 0.25
_MAX_HELD_OUT_PAIRS = 1200
_MAX_PAIRS_WITHOUT_NETWORK = 5000
_THRESHOLDS = np.arange(0.15, 0.85, 0.05).round(2).tolist()


@dataclass
class FragmenterTrainer:
    """The settings and data for training one fragmenter."""

    method: FragmenterMethod
    features: ArcFeatureSet
    config: TrainingConfig
    treebank: Sequence[Sentence]
    real_pairs: Sequence[SentencePair]
    parse: Callable[[Sequence[Sentence]], list[Parse]]

    def fit(self, parser_directory: Path, directory: Path, on_progress: ProgressCallback) -> dict[str, Any]:
        """Train the fragmenter, save it in `directory`, and return data counts and held-out scores.

        The network starts from the parser in `parser_directory`. The other components are fitted on
        pairs that are held out from the network's training.
        """
        has_network = self.method != FragmenterMethod.CLASSIFICATION or self.features == ArcFeatureSet.ALL
        real_pairs = _sample_pairs(
            self.real_pairs,
            int(_PAIRS_PER_SECOND * self.config.budget_seconds)
            if has_network
            else _MAX_PAIRS_WITHOUT_NETWORK,
        )
        pairs = real_pairs or list(
            map(ErrorInjector(self.treebank, [], self.config.seed).inject_errors, self.treebank)
        )
        held_out_count = min(int(len(pairs) * _HELD_OUT_FRACTION), _MAX_HELD_OUT_PAIRS)
        held_out = real_pairs if real_pairs and not has_network else _sample_pairs(pairs, held_out_count)
        excluded_keys = {compute_text_key(sentence.text) for pair in held_out for sentence in pair}
        clean_trees = [
            tree for tree in self.treebank if compute_text_key(tree.text) not in excluded_keys
        ] or self.treebank
        fragmenter = Fragmenter(
            self.method,
            self.features,
            set(map(_compute_source_key, real_pairs)),
            NgramCounts.from_treebank(clean_trees),
        )
        synthetic_count = 0
        if has_network:
            training_pairs = [pair for pair in real_pairs if _compute_source_key(pair) not in excluded_keys]
            synthetic_count = self._fit_network(
                parser_directory, directory / NETWORK_DIRECTORY, training_pairs, clean_trees, on_progress
            )
            fragmenter.network = NETWORK_CLASSES[self.method].load(directory / NETWORK_DIRECTORY)
        scores = _fit_on_held_out(fragmenter, held_out, self.parse([pair.source for pair in held_out]))
        fragmenter.save(directory)
        return {
            "real": len(real_pairs),
            "made_up": synthetic_count,
            "threshold": fragmenter.threshold,
            "held_out": scores,
        }

    def _fit_network(
        self,
        parser_directory: Path,
        directory: Path,
        real_pairs: Sequence[SentencePair],
        clean_trees: Sequence[Sentence],
        on_progress: ProgressCallback,
    ) -> int:
        """Train and save the network, and return the number of synthetic sentences it was trained on."""
        seed = self.config.seed
        count = min(
            int(_PAIRS_PER_SECOND * self.config.budget_seconds),
            _MAX_CORRUPTIONS_PER_SENTENCE * len(clean_trees),
        )
        sampled = random.Random(seed).sample(
            clean_trees, count, counts=[_MAX_CORRUPTIONS_PER_SENTENCE] * len(clean_trees)
        )
        synthetic_pairs = list(map(ErrorInjector(clean_trees, real_pairs, seed + 1).inject_errors, sampled))
        gold: Sequence[Fragments | None] = [None] * (len(real_pairs) + len(synthetic_pairs))
        if self.method != FragmenterMethod.CLASSIFICATION:
            gold = _derive_reference_fragments(real_pairs, self.parse([pair.source for pair in real_pairs]))
            gold += [pseudo_gold(*pair) for pair in synthetic_pairs]
        examples = [
            FragmenterExample(source.forms, error_sites(source.forms, corrected.forms), fragments)
            for (source, corrected), fragments in zip([*real_pairs, *synthetic_pairs], gold, strict=True)
        ]
        torch.manual_seed(seed)
        relations = sorted({deprel for fragments in gold if fragments for deprel in fragments.tree.deprels})
        network = NETWORK_CLASSES[self.method].from_parser(
            parser_directory, {"deprel": [CUT_DEPREL, *relations]}
        )
        network.to(get_device()).train()
        forms = [example.forms for example in examples]
        training_schedule = build_fragmenter_schedule(
            network.encoder, forms[: len(real_pairs)], forms[len(real_pairs) :], self.config
        )

        def compute_loss(batch: TrainingBatch) -> torch.Tensor:
            offset = len(real_pairs) if batch.is_synthetic else 0
            return network.compute_loss([examples[offset + index] for index in batch.indices])

        run_training_loop(network, training_schedule, compute_loss, seed, on_progress)
        network.save(directory)
        return sum(len(batch.indices) for batch in training_schedule.batches if batch.is_synthetic)


def copy_parser(ensemble_directory: Path, output_directory: Path) -> None:
    """Copy the SuPar parser, from which fragmenter networks are initialized, to `output_directory`."""
    shutil.copytree(ensemble_directory / "supar", output_directory, dirs_exist_ok=True)


def _fit_on_held_out(
    fragmenter: Fragmenter, pairs: Sequence[SentencePair], parses: Sequence[Parse]
) -> dict[str, Any]:
    """Fit the cut classifier, the threshold and the fluency classifier, and return the scores."""
    gold, inputs = _derive_reference_fragments(pairs, parses), fragmenter.collect_inputs(parses)
    if fragmenter.method == FragmenterMethod.CLASSIFICATION:
        fragmenter.classifier = _fit_classifier(fragmenter, inputs, gold)
    predictions = list(map(fragmenter.predict, inputs))
    fragmenter.threshold, scores = _select_threshold(predictions, gold)
    errors = [align(pair.source.forms, pair.corrected.forms).errors.total() for pair in pairs]
    fragmenter.fluency_classifier = FluencyClassifier.fit(
        fragmenter.compute_fluency_features(predictions), np.array(errors, dtype=float)
    )
    return {"sentences": len(pairs), **scores}


def _fit_classifier(
    fragmenter: Fragmenter, inputs: Sequence[FragmenterInput], gold: Sequence[Fragments]
) -> BoostedTrees:
    is_cut = np.array([word in cut for tree, cut in gold for word in range(1, len(tree.words) + 1)])
    return BoostedTrees.fit(np.vstack(list(map(fragmenter.compute_arc_features, inputs))), is_cut)


def _select_threshold(
    predictions: Sequence[CutPrediction], gold: Sequence[Fragments]
) -> tuple[float, dict[str, Any]]:
    """Return the threshold that maximizes cut-arc F1 plus set-to-set F1, with its scores."""
    scores = {
        threshold: fragment_scores([prediction.cut_tree(threshold) for prediction in predictions], gold)
        for threshold in _THRESHOLDS
    }
    return max(scores.items(), key=lambda item: (item[1]["cut"]["f1"] or 0) + item[1]["set_to_set"]["f1"])


def _derive_reference_fragments(pairs: Sequence[SentencePair], parses: Sequence[Parse]) -> list[Fragments]:
    return [reference(parse.sentence, pair.corrected) for pair, parse in zip(pairs, parses, strict=True)]


def _compute_source_key(pair: SentencePair) -> int:
    return compute_text_key(pair.source.text)


def _sample_pairs(pairs: Sequence[SentencePair], size: int) -> list[SentencePair]:
    """Return the first `size` pairs by text key.

    That order is effectively random, and keeps the corrections of one sentence together.
    """
    return sorted(pairs, key=_compute_source_key)[:size]

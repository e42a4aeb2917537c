"""Configure and train the components of an HPSG ensemble: the ranker and the SuPar parser."""

import base64
import json
from dataclasses import replace
from pathlib import Path

from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.ranker import Ranker
from treebank.models.presets import GRAMMAR_COMPONENT, NO_ENCODER, TrainingConfig
from treebank.models.training.orchestrator import ITEMS_FILE
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback


def make_grammar_configs(text_configs: dict[str, TrainingConfig]) -> dict[str, TrainingConfig]:
    """Return the training configs of an HPSG ensemble, given those of a text ensemble.

    The ranker replaces the Stanza parser. The grammar supplies words and tags, so there is no text pipeline.
    """
    entry_point = f"{__name__}:{train_ranker.__name__}"
    return {
        "supar": replace(text_configs["supar"], reads_raw_text=False),
        GRAMMAR_COMPONENT: TrainingConfig(
            NO_ENCODER, budget_seconds=30, max_epochs=0, seed=0, entry_point=entry_point
        ),
    }


def train_ranker(
    workspace: Path, treebank: list[Sentence], output_directory: Path, on_progress: ProgressCallback
) -> None:
    """Fit the ranker to the items in `workspace` and the gold derivations in `treebank`, and save it."""
    items = map(base64.b64decode, json.loads((workspace / ITEMS_FILE).read_text("utf-8")))
    gold_derivations = filter(None, map(read_derivation, treebank))
    Ranker.fit(list(zip(items, gold_derivations, strict=True)), report=on_progress).save(output_directory)

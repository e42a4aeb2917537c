"""Cut sentences into fragments, and evaluate fragments and fluency against corrections."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from more_itertools import chunked

from treebank.enums import FragmenterMethod, InputFormat
from treebank.formats.files import Source
from treebank.formats.parallel import SentencePair
from treebank.operations.pipeline.parse_files import parse_files
from treebank.operations.ungrammatical.tools import (
    DIAGNOSIS_BATCH_SENTENCES,
    diagnose,
    exclude_training_sentences,
    parse_words,
    require_fragmenter,
)
from treebank.project import Project
from treebank.trees.sentence import Sentence, compute_text_key
from treebank.ungrammatical.alignment import align
from treebank.ungrammatical.diagnosis import Diagnosis
from treebank.ungrammatical.fluency import cross_validate_fluency
from treebank.ungrammatical.fragment_scores import fragment_scores
from treebank.ungrammatical.fragments import Fragments, pseudo_gold, reference
from treebank.ungrammatical.gradient_boosting import FOLD_COUNT
from treebank.utils.progress import ProgressCallback, ignore_progress

GoldMethod = Literal["reference", "pgold"]


def predict_fragments(
    project: Project,
    sources: Sequence[Source],
    format: InputFormat | None = None,
    method: FragmenterMethod | None = None,
    report: ProgressCallback = ignore_progress,
) -> Iterator[tuple[Sentence, Diagnosis | None]]:
    """Yield each sentence of `sources` with its diagnosis, or with None if it cannot be parsed."""
    fragmenter = require_fragmenter(project, method)
    for chunk in chunked(parse_files(project, sources, format, None, report), DIAGNOSIS_BATCH_SENTENCES):
        diagnoses = iter(fragmenter.diagnose([parse for _, parse in chunk if parse]))
        yield from ((sentence, next(diagnoses) if parse else None) for sentence, parse in chunk)


def derive_gold_fragments(
    project: Project | None,
    pairs: Sequence[SentencePair],
    gold: GoldMethod,
    report: ProgressCallback = ignore_progress,
) -> list[Fragments]:
    """Return the gold fragments of `pairs`, from their own trees if `project` is None."""
    trees = [pair.source if gold == "reference" else pair.corrected for pair in pairs]
    if project:
        trees = [parse.sentence for parse in parse_words(project, trees, report)]
    return [
        reference(tree, pair.corrected) if gold == "reference" else pseudo_gold(pair.source, tree)
        for pair, tree in zip(pairs, trees, strict=True)
    ]


def evaluate_fragments(
    project: Project,
    pairs: Sequence[SentencePair],
    method: FragmenterMethod | None = None,
    gold: GoldMethod = "reference",
    report: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Score a fragmenter and three baselines (no cuts, all arcs cut, Reference) against `gold`.

    Sentences that the fragmenter was trained on are excluded.
    """
    fragmenter = require_fragmenter(project, method)
    pairs = exclude_training_sentences(fragmenter, pairs, [pair.source.text for pair in pairs], 1)
    results = diagnose(project, fragmenter, [pair.source for pair in pairs], report)
    trees = [parse.sentence for parse, _ in results]
    references = [reference(tree, pair.corrected) for tree, pair in zip(trees, pairs, strict=True)]
    expected = references if gold == "reference" else derive_gold_fragments(project, pairs, gold, report)
    fragments_by_method = {
        fragmenter.method: [diagnosis.fragments for _, diagnosis in results],
        "no cuts": [Fragments(tree, frozenset()) for tree in trees],
        "all cut": [Fragments(tree, frozenset(np.flatnonzero([0, *tree.heads]).tolist())) for tree in trees],
        "reference": references,
    }
    scores = {name: fragment_scores(predicted, expected) for name, predicted in fragments_by_method.items()}
    return {"sentences": len(pairs), "gold": gold, "methods": scores}


def evaluate_fluency(
    project: Project,
    pairs: Sequence[SentencePair],
    rates: Sequence[float] | None = None,
    method: FragmenterMethod | None = None,
    report: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Cross-validate fluency prediction against `rates` if given, and otherwise against error counts.

    `rates` has one edit rate per pair.
    """
    fragmenter = require_fragmenter(project, method)
    targets = rates or [align(pair.source.forms, pair.corrected.forms).errors.total() for pair in pairs]
    rows = [(pair.source, value) for pair, value in zip(pairs, targets, strict=True)]
    sources, values = zip(
        *exclude_training_sentences(fragmenter, rows, [source.text for source, _ in rows], FOLD_COUNT),
        strict=True,
    )
    results = diagnose(project, fragmenter, sources, report)
    features = fragmenter.compute_fluency_features([diagnosis.guess for _, diagnosis in results])
    keys = [compute_text_key(sentence.text) for sentence in sources]
    return {
        "method": fragmenter.method,
        **cross_validate_fluency(features, np.array(values, float), keys, bool(rates)),
    }

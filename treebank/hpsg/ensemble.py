"""The ensemble of an HPSG project: the ranker of a grammar's readings, and the SuPar parser."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from treebank.errors import TreebankError
from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.items import load_item
from treebank.hpsg.ranker import RankedReadings, Ranker
from treebank.models.parsers.supar import SuparParser
from treebank.models.presets import GRAMMAR_COMPONENT
from treebank.trees.analysis import Analysis, Arc, Parse, combine_analyses
from treebank.trees.sentence import Sentence

_MIN_ARC_PROBABILITY = 0.003  # less probable arcs are dropped, unless they are in the best reading
_MAX_MARGIN = 50.0  # a log ratio; also the margin of an item with one reading


class GrammarEnsemble:
    """Compare each item's top-ranked reading with the SuPar parser's tree."""

    def __init__(self, directory: Path) -> None:
        self._ranker, self._parser = (
            Ranker.load(directory / GRAMMAR_COMPONENT),
            SuparParser.load(directory / "supar"),
        )

    @property
    def segmenter(self) -> NoReturn:
        """Not available, because the grammar tokenizes the text. Raises `TreebankError`."""
        raise TreebankError(
            "This model ranks a grammar's readings and has no tokenizer for raw text. "
            "Use `treebank hpsg parse`."
        )

    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Parse]:
        """Parse `sentences`. The best tree is always the top reading's, and SuPar sees only the words."""
        analyses = self._parser.parse([sentence.copy_unannotated() for sentence in sentences], baselines)
        return [
            self._combine_with_readings(sentence, analysis)
            for sentence, analysis in zip(sentences, analyses, strict=True)
        ]

    def run_smoke_test(self) -> None:
        """Parse a one-word sentence with the SuPar parser."""
        self._parser.parse([Sentence.of_forms(["a"])])

    def _combine_with_readings(self, sentence: Sentence, parser_analysis: Analysis) -> Parse:
        converter = DependencyConverter(load_item(sentence))
        ranked = self._ranker.rank_readings(converter.item)
        tree = converter.build_sentence(ranked.readings[0], sentence.comments)
        grammar_analysis = _build_analysis(converter, ranked, tree)
        best = Analysis(
            grammar_analysis.heads,
            grammar_analysis.deprels,
            combine_analyses([grammar_analysis, parser_analysis]).arcs,
        )
        return Parse(
            tree, {GRAMMAR_COMPONENT: grammar_analysis, "supar": parser_analysis}, best, ranked.dumps()
        )


def open_grammar_ensemble(directory: Path) -> GrammarEnsemble:
    """Load the HPSG ensemble that is stored in `directory`."""
    return GrammarEnsemble(directory)


def _build_analysis(converter: DependencyConverter, ranked: RankedReadings, best: Sentence) -> Analysis:
    """Return an analysis in which an arc's probability is the sum over the readings that contain it."""
    arcs: defaultdict[Arc, float] = defaultdict(float)
    for reading, probability in zip(*ranked, strict=True):
        for arc in converter.list_tree_arcs(reading):
            arcs[arc] += probability
    best_arcs = set(converter.list_tree_arcs(ranked.readings[0]))
    first, *others = ranked.probabilities
    return Analysis(
        best.heads,
        best.deprels,
        {
            arc: min(probability, 1.0)
            for arc, probability in arcs.items()
            if probability >= _MIN_ARC_PROBABILITY or arc in best_arcs
        },
        entropy=-sum(
            probability * math.log(probability) for probability in ranked.probabilities if probability
        ),
        margin=min(math.log(first / others[0]), _MAX_MARGIN) if others and others[0] else _MAX_MARGIN,
    )

"""Measure the robustness of the project's parsers, or of the trees in two files."""

from collections.abc import Mapping, Sequence
from typing import Any

from treebank.formats.parallel import SentencePair
from treebank.operations.ungrammatical.tools import parse_words, require_text_model
from treebank.project import Project
from treebank.selection.metrics import compute_attachment_scores
from treebank.trees.analysis import Analysis
from treebank.ungrammatical.alignment import align
from treebank.ungrammatical.robustness import count_arcs, tabulate_robustness
from treebank.utils.progress import ProgressCallback, ignore_progress


def of_trees(pairs: Sequence[SentencePair]) -> dict[str, Any]:
    """Return the robustness scores of the trees that `pairs` already have."""
    return _tabulate_parsers(pairs, {"files": [(pair.source.heads, pair.corrected.heads) for pair in pairs]})


def of_parsers(
    project: Project, pairs: Sequence[SentencePair], report: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Return the robustness scores of each of the project's parsers and of the ensemble.

    If `pairs` have trees, the scores include `gold_uas`, with the source trees as gold.
    """
    parser_names = [*require_text_model(project).scores["parsers"], "ensemble"]
    edited_pairs = [pair for pair in pairs if pair.source.forms != pair.corrected.forms]
    parses = parse_words(project, [sentence for pair in edited_pairs for sentence in pair], report)
    analyses = {
        tuple(parse.sentence.forms): {**parse.analyses, "ensemble": parse.ensemble} for parse in parses
    }

    def get_heads(name: str, pair: SentencePair) -> tuple[list[int], list[int]]:
        if pair.source.forms == pair.corrected.forms:  # identical sentences get identical trees
            flat_heads = [0] * len(pair.source.words)
            return flat_heads, flat_heads
        return analyses[tuple(pair.source.forms)][name].heads, analyses[tuple(pair.corrected.forms)][
            name
        ].heads

    tables = _tabulate_parsers(
        pairs, {name: [get_heads(name, pair) for pair in pairs] for name in parser_names}
    )
    if pairs[0].has_trees:
        gold_trees = [pair.source for pair in edited_pairs]
        for name in parser_names:
            predictions: list[Analysis] = [analyses[tuple(tree.forms)][name] for tree in gold_trees]
            tables["parsers"][name]["gold_uas"] = compute_attachment_scores(gold_trees, predictions)["uas"]
    return tables


def _tabulate_parsers(
    pairs: Sequence[SentencePair], heads_by_parser: Mapping[str, Sequence[tuple[list[int], list[int]]]]
) -> dict[str, Any]:
    alignments = [align(pair.source.forms, pair.corrected.forms) for pair in pairs]
    return {
        "sentences": len(pairs),
        "edited": sum(bool(alignment.errors) for alignment in alignments),
        "parsers": {
            name: tabulate_robustness(
                (alignment, count_arcs(*head_pair, alignment))
                for alignment, head_pair in zip(alignments, head_pairs, strict=True)
            )
            for name, head_pairs in heads_by_parser.items()
        },
    }

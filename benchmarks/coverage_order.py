"""Measure how much of a test split the first annotated words cover, in each order of the queue.

    python benchmarks/coverage_order.py TREEBANK_DIRECTORY...

Nothing is trained. The corpus is the train split, or else dev, with gold tokens. A simulated annotator
returns the gold trees. A simulated parser gives 40% of the words the tag and relation of a random word, and a
nearby head. A test token is covered if an annotated word has its form, and an arc if one has its
construction.
"""

import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click
from tabulate import tabulate
from ud_files import read_split

from treebank.annotation.coverage import (
    SentenceProfile,
    build_profile,
    iter_best_candidates,
    list_constructions,
)
from treebank.operations.annotation.coverage_order import count_sampled_rows
from treebank.trees.sentence import Sentence, compute_text_key

_WORD_BUDGETS = (1000, 4000)
_RANDOM_RUNS = 5
_PARSER_ERROR_RATE = 0.4


def simulate_parses(trees: Sequence[Sentence]) -> list[Sentence]:
    rng, words = random.Random(0), [word for tree in trees for word in tree.words]
    parses = [replace(tree, words=list(map(replace, tree.words))) for tree in trees]
    for parse in parses:
        for word_id, word in enumerate(parse.words, 1):
            if rng.random() < _PARSER_ERROR_RATE:
                other = rng.choice(words)
                word.upos, word.deprel = other.upos, other.deprel
                word.head = min(max(word_id + rng.choice((-2, -1, 1, 2)), 0), len(parse.words))
    return parses


def sample_corpus(corpus: Sequence[Sentence]) -> list[Sentence]:
    """Return the sample that the queue starts with."""
    by_key = {compute_text_key(tree.text): tree for tree in corpus}
    trees = [by_key[key] for key in sorted(by_key, reverse=True)]
    return trees[: count_sampled_rows(len(tree.text) for tree in trees)]


def iter_by_coverage(gold: Sequence[Sentence], parses: Sequence[Sentence]) -> Iterator[Sentence]:
    remaining, sample = list(gold), list(map(build_profile, parses))
    annotated: list[SentenceProfile] = []
    while (index := next(iter_best_candidates(sample, annotated), None)) is not None:
        del sample[index]
        annotated.append(build_profile(remaining[index], is_annotated=True))
        yield remaining.pop(index)


def measure_order(trees: Iterable[Sentence], test: Sequence[Sentence]) -> list[float]:
    """Return the percentages of tokens and of arcs covered, and the sentence count, at each budget."""
    test_forms = [form.casefold() for tree in test for form in tree.forms]
    test_constructions = [construction for tree in test for construction in list_constructions(tree)]
    forms: list[str] = []
    constructions: list[str] = []
    metrics, sentence_count, iterator = [], 0, iter(trees)
    for budget in _WORD_BUDGETS:
        while len(forms) < budget:
            tree = next(iterator)
            forms += map(str.casefold, tree.forms)
            constructions += list_constructions(tree)
            sentence_count += 1
        for items, test_items in ((forms, test_forms), (constructions, test_constructions)):
            metrics.append(100 * statistics.fmean(map(set(items[:budget]).__contains__, test_items)))
        metrics.append(sentence_count)
    return metrics


@click.command(help=__doc__)
@click.argument("directories", type=Path, nargs=-1, required=True)
def main(directories: tuple[Path, ...]) -> None:
    rows = []
    for directory in directories:
        corpus, test = read_split(directory, "train", "dev"), read_split(directory, "test")
        sample = sample_corpus(corpus)
        random_runs = [
            measure_order(random.Random(seed).sample(corpus, len(corpus)), test)
            for seed in range(_RANDOM_RUNS)
        ]
        unparsed = [tree.copy_unannotated() for tree in sample]
        results = {
            "document": measure_order(corpus, test),
            "random": list(map(statistics.fmean, zip(*random_runs, strict=True))),
            "coverage, no model": measure_order(iter_by_coverage(sample, unparsed), test),
            "coverage, simulated parser": measure_order(
                iter_by_coverage(sample, simulate_parses(sample)), test
            ),
        }
        rows += [(directory.name, order, *metrics) for order, metrics in results.items()]
    headers = [
        f"{name} at {budget:,}" for budget in _WORD_BUDGETS for name in ("tokens", "arcs", "sentences")
    ]
    click.echo(tabulate(rows, ("", "order", *headers), tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()

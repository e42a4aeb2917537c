"""The disk-backed grouping that finds inconsistencies."""

import random
import tracemalloc
from collections import Counter, defaultdict
from itertools import combinations

import numpy as np

from treebank.search import variation
from treebank.search.variation import NO_ARC, find_ambiguous_keys, find_variations
from treebank.trees.sentence import Sentence, Word


def test_find_variations_matches_exhaustive_comparison_of_arcs(monkeypatch):
    monkeypatch.setattr(variation, "_BATCH_SENTENCES", 70)
    rng, sentences, expected = random.Random(1), [], defaultdict(Counter)
    for length in rng.choices(range(1, 8), k=200):
        heads = [rng.randrange(word_id) for word_id in range(1, length + 1)]
        heads = heads if rng.random() < 0.5 else [head and length + 1 - head for head in reversed(heads)]
        words = [Word(rng.choice("aAb"), head=head, deprel=rng.choice("xy")) for head in heads]
        sentences.append(Sentence(words))
        forms = ["", *(word.form.lower() for word in words), ""]
        for (first, left), (last, right) in combinations(enumerate(words, 1), 2):
            labels = {right.head == first: f"{right.deprel} of the first"}
            labels[left.head == last] = f"{left.deprel} of the last"
            if last - first < 5:
                expected[tuple(forms[first - 1 : last + 2])][labels.get(True, NO_ARC)] += 1
    assert {
        (item.before, *item.words, item.after): {
            name: variant.count for name, variant in item.variants.items()
        }
        for item in find_variations(lambda: enumerate(sentences))
    } == {forms: counts for forms, counts in expected.items() if len(counts) > 1}


def test_find_ambiguous_keys_compares_across_batches():
    rng = random.Random(1)
    pairs = [(rng.randrange(-150, 150) * (2**55 + 1), rng.randrange(2)) for _ in range(500)]
    expected = {key for key, value in pairs if (key, 1 - value) in pairs}
    assert find_ambiguous_keys(np.array_split(np.array(pairs), 8)).tolist() == sorted(expected) != []
    assert find_ambiguous_keys([]).tolist() == []


def test_find_ambiguous_keys_does_not_hold_all_pairs_in_memory():
    pair_count = 200_000
    indices = (np.arange(start, start + 10_000) for start in range(0, pair_count, 10_000))
    batches = (np.stack([index % (pair_count - 1), index], axis=1) for index in indices)
    find_ambiguous_keys([np.array([(0, 0)])])  # loads NumPy's lazy modules
    tracemalloc.start()
    try:
        assert find_ambiguous_keys(batches).tolist() == [0]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 * pair_count / 2

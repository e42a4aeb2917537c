"""Profiles from a toy grammar with the ERG's rule names. Only prepositions are ambiguous."""

import random
from functools import cache
from itertools import accumulate, count

from delphin import tsdb

from treebank.hpsg.profiles import build_standard_schema, write_relation

NOUNS, VERBS = ("cats", "boats", "nets", "rope", "fish", "crews"), ("see", "take", "mend")
RULES = {
    ("n", "v"): ("sb-hd_mc_c", "s"),
    ("t", "n"): ("hd-cmp_u_c", "v"),
    ("p", "n"): ("hd-cmp_u_c", "pp"),
    ("v", "pp"): ("hd-aj_int-unsl_c", "v"),
    ("n", "pp"): ("hdn-aj_redrel_c", "n"),
}
EDGE = "e-id parse-id e-label e-type e-start e-end e-daughters e-alternates"


def generate_sentences(sentence_count, seed):
    """Return `sentence_count` distinct random sentences of the toy grammar."""
    rng, texts = random.Random(seed), {}
    while len(texts) < sentence_count:
        words = [rng.choice(NOUNS), rng.choice(VERBS), rng.choice(NOUNS)]
        for _ in range(rng.randint(1, 2)):
            words += [rng.choice(("of", "with")), rng.choice(NOUNS)]
        texts[" ".join(words)] = None
    return list(texts)


class Chart:
    def __init__(self, text, rules=RULES):
        self.words, self.rules = text.split(), rules
        self.offsets = list(accumulate((len(word) + 1 for word in self.words), initial=0))
        self.list_expansions = cache(self._list_expansions)
        self.top = ("s", 0, len(self.words))

    def get_entry(self, index):
        word = self.words[index]
        kind = "n" if word in NOUNS else "t" if word in VERBS else "p"
        token = f'token [ +FORM "{word}" +FROM "{self.offsets[index]}" +TO "{self.offsets[index + 1] - 1}" ]'
        return kind, {"n": f"{word}_n1", "t": f"{word}_v1", "p": f"{word}_p"}[kind], token

    def _list_expansions(self, category, start, end):
        if end == start + 1:
            return [(self.get_entry(start)[1], ())] * (self.get_entry(start)[0] == category)
        return [
            (rule, parts)
            for (left, gold_word), (rule, mother) in self.rules.items()
            for cut in range(start + 1, end)
            if mother == category
            and all(self.list_expansions(*part) for part in [(left, start, cut), (gold_word, cut, end)])
            for parts in [((left, start, cut), (gold_word, cut, end))]
        ]

    def iter_derivations(self, cell):
        """Yield each derivation of `cell` with its number of attachment errors.

        In the correct reading, `of` attaches to the preceding noun and `with` to the verb.
        """
        _, start, end = cell
        for label, parts in self.list_expansions(*cell):
            if not parts:
                token = self.get_entry(start)[2].replace('"', r"\"")
                yield f'(0 {label} 0 {start} {end} ("{self.words[start]}" 1 "{token}"))', 0
                continue
            is_low = label.startswith("hdn") and parts[0][2] - parts[0][1] == 1
            is_correct = is_low if self.words[parts[1][1]] == "of" else label.startswith("hd-aj")
            for left, left_errors in self.iter_derivations(parts[0]):
                for gold_word, right_errors in self.iter_derivations(parts[1]):
                    is_error = parts[1][0] == "pp" and not is_correct
                    yield (
                        f"(0 {label} 0 {start} {end} {left} {gold_word})",
                        left_errors + right_errors + is_error,
                    )

    def build_edges(self):
        rows, numbers = [], count(1)

        def add_edge(label, kind, start, end, daughters=()):
            daughter_ids = f"({' '.join(map(str, daughters))})" if daughters else ""
            rows.append(
                dict(
                    zip(
                        EDGE.split(),
                        (next(numbers), None, label, kind, start, end, daughter_ids, ""),
                        strict=True,
                    )
                )
            )
            return rows[-1]

        @cache
        def add_packed_edge(cell):
            _, start, end = cell
            first, *others = (
                add_edge(label, 3, start, end, list(map(add_packed_edge, parts)))
                if parts
                else add_edge(
                    label, 1, start, end, [add_edge(self.get_entry(start)[2], 0, start, end)["e-id"]]
                )
                for label, parts in self.list_expansions(*cell)
            )
            first["e-alternates"] = (
                f"({' '.join(str(alternative['e-id']) for alternative in others)})" if others else ""
            )
            return first["e-id"]

        if self.list_expansions(*self.top):
            add_edge("root_strict", 4, 0, len(self.words), [add_packed_edge(self.top)])
        return rows


def write_profile(directory, texts, storage_mode="results", is_treebanked=True, rejected=(), rules=RULES):
    """Write a profile for `texts` and return `directory`.

    `storage_mode` is "results" (all derivations), "forest" (edges) or "gold" (the preferred one).
    """
    schema = build_standard_schema() | {"edge": [tsdb.Field(name, ":string") for name in EDGE.split()]}
    tsdb.initialize_database(directory, schema, files=True)
    rows = {name: [] for name in schema}
    for number, text in enumerate(texts, 1):
        chart, keys = Chart(text, rules), {"parse-id": number + 100, "t-version": 1}
        rows["item"].append({"i-id": number, "i-input": text})
        rows["parse"].append(keys | {"i-id": number})
        readings = sorted(chart.iter_derivations(chart.top), key=lambda reading: reading[1])
        has_gold = bool(is_treebanked and readings and text not in rejected)
        for result_id, (reading, _) in enumerate(
            readings if storage_mode == "results" else readings[:has_gold]
        ):
            rows["result"].append(keys | {"result-id": result_id, "derivation": f"(root_strict {reading})"})
        rows["edge"] += [row | keys for row in chart.build_edges()] * (storage_mode == "forest")
        rows["tree"] += [keys | {"t-active": int(has_gold)}] * is_treebanked
        rows["preference"] += [keys | {"result-id": 0}] * has_gold
    for name, relation_rows in rows.items():
        write_relation(directory, schema, name, relation_rows)
    return directory

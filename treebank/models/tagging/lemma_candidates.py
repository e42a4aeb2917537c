"""Propose lemmas for a word that is not in the lexicon, with the features by which they are ranked.

Lemmas here are lowercase and have no compound separators. A training word is treated as unknown: the
evidence that comes from its own form and UPOS is left out.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from os.path import commonprefix
from typing import NamedTuple

from treebank.models.tagging.edit_scripts import EditScript

PieceSplitter = Callable[[Sequence[str]], list[list[int]]]  # from words to their subword piece IDs

_MAX_SCRIPT_CANDIDATES = 16
_APPROXIMATE_SCRIPT_CANDIDATES = 2
_MAX_NEIGHBORS = 3  # on each side of the form, among the sorted lemmas
_MAX_TRUNCATED_CHARACTERS = 10
_MAX_FREQUENT_VALUES = 2
_MIN_FREQUENT_FRACTION = 0.1
_MIN_FREQUENT_COUNT = 3
_MIN_STEM_CHARACTERS = 3
_MAX_ENDING_CHARACTERS = 4  # of a neighboring lemma, after the prefix that it shares with the form


class TaggedForm(NamedTuple):
    """A form with the tags on which its lemma depends."""

    form: str
    upos: str
    xpos: str
    feats: str


class CandidateGenerator:
    """The edit scripts and the lemmas of the training words."""

    def __init__(self, examples: Iterable[tuple[TaggedForm, str]], split_pieces: PieceSplitter) -> None:
        self._split_pieces = split_pieces
        self._sources: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)  # form and UPOS, by lemma
        for word, lemma in examples:
            self._sources[lemma].add((word.form, word.upos))
        self._lemmas = sorted(self._sources)
        self._upos_counts = {
            lemma: Counter(upos for _, upos in sources) for lemma, sources in self._sources.items()
        }
        self._script_counts: defaultdict[tuple[str, str], Counter[EditScript]] = defaultdict(Counter)
        self._lemmas_by_form: defaultdict[str, list[str]] = defaultdict(list)
        suffix_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        lemma_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for lemma in self._lemmas:
            for form, upos in sorted(self._sources[lemma]):
                script = EditScript.from_pair(form, lemma)
                self._script_counts[upos, script.old_suffix][script] += 1
                self._lemmas_by_form[form].append(lemma)
                lemma_counts[upos][lemma] += 1
                if script.old_suffix:
                    suffix_counts[upos][script.new_suffix] += 1
        # By UPOS: the suffixes of lemmas, and the lemmas that dominate a closed class, such as a copula.
        self._frequent_suffixes = {upos: _list_frequent(counts) for upos, counts in suffix_counts.items()}
        self._frequent_lemmas = {upos: _list_frequent(counts) for upos, counts in lemma_counts.items()}

    def propose(self, word: TaggedForm, is_approximate: bool = False) -> dict[str, list[str]]:
        """Return the features of each candidate lemma of `word`, or if `is_approximate` of the likeliest."""
        form = word.form
        script_counts = self._apply_scripts(word)
        same_form = [
            lemma
            for lemma in self._lemmas_by_form.get(form, ())
            if any(
                upos != word.upos and (form, upos) in self._sources[lemma]
                for upos in self._upos_counts[lemma]
            )
        ]
        frequent = self._frequent_lemmas.get(word.upos, [])
        if is_approximate:
            lemmas = [form, *list(script_counts)[-_APPROXIMATE_SCRIPT_CANDIDATES:], *same_form, *frequent]
        else:
            variants = [*self._find_neighbors(word), *self._list_truncations(word)]
            lemmas = [form, *script_counts, *same_form, *frequent, *variants]
        lemmas = list(dict.fromkeys(lemmas))
        form_pieces, *lemma_pieces = self._split_pieces([form, *lemmas])
        min_piece_count = min(map(len, lemma_pieces))
        candidates = {}
        for lemma, pieces in zip(lemmas, lemma_pieces, strict=True):
            is_identity = lemma == form
            candidates[lemma] = [
                *_describe_edit(word, lemma),
                *self._describe_lemma(word, lemma),
                f"script count {script_counts.get(lemma, 0).bit_length()} {is_identity}",
                f"same form {lemma in same_form}",
                f"frequent {lemma in frequent} {word.upos}",
            ]
            if pieces:
                is_prefix = pieces == form_pieces[: len(pieces)]
                candidates[lemma] += [
                    f"piece excess {min(len(pieces) - min_piece_count, 3)} {is_identity}",
                    f"piece count {min(len(pieces), 4)} {min(len(form_pieces), 4)} {is_identity}",
                    f"piece prefix {is_prefix} {min(len(pieces), 3)} {is_identity}",
                    f"last piece {pieces[-1]} {word.upos}",
                    f"last piece rank {pieces[-1].bit_length()} {min(len(pieces), 3)} {is_identity}",
                ]
        return candidates

    def _apply_scripts(self, word: TaggedForm) -> dict[str, int]:
        """Return the results of the best scripts for `word`, best last, with the scripts' type counts."""
        form = word.form
        own_scripts = [
            EditScript.from_pair(form, lemma)
            for lemma in self._lemmas_by_form.get(form, ())
            if (form, word.upos) in self._sources[lemma]
        ]
        results = [
            (count * 2 ** (len(form) - start), count, lemma)  # a longer suffix is more specific
            for start in range(1, len(form) + 1)
            for script, total in self._script_counts.get((word.upos, form[start:]), {}).items()
            if (count := total - (script in own_scripts)) and (lemma := script.apply(form))
        ]
        best_results = sorted(results, reverse=True)[:_MAX_SCRIPT_CANDIDATES]
        return {lemma: count for _, count, lemma in reversed(best_results)}

    def _list_truncations(self, word: TaggedForm) -> list[str]:
        """Return each prefix of the form with each frequent lemma suffix, for endings that no script has."""
        min_length = max(len(word.form) - _MAX_TRUNCATED_CHARACTERS, 2)
        return [
            word.form[:length] + suffix
            for length in range(min_length, len(word.form))
            for suffix in self._frequent_suffixes.get(word.upos, ())
        ]

    def _find_neighbors(self, word: TaggedForm) -> list[str]:
        """Return lemmas with the UPOS of `word` that share a stem with its form, or with a final part."""
        neighbors = []
        for start in (0, *range(_MIN_STEM_CHARACTERS, len(word.form) - _MIN_STEM_CHARACTERS)):
            tail = word.form[start:]
            index = bisect_left(self._lemmas, tail)
            for lemma in self._lemmas[max(index - _MAX_NEIGHBORS, 0) : index + _MAX_NEIGHBORS]:
                stem_length = max(_MIN_STEM_CHARACTERS + bool(start), len(lemma) - _MAX_ENDING_CHARACTERS)
                if lemma[:stem_length] == tail[:stem_length] and word.upos in self._list_tags(lemma, word):
                    neighbors.append(word.form[:start] + lemma)
        return neighbors

    def _list_tags(self, lemma: str, word: TaggedForm) -> list[str]:
        """Return the distinct UPOS of the sources of `lemma` other than `word`."""
        if lemma not in self._sources:
            return []
        own_upos = word.upos if (word.form, word.upos) in self._sources[lemma] else None
        return [upos for upos, count in self._upos_counts[lemma].items() if count > 1 or upos != own_upos]

    def _describe_lemma(self, word: TaggedForm, lemma: str) -> list[str]:
        tags = self._list_tags(lemma, word)
        tail_length = next(
            (
                len(lemma) - start
                for start in range(2, len(lemma) - _MIN_STEM_CHARACTERS + 1)
                if lemma[start:] in self._sources and word.upos in self._list_tags(lemma[start:], word)
            ),
            0,
        )
        known = f"{bool(tags)} {word.upos in tags}"
        stem_length = len(commonprefix([word.form, lemma]))  # noqa: RUF071
        return [
            f"known {known} {lemma == word.form}",
            f"known upos {known} {word.upos}",
            f"known stem {known} {min(stem_length, 6)} {min(len(lemma) - stem_length, 4)}",
            f"known tail {min(tail_length, 7)}",
            f"length {min(len(lemma), 8)} {word.upos}",
            *(f"ending {lemma[-size:]} {word.upos}" for size in range(1, 6)),
        ]


def _list_frequent(counts: Counter[str]) -> list[str]:
    min_count = max(_MIN_FREQUENT_FRACTION * counts.total(), _MIN_FREQUENT_COUNT)
    return [value for value, count in counts.most_common(_MAX_FREQUENT_VALUES) if count >= min_count]


def _describe_edit(word: TaggedForm, lemma: str) -> list[str]:
    script = EditScript.from_pair(word.form, lemma)
    name = "/".join(script)
    old, new = script.old_suffix, script.new_suffix
    stem = word.form[: len(word.form) - len(old)]
    tags = f"{word.upos} {word.feats}"
    return [
        f"script {name}",
        f"script upos {name} {word.upos}",
        f"script xpos {name} {word.xpos}",
        f"script tags {name} {tags}",
        *(f"script stem {size} {name} {stem[-size:]}" for size in range(1, 4)),
        f"script stem tags {name} {stem[-1:]} {tags}",
        f"prefix {script.old_prefix}/{script.new_prefix} {word.form[: len(script.old_prefix) + 1]}",
        f"prefix tags {script.old_prefix}/{script.new_prefix} {tags}",
        f"alternation {stem[-1:]} {old[:1]}/{new[:1]}",
        *(f"old suffix start {old[:size]}/{new} {word.upos}" for size in range(1, 4)),
        f"new suffix {new} {word.upos}",
        f"lengths {len(old)} {len(new)}",
        f"length change {len(old) - len(new)} {tags}",
        *(f"old suffix {old} {item}" for item in word.feats.split("|")),
        *(f"old length {len(old)} {item}" for item in word.feats.split("|")),
    ]

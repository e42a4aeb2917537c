"""Mark the boundaries within compound lemmas, as in Finnish `jalka#pallo`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from treebank.models.tagging.lemma_candidates import PieceSplitter
from treebank.models.tagging.ranker import Candidates, FeatureRanker

_MIN_SEPARATOR_FRACTION = 0.01  # of the distinct pairs of form and lemma
_MIN_SEPARATOR_COUNT = 5
_MIN_PART_CHARACTERS = 2


def find_separator(pairs: Sequence[tuple[str, str]]) -> str:
    """Return the symbol that many lemmas of the (form, lemma) `pairs` have and their forms lack, if any."""
    counts = Counter(
        character
        for form, lemma in pairs
        for character in dict.fromkeys(lemma[1:-1])
        if character in "#_=+|" and character not in form
    )
    min_count = max(_MIN_SEPARATOR_COUNT, _MIN_SEPARATOR_FRACTION * len(pairs))
    return next((character for character, count in counts.most_common(1) if count >= min_count), "")


class CompoundSplitter:
    """Describe the possible boundaries of a lowercase lemma by the known words on either side."""

    def __init__(self, parts_by_word: Sequence[Sequence[str]], split_pieces: PieceSplitter) -> None:
        """Index the known forms and lemmas, each given as its parts."""
        self._split_pieces = split_pieces
        self._sources: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # words, by role and part
        for parts in parts_by_word:
            for index, part in enumerate(parts):
                role = "word" if len(parts) == 1 else "last" if index == len(parts) - 1 else "first"
                self._sources[role, part].add("".join(parts))

    def iter_examples(self, parts: Sequence[str], upos: str) -> Iterator[tuple[Candidates, int]]:
        """Yield the ranker's examples for a lemma of `parts`: its boundaries from the last to the first."""
        lemma, start = "".join(parts), 0
        for end in accumulate(map(len, parts)):
            candidates = self._describe_boundaries(lemma, end, upos)
            if len(candidates) > 1 and start in candidates:
                yield list(candidates.values()), list(candidates).index(start)
            start = end

    def list_splits(
        self, lemma: str, upos: str, ranker: FeatureRanker, min_probability: float
    ) -> list[tuple[list[int], float]]:
        """Return the offsets of the boundaries in `lemma`, last first, and their probability.

        The greedy split comes first, followed by the others that reach `min_probability`.
        """

        def extend_split(
            offsets: list[int], probability: float, is_greedy: bool
        ) -> Iterator[tuple[list[int], float]]:
            if not offsets[-1]:
                yield offsets[1:-1], probability
                return
            ranked = ranker.rank(self._describe_boundaries(lemma, offsets[-1], upos))
            for rank, (offset, factor) in enumerate(ranked):
                if (is_greedy and not rank) or probability * factor >= min_probability:
                    yield from extend_split([*offsets, offset], probability * factor, is_greedy and not rank)

        return list(extend_split([len(lemma)], 1.0, is_greedy=True))

    def _describe_boundaries(self, lemma: str, end: int, upos: str) -> dict[int, list[str]]:
        """Return the features of each offset at which the last part of `lemma[:end]` may start."""
        text, is_final = lemma[:end], end == len(lemma)
        offsets = range(_MIN_PART_CHARACTERS, end - _MIN_PART_CHARACTERS + 1)
        pieces = self._split_pieces([text, *(text[:at] for at in offsets), *(text[at:] for at in offsets)])
        piece_count, *part_piece_counts = map(len, pieces)
        candidates = {
            0: [
                f"whole {upos} {is_final}",
                f"whole length {min(end, 16)}",
                f"whole pieces {piece_count} {is_final}",
                f"whole known {self._list_roles(text, lemma)} {is_final}",
                f"whole ending {text[-3:]}",
            ]
        }
        for index, offset in enumerate(offsets):
            left, right = text[:offset], text[offset:]
            left_roles, right_roles = self._list_roles(left, lemma), self._list_roles(right, lemma)
            left_count, right_count = part_piece_counts[index], part_piece_counts[len(offsets) + index]
            candidates[offset] = [
                *(f"left {left[-size:]}" for size in range(1, 5)),
                *(f"right {right[:size]}" for size in range(1, 5)),
                f"junction {left[-1]} {right[0]}",
                f"junction {left[-2:]} {right[:2]}",
                f"left known {left_roles} {min(len(left), 6)}",
                f"right known {right_roles} {min(len(right), 6)}",
                f"both known {bool(left_roles)} {bool(right_roles)}",
                f"left pieces {min(left_count, 3)} {min(len(left), 7)}",
                f"right pieces {min(right_count, 3)} {min(len(right), 7)}",
                f"piece change {left_count + right_count - piece_count} {min(right_count, 2)}",
            ]
        return candidates

    def _list_roles(self, part: str, lemma: str) -> list[str]:
        """Return the roles that `part` has in words other than `lemma`."""
        return [
            role
            for role in ("word", "first", "last")
            if any(word != lemma for word in self._sources.get((role, part), ()))
        ]

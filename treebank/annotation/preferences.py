"""Prefer what annotators decided for the same prediction on the same word or construction."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from treebank.trees.analysis import Arc
from treebank.trees.cells import ARC, Cell
from treebank.trees.sentence import BLANK, Sentence
from treebank.trees.tag_candidates import REVIEWED_TAG_COLUMNS, Distribution, TagCandidates, get_distribution

RECENCY_WEIGHTS = (1.0, 0.5, 0.25)  # of the latest decisions on a key; older ones do not count

# Returns the decided values of each key that has any, newest first.
DecisionLookup = Callable[[Collection[int]], Mapping[int, Sequence[str]]]

# The weight of the model's distribution beside the decisions. A lemma rarely depends on the context.
_MODEL_WEIGHTS = {ARC: 0.5, "upos": 0.5, "feats": 0.5, "lemma": 0.05}
_MARKER_RELATIONS = ("case", "mark")


def find_no_decisions(keys: Collection[int]) -> Mapping[int, Sequence[str]]:
    """Return no decision for any of `keys`."""
    return {}


class Preferences:
    """The earlier decisions that apply to one parse.

    A key includes the prediction, so a decision has no effect once a retrained model predicts otherwise.
    """

    def __init__(
        self,
        forms: Sequence[str],
        tree: Sequence[Arc],
        candidates: Sequence[TagCandidates],
        find_decisions: DecisionLookup,
    ) -> None:
        self._tree, self._candidates = tree, candidates
        self._keys = dict(_iter_keys([form.lower() for form in forms], tree, candidates))
        decisions = find_decisions([key for keys in self._keys.values() for key in keys])
        self._decisions = {
            context: values
            for context, keys in self._keys.items()
            if (values := next((decisions[key] for key in keys if key in decisions), None))
        }

    def list_decisions(self, sentence: Sentence, reviewed_cells: Collection[Cell]) -> dict[int, str]:
        """Return the values of the finished `sentence`, by key.

        Besides `reviewed_cells`, a predicted tag or relation that was left as it is counts. One correction of
        a frequent, ambiguous word then does not change its other uses.
        """
        decisions: dict[int, str] = {}
        for (cell, upos), keys in self._keys.items():
            word = sentence.words[cell.word - 1]
            is_comparable = (
                word.head == self._tree[cell.word - 1].head if cell.column == ARC else upos in ("", word.upos)
            )
            value = word.deprel if cell.column == ARC else getattr(word, cell.column)
            is_unchanged = cell.column != "lemma" and value == self._get_prediction(cell, upos)
            is_comparable &= value != BLANK or cell.column == "feats"  # an empty cell is no correction
            if is_comparable and cell in reviewed_cells:
                decisions |= dict.fromkeys(keys, value)
            elif is_comparable and is_unchanged:
                decisions |= {key: value for key in keys if key not in decisions}
        return decisions

    def list_decided_values(self, cell: Cell, upos: str) -> Sequence[str]:
        """Return the latest values that were decided in the context of `cell`, whose word has `upos`."""
        return self._decisions.get((cell, "" if cell.column in (ARC, "upos") else upos), ())

    def adjust_tags(self, cell: Cell, upos: str, distribution: Distribution) -> Distribution:
        """Return `distribution` mixed with the decisions for `cell`, whose word has `upos`."""
        if not (values := self._decisions and self.list_decided_values(cell, upos)):
            return distribution
        # A tag depends on its context, so confirming it elsewhere does not lower its risk here.
        if cell.column != "lemma" and values[0] == self._get_prediction(cell, upos):
            return distribution
        return _mix_decisions(distribution, values, _MODEL_WEIGHTS[cell.column], total=1)

    def _get_prediction(self, cell: Cell, upos: str) -> str:
        if cell.column == ARC:
            return self._tree[cell.word - 1].deprel
        return next(iter(get_distribution(self._candidates[cell.word - 1], cell.column, upos)))

    def adjust_arcs(self, arcs: dict[Arc, float], answered_words: Collection[int]) -> None:
        """Mix the decisions into the relation probabilities of each predicted head, in place."""
        for (cell, _), values in self._decisions.items():
            word, head, predicted = self._tree[cell.word - 1]
            if cell.column == ARC and values[0] != predicted and word not in answered_words:
                relations = {arc.deprel: value for arc, value in arcs.items() if arc[:2] == (word, head)}
                mixed = _mix_decisions(relations, values, _MODEL_WEIGHTS[ARC], sum(relations.values()))
                arcs.update((Arc(word, head, deprel), value) for deprel, value in mixed.items())


def _mix_decisions(
    distribution: Distribution, values: Sequence[str], model_weight: float, total: float
) -> Distribution:
    """Return the weighted mean of `distribution`, whose mass is `total`, and of the decided `values`."""
    normalizer = model_weight + sum(RECENCY_WEIGHTS[: len(values)])
    mixed = {value: model_weight * probability / normalizer for value, probability in distribution.items()}
    for value, weight in zip(values, RECENCY_WEIGHTS, strict=False):
        mixed[value] = mixed.get(value, 0.0) + total * weight / normalizer
    return mixed


def _iter_keys(
    forms: Sequence[str], tree: Sequence[Arc], candidates: Sequence[TagCandidates]
) -> Iterator[tuple[tuple[Cell, str], list[int]]]:
    """Yield each cell, with the UPOS that it depends on or "", and its keys in order of precedence."""
    tags = [next(iter(word_candidates)) for word_candidates in candidates]
    markers = {arc.head: forms[arc.word - 1] for arc in tree if arc.deprel in _MARKER_RELATIONS}
    for (word, head, deprel), word_candidates in zip(tree, candidates, strict=False):
        form = forms[word - 1]
        if head:
            head_tag = tags[head - 1]
            head_lemma = next(iter(candidates[head - 1][head_tag].lemma)).lower().strip("_")
            construction = (ARC, deprel, str(word < head), head_tag, markers.get(word, ""))
            keys = [
                _hash_key(*construction, form),
                _hash_key(*construction, head_lemma or forms[head - 1], tags[word - 1]),
            ]
            yield (Cell(word, ARC), ""), keys
        yield (Cell(word, "upos"), ""), [_hash_key("upos", form, tags[word - 1])]
        for upos, candidate in word_candidates.items():
            for column in REVIEWED_TAG_COLUMNS[1:]:
                predicted = next(iter(getattr(candidate, column)))
                yield (Cell(word, column), upos), [_hash_key(column, form, upos, predicted)]


def _hash_key(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\t".join(parts).encode(), digest_size=8).digest(), signed=True)

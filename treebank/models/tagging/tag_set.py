"""The tagger's output labels, and decoding their scores into tags that are valid together."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from treebank.models.tagging.distributions import MAX_CANDIDATES
from treebank.models.tagging.lexicon import Entry
from treebank.models.tagging.supervision import MASKED, split_features
from treebank.trees.sentence import BLANK, Word

IGNORED_TARGET = -100
Scores = NDArray[np.float32]  # the log-probability of each label within its group

_UNKNOWN_LABEL_SCORE = -14.0
_NEW_BUNDLE_PENALTY = 1.0
_UNLISTED_BUNDLE_WEIGHT = 0.1  # most combinations of features are not valid
_CACHE_SIZE = 10_000
_TAG_GROUPS = ("upos", "xpos")


class TagSet:
    """One group of mutually exclusive labels for UPOS, one for XPOS, and one for each feature name."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        analyses = sorted({(entry.upos, entry.xpos, entry.feats) for entry in entries})
        upos_tags, xpos_tags, bundles = (
            sorted({analysis[index] for analysis in analyses} - {MASKED}) or [BLANK] for index in range(3)
        )
        items: defaultdict[str, set[str]] = defaultdict(lambda: {BLANK})
        for bundle in bundles:
            for name, item in split_features(bundle).items():
                items[name].add(item)
        self._feature_names = sorted(items, key=str.lower)
        self._groups = [upos_tags, xpos_tags, *(sorted(items[name]) for name in self._feature_names)]
        self.group_sizes = list(map(len, self._groups))
        self._starts = [0, *accumulate(self.group_sizes)]
        self._label_ids = [
            {label: start + index for index, label in enumerate(group)}
            for group, start in zip(self._groups, self._starts, strict=False)
        ]
        group_names = [*_TAG_GROUPS, *(f"feats {name}" for name in self._feature_names)]
        self.labels = [
            f"{name} {label}"
            for name, group in zip(group_names, self._groups, strict=True)
            for label in group
        ]
        self._xpos_by_upos, self._bundles_by_upos = (
            {
                upos: sorted({analysis[index] for analysis in analyses if analysis[0] == upos} - {MASKED})
                or [BLANK]
                for upos in upos_tags
            }
            for index in (1, 2)
        )
        self._encode_bundle = lru_cache(_CACHE_SIZE)(self._find_label_ids)
        self.is_valid = lru_cache(_CACHE_SIZE)(self._check_value)
        self._bundle_ids = {
            upos: np.array([self._encode_bundle(bundle) for bundle in attested], dtype=np.intp)
            for upos, attested in self._bundles_by_upos.items()
        }
        self._name_sets = {
            upos: {frozenset(split_features(bundle)) for bundle in attested}
            for upos, attested in self._bundles_by_upos.items()
        }
        self._items_by_upos = {
            upos: {item for bundle in attested for item in bundle.split("|")}
            for upos, attested in self._bundles_by_upos.items()
        }

    def _check_value(self, column: str, value: str, upos: str) -> bool:
        """Return whether `value` of the `column` XPOS or FEATS is valid for `upos`.

        A valid XPOS is attested with `upos`. A valid bundle has the feature names of one that is attested
        with `upos`, and each of its values is attested with `upos`.
        """
        if column == "xpos":
            return value in self._xpos_by_upos.get(upos, ())
        has_attested_names = frozenset(split_features(value)) in self._name_sets.get(upos, ())
        return has_attested_names and self._items_by_upos[upos].issuperset(value.split("|"))

    def encode(self, word: Word) -> list[int]:
        """Return the index of the label of `word` in each group, or `IGNORED_TARGET` if it is masked."""
        items = split_features(word.feats)
        feature_labels = (
            MASKED if word.feats == MASKED else items.get(name, BLANK) for name in self._feature_names
        )
        labels = zip(self._label_ids, self._starts, (word.upos, word.xpos, *feature_labels), strict=False)
        return [ids[label] - start if label in ids else IGNORED_TARGET for ids, start, label in labels]

    def score_value(self, scores: Scores, column: str, value: str) -> float:
        """Return the log-probability of `value` in `column`. That of a bundle is the sum over features."""
        if column in _TAG_GROUPS:
            label_id = self._label_ids[_TAG_GROUPS.index(column)].get(value)
            return _UNKNOWN_LABEL_SCORE if label_id is None else float(scores[label_id])
        label_ids = self._encode_bundle(value)
        if -1 in label_ids or not split_features(value).keys() <= set(self._feature_names):
            return _UNKNOWN_LABEL_SCORE
        return float(scores[label_ids].sum())

    def decode_upos(self, scores: Scores) -> str:
        """Return the most probable UPOS."""
        return self._groups[0][int(scores[: self.group_sizes[0]].argmax())]

    def compute_upos_probabilities(self, scores: Scores) -> dict[str, float]:
        """Return the probability of each UPOS."""
        return dict(zip(self._groups[0], np.exp(scores[: self.group_sizes[0]]).tolist(), strict=True))

    def compute_bundle_probabilities(self, scores: Scores, upos: str, included: set[str]) -> dict[str, float]:
        """Return the probability given `upos` of the `included` bundles and of the best attested ones."""
        if upos not in self._bundle_ids or not self._feature_names:
            return {BLANK: 1.0}
        bundles, weights = self._bundles_by_upos[upos], np.exp(scores[self._bundle_ids[upos]].sum(axis=1))
        best = {bundles[index]: float(weights[index]) for index in np.argsort(-weights)[:MAX_CANDIDATES]}
        best |= {
            bundle: math.exp(self.score_value(scores, "feats", bundle)) for bundle in included - best.keys()
        }
        total = sum(best.values()) + _UNLISTED_BUNDLE_WEIGHT * max(1 - sum(best.values()), 0)
        return {bundle: weight / total for bundle, weight in best.items()}

    def decode_xpos(self, scores: Scores, upos: str) -> str:
        """Return the most probable XPOS that is attested with `upos`."""
        label_ids = self._label_ids[1]
        attested = self._xpos_by_upos.get(upos, [BLANK])
        return max(attested, key=lambda xpos: scores[label_ids[xpos]] if xpos in label_ids else 0)

    def decode_bundle(self, scores: Scores, upos: str) -> str:
        """Return the most probable bundle that is valid for `upos`."""
        if upos not in self._bundle_ids or not self._feature_names:
            return BLANK
        bundle_ids = self._bundle_ids[upos]
        bundle_scores = scores[bundle_ids].sum(axis=1)
        best_index = int(bundle_scores.argmax())
        if bundle_scores[best_index] < -_NEW_BUNDLE_PENALTY:
            # Choose each feature by itself, among the values that are attested with `upos`.
            label_ids = bundle_ids[scores[bundle_ids].argmax(axis=0), np.arange(bundle_ids.shape[1])]
            items = [self.labels[label_id].split(" ", 2)[2] for label_id in label_ids]
            bundle = "|".join(item for item in items if item != BLANK) or BLANK
            is_better = scores[label_ids].sum() - _NEW_BUNDLE_PENALTY > bundle_scores[best_index]
            if is_better and self.is_valid("feats", bundle, upos):
                return bundle
        return self._bundles_by_upos[upos][best_index]

    def _find_label_ids(self, bundle: str) -> list[int]:
        """Return the label ID of `bundle` for each feature name, or -1 for an unknown value."""
        items = split_features(bundle)
        groups = zip(self._feature_names, self._label_ids[len(_TAG_GROUPS) :], strict=True)
        return [label_ids.get(items.get(name, BLANK), -1) for name, label_ids in groups]

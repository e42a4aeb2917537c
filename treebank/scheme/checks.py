"""Check trees against a complete declaration."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal, NamedTuple

from treebank.formats.ud_validation import AnnotationError
from treebank.scheme.declaration import ANY_UPOS, Declaration, Rule
from treebank.search.budget import StepLimitExceeded
from treebank.search.patterns import Pattern
from treebank.trees.sentence import BLANK, UNANNOTATED, Sentence

LabelKind = Literal["relation", "upos", "xpos", "feature"]

LABEL_TEST, RULE_TEST = "scheme-label", "scheme-rule"

_CACHE_SIZE = 20_000
_KIND_NAMES = {"relation": "relation", "upos": "UPOS", "xpos": "XPOS", "feature": "feature"}


class UnknownLabel(NamedTuple):
    """A label of word `word` that the scheme lacks. `upos` is set for a feature."""

    word: int
    kind: LabelKind
    name: str
    upos: str = ""


class Scheme:
    """The checks of a declaration that has all its sections. A blank tag is never an error."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self.relations = declaration.relations or {}
        self._tags = {"upos": declaration.upos or {}, "xpos": declaration.xpos or {}}
        self._patterns = [(rule, Pattern(rule.pattern)) for rule in declaration.rules]
        self.list_unknown_features = lru_cache(_CACHE_SIZE)(self._list_unknown_features)

    def allows_tag(self, column: str, tag: str) -> bool:
        """Return whether `tag` is allowed in the `column` UPOS or XPOS."""
        return tag == BLANK or tag in self._tags[column] or (column == "xpos" and not self._tags[column])

    def list_feature_items(self, upos: str) -> list[str]:
        """Return each feature that `upos` may have with each of its values, as in `Case=Nom`."""
        features = self.declaration.features or {}
        return sorted(
            {
                f"{name}={value}" if value else name
                for key in (upos, ANY_UPOS)
                for name, feature in features.get(key, {}).items()
                for value in feature.values or [""]
            }
        )

    def _list_unknown_features(self, bundle: str, upos: str) -> list[str]:
        """Return the items of the FEATS value `bundle` that `upos` may not have."""
        allowed = {BLANK, *self.list_feature_items(upos)}

        def is_allowed(item: str) -> bool:
            name, separator, values = item.partition("=")
            return all(name + separator + value in allowed for value in values.split(","))

        return [item for item in bundle.split("|") if not is_allowed(item)]

    def iter_unknown_labels(self, sentence: Sentence) -> Iterator[UnknownLabel]:
        """Yield the labels of `sentence` that the scheme lacks."""
        for word_id, word in enumerate(sentence.words, 1):
            if word.deprel not in self.relations and word.deprel not in (BLANK, UNANNOTATED):
                yield UnknownLabel(word_id, "relation", word.deprel)
            if not self.allows_tag("xpos", word.xpos):
                yield UnknownLabel(word_id, "xpos", word.xpos)
            if not self.allows_tag("upos", word.upos):
                yield UnknownLabel(word_id, "upos", word.upos)
                continue
            for item in self.list_unknown_features(word.feats, word.upos):
                yield UnknownLabel(word_id, "feature", item, word.upos)

    def find_new_labels(self, sentence: Sentence, baseline: Sentence | None) -> list[UnknownLabel]:
        """Return the unknown labels, except those that `baseline` has on a word of the same form."""
        labels = list(self.iter_unknown_labels(sentence))
        if not (labels and baseline):
            return labels
        existing = {
            (baseline.words[old.word - 1].form, *old[1:]) for old in self.iter_unknown_labels(baseline)
        }
        return [new for new in labels if (sentence.words[new.word - 1].form, *new[1:]) not in existing]

    def find_label_errors(
        self, sentence: Sentence, baseline: Sentence | None = None
    ) -> list[AnnotationError]:
        """Return an error for each result of `find_new_labels`."""
        labels = self.find_new_labels(sentence, baseline)
        return [
            AnnotationError(label.word, LABEL_TEST, self.describe_unknown_label(label)) for label in labels
        ]

    def describe_unknown_label(self, label: UnknownLabel) -> str:
        """Return the message for `label`, with the most similar allowed label if there is one."""
        allowed: Collection[str] = self._tags.get(label.kind, self.relations)
        if label.kind == "feature":
            allowed = self.list_feature_items(label.upos)
        by_lowercase = {name.lower(): name for name in allowed}
        similar = get_close_matches(label.name.lower(), by_lowercase, n=1, cutoff=0.75)
        return (
            f"The scheme has no {_KIND_NAMES[label.kind]} {label.name}{label.upos and f' for {label.upos}'}."
            + "".join(f" Did you mean {by_lowercase[name]}?" for name in similar)
        )

    def find_rule_errors(self, sentence: Sentence, baseline: Sentence | None = None) -> list[AnnotationError]:
        """Return an error for each match of a rule that `baseline` lacks, on the pattern's first word."""
        errors = [error for rule, pattern in self._patterns for error in _match_rule(rule, pattern, sentence)]
        existing = self.find_rule_errors(baseline) if errors and baseline else []
        return [error for error in errors if error not in existing]


def _match_rule(rule: Rule, pattern: Pattern, sentence: Sentence) -> list[AnnotationError]:
    name = rule.description or rule.pattern
    try:
        word_ids = {next(iter(match.values())) for match in pattern.find_matches(sentence)}
    except StepLimitExceeded:
        return [AnnotationError(None, RULE_TEST, f"The sentence is too long to check the rule: {name}")]
    message = f"The scheme forbids this: {name} {rule.link}".rstrip()
    return [AnnotationError(word_id, RULE_TEST, message) for word_id in sorted(word_ids)]

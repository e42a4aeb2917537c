"""Apply the decisions that were made in the lexicon to the machine-annotated cells of a word."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from treebank.trees.sentence import BLANK, Word
from treebank.trees.tag_candidates import TagCandidates, UposCandidate


class LexiconRule(NamedTuple):
    """Give `values` to each word with `form` that meets `conditions`. Both are keyed by column."""

    form: str
    conditions: Mapping[str, str]
    values: Mapping[str, str]
    decision_id: int = 0  # the rules of one decision are alternatives, and later decisions apply later

    def count_differences(self, word: Word) -> tuple[bool, int]:
        """Return whether the rule would change the UPOS of `word`, and how many features and lemmas."""
        items = set(self.values.get("feats", word.feats).split("|")) ^ set(word.feats.split("|"))
        has_other_lemma = self.values.get("lemma", word.lemma) != word.lemma
        return self.values.get("upos", word.upos) != word.upos, len(items) + has_other_lemma


class LexiconRules:
    """Rules by form."""

    def __init__(self, rules: Iterable[LexiconRule] = ()) -> None:
        self._by_form: dict[str, list[LexiconRule]] = {}
        for rule in sorted(rules, key=attrgetter("decision_id")):
            self._by_form.setdefault(rule.form, []).append(rule)

    def list_rules(self) -> list[LexiconRule]:
        """Return all rules, with those of each form in the order in which they apply."""
        return [rule for rules in self._by_form.values() for rule in rules]

    @property
    def forms(self) -> Collection[str]:
        """The forms that have a rule."""
        return self._by_form.keys()

    def correct_word(
        self, word: Word, candidates: TagCandidates, fixed_columns: Collection[str] = ()
    ) -> Word:
        """Return `word` with the closest matching rule of each decision applied, except to `fixed_columns`.

        A new UPOS takes the columns that its rule does not specify from `candidates`.
        """
        for _, rules in groupby(self._by_form.get(word.form, ()), attrgetter("decision_id")):
            matching = [
                rule
                for rule in rules
                if _has_values(word, rule.conditions)
                and ("upos" not in fixed_columns or rule.values.get("upos", word.upos) == word.upos)
            ]
            if not matching:
                continue
            values = dict(min(matching, key=lambda rule: rule.count_differences(word)).values)
            if values.get("upos", word.upos) != word.upos:
                candidate = candidates.get(values["upos"], UposCandidate(0, BLANK, {BLANK: 0}, {}))
                values = {"xpos": candidate.xpos, "feats": next(iter(candidate.feats))} | values
            changes: dict[str, Any] = {
                column: values[column] for column in values if column not in fixed_columns
            }
            word = replace(word, **changes)
        return word

    def restrict_candidates(self, word: Word, candidates: TagCandidates) -> TagCandidates:
        """Return `candidates` with probability 1 for each value of `word` that the rules have decided."""
        rules = self._by_form.get(word.form, ())
        columns = {
            column
            for rule in rules
            if _has_values(word, {**rule.conditions, **rule.values})
            for column in rule.values
            if column == "lemma" or all(_agrees_on(other, column, word) for other in rules)
        }
        if not columns:
            return candidates
        candidate = candidates.get(word.upos, UposCandidate(0, word.xpos, {word.feats: 0}, {word.lemma: 0}))
        candidate = UposCandidate(
            1.0 if "upos" in columns else candidate.probability,
            candidate.xpos,
            {word.feats: 1.0} if "feats" in columns else candidate.feats,
            {word.lemma: 1.0} if "lemma" in columns else candidate.lemma,
        )
        return ({} if "upos" in columns else candidates) | {word.upos: candidate}


def _has_values(word: Word, values: Mapping[str, str]) -> bool:
    return all(getattr(word, column) == value for column, value in values.items())


def _agrees_on(rule: LexiconRule, column: str, word: Word) -> bool:
    return bool(rule.values.get(column, getattr(word, column)) == getattr(word, column))

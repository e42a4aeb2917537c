"""The label edit that a bulk replacement applies to every match."""

import re

from pydantic import BaseModel, ValidationError, model_validator

from treebank.annotation.edits import SingleLine
from treebank.errors import TreebankError
from treebank.search.text import TEXT_NODE
from treebank.search.values import normalize_key
from treebank.trees.analysis import ROOT_RELATION
from treebank.trees.sentence import BLANK, Word
from treebank.trees.spacing import join_items

_COLUMNS = ("deprel", "upos", "xpos", "lemma")
_MISC_KEYS = ("SpaceAfter", "SpacesAfter", "SpacesBefore", "Gloss", "Translit", "LTranslit", "CorrectForm")


class LabelEdit(BaseModel):
    """Set a column or a feature of the word that is bound to `node`."""

    node: SingleLine
    key: SingleLine  # a column name or a feature name
    value: SingleLine  # empty to remove a feature

    @model_validator(mode="after")
    def _validate_fields(self) -> "LabelEdit":
        if self.key not in _COLUMNS and not re.fullmatch(r"[A-Z][\w\[\]]*", self.key):
            raise ValueError(
                f"Invalid key {self.key!r}: it must be {', '.join(_COLUMNS)}, or a feature such as Case."
            )
        if self.key in _MISC_KEYS:
            raise ValueError(_describe_misc_key(self.key))
        if self.key in _COLUMNS and (not self.value or (self.key, self.value) == ("deprel", BLANK)):
            raise ValueError(f"Give the new {self.key}.")
        if self.key != "lemma" and re.search(r"\s" if self.key in _COLUMNS else r"[\s|=]", self.value):
            raise ValueError(f"The new {self.key} must be a single label, not {self.value!r}.")
        return self

    @classmethod
    def from_assignment(cls, assignment: str) -> "LabelEdit":
        """Parse `NODE.KEY=VALUE`. Without `NODE.`, it applies to the node that has no name."""
        target, separator, value = assignment.partition("=")
        if not separator:
            raise TreebankError(f"Invalid edit {assignment!r}: expected NODE.KEY=VALUE, such as N.upos=NOUN.")
        node, _, key = target.strip().rpartition(".")
        try:
            return cls(node=node or TEXT_NODE, key=normalize_key(key), value=value.strip())
        except ValidationError as error:
            raise TreebankError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def __str__(self) -> str:
        return f"{self.node}.{self.key} = {self.value}" if self.value else f"{self.node}.{self.key} removed"

    def apply_to_word(self, word: Word) -> None:
        """Apply the edit to `word` in place."""
        column, value = self.key, self.value
        if (column, value) == ("deprel", ROOT_RELATION) and word.head:
            raise TreebankError(
                f"“{word.form}” cannot become {value}: only the word with head 0 is the root."
            )
        if column not in _COLUMNS:
            if self.key in (item.partition("=")[0] for item in word.misc.split("|")):
                raise TreebankError(_describe_misc_key(self.key))
            features = [item for item in word.feats.split("|") if item.partition("=")[0] != self.key]
            if value:
                features.append(f"{self.key}={value}")
            column, value = "feats", join_items(sorted(features, key=str.lower))
        setattr(word, column, value)


def _describe_misc_key(key: str) -> str:
    return f"{key} is a MISC attribute, and a replacement changes only labels, lemmas and features."

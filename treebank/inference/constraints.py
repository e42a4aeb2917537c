"""Make a model's output obey an annotation scheme, the provided cells and the decisions in a lexicon."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING

from treebank.annotation.lexicon_rules import LexiconRules
from treebank.inference.provided_cells import apply_provided_cells
from treebank.scheme.checks import Scheme
from treebank.scheme.parses import restrict_parse
from treebank.trees.analysis import Parse
from treebank.trees.provided import list_provided_columns
from treebank.trees.sentence import Sentence, Word

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble
    from treebank.models.text.segmenter import Segmenter


class ConstrainedEnsemble:
    """An ensemble whose parses obey the provided cells and, if there is one, `scheme` and `rules`."""

    def __init__(self, ensemble: "ParserEnsemble", scheme: Scheme | None, rules: LexiconRules) -> None:
        self._ensemble, self._scheme, self._rules = ensemble, scheme, rules

    @property
    def segmenter(self) -> "Segmenter":
        """The segmenter for raw text."""
        return self._ensemble.segmenter

    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Parse]:
        """Parse `sentences`, and constrain each parse."""
        parses = self._ensemble.parse(sentences, baselines)
        return [
            constrain_parse(parse, self._scheme, self._rules, sentence.provided)
            for parse, sentence in zip(parses, sentences, strict=True)
        ]

    def run_smoke_test(self) -> None:
        """Run the smoke test of the model."""
        self._ensemble.run_smoke_test()


def constrain_parse(
    parse: Parse, scheme: Scheme | None, rules: LexiconRules, provided: Sequence[Word] = ()
) -> Parse:
    """Return `parse` with allowed labels and with `rules` applied, and with the violations that remain.

    The `provided` cells take precedence over both.
    """
    predicted_upos = [word.upos for word in parse.sentence.words]
    if scheme:
        parse = restrict_parse(parse, scheme)
    if provided:
        parse = apply_provided_cells(parse, provided, predicted_upos)
    if not scheme:
        return parse
    fixed_columns = map(list_provided_columns, provided) if provided else repeat(())
    words = list(map(rules.correct_word, parse.sentence.words, parse.tag_candidates, fixed_columns))
    sentence = replace(parse.sentence, words=words)
    errors = [*scheme.find_label_errors(sentence), *scheme.find_rule_errors(sentence)]
    return replace(parse, sentence=sentence, scheme_errors=list(map(str, errors)))

"""How the tokens of a treebank are analyzed: as one word, or by which edits as several."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from treebank.models.text.boundaries import Expansion
from treebank.models.text.mwt_edits import COPY, SPLIT, EditInventory, apply_edits, compute_edits, fold_form

# The label of the last character of a token whose expansion has unproductive edits, such as "del".
LOOKUP = SPLIT * 2
_BASE_LABELS = (COPY, COPY + SPLIT, LOOKUP)

# For each folded form, the frequency of each analysis, as folded words with SPLIT between them.
AnalysisCounts = dict[str, dict[str, int]]


def count_analyses(tokens: Iterable[tuple[str, Expansion]], initial_counts: AnalysisCounts) -> AnalysisCounts:
    """Return `initial_counts` updated with `tokens`, which are pairs of a form and its words."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for form, words in tokens:
        counts[fold_form(form)][fold_form(SPLIT.join(words))] += 1
    return initial_counts | {
        form: dict(analyses | Counter(initial_counts.get(form, {}))) for form, analyses in counts.items()
    }


class TokenLexicon:
    """The attested analyses of each token form, and the edit labels that generalize them."""

    def __init__(self, counts: AnalysisCounts) -> None:
        self.counts = counts
        self._expansions = [
            (form, tuple(analysis.split(SPLIT)))
            for form, analyses in counts.items()
            for analysis in analyses
            if SPLIT in analysis
        ]
        self.inventory = EditInventory(self._expansions)

    def list_labels(self) -> list[str]:
        """Return the labels of all attested expansions, starting with COPY."""
        labels = (label for form, words in self._expansions for label in self.compute_labels(form, words))
        return list(dict.fromkeys([*_BASE_LABELS, *labels]))

    def compute_labels(self, form: str, words: Expansion) -> list[str]:
        """Return the label of each character of `form`: its edit, if all the edits are productive."""
        if len(words) == 1:
            return [COPY] * len(form)
        edits = compute_edits(form, words)
        if all(map(self.inventory.permits_edit, fold_form(form), edits)):
            return edits
        return [COPY] * (len(form) - 1) + [LOOKUP]

    def count_expansions(self, form: str) -> dict[Expansion, int]:
        """Return the frequency of each attested analysis of `form`, in the case of `form`."""
        return {
            apply_edits(form, compute_edits(form, analysis.split(SPLIT)))
            if SPLIT in analysis
            else (form,): count
            for analysis, count in self.counts.get(fold_form(form), {}).items()
        }

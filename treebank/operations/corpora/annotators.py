"""Choose one annotator's trees from files that have several for a sentence, as ArboratorGrew exports do."""

from typing import NamedTuple

from treebank.enums import format_count
from treebank.errors import TreebankError
from treebank.formats.conllu import SentenceError
from treebank.trees.sentence import Sentence, compute_sentence_key

ANNOTATOR_COMMENT_KEY = "user_id"
STAMP_COMMENT_KEYS = (ANNOTATOR_COMMENT_KEY, "timestamp")  # ArboratorGrew sets them on every tree

_MAX_LISTED_CONFLICTS = 3


class _TreeOrigin(NamedTuple):
    annotator: str
    source: str
    line: int

    def __str__(self) -> str:
        return f"{self.annotator} ({self.source}, line {self.line})"


class AnnotatorFilter:
    """Select the trees of `annotator`, and those without `# user_id`, from all files of one command."""

    def __init__(self, annotator: str | None) -> None:
        self._annotator = annotator
        self._names: set[str] = set()
        self._origins: dict[tuple[str, int], list[_TreeOrigin]] = {}  # by sent_id and text key

    def select_tree(self, source: str, line: int, sentence: Sentence) -> bool:
        """Record who annotated `sentence`, and return whether to use it."""
        if not (name := sentence.get_comment(ANNOTATOR_COMMENT_KEY)):
            return True
        self._names.add(name)
        if self._annotator:
            return name == self._annotator
        if sent_id := sentence.get_comment("sent_id"):
            origins = self._origins.setdefault((sent_id, compute_sentence_key(sentence)), [])
            if all(origin.annotator != name for origin in origins):
                origins.append(_TreeOrigin(name, source, line))
        return True

    def select_error(self, error: SentenceError) -> bool:
        """Return whether `error` matters, which it does not in the tree of another annotator."""
        name = error.get_comment(ANNOTATOR_COMMENT_KEY)
        self._names.update(filter(None, [name]))
        return not (self._annotator and name) or name == self._annotator

    def require_unambiguous(self) -> None:
        """Raise if a sentence has trees by several annotators, or if no tree is by the chosen one."""
        names = ", ".join(sorted(self._names))
        if self._annotator and self._annotator not in self._names:
            raise TreebankError(
                f"No tree has `# user_id = {self._annotator}`. "
                + (f"Set `--annotator` to one of: {names}." if names else "Leave `--annotator` unset.")
            )
        conflicts = [
            (sent_id, origins) for (sent_id, _), origins in self._origins.items() if len(origins) > 1
        ]
        if conflicts:
            examples = "".join(
                f"\n- {sent_id}: {', '.join(map(str, origins))}"
                for sent_id, origins in conflicts[:_MAX_LISTED_CONFLICTS]
            )
            raise TreebankError(
                "Nothing was stored. Several annotators have trees for "
                f"{format_count(len(conflicts), 'sentence')}, "
                f"such as:{examples}\nSet `--annotator` to the `# user_id` whose trees to use: {names}."
            )

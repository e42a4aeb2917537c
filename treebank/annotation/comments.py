"""Edit the sentence comments that belong to annotators, such as translations."""

from collections.abc import Sequence

from treebank.trees.sentence import Sentence


def replace_comments(sentence: Sentence, lines: Sequence[str]) -> None:
    """Make `lines` the annotators' comments. Reserved comments and the order of lines are kept."""
    notes = sentence.user_comments
    retained = [line for line in sentence.comments if line not in notes or line in lines]
    sentence.comments = retained + [line for line in dict.fromkeys(lines) if line not in retained]


def merge_comments(current: Sequence[str], before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Return `current` with the lines removed and added that differ between `before` and `after`."""
    retained = [line for line in current if line in after or line not in before]
    return retained + [line for line in after if line not in before and line not in retained]


def get_comment_key(line: str) -> str:
    """Return the key of `# key = value`, or the whole text of a comment that has no value."""
    return line.partition("=")[0].strip("# ")

"""Read and write CoNLL-X, which has only word lines, and PHEAD and PDEPREL in place of DEPS and MISC."""

from collections.abc import Iterable, Iterator

from treebank.formats.conllu import is_word_line
from treebank.trees.sentence import BLANK, Sentence

SUFFIXES = (".conll", ".conllx")


def convert_to_conllu(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Convert numbered lines to CoNLL-U, moving the projective arc into MISC.

    A CoNLL-U line passes unchanged, because its DEPS is not an integer.
    """
    for line_number, line in lines:
        if is_word_line(stripped := line.rstrip(" \t")):
            prefix, head, deprel = stripped.rsplit("\t", 2)
            if head.isdigit():
                line = f"{prefix}\t_\tPHead={head}|PDeprel={deprel}"
        yield line_number, line


def encode(sentence: Sentence) -> str:
    """Serialize one sentence. Spaces become underscores, because CoNLL-X fields cannot contain them."""
    lines = []
    for word_id, word in enumerate(sentence.words, 1):
        misc = dict(item.partition("=")[::2] for item in word.misc.split("|"))
        fine_tag = word.upos if word.xpos == BLANK else word.xpos
        columns = (word.form, word.lemma, word.upos, fine_tag, word.feats, str(word.head), word.deprel)
        projective = (misc.get("PHead", BLANK), misc.get("PDeprel", BLANK))
        lines.append("\t".join([str(word_id), *columns, *projective]).replace(" ", "_"))
    return "\n".join(lines) + "\n\n"

"""Read and write semantic roles in CoNLL-2009 or Universal Propositions 1.0, with a column per predicate."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from treebank.errors import InputError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.formats.parallel import make_misalignment_error
from treebank.trees.sentence import BLANK, MAX_WORDS, Sentence

# The 0-based index of the column that holds a predicate's sense.
_UP_SENSE_COLUMN = 10
_CONLL_2009_SENSE_COLUMN = 13
_PREDICATE_LABEL = "V"


class SemanticDependency(NamedTuple):
    """A semantic role between the words with ids `predicate` and `argument`."""

    predicate: int
    argument: int
    role: str


@dataclass(frozen=True)
class SrlSentence:
    """A sentence with semantic role labels, which retains its original columns."""

    rows: list[list[str]]  # all lines as read, split at tabs
    sense_column: int

    @classmethod
    def from_tree(
        cls, tree: Sentence, senses: Mapping[int, str], dependencies: Sequence[SemanticDependency]
    ) -> "SrlSentence":
        """Return `tree` in Universal Propositions format, with `senses` by word id and `dependencies`."""
        cells = {(word, word): _PREDICATE_LABEL for word in senses} | {
            dependency[:2]: dependency.role for dependency in dependencies
        }
        rows = [line.split("\t") for line in conllu.encode(tree).split("\n")[:-2]]
        for word, row in enumerate(filter(_is_word, rows), 1):
            row += [
                senses.get(word, BLANK),
                *(cells.get((predicate, word), BLANK) for predicate in sorted(senses)),
            ]
        return cls(rows, _UP_SENSE_COLUMN)

    @property
    def sentence(self) -> Sentence:
        """The forms and comments, without annotation."""
        comments = ["\t".join(row) for row in self.rows if row[0].startswith("#")]
        return replace(Sentence.of_forms([row[1] for row in self._word_rows]), comments=comments)

    @property
    def senses(self) -> dict[int, str]:
        """The sense of each predicate, by word id."""
        cells = enumerate(("".join(row[self.sense_column :][:1]) for row in self._word_rows), 1)
        return {word: sense for word, sense in cells if sense not in ("", BLANK)}

    @property
    def dependencies(self) -> list[SemanticDependency]:
        """All roles, ordered by predicate and then by argument."""
        return [
            SemanticDependency(predicate, word, row[column])
            for column, predicate in enumerate(self.senses, self.sense_column + 1)
            for word, row in enumerate(self._word_rows, 1)
            if row[column] not in ("", BLANK, _PREDICATE_LABEL)
        ]

    def remove_dependencies(self, dropped: Collection[SemanticDependency]) -> "SrlSentence":
        """Return a copy with the roles in `dropped` blanked."""
        copy = replace(self, rows=list(map(list, self.rows)))
        columns = {predicate: column for column, predicate in enumerate(self.senses, self.sense_column + 1)}
        for predicate, argument, _ in dropped:
            copy._word_rows[argument - 1][columns[predicate]] = BLANK
        return copy

    def encode(self) -> str:
        """Serialize the sentence, including its terminating blank line."""
        return "".join("\t".join(row) + "\n" for row in self.rows) + "\n"

    @property
    def _word_rows(self) -> list[list[str]]:
        return list(filter(_is_word, self.rows))


def read(source: Source) -> Iterator[SrlSentence]:
    """Yield the sentences of `source`, detecting the format of each."""
    for block in conllu.read_blocks(source.read_lines(), source.name):
        rows = [text.rstrip(" ").split("\t") for _, text in block]
        words = [(line, row) for (line, _), row in zip(block, rows, strict=True) if _is_word(row)]
        if not 0 < len(words) <= MAX_WORDS:
            reason = f"a sentence needs 1 to {MAX_WORDS:,} lines of words, each with tabs between its columns"
            raise InputError(source.name, block[0][0], reason)
        # The seventh column is HEAD in one format, and the features in the other.
        is_propositions = (
            len(first_row := words[0][1]) <= _CONLL_2009_SENSE_COLUMN or first_row[6].isdecimal()
        )
        sentence = SrlSentence(rows, _UP_SENSE_COLUMN if is_propositions else _CONLL_2009_SENSE_COLUMN)
        column_count = sentence.sense_column + 1 + len(sentence.senses)
        for word_id, (line, row) in enumerate(words, 1):
            if row[0] != str(word_id):
                raise InputError(
                    source.name, line, f"the ID is {row[0][:20]!r} where word {word_id} is expected"
                )
            if len(row) < column_count or not row[1].strip() or set(row[column_count:]) - {"", BLANK}:
                reason = (
                    f"this line needs a word and {column_count} columns, with one for each of "
                    f"{len(sentence.senses)} predicates, and has {len(row)}. "
                    "Is it CoNLL-2009 or Universal Propositions?"
                )
                raise InputError(source.name, line, reason)
        yield sentence


def read_aligned(source: Source, corrected: Source) -> list[tuple[SrlSentence, SrlSentence]]:
    """Pair the sentences of `source` and `corrected`, which must be equal in number."""
    first, second = list(read(source)), list(read(corrected))
    if len(first) != len(second):
        raise make_misalignment_error(source, len(first), corrected, len(second))
    return list(zip(first, second, strict=True))


def _is_word(row: list[str]) -> bool:
    return row[0].isdecimal() and len(row) > 1

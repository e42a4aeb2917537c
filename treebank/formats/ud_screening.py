"""Find the UD format errors (levels 1 and 2) of a whole file, at a fraction of the validator's cost.

Quick tests select the sentences that may have an error. The validator alone decides which have one.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from operator import attrgetter
from pathlib import Path

from more_itertools import chunked

from treebank.formats import conllu
from treebank.formats.text import Passage
from treebank.formats.ud_validation import (
    UD_FORMAT,
    ValidationFinding,
    find_validation_errors,
    validate_treebank,
)
from treebank.trees.sentence import BLANK, Sentence, Word, has_space_after

_MAX_INVALID_SENTENCES = 50  # per level; later sentences are not validated
_LABELS_PER_PROBE = 200
_REPAIRED_BY_RELEASE = ("spaceafter-newdocpar",)
_MIXED_GRAPHS_TEST = "edeps-only-sometimes"
_LABEL_COLUMNS = ("upos", "xpos", "feats", "deprel")
_WHITESPACE = re.compile(r"\s")
_INNER_WHITESPACE = re.compile(r"[^\S\t\n](?:\s|(?<=\t.))")  # repeated, or at the edge of a cell
_SINGULAR_COMMENT = re.compile(r"^#\s*(sent_id|text\s*=|newdoc|newpar|parallel_id)", re.MULTILINE)
_ENHANCED_ARC = re.compile(r"(0|[1-9][0-9]{0,8}):(.+)")


class FormatChecker:
    """Collect the format errors of one file. A finding's `sent_id` is the line number of its sentence."""

    def __init__(self) -> None:
        self.findings: list[ValidationFinding] = []
        self._invalid_counts = dict.fromkeys((1, UD_FORMAT), 0)
        self._known_values: dict[str, set[str]] = {name: set() for name in (*_LABEL_COLUMNS, "edeprel")}
        self._invalid_values: dict[str, set[str]] = {name: set() for name in self._known_values}
        self._enhanced_heads: dict[str, tuple[int, ...]] = {}  # by DEPS; empty if it may be invalid
        self._enhanced_flags: set[bool] = set()

    def check_sentences(self, passages: Sequence[Passage], sentences: Sequence[Sentence]) -> None:
        """Add the errors of the file's next `sentences`, from which `passages` were made."""
        level = self._get_level()
        if self._invalid_counts[1] >= _MAX_INVALID_SENTENCES:
            return
        is_suspect = self._build_cell_test(sentences, level)
        suspects = []
        for passage, sentence in zip(passages, sentences, strict=True):
            assert passage.pretokenized
            text, is_enhanced = passage.pretokenized.conllu, passage.pretokenized.is_enhanced
            self._check_enhanced_flag(passage.line, is_enhanced)
            if (
                is_suspect(sentence)
                or _has_suspect_whitespace(sentence, text)
                or (level == UD_FORMAT and _has_suspect_metadata(sentence, passage.text))
                or (level == UD_FORMAT and is_enhanced and not self._has_valid_graph(sentence))
            ):
                suspects.append((passage.line, sentence))
        for batch in chunked(suspects, _MAX_INVALID_SENTENCES):
            findings = list(validate_as_released(batch, "ud", level))
            self.findings += findings
            for invalid_level, _ in {(finding.level, finding.sent_id) for finding in findings}:
                self._invalid_counts[invalid_level] += 1
            level = self._get_level()

    def _get_level(self) -> int:
        """Return the level to validate at, which drops once enough errors are known."""
        return UD_FORMAT if self._invalid_counts[UD_FORMAT] < _MAX_INVALID_SENTENCES else 1

    def _check_enhanced_flag(self, line: int, is_enhanced: bool) -> None:
        if is_enhanced not in self._enhanced_flags:
            self._enhanced_flags.add(is_enhanced)
            if len(self._enhanced_flags) > 1:
                message = "DEPS must be filled in all sentences or in none."
                self.findings.append(ValidationFinding(UD_FORMAT, _MIXED_GRAPHS_TEST, str(line), message))

    def _build_cell_test(self, sentences: Sequence[Sentence], level: int) -> Callable[[Sentence], bool]:
        """Validate each distinct cell value once, and return a test for a sentence with a suspect one."""
        words = [word for sentence in sentences for word in sentence.words]
        suspect_values = {}
        for column in _LABEL_COLUMNS:
            values = set(map(attrgetter(column), words))
            suspect_values[column] = self._find_invalid_values(column, values, level)
        deps_values = set(map(attrgetter("deps"), words))
        suspect_values["deps"] = set(filter(_WHITESPACE.search, deps_values))
        if level == UD_FORMAT:
            self._parse_deps(deps_values - self._enhanced_heads.keys())
            suspect_values["misc"] = set(filter(_is_suspect_misc, set(map(attrgetter("misc"), words))))
        tests = [(attrgetter(column), values) for column, values in suspect_values.items() if values]
        return lambda sentence: any(
            not values.isdisjoint(map(get_value, sentence.words)) for get_value, values in tests
        )

    def _find_invalid_values(self, column: str, values: set[str], level: int) -> set[str]:
        """Return those of `values` that the validator rejects in `column` at `level`."""
        spaced = set(filter(_WHITESPACE.search, values))
        if level < UD_FORMAT or column == "xpos":
            return spaced
        for batch in chunked(values - spaced - self._known_values[column], _LABELS_PER_PROBE):
            self._invalid_values[column].update(_probe_labels(column, batch))
        self._known_values[column] |= values
        return spaced | (values & self._invalid_values[column])

    def _parse_deps(self, values: set[str]) -> None:
        arcs_by_value = {}
        for value in values:
            matches = [_ENHANCED_ARC.fullmatch(item) for item in value.split("|")]
            arcs = [(int(match[1]), match[2]) for match in matches if match]
            arcs_by_value[value] = arcs if len(arcs) == len(matches) and arcs == sorted(set(arcs)) else []
        labels = {label for arcs in arcs_by_value.values() for _, label in arcs}
        invalid = self._find_invalid_values("edeprel", labels, UD_FORMAT)
        for value, arcs in arcs_by_value.items():
            is_valid = not any(label in invalid for _, label in arcs)
            self._enhanced_heads[value] = tuple(head for head, _ in arcs) if is_valid else ()

    def _has_valid_graph(self, sentence: Sentence) -> bool:
        """Return whether the enhanced graph is certainly well-formed and connected."""
        heads = [self._enhanced_heads[word.deps] for word in sentence.words]
        if sentence.empty_nodes:
            return False
        if heads == [(word.head,) for word in sentence.words]:
            return True
        dependents: list[list[int]] = [[] for _ in range(len(heads) + 1)]
        for word_id, word_heads in enumerate(heads, 1):
            for head in word_heads:
                if head == word_id or head > len(heads):
                    return False
                dependents[head].append(word_id)
        reached = [0]
        for word_id in reached:
            reached += dependents[word_id]
            dependents[word_id] = []
        return len(set(reached)) > len(heads)


def validate_as_released(
    sentences: Sequence[tuple[int, Sentence]], language: str, level: int, data_directory: Path | None = None
) -> Iterator[ValidationFinding]:
    """Yield the errors that a release of the numbered `sentences` would have, with the line as `sent_id`."""

    def encode_sentence(line: int, sentence: Sentence) -> str:
        released = replace(sentence, comments=list(sentence.comments))
        released.set_comment("sent_id", str(line))
        if released.get_comment("text") is None:
            released.set_comment("text", released.text)
        return unicodedata.normalize("NFC", conllu.encode(released))

    if sentences:  # loading the validator is slow
        for finding in validate_treebank(
            starmap(encode_sentence, sentences), language, level, data_directory
        ):
            if finding.test not in (*_REPAIRED_BY_RELEASE, _MIXED_GRAPHS_TEST):
                yield finding


def _probe_labels(column: str, labels: Sequence[str]) -> Iterable[str]:
    """Return the `labels` that the validator rejects, by validating a sentence with one word for each."""
    words = [Word("w", upos="X", head=0, deprel="root", deps="0:root" if column == "edeprel" else BLANK)]
    for label in labels:
        words.append(word := Word("w", upos="X", head=1, deprel="dep"))
        setattr(word, *(("deps", f"1:{label}") if column == "edeprel" else (column, label)))
    word_ids = {error.word for error in find_validation_errors(Sentence(words), UD_FORMAT)}
    return labels if word_ids & {None, 1} else [labels[word_id - 2] for word_id in word_ids if word_id]


def _is_suspect_misc(misc: str) -> bool:
    items = misc.split("|")
    has_repeated_key = len({item.partition("=")[0] for item in items}) < len(items)
    return has_repeated_key or any("SpaceAfter=" in item and item != "SpaceAfter=No" for item in items)


def _may_have_spaces(lines: str) -> bool:
    """Return whether `lines` may have whitespace besides separators, faster than a regular expression."""
    return " " in lines or not lines.replace("\t", "").replace("\n", "").isprintable()


def _has_suspect_whitespace(sentence: Sentence, text: str) -> bool:
    word_lines = text[sum(map(len, sentence.comments)) + len(sentence.comments) :]
    return bool(
        sentence.empty_nodes
        or (_may_have_spaces(word_lines) and _INNER_WHITESPACE.search(word_lines))
        or any(_WHITESPACE.search(token.form + token.feats) for token in sentence.multiwords.values())
    )


def _has_suspect_metadata(sentence: Sentence, surface_text: str) -> bool:
    """Return whether the comments or the multiword tokens may be invalid."""
    keys = [key.rstrip("= \t") for key in _SINGULAR_COMMENT.findall("\n".join(sentence.comments))]
    return (
        len(set(keys)) < len(keys)
        or "parallel_id" in keys
        or ("sent_id" in keys and sentence.get_comment("sent_id") is None)
        or ("text" in keys and sentence.get_comment("text") != surface_text)
        or any(line[-1].isspace() for line in sentence.comments)
        or any(
            token.feats != BLANK
            or _is_suspect_misc(token.misc)
            or not all(map(has_space_after, sentence.words[token.first - 1 : token.last]))
            for token in sentence.multiwords.values()
        )
    )

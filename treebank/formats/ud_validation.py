"""Run the official UD validator on one sentence or on a full treebank."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from treebank.formats import conllu
from treebank.formats.validation_cache import ValidationCache
from treebank.trees.sentence import BLANK, Sentence

# Validation levels. At level 0 the validator is not run.
STRUCTURE_ONLY = 0
UD_FORMAT = 2
UD_GUIDELINES = 3

# The files that the validator reads from its data directory.
DATA_FILE_NAMES = (
    "upos.json", "feats.json", "udeprels.json", "deprels.json", "edeprels.json", "data.json", "tospace.json",
)  # fmt: skip

_SENT_ID_COMMENT = re.compile(r"^#[^\S\n]*sent_id[^\S\n]*=(.*)", re.MULTILINE)
_SEED_SAMPLE_SENTENCES = 1000
_MIN_VALID_SEED_FRACTION = 0.95  # below 1 because validator tests are added faster than treebanks are fixed


@dataclass(frozen=True)
class AnnotationError:
    """A validation error in one sentence. `word` is None for a sentence-level error."""

    word: int | None
    test: str
    message: str

    def __str__(self) -> str:
        return f"word {self.word}: {self.message}" if self.word else self.message


class ValidationFinding(NamedTuple):
    """A validation error in a treebank. The field names are JSON keys."""

    level: int
    test: str
    sent_id: str
    message: str


def find_validation_errors(sentence: Sentence, level: int) -> list[AnnotationError]:
    """Return the errors in the annotation of `sentence` up to `level`. Comments are not validated."""
    if level == STRUCTURE_ONLY:
        return []
    from udtools.state import State

    if any(word.upos == BLANK for word in sentence.words):
        level = min(level, UD_FORMAT)  # which reports the missing tag; some tests of level 3 raise on it
    without_comments = replace(sentence, comments=["# sent_id = s", f"# text = {sentence.text}"])
    lines = conllu.encode(without_comments).split("\n")[:-1]
    state = State()
    state.current_line = len(
        lines
    )  # the validator derives each error's line number from that of the last line

    def get_word_id(error: Any) -> int | None:
        """Return the error's node, or else the first word of the token on its line."""
        line = lines[error.lineno - 1] if 0 < error.lineno <= len(lines) else ""
        match = re.match(r"\d+", str(error.nodeid or line))
        return int(match[0]) or None if match else None

    _get_cached_validator(level).validate_sentence(lines, state)
    return [
        AnnotationError(get_word_id(error), error.testid, error.message)
        for error in state.error_tracker
        if error.is_error()
    ]


def find_new_validation_errors(before: Sentence, after: Sentence, level: int) -> list[AnnotationError]:
    """Return the errors of `after` that `before` does not have."""
    errors = find_validation_errors(after, level)
    existing = (
        {(error.word, error.test) for error in find_validation_errors(before, level)} if errors else set()
    )
    return [error for error in errors if (error.word, error.test) not in existing]


def get_max_validation_level(language: str, data_directory: Path | None = None) -> int:
    """Return the highest level that applies. Levels 4 and 5 need UD's label lists for `language`."""
    validator = _load_validator(5, language, data_directory)
    return 5 if validator.data.is_known_language(language) else UD_GUIDELINES


def check_data_directory(data_directory: Path) -> None:
    """Raise `ValueError` unless the installed validator can use the label lists in `data_directory`."""
    from udtools.data import Data

    try:
        data = Data(str(data_directory))
        for language in data.deprel:
            data.explain_feats(language)
            data.get_deprel_for_language(language)
            data.get_auxcop_for_language(language)
    except Exception as error:  # udtools does not validate these files, so the error can be of any type
        raise ValueError(f"Invalid validator data in {data_directory}: {error!r}") from error


def validate_treebank(
    sentences: Iterable[str],
    language: str,
    level: int,
    data_directory: Path | None = None,
    cache_path: Path | None = None,
) -> Iterator[ValidationFinding]:
    """Yield the errors in CoNLL-U `sentences`, validated as one treebank because some tests span sentences.

    The file `cache_path` records the sentences that pass. It changes only the speed of later runs.
    """
    run = _ValidatorRun(_load_validator(level, language, data_directory))
    context = _iter_validator_context(language, level, data_directory)
    cache = ValidationCache(cache_path, context) if cache_path else None
    for text in sentences:
        yield from run.validate_sentence(text, cache)
    yield from run.validate_end()
    if cache:
        cache.write_entries()


class _ValidatorRun:
    """One pass of the validator over a treebank.

    Between sentences, the validator remembers the ids that it has read, whether the last token has a space
    after it, and which kinds of annotation it has seen. The last two are part of a cache key. A cached
    sentence has no `parallel_id` and showed no new kind, so skipping it changes only the first two.
    """

    def __init__(self, validator: Any) -> None:
        from udtools.state import State

        self._validator, self._state = validator, State()
        self._get_seen = attrgetter(*(name for name in vars(self._state) if name.startswith("seen_")))

    def validate_sentence(self, text: str, cache: ValidationCache | None) -> list[ValidationFinding]:
        """Return the errors of the next sentence, and skip the validator if `cache` shows there are none."""
        state = self._state
        state.current_line += text.count("\n")
        # The validator sets the id late, and would report the first errors under the previous sentence.
        state.sentence_id = match[1].strip() if (match := _SENT_ID_COMMENT.search(text)) else ""
        if cache is None or state.sentence_id in state.known_sent_ids or "parallel_id" in text:
            return self._run_validator(text)
        seen = self._format_seen_flags()
        key = cache.compute_key(f"{seen}{state.spaceafterno_in_effect:d}{text}")
        if (lacks_final_space := cache.find_entry(key)) is not None:
            state.known_sent_ids.add(state.sentence_id)
            state.spaceafterno_in_effect = lacks_final_space
            return []
        findings = self._run_validator(text)
        if not (findings or state.delayed_feature_errors) and seen == self._format_seen_flags():
            cache.add_entry(key, state.spaceafterno_in_effect)
        return findings

    def validate_end(self) -> list[ValidationFinding]:
        """Return the errors of the treebank as a whole."""
        self._validator.validate_end(self._state)
        return self._drain_errors()

    def _format_seen_flags(self) -> str:
        return "".join(["1" if line else "0" for line in self._get_seen(self._state)])

    def _run_validator(self, text: str) -> list[ValidationFinding]:
        state, findings = self._state, []
        try:
            self._validator.validate_sentence(text.split("\n")[:-1], state)
        except Exception as error:  # the validator assumes that its earlier tests rejected malformed input
            findings.append(
                ValidationFinding(1, "unreadable", state.sentence_id, f"The validator raised {error!r}")
            )
        # Warnings wait here for the first feature, and would fill the memory if there is none.
        state.delayed_feature_errors = {
            test: delayed
            for test, delayed in state.delayed_feature_errors.items()
            if delayed["occurrences"][0]["incident"].is_error() and not state.seen_morpho_feature
        }
        return findings + self._drain_errors()

    def _drain_errors(self) -> list[ValidationFinding]:
        errors = [error for error in self._state.error_tracker if error.is_error()]
        self._state.error_tracker.clear()
        return [
            ValidationFinding(error.level, error.testid, error.sentid or "", error.message)
            for error in errors
        ]


def _iter_validator_context(language: str, level: int, data_directory: Path | None) -> Iterator[bytes]:
    """Yield everything besides the sentences that the validator's results depend on."""
    from importlib.metadata import version  # slow to import

    yield f"{language} {level} {version('udtools')} {version('udapi')} {sys.version}".encode()
    if data_directory:
        yield from ((data_directory / name).read_bytes() for name in DATA_FILE_NAMES)


def infer_validation_level(seed: Sequence[Sentence]) -> int:
    """Return the highest level that nearly all `seed` sentences pass, which new trees must then pass too."""
    sample = seed[:: len(seed) // _SEED_SAMPLE_SENTENCES + 1]
    for level in (UD_GUIDELINES, UD_FORMAT):
        if sum(
            not find_validation_errors(sentence, level) for sentence in sample
        ) >= _MIN_VALID_SEED_FRACTION * len(sample):
            return level
    return STRUCTURE_ONLY


def _load_validator(level: int, language: str, data_directory: Path | None) -> Any:
    """Return a validator with the label lists in `data_directory`, or with those of `udtools` for None."""
    if data_directory is None:
        return _get_cached_validator(level, language)
    from udtools.validator import Validator

    # Not memoized, because a download replaces the directory's files.
    return Validator(lang=language, level=level, datapath=str(data_directory), output=None)


@cache
def _get_cached_validator(level: int, language: str = "ud") -> Any:
    from udtools.validator import Validator  # slow to import, and `status` does not need it

    return Validator(lang=language, level=level, output=None)

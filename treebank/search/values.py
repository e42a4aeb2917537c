"""Read a word's or a sentence's value by key, and test it against strings and regular expressions."""

import math
import re
import time
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

from treebank.errors import TreebankError
from treebank.search.budget import StepLimitExceeded
from treebank.trees.sentence import Sentence, Word

SEARCH_COLUMNS = ("form", "lemma", "upos", "xpos", "deprel", "feats")
QUOTED = r'"(?:[^"\\]|\\.)*"'
_SLASHED = r"/(?:[^/\\]|\\.)+/i?(?=\s*(?:[|,;\]}]|$)|[ \t]*[\r\n])"
VALUE = rf'(?:re{QUOTED}|{_SLASHED}|{QUOTED}|[^\s"|,;\[\]{{}}]+)'
VALUES = rf"{VALUE}(?:\s*\|\s*{VALUE})*"

_MAX_REPETITIONS = 10_000  # the product of the counts in braces, which compiling a regex expands
_INITIAL_REGEX_SECONDS = 1.0
_REGEX_SECONDS_PER_VALUE = 0.0002
_CACHED_VALUES = 20_000


class ValueSet:
    """The alternatives of a test, such as `NOUN|"x y"|/a.*/`. An unquoted `*` stands for any value."""

    def __init__(self, alternatives: str) -> None:
        self.strings: set[str] = set()
        self._regexes = []
        for value in re.findall(VALUE, alternatives):
            if value == "*":
                self._regexes.append(_compile_regex(".*"))
            elif value.startswith('re"'):  # Grew writes these three operators with a backslash
                self._regexes.append(_compile_regex(re.sub(r"\\([|()])|(\\.)", r"\1\2", value[3:-1])))
            elif re.fullmatch(_SLASHED, value):
                source, _, flag = value[1:].rpartition("/")
                self._regexes.append(_compile_regex(source, regex.IGNORECASE | regex.FULLCASE if flag else 0))
            elif re.match(r'[^"].*/\w+=', value):
                raise TreebankError(f"The fallback with `/` in {value!r} is not supported.")
            else:
                self.strings.add(unquote(value))
        self._remaining_seconds = _INITIAL_REGEX_SECONDS
        self._matches_regex = lru_cache(_CACHED_VALUES)(self._run_regexes)

    def __contains__(self, value: str) -> bool:
        value = unicodedata.normalize("NFC", value)
        return value in self.strings or (bool(self._regexes) and self._matches_regex(value))

    def list_required(self) -> Sequence[str]:
        """Return the strings of which a matching value is one, or none if there is a regular expression."""
        return [] if self._regexes else sorted(self.strings)

    def _run_regexes(self, value: str) -> bool:
        for pattern in self._regexes:
            self._remaining_seconds += _REGEX_SECONDS_PER_VALUE
            start_time = time.thread_time()
            try:
                if pattern.fullmatch(value, timeout=max(self._remaining_seconds, 0), concurrent=False):
                    return True
            except TimeoutError:
                raise StepLimitExceeded(
                    f"The regular expression {pattern.pattern!r} is too slow. Avoid nested repetitions."
                ) from None
            finally:
                self._remaining_seconds -= time.thread_time() - start_time
        return False


def _compile_regex(source: str, flags: int = 0) -> regex.Pattern[str]:
    counts = re.findall(r"\{\D*?(\d[\d\s]*)", source)
    if math.prod(max(int("".join(count.split())), 1) for count in counts) > _MAX_REPETITIONS:
        raise TreebankError(f"The counts in the regular expression {source!r} exceed {_MAX_REPETITIONS:,}.")
    try:
        return regex.compile(source, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise TreebankError(f"The regular expression {source!r} is invalid: {error}.") from None


def quote(value: str) -> str:
    """Return `value` in double quotes, as a pattern requires for arbitrary text."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def unquote(value: str) -> str:
    """Return `value` without its double quotes and backslashes, if it is quoted."""
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value


def normalize_key(key: str) -> str:
    """Return the column, feature or MISC attribute `key`. Grew writes `Number[psor]` as `Number__psor`."""
    if key.islower() and key not in SEARCH_COLUMNS:
        raise TreebankError(
            f"There is no column {key!r}. Use {', '.join(SEARCH_COLUMNS)}, or a feature such as Case."
        )
    return re.sub(r"__(\w+)$", r"[\1]", key)


def get_word_value(word: Word, key: str) -> str | None:
    """Return the column `key` of `word`, or else the FEATS or MISC item `key`, or None."""
    if key in SEARCH_COLUMNS:
        return getattr(word, key)
    if key not in word.feats and key not in word.misc:
        return None
    items = (item.partition("=") for item in f"{word.feats}|{word.misc}".split("|"))
    return next((value for name, _, value in items if name == key), None)


def get_metadata_value(sentence: Sentence, key: str) -> str | None:
    """Return the value of the comment `key` or `meta::key`, or None."""
    value = sentence.get_comment(key)
    return sentence.get_comment(f"meta::{key}") if value is None else value


def get_relation_part(deprel: str, key: str) -> str | None:
    """Return Grew's part `1`, `2` or `deep` of a relation such as `comp:obj@pass`, or None."""
    label, _, deep = deprel.partition("@")
    universal, _, subtype = label.partition(":")
    return {"1": universal, "2": subtype, "deep": deep}[key] or None

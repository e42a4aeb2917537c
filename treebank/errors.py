"""Errors whose messages are written for users, and the references in such messages.

An error or a note refers to an option or a command by its command-line spelling in backticks:
`--encoding`, `--encoding utf-16` or `treebank withdraw NAME`. Commands print the message verbatim.
Pages replace each reference with their own form field or link, in `web/messages.py`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_REFERENCE = re.compile(r"`((?:treebank |--)([a-z][a-z-]*)(?: ([^`\n]+))?)`")


class TreebankError(Exception):
    """The base of all expected errors. Commands and pages show its message."""


class ConflictError(TreebankError):
    """The target has changed since the user read it, or is claimed by another user."""


class InputError(TreebankError):
    """An error at line number `line` of the input file named `source`."""

    def __init__(self, source: str, line: int, reason: str) -> None:
        super().__init__(f"{source}, line {line}: {reason}")
        self.source, self.line, self.reason = source, line, reason


class TreeError(TreebankError):
    """Arcs that do not form a tree. `word` is the id of an offending word."""

    def __init__(self, word: int, message: str) -> None:
        super().__init__(message)
        self.word = word


class Reference(NamedTuple):
    """An option or a command that a message names."""

    text: str  # without the backticks
    name: str  # such as "encoding" or "withdraw"
    argument: str | None  # all that follows the name

    @property
    def is_option(self) -> bool:
        """Whether it names an option, and not a command."""
        return self.text.startswith("--")


def split_message(message: str) -> Iterator[str | Reference]:
    """Yield the plain text and the references of `message`, in order."""
    start = 0
    for match in _REFERENCE.finditer(message):
        yield message[start : match.start()]
        yield Reference(match[1], match[2], match[3])
        start = match.end()
    yield message[start:]

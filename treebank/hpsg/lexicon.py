"""Read the lexical types of a grammar's entries from its TDL files."""

from collections.abc import Iterable
from pathlib import Path

from delphin import tdl
from delphin.exceptions import PyDelphinException

from treebank.errors import TreebankError


def read_lexical_types(paths: Iterable[Path]) -> dict[str, str]:
    """Return the type of each entry that has exactly one, by the entry's name in lower case."""
    lexical_types: dict[str, str] = {}
    for path in paths:
        try:
            file_types = {
                definition.identifier.lower(): str(definition.supertypes[0])
                for event, definition, _ in tdl.iterparse(path, encoding="utf-8-sig")
                if event == "TypeDefinition" and len(definition.supertypes) == 1
            }
        except (OSError, UnicodeError, PyDelphinException) as error:
            raise TreebankError(f"{path} cannot be read as TDL in UTF-8: {error}") from None
        if not file_types:
            raise TreebankError(f"{path} defines no entry of the form `name := type & [ … ].`")
        lexical_types |= file_types
    return lexical_types

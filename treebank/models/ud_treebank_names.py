"""Stanza's tables of languages and UD treebanks. They lag behind UD, but need no network."""

import runpy
from functools import cache
from importlib.metadata import distribution
from typing import Any

from treebank.formats.ud_repository import split_repository_name


def list_repository_names() -> list[str]:
    """Return names such as `UD_English-EWT`."""
    return sorted(set(_get_short_names().values()))


def get_repository_name(short_name: str) -> str | None:
    """Return `UD_English-EWT` for `en_ewt`, or None if the table lacks `short_name`."""
    return _get_short_names().get(short_name)


def get_language_names(code: str) -> set[str]:
    """Return every English name of the language `code`, spelled as in repository names."""
    constants = _run_table_module("constant")
    names = {
        split_repository_name(repository)[0]
        for short_name, repository in _get_short_names().items()
        if short_name.startswith(f"{code}_")
    }
    names.update(constants["extra_lcode_to_lang"].get(code, ()))
    if code in constants["lcode2lang"]:
        names.add(constants["lcode2lang"][code])
    return names


def _get_short_names() -> dict[str, str]:
    short_names: dict[str, str] = _run_table_module("short_name_to_treebank")["SHORT_NAMES"]
    return short_names


@cache
def _run_table_module(name: str) -> dict[str, Any]:
    """Return the globals of `stanza.models.common.<name>`. An import would also import torch."""
    return runpy.run_path(str(distribution("stanza").locate_file(f"stanza/models/common/{name}.py")))

"""Parsers for the files in which UD lists its languages, releases and parallel collections.

Each raises `ValueError` for content in another format, such as a proxy's error page.
"""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import yaml
from pydantic import BaseModel, Field, TypeAdapter

_Version = Annotated[str, Field(pattern=r"^\d{1,4}\.\d{1,4}$")]


class _Language(BaseModel):
    lcode: str


class _Release(BaseModel):
    treebanks: list[str]


class _ReleasesFile(BaseModel):
    releases: dict[_Version, _Release] = Field(min_length=1)
    renamed_after_release: dict[_Version, list[tuple[str, str]]] = {}


class VersionRange(NamedTuple):
    """The first and the last UD release that contain a treebank."""

    first: str
    last: str


class ReleaseHistory(NamedTuple):
    """The latest UD version, and the range of releases of each treebank."""

    latest_version: str
    treebanks: dict[str, VersionRange]  # by current repository name


def parse_version(version: str) -> tuple[int, ...]:
    """Return a sort key for a UD version, under which 2.9 precedes 2.10."""
    return tuple(map(int, version.split(".")))


def read_language_codes(path: Path) -> dict[str, str]:
    """Return the codes of `codes_and_flags.yaml` by language name, spelled as in repository names."""
    try:
        # BaseLoader builds only strings, lists and dicts. Other loaders read Norwegian's `no` as False.
        content = yaml.load(path.read_text("utf-8"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error
    languages = TypeAdapter(dict[str, _Language]).validate_python(content)
    return {name.replace(" ", "_"): language.lcode for name, language in languages.items()}


def read_release_history(path: Path) -> ReleaseHistory:
    """Return the content of `releases.json`. A renamed treebank keeps the releases of its old name."""
    content = _ReleasesFile.model_validate_json(path.read_bytes())
    versions = sorted(content.releases, key=parse_version)
    treebanks: dict[str, VersionRange] = {}
    for version in versions:
        for name in content.releases[version].treebanks:
            treebanks[name] = VersionRange(treebanks[name].first if name in treebanks else version, version)
        for old_name, new_name in content.renamed_after_release.get(version, ()):
            if old_name in treebanks:
                treebanks[new_name] = treebanks.pop(old_name)
    return ReleaseHistory(versions[-1], treebanks)


def read_parallel_collections(path: Path) -> frozenset[str]:
    """Return the collection ids that open the list items of `parallel.md`."""
    names = re.findall(r"^\* `([a-z]+)`:", path.read_text("utf-8"), re.MULTILINE)
    if not names:
        raise ValueError("no list item names a collection")
    return frozenset(names)


def read_contributing_notice(path: Path) -> bytes:
    """Return the bytes of `CONTRIBUTING.md`. UD revises the wording, so only the heading is checked."""
    content = path.read_bytes()
    if not content.startswith(b"# Contributing\n"):
        raise ValueError("the first line is not '# Contributing'")
    return content

"""The record that a model keeps of each treebank that it was pretrained on."""

from typing import TypedDict


class SourceRecord(TypedDict):
    """One pretraining treebank, as `models.snapshot` stores it."""

    name: str
    licence: str  # empty for related trees that were imported without one
    words: int  # in the two parsers' samples together


def format_source(source: SourceRecord) -> str:
    """Return the name, the sampled size and the license of `source`."""
    return ", ".join(filter(None, (source["name"], f"{source['words']:,} words", source["licence"])))

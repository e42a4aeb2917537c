"""Find and read the files of a UD treebank."""

from pathlib import Path

import click

from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.trees.sentence import Sentence


def find_split_file(treebank_directory: Path, *splits: str) -> Path:
    """Return the CoNLL-U file of the first of `splits` that the directory has. It may be compressed."""
    for split in splits:
        if path := next(treebank_directory.glob(f"*-ud-{split}.conllu*"), None):
            return path
    raise click.UsageError(f"{treebank_directory} has no {' or '.join(splits)} file.")


def read_split(treebank_directory: Path, *splits: str) -> list[Sentence]:
    """Return the trees of the first of `splits` that the directory has."""
    return read_trees(find_split_file(treebank_directory, *splits))


def read_trees(path: Path) -> list[Sentence]:
    """Return the trees of the CoNLL-U file at `path`."""
    return [entry.sentence for entry in conllu.read(Source(path, path.name).read_lines(), path.name)]

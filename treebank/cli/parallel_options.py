"""Shared arguments of the commands that read sentences with their corrections."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treebank.cli.options import encoding_option, make_enum_choice
from treebank.enums import FragmenterMethod
from treebank.errors import TreebankError

if TYPE_CHECKING:
    from treebank.formats.files import Source
    from treebank.formats.parallel import SentencePair

method_option = click.option(
    "--method",
    type=make_enum_choice(FragmenterMethod),
    help="Method of the fragmenter to use (default: the most recently trained one).",
)


def parallel_arguments(command: Any) -> Any:
    """Add SOURCE, CORRECTED, `--annotator` and `--encoding` to `command`."""
    for decorator in (
        encoding_option,
        click.option(
            "--annotator",
            default=0,
            help="Id of the annotator whose edits to apply from an M2 file (default: 0).",
        ),
        click.argument("corrected", required=False),
        click.argument("source"),
    ):
        command = decorator(command)
    return command


@contextmanager
def open_files(paths: Sequence[str], encoding: str) -> Iterator[list["Source"]]:
    """Open `paths` as sources. Directories are rejected, since each path must give exactly one source."""
    from treebank.formats.files import open_sources

    if directory := next((path for path in paths if Path(path).is_dir()), None):
        raise TreebankError(f"{directory} is a directory. Pass the files in it instead.")
    with open_sources(paths, encoding) as sources:
        yield sources


def read_pairs(source: str, corrected: str | None, annotator: int, encoding: str) -> list["SentencePair"]:
    """Read sentence pairs from two parallel files, or from the M2 file `source` if `corrected` is None."""
    from treebank.formats import parallel

    with open_files([source, *filter(None, [corrected])], encoding) as sources:
        pairs = parallel.read_aligned(*sources) if corrected else parallel.read_m2(sources[0], annotator)
    if not pairs:
        raise TreebankError(f"{source} has no sentence with a correction.")
    return pairs

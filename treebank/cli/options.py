"""Options and helpers that several commands use."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from treebank.enums import TIERS, InputFormat, State
from treebank.utils.logging import is_json_logging

if TYPE_CHECKING:
    from treebank.project import Project


def make_enum_choice(enum_class: type[StrEnum]) -> click.Choice[Any]:
    """Return a case-insensitive option type for the members of `enum_class`."""
    return click.Choice(enum_class, case_sensitive=False)


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON (default: text)."
)
encoding_option = click.option(
    "--encoding", default="utf-8", help="Character encoding of the input files (default: utf-8)."
)
format_option = click.option(
    "--format",
    type=make_enum_choice(InputFormat),
    help="Input format. text: running prose. paragraphs: one paragraph per line. lines: one sentence per "
    "line. tokens: one sentence per line, with spaces between words. conllu: tokenized sentences. jsonl, "
    'json, csv, tsv: one document per object or row, in the key or column "text" (default: by the file '
    "extension, otherwise text).",
)
encoder_option = click.option(
    "--encoder",
    metavar="NAME",
    help="Pretrained encoder: a Hugging Face model name, a directory, `none` or `auto`. Two "
    "comma-separated values select Stanza's and SuPar's encoder (default: training.encoder).",
)
output_option = click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Write the output to FILE (default: standard output)."
)
wait_option = click.option(
    "--wait",
    is_flag=True,
    help="Wait until everything is parsed, and start temporary workers if none is running (default: "
    "return once the jobs are queued).",
)
corpus_option = click.option(
    "--corpus",
    metavar="NAME",
    help="Use only this corpus, named as in `treebank status` (default: all corpora).",
)


def _parse_metadata(
    context: click.Context, parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    from treebank.formats.text import normalize_metadata

    metadata = normalize_metadata(
        dict(assignment.partition("=")[::2] for assignment in assignments if assignment.isprintable())
    )
    if len(metadata) < len(assignments):
        raise click.BadParameter("Write KEY=VALUE, each key once and in up to 1,000 characters.")
    return metadata


meta_option = click.option(
    "--meta",
    multiple=True,
    callback=_parse_metadata,
    metavar="KEY=VALUE",
    help="Metadata of the input files, such as genre or licence. May be repeated (default: none).",
)


author_option = click.option(
    "--as",
    "author",
    metavar="NAME",
    help="Account to record as the author of the corrections (default: `external`).",
)


def tier_option(*default: State) -> Callable[[Any], Any]:
    """Return the `--tier` option decorator with the `default` tiers."""
    default_tiers = ",".join(default)
    return click.option(
        "--tier",
        "tiers",
        default=default_tiers,
        callback=_parse_tiers,
        metavar="T,...",
        help=f"Comma-separated tiers to include, from {', '.join(TIERS)} (default: {default_tiers}).",
    )


def _parse_tiers(context: click.Context, parameter: click.Parameter, value: str) -> tuple[State, ...]:
    names = [name.strip() for name in value.split(",")]
    if unknown := set(names) - set(TIERS):
        raise click.BadParameter(f"{unknown.pop()!r} is not one of {', '.join(TIERS)}.")
    return tuple(map(State, names))


def get_project_directory() -> Path:
    """Return the project directory that `-C` selects."""
    return click.get_current_context().obj


@contextmanager
def open_current_project() -> Iterator["Project"]:
    """Open the project that `-C` selects, and make its `device` setting the default of this process."""
    from treebank.models.device_selection import set_default_device
    from treebank.project import open_project

    with open_project(get_project_directory()) as project:
        set_default_device(project.settings.device)
        yield project


def print_message(message: str) -> None:
    """Print `message` to standard error, as a log record if the log format is JSON."""
    if is_json_logging():
        logging.getLogger(__name__).info("%s", click.unstyle(message))
    else:
        click.echo(message, err=True)


def print_result(result: Any, as_json: bool, format_text: Callable[[Any], str]) -> None:
    """Print `result` to standard output, as JSON or as `format_text(result)`."""
    click.echo(json.dumps(result, indent=2, ensure_ascii=False) if as_json else format_text(result))


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """Open `path` for an atomic write. None and `-` select standard output."""
    from treebank.formats.files import open_atomic

    if path is None or str(path) == "-":
        yield sys.stdout
    else:
        with open_atomic(path) as file:
            yield file

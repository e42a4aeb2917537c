"""`treebank parse`: parse files with the active model or with a model archive."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from treebank.cli.options import (
    encoding_option,
    format_option,
    open_current_project,
    open_output,
    output_option,
)
from treebank.enums import InputFormat
from treebank.utils.progress import open_progress_bar


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--model",
    "model_path",
    type=Path,
    metavar="FILE",
    help="Parse with this archive from `treebank models export`, without a project (default: the "
    "project's active model).",
)
@format_option
@click.option(
    "--parser",
    metavar="NAME",
    help="Write the trees of one parser, stanza or supar (default: the ensemble's trees).",
)
@encoding_option
@output_option
def parse(
    files: tuple[str, ...],
    model_path: Path | None,
    format: InputFormat | None,
    parser: str | None,
    encoding: str,
    output: Path | None,
) -> None:
    """Parse files and write the best trees as CoNLL-U.

    Each sentence is marked with the parsers' agreement and the confidence. Nothing is stored.
    """
    from treebank.formats import conllu
    from treebank.formats.files import open_sources

    with (
        nullcontext(model_path) if model_path else open_current_project() as model_or_project,
        open_sources(files, encoding) as sources,
        open_output(output) as file,
        open_progress_bar("Parsing") as on_progress,
    ):
        if isinstance(model_or_project, Path):
            from treebank.standalone.model import parse_files_with_archive

            results = parse_files_with_archive(model_or_project, sources, format, parser, on_progress)
        else:
            from treebank.operations.pipeline.parse_files import parse_files

            results = parse_files(model_or_project, sources, format, parser, on_progress)
        for sentence, _ in results:
            file.write(conllu.encode(sentence))
            if file is sys.stdout:
                file.flush()

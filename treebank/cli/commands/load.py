"""The `load` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from treebank.cli.commands.corpora import add_metadata, print_ingest_reports
from treebank.cli.formatting import project as project_formatting
from treebank.cli.options import (
    encoding_option,
    format_option,
    json_option,
    meta_option,
    open_current_project,
    print_message,
    wait_option,
)
from treebank.enums import InputFormat
from treebank.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from treebank.operations.corpora.ingest import IngestReport
    from treebank.project import Project


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@format_option
@click.option(
    "--keep-duplicates",
    is_flag=True,
    help="Also load sentences that another corpus already contains (default: skip them).",
)
@click.option(
    "--keep-annotation",
    is_flag=True,
    help="Keep the lemmas, tags, features, heads and relations of a CoNLL-U file, and predict only the "
    "cells that are _ (default: predict all).",
)
@wait_option
@meta_option
@encoding_option
@json_option
def load(
    files: tuple[str, ...],
    format: InputFormat | None,
    keep_duplicates: bool,
    keep_annotation: bool,
    wait: bool,
    meta: dict[str, str],
    encoding: str,
    as_json: bool,
) -> None:
    """Load raw text for the workers to parse. Sentences that are already stored are skipped."""
    from treebank.formats.files import open_sources
    from treebank.operations.corpora.text_loader import load_text
    from treebank.operations.inference.parser import require_active_model

    with open_current_project() as project:
        if wait:
            with project.sessions() as session:
                require_active_model(session)
        with open_sources(files, encoding) as sources, open_progress_bar("Loading") as on_progress:
            ingest_reports = load_text(
                project, add_metadata(sources, meta), format, on_progress, keep_duplicates, keep_annotation
            )
        finish_loading(project, ingest_reports, wait, as_json)


def finish_loading(
    project: "Project", ingest_reports: list["IngestReport"], wait: bool, as_json: bool
) -> None:
    """Dispatch the parse jobs, wait for them if `wait`, and print the reports and sentence counts."""
    from treebank.operations.admin.status import get_project_status
    from treebank.operations.jobs.dispatcher import dispatch_jobs
    from treebank.operations.pipeline.supervisor import wait_until_parsed

    dispatch_jobs(project)
    if wait:
        with open_progress_bar("Parsing", unit="words") as on_progress:
            wait_until_parsed(project, on_progress)
    print_ingest_reports([asdict(ingest_report) for ingest_report in ingest_reports], as_json)
    with project.sessions() as session:
        print_message(project_formatting.format_load_summary(get_project_status(session), wait))

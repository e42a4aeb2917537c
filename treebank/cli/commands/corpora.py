"""Commands that move sentences in and out: import, export, update and withdraw."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from treebank.cli.formatting import project as project_formatting
from treebank.cli.options import (
    author_option,
    corpus_option,
    encoding_option,
    json_option,
    make_enum_choice,
    meta_option,
    open_current_project,
    open_output,
    output_option,
    print_message,
    print_result,
    tier_option,
)
from treebank.enums import TIERS, DataSplit, ExportFormat, GoldUsage, State
from treebank.errors import TreebankError
from treebank.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from treebank.formats.files import Source

_annotator_option = click.option(
    "--annotator",
    metavar="NAME",
    help="Use the trees with `# user_id = NAME`, where the files have trees by several annotators "
    "(default: refuse such files).",
)


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--split",
    type=make_enum_choice(DataSplit),
    help="Split of the imported trees (default: from a UD file name, otherwise assigned by document).",
)
@click.option(
    "--use",
    type=make_enum_choice(GoldUsage),
    default="treebank",
    help="Purpose of the trees. treebank: training, evaluation and export. training: excluded from "
    "exports. related: another language, excluded from exports and evaluation (default: "
    "treebank).",
)
@click.option(
    "--skip-bad", is_flag=True, help="Skip malformed sentences and list them (default: refuse the file)."
)
@_annotator_option
@meta_option
@encoding_option
@json_option
def import_treebank(
    files: tuple[str, ...],
    split: DataSplit | None,
    use: GoldUsage,
    skip_bad: bool,
    annotator: str | None,
    meta: dict[str, str],
    encoding: str,
    as_json: bool,
) -> None:
    """Import gold trees to train and evaluate the parsers.

    FILE is a CoNLL-U, CoNLL-U Plus or CoNLL-X (.conll) file, a directory, a URL, or the name of a UD
    treebank such as UD_English-EWT.
    """
    from treebank.operations.corpora.download import open_gold_sources
    from treebank.operations.corpora.gold_importer import import_gold

    with (
        open_current_project() as project,
        open_gold_sources(files, encoding, project.settings) as sources,
        open_progress_bar("Importing") as on_progress,
    ):
        ingest_reports = import_gold(
            project, add_metadata(sources, meta), split, on_progress, use, skip_bad, annotator
        )
    print_ingest_reports([asdict(ingest_report) for ingest_report in ingest_reports], as_json)


@click.command()
@tier_option(*TIERS)
@click.option(
    "--split", type=make_enum_choice(DataSplit), help="Export only this split (default: all splits)."
)
@corpus_option
@click.option(
    "--all",
    "with_queued",
    is_flag=True,
    help="Also export the queued sentences, with `# tier = unreviewed` (default: off).",
)
@click.option(
    "--annotator",
    metavar="NAME",
    help="Export only the sentences that this annotator decided last (default: no filter).",
)
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Omit automatically parsed trees with a confidence below PERCENT (default: 0).",
)
@click.option(
    "--format",
    "kind",
    type=make_enum_choice(ExportFormat),
    default="conllu",
    help="Output format (default: conllu).",
)
@click.option(
    "--editable",
    is_flag=True,
    help="Add each sentence's revision as a comment, for `treebank update` (default: off).",
)
@output_option
@json_option
def export(
    tiers: tuple[State, ...],
    split: DataSplit | None,
    corpus: str | None,
    with_queued: bool,
    annotator: str | None,
    min_confidence: float,
    kind: ExportFormat,
    editable: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Export the treebank in corpus order."""
    from treebank.operations.corpora import exporter

    if as_json and output is None:
        raise click.UsageError("--json reports on standard output, so the trees need -o FILE.")
    states = (*tiers, State.QUEUED) if with_queued else tiers
    export_filter = exporter.ExportFilter(states, split, corpus, annotator, min_confidence, kind, editable)
    with (
        open_current_project() as project,
        open_output(output) as file,
        open_progress_bar("Exporting", "sentences") as on_progress,
    ):
        summary = vars(exporter.write_export(project, export_filter, file, on_progress))
    if as_json:
        print_result(summary, as_json, project_formatting.format_export_summary)
    else:
        print_message(project_formatting.format_export_summary(summary))


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--apply", is_flag=True, help="Store the changes (default: only show them).")
@click.option(
    "--skip-refused",
    is_flag=True,
    help="Store the valid changes even if some sentences are refused (default: store nothing in that case).",
)
@author_option
@_annotator_option
@click.option(
    "--checked-whole",
    is_flag=True,
    help="Mark the changed trees as fully reviewed: an annotator has read every arc and tag (default: off).",
)
@encoding_option
@json_option
def update(
    files: tuple[str, ...],
    apply: bool,
    skip_refused: bool,
    author: str | None,
    annotator: str | None,
    checked_whole: bool,
    encoding: str,
    as_json: bool,
) -> None:
    """Import corrections that were made to an export in another tool.

    Sentences are matched by sent_id, or without one by their text, and each change becomes a new revision.
    """
    from treebank.formats import conllu
    from treebank.formats.files import open_sources
    from treebank.operations.annotation import external_edits

    with open_current_project() as project, open_sources(files, encoding, conllu.SUFFIXES) as sources:
        summary = external_edits.apply_external_edits(
            project,
            sources,
            external_edits.UpdateOptions(apply, skip_refused, author, checked_whole, annotator),
        )
    print_result(vars(summary), as_json, project_formatting.format_update_summary)
    if apply and not summary.applied:
        raise TreebankError(
            "Nothing was stored, since some sentences are refused. Export those again and redo their "
            "corrections, or store the rest with `--skip-refused`."
        )


@click.command()
@click.argument("corpus")
@click.option(
    "--work",
    type=click.Choice(["keep", "discard"]),
    help="Keep or discard the sentences that annotators have worked on (default: refuse if there are any).",
)
@json_option
def withdraw(corpus: str, work: Literal["keep", "discard"] | None, as_json: bool) -> None:
    """Delete CORPUS, which was loaded or imported by mistake."""
    from treebank.operations.corpora import deletion

    with open_current_project() as project, project.sessions.begin() as session:
        counts = deletion.delete_corpus(session, corpus, work)
    print_result(counts, as_json, "Sentences withdrawn: {withdrawn:,}. Kept: {kept:,}.".format_map)


@click.command()
@click.argument("corpus")
@click.option(
    "--split",
    type=click.Choice([*map(str, DataSplit), "auto"], case_sensitive=False),
    required=True,
    help="Target split. auto: sample train, dev and test by document.",
)
@json_option
def move(corpus: str, split: str, as_json: bool) -> None:
    """Move CORPUS to another split. A released sentence cannot be moved."""
    from treebank.operations.releases.splits import move_corpus

    target = None if split == "auto" else DataSplit(split)
    with open_current_project() as project, project.sessions.begin() as session:
        corpus_move = move_corpus(session, corpus, target, project.settings.splits.held_out)
    for remark in corpus_move.remarks:
        print_message(remark)
    print_result(asdict(corpus_move), as_json, project_formatting.format_corpus_move)


def add_metadata(sources: Sequence["Source"], meta: dict[str, str]) -> list["Source"]:
    """Return copies of `sources` with `meta` merged into their metadata."""
    return [replace(source, meta={**source.meta, **meta}) for source in sources]


def print_ingest_reports(ingest_reports: list[dict[str, object]], as_json: bool) -> None:
    """Print the warnings of `ingest_reports` to standard error and their summary to standard output."""
    for note in project_formatting.format_ingest_warnings(ingest_reports):
        print_message(note)
    print_result({"files": ingest_reports}, as_json, project_formatting.format_ingest_reports)

"""Commands that prepare and publish releases: splits, validate and release."""

import json
import sys
from pathlib import Path

import click

from treebank.cli.formatting import releases
from treebank.cli.options import json_option, open_current_project, print_message, print_result, tier_option
from treebank.enums import TIERS, DataSplit, State, format_count
from treebank.utils.progress import open_progress_bar


@click.command()
@click.option(
    "--check",
    "words",
    type=click.IntRange(1),
    metavar="WORDS",
    help="Queue held-out documents with about WORDS words for a full review (default: queue nothing).",
)
@click.option(
    "--split",
    type=click.Choice(["dev", "test"]),
    default="dev",
    help="Split from which --check takes documents (default: dev).",
)
@click.option(
    "--redraw",
    is_flag=True,
    help="Reassign documents without an official or chosen split to meet UD's minimum sizes (default: off).",
)
@json_option
def splits(words: int | None, split: str, redraw: bool, as_json: bool) -> None:
    """Show the sizes of the train, dev and test splits.

    Optionally reassign documents, or queue held-out documents for a full review.
    """
    from treebank.operations.corpora import holdout
    from treebank.operations.releases import splits as release_splits

    with open_current_project() as project, project.sessions.begin() as session:
        if redraw:
            print_message(f"Moved {format_count(release_splits.reassign_splits(session), 'document')}.")
        if words:
            queued_word_count = holdout.request_review(session, DataSplit(split), words)
            print_message(
                f"{queued_word_count:,} words of {split} now come first in the queue, for a full review."
            )
        result = release_splits.describe_splits(session)
    print_result(result, as_json, releases.format_splits)


@click.command()
@tier_option(*TIERS)
@json_option
def validate(tiers: tuple[State, ...], as_json: bool) -> None:
    """List the validation errors at all five UD levels.

    Also list the requirements for a UD release that the treebank does not meet.
    """
    from treebank.operations.releases import ud_checks

    with open_current_project() as project, open_progress_bar("Validating", "sentences") as on_progress:
        result = ud_checks.validate_project(project, tiers, on_progress)
    print_result(result, as_json, releases.format_validation)


@click.command()
@click.argument("version", required=False)
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="DIR",
    help="Output directory, which must be new or empty. Required with VERSION.",
)
@click.option(
    "--ud",
    is_flag=True,
    help="Build a Universal Dependencies release, of gold and fully reviewed trees only (default: off).",
)
@tier_option(*TIERS)
@click.option(
    "--despite-faults",
    is_flag=True,
    help="Release even if trees have UD format errors. Cannot be combined with --ud (default: refuse).",
)
@click.option(
    "--diff",
    nargs=2,
    metavar="A B",
    help="Show the changes from release A to release B, and build nothing (default: off).",
)
@click.option("--list", "listing", is_flag=True, help="List the releases, and build nothing (default: off).")
@json_option
def release(
    version: str | None,
    output: Path | None,
    ud: bool,
    tiers: tuple[State, ...],
    despite_faults: bool,
    diff: tuple[str, str] | None,
    listing: bool,
    as_json: bool,
) -> None:
    """Freeze, validate and write the release VERSION.

    Running the command again for the same VERSION writes identical files.
    """
    from treebank.operations.releases import builder, store

    if bool(version and output) + bool(diff) + listing != 1:
        raise click.UsageError("Give VERSION and -o DIR, or --diff A B, or --list.")
    with open_current_project() as project, project.sessions() as session:
        if listing:
            print_result({"releases": store.list_releases(session)}, as_json, releases.format_release_list)
        elif diff:
            changes = store.diff_releases(session, *(store.find_release(session, name) for name in diff))
            change_records = (
                {**change._asdict(), "details": store.describe_change(session, change)} for change in changes
            )
            if as_json:
                click.echo(json.dumps({"changes": list(change_records)}, indent=2, ensure_ascii=False))
            else:
                sys.stdout.writelines(releases.format_release_diff(change_records))
        elif version and output:
            if version not in (stored["version"] for stored in store.list_releases(session)):
                store.require_empty_directory(
                    store.resolve_output_directory(output, project.settings.release.name if ud else None)
                )
            with open_progress_bar("Validating", "sentences") as on_progress:
                release_row = builder.build_release(
                    project, builder.ReleaseOptions(version, tiers, ud, despite_faults), on_progress
                )
            store.write_release_directory(
                session, release_row, directory := store.resolve_output_directory(output, release_row.ud_name)
            )
            print_result(
                {**store.describe_release(release_row), "folder": str(directory)},
                as_json,
                releases.format_release,
            )

"""The `treebank hpsg` commands, which import, load, evaluate and export a grammar's profiles."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treebank.cli.commands.corpora import print_ingest_reports
from treebank.cli.commands.load import finish_loading
from treebank.cli.formatting import metrics
from treebank.cli.options import (
    corpus_option,
    encoding_option,
    json_option,
    make_enum_choice,
    open_current_project,
    open_output,
    output_option,
    print_message,
    print_result,
    tier_option,
    wait_option,
)
from treebank.enums import MAX_READINGS, TIERS, DataSplit, InputFormat, State
from treebank.errors import TreebankError
from treebank.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from treebank.hpsg.profile_reader import ProfileContents

readings_option = click.option(
    "--readings",
    type=click.IntRange(1, 10_000),
    default=MAX_READINGS,
    help=f"Maximum number of readings to keep per item (default: {MAX_READINGS}).",
)


def profile_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add PROFILE..., `--rules` and `--encoding` to `command`."""
    rules_option = click.option(
        "--rules",
        metavar="FILE",
        help="Rule table that gives the head daughter and relations of each grammar rule "
        "(default: the built-in SRG or ERG table that matches the profile).",
    )
    return click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)(
        rules_option(encoding_option(command))
    )


def _read_profiles(
    paths: tuple[str, ...], rules_path: str | None, encoding: str, max_readings: int = MAX_READINGS
) -> list["ProfileContents"]:
    from treebank.formats.files import check_encoding, open_sources
    from treebank.hpsg.profile_reader import read_profile
    from treebank.hpsg.profiles import Profile, find_profiles
    from treebank.hpsg.rules import read_rule_table

    check_encoding(encoding)
    with open_sources(filter(None, [rules_path])) as sources:
        table = read_rule_table(sources[0].read_lines(), sources[0].name) if sources else None
    directories, profiles = find_profiles(paths), []
    with open_progress_bar("Reading") as report:
        for directory in directories:
            profiles.append(read_profile(Profile(directory, encoding), table, max_readings))
            report(len(profiles), len(directories))
    return profiles


@click.group()
def hpsg() -> None:
    """Treebank the readings of a DELPH-IN grammar in [incr tsdb()] profiles."""


@hpsg.command()
@profile_options
@output_option
def convert(profiles: tuple[str, ...], rules: str | None, encoding: str, output: Path | None) -> None:
    """Convert the preferred derivations to CoNLL-U. Needs no project."""
    from treebank.formats import conllu

    profile_contents = _read_profiles(profiles, rules, encoding)
    with open_output(output) as file:
        for contents in profile_contents:
            file.write(conllu.dumps(trees := contents.build_gold_trees()))
            for message in (
                *contents.warnings,
                f"{len(trees):,} of {len(contents.entries):,} items have a preferred reading",
            ):
                print_message(f"{contents.profile.directory}: {message}.")


@hpsg.command("import")
@profile_options
@click.option(
    "--split",
    type=make_enum_choice(DataSplit),
    help="Split to store the items in (default: assigned automatically, in blocks of 20 items).",
)
@json_option
def import_(
    profiles: tuple[str, ...], rules: str | None, encoding: str, split: DataSplit | None, as_json: bool
) -> None:
    """Import treebanked profiles as gold data. A new project becomes an HPSG project."""
    from treebank.operations.hpsg.importer import store_profiles

    with open_current_project() as project:
        receipts = store_profiles(project, _read_profiles(profiles, rules, encoding), True, split)
    print_ingest_reports(list(map(asdict, receipts)), as_json)


@hpsg.command()
@profile_options
@readings_option
@wait_option
@json_option
def load(
    profiles: tuple[str, ...], rules: str | None, encoding: str, readings: int, wait: bool, as_json: bool
) -> None:
    """Load parsed profiles for annotation. Existing preferences are ignored."""
    from treebank.operations.hpsg.importer import store_profiles
    from treebank.operations.inference.parser import require_active_model

    with open_current_project() as project:
        if wait:
            with project.sessions() as session:
                require_active_model(session)
        receipts = store_profiles(project, _read_profiles(profiles, rules, encoding, readings), False)
        finish_loading(project, receipts, wait, as_json)


@hpsg.command()
@click.argument("folder", metavar="DIR", type=Path)
@tier_option(*TIERS)
@corpus_option
@click.option(
    "--lexicon",
    "lexicon_paths",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="TDL lexicon of the grammar, used to export decisions on lexical types. Repeatable "
    "(default: only the types that the profile records).",
)
@json_option
def export(
    folder: Path, tiers: tuple[State, ...], corpus: str | None, lexicon_paths: tuple[Path, ...], as_json: bool
) -> None:
    """Export each corpus's profile under DIR, with its preferences and decisions."""
    from treebank.operations.hpsg.exporter import export_profiles

    def format_summaries(result: Any) -> str:
        return "\n".join(
            f"{folder / summary['profile']}: "
            + ", ".join(f"{count:,} {state}" for state, count in summary["items"].items())
            for summary in result["profiles"]
        )

    with open_current_project() as project:
        print_result(
            {"profiles": export_profiles(project, folder, tiers, corpus, lexicon_paths)},
            as_json,
            format_summaries,
        )


@hpsg.command()
@profile_options
@json_option
def evaluate(profiles: tuple[str, ...], rules: str | None, encoding: str, as_json: bool) -> None:
    """Evaluate the active model on treebanked profiles that include the competing readings.

    The output is that of `treebank evaluate`.
    """
    from treebank.operations.training.evaluation import evaluate_trees

    with open_current_project() as project:
        gold = [
            tree
            for contents in _read_profiles(profiles, rules, encoding)
            for tree in contents.build_gold_trees()
        ]
        with open_progress_bar("Evaluating") as report:
            print_result(evaluate_trees(project, gold, False, report), as_json, metrics.format_evaluation)


@hpsg.command()
@click.argument("file")
@click.option(
    "--grammar",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Grammar image compiled for ACE.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=Path,
    metavar="PROFILE",
    help="Directory to write the profile to. It must not exist.",
)
@click.option("--ace", "program", default="ace", help="Name or path of the ACE executable (default: ace).")
@readings_option
@encoding_option
def parse(file: str, grammar: Path, output: Path, program: str, readings: int, encoding: str) -> None:
    """Parse FILE, one sentence per line, with ACE into a profile for `hpsg load`. Needs no project."""
    from treebank.formats import text
    from treebank.formats.files import open_sources, stage_file
    from treebank.hpsg.ace import parse_with_ace

    if output.exists():
        raise TreebankError(f"{output} exists already. Pass a new directory to --output.")
    with open_sources([file], encoding) as sources:
        lines = [
            passage.text.strip() for source in sources for passage in text.read(source, InputFormat.LINES)
        ]
    with stage_file(output) as temp_directory, open_progress_bar("Parsing") as report:
        parse_with_ace(lines, grammar, program, readings, temp_directory, report)
    print_message(f"Wrote {output}. Next: treebank hpsg load {output}")

"""The `treebank roles` commands, which filter out semantic dependencies caused by errors in a sentence."""

from pathlib import Path

import click

from treebank.cli.formatting.metrics import JsonObject, format_metrics, format_table
from treebank.cli.options import (
    encoding_option,
    format_option,
    json_option,
    open_current_project,
    open_output,
    output_option,
    print_message,
    print_result,
)
from treebank.cli.parallel_options import method_option, open_files
from treebank.enums import DEFAULT_ROLE_RECALL_PERCENT, MAX_ERROR_BUCKET, FragmenterMethod, InputFormat
from treebank.utils.progress import open_progress_bar

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
parallel_files_argument = click.argument("files", metavar="SOURCE CORRECTED", nargs=2)
keep_option = click.option(
    "--keep",
    type=click.IntRange(1, 100),
    default=DEFAULT_ROLE_RECALL_PERCENT,
    metavar="PERCENT",
    help="Percentage of correct dependencies to keep. A lower value also drops more wrong ones "
    f"(default: {DEFAULT_ROLE_RECALL_PERCENT}).",
)


@click.group()
def roles() -> None:
    """Filter semantic roles in CoNLL-2009 or Universal Propositions files."""


@roles.command()
@parallel_files_argument
@method_option
@encoding_option
@json_option
def train(files: tuple[str, str], method: FragmenterMethod | None, encoding: str, as_json: bool) -> None:
    """Train the role filter on a labeler's output for sentences and their corrections."""
    from treebank.formats.roles import read_aligned
    from treebank.operations.ungrammatical.roles import train_filter

    with (
        open_files(files, encoding) as sources,
        open_current_project() as project,
        open_progress_bar("Parsing") as report,
    ):
        metadata = train_filter(project, read_aligned(*sources), method, report)
    print_result(metadata, as_json, lambda _: f"Trained the filter on {metadata['sentences']:,} sentences.")


@roles.command("filter")
@files_argument
@keep_option
@encoding_option
@output_option
def filter_(files: tuple[str, ...], keep: int, encoding: str, output: Path | None) -> None:
    """Replace each role that is probably wrong with `_`, and leave the rest unchanged."""
    from treebank.formats.roles import read
    from treebank.operations.ungrammatical.roles import filter_roles

    with (
        open_files(files, encoding) as sources,
        open_current_project() as project,
        open_output(output) as file,
    ):
        # This first pass also validates the files before any output is written.
        total_count = sum(len(sentence.dependencies) for source in sources for sentence in read(source))
        sentences = (sentence for source in sources for sentence in read(source))
        retained_count = processed_count = 0
        with open_progress_bar("Filtering") as report:
            for sentence, dropped_count in filter_roles(project, sentences, keep):
                file.write(sentence.encode())
                retained_count += len(sentence.dependencies)
                processed_count += len(sentence.dependencies) + dropped_count
                report(processed_count, total_count)
    print_message(f"Dropped {total_count - retained_count:,} of {total_count:,} dependencies.")


@roles.command()
@parallel_files_argument
@keep_option
@method_option
@encoding_option
@json_option
def evaluate(
    files: tuple[str, str], keep: int, method: FragmenterMethod | None, encoding: str, as_json: bool
) -> None:
    """Cross-validate the role filter in 10 folds, with and without fragment features."""
    from treebank.formats.roles import read_aligned
    from treebank.operations.ungrammatical.roles import evaluate_filter

    with (
        open_files(files, encoding) as sources,
        open_current_project() as project,
        open_progress_bar("Parsing") as report,
    ):
        result = evaluate_filter(project, read_aligned(*sources), keep, method, report)
    print_result(result, as_json, _format_evaluation)


@roles.command("train-labeller")
@files_argument
@encoding_option
@json_option
def train_labeller(files: tuple[str, ...], encoding: str, as_json: bool) -> None:
    """Train the built-in role labeler on the project's parses.

    Use it if you have no other semantic role labeler.
    """
    from treebank.formats.roles import read
    from treebank.operations.ungrammatical import roles

    with (
        open_files(files, encoding) as sources,
        open_current_project() as project,
        open_progress_bar("Parsing") as report,
    ):
        metadata = roles.train_labeler(
            project, [sentence for source in sources for sentence in read(source)], report
        )
    print_result(
        metadata,
        as_json,
        lambda _: f"F1 on the held-out 10% of sentences: {format_metrics(metadata, ['f1'])[0]}",
    )


@roles.command()
@files_argument
@format_option
@encoding_option
@output_option
def label(files: tuple[str, ...], format: InputFormat | None, encoding: str, output: Path | None) -> None:
    """Label text with the built-in role labeler, and write Universal Propositions."""
    from treebank.formats.files import open_sources
    from treebank.operations.ungrammatical import roles

    with (
        open_current_project() as project,
        open_sources(files, encoding) as sources,
        open_output(output) as file,
        open_progress_bar("Parsing") as report,
    ):
        file.writelines(sentence.encode() for sentence in roles.label_files(project, sources, format, report))


def _format_evaluation(result: JsonObject) -> str:
    groups = {
        "all": result,
        **{
            f"errors: {count}{'+' if count == MAX_ERROR_BUCKET else ''}": group
            for count, group in result["by_errors"].items()
        },
        **{f"error in: {location}": group for location, group in result["by_role"].items()},
    }
    rows = [
        (
            name,
            f"{group['dependencies']:,}",
            *(
                "{} ({})".format(*format_metrics(scores, ["fdr", "kept"]))
                for scores in group["filters"].values()
            ),
        )
        for name, group in groups.items()
    ]
    heading = "False discovery rate, with the percentage of correct dependencies kept in parentheses."
    return f"{heading}\n\n{format_table(('', 'dependencies', *result['filters']), rows)}"

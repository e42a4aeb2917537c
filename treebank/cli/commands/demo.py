"""`treebank demo`: run the full workflow on the bundled sample, through the ordinary commands."""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from treebank.cli.commands.server import host_option, port_option
from treebank.cli.options import encoder_option, get_project_directory, print_message
from treebank.errors import TreebankError

_MARKER_FILE = "DEMO.txt"
_NOTICE = (
    "This is a demo project. Its sample text was written for ensemble-treebank, and the seed's trees are "
    "model-labelled, so the scores do not measure accuracy."
)


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default="treebank-demo")
@click.option(
    "--no-serve", is_flag=True, help="Exit before serving the annotation queue (default: serve it)."
)
@encoder_option
@host_option
@port_option
def demo(folder: Path, no_serve: bool, encoder: str | None, host: str, port: int) -> None:
    """Run the full workflow on a bundled sample, then serve the queue.

    The project is created in DIR (default: treebank-demo). Running the command again resumes it.
    """
    from treebank.config import SETTINGS_FILE
    from treebank.project import open_project
    from treebank.storage.model_files import get_active_model

    directory = get_project_directory() / folder
    sample = files("treebank.sample")
    print_message(_NOTICE)
    if not (directory / SETTINGS_FILE).exists():
        _run_command(Path(), "init", str(directory), "--lang", "en")
        (directory / _MARKER_FILE).write_text(_NOTICE + "\n")
    elif not (directory / _MARKER_FILE).exists():
        raise TreebankError(
            f"{directory} is a project of your own, and the demo would add to it. Pass another directory."
        )
    with open_project(directory) as project:  # keeps the database running between the commands
        with project.sessions() as session:
            is_trained = get_active_model(session) is not None
        if not is_trained:
            # The sample's dev split is too small to show that a minimum precision is met.
            _run_command(directory, "config", "selection.min_precision", "0")
            _run_command(directory, "config", "training.preset", "quick")
            _run_command(directory, "config", "training.effort", "0.6")
            _run_command(directory, "import", str(sample / "seed.conllu"))
            _run_command(directory, "train", *(("--encoder", encoder) if encoder else ()))
        _run_command(directory, "load", str(sample / "raw.txt"), "--wait")
        _run_command(directory, "export", "-o", str(directory / "treebank.conllu"))
        if no_serve:
            print_message(
                f"\nTo annotate the queued sentences: treebank -C {shlex.quote(str(directory))} serve"
            )
        else:
            _run_command(directory, "serve", "--host", host, "--port", str(port))


def _run_command(directory: Path, *arguments: str) -> None:
    root_context = click.get_current_context().find_root()
    command_line = [*(("-C", str(directory)) if directory != Path() else ()), *arguments]
    print_message(click.style(f"\n$ treebank {shlex.join(command_line)}", bold=True))
    with root_context.command.make_context("treebank", command_line) as context:
        root_context.command.invoke(context)

"""The entry point: command registration, signal handling and error reporting."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from treebank.cli.commands import (
    corpora,
    demo,
    fluency,
    fragments,
    hpsg,
    lexicon,
    load,
    models,
    parse,
    project,
    releases,
    robustness,
    roles,
    scheme,
    search,
    server,
    simulate,
    train,
)
from treebank.errors import TreebankError
from treebank.utils.logging import LOG_FORMAT_VARIABLE, configure_logging, is_json_logging
from treebank.utils.system import configure_numeric_libraries, limit_hub_timeouts, reduce_gc_frequency


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "-C",
    "folder",
    type=Path,
    default=".",
    metavar="DIR",
    help="Project directory (default: the current directory).",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar=LOG_FORMAT_VARIABLE,
    show_envvar=True,
    help="Format of the messages on standard error (default: text).",
)
@click.version_option(package_name="ensemble-treebank")
@click.pass_context
def treebank(context: click.Context, folder: Path, log_format: str) -> None:
    """Build a dependency treebank with two parsers and human annotators.

    Trees on which the parsers agree with enough confidence are accepted, and the rest are queued for
    annotation. Try `treebank demo`. For your own data, run init, import, train, load, serve and
    export.
    """
    context.obj = folder
    os.environ[LOG_FORMAT_VARIABLE] = log_format  # inherited by worker processes
    configure_logging()


for command in (
    demo.demo,
    project.init,
    project.backup,
    project.restore,
    project.config,
    project.status,
    project.retry,
    project.user,
    corpora.import_treebank,
    load.load,
    corpora.export,
    corpora.update,
    corpora.withdraw,
    corpora.move,
    train.train,
    parse.parse,
    train.evaluate,
    simulate.simulate,
    models.models,
    releases.splits,
    releases.validate,
    releases.release,
    scheme.scheme,
    lexicon.lexicon,
    search.search,
    search.replace,
    search.inconsistencies,
    hpsg.hpsg,
    robustness.robustness,
    fragments.fragments,
    fluency.fluency,
    roles.roles,
    server.serve,
    server.worker,
    server.doctor,
):
    treebank.add_command(command)


def main() -> None:
    """Run the command line. Report expected errors without a traceback, with exit status 1."""
    if os.name == "nt":
        _exit_with_error("On Windows, ensemble-treebank runs under WSL. `wsl --install` sets that up.")
    sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="\n")  # type: ignore[union-attr]
    configure_numeric_libraries()
    limit_hub_timeouts()
    reduce_gc_frequency()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            # SystemExit unwinds the context managers, which stops the private database server.
            signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
    try:
        treebank(prog_name="treebank")
    except TreebankError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        import psycopg
        from sqlalchemy.exc import DBAPIError

        if not isinstance(error, DBAPIError | psycopg.Error):
            raise
        _exit_with_error(f"Database error: {getattr(error, 'orig', error)}")


def _exit_with_error(message: str) -> NoReturn:
    logging.getLogger(__name__).error("%s", message if is_json_logging() else f"Error: {message}")
    sys.exit(1)

"""Commands about the project itself: init, backup, restore, config, status, retry and user."""

import shlex
import sys
from pathlib import Path

import click

from treebank.cli.formatting import project as project_formatting
from treebank.cli.options import (
    get_project_directory,
    json_option,
    make_enum_choice,
    open_current_project,
    print_message,
    print_result,
    wait_option,
)
from treebank.enums import Role, format_count

database_option = click.option(
    "--database-url",
    default="",
    metavar="URL",
    help="URL of an existing PostgreSQL database (default: a private server in DIR).",
)
broker_option = click.option(
    "--broker-url",
    default="",
    metavar="URL",
    help="URL of a Redis broker (default: task queues in the database).",
)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.option("--lang", required=True, metavar="CODE", help="ISO 639 code of the language, such as en.")
@database_option
@broker_option
def init(folder: Path, lang: str, database_url: str, broker_url: str) -> None:
    """Create a project in DIR."""
    from treebank.project import create_project

    directory = get_project_directory() / folder
    create_project(directory, lang.lower(), database_url, broker_url)
    print_message(
        f"Created a project in {directory}. "
        f"Next: treebank -C {shlex.quote(str(directory))} import SEED.conllu"
    )


@click.command()
@click.argument("file", type=Path)
def backup(file: Path) -> None:
    """Back up the project to FILE.

    The backup includes the revision history and the models. The server may keep running.
    """
    from treebank.project import back_up_project

    with open_current_project() as project:
        back_up_project(project, file)
    print_message(f"Wrote {file}.")


@click.command()
@click.argument("file", type=Path)
@click.argument("folder", metavar="DIR", type=Path)
@database_option
@broker_option
def restore(file: Path, folder: Path, database_url: str, broker_url: str) -> None:
    """Restore the backup FILE as a new project in DIR."""
    from treebank.project import restore_project

    directory = get_project_directory() / folder
    restore_project(file, directory, database_url, broker_url)
    print_message(f"Restored the project in {directory}.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("key", required=False)
@click.argument("value", required=False)
@json_option
def config(key: str | None, value: str | None, as_json: bool) -> None:
    """Print the setting KEY, or set it to VALUE.

    Without KEY, list all settings.
    """
    from treebank.config import format_setting
    from treebank.operations.admin import configuration

    directory = get_project_directory()
    if key is None:
        print_result(configuration.list_settings(directory), as_json, project_formatting.format_settings)
    elif value is None:
        print_result(configuration.get_setting(directory, key), as_json, format_setting)
    elif message := configuration.set_setting(directory, key, value):
        print_message(message)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Count the sentences in each state, and list corpora and models."""
    from treebank.operations.admin.status import get_project_status

    with open_current_project() as project, project.sessions() as session:
        status = get_project_status(session, settings=project.settings)
        print_result(status, as_json, project_formatting.format_status)


@click.command()
@wait_option
@json_option
def retry(wait: bool, as_json: bool) -> None:
    """Retry failed parse jobs.

    Sentences that were set aside after a parser failure are parsed again too.
    """
    from treebank.operations.admin.status import get_project_status
    from treebank.operations.inference.parser import require_active_model
    from treebank.operations.jobs.dispatcher import dispatch_jobs
    from treebank.operations.pipeline.retry_job import retry_failures
    from treebank.operations.pipeline.supervisor import wait_until_parsed
    from treebank.utils.progress import open_progress_bar

    with open_current_project() as project:
        with project.sessions.begin() as session:
            require_active_model(session)
            counts = retry_failures(session)
        dispatch_jobs(project)
        jobs, sentences = (
            format_count(counts["batches"], "failed job"),
            format_count(counts["sentences"], "sentence"),
        )
        print_result(counts, as_json, lambda _: f"Scheduled {jobs}, and {sentences} that had been set aside.")
        if wait:
            with open_progress_bar("Parsing", unit="words") as on_progress:
                wait_until_parsed(project, on_progress, include_reparses=True)
        with project.sessions() as session:
            print_message(project_formatting.format_load_summary(get_project_status(session), wait))


@click.group()
def user() -> None:
    """Manage accounts."""


@user.command()
@click.argument("name")
@click.option(
    "--role",
    type=make_enum_choice(Role),
    default="annotator",
    help="Role of the account. Reviewers also edit anyone's trees, replace labels and export; admins "
    "also manage the project (default: annotator).",
)
@click.option(
    "--password-stdin",
    is_flag=True,
    help="Read the password from standard input (default: print a one-time link for setting it).",
)
def add(name: str, role: Role, password_stdin: bool) -> None:
    """Add the account NAME.

    Without --password-stdin, print a one-time link at which the user sets a password.
    """
    from treebank.operations.accounts.users import add_user, issue_link

    password = sys.stdin.readline().rstrip("\r\n") if password_stdin else None
    with open_current_project() as project, project.sessions.begin() as session:
        account = add_user(session, name, role, password)
        path = None if password_stdin else issue_link(account)
    print_message(f"Added {name} as {role}.")
    if path:
        _print_link(path)


@user.command()
@click.argument("name")
def link(name: str) -> None:
    """Print a one-time link at which the user NAME sets a new password."""
    from treebank.operations.accounts.users import issue_link, require_user

    with open_current_project() as project, project.sessions.begin() as session:
        path = issue_link(require_user(session, name))
    _print_link(path)


@user.command()
@click.argument("name")
def token(name: str) -> None:
    """Print a new API token for the user NAME, and revoke the previous one."""
    from treebank.operations.accounts.users import issue_token, require_user

    with open_current_project() as project, project.sessions.begin() as session:
        api_token = issue_token(require_user(session, name))
    click.echo(api_token)


def _print_link(path: str) -> None:
    from treebank.config import read_settings

    public_url = read_settings(get_project_directory()).web.public_url.rstrip("/")
    subject = "link" if public_url else "path, after the address that `treebank serve` prints,"
    print_message(
        f"This {subject} lets the user set a password, once, within two days. It replaces any earlier link:"
    )
    click.echo(public_url + path)

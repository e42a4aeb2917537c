"""The long-running commands serve and worker, and the health check doctor."""

import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from treebank.cli.options import (
    get_project_directory,
    json_option,
    make_enum_choice,
    open_current_project,
    print_message,
    print_result,
)
from treebank.enums import TaskQueue

if TYPE_CHECKING:
    from treebank.project import Project

host_option = click.option("--host", default="127.0.0.1", help="Address to listen on (default: 127.0.0.1).")
port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    help="Port to listen on; 0 selects a free port (default: 8000).",
)


@click.command()
@host_option
@port_option
def serve(host: str, port: int) -> None:
    """Run the web app, the workers and the scheduler, until Ctrl-C or SIGTERM."""
    with open_current_project() as project:
        _run_server(project, host, port)


@click.command()
@click.option(
    "--queue",
    "queues",
    type=make_enum_choice(TaskQueue),
    multiple=True,
    help="Task queue to consume. May be repeated (default: both).",
)
def worker(queues: tuple[TaskQueue, ...]) -> None:
    """Run workers without the web app, until Ctrl-C or SIGTERM."""
    with open_current_project() as project:
        print_message("Waiting for work. Ctrl-C stops.")
        _supervise_until_signal(project, queues or tuple(TaskQueue))


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the installation, the servers and the project.

    The exit status is 1 if a check fails.
    """
    from treebank.operations.admin.health_checks import run_health_checks

    checks = list(run_health_checks(get_project_directory()))
    print_result(
        {"checks": [check._asdict() for check in checks]},
        as_json,
        lambda _: "\n".join(f"{check.verdict:<8}{check.subject}: {check.finding}" for check in checks),
    )
    sys.exit(any(check.verdict == "fault" for check in checks))


def _run_server(project: "Project", host: str, port: int) -> None:
    """Run the web server, the daily backups and all workers until SIGINT or SIGTERM."""
    from treebank.operations.accounts.users import create_first_admin_link
    from treebank.operations.admin.backup_scheduler import schedule_daily_backups
    from treebank.operations.inference.parse_requests import has_supervised_worker
    from treebank.operations.pipeline.supervisor import BEAT_ROLE
    from treebank.web.server import run_web_server

    has_supervised_worker.set()
    with run_web_server(project, host, port) as server_url, schedule_daily_backups(project):
        with project.sessions.begin() as session:
            link = create_first_admin_link(session)
        click.echo(f"Serving on {server_url}")
        if link:
            public_url = project.settings.web.public_url.rstrip("/") or server_url
            click.echo(f"Sign in as admin with this link, which works once: {public_url}{link}")
        _supervise_until_signal(project, [*TaskQueue, BEAT_ROLE])


def _supervise_until_signal(project: "Project", roles: Sequence[str]) -> None:
    from treebank.operations.pipeline.supervisor import supervise_workers

    def handle_stop_signal(*_: object) -> None:
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, signal.SIG_IGN)  # a second signal must not interrupt the shutdown
        sys.exit(0)

    signal.signal(signal.SIGTERM, handle_stop_signal)
    signal.signal(signal.SIGINT, handle_stop_signal)
    with supervise_workers(project) as supervisor:
        supervisor.start_workers(roles)
        while True:
            time.sleep(1)
            supervisor.restart_dead_workers()

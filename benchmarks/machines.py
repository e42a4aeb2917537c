"""Measure how parsing scales with workers, and how many workers one server supports. Requires Linux.

    python benchmarks/machines.py PROJECT TEXT_FILE [--seconds 60]

The script starts PostgreSQL and Redis. Each worker has one core and its own directory, and fetches PROJECT's
model through the database. Rates are measured once all have started. Then a fake replaces the parsers, so
that only the servers and the workers' overhead remain. TEXT_FILE must be long enough for both real runs.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import fake_parser
import psutil
from commands import run_treebank
from servers import build_treebank_command, run_redis_server, run_service
from sqlalchemy import func, select, text

from treebank.config import read_settings
from treebank.enums import JobState, State
from treebank.project import Project, create_project, open_project
from treebank.storage.sentences import count_states
from treebank.storage.tables.core import JobRow

_FAKE_TEXT_COPIES = 500


class BenchmarkServer:
    """A project's PostgreSQL and Redis servers."""

    def __init__(self, project: Project, redis: psutil.Process) -> None:
        self.project, self.redis = project, redis

    def measure_cpu_seconds(self) -> float:
        """Return the CPU time that both servers have used."""
        pid = (self.project.directory / "database/data/postmaster.pid").read_text().split()[0]
        postgres = psutil.Process(int(pid))
        return sum(sum(process.cpu_times()[:4]) for process in (self.redis, postgres, *postgres.children()))

    def wait_for_batches(self, count: int) -> tuple[float, int, int, float]:
        """Wait for `count` more batches. Return the time, sentences and words parsed, and server CPU
        time.
        """
        count_query = select(func.count()).where(JobRow.state == JobState.DONE)
        with self.project.sessions() as session:
            target_count = session.execute(count_query).scalar_one() + count
            while session.execute(count_query).scalar_one() < target_count:
                time.sleep(0.1)
            counts = count_states(session)
        if not counts.sentences[State.WAITING]:
            raise click.ClickException("The text ran out. Give a longer file, or fewer seconds.")
        sentences, words = (sum(by_state.values()) - by_state[State.WAITING] for by_state in counts)
        return time.perf_counter(), sentences, words, self.measure_cpu_seconds()

    def measure_rates(
        self, workers: int, command: Callable[[Path], list[str]], seconds: float
    ) -> dict[str, float]:
        """Run `workers` workers for at least `seconds`, and return their throughput.

        `command` maps a worker's directory to its command line.
        """
        project, settings = self.project, self.project.settings
        with ExitStack() as stack:
            for core in sorted(os.sched_getaffinity(0))[:workers]:
                directory = Path(tempfile.mkdtemp(dir=project.directory.parent))
                create_project(
                    directory, settings.language, project.url.render_as_string(False), settings.broker_url
                )
                stack.enter_context(
                    run_service(["taskset", "-c", str(core), *command(directory)], directory / "log")
                )
            first = last = self.wait_for_batches(workers)
            while last[0] - first[0] < seconds:
                last = self.wait_for_batches(workers)  # whole rounds, so that no worker is midway
            with project.sessions() as session:
                connection_query = (
                    "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'parsing-%'"
                )
                connections = session.scalar(text(connection_query))
        elapsed, sentences, words, cpu = (after - before for before, after in zip(first, last, strict=True))
        return {
            "sentences_a_second": sentences / elapsed,
            "words_a_second": words / elapsed,
            "words_a_second_of_the_servers_cpu": words / cpu,
            "connections_a_worker": connections / workers,
        }


@contextmanager
def start_server(language: str) -> Iterator[BenchmarkServer]:
    """Create a temporary project with its own PostgreSQL and Redis."""
    with tempfile.TemporaryDirectory() as name, run_redis_server(Path(name)) as (redis, url):
        create_project(Path(name, "server"), language, broker_url=url)
        with open_project(Path(name, "server")) as project:
            yield BenchmarkServer(project, redis.process)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("source", metavar="PROJECT", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", default=60.0, help="Duration of each measurement.")
def main(source: Path, file: Path, seconds: float) -> None:
    with start_server(read_settings(source).language) as real_server:
        directory = real_server.project.directory
        run_treebank(source, "models", "export", directory / "pair.zip")
        run_treebank(directory, "models", "import", directory / "pair.zip")
        run_treebank(directory, "load", "--keep-duplicates", file)
        one_worker, two_workers = (
            real_server.measure_rates(
                workers,
                lambda worker_directory: build_treebank_command(
                    worker_directory, "worker", "--queue", "parsing"
                ),
                seconds,
            )
            for workers in (1, 2)
        )
    with start_server("en") as fake_server:
        fake_parser.activate_fake_model(fake_server.project, fake_parser.make_sample_results())
        file = fake_server.project.directory / "text.txt"
        file.write_text("\n\n".join([*fake_parser.make_sample_paragraphs()] * _FAKE_TEXT_COPIES), "utf-8")
        run_treebank(fake_server.project.directory, "load", "--keep-duplicates", file)
        fake_rates = fake_server.measure_rates(
            2,
            lambda worker_directory: [sys.executable, fake_parser.__file__, str(worker_directory)],
            min(seconds, 20),
        )
    report = {
        "one_worker": one_worker,
        "two_workers": two_workers,
        "two_against_one": two_workers["words_a_second"] / one_worker["words_a_second"],
        "stand_in": fake_rates,
        "workers_that_this_feeds": fake_rates["words_a_second"] / one_worker["words_a_second"],
    }
    click.echo(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

"""Time the commands, pages and API routes in a small project and in a large one.

    python benchmarks/scale.py [SMALL LARGE] [--skip COMMAND]...
    python benchmarks/scale.py SIZE --replicate DIR [--skip COMMAND]...

The text is the bundled sample, repeated. A fake parser returns its gold trees, with a disagreement in every
other one, and the real worker code stores them. Request times are medians.

With --replicate, the project in DIR is built by copying rows in SQL, unless it exists. The script then
reports the CPU time and the peak memory of each operation that reads the whole treebank.
"""

import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click
import fake_parser
import psutil
from commands import run_treebank
from flask.testing import FlaskClient
from replication import replicate_corpus
from sqlalchemy import func, select
from tabulate import tabulate

from treebank.cli.main import treebank
from treebank.enums import ModelState, Order, Role
from treebank.models.presets import TrainingOptions
from treebank.operations.accounts import users
from treebank.operations.accounts.sign_ins import create_sign_in
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.training.planner import plan_training
from treebank.operations.training.registry import apply_promotion_decision
from treebank.operations.training.validation import DevEvaluation, PromotionDecision
from treebank.project import Project, create_project, open_project
from treebank.selection.sentence_scores import SentenceScores
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import ModelRow
from treebank.utils.system import reduce_gc_frequency
from treebank.web.app import create_app
from treebank.web.authorization import SIGN_IN_KEY

_REQUEST_COUNT = 20
_REPLICATED_SENTENCES = 2000
_MAX_SECONDS_PER_ROUTE = 5
_FREQUENT_QUERY = "V -[obj]-> N"
_UNMATCHED_QUERY = "A -[nsubj]-> B; B -[obj]-> C; C -[nsubj]-> D"
_PAGES = (
    "/", "/queue", "/sentences/{id}", "/sentences/{id}/history", f"/search?q={_FREQUENT_QUERY}",
    "/search?q=boat", "/search?q=zeppelin", f"/search?q={_UNMATCHED_QUERY}", "/review",
    "/review/inconsistencies", "/releases", "/lexicon", "/scheme",
    "/project", "/project/jobs", "/project/corpora/2", "/people", "/healthz", "/metrics", "/api/v1/status",
    "/api/v1/sentences", "/api/v1/releases", "/api/v1/sentences/{id}", "/api/v1/sentences/{id}/history",
    "/api/v1/sentences/{id}/precedents?form=the",
)  # fmt: skip


def measure_milliseconds(action: Callable[[], object]) -> float:
    """Call `action` and return its duration."""
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started)


def create_admin_client(project: Project) -> FlaskClient:
    """Return a client of the web app that is signed in as a new admin."""
    client = create_app(project).test_client()
    with project.sessions.begin() as session:
        user = users.add_user(session, "simulated", Role.ADMIN, None)
        sign_in_token, token = create_sign_in(session, user), users.issue_token(user)
    with client.session_transaction() as cookie:
        cookie[SIGN_IN_KEY] = sign_in_token
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


def time_requests(project: Project) -> dict[str, float]:
    """Return the median milliseconds of each page and API route."""
    client = create_admin_client(project)
    times: dict[str, list[float]] = defaultdict(list)

    def time_request(name: str, method: str, path: str, body: object = None) -> Any:
        started = time.perf_counter()
        response = client.open(path, method=method, json=body)
        times[f"{method} {name}, ms"].append(1000 * (time.perf_counter() - started))
        assert response.status_code in (200, 204), (path, response.text)
        return response.get_json(silent=True)

    def claim_next_sentence(order: Order) -> Callable[..., Any]:
        sentence_id = time_request(f"queue/next, {order}", "POST", "/api/v1/queue/next", {"order": order})[
            "id"
        ]
        for page in _PAGES:
            if sum(times[f"GET {page}, ms"]) < 1000 * _MAX_SECONDS_PER_ROUTE:
                time_request(page, "GET", page.replace("{id}", str(sentence_id)))
        return lambda action, **body: time_request(
            action, "POST", f"/api/v1/sentences/{sentence_id}/{action}", body
        )

    for _ in range(_REQUEST_COUNT // len(Order)):
        post = claim_next_sentence(Order.DOCUMENT)
        view = post("steps", revision=1, step={"do": "tag", "word": 1, "column": "lemma", "value": "a"})
        post("save", revision=1, version=view["version"], despite_faults=True)
        post("restore", revision=2, number=1)
        post("notes", text="A note.", flag=True)
        claim_next_sentence(Order.AUTO)("skip")
        claim_next_sentence(Order.USEFUL)("skip")
        claim_next_sentence(Order.QUICKEST)("reject", revision=1, reason="not a sentence")
    return {name: statistics.median(values) for name, values in times.items()}


def measure_project(size: int, directory: Path, skipped: tuple[str, ...]) -> dict[str, float]:
    """Create a project of `size` sentences, and return the time and memory of each operation."""
    metrics: dict[str, float] = {}

    def time_command(name: str, *arguments: str | Path) -> None:
        if name.split()[0] not in skipped:
            started = time.perf_counter()
            _, gigabytes = run_treebank(directory, *name.split(), *arguments)
            metrics.update(
                {f"{name}, ms": 1000 * (time.perf_counter() - started), f"{name}, MB": 1000 * gigabytes}
            )

    create_project(directory, "en")
    results = fake_parser.make_sample_results()
    fake_parser.write_text([result.sentence for result in results], size, directory / "text.txt")
    with open_project(directory) as project:
        time_command("import", fake_parser.SAMPLE_PATH)
        time_command("load --format lines --keep-duplicates", directory / "text.txt")
        metrics["storing the parses, ms"] = measure_milliseconds(
            partial(fake_parser.store_parses, project, results)
        )
        with project.sessions() as session:
            database_bytes = session.execute(
                select(func.pg_database_size(func.current_database()))
            ).scalar_one()
            metrics["bytes a sentence"] = database_bytes / size
            options = TrainingOptions("en", "quick", "auto", 1)
            planning = partial(plan_training, session, project.settings, datetime.now(UTC), options, None)
            metrics["taking a training's data, ms"] = measure_milliseconds(planning)
            metrics["planning to parse again, ms"] = measure_milliseconds(
                partial(schedule_reparse_jobs, session)
            )
        time_command("lexicon")  # counts all sentences
        metrics |= time_requests(project)
        time_command("lexicon set boat lemma=ship --apply")
        for name in ("status", "models", "splits", "user add another", "inconsistencies", "validate --json"):
            time_command(name)
        time_command("search --limit 20", _FREQUENT_QUERY)
        time_command("export --all", "-o", os.devnull)
        time_command("release 1", "-o", directory / "release")
        time_command("backup", directory / "backup.zip")
        time_command("withdraw text --work discard")
    return metrics


def create_replicated_project(size: int, directory: Path) -> None:
    """Create a project of about `size` distinct sentences, from a few whose parses the worker code stores."""
    create_project(directory, "en")
    results = fake_parser.make_sample_results()
    fake_parser.write_text(
        [result.sentence for result in results], _REPLICATED_SENTENCES, directory / "text.txt"
    )
    with open_project(directory) as project:
        run_treebank(directory, "import", fake_parser.SAMPLE_PATH)
        run_treebank(directory, "load", "--format", "lines", "--keep-duplicates", directory / "text.txt")
        fake_parser.store_parses(project, results)
        replicate_corpus(project, size // _REPLICATED_SENTENCES - 1)


def run_command(directory: Path, *arguments: str) -> None:
    """Run a `treebank` command in this process, and discard its output."""
    with Path(os.devnull).open("w") as output, redirect_stdout(output):
        treebank.main(["-C", str(directory), *arguments], standalone_mode=False)


def make_release(directory: Path) -> None:
    """Make a release with a new version, and write it to a temporary directory."""
    with tempfile.TemporaryDirectory() as output_directory:
        run_command(directory, "release", str(time.time_ns()), "-o", output_directory)


def load_training_data(directory: Path) -> None:
    """Plan a training run, which loads its trees, its pseudo-labels and its raw text."""
    with open_project(directory) as project, project.sessions() as session:
        options = TrainingOptions("en", "quick", "auto", 1)
        plan_training(session, project.settings, datetime.now(UTC), options, None)


def promote_model_copy(directory: Path) -> None:
    """Recalibrate the active model and activate a copy of it, as a promotion does. Then roll back."""
    with open_project(directory) as project, project.sessions() as session:
        active_model = get_active_model(session)
        assert active_model
        names = ("reason", "options", "trained_on", "labels", "scores", "calibration", "validity_level")
        columns = {name: getattr(active_model, name) for name in names}
        session.add(model := ModelRow(state=ModelState.REJECTED, training_seconds=0, **columns))
        baseline = DevEvaluation(SentenceScores({}, None), {"calibration": active_model.calibration})
        apply_promotion_decision(session, model, PromotionDecision(True, "a copy"), active_model, baseline)


def measure_in_process(action: Callable[[], None]) -> tuple[float, float]:
    """Call `action`, and return its CPU seconds and the peak megabytes of this process."""
    reduce_gc_frequency()
    started = time.process_time()
    action()
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure_replicated_project(directory: Path, skipped: tuple[str, ...]) -> None:
    """Print a row for each operation, which runs in a new process."""
    actions = {
        "training": partial(load_training_data, directory),
        "promotion": partial(promote_model_copy, directory),
        "inconsistencies": partial(run_command, directory, "inconsistencies"),
        "inconsistencies-agreed": partial(run_command, directory, "inconsistencies", "--tier", "agreed"),
        "validate": partial(run_command, directory, "validate"),
        "validate-again": partial(run_command, directory, "validate"),
        "release": partial(make_release, directory),
    }
    click.echo("| | Python, CPU seconds | PostgreSQL, CPU seconds | MB |\n|---|---|---|---|")
    with open_project(directory) as project, project.sessions() as session:
        server = psutil.Process(psutil.Process(session.scalar(select(func.pg_backend_pid()))).ppid())
        session.rollback()
        for name in (name for name in actions if name not in skipped):
            server_seconds = -read_cpu_seconds(server)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                seconds, megabytes = executor.submit(measure_in_process, actions[name]).result()
            server_seconds += read_cpu_seconds(server)
            click.echo(f"| {name} | {seconds:.1f} | {server_seconds:.1f} | {megabytes:.0f} |")


def read_cpu_seconds(server: psutil.Process) -> float:
    """Return the CPU time of `server` and its children, including those that have exited."""
    time.sleep(1)  # for the backends of closed connections to exit
    return sum(sum(process.cpu_times()[:4]) for process in (server, *server.children()))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("small", default=100_000)
@click.argument("large", default=1_000_000)
@click.option("--skip", "skipped", multiple=True, metavar="COMMAND", help="A command to leave out.")
@click.option("--replicate", "directory", type=Path, metavar="DIR", help="The project of SIZE sentences.")
def main(small: int, large: int, skipped: tuple[str, ...], directory: Path | None) -> None:
    if directory:
        if not directory.exists():
            create_replicated_project(small, directory)
        measure_replicated_project(directory, skipped)
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        small_metrics, large_metrics = (
            measure_project(size, Path(temp_directory, f"{size}"), skipped) for size in (small, large)
        )
    rows = [
        (
            name,
            f"{small_metrics[name]:,.0f}",
            f"{large_metrics[name]:,.0f}",
            f"{large_metrics[name] / small_metrics[name]:.2f}",
        )
        for name in small_metrics
    ]
    click.echo(
        tabulate(rows, ("", f"{small:,}", f"{large:,}", "ratio"), tablefmt="github", disable_numparse=True)
    )


if __name__ == "__main__":
    main()

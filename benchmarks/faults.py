"""Inject faults during loading, retraining and annotation, and then check that no data was lost.

    python benchmarks/faults.py PROJECT [--faults 200] [--broker redis|database]

A copy of PROJECT, which should be a small trained one such as the demo, runs on servers that this script
starts. The script restarts `serve` and Redis when they are killed, and repeats an interrupted `load`. It
repairs nothing else. The disk-full fault needs a small tmpfs in a private mount namespace, which requires
root on Linux, and is skipped otherwise. The exit status is 1 if a check fails.
"""

import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import psutil
import requests
from fake_parser import SAMPLE_PATH
from fault_kinds import FAULT_INJECTORS, LEASE_SECONDS, Deployment, fill_disk
from kombu.exceptions import OperationalError
from redis import RedisError
from servers import build_treebank_command, find_free_port, run_redis_server, run_service
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from treebank.config import write_setting
from treebank.enums import SIMULATED, JobKind, JobState, Role, State
from treebank.errors import ConflictError
from treebank.formats import conllu
from treebank.inference.passages import analyze_passages
from treebank.operations.accounts import users as accounts
from treebank.operations.inference.parser import build_selector, load_ensemble
from treebank.operations.training.scheduler import cancel_training
from treebank.project import Project, back_up_project, create_project, open_project, restore_project
from treebank.selection.statistics import compute_percent
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import CORPUS_ORDER, count_states
from treebank.storage.tables.core import CorpusRow, JobRow, ModelRow, RevisionRow, SentenceRow
from treebank.trees.sentence import remove_whitespace
from treebank.utils.system import configure_numeric_libraries

_SETTINGS = {
    "workers.parsing": 1,
    "workers.lease_seconds": LEASE_SECONDS,
    "workers.sweep_seconds": 2,
    "retraining.enabled": False,  # the simulated admin requests retrainings
    "retraining.reparse_minutes": 0,
    "splits.held_out": 0,  # the text repeats the seed, which would be excluded from training
    "queue.audit_share": 0,
    "queue.claim_minutes": 0.5,
    "backups.keep": 0,
}
_PARAGRAPHS_PER_FILE = 150
_DRAIN_TIMEOUT_SECONDS = 900
_MOUNT_NAMESPACE_VARIABLE = "TREEBANK_FAULTS_OWN_MOUNTS"
_TRANSIENT_ERRORS = (DBAPIError, OperationalError, RedisError, OSError, psutil.Error, IndexError)


class SimulatedUsers:
    """An admin who loads files and requests trainings, and an annotator."""

    def __init__(
        self, project: Project, ports: list[int], token: str, temp_directory: Path, seed: int
    ) -> None:
        self.project, self.ports, self.token = project, ports, token
        self.temp_directory = temp_directory
        self.rng, self.stop_event = random.Random(seed), threading.Event()
        self.texts = [tree.text for tree in conllu.loads(SAMPLE_PATH.read_text("utf-8"))]
        self.files: dict[str, list[str]] = {}
        self.decisions: dict[int, tuple[int, str]] = {}  # revision and lemma of each acknowledged save
        self.interrupted_load_count, self.max_files = 0, math.inf

    def post(self, path: str, body: object) -> requests.Response:
        """Send `body` to the API route `path` on a random machine."""
        url = f"http://127.0.0.1:{random.choice(self.ports)}/api/v1{path}"
        return requests.post(url, json=body, headers={"Authorization": f"Bearer {self.token}"}, timeout=30)

    def load_file(self) -> None:
        """Load a new file unless enough text is waiting, and retry until the command succeeds."""
        with self.project.sessions() as session:
            if (
                len(self.files) >= self.max_files
                or count_states(session).sentences[State.WAITING] > _PARAGRAPHS_PER_FILE
            ):
                return
        name = f"file{len(self.files)}"
        self.files[name] = [" ".join(self.rng.sample(self.texts, 3)) for _ in range(_PARAGRAPHS_PER_FILE)]
        (path := self.temp_directory / f"{name}.txt").write_text("\n\n".join(self.files[name]), "utf-8")
        while subprocess.run(
            build_treebank_command(self.project.directory, "load", "--keep-duplicates", path),
            capture_output=True,
        ).returncode:
            self.interrupted_load_count += 1
            time.sleep(1)

    def request_training(self) -> None:
        """Request a retraining through the API."""
        self.post("/trainings", {})

    def annotate_sentence(self) -> None:
        """Give the next queued sentence a unique lemma, and record it if the save is acknowledged."""
        if (response := self.post("/queue/next", {})).status_code != 200:
            return
        sentence_path, lemma = f"/sentences/{response.json()['id']}", f"mark{time.monotonic_ns()}"
        step = {"do": "tag", "word": 1, "column": "lemma", "value": lemma}
        if not (
            response := self.post(
                f"{sentence_path}/steps", {"revision": response.json()["revision"], "step": step}
            )
        ).ok:
            return
        view = response.json()
        if self.post(
            f"{sentence_path}/save",
            {key: view[key] for key in ("revision", "version")} | {"despite_faults": True},
        ).ok:
            self.decisions[view["id"]] = view["revision"] + 1, lemma

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Repeat each user action in a thread until the context exits."""

        def repeat_action(action: Callable[[], None], interval_seconds: float) -> None:
            while not self.stop_event.wait(interval_seconds):
                with suppress(DBAPIError, requests.RequestException):
                    action()

        actions = ((self.load_file, 2), (self.request_training, 3), (self.annotate_sentence, 0.5))
        self.threads = [
            threading.Thread(target=repeat_action, args=action_and_interval, daemon=True)
            for action_and_interval in actions
        ]
        for thread in self.threads:
            thread.start()
        yield
        self.stop_event.set()

    def is_busy(self) -> bool:
        """Return whether any action's thread is still running."""
        return any(thread.is_alive() for thread in self.threads)


@contextmanager
def start_deployment(
    source: Path, temp_directory: Path, has_redis: bool, seed: int
) -> Iterator[tuple[Deployment, SimulatedUsers]]:
    """Copy the project `source` to two machines in `temp_directory`, and serve both."""
    with ExitStack() as stack:
        (disk := temp_directory / "disk").mkdir()
        if has_small_disk := _MOUNT_NAMESPACE_VARIABLE in os.environ:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "tmpfs", disk], check=True)
            stack.callback(subprocess.call, ["umount", "--lazy", str(disk)])
        redis, broker = stack.enter_context(run_redis_server(temp_directory)) if has_redis else (None, "")
        with open_project(source) as project:
            back_up_project(project, temp_directory / "copy.zip")
        restore_project(temp_directory / "copy.zip", first := disk / "first", broker_url=broker)
        with open_project(first) as project, project.sessions.begin() as session:
            token = accounts.issue_token(accounts.add_user(session, SIMULATED, Role.ADMIN, None))
            model = get_active_model(session)
            assert model, "the project has no parsers"
            model.options = {**model.options, "effort": 0.1}
            url = project.url.render_as_string(hide_password=False)
            create_project(disk / "second", project.settings.language, url, broker)
            ports = {first: find_free_port(), disk / "second": find_free_port()}
        machines = {}
        for directory, port in ports.items():
            for key, value in _SETTINGS.items():
                write_setting(directory, key, str(value))
            serve = run_service(
                build_treebank_command(directory, "serve", "--port", port),
                temp_directory / f"{directory.name}.log",
            )
            machines[directory] = stack.enter_context(serve)
        project = Project(first, project.url)  # which neither starts the database nor keeps it running
        stack.callback(project.close)
        deployment = Deployment(
            project, machines, redis, disk if has_small_disk else None, random.Random(seed)
        )
        yield deployment, SimulatedUsers(project, list(ports.values()), token, temp_directory, seed)


def wait_until(
    deployment: Deployment, timeout_seconds: float, condition: Callable[[], object] = lambda: False
) -> bool:
    """Restart exited services until `condition` holds or the timeout passes. Return whether it held."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        for service in filter(None, (deployment.redis, *deployment.machines.values())):
            service.restart_if_exited()
        with suppress(*_TRANSIENT_ERRORS):
            if condition():
                return True
        time.sleep(0.5)
    return False


def inject_faults(deployment: Deployment, count: int, mean_interval_seconds: float) -> Counter[str]:
    """Inject `count` faults, cycling through the kinds in random order, and return the count by kind."""
    names = [
        name for name, inject in FAULT_INJECTORS.items() if deployment.small_disk or inject is not fill_disk
    ]
    fault_counts: Counter[str] = Counter()
    while fault_counts.total() < count:
        for name in deployment.rng.sample(names, len(names))[: count - fault_counts.total()]:
            wait_until(deployment, deployment.rng.uniform(0, 2 * mean_interval_seconds))
            fault_counts[name] += wait_until(deployment, 60, partial(FAULT_INJECTORS[name], deployment))
    for timer in deployment.timers:
        wait_until(deployment, 60, timer.finished.is_set)
    return fault_counts


def count_jobs(project: Project, *conditions: Any) -> int:
    """Return the number of jobs that match `conditions`."""
    with project.sessions() as session:
        return session.execute(select(func.count()).select_from(JobRow).where(*conditions)).scalar_one()


def check_integrity(project: Project, users: SimulatedUsers) -> dict[str, Any]:
    """Compare the database with what `users` submitted, and return the counts of discrepancies.

    Each paragraph is parsed again, without faults, by the model that first parsed it.
    """
    query = (
        select(CorpusRow.name, SentenceRow.passage, RevisionRow.model_id, RevisionRow.conllu)
        .select_from(SentenceRow)
        .join(CorpusRow)
    )
    query = query.join(RevisionRow, (RevisionRow.sentence_id == SentenceRow.id) & (RevisionRow.number == 1))
    stored, by_model = defaultdict(list), defaultdict(set)
    with project.sessions() as session:
        for name, passage, model_id, text in session.execute(
            query.where(CorpusRow.name.in_(users.files)).order_by(*CORPUS_ORDER)
        ):
            stored[name, passage].append(conllu.decode(text or ""))
            by_model[model_id].add((name, passage))
        models = {model.id: model for model in session.scalars(select(ModelRow))}
        states = dict(
            session.execute(select(SentenceRow.state, func.count()).group_by(SentenceRow.state)).all()
        )
        cached_counts = {state: count for state, count in count_states(session).sentences.items() if count}
        saved = {id_: session.get(RevisionRow, (id_, number)) for id_, (number, _) in users.decisions.items()}
    same_count = 0
    for model_id, locations in by_model.items():
        assert model_id
        ensemble, selector = load_ensemble(project, model_id), build_selector(models[model_id], 0)
        reparsed = analyze_passages(
            ensemble, selector, [users.files[name][index] for name, index in locations], True
        )
        for location, results in zip(locations, reparsed, strict=True):
            same_count += sum(
                bool(new.parse and new.parse.sentence.words == old.words)
                for old, new in zip(stored[location], results, strict=False)
            )
    sentence_count = sum(map(len, stored.values()))
    return {
        "sentences": sentence_count,
        "same_trees": compute_percent(same_count, sentence_count),
        "decisions": len(saved),
        "wrong": {
            "paragraphs_not_stored_once": sum(
                remove_whitespace("".join(tree.text for tree in stored[name, index]))
                != remove_whitespace(text)
                for name, texts in users.files.items()
                for index, text in enumerate(texts)
            ),
            "decisions_lost": sum(
                not revision or users.decisions[id_][1] not in (revision.conllu or "")
                for id_, revision in saved.items()
            ),
            "set_aside_or_waiting": states.get(State.SET_ASIDE, 0) + states.get(State.WAITING, 0),
            "counts_differ": int(states != cached_counts),
            "jobs_not_done": count_jobs(project, JobRow.state.not_in((JobState.DONE, JobState.CANCELLED))),
            "too_many_trees_differ": int(same_count < 0.995 * sentence_count),
        },
    }


def _enter_mount_namespace() -> None:
    """Re-execute this script in a private mount namespace, if that is permitted."""
    unshare = ["unshare", "--mount"]
    if _MOUNT_NAMESPACE_VARIABLE not in os.environ and shutil.which("unshare"):
        probe_command = [*unshare, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
        if subprocess.run(probe_command, capture_output=True).returncode == 0:
            os.execvpe(
                "unshare",
                [*unshare, sys.executable, *sys.argv],
                os.environ | {_MOUNT_NAMESPACE_VARIABLE: "1"},
            )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("source", metavar="PROJECT", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--faults", "count", default=200, help="Number of faults to inject.")
@click.option("--pause", default=4.0, help="Mean interval between faults, in seconds.")
@click.option(
    "--broker", type=click.Choice(["redis", "database"]), default="redis", help="Message broker to test."
)
@click.option("--seed", default=1, help="Random seed for the faults and intervals. Timing still varies.")
@click.option(
    "--short", is_flag=True, help="Load only two files, and cancel a retraining that outlasts the faults."
)
@click.option("--logs", type=Path, help="Directory to copy the servers' logs to.")
def main(
    source: Path, count: int, pause: float, broker: str, seed: int, short: bool, logs: Path | None
) -> None:
    _enter_mount_namespace()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    configure_numeric_libraries()
    with tempfile.TemporaryDirectory(dir=logs) as name, ExitStack() as stack:
        if logs:
            stack.callback(lambda: [shutil.copy(log, logs) for log in Path(name).glob("*.log")])
        deployment, users = stack.enter_context(start_deployment(source, Path(name), broker == "redis", seed))
        project, is_batch, is_done = (
            deployment.project,
            JobRow.kind == JobKind.PARSE,
            JobRow.state == JobState.DONE,
        )
        users.max_files = 2 if short else math.inf
        with users.run_in_background():
            wait_until(
                deployment, 120, lambda: users.decisions and count_jobs(project, is_batch, JobRow.attempt > 0)
            )
            faults = inject_faults(deployment, count, pause)
        unfinished = JobRow.state.in_((JobState.PENDING, JobState.RUNNING))
        wait_until(
            deployment,
            _DRAIN_TIMEOUT_SECONDS,
            lambda: not users.is_busy() and not count_jobs(project, unfinished, is_batch),
        )
        if short:
            with suppress(ConflictError), project.sessions.begin() as session:
                cancel_training(session)
        wait_until(deployment, _DRAIN_TIMEOUT_SECONDS, lambda: not count_jobs(project, unfinished))
        report = {
            "faults": faults,
            "loads_cut_off": users.interrupted_load_count,
            "batches": count_jobs(project, is_batch, is_done),
            "batches_tried_again": count_jobs(project, is_batch, JobRow.attempt > 1),
            "retrainings": count_jobs(project, JobRow.kind == JobKind.RETRAIN, is_done),
            **check_integrity(project, users),
        }
    click.echo(json.dumps(report, indent=2))
    sys.exit(any(report["wrong"].values()))


if __name__ == "__main__":
    main()

"""Faults to inject into the servers of a fault run. Each injector returns whether it found a target."""

import os
import random
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import redis
from servers import Service
from sqlalchemy import select, text

from treebank.enums import JobKind, TaskQueue
from treebank.project import Project
from treebank.storage.broker import PARSE_BATCH_TASK, RETRAIN_TASK
from treebank.storage.tables.core import JobRow

LEASE_SECONDS = 6
_SUSPEND_SECONDS = 20  # longer than the lease and the database's connection timeout
_DISK_FULL_SECONDS = 4


@dataclass
class Deployment:
    """Two simulated machines, each running `serve` and so a scheduler. The first hosts the database."""

    project: Project
    machines: dict[Path, Service]
    redis: Service | None
    small_disk: Path | None
    rng: random.Random
    timers: list[threading.Timer] = field(default_factory=list)

    def choose_process(self, argument: str) -> psutil.Process | None:
        """Return a random server subprocess that has `argument` on its command line, if there is one."""
        processes = [
            process for machine in self.machines.values() for process in machine.find_descendants(argument)
        ]
        return self.rng.choice(processes) if processes else None

    def schedule_callback(self, seconds: float, callback: Callable[[], object]) -> None:
        """Call `callback` after `seconds`, ignoring that its process may have exited."""

        def run_callback() -> None:
            with suppress(psutil.NoSuchProcess):
                callback()

        self.timers.append(timer := threading.Timer(seconds, run_callback))
        timer.start()


def _kill_process(process: psutil.Process | None) -> bool:
    if process:
        process.kill()
    return bool(process)


def kill_worker(deployment: Deployment) -> bool:
    """Kill a parsing worker."""
    return _kill_process(deployment.choose_process(TaskQueue.PARSING))


def kill_trainer(deployment: Deployment) -> bool:
    """Kill a training subprocess or its parent."""
    training_process = deployment.choose_process("treebank.models.training.worker")
    return _kill_process(
        training_process and deployment.rng.choice([training_process, training_process.parent()])
    )


def kill_web_process(deployment: Deployment) -> bool:
    """Kill one machine's `serve` process."""
    return _kill_process(deployment.rng.choice(list(deployment.machines.values())).process)


def kill_broker(deployment: Deployment) -> bool:
    """Kill Redis or, with the database as broker, terminate the broker's connections."""
    if deployment.redis:
        return _kill_process(deployment.redis.process)
    terminate_query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query ~ 'pgmq[.]'"
    with deployment.project.sessions() as session:
        return bool(session.scalars(text(terminate_query)).all())


def kill_postgresql(deployment: Deployment) -> bool:
    """Kill the private PostgreSQL server or one of its subprocesses."""
    pid = (deployment.project.directory / "database/data/postmaster.pid").read_text().split()[0]
    server = psutil.Process(int(pid))
    is_private_cluster = any(argument.startswith("cluster_name=treebank-") for argument in server.cmdline())
    return is_private_cluster and _kill_process(
        deployment.rng.choice([server, deployment.rng.choice(server.children())])
    )


def suspend_worker(deployment: Deployment) -> bool:
    """Suspend a parsing worker until its lease has expired."""
    if worker := deployment.choose_process(TaskQueue.PARSING):
        worker.suspend()
        deployment.schedule_callback(_SUSPEND_SECONDS, worker.resume)
    return bool(worker)


def flush_broker(deployment: Deployment) -> bool:
    """Delete all queued messages."""
    if deployment.redis:
        with redis.from_url(deployment.project.settings.broker_url) as client:
            return bool(client.flushall())
    with deployment.project.sessions.begin() as session:
        for queue in TaskQueue:
            session.execute(text(f"DELETE FROM pgmq.q_{queue}"))
    return True


def duplicate_tasks(deployment: Deployment) -> bool:
    """Send the tasks of the ten latest jobs twice more."""
    with deployment.project.sessions() as session:
        jobs = session.scalars(
            select(JobRow).where(JobRow.kind != JobKind.TRAIN).order_by(JobRow.id.desc()).limit(10)
        ).all()
    for job in [*jobs, *jobs]:
        deployment.project.broker.send_task(
            PARSE_BATCH_TASK if job.kind == JobKind.PARSE else RETRAIN_TASK, args=[job.id]
        )
    return bool(jobs)


def fill_disk(deployment: Deployment) -> bool:
    """Fill the small test disk for `_DISK_FULL_SECONDS`."""
    assert deployment.small_disk
    if (filler_path := deployment.small_disk / "filler").exists():
        return False
    with filler_path.open("wb", buffering=0) as file, suppress(OSError):
        os.posix_fallocate(
            file.fileno(), 0, max(psutil.disk_usage(str(deployment.small_disk)).free - 2**22, 1)
        )
        file.seek(0, os.SEEK_END)
        while file.write(bytes(4096)):
            pass
    deployment.schedule_callback(_DISK_FULL_SECONDS, filler_path.unlink)
    return True


def corrupt_cached_model(deployment: Deployment) -> bool:
    """Overwrite part of a cached weights file, and kill the workers so that it is read again."""
    directory, machine = deployment.rng.choice(list(deployment.machines.items()))
    files = sorted(directory.glob("cache/models/*/*/weights.safetensors"))
    if not files:
        return False
    for worker in machine.find_descendants(TaskQueue.PARSING):
        worker.kill()
    with deployment.rng.choice(files).open("r+b") as file:
        file.seek(file.seek(0, os.SEEK_END) // 4)
        file.write(deployment.rng.randbytes(200_000))
    return True


# The keys are those of the JSON report.
FAULT_INJECTORS = {
    "kill_a_worker": kill_worker,
    "kill_the_trainer": kill_trainer,
    "kill_the_web_process": kill_web_process,
    "kill_the_broker": kill_broker,
    "kill_postgresql": kill_postgresql,
    "freeze_a_worker": suspend_worker,
    "wipe_the_broker": flush_broker,
    "deliver_twice": duplicate_tasks,
    "fill_the_disk": fill_disk,
    "corrupt_a_cached_model": corrupt_cached_model,
}

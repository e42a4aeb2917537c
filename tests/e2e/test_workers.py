"""Celery workers in separate processes."""

import json
import subprocess
import sys

import pytest
from sqlalchemy import select

from tests.support import RAW, ROOT, get_state_counts, list_project_processes, run_cli, start_cli, wait_until
from treebank.config import write_setting
from treebank.enums import JobKind
from treebank.operations.jobs.heartbeats import count_live_workers
from treebank.storage.tables.core import JobRow


@pytest.fixture
def short_lease_project(trained_project):
    for key, value in (("parsing", "1"), ("lease_seconds", "4"), ("sweep_seconds", "1")):
        write_setting(trained_project.directory, f"workers.{key}", value)
    return trained_project


def list_jobs(project, **conditions):
    with project.sessions() as session:
        return session.scalars(select(JobRow).filter_by(**conditions)).all()


def get_live_workers(project):
    with project.sessions() as session:
        return count_live_workers(session)


def test_load_wait_starts_and_stops_workers_without_retraining(short_lease_project):
    write_setting(short_lease_project.directory, "retraining.min_new_sentences", "1")
    write_setting(short_lease_project.directory, "retraining.min_minutes", "0")
    run_cli(short_lease_project.directory, "load", "-", "--wait", stdin=RAW.read_text("utf-8"))
    assert get_state_counts(short_lease_project).keys() == {"gold", "agreed", "queued"}
    assert (
        list_project_processes(short_lease_project.directory),
        list_jobs(short_lease_project, kind=JobKind.RETRAIN),
    ) == ([], [])
    assert not get_live_workers(short_lease_project)


@pytest.mark.xdist_group("wheel")  # in parallel, it would starve test_whole_loop of CPU
@pytest.mark.timeout(600)
def test_fault_injection_loses_no_data(demo_directory, tmp_path):
    script = [
        sys.executable,
        ROOT / "benchmarks" / "faults.py",
        demo_directory,
        "--faults",
        "10",
        "--pause",
        "0.5",
    ]
    script.append("--short")
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert sum(report["faults"].values()) == 10
    assert min(report[key] for key in ("batches", "decisions")) > 0


def test_workers_exit_when_parent_is_killed(short_lease_project):
    with start_cli(short_lease_project.directory, "worker") as process:
        wait_until(lambda: get_live_workers(short_lease_project).total() == 2)
        process.kill()
        wait_until(lambda: not list_project_processes(short_lease_project.directory), timeout_seconds=60)

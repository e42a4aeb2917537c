"""SIGKILL during init, restore, backup and a schema upgrade."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import inspect, make_url

from tests.factories import fill_queue
from tests.fixtures.database import create_test_database
from tests.support import CASES, ROOT, export_text, list_project_processes, wait_until
from treebank.errors import TreebankError
from treebank.operations.admin import health_checks
from treebank.project import back_up_project, create_project, open_project, restore_project
from treebank.storage import backups
from treebank.storage.database import create_database_engine, read_schema_revision
from treebank.storage.postgres import server
from treebank.storage.project_directory import create_directory_atomically

BACKUP = CASES / "project-0002.zip"


def run_until_killed(function_name, call_number, *arguments):
    command = [sys.executable, "-m", "tests.kill_at_call", function_name, call_number, *arguments]
    result = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == -signal.SIGKILL, result.stderr


def assert_restored(directory):
    with open_project(directory) as project:
        assert export_text(project).encode() == BACKUP.with_suffix(".conllu").read_bytes()
        assert not inspect(project.engine).has_table("restore_marker")


def assert_incomplete(directory):
    with pytest.raises(TreebankError, match="did not finish"), open_project(directory):
        pass


def test_killed_restore_into_private_cluster_is_detected_and_repeatable(tmp_path, monkeypatch):
    monkeypatch.setattr(health_checks, "_check_libraries", lambda: ("ok", ""))  # skips a slow import of torch
    directory = tmp_path / "restored"
    run_until_killed("treebank.storage.backups._open_copy", 5, "restore", BACKUP, directory)
    orphans = list_project_processes(directory)
    try:
        assert orphans
        assert_incomplete(directory)
        *_, check = health_checks.run_health_checks(directory)
        assert (check.subject, check.verdict) == ("project", "fault")
    finally:
        restore_project(BACKUP, directory)
    wait_until(lambda: not any(process.is_running() and process.status() != "zombie" for process in orphans))
    assert list_project_processes(directory) == []
    assert_restored(directory)


@pytest.mark.parametrize(
    ("function_name", "call_number", "has_rows"),
    [
        ("treebank.storage.backups._open_copy", 5, False),
        ("treebank.storage.backups.migrate_schema", 2, True),
        ("pathlib.Path.rename", 1, True),
    ],
)
def test_killed_restore_into_database_url_is_detected_and_repeatable(
    database_server, tmp_path, function_name, call_number, has_rows
):
    directory, url = tmp_path / "restored", create_test_database(database_server)
    run_until_killed(function_name, call_number, "restore", BACKUP, directory, "--database-url", url)
    assert_incomplete(directory)
    if not has_rows:
        with pytest.raises(TreebankError, match=r"restore into database .* did not finish"):
            create_project(tmp_path / "second machine", "en", url)
    restore_project(BACKUP, directory, url)
    assert_restored(directory)
    with pytest.raises(TreebankError, match="holds a project already"):
        restore_project(BACKUP, tmp_path / "again", url)


def test_restore_rejects_database_with_rows_of_another_backup(project, database_server, tmp_path):
    back_up_project(project, tmp_path / "other.zip")
    url = create_test_database(database_server)
    backups.load_backup(engine := create_database_engine(make_url(url)), BACKUP)
    engine.dispose()
    with pytest.raises(TreebankError, match="holds a project already"):
        restore_project(tmp_path / "other.zip", tmp_path / "restored", url)


def test_killed_init_is_detected_and_repeatable(database_server, tmp_path):
    directory, url = tmp_path / "new", create_test_database(database_server)
    run_until_killed(
        "treebank.project.write_project_state", 2, "init", directory, "--lang", "tr", "--database-url", url
    )
    assert_incomplete(directory)
    create_project(directory, "en", url)
    with open_project(directory) as project:
        assert project.settings.language == "en"
    assert [path.name for path in directory.iterdir()] == ["treebank.toml"]


def test_stop_processes_waits_for_running_initdb(tmp_path):
    private_cluster = server.PostgresCluster(tmp_path / "database")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(private_cluster.create)
        wait_until((tmp_path / "database" / "data" / "PG_VERSION").exists, interval_seconds=0.01)
        private_cluster.stop_processes()
        assert "Success" in (tmp_path / "database" / "server.log").read_text()


def test_init_rejects_directory_of_running_init(tmp_path):
    with create_directory_atomically(tmp_path, "language = 'en'"):
        (tmp_path / "database").mkdir()
        with pytest.raises(TreebankError, match="is running"):
            create_project(tmp_path, "tr")
        assert (tmp_path / "database").exists()
    assert (tmp_path / "treebank.toml").read_text() == "language = 'en'"


def test_init_keeps_existing_database_directory(tmp_path):
    (tmp_path / "database").mkdir()
    for _ in range(2):
        with pytest.raises(TreebankError, match="already holds database"):
            create_project(tmp_path, "en")
    assert [path.name for path in tmp_path.iterdir()] == ["database"]


def test_killed_backup_keeps_previous_file(project, tmp_path):
    back_up_project(project, path := tmp_path / "backup.zip")
    previous_content = path.read_bytes()
    fill_queue(project)
    run_until_killed("treebank.storage.backups._open_copy", 5, "-C", project.directory, "backup", path)
    assert path.read_bytes() == previous_content


def test_killed_schema_upgrade_is_rolled_back(database_server, tmp_path, monkeypatch):
    url, migrate = create_test_database(database_server), backups.migrate_schema
    with monkeypatch.context() as patch:
        patch.setattr(backups, "migrate_schema", lambda connection, _: migrate(connection, "0002"))
        backups.load_backup(engine := create_database_engine(make_url(url)), BACKUP)
    (tmp_path / "treebank.toml").write_text(f"language = 'en'\ndatabase_url = '{url}'\n")
    run_until_killed("alembic.op.create_table", 3, "-C", tmp_path, "status")
    with engine.connect() as connection:
        assert read_schema_revision(connection) == "0002"
    engine.dispose()
    assert_restored(tmp_path)

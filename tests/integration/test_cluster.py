"""The private PostgreSQL cluster: configuration, lifetime and crash recovery."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError

from tests.support import (
    CASES,
    get_state_counts,
    import_files,
    list_project_processes,
    run_cli_json,
    wait_until,
)
from treebank.errors import TreebankError
from treebank.project import create_project, open_project


@pytest.fixture
def project_directory(tmp_path):
    private_directory = tmp_path / "only its owner's"
    private_directory.mkdir(mode=0o700)
    create_project(private_directory / "my treebank", "en")
    yield private_directory / "my treebank"
    assert private_directory.stat().st_mode & 0o777 == 0o700
    assert list_project_processes(private_directory / "my treebank") == []


def test_cluster_is_local_durable_and_requires_password(project_directory):
    with open_project(project_directory) as project, project.sessions() as session:
        values = [
            session.scalar(text(f"SHOW {key}"))
            for key in ("listen_addresses", "unix_socket_directories", "fsync")
        ]
        assert values == ["127.0.0.1", "", "on"]
        with pytest.raises(OperationalError, match="password"):
            create_engine(project.url.set(password="guess")).connect()


def test_cluster_stops_when_last_client_exits(project_directory):
    with open_project(project_directory) as project:
        run_cli_json(project_directory, "status")
        assert get_state_counts(project) == {}
        assert list_project_processes(project_directory)
    assert not list_project_processes(project_directory)


def test_cluster_supports_concurrent_start_and_stop(project_directory):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: run_cli_json(project_directory, "status")["language"], range(8)))
    assert results == ["en"] * 8


def test_cluster_copy_is_independent_of_running_original(project_directory, tmp_path):
    with open_project(project_directory) as original:
        import_files(original, CASES / "conllu" / "comments.conllu")
        shutil.copytree(project_directory, tmp_path / "copy")
        with open_project(tmp_path / "copy") as copy:
            import_files(copy, CASES / "conllu" / "odd-forms.conllu")
            assert get_state_counts(copy) == {"gold": 4}
        assert get_state_counts(original) == {"gold": 2}


def test_cluster_recovers_data_after_crash(project_directory):
    with open_project(project_directory) as project:
        import_files(project, CASES / "conllu" / "comments.conllu")
        crashed = list_project_processes(project_directory)
        for process in crashed:
            process.kill()
        wait_until(
            lambda: (
                not list_project_processes(project_directory)
                and not any(process.is_running() for process in crashed)
            )
        )
    assert run_cli_json(project_directory, "status")["sentences"]["gold"] == 2


def test_failed_start_reports_server_log(project_directory):
    with (project_directory / "database/data/postgresql.conf").open("a") as settings:
        settings.write("no_such_parameter = 1\n")
    with pytest.raises(TreebankError, match="no_such_parameter"), open_project(project_directory):
        pass

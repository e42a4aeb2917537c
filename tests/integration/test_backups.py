"""Backup, restore, schema upgrade of a backup, and retention of daily backups."""

import zipfile

import pytest
from sqlalchemy import inspect, make_url, text

from tests.factories import ApiClient, fill_queue
from tests.fixtures.database import create_test_database
from tests.support import (
    CASES,
    RAW,
    export_text,
    get_state_counts,
    list_project_processes,
    load_files,
    parse_pending,
    run_cli,
    write_file,
)
from treebank.errors import TreebankError
from treebank.operations.admin.backup_scheduler import create_daily_backup
from treebank.operations.releases.builder import ReleaseOptions, build_release
from treebank.project import back_up_project, create_project, open_project, restore_project
from treebank.storage import backups
from treebank.storage.database import create_database_engine
from treebank.utils.progress import ignore_progress
from treebank.web.app import create_app

STORED_BACKUP = CASES / "project-0002.zip"


def hash_all_rows(project):
    with project.engine.connect() as connection:
        return {
            table: connection.scalars(text(f"SELECT md5(t::text) FROM {table} t ORDER BY 1")).all()
            for table in inspect(connection).get_table_names()
            if table != "lexicon_changes"  # logged again by the restore, under other ids
        }


def test_restore_copies_all_rows_from_shared_server_to_private_cluster(trained_project, tmp_path):
    load_files(trained_project, RAW, format="text")
    parse_pending(trained_project)
    annotator = ApiClient(create_app(trained_project))
    annotator.claim_next()
    annotator.submit_action("reject")
    build_release(trained_project, ReleaseOptions("1"), ignore_progress)
    load_files(trained_project, write_file(tmp_path / "more.txt", "The boat left."))
    run_cli(trained_project.directory, "backup", tmp_path / "backup")
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    assert (
        trained_project.url.password not in zipfile.ZipFile(tmp_path / "backup").read("backup.json").decode()
    )
    run_cli(tmp_path, "restore", tmp_path / "backup", "moved")
    assert list_project_processes(tmp_path / "moved") == []
    with open_project(tmp_path / "moved") as moved:
        assert hash_all_rows(moved) == hash_all_rows(trained_project)
        assert (moved.settings.queue.audit_share, moved.settings.database_url) == (0, "")
        load_files(moved, write_file(tmp_path / "new.txt", "The men slept."))
        parse_pending(moved)
        assert sum(get_state_counts(moved).values()) == sum(get_state_counts(trained_project).values()) + 1
        assert "waiting" not in get_state_counts(moved)


def test_restore_rejects_used_database_and_corrupt_archive(project, database_server, tmp_path):
    fill_queue(project)
    (path := tmp_path / "backup").touch(mode=0o644)
    back_up_project(project, path)
    assert path.stat().st_mode & 0o077 == 0
    original_bytes, url = path.read_bytes(), create_test_database(database_server)
    with zipfile.ZipFile(path) as archive:
        middle = archive.getinfo("sentences").header_offset + 80
    for content, database, expected_message in (
        (original_bytes, project.settings.database_url, "holds a project already"),
        (original_bytes[:-50], url, "damaged"),
        (original_bytes[:middle] + bytes(20) + original_bytes[middle + 20 :], url, "damaged"),
    ):
        with pytest.raises(TreebankError, match=expected_message):
            restore_project(write_file(tmp_path / "given", content), tmp_path / "new", database)
        assert not (tmp_path / "new").exists()
    restore_project(path, tmp_path / "new", url)
    assert get_state_counts(project) == {"queued": 3}


def test_schema_upgrade_writes_restorable_backup(database_server, tmp_path, monkeypatch):
    url, migrate = create_test_database(database_server), backups.migrate_schema
    with monkeypatch.context() as patch:  # keeps the database at schema 0002
        patch.setattr(backups, "migrate_schema", lambda connection, _: migrate(connection, "0002"))
        backups.load_backup(engine := create_database_engine(make_url(url)), STORED_BACKUP)
        engine.dispose()
    create_project(tmp_path / "upgraded", "en", url)
    restore_project(
        tmp_path / "upgraded/backups/before-upgrade-0002.zip",
        tmp_path / "again",
        create_test_database(database_server),
    )
    for name in ("upgraded", "again"):
        with open_project(tmp_path / name) as project:
            assert export_text(project).encode() == STORED_BACKUP.with_suffix(".conllu").read_bytes()
            assert get_state_counts(project) == {"gold": 2, "human": 1, "agreed": 1, "queued": 2}
            annotator = ApiClient(create_app(project), "newcomer")
            assert annotator.get_status()["model"] == 1 and annotator.claim_next()
            annotator.submit_action("save")


def test_daily_backup_prunes_only_oldest_daily_files(project):
    (project.directory / "backups").mkdir()
    for name in ("daily-2020-01-01", "daily-2020-01-02", "daily-2020-01-03", "mine"):
        write_file(project.directory / "backups" / f"{name}.zip", "")
    create_daily_backup(project)
    *old, newest, manual_backup = sorted((project.directory / "backups").glob("*.zip"))
    assert ([path.stem[-2:] for path in old], manual_backup.stem) == (["02", "03"], "mine")
    assert backups.read_manifest(newest).columns["sentences"]

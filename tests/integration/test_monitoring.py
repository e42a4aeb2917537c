"""Metrics, logs, `doctor` and the container entrypoint script."""

import json
import os
import subprocess
import sysconfig

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from tests.factories import ApiClient, fill_queue
from tests.support import ROOT, run_cli, run_cli_json
from treebank.config import write_setting
from treebank.operations.admin import health_checks
from treebank.storage.tables.core import ChunkRow


def test_metrics_require_token_and_count_sentences_and_requests(app, project):
    fill_queue(project)
    annotator = ApiClient(app)
    assert annotator.client.get("/metrics").status_code == 401
    families = text_string_to_metric_families(
        annotator.client.get("/metrics", headers=annotator.headers).text
    )
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["treebank_sentences", "queued"] == 3
    assert values["treebank_workers", "parsing"] == 0
    assert values["treebank_request_seconds_count", "metrics", "401"] == 1


def test_json_log_writes_error_as_one_line(project):
    (line,) = run_cli(
        project.directory, "--log-format", "json", "load", "absent\nfile", status=1
    ).stderr.splitlines()
    entry = json.loads(line)
    assert (entry["level"], entry["message"][:12]) == ("ERROR", "absent\nfile:")
    assert {"timestamp", "role", "pid"} < entry.keys()


def test_doctor_reports_each_failed_check(trained_project, monkeypatch):
    assert {check["verdict"] for check in run_cli_json(trained_project.directory, "doctor")["checks"]} <= {
        "ok",
        "warning",
    }
    monkeypatch.setattr(health_checks, "build_module_command", lambda _: ["false"])

    def list_failed_checks():
        return {
            check.subject
            for check in health_checks.run_health_checks(trained_project.directory)
            if check.verdict == "fault"
        }

    write_setting(trained_project.directory, "broker_url", "redis://127.0.0.1:1/0")
    with trained_project.sessions.begin() as session:
        session.execute(update(ChunkRow).values(content=b"damaged"))
    assert list_failed_checks() == {"parsers' libraries", "broker", "pair"}
    write_setting(
        trained_project.directory, "database_url", trained_project.settings.database_url + "_absent"
    )
    assert "database" in list_failed_checks()
    (trained_project.directory / "treebank.toml").write_text("language = 1")
    assert "settings" in list_failed_checks()


def test_entrypoint_script_is_idempotent(project, tmp_path):
    fill_queue(project)
    (directory := tmp_path / "container").mkdir()
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "TREEBANK_LANGUAGE": "en",
        "TREEBANK_DATABASE_URL": project.settings.database_url,
    }
    for _ in range(2):
        script = ["sh", ROOT / "deploy" / "entrypoint.sh", "status", "--json"]
        assert (
            json.loads(subprocess.check_output(script, cwd=directory, env=environment))["sentences"]["queued"]
            == 3
        )

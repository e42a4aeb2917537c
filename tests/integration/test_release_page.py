"""The Releases page, with its real background processes."""

import fcntl
import io
import re
import time
import zipfile

import pytest

from tests.factories import PASSWORD, make_user
from tests.integration.test_web import post_form, sign_in_client
from tests.support import import_files, make_tree, write_file
from treebank.enums import Role
from treebank.formats import conllu
from treebank.operations.releases import background
from treebank.operations.releases.background import TaskKind

_TIMEOUT_SECONDS = 300


@pytest.fixture
def client(app, project):
    make_user(project, role=Role.ADMIN, password=PASSWORD)
    return sign_in_client(app)


def post_release(client, version, **fields):
    return post_form(client, "/releases", "/releases", version=version, **{"tier": "gold"} | fields)


def wait_until_idle(client):
    """Return the page once no task is running."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while "data-source" in (html := client.get("/releases").text):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return html


def test_page_validates_and_makes_one_release(project, client, tmp_path):
    trees = [make_tree(f"Go/VERB/0/root {index}/NUM/1/obj", f"s{index}") for index in range(60)]
    trees.append(make_tree("<b>Go/verb/0/root", "odd"))
    import_files(project, write_file(tmp_path / "a-train.conllu", conllu.dumps(trees)))
    response = post_release(client, "a/b", tier=[], **{"release.licence": "CC0 1.0"})
    assert response.status_code == 422 and project.settings.release.licence == ""
    assert re.findall(r'class="error" id="(\w+)-error"', response.text) == ["version", "tier"]
    assert 'value="CC0 1.0"' in response.text

    post_form(client, "/releases/validation", "/releases")
    assert [post_release(client, version).status_code for version in ("1.0", "1.0", "2.0")] == [303, 303, 422]
    html = wait_until_idle(client)
    assert 'With <a href="#despite-faults">Release despite format errors</a> the release' in html
    assert 'value="1.0"' in html and "Download" not in html
    assert '<a href="/sentences/61"><bdi>odd</bdi></a>' in html and "<b>Go" not in html

    post_release(client, "1.0", **{"despite-faults": "on", "release.licence": "CC0 1.0"})
    html = wait_until_idle(client)
    assert html.count("Download") == 1 and "no dev and no test sentences" in html
    assert "Release 1.0 exists" in post_release(client, "1.0").text
    archive = zipfile.ZipFile(io.BytesIO(client.get("/api/v1/releases/1.0").data))
    assert b"CC0 1.0" in archive.read("treebank-1.0/LICENSE.txt") and archive.testzip() is None


def test_task_without_process_is_reported_as_interrupted(project, client, monkeypatch):
    monkeypatch.setattr(background, "build_module_command", lambda *_: ["true"])
    post_form(client, "/releases/validation", "/releases")
    assert "It was interrupted" in wait_until_idle(client)
    with (project.cache_directory / "tasks" / "validation.lock").open() as task_lock:
        fcntl.flock(task_lock, fcntl.LOCK_EX)
        assert not background.start_task(project, TaskKind.VALIDATION)
    assert background.start_task(project, TaskKind.VALIDATION)

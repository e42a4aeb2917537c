"""End to end from seed to export with the installed wheel, PostgreSQL, workers and Chromium."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from tests import support
from tests.browser.support import press_keys, submit_with_key
from tests.support import (
    ROOT,
    SEED,
    list_project_processes,
    list_validator_errors,
    run_cli,
    run_cli_json,
    start_cli,
    wait_until,
    write_file,
)
from treebank.config import write_setting
from treebank.formats import conllu
from treebank.project import open_project
from treebank.storage.model_files import get_active_model

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("treebank", "workers", "migrations", "templates"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source).as_posix().removeprefix("treebank/") for path in source.rglob("*.*")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=source, check=True)
    return next(source.glob("dist/*.whl")), files


@pytest.fixture
def installed_wheel(wheel, tmp_path, monkeypatch):
    """Run commands from the wheel, installed outside the checkout in a path with spaces."""
    home = tmp_path / "with spaces"
    venv.create(home)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", wheel[0]], check=True)
    # Reuse the installed dependencies. A .pth entry does not activate the editable install.
    (site_packages,) = home.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setattr(support, "PROGRAM", [home / "bin/treebank"])
    monkeypatch.chdir(tmp_path)


def test_wheel_contains_every_file(wheel):
    path, files = wheel
    packed = {name for name in zipfile.ZipFile(path).namelist() if ".dist-info/" not in name}
    assert packed == {f"treebank/{name}" for name in files}


@pytest.mark.timeout(900)
def test_installed_wheel_parses_annotates_retrains_and_exports(
    installed_wheel, demo_directory, tmp_path, page
):
    directory = tmp_path / "a whole loop"
    shutil.copytree(demo_directory, directory)
    run_cli(tmp_path, "demo", directory.name, "--no-serve", "--encoder", "none")
    assert list_project_processes(directory) == []
    status = run_cli_json(directory, "status")
    (first,), parsed = status["models"], status["sentences"]
    assert min(scores["las"] for scores in first["dev"]["parsers"].values()) > 70
    assert parsed["agreed"] > 10 < parsed["queued"]
    assert parsed["waiting"] == 0
    run_cli(directory, "config", "workers.sweep_seconds", 2)
    run_cli(directory, "config", "retraining.min_minutes", 0)
    write_setting(directory, "queue.audit_share", "0")
    with open_project(directory) as project, project.sessions.begin() as session:
        model = get_active_model(session)
        model.options = {**model.options, "effort": 0.1}  # inherited by the retraining

    with start_cli(directory, "serve", "--port", "0") as server:
        base_url, link = (server.stdout.readline().split()[-1] for _ in range(2))
        assert base_url.startswith("http://127.0.0.1:")
        assert urlopen(f"{base_url}/healthz").status == 200
        run_cli(directory, "load", write_file(tmp_path / "more.txt", "The miller opened the door.\n"))

        page.goto(link)
        resolved = []
        while len(resolved) < 3:
            sent_id = page.inner_text("#sent-id")
            press_keys(page, "9")
            while "more" in page.inner_text("#save"):
                press_keys(page, "Enter")
            page.keyboard.press("Enter")
            page.wait_for_selector(f"#refusal:visible, #flash:text-is('Saved {sent_id}.')")
            if page.is_visible("#refusal"):  # the tiny parser's tree breaks a UD rule
                submit_with_key(page, "s")
            else:
                resolved.append(sent_id)
        page.keyboard.press("a")
        expect(page.locator("#flash")).to_have_text("Parsed again.", timeout=120_000)

        wait_until(lambda: run_cli_json(directory, "status")["sentences"]["waiting"] == 0, interval_seconds=1)
        agreed = len(
            conllu.loads(run_cli(directory, "export", "--tier", "agreed", "--split", "train").stdout)
        )
        run_cli(directory, "config", "retraining.min_new_sentences", agreed + 3)
        wait_until(
            lambda: page.goto(base_url) and page.locator("td[title] .badge").count() == 2,
            timeout_seconds=360,
            interval_seconds=5,
        )
        expect(page.locator("#count-human")).to_have_text("3")
    assert server.returncode == 0
    assert list_project_processes(directory) == []

    status = run_cli_json(directory, "status")
    second = status["models"][0]
    assert (second["parent"], second["snapshot"]["is_warm"]) == (1, True)
    assert second["trained_on"].items() >= {"gold": 300, "human": 3, "agreed": agreed}.items()
    assert status["model"] == (2 if second["reason"].startswith("no worse") else 1)

    text = run_cli(directory, "export").stdout
    assert text.startswith(SEED.read_text("utf-8"))
    assert list_validator_errors(text, level=3) == []
    new = conllu.loads(text)[360:]
    saved_ids = [tree.get_comment("sent_id") for tree in new if tree.get_comment("tier") == "human"]
    assert sorted(saved_ids) == sorted(resolved)
    assert sum(sentence.get_comment("tier") == "agreed" for sentence in new) == status["sentences"]["agreed"]

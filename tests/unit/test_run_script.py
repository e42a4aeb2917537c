"""The choice of an interpreter in `./run`, in a copy of the script and with mock interpreters."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

# Reports the given version and system. `-m venv` copies the mock, and other modules print their command line.
MOCK_INTERPRETER = """#!{executable} -IS
import os, platform, shutil, sys
if sys.argv[1] == "-c":
    sys.version_info, sys.version = {version}, "{version}"
    platform.machine, platform.mac_ver = lambda: "{machine}", lambda: ["{macos}"]
    platform.libc_ver = lambda: ("glibc", "{glibc}")
    platform.python_implementation = lambda: "CPython"
    exec(sys.argv[2])
elif sys.argv[2] == "venv":
    shutil.rmtree(sys.argv[-1], ignore_errors=True)
    os.makedirs(sys.argv[-1] + "/bin")
    shutil.copy(sys.argv[0], sys.argv[-1] + "/bin/python")
else:
    print({version}, *sys.argv[1:])
"""


@pytest.fixture
def checkout(tmp_path):
    """Return a directory with the script, and with a `bin` directory that has no Python."""
    directory = tmp_path / "with spaces"
    (directory / "bin").mkdir(parents=True)
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, directory)
    for name in ("bash", "cat", "cksum", "dirname", "grep", "tee", "uname"):
        (directory / "bin" / name).symlink_to(shutil.which(name))
    return directory


def write_interpreter(checkout, name, version, machine="x86_64", macos="", glibc="2.36"):
    path = checkout / "bin" / name
    values = {"version": version, "machine": machine, "macos": macos, "glibc": glibc}
    path.write_text(MOCK_INTERPRETER.format(executable=sys.executable, **values))
    path.chmod(0o755)
    return str(path)


def run_script(checkout, **variables):
    environment = {"PATH": str(checkout / "bin"), **variables}
    return subprocess.run([checkout / "run", "status"], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("version", "system", "reason"),
    [
        ((3, 10), {}, "it is CPython 3.10"),
        ((3, 15), {}, "it is CPython 3.15"),
        ((3, 12), {"macos": "15.1"}, "it is built for x86_64 and runs on macOS 15.1"),
        ((3, 12), {"macos": "13.6", "machine": "arm64"}, "it is built for arm64 and runs on macOS 13.6"),
        ((3, 12), {"glibc": "2.17"}, "it is built for x86_64 and runs on glibc 2.17"),
    ],
)
def test_unsupported_interpreter_error_names_supported_ones(checkout, version, system, reason):
    write_interpreter(checkout, "python3", version, **system)
    result = run_script(checkout)
    assert (result.returncode, (checkout / ".venv").exists()) == (1, False)
    assert f"python3: {reason}" in result.stderr
    assert "3.11, 3.12, 3.13 or 3.14" in result.stderr


def test_environment_follows_python_variable_and_replaces_unsupported_interpreter(checkout):
    too_new = write_interpreter(checkout, "python3", (3, 15))
    write_interpreter(checkout, "python3.12", (3, 12))
    other = write_interpreter(checkout, "other", (3, 14), machine="arm64", macos="14.0")
    subprocess.run([too_new, "-m", "venv", checkout / ".venv"], check=True)
    assert run_script(checkout).stdout == "(3, 12) -P -m treebank status\n"
    assert run_script(checkout, PYTHON=other).stdout == "(3, 14) -P -m treebank status\n"
    assert "3.15" in run_script(checkout, PYTHON=too_new).stderr
    assert "absent: not found" in run_script(checkout, PYTHON="absent").stderr
    for variables in ({}, {"PYTHON": other}):  # nothing is installed again
        result = run_script(checkout, **variables)
        assert (result.stdout, result.stderr) == ("(3, 14) -P -m treebank status\n", "")

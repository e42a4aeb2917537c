"""Start commands and trainers by forking a process that has already imported the libraries.

The imports take 2 seconds for a command and 15 for a trainer, which is most of their time in a test.
`run_cli` and the trainers that it or a test starts are forked. `start_cli`, the Celery workers and the
installed wheel use a new interpreter, so signals, process trees and cold imports are tested there.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from treebank.models.training import orchestrator
from treebank.utils.system import build_module_command

# The interpreter and the preloaded libraries read these variables only once, before the fork.
_STARTUP_VARIABLE_PREFIXES = (
    "PYTHON",
    "HOME",
    "LANG",
    "LC_",
    "HF_",
    "STANZA_",
    "TRANSFORMERS_",
    "CUDA_VISIBLE",
)
_server = {}  # its `socket_path` and `environment`, while it runs


def build_fork_command(module, *arguments):
    """Return the command line that runs `module` in a forked process.

    Fall back to a new interpreter if no server runs, or if a test has changed a startup variable.
    """
    if _server.get("environment") != _get_startup_environment():
        return build_module_command(module, *arguments)
    client = str(Path(__file__).with_name("client.py"))
    return [sys.executable, "-I", "-S", client, _server["socket_path"], module, *arguments]


@contextmanager
def use_server(socket_path) -> Iterator[None]:
    """Make `build_fork_command` and the training orchestrator use the server at `socket_path`."""
    with (
        patch.dict(_server, socket_path=socket_path, environment=_get_startup_environment()),
        patch.object(orchestrator, "build_module_command", build_fork_command),
    ):
        yield


@contextmanager
def run_server() -> Iterator[None]:
    """Start a server and use it. Only on Linux, because macOS's system libraries do not survive a fork."""
    if sys.platform != "linux":
        yield
        return
    with tempfile.TemporaryDirectory() as directory:  # pytest's paths can be too long for a socket
        socket_path = f"{directory}/socket"
        with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__name__}.server", str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,  # the server exits when this closes
                pass_fds=[listener.fileno()],
            )
        with process, use_server(socket_path):
            yield


def _get_startup_environment():
    return {name: value for name, value in os.environ.items() if name.startswith(_STARTUP_VARIABLE_PREFIXES)}

"""Start, restart and stop the servers that a benchmark uses."""

import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from treebank.storage.postgres.binaries import fetch_from_conda_forge
from treebank.utils.system import build_module_command


class Service:
    """A server process whose output is appended to the file `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self._command, self._log = list(map(str, command)), log
        self.process = self._start()

    def _start(self) -> psutil.Popen:
        with self._log.open("a") as log:
            return psutil.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def restart_if_exited(self) -> None:
        """Start the process again if it has exited."""
        if self.process.poll() is not None:
            self.process = self._start()

    def find_descendants(self, argument: str) -> list[psutil.Process]:
        """Return the subprocesses that have `argument` on their command line."""
        matches = []
        with suppress(psutil.Error):
            for child in self.process.children(recursive=True):
                with suppress(psutil.Error):
                    if argument in child.cmdline():
                        matches.append(child)
        return matches

    def stop(self) -> None:
        """Terminate the process and wait for it to exit."""
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        self.process.wait(120)


@contextmanager
def run_service(command: Sequence[str | Path], log: Path) -> Iterator[Service]:
    """Run `command` as a service while the context is active."""
    service = Service(command, log)
    try:
        yield service
    finally:
        service.stop()


def build_treebank_command(directory: Path, *arguments: object) -> list[str]:
    """Return the command line that runs `treebank` with `arguments` on the project in `directory`."""
    return build_module_command("treebank", "-C", str(directory), *map(str, arguments))


def find_free_port() -> int:
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_redis_server(directory: Path) -> Iterator[tuple[Service, str]]:
    """Run the system's Redis, or else conda-forge's, without persistence. Yield it with its URL."""
    program = shutil.which("redis-server") or fetch_from_conda_forge("redis-server", 8) / "redis-server"
    port = find_free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(directory)]
    with run_service([program, *options], directory / "redis.log") as service:
        yield service, f"redis://127.0.0.1:{port}/0"

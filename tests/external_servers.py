"""Helpers for tests that start other servers on the loopback interface."""

import os
import shutil
import socket
import subprocess
import sysconfig
from contextlib import contextmanager

import pytest

from tests.support import wait_until


def require_program(name):
    """Return the path of the program `name`, or skip the test if it is not installed."""
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search_path) or pytest.skip(f"needs {name}, which is not installed")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def create_certificate(directory, base_url="127.0.0.1"):
    """Return the paths of a new self-signed certificate for the IP `address`, and of its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    options = "req -x509 -nodes -days 1 -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    arguments = [
        *options.split(),
        "-addext",
        f"subjectAltName=IP:{base_url}",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    subprocess.run([require_program("openssl"), *arguments], check=True, capture_output=True)
    return certificate, key


@contextmanager
def run_server(arguments, port, **options):
    """Run the command `arguments` for the length of the block, which starts once it listens on `port`."""
    with subprocess.Popen(arguments, **options) as process:

        def is_listening():
            assert process.poll() is None, f"{arguments[0]} exited with status {process.returncode}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening, timeout_seconds=30, interval_seconds=0.05)
            yield
        finally:
            process.terminate()

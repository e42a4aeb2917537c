"""A project's managed PostgreSQL server. The first process that needs it starts it, and the last stops
it.
"""

import fcntl
import logging
import os
import pwd
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import URL

from treebank.errors import TreebankError
from treebank.storage.postgres.binaries import find_binaries
from treebank.utils.file_lock import acquire_file_lock

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_USER = "treebank"
_DATABASE = "postgres"
_LOG_FILE = "server.log"
_STOP_TIMEOUT_SECONDS = 300
_START_TIMEOUT_SECONDS = 600  # includes crash recovery
_POLL_INTERVAL_SECONDS = 0.005  # pg_ctl would poll every 0.1 seconds, twice per command
_SERVER_OPTIONS = (
    f"-c listen_addresses={_HOST} -c unix_socket_directories= -c max_connections=200 "
    "-c shared_buffers=256MB -c max_wal_size=512MB -c random_page_cost=1.5 -c jit=off"
)


class PostgresCluster:
    """The PostgreSQL data directory, password and lock files under `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._data_directory = directory / "data"

    def create(self) -> None:
        """Create the directory and run `initdb` with a random password."""
        self._directory.mkdir(mode=0o700)
        self._data_directory.mkdir(mode=0o700)
        password = secrets.token_urlsafe(24)
        (self._directory / "password").write_text(password)
        self._set_data_permissions()
        with tempfile.TemporaryFile("w+") as password_file:
            password_file.write(password)
            password_file.seek(0)
            if _get_server_account():
                os.fchmod(
                    password_file.fileno(), 0o644
                )  # the file is unlinked, so only the child can open it
            self._run_program(
                "initdb",
                "-U",
                _USER,
                "--auth=scram-sha-256",
                "--pwfile=/dev/stdin",
                "--encoding=UTF8",
                "--locale=C",
                stdin=password_file,
            )

    @contextmanager
    def keep_running(self) -> Iterator[URL]:
        """Start the server if necessary and yield its URL. On exit, stop it unless another process uses
        it.
        """
        if not (self._data_directory / "PG_VERSION").exists():
            raise TreebankError(
                f"{self._data_directory} holds no database. Restore it from a copy, or set database_url."
            )
        # Each client process holds a shared lock, so one that can acquire it exclusively is the last.
        with (self._directory / "users.lock").open("a") as client_lock:
            try:
                with acquire_file_lock(self._directory / "control.lock"):
                    fcntl.flock(client_lock, fcntl.LOCK_SH)
                    port = self._find_port() or self._start_server()
                password = (self._directory / "password").read_text()
                yield URL.create("postgresql+psycopg", _USER, password, _HOST, port, _DATABASE)
            finally:
                with acquire_file_lock(self._directory / "control.lock"), suppress(BlockingIOError):
                    fcntl.flock(client_lock, fcntl.LOCK_UN)
                    fcntl.flock(client_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if self._find_port():
                        self._run_program("pg_ctl", "stop", "--mode=fast", "--no-wait")
                        self._wait_until(
                            lambda: not (self._has_processes() or self._find_port()),
                            "stop",
                            _STOP_TIMEOUT_SECONDS,
                        )

    def restart_if_stopped(self) -> None:
        """Restart the server if it has stopped while in use."""
        with acquire_file_lock(self._directory / "control.lock"):
            if not self._find_port():
                log.warning("The project's PostgreSQL has stopped. Starting it again.")
                self._start_server()

    def stop_processes(self) -> None:
        """Stop the server, and wait for any `initdb` or `pg_ctl` that has outlived a killed command."""

        def try_stop() -> bool:
            if self._find_port():
                with suppress(TreebankError):  # it may be stopping already
                    self._run_program("pg_ctl", "stop", "--mode=immediate")
            return not self._has_processes()

        self._wait_until(try_stop, "stop", _STOP_TIMEOUT_SECONDS)

    def _has_processes(self) -> bool:
        """Return whether the server or any program is running. They hold a shared lock on the log file."""
        with (self._directory / _LOG_FILE).open("a") as log_file, suppress(BlockingIOError):
            fcntl.flock(log_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        return True

    def _wait_until(self, condition: Callable[[], object], action: str, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TreebankError(
                    f"PostgreSQL in {self._data_directory} did not {action} within {timeout_seconds} seconds."
                )
            time.sleep(_POLL_INTERVAL_SECONDS)

    @property
    def _name_option(self) -> str:
        """The `cluster_name` option, which tells this server from the one in a copied project's pid file."""
        status = self._data_directory.stat()
        return f"cluster_name=treebank-{status.st_dev}-{status.st_ino}"

    def _find_port(self, must_be_ready: bool = False) -> int | None:
        """Return the port of this cluster's server, or None if it is not running.

        With `must_be_ready`, also return None while it accepts no connections.
        """
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            pid, _, _, port, *lines = (self._data_directory / "postmaster.pid").read_text().split("\n")
            is_ready = "ready" in map(str.strip, lines)
            if (is_ready or not must_be_ready) and self._name_option in psutil.Process(int(pid)).cmdline():
                return int(port)
        return None

    def _start_server(self) -> int:
        options_path = self._data_directory / "postmaster.opts"
        options = options_path.read_text() if options_path.exists() else ""
        is_same_cluster = f'"{self._name_option}"' in options
        if options and not is_same_cluster:  # a copied project; PostgreSQL detects its own stale pid file
            (self._data_directory / "postmaster.pid").unlink(missing_ok=True)
        self._set_data_permissions()
        last_port = re.search(r'"-p" "(\d+)"', options) if is_same_cluster else None
        try:  # reuse the previous port, to which surviving clients will reconnect
            port = _find_free_port(int(last_port[1]) if last_port else 0)
        except OSError:
            port = _find_free_port(0)
        log_offset = self._run_program(
            "pg_ctl", "start", "--no-wait", "-o", f"-p {port} {_SERVER_OPTIONS} -c {self._name_option}"
        )
        self._wait_until(
            lambda: self._find_port(must_be_ready=True) or not self._has_processes(),
            "start",
            _START_TIMEOUT_SECONDS,
        )
        if not self._find_port():
            raise self._build_error("postgres", log_offset)
        return port

    def _set_data_permissions(self) -> None:
        """Set the data directory's owner and mode, which PostgreSQL checks and copying a project resets."""
        self._data_directory.chmod(0o700)
        account = _get_server_account()
        if account and self._data_directory.stat().st_uid != account.pw_uid:
            for path in (*self._data_directory.rglob("*"), self._data_directory):
                os.lchown(path, account.pw_uid, account.pw_gid)

    @cached_property
    def _binary_directory(self) -> Path:
        version = self._data_directory / "PG_VERSION"
        return find_binaries(int(version.read_text()) if version.exists() else None)

    def _run_program(self, program: str, *arguments: str, stdin: Any = subprocess.DEVNULL) -> int:
        """Run `program` on the data directory, and return the offset of its output in the log file."""
        log_path = self._directory / _LOG_FILE
        data_path, account_options = str(self._data_directory), dict[str, Any]()
        with ExitStack() as stack:
            if account := _get_server_account():
                account_options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            if account and sys.platform == "linux":
                # The account may lack search permission on a parent directory such as /root. An open
                # descriptor avoids that path, so no permission outside the project has to change.
                descriptor = os.open(self._data_directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                data_path, account_options["pass_fds"] = f"/proc/self/fd/{descriptor}", [descriptor]
            output = stack.enter_context(log_path.open("a"))
            # The program and its children inherit this lock: see `_has_processes`.
            fcntl.flock(output, fcntl.LOCK_SH)
            log_offset = output.tell()
            process = subprocess.run(
                [self._binary_directory / program, "-D", data_path, *arguments],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                **account_options,
            )
        if process.returncode:
            raise self._build_error(program, log_offset)
        return log_offset

    def _build_error(self, program: str, log_offset: int) -> TreebankError:
        log_path = self._directory / _LOG_FILE
        log_tail = log_path.read_bytes()[log_offset:].decode(errors="replace").strip()[-600:]
        return TreebankError(
            f"The project's PostgreSQL failed in {program}:\n{log_tail}\nThe full log is {log_path}"
        )


def _find_free_port(preferred_port: int) -> int:
    with socket.create_server((_HOST, preferred_port)) as probe:
        return probe.getsockname()[1]


def _get_server_account() -> pwd.struct_passwd | None:
    """Return the account that runs the server under root, which PostgreSQL rejects, and otherwise None."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")

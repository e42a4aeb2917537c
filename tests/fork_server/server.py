"""Fork a process for each client: `python -m tests.fork_server.server LISTENER_DESCRIPTOR`."""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from importlib import import_module

from tests.fork_server import use_server

_COMMAND_MODULES = (
    *("treebank.cli.main", "treebank.project"),
    *("alembic.command", "celery.app", "joblib", "numpy", "tabulate", "udtools.validator"),
)
_MODEL_MODULES = (
    "treebank.models.libraries",
    "scipy.optimize",
    "torch._dynamo",
    "transformers.modeling_utils",
)


def serve_clients(listener):
    """Run each client's module in a child process, until standard input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the children
    modules = _COMMAND_MODULES
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        with connection:
            _, descriptors, _, _ = socket.recv_fds(connection, 1, 4)
            with connection.makefile("rb") as request:
                line = request.readline()
            if line.endswith(b"\n"):  # otherwise the client was killed
                arguments, environment = json.loads(line)
                # The model libraries are preloaded only in test runs that train or parse.
                if arguments[0] != "treebank" or {"train", "parse", "evaluate"} & set(arguments):
                    modules = _COMMAND_MODULES + _MODEL_MODULES
                _preload_modules(modules)
                if not os.fork():
                    listener.close()
                    _run_child(connection, descriptors, arguments, environment)
            for descriptor in descriptors:
                os.close(descriptor)


def _preload_modules(names):
    gc.disable()
    for name in names:
        import_module(name)
    gc.freeze()  # so that the children's collections do not copy the shared pages
    gc.enable()


def _run_child(connection, descriptors, arguments, environment):
    """Adopt the client's streams, directory and environment, run its module, and send the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.fchdir(descriptors[3])
    for target, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, target)
    for descriptor in descriptors:
        os.close(descriptor)
    # The inherited objects have cached whether the server's streams are seekable.
    sys.stdin, sys.stdout = (open(number, mode, closefd=False) for number, mode in ((0, "r"), (1, "w")))  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    threading.Thread(target=_exit_with_client, args=[connection], daemon=True).start()
    try:
        exit_status = _run_module(arguments[0])
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        connection.send(bytes([exit_status]))
    finally:
        os._exit(0)


def _run_module(name):
    """Run the module `name` as `__main__`, and return the status with which the interpreter would exit."""
    try:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as error:
        if isinstance(error.code, int | None):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _exit_with_client(connection):
    connection.recv(1)
    os._exit(1)


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as server_socket:
        server_socket.set_inheritable(False)
        with use_server(server_socket.getsockname()):
            os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # CUDA must not be initialized before a fork
            serve_clients(server_socket)

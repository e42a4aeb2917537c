"""Run the application under waitress, a production WSGI server."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress.server import create_server

from treebank.errors import TreebankError
from treebank.project import Project
from treebank.web.app import create_app
from treebank.web.authorization import MAX_UPLOAD_BYTES

_THREAD_COUNT = 8
_SHUTDOWN_TIMEOUT_SECONDS = 3


@contextmanager
def run_web_server(project: Project, host: str, port: int) -> Iterator[str]:
    """Serve `project` in a background thread until the block exits, and yield the server's URL."""
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise TreebankError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port."
        ) from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns on every queued request
    web_settings = project.settings.web
    proxy_options: dict[str, Any] = {
        "trusted_proxy": web_settings.trusted_proxy,
        "trusted_proxy_headers": "x-forwarded-for x-forwarded-proto x-forwarded-host",
    }
    server = create_server(
        create_app(project),
        sockets=[listener],
        threads=_THREAD_COUNT,
        max_request_body_size=MAX_UPLOAD_BYTES,
        ident="treebank",
        **(proxy_options if web_settings.public_url and web_settings.trusted_proxy else {}),
    )
    threading.Thread(target=server.run, daemon=True).start()
    try:
        yield _get_browser_url(host, *listener.getsockname()[:2])
    finally:
        server.task_dispatcher.shutdown(timeout=_SHUTDOWN_TIMEOUT_SECONDS)


def _get_browser_url(host: str, bound_address: str, port: int) -> str:
    """Return the server's URL, with the loopback address in place of 0.0.0.0 or ::, which browsers refuse."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound_address, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

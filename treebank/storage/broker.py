"""Celery broker configuration. Tasks are sent by name, and `workers/` defines them."""

import warnings
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from sqlalchemy import URL

from treebank.enums import TaskQueue

if TYPE_CHECKING:
    from celery import Celery

ANSWER_REQUESTS_TASK = "answer_requests"
PARSE_BATCH_TASK = "parse_batch"
RETRAIN_TASK = "retrain"
SWEEP_TASK = "sweep"
_TIMEOUT_SECONDS = 5

# pgmq emits this warning for a call that kombu makes.
warnings.filterwarnings("ignore", r"list_queues\(\) now returns", UserWarning)


def create_celery_app(database_url: URL, broker_url: str) -> "Celery":
    """Return a Celery application. If `broker_url` is empty, its queues are pgmq tables in
    `database_url`.
    """
    from celery import Celery  # slow to import, and most commands send no task
    from kombu.entity import Queue as BrokerQueue

    options: dict[str, Any] = {"socket_connect_timeout": _TIMEOUT_SECONDS, "socket_timeout": _TIMEOUT_SECONDS}
    if not broker_url:
        options = {
            "database_url": database_url,
            "pool_size": 4,
            "pool_timeout": _TIMEOUT_SECONDS,
            "wait_time_seconds": 1,
            "polling_interval": 0.05,
        }
    url = ";".join(map(_require_verified_tls, broker_url.split(";"))) or "pgmq://database"
    app = Celery("treebank", set_as_current=False)
    app.conf.update(
        # For pgmq, `database_url` replaces the host. Setting both URLs prevents another
        # application's CELERY_BROKER_URL from overriding them.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport=None if broker_url else "treebank.storage.queue_transport:Transport",
        broker_transport_options=options,
        broker_connection_max_retries=None,
        task_queues=[BrokerQueue(queue.value, routing_key=queue.value) for queue in TaskQueue],
        task_default_queue=TaskQueue.PARSING.value,
        task_routes={RETRAIN_TASK: {"queue": TaskQueue.TRAINING.value}},
        task_ignore_result=True,
        # Leases recover lost jobs, so messages are acknowledged on receipt and are not prefetched.
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # only suppresses a warning
        worker_enable_remote_control=False,
    )
    return app


def _require_verified_tls(url: str) -> str:
    """Return a rediss:// `url` with certificate and host name checks on, unless its query turns them off.

    By default kombu verifies nothing.
    """
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    parameters = dict(parse_qsl(query))
    if parameters.get("ssl_cert_reqs") not in ("none", "CERT_NONE"):
        parameters["ssl_cert_reqs"] = "required"
        parameters.setdefault("ssl_check_hostname", "true")
    return f"{address}?{urlencode(parameters)}"

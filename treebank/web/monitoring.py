"""The health check, Prometheus metrics and request logging."""

import logging
import time
from collections.abc import Iterator

from flask import Flask, Response, g, request
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import select

from treebank.enums import Role
from treebank.operations.admin.status import collect_gauges
from treebank.web import authorization
from treebank.web.context import get_database_session

log = logging.getLogger(__name__)


class _ProjectCollector:
    """A Prometheus collector that reads the project's gauges from the database on each scrape."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, description, label, values in collect_gauges(get_database_session()):
            family = GaugeMetricFamily(f"treebank_{name}", description, labels=[label] if label else [])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family


def register_monitoring(app: Flask) -> None:
    """Register `/healthz`, `/metrics` and request timing on `app`.

    Call this before registering other hooks, so that refused requests are timed too.
    """
    registry = CollectorRegistry()
    registry.register(_ProjectCollector())
    durations = Histogram(
        "treebank_request_seconds", "Time to answer.", ["route", "status"], registry=registry
    )

    @app.get("/healthz", endpoint="healthz")
    @authorization.require_role(authorization.ANYONE)
    def check_health() -> ResponseReturnValue:
        get_database_session().execute(select(1))
        return {"status": "ok"}

    @app.get(authorization.METRICS_PATH, endpoint="metrics")
    @authorization.require_role(Role.ANNOTATOR)
    def export_metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    @app.before_request
    def start_timer() -> None:
        g.started = time.perf_counter()

    @app.after_request
    def record_request(response: Response) -> Response:
        # Record the endpoint name, because the path may contain a sign-in token.
        route, seconds = request.endpoint or "none", time.perf_counter() - g.started
        durations.labels(route, response.status_code).observe(seconds)
        log_fields = {"route": route, "method": request.method, "status": response.status_code}
        log.debug("Answered a request.", extra=log_fields | {"seconds": round(seconds, 4)})
        return response

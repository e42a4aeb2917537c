"""Logging to stderr: level INFO for this application and WARNING for libraries."""

import logging
import os

LOG_FORMAT_VARIABLE = "TREEBANK_LOG_FORMAT"


def is_json_logging() -> bool:
    """Return whether the environment selects JSON logs."""
    return os.environ.get(LOG_FORMAT_VARIABLE) == "json"


def configure_logging(role: str | None = None) -> None:
    """Configure logging. A long-running process passes `role`, which adds it and a timestamp to each
    line.

    JSON logs always have both, and include a record for each batch and each request.
    """
    line_format = f"%(asctime)s {role}: %(message)s" if role else "%(message)s"
    logging.basicConfig(level=logging.WARNING, format=line_format, datefmt="%Y-%m-%d %H:%M:%S", force=True)
    logging.getLogger("treebank").setLevel(logging.DEBUG if is_json_logging() else logging.INFO)
    if is_json_logging():
        from pythonjsonlogger.json import JsonFormatter

        field_names = {"levelname": "level", "name": "logger", "process": "pid"}
        logging.captureWarnings(True)
        logging.root.handlers[0].setFormatter(
            JsonFormatter(
                [*field_names, "message"],
                rename_fields=field_names,
                static_fields={"role": role or "command"},
                timestamp=True,
            )
        )

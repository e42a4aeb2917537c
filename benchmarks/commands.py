"""Run commands as subprocesses, and measure their time and memory."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from treebank.utils.system import build_module_command


def run_treebank(project: Path, *arguments: str | Path) -> tuple[str, float]:
    """Run a `treebank` command in `project`, and return its stdout and peak memory in GB."""
    return run_and_measure_memory(build_module_command("treebank", "-C", str(project), *map(str, arguments)))


def measure_training(project: Path, *options: str) -> dict[str, Any]:
    """Run `treebank train` with `options`, and return its duration, CPU time, peak memory and model."""
    before = os.times()
    output, peak_gigabytes = run_treebank(project, "train", "--json", *options)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return {
        "minutes": (after.elapsed - before.elapsed) / 60,
        "cpu_minutes": cpu_seconds / 60,
        "peak_gigabytes": peak_gigabytes,
        "model": json.loads(output),
    }


def run_and_measure_memory(command: list[str]) -> tuple[str, float]:
    """Run `command`, and return its stdout and the peak resident memory of its process tree in GB."""
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(
                    peak_bytes,
                    sum(member.memory_info().rss for member in (process, *process.children(recursive=True))),
                )
                process.wait(0.25)
        output.seek(0)
        if status := process.wait():
            raise subprocess.CalledProcessError(status, command)
        return output.read(), peak_bytes / 1e9

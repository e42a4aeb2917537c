"""The requested device, the usable GPUs, and their assignment to processes. Does not import torch."""

import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from treebank.errors import TreebankError
from treebank.utils.system import build_module_command

log = logging.getLogger(__name__)

AUTO_DEVICE = "auto"
CPU_DEVICE = "cpu"
DEVICE_VARIABLE = "TREEBANK_DEVICE"
DEVICE_PATTERN = r"^(auto|cpu|mps|cuda:(0|[1-9][0-9]?))$"
DEVICE_FORMAT = "auto, cpu, mps, or cuda:N with the index of a GPU, such as cuda:0"
_GPU_DEVICE_FILES = ("nvidia*", "nvhost*", "kfd", "dxg")  # in /dev: NVIDIA, Jetson, AMD and WSL
_PROBE_TIMEOUT_SECONDS = 300

_context_device: ContextVar[str | None] = ContextVar("device", default=None)
_default_device = AUTO_DEVICE
_probed_gpus: dict[str, list["Gpu"]] = {}  # by requested device


class Gpu(NamedTuple):
    """A GPU that has passed a test operation."""

    device: str  # `cuda:N` or `mps`
    name: str
    total_gib: float
    free_gib: float


def validate_device(device: str) -> str:
    """Return `device`, or raise a `TreebankError` if it is not a value of the `device` setting."""
    if not re.fullmatch(DEVICE_PATTERN, str(device)):
        raise TreebankError(f"Invalid device {device!r}: it must be {DEVICE_FORMAT}.")
    return str(device)


def set_default_device(device: str) -> None:
    """Request `device` for this process, unless `use_device` or TREEBANK_DEVICE requests another."""
    global _default_device
    _default_device = validate_device(device)


@contextmanager
def use_device(device: str | None) -> Iterator[None]:
    """Request `device` in this thread while the context is active. None keeps the current request.

    A model must be run in the context in which it was loaded, because its inputs follow the request.
    """
    token = _context_device.set(_context_device.get() if device is None else validate_device(device))
    try:
        yield
    finally:
        _context_device.reset(token)


def get_requested_device() -> str:
    """Return the device of `use_device`, or else of TREEBANK_DEVICE, or else of `set_default_device`."""
    return _context_device.get() or validate_device(os.environ.get(DEVICE_VARIABLE) or _default_device)


def list_gpus() -> list[Gpu]:
    """Return the usable GPUs of the requested device. An empty list means the CPU.

    They are tested in a subprocess, once if all pass. Under `auto` a failure is logged, and otherwise it
    raises a `TreebankError`.
    """
    requested = get_requested_device()
    if requested == CPU_DEVICE or (requested == AUTO_DEVICE and not _has_gpu_driver()):
        return []
    if requested in _probed_gpus:
        return _probed_gpus[requested]
    gpus, failures = _run_probe(requested)
    report_failures(requested, failures, bool(gpus))
    if not failures:
        _probed_gpus[requested] = gpus
    return gpus


def report_failures(requested: str, failures: Sequence[str], has_usable_gpu: bool) -> None:
    """Log the `failures` of GPU tests if `requested` is `auto`, and otherwise raise them."""
    if not failures:
        return
    reason = "; ".join(failures)
    if requested != AUTO_DEVICE:
        raise TreebankError(f"The requested device cannot be used ({reason}). Select another, such as cpu.")
    if has_usable_gpu:
        log.warning("Not all GPUs can be used (%s).", reason)
    else:
        log.warning(
            "Using the CPU, because no GPU can be used (%s). Set the device to cpu to skip the test.", reason
        )


def list_device_slots(gpus: Sequence[Gpu], gib_per_process: float) -> list[str]:
    """Return the device of each process that fits the free memory of `gpus`, or each GPU once if none fits.

    Consecutive entries alternate between the GPUs, starting with the one that has the most free memory.
    """
    ordered = sorted(gpus, key=lambda gpu: -gpu.free_gib)
    slots = [(index, gpu) for gpu in ordered for index in range(int(gpu.free_gib / gib_per_process))]
    slots.sort(key=lambda slot: slot[0])
    return [gpu.device for _, gpu in slots] or [gpu.device for gpu in ordered]


def get_cuda_memory_gib() -> float:
    """Return the total memory of the largest usable CUDA device of the request, or 0 if there is none."""
    return max((gpu.total_gib for gpu in list_gpus() if gpu.device.startswith("cuda")), default=0)


def _has_gpu_driver() -> bool:
    """Return whether a GPU may be present. The probe imports torch, which takes seconds."""
    return bool(shutil.which("nvidia-smi")) or any(
        any(Path("/dev").glob(pattern)) for pattern in _GPU_DEVICE_FILES
    )


def _run_probe(requested: str) -> tuple[list[Gpu], list[str]]:
    """Return the GPUs of `requested` that pass their test, and a message for each failure."""
    command = build_module_command("treebank.models.device_probe", requested)
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return [], [f"{requested}: the test did not finish within {_PROBE_TIMEOUT_SECONDS} seconds"]
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        return [], [f"{requested}: the test ended with status {process.returncode}: {last_line}"]
    result = json.loads(process.stdout.splitlines()[-1])
    return [Gpu(*values) for values in result["gpus"]], result["failures"]

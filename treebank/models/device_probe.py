"""Test GPUs with a small computation. As a program, print the result for DEVICE, its argument, as JSON."""

import json
import shutil
import sys
import warnings
from collections.abc import Iterator

import torch

from treebank.models.device_selection import AUTO_DEVICE, Gpu

_GIB = 2**30


def probe_gpus(requested: str, failures: list[str]) -> Iterator[Gpu]:
    """Yield each GPU of `requested` that passes its test, and append a message to `failures` for the others.

    `auto` covers all CUDA devices. It omits MPS, on which the models have not been tested.
    """
    if requested != AUTO_DEVICE:
        devices = [requested]
    else:
        # If only the driver sees a GPU, testing the first one reports the cause.
        device_count = torch.cuda.device_count() or int(bool(shutil.which("nvidia-smi")))
        devices = [f"cuda:{index}" for index in range(device_count)]
    for device in devices:
        try:
            with warnings.catch_warnings(action="ignore"):  # the exception has the same information
                gpu = _probe_gpu(torch.device(device))
        except Exception as error:  # torch raises several unrelated types
            failures.append(f"{device}: " + str(error).strip().partition("\n")[0].rstrip("."))
        else:
            yield gpu


def _probe_gpu(device: torch.device) -> Gpu:
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            raise RuntimeError("MPS needs a Mac with Apple silicon and macOS 14 or later")
        run_test_operation(device)
        total_gib = torch.mps.recommended_max_memory() / _GIB
        return Gpu(str(device), "Apple GPU", total_gib, total_gib)
    if not torch.backends.cuda.is_built():
        raise RuntimeError(f"torch {torch.__version__} is a build without CUDA")
    if 0 < torch.cuda.device_count() <= device.index:
        raise RuntimeError(f"the last GPU is cuda:{torch.cuda.device_count() - 1}")
    run_test_operation(device)
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return Gpu(str(device), torch.cuda.get_device_name(device), total_bytes / _GIB, free_bytes / _GIB)


def run_test_operation(device: torch.device) -> None:
    """Run a matrix product on `device`. `is_available` is true even if torch lacks kernels for it."""
    matrix = torch.ones(8, 8, device=device)
    if (result := (matrix @ matrix).sum().item()) != 8**3:
        raise RuntimeError(f"a matrix product summed to {result}, expected {8**3}")


if __name__ == "__main__":
    messages: list[str] = []
    gpus = list(probe_gpus(sys.argv[1], messages))
    print(json.dumps({"gpus": gpus, "failures": messages}))

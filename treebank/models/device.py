"""Resolve the requested device, and select the number format and the batch size for it.

`device_selection` has the functions that request a device.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import TypeVar

import torch

from treebank.models.device_probe import probe_gpus
from treebank.models.device_selection import CPU_DEVICE, get_requested_device, report_failures
from treebank.models.encoders.int8_linear import check_int8_kernel

_CPU_BATCH_POSITIONS = 1500
_BATCH_POSITIONS_PER_GIB = 250  # of a GPU's total memory, which several workers share
_MAX_BATCH_POSITIONS = 12_000
_MIN_BFLOAT16_CAPABILITY = 8  # Ampere

_Result = TypeVar("_Result")


def get_device() -> torch.device:
    """Return the requested device, after testing it once. `auto` is the first usable GPU, or else the CPU.

    Raise a `TreebankError` if an explicit device fails the test.
    """
    return _resolve_device(get_requested_device())


@cache
def _resolve_device(requested: str) -> torch.device:
    failures: list[str] = []
    gpu = None if requested == CPU_DEVICE else next(probe_gpus(requested, failures), None)
    report_failures(requested, failures, gpu is not None)
    return torch.device(gpu.device if gpu else CPU_DEVICE)


def _cache_by_device(function: Callable[[], _Result]) -> Callable[[], _Result]:
    """Decorate `function` to run once for each result of `get_device`."""
    get_result = cache(lambda device: function())
    return wraps(function)(lambda: get_result(get_device()))


@_cache_by_device
def has_fast_bfloat16() -> bool:
    """Return whether the device supports bfloat16 natively. Emulation is slower than float32."""
    device = get_device()
    if device.type == "cuda":
        return (
            bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= _MIN_BFLOAT16_CAPABILITY
        )
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@_cache_by_device
def has_fast_int8() -> bool:
    """Return whether oneDNN's int8 kernels are usable, which requires an x86 CPU with AVX2."""
    has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
    return (
        get_device().type == "cpu"
        and has_avx2
        and torch.backends.mkldnn.is_available()
        and check_int8_kernel()
    )


@_cache_by_device
def get_inference_batch_positions() -> int:
    """Return the number of encoder positions in an inference batch. On a GPU it follows the memory."""
    device = get_device()
    if device.type == "cpu":
        return _CPU_BATCH_POSITIONS
    total_bytes = (
        torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else torch.mps.recommended_max_memory()
    )
    positions = int(_BATCH_POSITIONS_PER_GIB * total_bytes / 2**30)
    return min(max(positions, _CPU_BATCH_POSITIONS), _MAX_BATCH_POSITIONS)


def to_float64(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` as float64. It is moved to the CPU if it is on MPS, which has no such type."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def use_mixed_precision() -> torch.autocast:
    """Return a context that autocasts to bfloat16 if the device supports it natively."""
    return torch.autocast(get_device().type, torch.bfloat16, enabled=has_fast_bfloat16())

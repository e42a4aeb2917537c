"""Hardware limits, and process-level tuning of the runtime."""

import atexit
import ctypes
import gc
import math
import os
import platform
import sys
from pathlib import Path

import platformdirs
import psutil

from treebank.utils.cgroups import read_cpu_limit, read_memory_limit

_MAX_HUB_TIMEOUT_SECONDS = 86_400


def count_cores() -> int:
    """Return the number of physical cores that the CPU affinity and the cgroup quota allow."""
    from joblib import cpu_count  # slow to import

    return math.ceil(min(cpu_count(), psutil.cpu_count(logical=False) or cpu_count(), read_cpu_limit()))


def get_memory_gib() -> float:
    """Return the memory in GiB that the machine has and the cgroup limit allows."""
    return min(psutil.virtual_memory().total, read_memory_limit()) / 2**30


def get_user_cache_directory() -> Path:
    """Return the directory for files that the user's projects share. It may not exist yet."""
    return platformdirs.user_cache_path("ensemble-treebank")


def configure_numeric_libraries() -> None:
    """Set thread and cache defaults for this process and its children. Call before importing numpy or
    torch.
    """
    defaults = {
        "OPENBLAS_NUM_THREADS": "1",  # numpy's matrices are tiny; torch needs the cores
        "OMP_WAIT_POLICY": "PASSIVE",  # spin-waiting threads starve the other processes
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    limit_kernel_caches()


def limit_kernel_caches() -> None:
    """Limit oneDNN's cache of one kernel for each batch shape, whose 1,024 default entries use over 1 GB."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")


def limit_hub_timeouts() -> None:
    """Cap the Hugging Face timeouts in the environment. Call before importing `huggingface_hub`.

    Its HTTP client passes them to `poll`, which overflows at 25 days, so that every download fails.
    """
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if os.environ.get(name, "").isdecimal() and int(os.environ[name]) > _MAX_HUB_TIMEOUT_SECONDS:
            os.environ[name] = str(_MAX_HUB_TIMEOUT_SECONDS)


def reduce_gc_frequency() -> None:
    """Run cycle collection less often. By default it takes a third of the time to import the parsers and
    exit.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def trim_heap() -> None:
    """Release freed heap memory to the operating system, which glibc does only on request."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def build_module_command(name: str, *arguments: str) -> list[str]:
    """Return the command line that runs the module `name` with this interpreter."""
    # -P prevents a `treebank` directory in the working directory from shadowing the package.
    return [sys.executable, "-P", "-m", name, *arguments]

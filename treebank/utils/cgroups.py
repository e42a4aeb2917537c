"""The memory and CPU limits of this process's Linux control groups, version 1 or 2.

Containers set a limit at the root of the mounted hierarchy. Slurm and systemd set it on the process's own
cgroup or on an ancestor, so the effective limit is the minimum along that path.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS_DIRECTORY = Path("/proc/self")
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_UNLIMITED = ("max", "-1")


def read_memory_limit(process_directory: Path = _PROCESS_DIRECTORY) -> float:
    """Return the memory limit in bytes, or infinity."""
    limits = [
        int(value)
        for directory in _list_cgroup_directories(process_directory, "memory")
        for name in _MEMORY_FILES
        for value in _read_text(directory / name).split()
        if value not in _UNLIMITED
    ]
    return min(limits, default=math.inf)


def read_cpu_limit(process_directory: Path = _PROCESS_DIRECTORY) -> float:
    """Return the CPU quota in cores, or infinity."""
    limits = []
    for directory in _list_cgroup_directories(process_directory, "cpu"):
        values = _read_text(directory / "cpu.max").split() or [
            _read_text(directory / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        quota, period = values
        if quota and quota not in _UNLIMITED:
            limits.append(int(quota) / int(period))
    return min(limits, default=math.inf)


def _list_cgroup_directories(process_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup for `controller` and of its visible ancestors."""
    cgroup_paths = {}  # by file system type
    for line in _read_text(process_directory / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    for line in _read_text(process_directory / "mountinfo").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system, *_, options = file_system_fields.split(" ")
        cgroup_path = cgroup_paths.get(file_system)
        if cgroup_path is None or (file_system == "cgroup" and controller not in options.split(",")):
            continue
        mount_root, mount_point = map(_unescape_path, mount_fields.split(" ")[3:5])
        if cgroup_path.is_relative_to(mount_root) and ".." not in cgroup_path.parts:
            relative_path = cgroup_path.relative_to(mount_root)
            yield from (Path(mount_point, path) for path in (relative_path, *relative_path.parents))
        else:  # the cgroup is outside the mounted subtree
            yield Path(mount_point)


def _unescape_path(path: str) -> str:
    """Decode the octal escapes that mountinfo uses for spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read_text(path: Path) -> str:
    """Return the file's text, or "" if it is absent or unreadable, as on macOS or without the controller."""
    try:
        return path.read_text("utf-8", errors="surrogateescape")
    except OSError:
        return ""

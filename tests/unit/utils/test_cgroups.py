"""Limits read from directories laid out as /proc/self and /sys/fs/cgroup are."""

import math
from functools import partial

import pytest

from treebank.utils import system
from treebank.utils.cgroups import read_cpu_limit, read_memory_limit

GIB = 2**30
V1_UNLIMITED_BYTES = 9223372036854771712
V2_MOUNTS = ["/ {root} rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"]
V1_MOUNTS = [
    "{subtree} {root}/cpuset rw - cgroup cgroup rw,cpuset",
    "{subtree} {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
    "{subtree} {root}/memory rw - cgroup cgroup rw,memory",
    "/ {root}/unified rw - cgroup2 cgroup2 rw",
]


def write_hierarchy(directory, cgroup_text, mounts, files, subtree="/"):
    """Return the directory that stands for /proc/self."""
    for name, value in files.items():
        path = directory / "cgroup fs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    lines = [f"30 25 0:26 {mount}\n" for mount in ["/ / rw - ext4 /dev/sda1 rw", *mounts]]
    root = str(directory / "cgroup fs").replace(" ", r"\040")
    (directory / "mountinfo").write_text("".join(lines).format(root=root, subtree=subtree))
    (directory / "cgroup").write_text(cgroup_text)
    return directory


@pytest.mark.parametrize(
    ("cgroup_path", "files", "expected_limits"),
    [
        pytest.param(
            "/", {"memory.max": 4 * GIB, "cpu.max": "150000 100000"}, (4 * GIB, 1.5), id="container"
        ),
        pytest.param("/", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf,) * 2, id="unlimited"),
        pytest.param(
            "/slurm/job_7/step_0",
            {
                "slurm/memory.max": 64 * GIB,
                "slurm/job_7/memory.max": 8 * GIB,
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_8/memory.max": GIB,
            },
            (8 * GIB, math.inf),
            id="slurm",
        ),
        pytest.param(
            "/system.slice/a.service",
            {
                "system.slice/cpu.max": "200000 100000",
                "system.slice/a.service/cpu.max": "400000 100000",
                "system.slice/a.service/memory.max": 6 * GIB,
                "system.slice/a.service/memory.high": 5 * GIB,
            },
            (5 * GIB, 2),
            id="systemd",
        ),
    ],
)
def test_v2_limit_is_minimum_of_cgroup_and_ancestors(cgroup_path, files, expected_limits, tmp_path):
    directory = write_hierarchy(tmp_path, f"0::{cgroup_path}\n", V2_MOUNTS, files)
    assert (read_memory_limit(directory), read_cpu_limit(directory)) == expected_limits


def test_v1_limit_is_minimum_of_cgroup_and_ancestors(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": V1_UNLIMITED_BYTES,
        "memory/slurm/job_7/memory.limit_in_bytes": 8 * GIB,
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED_BYTES,
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/batch/cpu.cfs_quota_us": 150000,
        "cpu,cpuacct/batch/cpu.cfs_period_us": 50000,
    }
    cgroup_text = "4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/batch\n2:cpuset:/\n0::/\n"
    directory = write_hierarchy(tmp_path, cgroup_text, V1_MOUNTS, files)
    assert (read_memory_limit(directory), read_cpu_limit(directory)) == (8 * GIB, 3)


@pytest.mark.parametrize("cgroup_path", ["/docker/abc", "/outside"])
def test_v1_container_limit_is_read_at_mount_point(cgroup_path, tmp_path):
    files = {"memory/memory.limit_in_bytes": 2 * GIB}
    directory = write_hierarchy(tmp_path, f"4:memory:{cgroup_path}\n", V1_MOUNTS, files, "/docker/abc")
    assert read_memory_limit(directory) == 2 * GIB


def test_system_without_cgroups_has_no_limits(tmp_path):
    assert (read_memory_limit(tmp_path), read_cpu_limit(tmp_path)) == (math.inf, math.inf)


def test_machine_size_follows_cgroup_limits(tmp_path, monkeypatch):
    files = {"job/memory.max": GIB // 2, "job/cpu.max": "50000 100000"}
    directory = write_hierarchy(tmp_path, "0::/job\n", V2_MOUNTS, files)
    monkeypatch.setattr(system, "read_memory_limit", partial(read_memory_limit, directory))
    monkeypatch.setattr(system, "read_cpu_limit", partial(read_cpu_limit, directory))
    assert (system.get_memory_gib(), system.count_cores()) == (0.5, 1)

"""The memory that a process may use."""

import pytest
import torch

import torchup as tu
from torchup.numerics import memory

GB = 10**9


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Writes files in place of /proc and /sys/fs/cgroup."""
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    write({"meminfo": "MemTotal: 64000000 kB\nMemAvailable: 8000000 kB"})
    return write


def test_a_job_is_held_against_what_is_free(kernel):
    memory.check_fits(8 * GB, "This")
    with pytest.raises(tu.TooLargeError, match=r"This would take about 9\.0 GB.*8\.2 GB.*Bin it"):
        memory.check_fits(9 * GB, "This", "Bin it.")


def test_the_tightest_cgroup_counts_without_its_cache(kernel):
    kernel({"self/cgroup": "0::/a/b", "a/b/memory.max": "max", "a/b/memory.current": GB})
    kernel({"a/memory.max": 4 * GB, "a/memory.current": 3 * GB, "a/memory.stat": f"file {GB}"})
    assert memory.free_bytes() == 2 * GB
    kernel({"self/cgroup": "3:cpu:/\n4:memory:/", "memory/memory.limit_in_bytes": 4 * GB})
    kernel({"memory/memory.usage_in_bytes": GB})
    assert memory.free_bytes() == 3 * GB


def test_an_rlimit_counts(kernel, monkeypatch):
    resource = pytest.importorskip("resource")
    kernel({"self/status": "VmSize:\t1000000 kB"})
    monkeypatch.setattr(resource, "getrlimit", lambda _: (4 * GB, 4 * GB))
    assert memory.free_bytes() == 4 * GB - 1024 * 10**6


def test_a_failed_allocation_is_recognised():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**58)
    assert memory.is_out_of_memory(failure.value)
    assert not memory.is_out_of_memory(RuntimeError("shapes differ"))

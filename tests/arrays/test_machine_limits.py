"""The limits of cgroups and GPU allocators decide whether a call streams or raises."""

import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust import HDBSCAN, PCA
from gpuclust._arrays import Device, cgroups
from gpuclust._base.memory import get_usable_memory
from gpuclust._base.streaming import StreamedBlocks
from gpuclust.metrics import pairwise_distances
from tests.support.datasets import make_clusters, make_read_only
from tests.support.fake_cupy import machine
from tests.support.subprocesses import run_python

MIB = 2**20
X = make_read_only(make_clusters(20_000, 32, 4)[0])


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    """Return a function that replaces the process's cgroups by files in a temporary directory."""

    def write_cgroups(membership, file_system, files, mount_root="/"):
        mount_point = tmp_path / "control groups"
        for name, content in files.items():
            (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
            (mount_point / name).write_text(f"{content}\n")
        escaped = str(mount_point).replace(" ", r"\040")
        (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/other\n{membership}\n")
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
            f"30 22 0:26 {mount_root} {escaped} rw shared:4 - {file_system} cgroup rw\n"
        )
        cgroups.find_memory_limits.cache_clear()

    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", tmp_path)
    cgroups.find_memory_limits.cache_clear()
    yield write_cgroups
    cgroups.find_memory_limits.cache_clear()


@pytest.mark.parametrize(
    ("membership", "file_system", "mount_root", "files", "expected"),
    [
        ("0::/", "cgroup2", "/", {"memory.max": "max"}, math.inf),
        ("0::/", "cgroup2", "/", {"memory.max": 900, "memory.high": 700}, 700),
        ("0::/job/step", "cgroup2", "/", {"job/memory.max": 800, "job/step/memory.max": 900}, 800),
        ("0::/job", "cgroup2", "/", {"job/memory.max": "max", "sibling/memory.max": 5}, math.inf),
        (
            *("0::/", "cgroup2", "/"),
            {"memory.max": 900, "memory.stat": "anon 200\nfile 650\nshmem 50\nanon_thp 100"},
            650,
        ),
        ("4:memory:/", "cgroup", "/", {"memory.limit_in_bytes": 2**63 - 4096}, math.inf),
        (
            *("4:memory:/docker/id", "cgroup", "/docker/id"),
            {"memory.limit_in_bytes": 900, "memory.stat": "total_cache 500\ntotal_rss 300"},
            600,
        ),
        ("4:memory:/outside", "cgroup", "/docker/id", {"memory.limit_in_bytes": 900}, 900),
    ],
)
def test_cgroup_layouts(create_cgroups, membership, file_system, mount_root, files, expected):
    create_cgroups(membership, file_system, files, mount_root)
    assert cgroups.get_available_bytes() == expected


def test_a_system_without_cgroups_has_no_limit(create_cgroups):
    assert cgroups.get_available_bytes() == math.inf


def test_cgroup_limit_streams_or_raises(create_cgroups, monkeypatch):
    expected, submitted = PCA(2).fit(X).explained_variance_, []
    submit = StreamedBlocks.submit
    monkeypatch.setattr(StreamedBlocks, "submit", lambda *a: submitted.append(1) or submit(*a))
    create_cgroups("0::/", "cgroup2", {"memory.max": 5 * MIB, "memory.stat": f"anon {3 * MIB}"})
    assert_allclose(PCA(2).fit(X).explained_variance_, expected, rtol=1e-5)
    assert len(submitted) > 2
    with pytest.raises(MemoryError, match=r"needs 3\.81 MiB, and cpu has 2\.00 MiB"):
        pairwise_distances(X[:1000])
    with pytest.raises(MemoryError, match=r"the cgroup has 2\.00 MiB"):
        HDBSCAN().fit(X)


def test_thread_count_follows_joblib():
    program = "from gpuclust_kernels.runtime.thread_pool import *; print(get_thread_count())"
    assert run_python(program, LOKY_MAX_CPU_COUNT=1, OMP_NUM_THREADS=64) == "1"


def test_cupy_pool_limit_streams(cuda, counters):
    pool, expected = cuda.xp.get_default_memory_pool(), PCA(2, device="cpu").fit(X)
    limit = pool.used_bytes() + X.nbytes // 2
    pool.set_limit(limit)
    try:
        assert_allclose(PCA(2).fit(X).explained_variance_, expected.explained_variance_, rtol=1e-5)
    finally:
        pool.set_limit(0)
    assert counters.peak_bytes <= limit


@pytest.mark.parametrize("error_type", [MemoryError, RuntimeError], ids=["rmm", "torch"])
def test_free_bytes_in_another_allocator_count(cuda, counters, monkeypatch, error_type):
    def allocate_limited(size):
        if size > 96 * MIB:
            raise error_type("out of memory")

    # The allocator has reserved the whole GPU, so the driver reports no free memory.
    monkeypatch.setattr(machine, "memory_bytes", 1024 * MIB)
    monkeypatch.setattr(counters, "live_bytes", 1024 * MIB)
    assert get_usable_memory(Device(0), 90 * MIB) == 0
    with cuda.xp.cuda.using_allocator(allocate_limited):
        assert get_usable_memory(Device(0), 90 * MIB) >= 90 * MIB
        assert 48 * MIB <= get_usable_memory(Device(0), 500 * MIB) <= 96 * MIB


def test_torch_cache_is_released_only_when_needed(cuda, counters, monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", counters.live_bytes + 100 * MIB)
    cached_blocks = [cuda.xp.zeros(90 * MIB, np.uint8)]
    torch_cuda = SimpleNamespace(is_initialized=lambda: True, empty_cache=cached_blocks.clear)
    monkeypatch.setitem(sys.modules, "torch.cuda", torch_cuda)
    assert get_usable_memory(Device(0), 5 * MIB) == 10 * MIB
    assert get_usable_memory(Device(0), 50 * MIB) == 100 * MIB

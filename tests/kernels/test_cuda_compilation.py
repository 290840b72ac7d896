"""Kernels compile for old and new GPUs, without spills or float64 in a float32 hot loop.

The other CUDA tests compile, assemble and execute their kernels for sm_75.
"""

from unittest import mock

import numpy as np
import pytest

from gpuclust._commands.families import FAMILIES, sample_points
from gpuclust_kernels.backends.cuda import target
from gpuclust_kernels.backends.cuda.loader import load_kernel
from gpuclust_kernels.distances.prefilter import BestTwo
from gpuclust_kernels.runtime.kernel import TileKernel
from gpuclust_kernels.topk.buffered_selection import TopKBuffer
from gpuclust_kernels.topk.sorted_lists import TopK
from tests.support import ptx_emulator
from tests.support.gpu_fixtures import record_launches

FLOAT32_KERNELS = {"run_epoch", "average_neighbors", "fill_memberships", "combine_weights"}
# Together, these cover tiles, byte products, atomics, vector loads and fast powers.
HOT_FAMILIES = ["approximate neighbors", "UMAP"]


def is_float32_hot_loop(kernel, signature):
    if isinstance(kernel, TileKernel):
        return getattr(signature[-1], "cls", None) in (TopK, TopKBuffer, BestTwo)
    return kernel.function.__name__ in FLOAT32_KERNELS


def collect_kernels(families, rows):
    with record_launches() as launches:
        for family in families:
            family.run(sample_points(rows, np.float32))
    assert launches
    return {(launch.kernel, launch.signature) for launch in launches}


def check_assembly(kernels, capability):
    for kernel, signature in kernels:
        report = ptx_emulator.assemble_ptx(
            target.get_ptx(kernel, signature, capability), capability
        )
        assert report.spill_bytes == 0
        assert not (is_float32_hot_loop(kernel, signature) and report.float64_instructions)


def test_hot_loops_compile_cleanly_for_the_oldest_and_newest_gpus(counters, monkeypatch):
    monkeypatch.setattr("gpuclust._search.approximate.ivf_graph._LIST_SIZE", 20)
    kernels = collect_kernels([family for family in FAMILIES if family.name in HOT_FAMILIES], 520)
    hot = [pair for pair in kernels if is_float32_hot_loop(*pair)]
    names = {getattr(kernel, "function", TileKernel).__name__ for kernel, _ in hot}
    assert names == {*FLOAT32_KERNELS, "TileKernel"}
    for capability in ("75", "120"):
        check_assembly(hot, capability)


def test_loader_passes_cupy_a_cubin_with_the_entry(counters, cuda, monkeypatch):
    (kernel, signature), *_ = collect_kernels([FAMILIES[0]], 50)
    module = mock.Mock()
    monkeypatch.setattr(cuda.xp.cuda, "Module", lambda: module, raising=False)
    load_kernel.__wrapped__(target.get_ptx(kernel, signature, "75"), 0)
    (cubin,), (entry,) = module.load.call_args.args, module.get_function.call_args.args
    assert cubin.startswith(b"\x7fELF")
    assert f".text.{entry}\0".encode() in cubin


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_family_compiles_cleanly(counters, family):
    kernels = collect_kernels([family], 1500)
    for capability in ("75", "80", "90", "120"):
        check_assembly(kernels, capability)

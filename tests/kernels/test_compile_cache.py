"""The compile cache is used when possible, and is invalidated by changes to the code."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from gpuclust_kernels.distances.prefilter import encode_floats
from gpuclust_kernels.runtime import compile_cache
from tests.support.subprocesses import run_python

KERNELS = """
from callee import finish
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.distances.metrics import add_absolute, add_square

def make_kernel(step):
    def compute_total(i, values, out):
        out[i] = finish(step(0.0, values[i], 0.0, 0))
    return Kernel(compute_total)

BY_NAME = {"square": make_kernel(add_square), "absolute": make_kernel(add_absolute)}
"""
PROGRAM = """
import numpy as np
from unittest.mock import Mock
from gpuclust_kernels.backends.cpu import compiler
compiler.compile_loop = Mock(wraps=compiler.compile_loop)
from sums import BY_NAME
results = {}
for name in %r:
    out = np.zeros(1)
    BY_NAME[name](1, np.array([-3.0]), out)
    results[name] = int(out[0])
compiled = compiler.compile_loop.called
print(results["square"], results["absolute"], "compiled" if compiled else "cached")
"""


@pytest.fixture
def run_program(tmp_path):
    (tmp_path / "sums.py").write_text(KERNELS)

    def run_with_callee(
        order=("square", "absolute"), callee="total * SCALE", scale=1, cache=tmp_path / "cache"
    ):
        (tmp_path / "callee.py").write_text(f"SCALE = {scale}\ndef finish(total): return {callee}")
        variables = {"GPUCLUST_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": 1}
        return run_python(PROGRAM % (order,), tmp_path, **variables)

    return run_with_callee


def test_specializations_edits_and_corruption(run_program, tmp_path):
    assert run_program() == "9 3 compiled"
    assert run_program(order=("absolute", "square")) == "9 3 cached"
    first, _ = sorted((tmp_path / "cache").iterdir())
    first.write_bytes(first.read_bytes()[:-9])
    assert run_program(order=("absolute", "square")) == "9 3 compiled"
    assert run_program(scale=2) == "18 6 compiled"
    assert run_program(callee="total + SCALE") == "10 4 compiled"


def test_unwritable_directory(run_program, tmp_path):
    assert run_program(cache=tmp_path / "sums.py" / "cache") == "9 3 compiled"


@pytest.mark.parametrize(
    ("source", "affected_targets"),
    [
        ("backends/cpu/primitives.py", ["cpu"]),
        ("backends/cpu/vector_operators.py", ["cpu"]),
        ("backends/cuda/warp_primitives.py", ["cuda"]),
        ("runtime/single_thread.py", ["cpu", "cuda"]),
    ],
)
def test_key_changes_with_backend_source(tmp_path, monkeypatch, source, affected_targets):
    package = Path(compile_cache.__file__).parents[1]
    for name in "backends", "runtime":
        shutil.copytree(package / name, tmp_path / name, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(compile_cache, "__file__", str(tmp_path / "runtime" / "compile_cache.py"))
    monkeypatch.setattr(
        compile_cache, "_hash_backend_source", compile_cache._hash_backend_source.__wrapped__
    )
    previous_keys = {target: compile_cache.make_key(target, "kernel") for target in ("cpu", "cuda")}
    with (tmp_path / source).open("a") as file:
        file.write("EDITED = True\n")
    for target, previous_key in previous_keys.items():
        assert (compile_cache.make_key(target, "kernel") != previous_key) == (
            target in affected_targets
        )


def test_another_cuda_toolchain_compiles_again(cuda, tmp_path, monkeypatch):
    from gpuclust_kernels.backends.cuda import compiler, loader, target

    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernel", Mock(side_effect=["13.5", "13.0"]))
    compiler_version, nvvm_size, assembler_version = loader.get_toolchain_versions()
    assert assembler_version >= (12, 0)

    def get_ptx(*versions):
        monkeypatch.setattr(loader, "get_toolchain_versions", lambda: (compiler_version, *versions))
        return target.get_ptx.__wrapped__(encode_floats, (), "90")

    assert get_ptx(nvvm_size + 1, (13, 5)) == get_ptx(nvvm_size + 1, (13, 5)) == "13.5"
    assert get_ptx(nvvm_size, (13, 0)) == "13.0"

"""The CPU kernels at other SIMD widths, and the instructions in their machine code."""

import platform

import pytest

from gpuclust_kernels.backends.cpu.simd_features import FEATURES, SIMD
from tests.support.subprocesses import run_python

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2",
}
PLAIN = {"NUMBA_CPU_NAME": "generic"}
SELECTION = (
    "cpu and (pairs or fast_pow or ties or pruned or sparse_metrics and cosine or its_target "
    "and euclidean or digits or definition)"
)
TESTS = [
    "kernels/test_primitives",
    "distances/test_int8_prefilter",
    "neighbors/test_exact_search",
    "neighbors/test_approximate_graph",
    "manifold/test_umap",
]
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


@pytest.mark.parametrize(
    ("variables", "setup", "lanes"),
    [
        pytest.param(
            AVX2,
            "",
            8,
            id="avx2",
            marks=pytest.mark.skipif("avx2" not in FEATURES, reason="needs AVX2"),
        ),
        pytest.param(PLAIN, "", 4, id="128-bit", marks=pytest.mark.full),
        # LLVM splits wide vectors, so any machine can run the 16-lane logic.
        pytest.param(
            {},
            "features.LANES, features.PANEL = 16, 32",
            16,
            id="16-lanes",
            marks=pytest.mark.skipif(SIMD == "AVX-512", reason="every other test runs it"),
        ),
    ],
)
def test_other_widths(variables, setup, lanes):
    arguments = ["-q", "-k", SELECTION, *(f"tests/{name}.py" for name in TESTS)]
    program = f"""
        import sys, pytest
        from gpuclust_kernels.backends.cpu import simd_features as features
        {setup}
        assert features.LANES == {lanes}
        sys.exit(pytest.main({arguments}))
    """
    assert " passed" in run_python(program, **variables)


TILE_ASSEMBLY = """
    import numpy as np
    from gpuclust_kernels.distances import prefilter
    from gpuclust_kernels.neighbors import candidate_handlers
    from gpuclust_kernels.runtime import kernel
    from gpuclust_kernels.topk import sorted_lists
    from gpuclust_kernels.backends.cpu.compiler import compile_loop
    from gpuclust_kernels.backends.cpu.tile import make_tile

    floats, ints, longs = (np.zeros(1, dtype) for dtype in ("f4", "i4", "i8"))
    arguments = (
        prefilter.Plan(longs, longs, longs),
        prefilter.Encoded(ints[None], floats, floats, ints),
        prefilter.Panels(ints[None, None], floats, floats, ints),
        floats,
        sorted_lists.TopK(floats[None], ints[None], 1),
    )
    signature = tuple(kernel._get_argument_type(argument, []) for argument in arguments)
    tiled = candidate_handlers.make_topk_tile(prefilter.INT8_PRODUCTS)
    body = make_tile(tiled.score, tiled.consume, tiled.parameter)
    library = compile_loop(body, 1, signature, "tile").library
    print(library.get_asm_str().partition("_ZN7cpython")[0])
"""


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "instruction"),
    [
        ("skylake-avx512", "+avx2,+avx512f,+avx512bw,+avx512vl", "vpmaddubsw"),
        ("cascadelake", "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "vpdpbusd"),
    ],
)
def test_avx512_tile_compiles_to_twelve_products_and_counts_no_references(
    cpu, features, instruction
):
    assembly = run_python(TILE_ASSEMBLY, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
    products = [line for line in assembly.splitlines() if instruction in line and "zmm" in line]
    assert products
    assert len(products) % 12 == 0
    assert "NRT_" not in assembly
    assert "lock" not in assembly.split()

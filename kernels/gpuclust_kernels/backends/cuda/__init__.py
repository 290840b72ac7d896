"""The CUDA target: compiled by numba-cuda-mlir, launched by CuPy."""

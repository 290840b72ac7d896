"""The CPU and CUDA compilers."""

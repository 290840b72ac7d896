"""The CPU target: numba, explicit SIMD and a thread pool."""

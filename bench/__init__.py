"""Benchmarks: data loaders, and comparisons with peer libraries."""

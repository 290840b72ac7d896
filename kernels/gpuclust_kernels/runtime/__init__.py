"""Kernel launch, the compile cache and the primitives."""

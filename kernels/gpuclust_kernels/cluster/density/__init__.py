"""Density-based and grid-based clustering."""

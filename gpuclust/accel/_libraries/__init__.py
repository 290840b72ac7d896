"""Adapters for each accelerated library."""

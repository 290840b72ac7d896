"""Metrics, prefilter scores and pairwise distances."""

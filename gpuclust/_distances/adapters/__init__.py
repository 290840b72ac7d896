"""Metrics that convert their input."""

"""Locally linear embedding."""

"""Exact search in memory."""

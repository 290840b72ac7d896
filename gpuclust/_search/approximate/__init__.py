"""Approximate kNN graphs."""

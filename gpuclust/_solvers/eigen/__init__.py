"""Symmetric eigensolvers."""

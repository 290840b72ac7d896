"""Iterative solvers shared by the neighbor graph and the estimators."""

"""Neighbor searches and kNN graphs."""

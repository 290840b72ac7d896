"""Centroid and medoid methods."""

"""Weighted graphs: affinities, components, storage formats and Laplacian eigenvectors."""

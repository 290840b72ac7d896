"""PCA and SVD solvers."""

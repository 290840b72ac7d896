"""Nearest-neighbor search, graphs and duplicates."""

from gpuclust.neighbors._duplicates import find_duplicates
from gpuclust.neighbors._estimators import KNeighborsTransformer, NearestNeighbors
from gpuclust.neighbors._knn_graph import knn_graph

__all__ = ["KNeighborsTransformer", "NearestNeighbors", "find_duplicates", "knn_graph"]

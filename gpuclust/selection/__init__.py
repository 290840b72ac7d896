"""Choosing the number of clusters, testing whether a result is stable, and describing clusters."""

from gpuclust.selection._choice import KChoice
from gpuclust.selection._choose_k import choose_k
from gpuclust.selection._describe import describe_clusters
from gpuclust.selection._description import ClusterDescription, ColumnEffect
from gpuclust.selection._stability import stability
from gpuclust.selection._stability_report import Stability

__all__ = [
    "ClusterDescription",
    "ColumnEffect",
    "KChoice",
    "Stability",
    "choose_k",
    "describe_clusters",
    "stability",
]

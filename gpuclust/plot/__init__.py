"""Plots. All but `explore` draw on the matplotlib Axes `ax`, or on a new one, and return it."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ImportError("gpuclust.plot needs matplotlib: install gpuclust with its plot extra.")

from gpuclust.plot._concentration import distance_concentration
from gpuclust.plot._dendrogram import dendrogram
from gpuclust.plot._density import k_distance, reachability
from gpuclust.plot._explore import explore
from gpuclust.plot._missing import missing_values
from gpuclust.plot._scatter import scatter
from gpuclust.plot._scree import scree
from gpuclust.plot._selection import k_scores, stability
from gpuclust.plot._silhouette import silhouette
from gpuclust.plot._sweep import sweep

__all__ = [
    "dendrogram",
    "distance_concentration",
    "explore",
    "k_distance",
    "k_scores",
    "missing_values",
    "reachability",
    "scatter",
    "scree",
    "silhouette",
    "stability",
    "sweep",
]

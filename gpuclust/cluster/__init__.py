"""Clustering."""

from typing import TYPE_CHECKING

from gpuclust._lazy import lazy_names

_HOMES = {
    "AgglomerativeClustering": "_hierarchical.agglomerative",
    "Birch": "_hierarchical.birch",
    "BisectingKMeans": "_kmeans.bisecting",
    "Chameleon": "_hierarchical.chameleon",
    "CLIQUE": "_grid.clique",
    "DBSCAN": "_density.dbscan",
    "DIANA": "_hierarchical.diana",
    "GeneticKMeans": "_kmeans.genetic",
    "HDBSCAN": "_density.hdbscan.estimator",
    "k_distance_curve": "_k_distance",
    "KDistanceCurve": "_k_distance",
    "KernelKMeans": "_kmeans.kernel_kmeans",
    "KMeans": "_kmeans.kmeans",
    "KMedians": "_kmeans.kmedians",
    "KMedoids": "_kmeans.kmedoids",
    "KModes": "_kmeans.kmodes",
    "MiniBatchKMeans": "_kmeans.minibatch",
    "OPTICS": "_density.optics",
    "ROCK": "_hierarchical.rock",
    "SelfOrganizingMap": "_som",
    "SpectralClustering": "_spectral",
    "STING": "_grid.sting",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from gpuclust.cluster._density.dbscan import DBSCAN as DBSCAN
    from gpuclust.cluster._density.hdbscan.estimator import HDBSCAN as HDBSCAN
    from gpuclust.cluster._density.optics import OPTICS as OPTICS
    from gpuclust.cluster._grid.clique import CLIQUE as CLIQUE
    from gpuclust.cluster._grid.sting import STING as STING
    from gpuclust.cluster._hierarchical.agglomerative import (
        AgglomerativeClustering as AgglomerativeClustering,
    )
    from gpuclust.cluster._hierarchical.birch import Birch as Birch
    from gpuclust.cluster._hierarchical.chameleon import Chameleon as Chameleon
    from gpuclust.cluster._hierarchical.diana import DIANA as DIANA
    from gpuclust.cluster._hierarchical.rock import ROCK as ROCK
    from gpuclust.cluster._k_distance import KDistanceCurve as KDistanceCurve
    from gpuclust.cluster._k_distance import k_distance_curve as k_distance_curve
    from gpuclust.cluster._kmeans.bisecting import BisectingKMeans as BisectingKMeans
    from gpuclust.cluster._kmeans.genetic import GeneticKMeans as GeneticKMeans
    from gpuclust.cluster._kmeans.kernel_kmeans import KernelKMeans as KernelKMeans
    from gpuclust.cluster._kmeans.kmeans import KMeans as KMeans
    from gpuclust.cluster._kmeans.kmedians import KMedians as KMedians
    from gpuclust.cluster._kmeans.kmedoids import KMedoids as KMedoids
    from gpuclust.cluster._kmeans.kmodes import KModes as KModes
    from gpuclust.cluster._kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from gpuclust.cluster._som import SelfOrganizingMap as SelfOrganizingMap
    from gpuclust.cluster._spectral import SpectralClustering as SpectralClustering
else:
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)

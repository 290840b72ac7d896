"""Linear dimensionality reduction."""

from gpuclust.decomposition._incremental import IncrementalPCA
from gpuclust.decomposition._pca import PCA
from gpuclust.decomposition._truncated import TruncatedSVD

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD"]

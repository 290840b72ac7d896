"""Non-linear and distance-preserving embeddings."""

from typing import TYPE_CHECKING

from gpuclust._lazy import lazy_names

_HOMES = {
    "Isomap": "_isomap",
    "LocallyLinearEmbedding": "_lle.estimator",
    "MDS": "_mds.estimator",
    "ClassicalMDS": "_mds.estimator",
    "SpectralEmbedding": "_spectral_embedding",
    "TSNE": "_tsne.estimator",
    "UMAP": "_umap.estimator",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from gpuclust.manifold._isomap import Isomap as Isomap
    from gpuclust.manifold._lle.estimator import LocallyLinearEmbedding as LocallyLinearEmbedding
    from gpuclust.manifold._mds.estimator import MDS as MDS
    from gpuclust.manifold._mds.estimator import ClassicalMDS as ClassicalMDS
    from gpuclust.manifold._spectral_embedding import SpectralEmbedding as SpectralEmbedding
    from gpuclust.manifold._tsne.estimator import TSNE as TSNE
    from gpuclust.manifold._umap.estimator import UMAP as UMAP
else:
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)

from ._isomap import Isomap as Isomap
from ._lle.estimator import LocallyLinearEmbedding as LocallyLinearEmbedding
from ._mds.estimator import MDS as MDS
from ._mds.estimator import ClassicalMDS as ClassicalMDS
from ._spectral_embedding import SpectralEmbedding as SpectralEmbedding
from ._tsne.estimator import TSNE as TSNE
from ._umap.estimator import UMAP as UMAP

"""The base class of UMAP and TSNE."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust._search.training_rows import NeighborGraphEstimator


class NeighborEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborGraphEstimator):
    """A float32 embedding of a neighbor graph."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

"""The result of `embed_file`, and its summary."""

import dataclasses
from pathlib import Path

import numpy as np

from gpuclust._base.text_formatting import format_count, format_table
from gpuclust._public_module import pickle_by_public_name

_SUMMARY_CLUSTERS = 5


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class EmbedResult:
    """The result of `embed_file`, in NumPy arrays. It prints as the command's summary.

    Attributes
    ----------
    embedding : float32 ndarray of shape (n_samples, 2)
        The columns `x` and `y`.
    clusters : int32 ndarray of shape (4, n_samples)
        The columns `cluster_0` to `cluster_3`. In each layer, 0 is the largest cluster.
    resolutions : list of float
        Each layer's Leiden resolution.
    keywords : list of dict of int to list of str, or None
        For each layer, each cluster's keywords. None without `text_column`.
    duplicate_groups : int32 ndarray of shape (n_samples,)
        The column `duplicate_group`.
    duplicate_threshold : float
        The largest distance between duplicates.
    n_features, n_zero_vectors : int
        The length of a vector, and the number of rows whose vector is all zeros.
    metric, device : str
        The metric, and the device that was used.
    seconds : float
        The duration of the call.
    output_paths : list of Path
        The Parquet file and, if requested, the plot.
    """

    embedding: np.ndarray
    clusters: np.ndarray
    resolutions: list[float]
    keywords: list[dict[int, list[str]]] | None
    duplicate_groups: np.ndarray
    duplicate_threshold: float
    n_features: int
    n_zero_vectors: int
    metric: str
    device: str
    seconds: float
    output_paths: list[Path]

    def _format_layers(self) -> str:
        rows = [["Layer", "Resolution", "Clusters", "Largest", "Median size"]]
        for layer, resolution in enumerate(self.resolutions):
            sizes = np.bincount(self.clusters[layer])
            counts = (f"{int(count):,}" for count in (len(sizes), sizes.max(), np.median(sizes)))
            rows.append([str(layer), f"{resolution:g}", *counts])
        return format_table(rows)

    def _format_largest_clusters(self, keywords: dict[int, list[str]]) -> str:
        sizes = np.bincount(self.clusters[0])[:_SUMMARY_CLUSTERS]
        rows = [[str(i), f"{size:,}", ", ".join(keywords[i])] for i, size in enumerate(sizes)]
        return format_table([["Cluster in layer 0", "Rows", "Keywords"], *rows], (0, 2))

    def __repr__(self) -> str:
        groups = self.duplicate_groups
        vectors = f"{format_count(len(groups), 'vector')} of length {self.n_features:,}"
        lines = [
            f"Embedded {vectors} on {self.device} in {self.seconds:.1f} s.",
            f"\n{self._format_layers()}\n",
        ]
        if self.keywords is not None:
            lines.append(f"{self._format_largest_clusters(self.keywords[0])}\n")
        lines.append(
            f"Duplicates: {format_count(int((groups >= 0).sum()), 'row')} in "
            f"{format_count(int(groups.max()) + 1, 'group')}, at {self.metric} distance "
            f"{self.duplicate_threshold:g} or less."
        )
        if self.n_zero_vectors:
            lines.append(f"Zero vectors: {format_count(self.n_zero_vectors, 'row')}.")
        return "\n".join([*lines, f"Wrote {' and '.join(map(str, self.output_paths))}"])

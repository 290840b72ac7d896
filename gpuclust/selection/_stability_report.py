"""The result of `stability`."""

import dataclasses

import numpy as np

from gpuclust._arrays import Array
from gpuclust._base.text_formatting import format_count, format_table
from gpuclust._public_module import pickle_by_public_name

_MAX_CLUSTERS_SHOWN = 20


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """How well other runs agree with a reference fit. It prints as tables.

    Attributes
    ----------
    reference : array
        The labels or embedding from the fit to all rows.
    measure : {"ARI", "Neighbor overlap"}
        The measure in `scores`. Both are 1 for full agreement, and near 0 by chance.
    scores : dict of str to ndarray
        The agreement of each run, under "resamples", "seeds", and the name of each other setting
        or algorithm.
    n_clusters : dict of str to ndarray
        The number of clusters in each run. This and the following are empty for embeddings.
    clusters, sizes : ndarray
        The reference's cluster labels, without noise, and the row count of each.
    cluster_scores : dict of str to ndarray
        For "resamples", "seeds", "parameters" and "algorithms": each cluster's Jaccard index with
        its best match in a run, averaged over the runs that contain any of its rows.
    """

    reference: Array
    measure: str
    scores: dict[str, np.ndarray]
    n_clusters: dict[str, np.ndarray]
    clusters: np.ndarray
    sizes: np.ndarray
    cluster_scores: dict[str, np.ndarray]

    def least_stable(self, count: int) -> np.ndarray:
        """Return the ascending indices into `clusters` of the `count` lowest-scoring clusters."""
        lowest = np.fmin.reduce(list(self.cluster_scores.values()), axis=0, initial=np.inf)
        return np.sort(np.argsort(lowest, kind="stable")[: min(count, len(self.clusters))])

    def _format_runs(self) -> str:
        rows = [["Compared with", "Runs", self.measure, "Lowest"]]
        rows[0] += ["Clusters"] * bool(self.n_clusters)
        for name, scores in self.scores.items():
            rows.append([name, str(len(scores)), f"{scores.mean():.3f}", f"{scores.min():.3f}"])
            if self.n_clusters:
                extremes = self.n_clusters[name].min(), self.n_clusters[name].max()
                rows[-1].append("-".join(map(str, dict.fromkeys(extremes))))
        return format_table(rows)

    def __repr__(self) -> str:
        n_samples, n_clusters = len(self.reference), len(self.clusters)
        if not self.cluster_scores:
            return f"An embedding of {format_count(n_samples, 'row')}\n\n{self._format_runs()}"
        heading = f"{format_count(n_clusters, 'cluster')} in {format_count(n_samples, 'row')}"
        if noise := n_samples - self.sizes.sum():
            heading += f", with {noise:,} as noise"
        rows = [["Cluster", "Rows", *map(str.capitalize, self.cluster_scores)]]
        for index in self.least_stable(_MAX_CLUSTERS_SHOWN):
            scores = (column[index] for column in self.cluster_scores.values())
            entries = ("-" if np.isnan(score) else f"{score:.3f}" for score in scores)
            rows.append([str(self.clusters[index]), f"{self.sizes[index]:,}", *entries])
        subject = "each cluster"
        if n_clusters > _MAX_CLUSTERS_SHOWN:
            subject = f"each of the {_MAX_CLUSTERS_SHOWN} least stable clusters"
        caption = f"Mean Jaccard index of {subject} with its best match"
        return f"{heading}\n\n{self._format_runs()}\n\n{caption}\n{format_table(rows)}"

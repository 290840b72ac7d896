"""Validates UMAP's targets, and applies them to the fuzzy graph."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Device, is_on_gpu, is_sparse
from gpuclust._base import check_points
from gpuclust._base.containers import unwrap_array
from gpuclust._base.frames import expand_list_columns, is_data_frame
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs import supervision
from gpuclust._graphs.fuzzy import calibrate_knn, find_neighbors
from gpuclust._search.exact.dispatch import make_dataset


class Targets:
    """Validated targets, which reweight a graph according to a model's `target_*` parameters.

    `y` has `n_rows` rows, of which the graph contains only `rows`, unless that is None.
    """

    def __init__(self, model: Any, y: Any, n_rows: int, rows: Array | None, device: Device) -> None:
        self.model, selection = model, slice(None) if rows is None else rows
        if model.target_metric == "categorical":
            self.values = supervision.encode_labels(y, n_rows, device)[selection]
            return
        y = expand_list_columns(unwrap_array(y, "y"), "y")
        if not (is_on_gpu(y) or is_sparse(y) or is_data_frame(y)):
            y = np.asanyarray(y)
        if y.shape[:1] != (n_rows,):
            raise ValueError(f"y has shape {tuple(y.shape)}, but X has {n_rows} rows.")
        columns = y.reshape(-1, 1) if len(y.shape) == 1 else y
        if model.target_metric == "ordinal":
            ranks = check_points(columns, device, name="y", sparse=False)
            if ranks.shape[1] != 1:
                raise ValueError("y must be one column for target_metric='ordinal'.")
            self.values = ranks[:, 0][selection]
            return
        try:
            metric_spec = resolve_metric(model.target_metric, model.target_metric_kwds)
        except ValueError as error:
            raise ValueError(f"Invalid target_metric or target_metric_kwds: {error}") from None
        metric_spec, (points,) = prepare_points(metric_spec, device, y=columns)
        dataset = make_dataset(points, metric_spec)
        self.dataset = dataset if rows is None else dataset.take_subset(rows)

    def apply_to(self, graph: Csr, seed: int) -> Csr:
        """Return the intersection of `graph` with the targets' graph."""
        model = self.model
        if model.target_metric == "categorical":
            return supervision.intersect_classes(graph, self.values, model.target_weight)
        if model.target_metric == "ordinal":
            return supervision.intersect_ranks(graph, self.values, model.target_weight)
        size = model.n_neighbors if model.target_n_neighbors == -1 else model.target_n_neighbors
        knn = find_neighbors(self.dataset, size, "auto", model.target_recall, seed, model.verbose)
        strengths = calibrate_knn(knn).strengths
        return supervision.intersect_neighbors(graph, knn.indices, strengths, model.target_weight)

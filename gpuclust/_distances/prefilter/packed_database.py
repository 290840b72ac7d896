"""Encoded rows packed into IVF lists for the tile kernel, and the plans that scan them."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array
from gpuclust._distances.core.topk import TopKSelector
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust_kernels.distances.prefilter import LIST_BITS, Encoded, Plan
from gpuclust_kernels.neighbors.candidate_handlers import make_topk_tile
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

_MAX_TASK_SIZE = 1536
# Limits a task to about half a second, so that Ctrl-C is handled promptly.
_MAX_PRODUCTS_PER_TASK = 1e10


def group_by_label(xp: Any, labels: Array, n_labels: int) -> tuple[Array, Array]:
    """Return the row indices sorted by label, and the offset of each label."""
    keys = xp.sort(labels.astype(np.int64) << 32 | xp.arange(len(labels)))
    return keys.astype(np.int32), xp.searchsorted(keys, xp.arange(n_labels + 1) << 32)


class PackedDatabase:
    """Encoded rows in panels: one IVF list, or `n_lists` lists grouped by `labels`."""

    order: Array
    list_offsets: Array

    def __init__(
        self, prefilter: Prefilter, encoded: Encoded, labels: Array | None = None, n_lists: int = 1
    ) -> None:
        self.prefilter, self.n_lists = prefilter, n_lists
        self.labels = np.empty(0, np.int32) if labels is None else labels
        xp, panel = prefilter.xp, prefilter.target.PANEL
        self.n_rows, self.n_words = encoded.words.shape
        if labels is None:
            self.order = xp.arange(self.n_rows, dtype=np.int32)
            indices = xp.full(-(-self.n_rows // panel) * panel, -1, np.int32)
            indices[: self.n_rows] = self.order
            self.list_offsets = xp.arange(2) * len(indices)
        else:
            self.order, offsets = group_by_label(xp, labels, n_lists)
            self.list_offsets = xp.zeros(n_lists + 1, np.int64)
            self.list_offsets[1:] = xp.cumsum((xp.diff(offsets) + (panel - 1)) // panel * panel)
            indices = xp.full(int(self.list_offsets[-1]), -1, np.int32)
            padding = self.list_offsets - offsets
            indices[xp.arange(self.n_rows) + padding[labels[self.order]]] = self.order
        self.panels = prefilter.pack_panels(encoded, indices)
        self.n_slots = len(indices)

    def get_task_size(self, n_queries: int, fraction: float = 1) -> int:
        """Return the number of queries per task, if each scans this fraction of the database."""
        max_size = _MAX_PRODUCTS_PER_TASK / (self.n_slots * self.n_words * fraction)
        # Full scans take equally long, so fewer tasks still balance, and each reads the rows once.
        n_tasks = self.prefilter.target.TILE_TASKS / (2 if fraction == 1 else 1)
        size = min(n_queries / n_tasks, max_size, _MAX_TASK_SIZE - 1)
        step = self.prefilter.target.TILE_QUERIES
        return (int(size) // step + 1) * step

    def make_full_plan(self, n_queries: int, size: int | None = None) -> Plan:
        """Return the plan in which every query scans every row, in tasks of `size` queries."""
        xp, size = self.prefilter.xp, size or self.get_task_size(n_queries)
        offsets = xp.minimum(xp.arange(0, n_queries + size, size), n_queries)
        return Plan(xp.arange(n_queries), offsets, xp.arange(2) * self.n_slots)

    def make_probe_plan(self, list_indices: Array) -> Plan:
        """Return the plan in which each query scans its row of `list_indices`, column 0 first."""
        xp, (n_queries, n_probes) = self.prefilter.xp, list_indices.shape
        size = self.get_task_size(n_queries, n_probes / self.n_lists)
        n_tasks = -(-n_queries // size)
        # Padding entries visit an extra, empty list.
        visits = xp.full((n_tasks * size, n_probes), self.n_lists, np.int64)
        visits[:n_queries] = xp.where(list_indices == INVALID_INDEX, self.n_lists, list_indices)
        visits[:, 1:] |= 1 << LIST_BITS
        visits <<= 32
        visits |= xp.arange(n_tasks * size)[:, None]
        visits[n_queries:] &= ~0xFFFFFFFF
        visits = visits.reshape(n_tasks, -1)
        visits.sort(axis=1)
        list_offsets = xp.concatenate([self.list_offsets, self.list_offsets[-1:]])
        return Plan(visits.reshape(-1), xp.arange(n_tasks + 1) * (size * n_probes), list_offsets)

    def run_tile(
        self, tile: Kernel, plan: Plan, queries: Encoded, limits: Array, state: Any
    ) -> None:
        """Run a tile kernel over a plan."""
        n_tasks = len(plan.offsets) - 1
        list_size = self.n_slots / (len(plan.list_offsets) - 1)
        # Fewer than six queries still cost a full pass over the panels.
        cost = max(len(plan.visits) / n_tasks, 6) * list_size * (self.n_words + 16) / 40
        tile(n_tasks, plan, queries, self.panels, limits, state, cost=cost)

    def select_candidates(
        self, queries: Encoded, k: int, probes: Array | None = None, limits: Array | None = None
    ) -> TopK:
        """Return each query's `k` lowest scores, in its row of IVF `probes` or in all lists.

        Scores above `limits` are omitted, and `limits` is overwritten.
        """
        n_rows = len(queries.bias)
        selector = TopKSelector(queries.bias, n_rows, k, np.float32)
        if limits is None:
            limits = self.prefilter.xp.full(n_rows, np.inf, np.float32)
        plan = self.make_full_plan(n_rows) if probes is None else self.make_probe_plan(probes)
        tile = make_topk_tile(self.prefilter.score, selector.insert)
        self.run_tile(tile, plan, queries, limits, selector.state)
        return selector.to_topk()

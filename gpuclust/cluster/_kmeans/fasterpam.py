"""FasterPAM (Schubert and Rousseeuw, 2021), with swap costs computed in batches."""

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace, to_host
from gpuclust._arrays.synchronization import fetch_scalars
from gpuclust_kernels.cluster.fasterpam import Ranking, compute_swap_costs, rank_medoids

# Batches of candidates shrink while swaps are frequent, and grow while they are rare.
_MIN_BATCH, _MAX_BATCH = 64, 1024
# SIMD lanes stream along a row, whereas each GPU thread takes one candidate.
_MAX_ITEMS_PER_CHUNK = Tuning(cpu=1, gpu=_MAX_BATCH)
_MAX_CHUNKS = 32
_POINTS_PER_MEDOID_IN_CHUNK = 32
# A smaller gain may be rounding error, and swaps between tied medoids would never end.
_MIN_RELATIVE_GAIN = 1e-11
_MIN_RELATIVE_MARGIN = 1e-9


class FasterPAM:
    """Selects medoids from a square distance matrix. Each batch synchronizes once."""

    def __init__(self, matrix: Array, weights: Array, n_clusters: int) -> None:
        self.matrix, self.weights, self.xp = matrix, weights, get_namespace(matrix)
        xp, n_rows = self.xp, len(matrix)
        self.n_rows, self.n_clusters, self.medoids = n_rows, n_clusters, list[int]()
        slots, distances = xp.zeros((2, n_rows), np.int64), xp.full((2, n_rows), np.inf)
        self.ranking = Ranking(xp.zeros(n_clusters, np.int64), *slots, *distances)

    def set_medoid(self, slot: int, row: int) -> None:
        """Make `row` the medoid in `slot`, which is occupied or the first free one."""
        self.medoids[slot : slot + 1] = [row]
        self.ranking.medoids[slot] = row
        rank_medoids(self.n_rows, slot, len(self.medoids), self.matrix, self.ranking, cost=15)

    def compute_cost(self) -> float:
        """Return the weighted sum of distances to the nearest medoids."""
        return float((self.ranking.to_nearest * self.weights).sum())

    def _compute_swap_costs(self, first: int, batch: int) -> Array:
        n_slots, batch = max(len(self.medoids), 1) + 1, min(batch, self.n_rows - first)
        n_chunks = min(max(self.n_rows // (n_slots * _POINTS_PER_MEDOID_IN_CHUNK), 2), _MAX_CHUNKS)
        n_items = min(batch, _MAX_ITEMS_PER_CHUNK.get_for(self.matrix))
        out = self.xp.zeros((n_chunks, n_slots, batch))
        arguments = n_items, first, self.matrix, self.weights, self.ranking, out
        cost = self.n_rows / n_chunks * (20 + batch / 3)
        compute_swap_costs(n_chunks * n_items, *arguments, cost=cost)
        return out.sum(axis=0)

    def compute_addition_costs(self) -> Array:
        """Return the cost if each row were added as a medoid, or infinity if it is one."""
        offsets = range(0, self.n_rows, _MAX_BATCH)
        costs = self.xp.concatenate([self._compute_swap_costs(i, _MAX_BATCH)[-1] for i in offsets])
        costs[self.ranking.medoids[: len(self.medoids)]] = np.inf
        return costs

    def init_medoids(self, init: str, random: np.random.Generator) -> None:
        """Fill the free slots with the method `init`."""
        free = range(len(self.medoids), self.n_clusters)
        if init in ("random", "heuristic"):
            if init == "random":
                order = random.permutation(self.n_rows)
            else:
                order = np.argsort(to_host(self.compute_addition_costs()), kind="stable")
            for slot, row in zip(free, order.tolist(), strict=False):
                self.set_medoid(slot, row)
            return
        for slot in free:
            if init == "build":
                self.set_medoid(slot, int(self.compute_addition_costs().argmin()))
                continue
            potentials = self.weights * self.ranking.to_nearest if slot else self.weights
            probabilities = np.maximum(to_host(potentials), 0)
            probabilities[self.medoids] = 0
            if not (cumulative := probabilities.cumsum())[-1] > 0:
                cumulative = np.isin(np.arange(self.n_rows), self.medoids, invert=True).cumsum()
            row = (cumulative / cumulative[-1]).searchsorted(random.random(), "right")
            self.set_medoid(slot, int(row))

    def swap_medoids(self, max_iter: int) -> tuple[int, bool]:
        """Swap until no swap lowers the cost. Return the pass count and whether it converged."""
        cost, batch = self.compute_cost(), _MIN_BATCH
        n_evaluated = since_swap = 0
        while since_swap < self.n_rows and n_evaluated < int(max_iter) * self.n_rows:
            first = n_evaluated % self.n_rows
            swap_costs = self._compute_swap_costs(first, batch)
            size = swap_costs.shape[1]
            totals = (swap_costs[:-1] + swap_costs[-1]).reshape(-1)
            best, lowest = fetch_scalars(
                [totals.argmin().astype(np.float64), totals.min()]
            ).tolist()
            n_evaluated, since_swap = n_evaluated + size, since_swap + size
            if lowest < cost - _MIN_RELATIVE_GAIN * abs(cost):
                self.set_medoid(int(best) // size, first + int(best) % size)
                cost, since_swap = lowest, 0
            batch = min(2 * batch, _MAX_BATCH) if since_swap else max(batch // 2, _MIN_BATCH)
        return -(-n_evaluated // self.n_rows), since_swap >= self.n_rows

    def get_unambiguous_labels(self) -> tuple[Array, Array] | None:
        """Return each row's label among the sorted medoids, and its distance.

        Return None if rounding error in the matrix could have determined any label.
        """
        medoids, nearest, _, near, far = self.ranking
        # The rounding error of an angular distance is absolute, not relative.
        is_unambiguous = (far - near > _MIN_RELATIVE_MARGIN * (abs(far) + 1e-3)).all()
        if self.matrix.dtype != np.float64 or not is_unambiguous:
            return None
        return self.xp.argsort(self.xp.argsort(medoids)).astype(np.int32)[nearest], near

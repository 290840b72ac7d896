"""The genetic k-means estimator."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, get_device
from gpuclust._base import check_integer, check_real
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust._solvers.kmeans.assignment import make_assignment
from gpuclust._solvers.kmeans.center_update import MeanUpdater
from gpuclust._solvers.kmeans.dataset import KMeansDataset
from gpuclust._solvers.kmeans.driver import KMeansResult, run_kmeans
from gpuclust.cluster._kmeans.kmeans import BaseMeanKMeans

# A labeling whose inertia is this many standard deviations above the mean has no offspring.
_TRUNCATION = 2


class GeneticKMeans(BaseMeanKMeans):
    """Krishna and Murty's genetic k-means, which evolves a population of labelings.

    In each generation, labelings are drawn in proportion to their fitness, mutated, and improved
    by one k-means step. A mutation gives a row a random label, with nearer centers more likely.
    The best labeling of any generation is iterated to convergence. Draws are made on the host.
    Parameters and attributes without a subject are as in `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random", "intelligent"}, array or callable, default="k-means++"
        The initialization of each labeling, as in `KMeans`.
    population_size : int, default=20
        The number of labelings per generation.
    max_generations : int, default=100
    mutation_rate : float, default=0.05
        The probability that a row's label is resampled.
    max_no_improvement : int or None, default=10
        Stop after this many generations in which the best inertia falls by a fraction below `tol`.
    max_iter : int, default=300
        The maximum number of iterations of the final k-means run.
    tol : float, default=1e-4
        Also the tolerance of the final run, as in `KMeans`.
    verbose : int or bool, default=0
    random_state : int, RandomState, Generator or None, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
    n_jobs : int or None, default=None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features_in_)
    labels_ : array of shape (n_samples,)
    inertia_ : float
    history_ : ndarray of float
        The lowest inertia so far, after initialization and after each generation.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    device_ : str

    Examples
    --------
    >>> from gpuclust.cluster import GeneticKMeans
    >>> rows = [[50, 8, 5], [3, 1, 0], [45, 7, 4], [5, 2, 0]]
    >>> GeneticKMeans(2, random_state=0).fit(rows).inertia_
    16.0
    """

    n_init = 1

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        population_size: int = 20,
        max_generations: int = 100,
        mutation_rate: float = 0.05,
        max_no_improvement: int | None = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.population_size = population_size
        self.max_generations = max_generations
        self.mutation_rate = mutation_rate
        self.max_no_improvement = max_no_improvement
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("population_size", self.population_size, 1)
        check_integer("max_generations", self.max_generations, 1)
        check_real("mutation_rate", self.mutation_rate, 0, 1)
        if self.max_no_improvement is not None:
            check_integer("max_no_improvement", self.max_no_improvement, 1)

    def _find_best_run(
        self,
        dataset: KMeansDataset,
        weights: Array,
        tol: float,
        random: np.random.RandomState,
        like: Any,
    ) -> KMeansResult:
        size, limit = self.population_size, self.max_no_improvement or self.max_generations
        subject = f"A population of {size:,} labelings of {dataset.n_rows:,} rows"
        n_bytes = 8 * size * dataset.n_rows
        require_memory(get_device(weights), n_bytes, subject, "Lower population_size.")
        initial_centers = [self._init_centers(dataset, weights, random, like) for _ in range(size)]
        # Related labelings share most labels, and both steps process only the differences.
        updater = MeanUpdater(dataset, weights, self.n_clusters)
        assign = make_assignment(dataset, initial_centers[0], reused=True)

        def run_step(centers: Array) -> KMeansResult:
            labels = assign(centers).copy()
            centers = updater(labels, centers)
            inertia = dataset.compute_inertia(centers, labels, weights)
            return KMeansResult(centers, labels, inertia, 0)

        def make_offspring(parent: KMeansResult) -> KMeansResult:
            labels = mutate_labels(dataset, parent, self.mutation_rate, rng)
            return run_step(updater(labels, parent.centers))

        rng = np.random.default_rng(random.randint(2**31 - 1))
        population = [run_step(centers) for centers in initial_centers]
        best = min(population, key=lambda result: result.inertia)
        history = [best.inertia]
        for _ in track_progress(range(self.max_generations), "Generations", self.verbose):
            inertias = np.array([result.inertia for result in population])
            parents = np.sort(rng.choice(size, size, p=compute_selection_probabilities(inertias)))
            population = [make_offspring(population[parent]) for parent in parents]
            best = min([best, *population], key=lambda result: result.inertia)
            history.append(best.inertia)
            if len(history) > limit and best.inertia >= history[-1 - limit] * (1 - self.tol):
                break
        self.history_ = np.array(history)
        return run_kmeans(self._make_updater(dataset, weights), best.centers, self.max_iter, tol)


def compute_selection_probabilities(inertias: np.ndarray) -> np.ndarray:
    """Return the probabilities of roulette-wheel selection with sigma truncation."""
    inertias = inertias / (inertias.max() or 1)
    fitness = np.maximum(inertias.mean() + _TRUNCATION * inertias.std() - inertias, 0)
    return fitness / fitness.sum() if fitness.any() else np.full(len(fitness), 1 / len(fitness))


def mutate_labels(
    dataset: KMeansDataset, parent: KMeansResult, rate: float, rng: np.random.Generator
) -> Array:
    """Resample a fraction `rate` of the labels, weighted by `max(distances) - distances`.

    A row that equals its center keeps its label, so that no cluster loses its only row.
    """
    xp, labels = dataset.xp, parent.labels.copy()
    if n_mutations := rng.binomial(dataset.n_rows, rate):
        indices = rng.choice(dataset.n_rows, n_mutations, replace=False, shuffle=False)
        rows = xp.asarray(np.sort(indices))
        distances, old = (
            dataset.take_subset(rows).compute_distance_matrix(parent.centers),
            labels[rows],
        )
        cumulative = xp.cumsum(distances.max(axis=1, keepdims=True) - distances, axis=1)
        targets = xp.asarray(rng.random((n_mutations, 1))) * cumulative[:, -1:]
        drawn = (cumulative <= targets).sum(axis=1)
        may_move = (distances[xp.arange(n_mutations), old] > 0) & (drawn < distances.shape[1])
        labels[rows] = xp.where(may_move, drawn.astype(np.int32), old)
    return labels

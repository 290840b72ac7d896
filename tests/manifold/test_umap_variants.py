"""densMAP, targets, distinct rows, disconnection and the inverse, against their definitions."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor

from gpuclust import UMAP
from gpuclust._arrays import resolve_device, to_host, use_device
from gpuclust._base import check_points
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust.manifold._umap.densmap import DensityParams, DensityTerm
from gpuclust_kernels.manifold.umap.layout_epoch import GradientParams
from tests.support.datasets import compute_exact_knn, compute_purity, make_read_only
from tests.support.umap_reference import (
    DIGITS,
    GROUPS,
    LABELS,
    compute_directed_graph,
    compute_reference_graph,
    make_umap,
)

RANDOM = default_rng(0)
#: Three groups, whose spreads are 0.1, 0.4 and 1.6.
NOISE = RANDOM.normal(size=(300, 10)) * np.array([0.1, 0.4, 1.6])[LABELS, None]
UNEVEN = make_read_only((NOISE + 20 * np.eye(3, 10)[LABELS]).astype("f4"))
TARGETS = make_read_only(RANDOM.normal(size=(150, 2)))


def compute_reference_radii(X, graph, power=2):
    return np.log((graph * cdist(X, X) ** power).sum(axis=1) / graph.sum(axis=1))


def reset_connectivity(weights):
    scaled = weights / weights.max(axis=1, keepdims=True)
    return scaled + scaled.T - scaled * scaled.T


def compute_density_correlation(X, embedding):
    radii = [np.log(compute_exact_knn(points, 10)[0].mean(axis=1)) for points in (X, embedding)]
    return np.corrcoef(radii)[0, 1]


@pytest.mark.parametrize("n_components", [2, 5])
def test_densmap_keeps_density(device, n_components):
    plain, dense = (
        make_umap(densmap=on, n_epochs=200, n_components=n_components).fit_transform(UNEVEN)
        for on in (False, True)
    )
    assert compute_density_correlation(UNEVEN, plain) < 0.4
    assert compute_density_correlation(UNEVEN, dense) > 0.85
    assert compute_purity(dense, LABELS) > 0.99


def test_density_force_is_the_gradient_of_the_correlation(device):
    X, weight, shift, a, b = UNEVEN[:60], 0.02, 0.1, 1.5, 0.9
    graph = make_umap(n_epochs=0, n_neighbors=6).fit(X).graph_
    graph.data[:] = 1
    edges, embedding, expected = (
        graph.toarray(),
        X[:, 3:6] + X[:, :3] / 10,
        default_rng(1).normal(size=60),
    )

    def compute_objective(embedding):
        squares = cdist(embedding, embedding, "sqeuclidean")
        radii = compute_reference_radii(embedding, edges / (1 + a * squares**b))
        covariance = np.cov(radii, expected / expected.std(), bias=True)
        return weight / 2 * edges.sum() * covariance[0, 1] / np.sqrt(covariance[0, 0] + shift)

    steps = 1e-6 * np.eye(180).reshape(-1, 60, 3)
    gradient = [
        (compute_objective(embedding + step) - compute_objective(embedding - step)) / 2e-6
        for step in steps
    ]
    with use_device(resolve_device(device), None) as on:
        sliced = SlicedGraph(check_points(graph, on), on.xp.arange(60, dtype=np.int32))
        term = DensityTerm(sliced, on.put(expected.astype("f4")), DensityParams(weight, 1, shift))
        curve = GradientParams(*np.float32([a, b, 0]))
        changed = term.update_graph(sliced.pack_rows(on.put(embedding)), curve)
        offsets, ends, rows = map(to_host, (changed.offsets, changed.indices, sliced.rows))
        extra = to_host(changed.weights - sliced.slices.weights)
    force = np.zeros((60, 3))
    for index in np.flatnonzero(extra):
        row = rows[32 * (np.searchsorted(offsets, index, "right") - 1) + index % 32]
        diff = embedding[row] - embedding[rows[ends[index]]]
        term = a * (diff @ diff) ** b
        force[row] -= extra[index] * 2 * b * term / (1 + term) / (diff @ diff) * diff
    assert_allclose(force.ravel(), gradient, atol=0.01 * np.abs(gradient).max())


@pytest.mark.parametrize(("layout", "power"), [(None, 1), (False, 2), (True, 1)])
def test_local_radii_follow_the_definition(device, layout, power):
    model = make_umap(output_dens=True, compatibility_layout=layout)
    embedding, rad_orig, rad_emb = model.fit_transform(UNEVEN[:150])
    expected = make_umap(compatibility_layout=bool(layout)).fit_transform(UNEVEN[:150])
    assert_array_equal(embedding, expected)
    assert_allclose(
        rad_orig, compute_reference_radii(UNEVEN[:150], model.graph_.toarray()), atol=1e-4
    )
    assert_allclose(
        rad_emb,
        compute_reference_radii(embedding, compute_reference_graph(embedding, 15, 1, 1), power),
        atol=1e-3,
    )


def test_densmap_is_the_same_at_any_thread_count():
    X = make_read_only(default_rng(1).standard_t(3, size=(9000, 10)).astype("f4"))
    embeddings = [
        make_umap(densmap=True, n_epochs=8, n_jobs=jobs).fit_transform(X) for jobs in (1, 3)
    ]
    assert_array_equal(*embeddings)


def test_densmap_on_hard_inputs():
    for X in UNEVEN * np.float32(1e-12), UNEVEN.astype("f8") * 1e60, UNEVEN.astype("f8") + 1.7e9:
        embedding = make_umap(densmap=True, n_epochs=200).fit_transform(X)
        assert compute_density_correlation(UNEVEN, embedding) > 0.85
    repeated = np.vstack([UNEVEN, np.repeat(UNEVEN[:1], 30, axis=0)])
    for X in repeated, np.full((40, 4), 3, "f4"), GROUPS[:2]:
        results = make_umap(densmap=True, output_dens=True).fit_transform(X)
        assert all(np.isfinite(result).all() for result in results)
    assert np.isfinite(make_umap(densmap=True).fit_transform(GROUPS[:1])).all()
    with pytest.raises(NotImplementedError, match="densmap"):
        make_umap(densmap=True).fit(UNEVEN).transform(UNEVEN)


@pytest.mark.parametrize(
    ("columns", "weight", "size"), [(0, 0.5, -1), (slice(2), 0.2, 25), (1, 1, 5)]
)
def test_continuous_targets_follow_the_definition(device, columns, weight, size):
    X, y = GROUPS[:150], TARGETS[:, columns].astype("f4")
    of_data = make_umap(n_epochs=0).fit(X).graph_.toarray().astype("f8")
    of_targets = compute_directed_graph(y.reshape(150, -1), 15 if size < 0 else size, 1)
    joined = (of_data > 0) | (of_targets > 0)
    of_data = np.maximum(of_data, max(of_data[of_data > 0].min() / 2, 1e-8))
    of_targets[of_targets == 0] = np.clip(of_targets[of_targets > 0].min() / 2, 1e-8, 1e-4)
    if weight < 0.5:
        product = of_data * of_targets ** (weight / (1 - weight))
    else:
        product = of_data ** ((1 - weight) / weight) * of_targets
    model = make_umap(n_epochs=0, target_metric="l2", target_weight=weight, target_n_neighbors=size)
    assert_allclose(
        model.fit(X, y).graph_.toarray(), reset_connectivity(joined * product), atol=1e-3
    )


def test_ordinal_targets_follow_the_definition(device):
    ranks, plain = np.arange(150) % 7, make_umap(n_epochs=0).fit(GROUPS[:150]).graph_.toarray()
    graph = make_umap(n_epochs=0, target_metric="ordinal").fit(GROUPS[:150], list(ranks)).graph_
    expected = reset_connectivity(plain * np.exp(-5 * abs(ranks[:, None] - ranks) / 3))
    assert_allclose(graph.toarray(), expected, atol=1e-6)


def test_continuous_targets_order_the_embedding():
    y = GROUPS[:, 9]

    def compute_error(embedding):
        return abs(y[compute_exact_knn(embedding, 5)[1]] - y[:, None]).mean()

    supervised = make_umap(n_epochs=200, target_metric="l2").fit_transform(GROUPS, y)
    assert compute_error(supervised) < 0.5 * compute_error(
        make_umap(n_epochs=200).fit_transform(GROUPS)
    )


@pytest.mark.parametrize("metric", ["l2", "ordinal"])
@pytest.mark.parametrize("y", [[0.0, 1.0], [np.nan] * 300, 3.0])
def test_bad_targets(metric, y):
    with pytest.raises(ValueError, match="y "):
        make_umap(target_metric=metric).fit(GROUPS, y)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_unique_embeds_each_distinct_row_once(device, container):
    distinct, picks = DIGITS[:100].astype("f4"), np.r_[:100, default_rng(1).integers(10, size=150)]
    X, labels = container(distinct[picks]), picks % 3
    if container is np.asarray:
        X[-1, 0] = -0.0
    else:
        with pytest.warns(scipy.sparse.SparseEfficiencyWarning):
            X[249, 0] = 0
    options = {"output_dens": True, "n_epochs": [5, 20]}
    model = make_umap(unique=True, init=distinct[picks, 20:22], **options).fit(X, labels)
    alone = make_umap(init=distinct[:, 20:22], **options).fit(container(distinct), labels[:100])
    assert (model.graph_ != alone.graph_).nnz == 0
    for name in "embedding_", "rad_orig_", "rad_emb_":
        assert_array_equal(getattr(model, name), getattr(alone, name)[picks])
    assert_array_equal(model.embedding_list_[0], alone.embedding_list_[0][picks])
    model, new = pickle.loads(pickle.dumps(model)), container(DIGITS[95:120].astype("f4"))
    assert_array_equal(model.transform(new), alone.transform(new))
    assert_array_equal(model.inverse_transform(model.embedding_), distinct[picks])


def test_unique_distinguishes_rows_that_differ_in_one_bit(device):
    X = np.ones((64, 3))
    X[32:, 2] += np.arange(32) * np.finfo(float).eps
    assert make_umap(unique=True, transform_mode="graph").fit_transform(X).shape == (32, 32)
    assert np.isfinite(make_umap(unique=True).fit_transform(np.ones((9, 2), "f4"))).all()


def test_disconnection_follows_the_definition(device):
    X, limit = np.vstack([GROUPS[:150], np.full((1, 10), 50, "f4")]), 4.0
    with pytest.warns(UserWarning, match="1 of 151 rows are disconnected"):
        model = make_umap(disconnection_distance=limit, output_dens=True).fit(X)
    directed = compute_directed_graph(X, 15, 1, limit)
    assert_allclose(
        model.graph_.toarray(), directed + directed.T - directed * directed.T, atol=1e-4
    )
    for values in model.embedding_[:, 1], model.rad_orig_, model.rad_emb_:
        assert np.flatnonzero(np.isnan(values)).tolist() == [150]
    with pytest.warns(UserWarning, match="2 of 12 rows"):
        embedding = model.transform(np.vstack([X[:10] + 0.1, X[150] + 0.1, -X[150]]))
    assert np.isnan(embedding[10:]).all()
    assert_array_equal(
        LABELS[compute_exact_knn(model.embedding_[:150], 1, queries=embedding[:10])[1][:, 0]],
        LABELS[:10],
    )
    assert_array_equal(model.inverse_transform(model.embedding_[:150]), X[:150])


def test_every_row_disconnected():
    with pytest.warns(UserWarning, match="300 of 300"):
        model = make_umap(disconnection_distance=1e-3, densmap=True, output_dens=True).fit(GROUPS)
    assert np.isnan(model.embedding_).all()
    with pytest.raises(ValueError, match="every row"):
        model.inverse_transform([[0, 0]])


def test_rows_at_maximum_distance_get_no_edge():
    kinds = np.r_[np.arange(40) // 8, 5]
    X = (np.repeat(np.eye(6), 8, axis=1)[kinds] * (default_rng(1).random((41, 48)) < 0.8)).astype(
        "f4"
    )
    with pytest.warns(UserWarning, match="1 of 41 rows .* arbitrary"):
        model = make_umap(metric="jaccard").fit(X)
    assert_array_equal(*(kinds[ends] for ends in model.graph_.nonzero()))
    assert np.isfinite(model.embedding_).all()
    assert make_umap(metric="jaccard", disconnection_distance=np.inf).fit(X).graph_[40].nnz >= 14


def test_inverse_recovers_unseen_rows(device):
    model, new = make_umap(n_epochs=100).fit(DIGITS[:500]), DIGITS[500:600]
    embedding = model.transform(new)
    actual = model.inverse_transform(embedding)
    by_mean = KNeighborsRegressor(15).fit(model.embedding_, DIGITS[:500]).predict(embedding)
    error = ((actual - new) ** 2).mean()
    assert error < 1.05 * ((by_mean - new) ** 2).mean()
    assert error < 0.7 * ((DIGITS[:500].mean(axis=0) - new) ** 2).mean()
    assert_array_equal(
        np.vstack([model.inverse_transform(p[None]) for p in embedding[:4]]), actual[:4]
    )


def test_inverse_is_continuous_and_within_the_data_range():
    X = GROUPS.astype("f8") + 1.7e9
    model = make_umap().fit(X)
    path = np.linspace(*model.embedding_[[0, 3]].astype("f8"), 20_000)
    assert abs(np.diff(model.inverse_transform(path), axis=0)).max() < 0.05
    far = model.inverse_transform([[1e4, -1e4], [0, 0]])
    assert ((X.min(axis=0) <= far) & (far <= X.max(axis=0))).all()


def test_inverse_returns_unconverted_rows():
    model = make_umap(metric="seuclidean").fit(GROUPS * 7)
    assert_array_equal(model.inverse_transform(model.embedding_), GROUPS * 7)
    with pytest.raises(ValueError, match="3 columns"):
        model.inverse_transform(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="precomputed"):
        make_umap(metric="precomputed").fit(cdist(GROUPS, GROUPS)).inverse_transform([[0, 0]])


@pytest.mark.parametrize(
    "options",
    [
        {"dens_lambda": -1},
        {"dens_frac": 2},
        {"dens_var_shift": np.nan},
        {"densmap": "yes"},
        {"disconnection_distance": 0},
        {"target_n_neighbors": 1},
        {"target_metric": "nearness"},
        {"unique": True, "metric": "precomputed"},
    ],
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        UMAP(**options).fit(GROUPS, LABELS)

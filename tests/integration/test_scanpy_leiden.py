"""`sc.tl.leiden` under the accelerator, compared with the original libraries."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import igraph
import leidenalg
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuclust import accel
from gpuclust.accel._libraries import scanpy_leiden
from gpuclust.accel._state import suspend_dispatch

pytestmark = [
    pytest.mark.filterwarnings("ignore:The `igraph`.* faster"),
    pytest.mark.filterwarnings("ignore:.*argument.* deprecated:FutureWarning"),
]
needs_1_13 = pytest.mark.skipif(version("scanpy").startswith("1.12"), reason="needs scanpy 1.13")

INDEX = np.arange(96)
IGRAPH, LEIDENALG = {"flavor": "igraph"}, {"flavor": "leidenalg"}
CPM = LEIDENALG | {"partition_type": leidenalg.CPMVertexPartition}


def make_graph():
    """Return 4 cliques in a ring. Each has 2 halves, which only the weights distinguish."""
    same_half, same_clique = (INDEX[:, None] // size == INDEX // size for size in (12, 24))
    weights = np.where(same_half, 1.0, 0.1) * same_clique
    weights[INDEX[23::24], (INDEX[23::24] + 1) % 96] = 0.05
    np.fill_diagonal(weights, INDEX % 7 == 0)
    return scipy.sparse.csr_matrix(np.maximum(weights, weights.T), dtype=np.float32)


def make_adata(graph=None):
    adata = sc.AnnData(np.zeros((96, 1), np.float32))
    adata.obs["clique"] = pd.Categorical((INDEX // 24).astype(str))
    adata.obsp["connectivities"] = make_graph() if graph is None else graph
    adata.uns["neighbors"] = {"connectivities_key": "connectivities"}
    return adata


def assert_matches_original(adata, n_clusters, key="leiden", **options):
    expected = adata.copy()
    with suspend_dispatch():
        sc.tl.leiden(expected, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(igraph.Graph, "__init__", lambda *_, **__: pytest.fail("built a graph"))
        assert sc.tl.leiden(adata, **options) is None
    assert accel.calls()[-1][:2] == ("scanpy.tl.leiden", "gpuclust (cpu)")
    assert_array_equal(adata.obs[key].factorize()[0], expected.obs[key].factorize()[0])
    assert list(adata.obs[key].cat.categories) == list(expected.obs[key].cat.categories)
    assert adata.obs[key].nunique() == n_clusters
    assert adata.uns[key]["params"] == expected.uns[key]["params"]
    assert adata.uns[key]["modularity"] == pytest.approx(expected.uns[key]["modularity"], abs=1e-6)


@pytest.mark.parametrize("flavor", [IGRAPH, LEIDENALG, LEIDENALG | {"directed": False}], ids=str)
@pytest.mark.parametrize(
    ("options", "n_clusters"),
    [
        ({}, 8),
        ({"resolution": None, "n_iterations": 2, "random_state": 7}, 8),
        ({"resolution": 0.2}, 4),
        ({"use_weights": False}, 4),
        ({"restrict_to": ("clique", ["1", "3"]), "key": "leiden_R"}, 6),
        ({"key_added": "clusters", "key": "clusters", "initial_membership": None}, 8),
    ],
    ids=str,
)
def test_options_match_the_original(flavor, options, n_clusters):
    assert_matches_original(make_adata(), n_clusters, **flavor, **options)


@pytest.mark.parametrize(
    ("options", "n_clusters"),
    [
        # The halves have a density of 0.1, or of 0.2 if scanpy adds each undirected edge twice.
        (CPM | {"resolution": 0.15}, 8),
        (CPM | {"resolution": 0.07}, 4),
        (CPM | {"resolution": 0.15, "directed": False}, 4),
        (IGRAPH | {"objective_function": "CPM", "resolution": 0.15}, 4),
        (IGRAPH | {"objective_function": "CPM", "resolution": 0.25}, 8),
        (
            LEIDENALG | {"partition_type": leidenalg.ModularityVertexPartition, "resolution": None},
            8,
        ),
        pytest.param(IGRAPH | {"directed": True}, 8, marks=needs_1_13),
        pytest.param(IGRAPH | {"rng": 3}, 8, marks=needs_1_13),
    ],
)
def test_objectives_match_the_original(options, n_clusters):
    assert_matches_original(make_adata(), n_clusters, **options)


@pytest.mark.usefixtures("scanpy_2_preset")
@pytest.mark.parametrize("directed", [False, True])
def test_scanpy_2_preset_adds_each_edge_once(directed):
    options = {"objective_function": "CPM", "resolution": 0.15, "directed": directed}
    assert_matches_original(make_adata(), 8, **options)


@pytest.mark.parametrize("flavor", [IGRAPH, LEIDENALG], ids=str)
def test_graph_is_selected_and_not_modified(flavor):
    adata, graph = make_adata(scipy.sparse.eye(96, format="csr")), make_graph()
    graph.data[graph.data == np.float32(0.05)] = 0
    adata.obsp["other"] = graph
    adata.uns["other"] = {"connectivities_key": "other", "distances_key": "other"}
    stored = graph.data.copy()
    for source in {"obsp": "other"}, {"neighbors_key": "other"}, {"adjacency": graph}:
        assert_matches_original(adata, 8, **flavor, **source)
        assert_matches_original(adata, 4, use_weights=False, **flavor, **source)
    assert_matches_original(adata, 8, adjacency=graph.toarray(), **flavor)
    assert_array_equal(graph.data, stored)
    assert sc.tl.leiden(adata, copy=True, **flavor).obs["leiden"].nunique() == 96
    assert adata.obs["leiden"].nunique() == 8


def test_asymmetric_graph_falls_back_only_if_directed(expect_fallback):
    adata = make_adata(scipy.sparse.triu(make_graph(), format="csr"))
    assert_matches_original(adata, 8, **IGRAPH)
    with expect_fallback("symmetric"):
        sc.tl.leiden(adata, **LEIDENALG)


@needs_1_13
def test_networkit_flavor_ignores_self_loops():
    sc.tl.leiden(adata := make_adata(), 0.2, flavor="networkit")
    assert_array_equal(adata.obs["leiden"].factorize()[0], INDEX // 24)
    graph = igraph.Graph.Weighted_Adjacency(make_graph().toarray(), "upper", loops=False)
    expected = graph.modularity(INDEX // 24, "weight")
    assert adata.uns["leiden"]["modularity"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["random_state", pytest.param("rng", marks=needs_1_13)])
def test_seed_fixes_the_labels(name):
    def find_labels(seed):
        adata = make_adata(scipy.sparse.random(96, 96, 0.1, "csr", rng=0))
        sc.tl.leiden(adata, **IGRAPH, **{name: seed})
        return list(adata.obs["leiden"])

    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(find_labels, [1, 1, 2])
    assert first == second != other


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (IGRAPH | {"beta": 0.1}, "beta"),
        (IGRAPH | {"node_weights": [1] * 96}, "node_weights"),
        (IGRAPH | {"use_weights": False, "weights": "weight"}, "weights"),
        (LEIDENALG | {"initial_membership": list(range(96))}, "initial_membership"),
        (LEIDENALG | {"max_comm_size": 6}, "max_comm_size"),
        (LEIDENALG | {"partition_type": leidenalg.RBERVertexPartition}, "RBERVertexPartition"),
    ],
)
def test_unsupported_options_fall_back(options, text, expect_fallback, caplog):
    actual, expected = make_adata(), make_adata()
    with expect_fallback(text):
        sc.tl.leiden(actual, **options)
    assert [text in record.message for record in caplog.records] == [True]
    with suspend_dispatch():
        sc.tl.leiden(expected, **options)
    assert actual.obs.equals(expected.obs)


def test_errors_come_from_scanpy(expect_fallback):
    with expect_fallback("category"), pytest.raises(ValueError, match="not a valid category"):
        sc.tl.leiden(make_adata(), restrict_to=("clique", ["9"]), **IGRAPH)


def test_release_that_bypasses_the_overrides_is_reported(expect_fallback, monkeypatch):
    override_steps = scanpy_leiden.override_steps
    monkeypatch.setattr(scanpy_leiden, "override_steps", lambda _: override_steps({}))
    with expect_fallback("this version of scanpy"):
        sc.tl.leiden(make_adata(), **IGRAPH)


def test_other_callers_get_the_originals():
    graph = sc._utils.get_igraph_from_adjacency(make_graph(), directed=False)
    assert len(leidenalg.find_partition(graph, leidenalg.ModularityVertexPartition, seed=0)) == 4
    assert not accel.calls()
    for function in sc.tl.leiden, leidenalg.find_partition:
        assert pickle.loads(pickle.dumps(function)) is function


def test_uninstall_restores_the_originals():
    accel.uninstall()
    try:
        assert leidenalg.find_partition is leidenalg.functions.find_partition
        assert sc.tl.leiden is sc.tl._leiden.leiden
    finally:
        accel.install()
    assert_matches_original(make_adata(), 8, **IGRAPH)

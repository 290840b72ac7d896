"""scanpy's sequence from counts to clusters, embeddings and transferred labels."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuclust import UMAP, accel
from tests.integration.single_cell_data import make_counts, normalize_counts
from tests.support.datasets import compute_exact_knn, compute_purity
from tests.support.paths import DATA, ROOT

PBMC = DATA / "pbmc3k_counts.npz"


def get_codes(adata, key="cell_type"):
    return adata.obs[key].cat.codes.to_numpy()


def split_cells(adata, **neighbor_options):
    """Return an embedded reference, and every fourth cell as the query."""
    is_query = np.arange(adata.n_obs) % 4 == 0
    reference, query = adata[~is_query].copy(), adata[is_query].copy()
    sc.pp.pca(reference)
    sc.pp.neighbors(reference, **neighbor_options)
    sc.tl.umap(reference)
    return reference, query


def vote_exactly(reference, query, key="X_pca", k=15, metric="euclidean"):
    indices = compute_exact_knn(reference.obsm[key], k, metric, query.obsm[key])[1]
    return np.array([np.bincount(row).argmax() for row in get_codes(reference)[indices]])


def measure_ingest_accuracy(reference, query, **vote_options):
    """Ingest `query`, check its labels against an exact vote, and return their accuracy."""
    true_types = get_codes(query)
    sc.tl.ingest(query, reference, obs="cell_type")
    assert accel.calls()[-1][:2] == ("scanpy.tl.ingest", "gpuclust (cpu)")
    assert_array_equal(get_codes(query), vote_exactly(reference, query, **vote_options))
    return np.mean(get_codes(query) == true_types)


def test_sequence_with_approximate_neighbors():
    adata = normalize_counts(make_counts(8200))
    sc.pp.pca(adata)
    sc.pp.neighbors(adata)
    sc.tl.leiden(adata, 0.3, flavor="igraph")
    sc.tl.umap(adata)
    assert_array_equal(adata.obs["leiden"].factorize()[0], get_codes(adata))
    assert compute_purity(adata.obsm["X_umap"][::7], get_codes(adata)[::7]) > 0.99
    names = {row.name.rpartition(".")[2] for row in accel.calls()}
    assert names >= {"fit_transform", "fuzzy_simplicial_set", "leiden", "simplicial_set_embedding"}
    assert "PyNNDescentTransformer" in accel.report()


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 15), ("cosine", 20)])
def test_ingest_equals_an_exact_vote(metric, k):
    adata = normalize_counts(make_counts(1200, fold_change=2))
    reference, query = split_cells(adata, metric=metric, n_neighbors=k)
    # The types overlap, so another set of neighbors would change some labels.
    assert 0.7 < measure_ingest_accuracy(reference, query, metric=metric, k=k) < 0.9
    model = UMAP(k, metric=metric, min_dist=0.5, random_state=0).fit(reference.obsm["X_pca"])
    model.embedding_ = reference.obsm["X_umap"]
    assert_array_equal(query.obsm["X_umap"], model.transform(query.obsm["X_pca"]))


@pytest.mark.skipif(not PBMC.exists(), reason="needs the shared data")
def test_ingest_equals_an_exact_vote_on_pbmc3k():
    adata, types = sc.AnnData(scipy.sparse.load_npz(PBMC).tocsr().astype("f4")), np.load(PBMC)["y"]
    adata.obs["cell_type"] = pd.Categorical(types)
    adata = normalize_counts(adata[types >= 0].copy())
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    reference, query = split_cells(adata)
    true_types = get_codes(query)
    accuracy = measure_ingest_accuracy(reference, query)
    embedding_accuracy = np.mean(vote_exactly(reference, query, "X_umap") == true_types)
    print(f"Accuracy: {accuracy:.4f}; of a vote in the embedding: {embedding_accuracy:.4f}")
    assert accuracy > 0.85
    assert embedding_accuracy > accuracy - 0.05


@pytest.fixture(scope="module")
def cells():
    return split_cells(normalize_counts(make_counts(400)))


def test_ingest_options(cells):
    reference, query = (adata.copy() for adata in cells)
    is_kept = (get_codes(reference) > 0) & (np.arange(reference.n_obs) % 7 < 3)
    reference.obs["partial"] = reference.obs["cell_type"].where(is_kept)
    sc.tl.ingest(query, reference, obs=["partial"], embedding_method="pca", k=4)
    indices = compute_exact_knn(reference.obsm["X_pca"], 4, queries=query.obsm["X_pca"])[1]
    modes = [reference.obs["partial"].iloc[row].mode().cat.codes.get(0, -1) for row in indices]
    assert -1 in modes
    assert_array_equal(get_codes(query, "partial"), modes)
    assert "X_umap" not in query.obsm
    reference.obs["name"] = reference.obs_names
    sc.tl.ingest(query, reference, obs="name", k=1)
    assert list(query.obs["name"]) == list(reference.obs_names[indices[:, 0]])


@pytest.mark.filterwarnings("ignore:.*argument.* deprecated:FutureWarning")
def test_ingest_embeds_reference_cells_at_their_coordinates(cells):
    reference = cells[0].copy()
    sc.pp.neighbors(reference, use_rep="X_pca", key_added="other")
    sc.tl.umap(reference, maxiter=30)
    query = reference[:50].copy()
    del query.obsm["X_umap"]
    sc.tl.ingest(query, reference, embedding_method="umap", neighbors_key="other")
    assert_array_equal(query.obsm["X_umap"], reference.obsm["X_umap"][:50])


@pytest.mark.parametrize("init_pos", ["random", "paga", "X_umap"])
def test_umap_initializations(cells, init_pos):
    adata = cells[0].copy()
    adata.uns["paga"] = {"groups": "cell_type", "pos": np.eye(5, 2) + np.arange(5)[:, None]}
    adata.uns["paga"]["connectivities"] = scipy.sparse.csr_matrix(1 - np.eye(5))
    sc.tl.umap(adata, init_pos=init_pos)
    assert compute_purity(adata.obsm["X_umap"], get_codes(adata)) > 0.99


@pytest.mark.usefixtures("scanpy_2_preset")
def test_scanpy_2_preset():
    adata = split_cells(normalize_counts(make_counts(400)))[0]
    sc.tl.leiden(adata)
    assert_array_equal(adata.obs["leiden"].factorize()[0], adata.obs["cell_type"].factorize()[0])
    assert compute_purity(adata.obsm["umap"], get_codes(adata)) > 0.99


def test_manual_runs_as_a_script(tmp_path):
    page = (ROOT / "docs" / "single-cell.md").read_text()
    (tmp_path / "analysis.py").write_text("\n".join(re.findall(r"```py\n(.*?)```", page, re.S)))
    make_counts(600).write_h5ad(tmp_path / "counts.h5ad")
    make_counts(100).write_h5ad(tmp_path / "new_counts.h5ad")
    command = [sys.executable, "-m", "gpuclust", "run", "--report", "analysis.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "Calls that fell back: 0." in process.stderr
    for name in "leiden", "ingest":
        assert re.search(rf"^scanpy\.tl\.{name} +gpuclust \(cpu\)", process.stderr, re.M)

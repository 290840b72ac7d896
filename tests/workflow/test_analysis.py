"""The columns that `embed_file` computes."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from gpuclust import UMAP, config_context
from gpuclust._arrays import resolve_device, to_host
from gpuclust._base import check_points
from gpuclust.workflow import embed_file
from gpuclust.workflow._analysis import choose_resolutions, merge_small_clusters
from tests.support.duplicates import compute_expected_groups
from tests.workflow.data import NEW_COLUMNS, TOPICS, make_vectors, write_input


def embed_array(X, **options):
    np.save("in.npy", X)
    return embed_file("in.npy", "out.parquet", overwrite=True, **options)


def test_digits():
    X, digits = load_digits(return_X_y=True)
    result, frame = embed_array(X, random_state=3), pd.read_parquet("out.parquet")
    assert list(frame) == NEW_COLUMNS
    expected = UMAP(metric="cosine", random_state=3).fit_transform(X.astype(np.float32))
    np.testing.assert_array_equal(frame[["x", "y"]], expected)
    np.testing.assert_array_equal(frame[NEW_COLUMNS[2:6]].T, result.clusters)
    assert adjusted_rand_score(digits, frame["cluster_0"]) > 0.8
    assert (np.diff(result.clusters.max(axis=1)) > 0).all()
    assert all((np.diff(np.bincount(labels)) <= 0).all() for labels in result.clusters)
    expected_groups = compute_expected_groups(cdist(X, X, "cosine"), 0.01)
    assert expected_groups.max() > 5
    np.testing.assert_array_equal(frame["duplicate_group"], expected_groups)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_copies_and_zero_vectors(device):
    """100 copies exceed the neighbor count, and must neither hide a near copy nor be a cluster."""
    X = make_vectors()
    X = np.vstack([X, X[[0] * 100], X[[0, 1]] * 1.01 + 1e-3, np.zeros((2, 16), np.float32)])
    result = embed_array(X, duplicate_threshold=1e-4)
    assert result.device.startswith(device)
    assert result.duplicate_groups.tolist() == [0, 1, *[-1] * 88, *[0] * 101, 1, 2, 2]
    topics = [*np.arange(90) % 3, *[0] * 101, 1, 3, 3]
    assert adjusted_rand_score(topics, result.clusters[0]) == 1
    assert np.isfinite(result.embedding).all()
    assert (result.embedding[90:190] == result.embedding[0]).all()
    assert "Duplicates: 106 rows in 3 groups" in str(result)
    assert "Zero vectors: 2 rows" in str(result)


@pytest.mark.parametrize("rows", [[0], [0, 0, 0], [0, 1], [0, 1, 2, 1]])
def test_tiny_input(device, rows):
    result = embed_array(make_vectors()[rows])
    assert result.clusters.shape == (4, len(rows))
    assert np.isfinite(result.embedding).all()
    assert result.duplicate_groups.tolist() == [0 if rows.count(row) > 1 else -1 for row in rows]


def test_metric_selects_the_default_threshold():
    X = make_vectors()
    X[1], X[2] = 2 * X[0], X[3]
    assert embed_array(X).duplicate_groups[:4].tolist() == [0, 0, 1, 1]
    assert embed_array(X, metric="euclidean").duplicate_groups[:4].tolist() == [-1, -1, 0, 0]


@pytest.mark.full
def test_adapted_metric_and_streamed_search():
    X = make_vectors(20_000)
    assert embed_array(X[:90] > 0, metric="jaccard").clusters.shape == (4, 90)
    with config_context(memory_limit=60e6):
        result = embed_array(np.tile(X, 24))
    assert adjusted_rand_score(np.arange(len(X)) % 3, result.clusters[0]) == 1


def test_seed_fixes_the_file_at_any_thread_count():
    contents = []
    for options in ({"n_jobs": 1}, {"n_jobs": 3}, {"random_state": 1}):
        embed_array(make_vectors(600), **options)
        contents.append(Path("out.parquet").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def test_keywords_and_plot():
    texts = [None, *(f"The {TOPICS[row % 3]}" for row in range(1, 90))]
    write_input("$a_{b$.parquet", text=pd.Categorical(texts))
    result = embed_file("$a_{b$.parquet", "out.parquet", text_column="text", plot_path="map.svg")
    frame = pd.read_parquet("out.parquet")
    for layer in range(4):
        actual = [set(words.split(", ")) for words in frame[f"keywords_{layer}"]]
        assert actual == [set(TOPICS[row % 3].split()) for row in range(90)]
    assert "comet, planet" in str(result)
    assert all(word in Path("map.svg").read_text() for word in ("$a_{b$.parquet", "violin"))


def test_texts_without_words():
    write_input(text=["", "12", None] * 30)
    embed_file("in.parquet", "out.parquet", text_column="text", plot_path="map.PNG")
    assert set(pd.read_parquet("out.parquet")["keywords_0"]) == {""}
    assert Path("map.PNG").read_bytes().startswith(b"\x89PNG")


def test_finest_resolution_grows_with_the_row_count():
    assert choose_resolutions(100) == [0.25, 0.63, 1.59, 4]
    assert choose_resolutions(256_000) == [0.25, 1, 4, 16]


def test_small_clusters_are_merged(device):
    """Vertex 4 has more weight to cluster 1; 5 and 6 are linked only to each other, 7 to none."""
    edges = [0, 2, 4, 4, 4, 5, 1], [1, 3, 0, 2, 3, 6, 2]
    upper = scipy.sparse.csr_array((np.float32([1, 1, 3, 2, 2, 1, 1]), edges), (8, 8))
    selected = resolve_device(device)
    labels = selected.put(np.int32([0, 0, 1, 1, 2, 3, 4, 5]))
    merged = merge_small_clusters(check_points(upper + upper.T, selected), labels, 2)
    assert to_host(merged).tolist() == [0, 0, 1, 1, 1, 2, 3, 4]

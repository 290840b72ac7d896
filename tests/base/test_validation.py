"""The validation boundary: sparse indices, masks, containers, overflow and error messages."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import UMAP, config_context, impute, knn_graph, metrics, preprocessing
from gpuclust.cluster import ROCK, AgglomerativeClustering, KMeans, KMedoids, SpectralClustering
from gpuclust.decomposition import PCA, TruncatedSVD
from gpuclust.manifold import MDS
from gpuclust.mixture import GaussianMixture
from gpuclust.selection import choose_k
from tests.support.datasets import (
    MALFORMED_SPARSE,
    compute_exact_knn,
    make_clusters,
    make_read_only,
)
from tests.support.foreign_array import ForeignArray

X, LABELS = make_read_only(make_clusters(30, 4)[0]), make_clusters(30, 4)[1]


def mask_first(values):
    masked = np.ma.array(values, copy=True)
    masked[(0,) * masked.ndim] = np.ma.masked
    return masked


@pytest.mark.parametrize("defect", MALFORMED_SPARSE)
def test_malformed_sparse_matrices_raise(defect):
    matrix, square = MALFORMED_SPARSE[defect](X), MALFORMED_SPARSE[defect](np.ones((30, 30)))
    model = TruncatedSVD().fit(X)
    for name, call in [
        ("X", lambda: TruncatedSVD().fit(matrix)),
        ("X", lambda: knn_graph(matrix, 2)),
        ("X", lambda: choose_k(matrix, [2, 3])),
        ("X", lambda: metrics.pairwise_distances(matrix, metric="gower")),
        ("Y", lambda: metrics.pairwise_distances(X, matrix)),
        ("connectivity", lambda: AgglomerativeClustering(connectivity=square).fit(X)),
    ]:
        with pytest.raises(ValueError, match=f"Input {name} is a malformed"):
            call()
    matrix = MALFORMED_SPARSE[defect](np.tile(X, (100, 1)))
    with config_context(memory_limit=100_000), pytest.raises(ValueError, match="malformed"):
        model.transform(matrix)


@pytest.mark.parametrize("index", [-1, 4])
def test_malformed_device_matrices_raise(cuda, index):
    from cupyx.scipy.sparse import csr_matrix

    matrix = csr_matrix(scipy.sparse.csr_matrix(X))
    matrix.indices[7] = index
    with pytest.raises(ValueError, match=rf"column index {index} is outside \[0, 4\)"):
        TruncatedSVD().fit(matrix)


def test_entries_after_the_last_row_are_ignored():
    matrix = scipy.sparse.csr_array(X)
    matrix.data, matrix.indices = np.append(matrix.data, X[0, 0]), np.append(matrix.indices, 99)
    assert_allclose(metrics.pairwise_distances(matrix), metrics.pairwise_distances(X), atol=1e-5)


def test_masked_arguments_raise():
    distances, indices = compute_exact_knn(X, 15)
    for name, call in [
        ("X", lambda: KMeans(2).fit(list(mask_first(X)))),
        ("X", lambda: ROCK(input_type="baskets").fit(mask_first(np.arange(12).reshape(4, 3)))),
        ("sample_weight", lambda: KMeans(2).fit(X).score(X, None, mask_first(np.ones(30)))),
        ("y", lambda: UMAP().fit(X, mask_first(LABELS))),
        ("y", lambda: UMAP(target_metric="l2").fit(X, mask_first(LABELS))),
        ("init", lambda: KMeans(2, init=mask_first(X[:2])).fit(X)),
        ("init", lambda: KMedoids(2, init=mask_first([0, 1])).fit(X)),
        ("means_init", lambda: GaussianMixture(2, means_init=mask_first(X[:2])).fit(X)),
        ("indices", lambda: UMAP(precomputed_knn=(mask_first(indices), distances)).fit(X)),
        ("connectivity", lambda: AgglomerativeClustering(connectivity=mask_first(X @ X.T)).fit(X)),
        ("w", lambda: metrics.pairwise_distances(X, w=mask_first(np.ones(4)))),
        ("labels", lambda: metrics.silhouette_score(X, mask_first(LABELS.astype(object)))),
        ("estimates", lambda: impute.pool_rubin(mask_first([1.0, 2, 3]), [1, 1, 1])),
    ]:
        with pytest.raises(ValueError, match=f"{name} has masked values"):
            call()


def test_masked_dask_arrays_in_local_estimators():
    blocks = pytest.importorskip("dask.array").from_array(mask_first(X), 10, asarray=False)
    with pytest.raises(ValueError, match="masked values"):
        KMeans(2).fit(blocks)
    assert_allclose(preprocessing.StandardScaler().fit(blocks).mean_[0], X[1:, 0].mean(dtype="f8"))


def import_polars():
    return pytest.importorskip("polars")


LIST_COLUMNS = {
    "pandas series": lambda X: pd.Series(list(X)),
    "pandas frame": lambda X: pd.DataFrame({"embedding": list(X)}),
    "object array": lambda X: pd.Series(list(X)).to_numpy(),
    "polars array": lambda X: import_polars().DataFrame({"embedding": X}),
    "polars list": lambda X: import_polars().DataFrame({"embedding": X})[:, 0].arr.to_list(),
    "arrow": lambda X: pytest.importorskip("pyarrow").table({"embedding": list(X)}),
}


@pytest.mark.parametrize("container", LIST_COLUMNS)
def test_a_list_column_is_a_matrix(container):
    data = LIST_COLUMNS[container](X)
    assert_array_equal(PCA(2).fit(data).transform(X), PCA(2).fit_transform(X), strict=True)
    assert_array_equal(knn_graph(data, 3)[1], compute_exact_knn(X, 3)[1])
    assert metrics.silhouette_score(data, LABELS) == metrics.silhouette_score(X, LABELS)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_list_columns_beside_other_columns(library):
    make_frame = pytest.importorskip(library).DataFrame
    frame = make_frame({"e": [[1.0, 2.0], None, [3.0, 8.0]], "town": ["a", None, "a"]})
    model = impute.SimpleImputer(categorical_strategy="most_frequent").set_output(transform=library)
    actual = model.fit_transform(frame)
    assert list(actual.columns) == ["e_0", "e_1", "town"]
    assert actual.to_numpy().tolist() == [[1, 2, "a"], [2, 5, "a"], [3, 8, "a"]]
    assert len(impute.drop_missing(frame)) == 2
    frame = make_frame({"x": [1.0, 2.0], "e": [[1.0, 2.0], [3.0, 4.0]]})
    model = KMeans(1).fit(frame)
    assert model.cluster_centers_.tolist() == [[1.5, 2, 3]]
    with pytest.raises(ValueError, match="feature names"):
        KMeans(1).fit(make_frame({"x": [1.0], "e": [1.0]})).predict(frame)
    with pytest.raises(ValueError, match=r"column 'e' of X .* row 1 has length 1"):
        model.predict(make_frame({"x": [1.0, 2.0], "e": [[1.0, 2.0], [3.0]]}))


class Bfloat16Tensor(ForeignArray):
    """torch's interface to bfloat16 values, which CuPy cannot import."""

    dtype = "torch.bfloat16"

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack__(self, **options):
        raise TypeError("CuPy does not support bfloat16")

    def float(self):
        return ForeignArray(self.array)


def test_bfloat16_tensors_are_computed_as_float32(cuda):
    points = cuda.xp.asarray(X)
    for model in PCA(2), preprocessing.StandardScaler(), impute.SimpleImputer():
        actual = model.fit_transform(Bfloat16Tensor(points))
        assert_array_equal(actual.get(), model.fit_transform(points).get(), strict=True)


def test_bfloat16_host_arrays_are_computed_as_float32():
    values = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    for model in PCA(2), preprocessing.StandardScaler(), impute.SimpleImputer():
        expected = model.fit_transform(values.astype("f4"))
        assert_array_equal(model.fit_transform(values), expected, strict=True)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b"], r"column 'town' of X is not numeric.*metric='gower'"),
        ([1.0, None], r"NaN in column 'town'.*gpuclust\.impute\.SimpleImputer"),
        ([1.0, np.inf], r"infinity.* column 'town'"),
        (np.array([1, 2], "M8[ms]"), r"column 'town' of X holds dates.*metric='gower'"),
    ],
)
def test_messages_name_the_column_and_give_a_hint(library, values, message):
    make_frame = pytest.importorskip(library).DataFrame
    frame, valid = (make_frame({"age": [1, 2], "town": column}) for column in (values, [1, 2]))
    for call in (KMeans(1).fit, KMeans(1).fit(valid).predict, PCA(1).fit(valid).transform):
        with pytest.raises(ValueError, match=message):
            call(frame)
    with pytest.raises(ValueError, match=message):
        metrics.pairwise_distances(frame)


@pytest.mark.parametrize("model", [KMeans(2), PCA(1), GaussianMixture(2)], ids=repr)
def test_streamed_frames_name_the_column(model):
    frame = pd.DataFrame(make_clusters(20_000, 16)[0]).add_prefix("feature_")
    frame.loc[15_000, "feature_3"] = np.nan
    with config_context(memory_limit=1e6), pytest.raises(ValueError, match="column 'feature_3'"):
        model.fit(frame)


def test_messages_give_the_column_index_of_arrays(device):
    values = np.where(np.arange(4) == 2, np.nan, X)
    for data in values, scipy.sparse.csr_array(values):
        with pytest.raises(ValueError, match="NaN in column 2"):
            KMeans(2).fit(data)
    with pytest.raises(ValueError, match=r"column 1 of X is not numeric.*'b'"):
        KMeans(1).fit([[1, "b"]])


def test_overflow_raises(device):
    extreme = make_read_only(np.vstack([X, np.full(4, 3.4e38), np.full(4, -3.4e38)]))
    large, tiny = X * np.float32(1e25), X * np.float32(1e-25)
    for call in (
        lambda: MDS().fit(extreme),
        lambda: metrics.pairwise_distances(extreme),
        lambda: metrics.pairwise_kernels(large),
        lambda: metrics.pairwise_kernels(X * np.float32(1e7), metric="poly"),
        lambda: knn_graph(large, 2, metric="sqeuclidean"),
        lambda: preprocessing.StandardScaler().fit(tiny).transform(large),
        lambda: preprocessing.MinMaxScaler().fit(large).inverse_transform(large),
        lambda: preprocessing.QuantileNormalizer().fit(np.full((3, 2), 1e308)),
        lambda: PCA(2, whiten=True).fit(tiny).transform(large),
    ):
        with pytest.raises(ValueError, match="overflow"):
            call()


def test_variances_beyond_float32_are_float64():
    actual = PCA(2).fit(X * np.float32(2.0**80)).explained_variance_
    assert_allclose(actual / 2.0**160, np.linalg.eigvalsh(np.cov(X.T))[:1:-1], rtol=1e-5)


def test_discretization_warns_of_empty_clusters():
    model = SpectralClustering(60, assign_labels="discretize", gamma=0.02, random_state=0)
    with pytest.warns(ConvergenceWarning, match="distinct clusters") as caught:
        labels = model.fit_predict(make_clusters(150, 5)[0])
    assert f"({len(set(labels))})" in str(caught[0].message)

"""choose_k and stability."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
import sklearn.mixture
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuclust._arrays import is_on_gpu, to_host
from gpuclust.cluster import DBSCAN, AgglomerativeClustering, KMeans, KMedoids, KModes
from gpuclust.decomposition import PCA
from gpuclust.manifold import UMAP
from gpuclust.mixture import GaussianMixture
from gpuclust.selection import choose_k, stability
from gpuclust.selection._gap import generate_references
from tests.support.datasets import (
    BAD_DATA,
    CONTAINERS,
    compute_exact_knn,
    make_clusters,
    make_read_only,
)

QUICK = {"n_references": 3, "random_state": 0}
X3 = make_read_only(make_clusters(90, 4)[0])


def test_every_criterion_finds_the_planted_k(device):
    choice = choose_k(X3, [1, 2, 3, 4], estimator=KMeans(), n_references=2, random_state=0)
    assert len(choice.picks) == 6
    assert set(choice.picks.values()) == {3}
    assert (choice.k, choice.disagree) == (3, False)
    assert sklearn.metrics.adjusted_rand_score(np.arange(90) % 3, choice.labels[3]) == 1


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (make_clusters(320, 10, 8)[0], 8),
        (make_blobs(270, centers=10 * np.indices((3, 3)).reshape(2, 9).T, random_state=0)[0], 9),
        ((make_clusters()[0] + 1e5).astype("f4"), 3),
        (make_clusters()[0] * 1e-9, 3),
        (np.column_stack([make_clusters()[0], np.full(300, 7.0)]), 3),
        (np.repeat(np.random.default_rng(0).normal(size=(4, 3)), 50, axis=0), 4),
    ],
    ids=["eight", "grid", "offset", "tiny", "constant column", "duplicates"],
)
def test_planted_k_on_hard_inputs(X, k):
    assert set(choose_k(X, **QUICK).picks.values()) == {k}


@pytest.mark.parametrize("n_features", [1, 2, 10])
def test_gap_picks_one_on_uniform_noise(n_features):
    X = np.random.default_rng(n_features).random((200, n_features))
    choice = choose_k(X, range(1, 7), random_state=0)
    assert (choice.picks["gap"], choice.k, choice.disagree) == (1, 1, True)
    assert "no k tried is better than 1" in str(choice)


def test_a_small_distant_cluster_is_found_and_one_gaussian_is_not_split():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    assert choose_k(X, range(1, 5), random_state=0).k == 1
    X[:20] += 8
    choice = choose_k(X, range(1, 5), random_state=0)
    assert (choice.picks["gap"], choice.k) == (1, 2)


def test_the_gap_overrules_the_others_on_a_uniform_square():
    X = np.indices((18, 18)).reshape(2, -1).T + np.random.default_rng(0).random((324, 2))
    choice = choose_k(X, range(1, 6), random_state=0)
    assert [choice.picks[name] for name in ("silhouette", "bic", "gap")] == [4, 4, 1]
    assert choice.k == 1


def test_scores_agree_with_scikit_learn():
    X = make_clusters(150, 3)[0] * [1, 2, 0.5]
    choice = choose_k(X, [2, 3, 5], **QUICK)
    for index, (k, labels) in enumerate(choice.labels.items()):
        within = sum(X[labels == c].var(axis=0).sum() * (labels == c).sum() for c in range(k))
        assert choice.scores["elbow"][index] == pytest.approx(within)
        for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
            expected = getattr(sklearn.metrics, f"{name}_score")(X, labels)
            assert choice.scores[name][index] == pytest.approx(expected)
    mixtures = (
        sklearn.mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
        for kind in ("diag", "tied", "full")
    )
    assert choice.scores["bic"][1] == pytest.approx(min(m.bic(X) for m in mixtures), abs=0.1)


def test_gap_matches_its_closed_form_on_a_line():
    X = make_clusters(2000, 1, 2)[0]
    choice = choose_k(X, [1, 2, 3], criteria=["gap", "elbow"], random_state=0)
    uniform = len(X) * (np.ptp(X) / choice.ks) ** 2 / 12
    expected = np.log(uniform / choice.scores["elbow"])
    np.testing.assert_allclose(choice.scores["gap"], expected, atol=0.03)
    # The variance of the log of a uniform sample's variance is 0.8 / n.
    np.testing.assert_allclose(choice.gap_errors, np.sqrt(0.8 / len(X)), rtol=0.6)


def test_references_fill_the_box_of_the_principal_axes():
    X = np.random.default_rng(0).random((4000, 2)) * [10, 1] @ [[0.6, 0.8], [-0.8, 0.6]]
    first, second = generate_references(X, 2, seed=0)
    np.testing.assert_allclose(np.cov(first.T), np.cov(X.T), rtol=0.06)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.06


def test_large_inputs_are_sampled_only_where_stated():
    X = make_clusters(3000, 4)[0]
    choice = choose_k(X, [2, 3, 4], sample_size=300, **QUICK)
    assert set(choice.picks.values()) == {3}
    labels = choice.labels[3]
    assert choice.scores["silhouette"][1] == pytest.approx(
        sklearn.metrics.silhouette_score(X, labels), abs=0.02
    )
    exact = sklearn.metrics.calinski_harabasz_score(X, labels)
    assert choice.scores["calinski_harabasz"][1] == pytest.approx(exact)
    assert "On 300 of 3,000 rows: Silhouette, BIC, Gap." in str(choice)


@pytest.mark.parametrize(
    "estimator", [AgglomerativeClustering(), GaussianMixture(), sklearn.cluster.KMeans()], ids=repr
)
def test_other_estimators(estimator):
    before = estimator.get_params()
    assert choose_k(X3, range(1, 5), estimator=estimator, **QUICK).k == 3
    assert estimator.get_params() == before
    assert not hasattr(estimator, "n_features_in_")


def test_other_metrics_and_sparse_rows_get_the_criteria_that_apply():
    distances = cdist(X3, X3, "cityblock")
    estimator = KMedoids(metric="precomputed")
    choice = choose_k(distances, range(1, 6), estimator=estimator, random_state=0)
    assert choice.picks == {"elbow": 3, "silhouette": 3}
    expected = sklearn.metrics.silhouette_score(X3, choice.labels[3], metric="manhattan")
    assert choice.scores["silhouette"][2] == pytest.approx(expected)
    assert choose_k(distances, [2, 3, 4], estimator=estimator, sample_size=40, **QUICK).k == 3
    sparse = choose_k(scipy.sparse.coo_array(X3), range(1, 6), sample_size=60, random_state=0)
    assert sparse.picks == {"elbow": 3, "silhouette": 3}
    tree = AgglomerativeClustering(metric="precomputed", linkage="average")
    assert choose_k(distances, range(1, 6), estimator=tree).picks == {"silhouette": 3}


def test_categorical_frames():
    random = np.random.default_rng(0)
    codes = np.where(random.random((90, 8)) < 0.1, 3, np.arange(90)[:, None] % 3)
    data = pd.DataFrame(np.array(list("abcd"))[codes])
    for estimator in (KModes(n_init=3), KMedoids(metric="gower")):
        assert choose_k(data, range(1, 6), estimator=estimator, sample_size=60, **QUICK).k == 3


@pytest.mark.parametrize("container", ["fortran", "big-endian", "list", "nullable", "polars"])
def test_containers(container):
    X = np.round(make_clusters(60, 4)[0] + 5)
    for call in (
        lambda X: choose_k(X, [2, 3], sample_size=40, **QUICK),
        lambda X: stability(KMeans(4), X, n_runs=2, random_state=0),
    ):
        assert str(call(CONTAINERS[container](X))) == str(call(X))


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data(case):
    X, words = BAD_DATA[case]
    with pytest.raises((ValueError, TypeError), match=words):
        choose_k(X)
    with pytest.raises((ValueError, TypeError), match=words):
        stability(KMeans(2), X)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ks": 5}, "range"),
        ({"ks": [3, 3]}, "two different"),
        ({"ks": [0, 1]}, "'ks'"),
        ({"ks": [2, 90]}, "n_samples = 90"),
        ({"ks": [2, 20], "sample_size": 10}, "sample_size = 10"),
        ({"criteria": "aic"}, "'criteria'"),
        ({"criteria": []}, "at least one"),
        ({"criteria": "gap", "estimator": KMedoids(metric="cosine")}, "Euclidean"),
        ({"estimator": DBSCAN()}, "n_clusters or n_components"),
        ({"estimator": KMeans}, "must be an estimator"),
        ({"n_references": 1}, "n_references"),
        ({"X": np.ones((20, 2))}, "two distinct rows"),
    ],
)
def test_choose_k_rejects_invalid_arguments(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        choose_k(**{"X": X3, **options})


def test_choice_prints_as_a_table():
    choice = choose_k([[0], [1], [10], [11], [30], [31]], criteria=["elbow", "silhouette"])
    assert str(pickle.loads(pickle.dumps(choice))) == (
        "k     Elbow (inertia)   Silhouette\n"
        "1              934.83            -\n"
        "2               101.5        0.792\n"
        "3                 1.5        0.916*\n"
        "pick                -            3\n\n"
        "Every criterion picks k = 3.\n"
        "That is the largest k tried; a larger one may be better."
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda X: choose_k(
            X, [1, 3], estimator=KMeans(init="random", n_init=1), n_references=2, random_state=0
        ),
        lambda X: stability(
            KMeans(3, init="random", n_init=1),
            X,
            n_runs=1,
            parameters={"n_clusters": [2]},
            random_state=0,
        ),
    ],
    ids=["choose_k", "stability"],
)
def test_data_is_uploaded_once(cuda, counters, call):
    """With init="random", because k-means++ would seed so small an input on the host."""
    X = make_read_only(make_clusters(300, 10)[0])
    from_host = call(X)
    uploaded = counters.uploads.bytes
    assert counters.uploads.largest == X.nbytes
    device_X = cuda.xp.asarray(X)
    counters.reset()
    from_device = call(device_X)
    assert uploaded - counters.uploads.bytes == X.nbytes
    # Labels and row indices are transferred; the data, its samples and the references are not.
    assert max(counters.uploads.largest, counters.downloads.largest) <= 8 * len(X)
    assert str(from_host) == str(from_device)
    for result, on_gpu in ((from_host, False), (from_device, True)):
        assert is_on_gpu(result.labels[3] if hasattr(result, "ks") else result.reference) == on_gpu


@pytest.mark.parametrize("resample", ["subsample", "bootstrap"])
def test_real_clusters_are_stable(device, resample):
    result = stability(KMeans(3), X3, resample=resample, n_runs=2, random_state=0)
    assert {name: list(each) for name, each in result.scores.items()} == {
        "resamples": [1, 1],
        "seeds": [1, 1],
    }
    assert result.cluster_scores["resamples"].tolist() == [1, 1, 1]


def test_only_the_split_cluster_is_unstable():
    X = np.random.default_rng(0).normal(size=(300, 10))
    X[:100] = X[:100] / 10 + 20
    estimator = KMeans(3, random_state=0)
    result = stability(estimator, X, random_state=0)
    np.testing.assert_array_equal(result.reference, estimator.fit_predict(X))
    for scores in result.cluster_scores.values():
        assert scores[result.reference[0]] == 1
        assert np.delete(scores, result.reference[0]).max() < 0.7
    assert str(result) == str(stability(estimator, X, random_state=0, n_jobs=1))


class Column(ClusterMixin, BaseEstimator):
    """Reads its labels from the data."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y=None):
        self.labels_ = np.asarray(X)[:, self.column].astype(int)
        return self


def test_worked_example_with_noise():
    data = np.array([[0, 0, 0, 0, 5, 5, -1, -1], [1, 1, 1, 2, 2, 2, -1, -1], [-1] * 8]).T
    result = stability(Column(), data, parameters={"column": [1]}, others={"none": Column(2)})
    alone = [0, 0, 0, 0, 5, 5, 8, 9], [1, 1, 1, 2, 2, 2, 8, 9]
    assert result.scores["column=1"] == pytest.approx(sklearn.metrics.adjusted_rand_score(*alone))
    assert str(result).startswith("2 clusters in 8 rows, with 2 as noise\n")
    assert "\nnone              1  0.000   0.000         0\n" in str(result)
    assert str(result).endswith(
        "Cluster  Rows  Resamples  Parameters  Algorithms\n"
        "0           4      1.000       0.750       0.000\n"
        "5           2      1.000       0.667       0.000"
    )


def test_many_small_clusters_print_briefly_and_may_be_absent():
    result = stability(Column(), np.arange(100)[:, None] // 2, fraction=0.1, n_runs=1)
    assert np.isnan(result.cluster_scores["resamples"]).sum() >= 40
    assert "20 least stable" in str(result)
    assert len(str(result).splitlines()) < 30


def test_other_parameters_and_algorithms():
    X = make_moons(300, noise=0.05, random_state=0)[0]
    others = [KMeans(2), sklearn.cluster.DBSCAN(0.2)]
    result = stability(DBSCAN(0.2), X, resample=None, parameters={"eps": [0.25, 2]}, others=others)
    actual = {name: round(float(each[0]), 1) for name, each in result.scores.items()}
    assert actual == {"eps=0.25": 1, "eps=2": 0, "KMeans(n_clusters=2)": 0.2, "DBSCAN(eps=0.2)": 1}


def test_pipelines_sparse_rows_and_distances_are_resampled():
    data = pd.DataFrame(X3, columns=list("abcd")).assign(note="text")
    scale = make_column_transformer((StandardScaler(), list("abc")))
    for estimator, X in [
        (make_pipeline(scale, KMeans(3, n_init=3)), data),
        (KMeans(3, n_init=3), scipy.sparse.coo_array(X3)),
        (KMedoids(3, metric="precomputed"), cdist(X3, X3)),
    ]:
        result = stability(estimator, X, n_runs=2, random_state=0)
        assert result.scores["resamples"].tolist() == [1, 1]


def test_sparse_rows_frames_and_other_libraries_on_a_gpu(cuda):
    for X in (scipy.sparse.csr_array(X3), pd.DataFrame(X3), X3.tolist()):
        result = stability(KMeans(3), X, n_runs=1, others=sklearn.cluster.KMeans(3), random_state=0)
        assert [each.tolist() for each in result.scores.values()] == [[1]] * 3


def test_neighbor_overlap_is_the_jaccard_index(device):
    result = stability(PCA(2), X3, n_runs=1, parameters={"n_components": [3]}, n_neighbors=5)
    near = [compute_exact_knn(to_host(PCA(k).fit_transform(X3)), 5)[1] for k in (2, 3)]
    expected = np.mean([len({*a} & {*b}) / len({*a, *b}) for a, b in zip(*near, strict=True)])
    assert result.scores["n_components=3"] == pytest.approx(expected)
    assert result.scores["resamples"] > 0.8
    assert str(result).startswith("An embedding of 90 rows")


def test_embeddings_of_a_curve_are_stable_and_of_noise_are_not():
    along = np.linspace(0, 3, 200)
    curve = make_read_only(np.column_stack([np.cos(along), np.sin(along), along]))
    noise = make_read_only(np.random.default_rng(0).normal(size=(200, 50)))
    good, bad = (
        stability(UMAP(random_state=0), X, n_runs=1, random_state=0) for X in (curve, noise)
    )
    for name in ("seeds", "resamples"):
        assert bad.scores[name] < 0.4 < 0.7 < good.scores[name] < 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"estimator": DBSCAN(1e-6)}, "every row noise"),
        ({"estimator": KMeans(1)}, "one cluster"),
        ({"estimator": DBSCAN(), "resample": None}, "nothing to compare"),
        ({"estimator": "kmeans"}, "must be an estimator"),
        ({"estimator": PCA(2), "n_neighbors": 80}, "lower n_neighbors"),
        ({"resample": "jackknife"}, "'resample'"),
        ({"fraction": 0}, "'fraction'"),
        ({"n_runs": 0}, "'n_runs'"),
        ({"parameters": {"eps": [1]}}, "eps"),
        ({"parameters": {"n_clusters": 3}}, "list"),
        ({"others": [PCA()]}, "fit_predict"),
        ({"others": {"seeds": KMeans()}}, "reserved"),
    ],
)
def test_stability_rejects_invalid_arguments(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        stability(**{"estimator": KMeans(3), "X": X3, **options})

"""umap-learn and pynndescent under the accelerator.

Most tests use fake packages that raise when loaded, which shows that accelerated calls never load
them. Those marked `needs_originals` use the real ones, and are skipped where those are absent.
"""

import importlib
import pickle
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust import accel
from gpuclust.accel import _patching
from tests.support.datasets import compute_exact_knn, compute_purity
from tests.support.subprocesses import run_python
from tests.support.umap_reference import GROUPS, LABELS, compute_reference_graph

PACKAGES = {"umap": ("umap_learn", "0.6.1"), "pynndescent": ("pynndescent", "0.8.2")}
OPTIONS = {"random_state": 0, "n_epochs": 30}
needs_originals = pytest.mark.skipif(not find_spec("umap"), reason="needs umap-learn")


def write_packages(directory, code, packages=PACKAGES):
    for name, (distribution, version) in packages.items():
        for part in name, f"{distribution}-{version}.dist-info":
            (directory / part).mkdir()
        (directory / part / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        (directory / name / "__init__.py").write_text("")
        (directory / name / f"{name}_.py").write_text(code)


@pytest.fixture(scope="module")
def stubbed(tmp_path_factory):
    write_packages(directory := tmp_path_factory.mktemp("packages"), "raise RuntimeError('loaded')")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
            patch.delitem(sys.modules, name)
        patch.setattr(_patching, "_stubs", {})
        accel.install()
        yield [importlib.import_module(name) for name in PACKAGES]
        accel.uninstall()
        for name in PACKAGES:
            del sys.modules[name], sys.modules[f"{name}.{name}_"]


@pytest.fixture
def umap(stubbed):
    return stubbed[0]


@pytest.fixture
def pynndescent(stubbed):
    return stubbed[1]


def get_fallback_reason(call):
    with pytest.raises(RuntimeError, match="loaded"):
        call()
    return accel.calls(clear=True)[-1].reason


def embed_graph(umap, graph, **changes):
    arguments = {"data": GROUPS, "graph": graph, "n_components": 2, "initial_alpha": 1.0}
    arguments |= {"a": 1.6, "b": 0.9, "gamma": 1.0, "negative_sample_rate": 5, "n_epochs": 100}
    arguments |= {"init": "spectral", "random_state": np.random.RandomState(0)}
    arguments |= {"metric": "euclidean", "metric_kwds": {}, "densmap": False, "densmap_kwds": {}}
    return umap.umap_.simplicial_set_embedding(**arguments | {"output_dens": False} | changes)


def test_estimator_gives_gpuclusts_results(umap, device):
    options = OPTIONS | {"n_components": 5, "min_dist": 0, "metric": "cosine", "unique": True}
    model, expected = umap.UMAP(15, **options), gpuclust.UMAP(**options)
    X, y, new = GROUPS[:200].astype("f8"), LABELS[:200], GROUPS[200:]
    embedding = model.fit_transform(X, y=y)
    assert embedding.dtype == np.float64
    assert_array_equal(embedding, expected.fit_transform(X, y))
    assert_array_equal(model.transform(new), expected.transform(new))
    assert_allclose(model.inverse_transform(embedding[:9]), X[:9], rtol=1e-6)
    assert (model.graph_ != expected.graph_).nnz == 0
    assert isinstance(model._unique_inverse_, np.ndarray)
    assert accel.calls(clear=True)[-1].ran_in.startswith(f"gpuclust ({device}")


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_training_rows_get_their_fitted_embedding(umap, container):
    X = container(np.vstack([GROUPS[:80], GROUPS[:5]]))
    model = umap.UMAP(densmap=True, output_dens=True, **OPTIONS)
    embedding, data_radii, embedding_radii = model.fit_transform(X)
    assert_array_equal(model.transform(X.copy()), embedding)
    assert_array_equal([data_radii, embedding_radii], [model.rad_orig_, model.rad_emb_])


@pytest.mark.parametrize("metric", ["euclidean", "hellinger"])
def test_overwriting_the_input_changes_nothing(umap, pynndescent, metric):
    original = abs(GROUPS[:90])
    X = original.copy()
    model = umap.UMAP(metric=metric, **OPTIONS).fit(X)
    index = pynndescent.NNDescent(X, metric=metric, n_neighbors=5)
    transformer = pynndescent.PyNNDescentTransformer(5, metric=metric).fit(X)
    X[:] = original[::-1]
    assert_array_equal(model.transform(X), model.embedding_[::-1])
    assert_array_equal(index.query(X, k=1)[0][::-1, 0], np.arange(90))
    assert_array_equal(transformer.transform(X).indices[::5][::-1], np.arange(90))
    for stored in model._raw_data, index._gpuclust_arguments["data"]:
        assert_array_equal(stored, original)


def test_estimator_works_in_a_pipeline(umap):
    pipeline = make_pipeline(StandardScaler(), umap.UMAP(init="recursive", **OPTIONS))
    pipeline = clone(pipeline).set_params(umap__n_components=3).fit(GROUPS)
    assert list(pipeline.get_feature_names_out()) == ["umap0", "umap1", "umap2"]
    assert compute_purity(pipeline.transform(GROUPS + 0.01), LABELS) > 0.95
    assert type(pickle.loads(pickle.dumps(umap.UMAP()))) is umap.UMAP


@pytest.mark.parametrize(
    ("option", "word"),
    [
        ({"metric": "wasserstein"}, "wasserstein"),
        ({"metric": np.dot}, "dot"),
        ({"target_metric": "count"}, "count"),
        ({"output_metric": "haversine"}, "output_metric"),
        ({"optimizer": "momentum"}, "optimizer"),
        ({"umato": True}, "umato"),
    ],
)
def test_unsupported_options_fall_back(umap, option, word):
    assert word in get_fallback_reason(lambda: umap.UMAP(**option).fit(GROUPS, LABELS))


def test_the_calls_that_scanpy_makes(umap, pynndescent, device):
    transformer = pynndescent.PyNNDescentTransformer(
        n_neighbors=15, metric_kwds={}, random_state=0, n_jobs=1, n_trees=6, n_iters=8
    )
    matrix = transformer.fit_transform(np.asfortranarray(GROUPS))
    assert isinstance(matrix, scipy.sparse.csr_matrix)
    assert isinstance(transformer.index_, pynndescent.NNDescent)
    indices, distances = (part.reshape(300, 16) for part in (matrix.indices, matrix.data))
    expected = compute_exact_knn(GROUPS, 16, queries=GROUPS)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], atol=1e-5)
    knn = {
        "knn_indices": indices.astype("i8")[:, :15],
        "knn_dists": distances.astype("f8")[:, :15],
    }
    dummy = scipy.sparse.coo_matrix((300, 1))
    graph, sigmas, rhos = umap.umap_.fuzzy_simplicial_set(dummy, 15, None, None, **knn)
    assert_allclose(graph.toarray(), compute_reference_graph(GROUPS, 15, 1, 1), atol=1e-4)
    assert_array_equal(rhos, distances[:, 1])
    totals = np.exp((rhos[:, None] - distances[:, 1:15]) / sigmas[:, None]).sum(axis=1)
    assert_allclose(totals, np.log2(15), rtol=1e-3)
    assert_allclose(umap.umap_.find_ab_params(1.0, 0.1), [1.5769, 0.8951], atol=1e-4)
    coo_graph = graph.tocoo()
    embedding, extras = embed_graph(umap, coo_graph)
    assert compute_purity(embedding, LABELS) > 0.99
    assert extras == {}
    assert (coo_graph != graph).nnz == 0


def test_stages_without_scanpy(umap):
    indices, distances, index = umap.umap_.nearest_neighbors(GROUPS, 9, "euclidean", {}, False, 0)
    assert_array_equal(indices, compute_exact_knn(GROUPS, 9, queries=GROUPS)[1])
    graph = umap.umap_.fuzzy_simplicial_set(GROUPS, 9, 0, "euclidean", set_op_mix_ratio=0.4)[0]
    assert_allclose(graph.toarray(), compute_reference_graph(GROUPS, 9, 0.4, 1), atol=1e-4)
    model = umap.UMAP(
        9, precomputed_knn=(indices, distances, index), set_op_mix_ratio=0.4, n_epochs=1
    )
    assert_allclose(model.fit(GROUPS).graph_.toarray(), graph.toarray(), atol=1e-5)
    init = GROUPS[:, :2] * 1e9
    embedding, extras = embed_graph(umap, graph, init=init, n_epochs=[0, 9])
    assert_allclose(
        extras["embedding_list"][0], 10 * (init - init.min(0)) / np.ptp(init, 0), atol=1e-4
    )
    one_way = scipy.sparse.triu(graph) * 4
    assert_array_equal(embed_graph(umap, one_way, init=init, n_epochs=9)[0], embedding)


def test_graph_is_embedded_without_data(umap):
    graph = umap.umap_.fuzzy_simplicial_set(GROUPS, 15, 0, "euclidean")[0]
    embedding = embed_graph(umap, graph.tocoo(), data=None, compatibility_layout=True)[0]
    assert compute_purity(embedding, LABELS) > 0.99


def test_stages_fall_back(umap):
    distances, indices = compute_exact_knn(GROUPS, 15)
    arguments = GROUPS, 15, 0, "euclidean", {}, indices, distances
    fuzzy, graph = umap.umap_.fuzzy_simplicial_set, scipy.sparse.eye(300, k=1)
    assert "row itself" in get_fallback_reason(lambda: fuzzy(*arguments))
    assert "return_dists" in get_fallback_reason(lambda: fuzzy(*arguments, return_dists=True))
    assert "densMAP" in get_fallback_reason(lambda: embed_graph(umap, graph, densmap=True))
    assert "euclidean_output" in get_fallback_reason(
        lambda: embed_graph(umap, graph, euclidean_output=False)
    )


def test_index_and_transformer_answer_queries(pynndescent, device):
    stored, new = GROUPS[:200], GROUPS[200:]
    index = pynndescent.NNDescent(stored, n_neighbors=7, diversify_prob=0.5)
    index.prepare()
    assert_array_equal(index.neighbor_graph[0], compute_exact_knn(stored, 7, queries=stored)[1])
    distances, indices = compute_exact_knn(stored, 10, queries=new)
    actual = index.query(new, epsilon=0.2)
    assert [part.dtype for part in actual] == [np.int32, np.float32]
    assert_array_equal(actual[0], indices)
    assert_allclose(actual[1], distances, rtol=1e-5)
    assert_array_equal(index.query_indices(new, k=3), indices[:, :3])
    matrix = pynndescent.PyNNDescentTransformer(10).fit(stored).transform(new)
    assert matrix.shape == (100, 200)
    assert_array_equal(matrix.indices, indices.ravel())
    assert "init_graph" in get_fallback_reason(
        lambda: pynndescent.NNDescent(new, init_graph=indices)
    )


def test_another_release_is_patched_in_place(tmp_path):
    code = "print('loaded')\ndef find_ab_params(spread, min_dist): return 0, 0"
    write_packages(tmp_path, code, {"umap": ("umap_learn", "0.5.9")})
    program = """
        from gpuclust import accel
        accel.install()
        from umap.umap_ import find_ab_params
        print(round(find_ab_params(1, 0.1)[0], 3))
    """
    assert run_python(program, tmp_path).split() == ["loaded", "1.577"]


@needs_originals
def test_stubs_have_the_originals_signatures():
    program = """
        import inspect, pynndescent, umap.umap_
        from gpuclust.accel._libraries import umap_stubs
        def list_params(function):
            params = inspect.signature(function).parameters.values()
            plain = lambda value: None if callable(value) or value == {} else value
            return [(p.name, p.kind, plain(p.default)) for p in params]
        for name, stub in vars(umap_stubs).items():
            if getattr(stub, "__module__", None) != umap_stubs.__name__ or name[0] == "_":
                continue
            original = getattr(umap.umap_, name, None) or getattr(pynndescent, name)
            assert list_params(stub) == list_params(original), name
            for key, method in vars(original).items():
                if inspect.isfunction(method) and key[0] != "_":
                    assert list_params(getattr(stub, key)) == list_params(method), key
            print(name)
    """
    assert len(run_python(program).split()) == 7


@pytest.mark.full
@needs_originals
def test_pickles_hold_the_rows_as_umap_learn_does():
    program = """
        import pickle, numpy as np, scipy.sparse
        from gpuclust import accel
        from tests.support.estimator_registry import count_stored_rows
        from tests.support.datasets import make_clusters
        accel.install()
        import pynndescent, umap
        X, other = abs(make_clusters(200)[0]), make_clusters(200, seed=1)[0]
        for rows, options in [
            (X, {}), (X + 1.7e9, {}), (X, {"unique": True, "metric": "hellinger"}),
            (scipy.sparse.csr_matrix(X), {}),
        ]:
            model = umap.UMAP(n_epochs=30, **options).fit(rows)
            loaded = pickle.loads(pickle.dumps(model))
            np.testing.assert_array_equal(loaded.transform(rows[:50]), model.embedding_[:50])
            loaded.inverse_transform(model.embedding_[:3])
            print(loaded._raw_data.dtype)
        assert not any(row.reason for row in accel.calls())
        models = [umap.UMAP(n_epochs=5), pynndescent.PyNNDescentTransformer(5)]
        stored = pickle.dumps([model.fit(X) for model in models])
        assert X[0].tobytes() not in stored
        accel.uninstall()
        refitted = [model.fit(other) for model in pickle.loads(stored)]
        print(count_stored_rows(pickle.dumps(refitted), X))
    """
    assert run_python(program).split() == ["float32", "float64", "float32", "float32", "0"]


@pytest.mark.full
@needs_originals
def test_the_originals_use_accelerated_models(tmp_path):
    fitting = f"""
        import pickle, sys
        from gpuclust import accel
        accel.install()
        import pynndescent, umap
        from tests.support.datasets import make_clusters
        X = make_clusters(4200)[0].astype("f4")
        models = [umap.UMAP(n_epochs=30, unique=True).fit(X[:size]) for size in (300, 4100)]
        transformer = pynndescent.PyNNDescentTransformer(5).fit(X[:300])
        assert not any(row.reason for row in accel.calls()) and "umap.layouts" not in sys.modules
        stored = pickle.dumps((models, transformer))
        models[0].update(X[300:330])
        assert models[0].transform(X[400:410]).shape == (10, 2)
        assert len(models[0].embedding_) == 330
        accel.calls(clear=True)
        assert pickle.loads(stored)[0][1].transform(X[4100:]).shape == (100, 2)
        assert accel.calls()[-1].reason is None
        open({str(tmp_path / "models")!r}, "wb").write(stored)
    """
    opening = f"""
        import pickle, sys, numpy as np
        from tests.support.datasets import compute_exact_knn, make_clusters
        sys.modules["gpuclust"] = None
        models, transformer = pickle.load(open({str(tmp_path / "models")!r}, "rb"))
        X, labels = make_clusters(4200)
        for model in models:
            queries = model.transform(X[4100:])
            near = compute_exact_knn(model.embedding_, 1, queries=queries)[1][:, 0]
            print((labels[near] == labels[4100:]).mean())
        print(models[0].inverse_transform(models[0].embedding_[:3]).shape)
        print((labels[transformer.transform(X[4100:]).indices[::5]] == labels[4100:]).mean())
    """
    run_python(fitting)
    assert run_python(opening).splitlines() == ["1.0", "1.0", "(3, 10)", "1.0"]

"""All estimators own their state, and work across pickles, threads and forks.

`python -m tests.common.test_pickling_and_concurrency` stores every model in the current format,
replacing that format's file. Files of earlier formats stay, so that their migrations stay tested.
"""

import copy
import importlib
import inspect
import os
import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_equal

import gpuclust
from gpuclust._base.migration import PICKLE_FORMAT
from tests.support.estimator_registry import (
    CLASSES,
    NAMES,
    PACKAGES,
    assert_results_close,
    collect_results,
    count_stored_rows,
    fit_estimator,
    get_default_results,
    make_estimator,
    make_sample,
    run_queries,
)
from tests.support.fitted_state import READ_ATTRIBUTES, edit_values, get_fitted_arrays
from tests.support.paths import STORED_MODELS
from tests.support.subprocesses import run_python

#: The estimators whose methods or documented attributes need the training rows.
STORE_ROWS = {
    *("ClassicalMDS", "DBSCAN", "HDBSCAN", "HotDeckImputer", "Isomap", "KernelKMeans", "MDS"),
    *("KNeighborsTransformer", "KNNImputer", "LocallyLinearEmbedding", "NearestNeighbors"),
    *("Leiden", "TSNE", "UMAP"),
}
#: Their centers may equal training rows.
STORE_CENTERS = {"Birch": "subcluster_centers_", "KMedoids": "cluster_centers_"}
EDITS = [
    (name, attribute) for name, names in READ_ATTRIBUTES.items() for attribute in names.split()
]


def test_the_registry_has_every_estimator():
    assert sorted(NAMES) == sorted(CLASSES)
    assert {name for name in gpuclust.__all__ if name[0].isupper()} <= set(NAMES)


@pytest.mark.parametrize("version", range(1, PICKLE_FORMAT + 1))
def test_stored_models_load(version):
    stored = pickle.loads((STORED_MODELS / f"format{version}.pickle").read_bytes())
    assert version < PICKLE_FORMAT or sorted(stored) == sorted(NAMES)
    for name, (model, expected) in stored.items():
        assert set(vars(model)) == set(vars(fit_estimator(name))), name
        # Other processors round differently, and embedding new points amplifies the differences.
        tolerance = 0.1 * np.ptp(model.embedding_) if name in ("TSNE", "UMAP") else 1e-3
        for method, actual in collect_results(model, make_sample(name)[1]).items():
            assert_allclose(actual, expected[method], atol=tolerance, err_msg=f"{name}.{method}")


@pytest.mark.parametrize("name", NAMES)
def test_pickle_names_nothing_private(name):
    model, new = fit_estimator(name), make_sample(name)[1]
    expected = collect_results(model, new)
    stored = pickle.dumps(model)
    strings = [string for _, string, _ in pickletools.genops(stored) if isinstance(string, str)]
    package = type(model).__module__.partition("._")[0]
    assert [string for string in strings if string.startswith("gpuclust")] == [f"{package}:{name}"]
    assert_equal(collect_results(pickle.loads(stored), new), expected)


class UserKMeans(gpuclust.KMeans):
    """A subclass that is defined outside the package."""


@pytest.mark.parametrize("cls", [gpuclust.KMeans, UserKMeans])
def test_copies_and_all_pickle_protocols_preserve_the_class(cls):
    model = cls(n_clusters=5)
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    unpickled = [pickle.loads(pickle.dumps(model, protocol)) for protocol in protocols]
    for actual in copy.copy(model), copy.deepcopy(model), *unpickled:
        assert (type(actual), actual.n_clusters) == (cls, 5)


@pytest.mark.parametrize("package", [*PACKAGES, "accel", "distributed", "metrics", "selection"])
def test_source_of_public_classes_is_available(package):
    if package == "distributed":
        pytest.importorskip("dask.distributed")
    module = importlib.import_module(f"gpuclust.{package}")
    for name in module.__all__:
        if isinstance(cls := getattr(module, name), type):
            assert f"class {name}" in inspect.getsource(cls)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", NAMES)
def test_overwriting_the_input_changes_nothing(name, dtype):
    original, new = make_sample(name, dtype=dtype)
    X = original.copy()
    model, expected = make_estimator(name).fit(X), make_estimator(name).fit(original)
    X[:] = make_sample(name, seed=1, dtype=dtype)[0][::-1]
    for query in new, X, original:
        assert_equal(run_queries(model, query), run_queries(expected, query))
    assert_equal(get_fitted_arrays(model), get_fitted_arrays(expected))


@pytest.mark.parametrize("name", NAMES)
def test_overwriting_a_result_does_not_affect_queries(name):
    (X, new), model = make_sample(name), make_estimator(name)
    for method in "fit_predict", "fit_transform":
        if hasattr(model, method):
            result = getattr(model, method)(X)
            expected = run_queries(model, new)
            (result.data if scipy.sparse.issparse(result) else result).fill(0)
            assert_equal(run_queries(model, new), expected)


@pytest.mark.parametrize("name", NAMES)
def test_pickle_holds_training_rows_only_if_the_model_needs_them(name):
    first, second = (make_sample(name, seed=seed)[0] + np.float32(2**-12) for seed in (0, 1))
    if name == "KModes":  # Its centers are combinations of a few categories.
        first, second = first + 100, second + 200
    model = make_estimator(name).fit(first)
    run_queries(model, first)
    n_stored = count_stored_rows(pickle.dumps(model), first)
    if name in STORE_ROWS:
        assert n_stored > 0.5 * count_stored_rows(first.tobytes(), first)
    else:
        centers = getattr(model, STORE_CENTERS.get(name, "cluster_centers_"), first[:0])
        assert n_stored == count_stored_rows(centers.tobytes(), first)
    assert count_stored_rows(pickle.dumps(model.fit(second)), first) == 0


@pytest.mark.parametrize(("name", "attribute"), EDITS)
def test_an_edited_attribute_applies(name, attribute):
    model, new = fit_estimator(name, whiten=True), make_sample(name)[1]
    # This copy has no cache of the old values, and gets the new ones in another dtype and order.
    restored, values = pickle.loads(pickle.dumps(model)), edit_values(model, attribute)
    before = run_queries(model, new)
    getattr(model, attribute)[...] = values
    setattr(restored, attribute, np.asfortranarray(values.astype(np.result_type(values, np.int64))))
    after = run_queries(model, new)
    assert any(not np.array_equal(after[key], before[key], equal_nan=True) for key in after)
    for key, expected in run_queries(restored, new).items():
        assert_allclose(after[key], expected, 1e-4, 1e-4, err_msg=key)


@pytest.mark.parametrize(("name", "attribute"), EDITS)
def test_an_attribute_of_the_wrong_shape_is_named(name, attribute):
    model, new = fit_estimator(name, whiten=True), make_sample(name)[1]
    values = getattr(model, attribute)
    if attribute in ("features_", "selected_"):
        values = values + 1000
    else:
        values = values[:-1] if attribute in ("embedding_", "edges_") else values[..., :-1]
    setattr(model, attribute, values)
    with pytest.raises(ValueError, match=attribute):
        run_queries(model, new)


@pytest.mark.parametrize("name", NAMES)
def test_no_other_attribute_is_read(name):
    model, new = fit_estimator(name, whiten=True), make_sample(name)[1]
    expected = run_queries(model, new)
    for attribute, values in get_fitted_arrays(model).items():
        if attribute not in READ_ATTRIBUTES.get(name, "").split():
            values[...] = values[::-1] + 1
    for key, actual in run_queries(model, new).items():
        assert_allclose(actual, expected[key], 1e-5, 1e-6, err_msg=key)


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_a_model_from_a_gpu_predicts_on_the_cpu(cuda, name):
    (X, new), model = make_sample(name), make_estimator(name)
    model.fit(cuda.xp.asarray(X))
    moved = pickle.loads(pickle.dumps(model))
    expected = collect_results(pickle.loads(pickle.dumps(model)), new)
    moved.device_ = "cpu"  # As loading does where there is no GPU.
    assert_results_close(
        collect_results(moved, new), expected, 0.1 if name in ("TSNE", "UMAP") else 1e-4
    )


@pytest.mark.parametrize("name", NAMES)
def test_concurrent_queries_on_one_model(name):
    # A loaded model builds its index at the first query, so the threads race to do that.
    model, new = pickle.loads(pickle.dumps(fit_estimator(name))), make_sample(name)[1]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(collect_results, [model] * 4, [new] * 4))
    assert_equal(together, [get_default_results(name)] * 4)


def test_fits_in_several_threads():
    twice = sorted(NAMES * 2)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(get_default_results, twice))
    for name, actual in zip(twice, together, strict=True):
        assert_equal(actual, get_default_results(name), err_msg=name)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fits_in_a_forked_child():
    program = """
        import multiprocessing, numpy as np
        from tests.support.estimator_registry import NAMES, get_default_results
        def everything():
            return {name: get_default_results(name) for name in NAMES}
        first = everything()
        with multiprocessing.get_context("fork").Pool(1) as child:
            np.testing.assert_equal(child.apply_async(everything).get(600), first)
        print(len(first))
    """
    assert run_python(program) == str(len(NAMES))


if __name__ == "__main__":
    gpuclust.set_config(device="cpu")
    models = {name: fit_estimator(name) for name in NAMES}
    pairs = {
        name: (model, collect_results(model, make_sample(name)[1]))
        for name, model in models.items()
    }
    (STORED_MODELS / f"format{PICKLE_FORMAT}.pickle").write_bytes(pickle.dumps(pairs, protocol=5))

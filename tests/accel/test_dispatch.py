"""The accelerator's mechanism: switching, inheritance, fallback, reports, lazy imports."""

import copy
import importlib
import os
import pickle
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans, SpectralCoclustering
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import mutual_info_regression
from sklearn.metrics import get_scorer, silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer

from gpuclust import accel
from gpuclust.accel._registry import UNACCELERATED_CALLERS
from tests.support.datasets import MALFORMED_SPARSE
from tests.support.subprocesses import build_python_command, run_python

X = np.random.default_rng(0).normal(size=(90, 4)) + 10 * np.eye(3, 4)[np.arange(90) % 3]
FIT = "from sklearn.cluster import KMeans; KMeans(2).fit([[0.0], [1.0], [9.0]])"


def pop_reasons():
    """Return the fallback reason of each call, by class and method name, and clear the log."""
    return {row.name.split(".", 2)[2]: row.reason for row in accel.calls(clear=True)}


def run_command(directory, *arguments):
    environment = build_python_command("")["env"]
    command = [sys.executable, "-m", "gpuclust", "run", *arguments]
    return subprocess.run(
        command, env=environment, cwd=directory, capture_output=True, text=True, check=False
    )


def test_uninstall_restores_everything():
    callers = dict(vars(SpectralCoclustering)), mutual_info_regression
    before = dict(vars(KMeans)), silhouette_score, dict(os.environ), list(sys.meta_path)
    for _ in range(2):
        accel.load_ipython_extension(None)
    assert accel.is_installed()
    assert vars(KMeans)["fit"] is not before[0]["fit"]
    assert silhouette_score is not before[1]
    accel.unload_ipython_extension(None)
    assert (dict(vars(KMeans)), silhouette_score, dict(os.environ), sys.meta_path) == before
    assert (dict(vars(SpectralCoclustering)), mutual_info_regression) == callers


def test_names_imported_earlier_are_accelerated(device, accelerated):
    labels = KMeans(3, random_state=0).fit_predict(X)
    assert silhouette_score(X, labels) > 0.7
    assert all(row.ran_in.startswith(f"gpuclust ({device}") for row in accel.calls())
    assert pop_reasons() == {"KMeans.fit_predict": None, "silhouette_score": None}


def test_pipelines_searches_and_clones(accelerated):
    pipeline = make_pipeline(KMeans(3, random_state=0), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans-2__n_clusters": [2, 3]}, scoring="rand_score", cv=2)
    search.fit(X, np.arange(90) % 3)
    assert search.best_params_ == {"kmeans-2__n_clusters": 3}
    actual = pop_reasons()
    assert actual.keys() >= {"KMeans.fit", "KMeans.fit_transform", "KMeans.predict"}
    assert not any(actual.values())
    assert vars(clone(search.best_estimator_[0])) == vars(KMeans(3, random_state=0))
    assert pickle.loads(pickle.dumps(search)).score(X, np.arange(90) % 3) == 1
    assert pickle.loads(pickle.dumps(silhouette_score)) is silhouette_score
    assert pickle.loads(pickle.dumps(get_scorer("adjusted_rand_score")))


def test_column_transformers_and_threads(accelerated):
    def fit(_):
        return make_column_transformer((KMeans(3, random_state=0), [0, 1])).fit_transform(X)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(fit, range(8))
    assert all(np.array_equal(first, other) for other in others)
    assert [(row.times, row.reason) for row in accel.calls()] == [(8, None)]


def test_output_setting_is_the_models(accelerated):
    class Renamed(KMeans):
        pass

    frame = Renamed(2).set_output(transform="pandas").fit_transform(X)
    assert list(frame.columns) == ["renamed0", "renamed1"]
    assert pop_reasons() == {"KMeans.fit_transform": None}


def test_subclasses_keep_their_overrides(accelerated):
    class Doubling(KMeans):
        def __init__(self, factor=2):
            super().__init__(3, random_state=0)
            self.factor = factor

        def fit(self, X, y=None, sample_weight=None):
            return super().fit(self.factor * X)

    class CustomInit(KMeans):
        def _init_centroids(self, X, *_, **__):
            self.was_called = True
            return X[:3].copy()

    assert Doubling().fit(X).cluster_centers_.max() > 18
    assert pop_reasons() == {"KMeans.fit": None}
    model = Doubling()
    model.fit_predict(X)
    assert model.cluster_centers_.max() > 18
    assert pop_reasons() == {"KMeans.fit_predict": "Doubling overrides fit"}
    assert CustomInit(3).fit(X).was_called
    assert pop_reasons() == {"KMeans.fit": "CustomInit overrides _init_centroids"}


def test_unsupported_calls_fall_back(accelerated, caplog):
    caplog.set_level("INFO", "gpuclust.accel")
    assert len(DBSCAN(metric="yule").fit(X > 5).labels_) == len(X)
    assert "yule" in accel.report()
    assert "DBSCAN.fit falls back" in caplog.text
    with pytest.raises(ValueError, match="'metric' parameter of DBSCAN"):
        DBSCAN(metric="gower").fit(X)


def test_first_fallback_of_each_cause_is_printed_by_default():
    program = """
        import contextlib, sys, numpy as np
        from gpuclust import accel
        accel.install()
        from sklearn.cluster import DBSCAN
        sys.stderr = sys.stdout
        X = np.eye(2, dtype=bool)
        for metric in "yule", "yule", "sokalsneath", "yule":
            DBSCAN(metric=metric).fit(X)
        for min_samples in -1, -25:
            with contextlib.suppress(ValueError):
                DBSCAN(min_samples=min_samples).fit(X)
    """
    lines = run_python(program).splitlines()
    assert len(lines) == 3
    for line, text in zip(lines, ["yule", "sokalsneath", "min_samples"], strict=True):
        assert line.startswith("gpuclust: sklearn.cluster.DBSCAN.fit falls back: ")
        assert text in line


def test_unaccelerated_callers_use_the_originals(accelerated):
    SpectralCoclustering(2, n_init=1, random_state=0).fit(np.abs(X))
    mutual_info_regression(X, X[:, 0])
    # gpuclust would relocate the empty k-means cluster differently.
    column = np.array([[0], [0.5], [2], [3], [9], [10]])
    bins = KBinsDiscretizer(5, strategy="kmeans", encode="ordinal").fit_transform(column)
    assert bins.ravel().tolist() == [0, 0, 1, 2, 3, 4]
    assert not accel.calls()
    assert pickle.loads(pickle.dumps(mutual_info_regression)) is mutual_info_regression


@pytest.mark.parametrize("module", [name for name in UNACCELERATED_CALLERS if "umap" not in name])
def test_unaccelerated_callers_exist(module):
    pytest.importorskip(module.partition(".")[0])
    assert set(UNACCELERATED_CALLERS[module].split()) <= set(dir(importlib.import_module(module)))


def test_dispatch_does_not_depend_on_the_calling_module(accelerated):
    exec("KMeans(2).fit(X)", {"__name__": "sklearn.other", "KMeans": KMeans, "X": X})
    assert pop_reasons() == {"KMeans.fit": None}


def test_estimator_wrappers_are_accelerated(accelerated):
    assert kneighbors_graph(X, 3).nnz == 3 * len(X)
    assert pop_reasons() == {
        "NearestNeighbors.fit": None,
        "NearestNeighbors.kneighbors_graph": None,
    }


def test_modified_attributes_are_used(accelerated):
    model = KMeans(3, random_state=0).fit(X)
    copied = copy.deepcopy(model)
    model.cluster_centers_ = model.cluster_centers_[::-1].copy()
    copied.cluster_centers_[:] = model.cluster_centers_
    for edited in (model, copied, pickle.loads(pickle.dumps(model))):
        assert np.array_equal(edited.predict(X), 2 - model.labels_)


def test_pickles_load_with_and_without_the_accelerator():
    plain = KMeans(3, random_state=0).fit(X)
    stored = pickle.dumps(plain)
    accel.install()
    try:
        accel.calls(clear=True)
        assert np.array_equal(pickle.loads(stored).predict(X), plain.labels_)
        assert pop_reasons() == {"KMeans.predict": "the model was fitted by sklearn"}
        actual = pickle.loads(pickle.dumps(KMeans(3, random_state=0).fit(X)))
        assert np.array_equal(copy.deepcopy(actual).predict(X), actual.labels_)
        assert pop_reasons() == {"KMeans.fit": None, "KMeans.predict": None}
        accel.uninstall()
        actual.set_params(n_clusters=2).fit(X)
        accel.install()
        assert np.array_equal(actual.predict(X), actual.labels_)
        assert "changed" in pop_reasons()["KMeans.predict"]
    finally:
        accel.uninstall()


def test_run_reports_children_and_passes_arguments_and_status(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "sibling.py").write_text(f"def fit():\n    {FIT}\n")
    program = f"""
        import multiprocessing, subprocess, sys
        import joblib
        from sibling import fit

        if __name__ == "__main__":
            print(sys.argv[1:])
            child = multiprocessing.get_context("spawn").Process(target=fit)
            child.start()
            plain = subprocess.Popen([sys.executable, "-c", {FIT!r}])
            joblib.Parallel(2)([joblib.delayed(fit)()])
            child.join(), plain.wait()
            from sklearn.cluster import DBSCAN
            DBSCAN(metric="sokalsneath").fit([[True], [False]])
            sys.exit(7)
    """
    (tmp_path / "work" / "job.py").write_text(textwrap.dedent(program))
    process = run_command(tmp_path, "--report", "work/job.py", "-m", "--report")
    assert (process.returncode, process.stdout) == (7, "['-m', '--report']\n"), process.stderr
    assert re.search(r"sklearn.cluster.KMeans.fit +gpuclust \(cpu\) +3 +\d+\.\d+\n", process.stderr)
    assert re.search(r"DBSCAN.fit +sklearn +1 .*sokalsneath", process.stderr)


def test_run_reports_when_only_a_child_imports_scikit_learn(tmp_path):
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {FIT!r}])"
    (tmp_path / "job.py").write_text(program)
    assert "KMeans.fit  gpuclust (cpu)" in run_command(tmp_path, "--report", "job.py").stderr


def test_run_accepts_modules_and_rejects_missing_scripts(tmp_path):
    program = """
        import atexit, pickle, sys, gpuclust.accel

        @atexit.register
        def finish():
            pickle.dumps(finish)
            print(__name__, __file__, gpuclust.accel.is_installed(), sys.argv[1:])

        raise KeyError("the program's own")
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(program))
    for named in (["-m", "job"], ["job.py"]):
        process = run_command(tmp_path, "--report", *named, "-x")
        assert (process.returncode, process.stdout) == (
            1,
            f"__main__ {tmp_path}/job.py True ['-x']\n",
        )
        assert re.search("program's own.*ran in gpuclust: 0", process.stderr, re.S)
    assert "no such file: absent.py" in run_command(tmp_path, "absent.py").stderr
    assert "a script, or -m" in run_command(tmp_path, "--report").stderr


def test_install_imports_nothing_and_children_keep_their_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("IS_USER_FILE = True")
    child = (
        "import sitecustomize as s, gpuclust.accel as a; print(s.IS_USER_FILE, a.is_installed())"
    )
    program = f"""
        import subprocess, sys
        from gpuclust import accel

        accel.install()
        assert not sys.modules.keys() & {{"numpy", "sklearn", "numba"}}
        for _ in range(2):
            subprocess.run([sys.executable, "-c", {child!r}])
            accel.uninstall()
    """
    assert run_python(program, tmp_path).split() == ["True", "True", "True", "False"]


def test_lazy_library_loads_only_to_fall_back(tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "__init__.py").write_text("from .inner import Model\nEXTRA = 1")
    library = """
        from sklearn.base import BaseEstimator
        print("loaded")

        class Model(BaseEstimator):
            def __init__(self, eps=0.5, odd=False):
                self.eps, self.odd = eps, odd

            def fit(self, X, y=None):
                self.labels_ = [rand_score([0], [0]), super().__repr__()]
                return self

        def rand_score(labels_true, labels_pred):
            return "original"
    """
    (tmp_path / "slow" / "inner.py").write_text(textwrap.dedent(library))
    program = """
        import pickle
        from sklearn.base import BaseEstimator
        from gpuclust import accel
        from gpuclust.accel import _adapters, _libraries, _registry
        from gpuclust.accel._libraries.umap_stubs import _mark_as_stub

        class Stub(BaseEstimator):
            def __init__(self, eps=0.5, odd=False):
                self.eps, self.odd = eps, odd

            @_mark_as_stub
            def fit(self, X, y=None): ...

        class Adapter(_adapters.EstimatorAdapter):
            stub = Stub

        class Score(_adapters.FunctionAdapter):
            stub = lambda labels_true, labels_pred: None

        _libraries.Adapter, _libraries.Score = Adapter, Score
        _registry.LAZY_LIBRARIES["slow"] = _registry.LazyLibrary("slow", ("Model",))
        _registry.ADAPTER_REGISTRY += [
            _registry.Entry("slow.inner", "Model", "cluster.DBSCAN", "Adapter"),
            _registry.Entry("slow.inner", "rand_score", "metrics.rand_score", "Score"),
        ]
        accel.install()
        import slow
        from slow.inner import Model, rand_score

        early = pickle.loads(pickle.dumps(slow.Model().fit([[0.0]])))
        print(early.labels_, rand_score([0, 1], [1, 0]))
        print(Model(odd=True).fit([[0.0]]).labels_, slow.EXTRA)
        assert slow.Model is slow.inner.Model is Model is type(early)
        accel.uninstall()
        print(rand_score([0], [0]), early.fit([[0.0]]).labels_[0])
    """
    assert run_python(program, tmp_path).splitlines() == [
        "[-1] 1.0",
        "loaded",
        "['original', 'Model(odd=True)'] 1",
        "original original",
    ]


def test_malformed_sparse_input_never_falls_back(accelerated):
    for defect in "large column", "csc":
        with pytest.raises(ValueError, match="malformed"):
            KMeans(2).fit(MALFORMED_SPARSE[defect](X))

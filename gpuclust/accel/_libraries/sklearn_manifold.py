"""Adapters for `sklearn.manifold`."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import KernelCenterer

from gpuclust.accel._adapters import Arguments, UnsupportedError, is_default
from gpuclust.accel._libraries.sklearn_base import (
    Estimator,
    Function,
    check_metric_params,
    is_sparse_call,
)

_MAX_BARNES_HUT_COMPONENTS = 3


def _has_equal_rows(rows: Any) -> bool:
    is_dense = isinstance(rows, np.ndarray)
    return is_dense and all(np.allclose(subset, rows[0], 1e-12, 0) for subset in (rows[-1], rows))


class TSNE(Estimator):
    def get_backend_params(self, model: Any) -> Arguments:
        values = super().get_backend_params(model)
        # The defaults request any fast approximation; another angle requests Barnes-Hut itself.
        if (model.method, model.angle) == ("barnes_hut", 0.5):
            if model.n_components > _MAX_BARNES_HUT_COMPONENTS:
                raise UnsupportedError("Barnes-Hut takes three components at most")
            values["method"] = "auto"
        return values

    def check_fit(self, model: Any, arguments: Arguments) -> None:
        if model.method != "exact" and not model.metric_params:
            check_metric_params(model.metric, None)

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        from gpuclust._base.ownership import assume_private_input

        # The backend is discarded after the fit, so it needs no copy of the rows.
        with assume_private_input():
            return super().call_method(model, backend, method, arguments)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        if is_default(backend.init, "pca") and _has_equal_rows(backend._raw_data):
            message = "All rows are equal up to rounding, so PCA initialization is not meaningful."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        # scikit-learn gives the number of the last iteration, counting from 0.
        return super().get_attributes(model, backend, arguments) | {"n_iter_": backend.n_iter_ - 1}


class SpectralEmbedding(Estimator):
    extra_attributes = ("eigenvalues_",)

    def check_fit(self, model: Any, arguments: Arguments) -> None:
        if model.affinity == "nearest_neighbors" and is_sparse_call(arguments):
            raise UnsupportedError("scikit-learn switches to affinity='rbf' for sparse input")


class MDS(Estimator):
    lazy_attributes = ("dissimilarity_matrix_",)


class LocallyLinearEmbedding(Estimator):
    lazy_attributes: ClassVar[tuple[str, ...]] = ("nbrs_",)
    nested_attributes: ClassVar[tuple[str, ...]] = ("nbrs_.n_neighbors", "nbrs_.radius")

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust.accel._training_rows import get_model_rows

        backend._input_rows = get_model_rows(backend, backend._fit_X, arguments["X"])
        private = {"_n_features_out": backend.embedding_.shape[1]}
        return super().get_attributes(model, backend, arguments) | private

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        options = {"algorithm": model.neighbors_algorithm, "n_jobs": model.n_jobs}
        options |= {name: getattr(backend.nbrs_, name) for name in backend._get_search_params()}
        return {"nbrs_": NearestNeighbors(**options).fit(backend._input_rows)}

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust.accel._training_rows import restore_backend_rows

        params = {name: getattr(model.nbrs_, name) for name in backend._get_search_params()}
        search = backend._make_search().set_params(**params)
        backend._fit_X = restore_backend_rows(backend, model.nbrs_._fit_X, search._resolve_metric())
        backend._output_template = np.empty(0)
        backend.nbrs_.set_params(n_neighbors=search.n_neighbors, radius=search.radius)


class Isomap(LocallyLinearEmbedding):
    methods = (*Estimator.methods, "reconstruction_error")
    extra_attributes = ("landmark_indices_",)
    lazy_attributes = ("nbrs_", "kernel_pca_")
    nested_attributes = (
        *LocallyLinearEmbedding.nested_attributes,
        *("kernel_pca_.eigenvalues_", "kernel_pca_.eigenvectors_"),
    )

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        from gpuclust._arrays import to_host

        values, eigenpairs = super().build_lazy_attributes(model, backend), backend.kernel_pca_
        if hasattr(model, "feature_names_in_"):
            values["nbrs_"].feature_names_in_ = model.feature_names_in_
        kernel_pca = KernelPCA(model.n_components, kernel="precomputed")
        kernel_pca.set_output(transform="default")
        kernel_pca.X_fit_ = kernel = -0.5 * model.dist_matrix_**2
        kernel_pca._centerer = KernelCenterer().set_output(transform="default").fit(kernel)
        # The backend's means are float64, and unaffected by later changes to `dist_matrix_`.
        kernel_pca._centerer.K_fit_rows_ = means = -0.5 * to_host(backend._derived["means"])
        kernel_pca._centerer.K_fit_all_ = means.mean()
        kernel_pca.eigenvalues_ = eigenpairs.eigenvalues_.clip(0).astype(kernel.dtype)
        kernel_pca.eigenvectors_ = eigenpairs.eigenvectors_.astype(kernel.dtype)
        kernel_pca.gamma_, kernel_pca.n_features_in_ = 1 / len(kernel), len(kernel)
        return values | {"kernel_pca_": kernel_pca}

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust._arrays import Device, use_device

        super().restore_backend(model, backend)
        backend._eigenvalues = model.kernel_pca_.eigenvalues_.astype(np.float64)
        backend._eigenvectors = model.kernel_pca_.eigenvectors_.astype(np.float64)
        with use_device(Device()) as host:
            means = -2 * model.kernel_pca_._centerer.K_fit_rows_
            backend._set_axes(means, model.dist_matrix_.dtype, host)


class Trustworthiness(Function):
    def translate_arguments(self, arguments: Arguments) -> Arguments:
        # gpuclust takes `metric` among its `**options`.
        return arguments

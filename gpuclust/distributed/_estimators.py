"""Subclasses of the single-machine estimators that fit on the blocks of a Dask array."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import dask.array
import numpy as np
from dask.distributed import get_worker

from gpuclust import cluster, decomposition, manifold, mixture, preprocessing
from gpuclust._arrays import Array, Csr, Device, resolve_device, to_host, use_device
from gpuclust._base.row_wise import ROW_WISE_METHODS
from gpuclust._base.streaming import StreamedBlocks
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust.distributed._blocks import DaskBlocks
from gpuclust.distributed._graph import check_blockwise_metric
from gpuclust.distributed._rows import apply
from gpuclust.manifold._initialization import compute_pca_init
from gpuclust.manifold._umap.optimizer import compute_layout

# Spectral initialization needs a few more principal components than `n_components`.
_EXTRA_PCA_COMPONENTS = 3


def _dispatch_on_dask(local: Callable[..., Any], remote: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(local)
    def wrapper(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        method = remote if dask.is_dask_collection(X) else local
        return method(self, X, *arguments, **options)

    return wrapper


def _add_dask_support[ClassT: type](cls: ClassT) -> ClassT:
    """Make the methods of `cls` accept Dask arrays too."""
    base: Any = cls.__bases__[0]

    def call_on_cluster(name: str, model: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if name in ROW_WISE_METHODS:
            return apply(model, name, X, *arguments, **options)
        if name != "fit":
            return getattr(model.fit(X, *arguments, **options), name.removeprefix("fit_"))(X)
        arguments, options = dask.compute(arguments, options)
        return base.fit(model, DaskBlocks(X, model.device, model), *arguments, **options)

    for name in ("fit", "fit_predict", "fit_transform", *ROW_WISE_METHODS):
        if inspect.isfunction(local := getattr(base, name, None)):
            remote = vars(cls).get(name, functools.partial(call_on_cluster, name))
            setattr(cls, name, _dispatch_on_dask(local, remote))
    return cls


@_add_dask_support
class StandardScaler(preprocessing.StandardScaler):
    """`gpuclust.preprocessing.StandardScaler` for Dask arrays. A fit is one pass."""


@_add_dask_support
class PCA(decomposition.PCA):
    """`gpuclust.PCA` for Dask arrays. Workers compute their blocks' means and scatter matrices."""


@_add_dask_support
class KMeans(cluster.KMeans):
    """`gpuclust.KMeans` for Dask arrays. Workers compute cluster sums and keep distance bounds."""


@_add_dask_support
class GaussianMixture(mixture.GaussianMixture):
    """`gpuclust.GaussianMixture` for Dask arrays. Workers compute each component's moments."""


def _run_layout(device_name: str, model: Any, pca_init: Array, *settings: Any) -> list[Array]:
    with use_device(resolve_device(device_name), get_worker().state.nthreads) as device:
        arguments: list[Any]
        arguments = [device.put(a) if isinstance(a, np.ndarray | Csr) else a for a in settings]
        dataset = MetricDataset(device.put(pca_init))
        return [to_host(embedding) for embedding in compute_layout(model, dataset, *arguments)]


@_add_dask_support
class UMAP(manifold.UMAP):
    """`gpuclust.UMAP` for Dask arrays: the graph is built across workers, the layout on one."""

    def fit(self, X: Any, y: Any = None) -> Any:
        check_blockwise_metric(resolve_metric(self.metric, self.metric_kwds))
        manifold.UMAP.fit(self, DaskBlocks(X, self.device, self), *dask.compute(y))
        # Dropping the blocks lets the workers release their copies.
        blocks = vars(self)["_raw_data"]
        self._raw_data = blocks.array
        self._derived = {"checksums": (blocks.get_row_slices(), blocks.checksums)}
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        result = self.fit(X, y)._get_fit_result()
        return dask.array.from_array(result) if isinstance(result, np.ndarray) else result

    def _compute_layout(self, dataset: Any, *settings: Any) -> list[Array]:
        if not (isinstance(dataset, BlockwiseDataset) and isinstance(dataset.points, DaskBlocks)):
            return super()._compute_layout(dataset, *settings)
        blocks, seed = dataset.points, settings[3].seed
        pca_init = compute_pca_init(dataset, self.n_components + _EXTRA_PCA_COMPONENTS, seed)
        model = SimpleNamespace(**self.get_params() | {"precomputed_knn": None})
        return blocks.run_task(_run_layout, blocks.device_name, model, pca_init, *settings)  # type: ignore[no-any-return]

    def _check_state(self) -> None:
        self._gather_rows()
        super()._check_state()

    def __getstate__(self) -> dict[str, Any]:
        self._gather_rows()
        return super().__getstate__()

    def _gather_rows(self) -> None:
        if dask.is_dask_collection(vars(self).get("_raw_data")):
            rows = to_host(self._raw_data.compute())
            row_slices, checksums = self._derived["checksums"]
            blocks = StreamedBlocks(rows, Device(), row_slices)
            blocks.checksums = checksums
            blocks.verify_checksums()
            self._raw_data = rows

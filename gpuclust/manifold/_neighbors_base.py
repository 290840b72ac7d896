"""The base class of Isomap and LocallyLinearEmbedding, which search their training rows."""

from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from gpuclust._arrays import Array, Cost, Device
from gpuclust._base import Estimator, check_choice, to_output_array
from gpuclust._base.estimator import ProjectionMixin
from gpuclust._base.ownership import take_ownership
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import get_fitted_metric, prepare_training_points
from gpuclust._search.index import ALGORITHMS
from gpuclust.neighbors import NearestNeighbors

_SHARED = ("_fit_X", "_metric_state", "device_", "n_features_in_", "feature_names_in_")


class NeighborsTransformer(ProjectionMixin, Estimator):
    """Subclasses implement `fit` and `_get_search_params`."""

    _cost = Cost.GRAPH

    _state_specs: ClassVar[StateSpecs] = {
        "_fit_X": ArraySpec(("n_samples", None), any_dtype=True),
        "embedding_": ArraySpec(("n_samples", None)),
    }
    embedding_: Array
    neighbors_algorithm: str
    n_jobs: int | None

    def _get_search_params(self) -> dict[str, Any]:
        raise NotImplementedError

    def _make_search(self) -> NearestNeighbors:
        algorithm = check_choice("neighbors_algorithm", self.neighbors_algorithm, ALGORITHMS)
        params: dict[str, Any] = self._get_search_params() | {"algorithm": algorithm}
        return NearestNeighbors(n_jobs=self.n_jobs, device=self.device, **params)

    def _store_rows(self, X: Any, device: Device) -> MetricDataset:
        metric_spec = self._make_search()._resolve_metric()
        points, _ = prepare_training_points(self, X, metric_spec, device, min_rows=2)
        self._fit_X = take_ownership(points, X)
        self._output_template = to_output_array(device.xp.empty(0), X)
        return self.nbrs_._prepare_search(None, device)[1]

    @property
    def nbrs_(self) -> NearestNeighbors:
        """The neighbor search over the training rows. It is rebuilt after unpickling."""
        check_is_fitted(self)
        if "search" not in self._derived:
            search, metric_spec = self._make_search(), get_fitted_metric(self)
            search.__dict__.update(item for item in vars(self).items() if item[0] in _SHARED)
            search._derived, search._output_template = {}, self._output_template
            search.n_samples_fit_ = self._fit_X.shape[0]
            search.effective_metric_ = metric_spec.name
            search.effective_metric_params_ = metric_spec.parameters
            self._derived["search"] = search
        return self._derived["search"]

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X).embedding_.copy()

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

"""The QuantileTransformer estimator."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtri

from gpuclust._arrays import Array, Csr, Device, get_device, get_namespace, to_host
from gpuclust._arrays.transfers import import_scipy
from gpuclust._base import check_choice, check_flag, check_integer, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.column_transformer import raise_if_infinite, raise_if_invalid
from gpuclust._base.frames import ColumnNames
from gpuclust._base.sampling import check_weights, get_random_state
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust.preprocessing._elementwise import Chunk, ColumnMapper, Mapper
from gpuclust.preprocessing._order_statistics import (
    compute_quantiles,
    compute_weighted_quantiles,
    lerp,
    rank_rows,
)
from gpuclust.preprocessing._preprocessor import map_column_groups

# Normal output is clipped at this tail probability.
_TAIL = 1e-7
_MAX_Z = float(-ndtri(_TAIL - np.spacing(1)))


def _search_segments(knots: Array, offsets: Array, length: int, values: Array) -> Array:
    """Binary-search `values` in the sorted segments of `knots` that begin at `offsets`."""
    index = get_namespace(values).zeros(values.shape, np.int64) + offsets
    while length > 1:
        half = length // 2
        index += half * (knots[half:].take(index) <= values)
        length -= half
    return index


class QuantileTransformer(ColumnMapper):
    """Map each column through its distribution function, to uniform or normal values.

    Values outside the fitted range map to the bounds of the output range. In sparse input only
    the stored values are mapped.

    Parameters
    ----------
    n_quantiles : int, default=1000
        Evenly spaced quantiles between which to interpolate. They follow NumPy's method
        "averaged_inverted_cdf", as in scikit-learn 1.10.
    output_distribution : {"uniform", "normal"}, default="uniform"
        Normal values are clipped at about ±5.2.
    ignore_implicit_zeros : bool, default=False
        Take the quantiles of a sparse column from its stored values alone.
    subsample : int or None, default=10_000
        Dense input with more rows is fitted on this many, drawn with replacement. Sparse input
        is used whole.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the subsample, which has the same rows as scikit-learn's.
    copy : bool, default=True
        Ignored: the input is never modified.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    n_quantiles_ : int
        The number of quantiles, equal to `n_quantiles`.
    quantiles_ : float64 array of shape (n_quantiles_, n_features_in_)
        Each column's quantiles.
    references_ : float64 array of shape (n_quantiles_,)
        The quantile levels, from 0 to 1.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import QuantileTransformer
    >>> QuantileTransformer(n_quantiles=3).fit_transform([[1], [1000], [10]]).ravel()
    array([0. , 1. , 0.5])
    """

    _accepts_sparse = True
    _state_specs: ClassVar[StateSpecs] = {
        "quantiles_": ArraySpec(("n_quantiles", "n_features")),
        "references_": ArraySpec(("n_quantiles",)),
    }

    def __init__(
        self,
        *,
        n_quantiles: int = 1000,
        output_distribution: str = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = 10_000,
        random_state: Any = None,
        copy: bool = True,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_quantiles = n_quantiles
        self.output_distribution = output_distribution
        self.ignore_implicit_zeros = ignore_implicit_zeros
        self.subsample = subsample
        self.random_state = random_state
        self.copy = copy
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute each column's quantiles. A weight counts as that many copies of its row."""
        with self._enter_fit(X) as device:
            self._fit(self._read_training(X, device, reset=True), X, sample_weight)
        return self

    def _check_parameters(self) -> None:
        n = check_integer("n_quantiles", self.n_quantiles, 1)
        if self.subsample is not None and n > check_integer("subsample", self.subsample, 1):
            raise ValueError(
                "The number of quantiles cannot be greater than the number of samples used. "
                f"Got {n} quantiles and {self.subsample} samples. Raise subsample."
            )
        check_choice("output_distribution", self.output_distribution, ("uniform", "normal"))
        check_flag("ignore_implicit_zeros", self.ignore_implicit_zeros)
        check_flag("copy", self.copy)

    def _check_signs(self, matrix: Array | Csr, names: ColumnNames) -> None:
        if isinstance(matrix, Csr) and not self.ignore_implicit_zeros:
            problem = "QuantileTransformer only accepts non-negative sparse matrices"
            raise_if_invalid(matrix, matrix.data < 0, names, problem)

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array | Csr:
        self._check_signs(matrix, self._column_names)
        return super()._transform_matrix(matrix, device)

    def _fit(self, matrix: Array | Csr | Blocks, like: Any, sample_weight: Any = None) -> None:
        n_rows, rng, indices = matrix.shape[0], get_random_state(self.random_state), None
        weights = None if sample_weight is None else check_weights(sample_weight, n_rows, Device())
        if not (matrix.sparse if isinstance(matrix, Blocks) else isinstance(matrix, Csr)):
            if self.ignore_implicit_zeros:
                warnings.warn(
                    "'ignore_implicit_zeros' takes effect only with sparse matrix. This parameter "
                    "has no effect.",
                    stacklevel=3,
                )
            if self.subsample is not None and self.subsample < n_rows:
                probabilities = None if weights is None else weights / weights.sum()
                indices = np.sort(rng.choice(n_rows, self.subsample, p=probabilities))
                weights = None  # The sample already reflects them.
        self.n_quantiles_ = self.n_quantiles
        references = np.linspace(0, 1, self.n_quantiles_)
        # The quantile function is discontinuous, so round as scikit-learn's percentages do.
        levels, implicit_zeros = references * 100 / 100, not self.ignore_implicit_zeros

        def fit_columns(columns: Array, names: ColumnNames) -> Array:
            raise_if_infinite(columns, names)
            self._check_signs(columns, names)
            if weights is not None:
                row_weights = get_device(columns).put(weights)
                return compute_weighted_quantiles(columns, row_weights, levels, implicit_zeros)
            sample = columns if indices is None else columns[get_device(columns).put(indices)]
            return compute_quantiles(
                sample, levels, implicit_zeros=implicit_zeros, inverted_cdf=True
            )

        result = np.hstack(map_column_groups(matrix, self._column_names, fit_columns))
        # Enforce monotonicity despite rounding. Each column is contiguous, for the binary search.
        by_column = np.maximum.accumulate(np.ascontiguousarray(result.T), axis=1)
        self.references_ = to_output_array(references, like)
        self.quantiles_ = to_output_array(by_column, like).T

    def _get_knots(self, device: Device) -> Array:
        """Return each column's quantiles as a row."""
        if not len(self.quantiles_):
            raise ValueError("quantiles_ must have at least one row.")
        return device.put(self.quantiles_.T).astype(np.float64, copy=False)

    def _get_edited_references(self, device: Device) -> Array | None:
        """Return `references_` and evenly spaced levels as two rows, or None if they are equal."""
        references = np.asarray(to_host(self.references_), np.float64)

        def compare_levels() -> Array | None:
            levels = np.linspace(0, 1, len(references))
            return None if (references == levels).all() else device.put([references, levels])

        return self._get_derived("references", np.ascontiguousarray(references), compare_levels)

    def _make_forward(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        xp, by_column, n = device.xp, self._get_knots(device), len(self.quantiles_)
        ranks = self._get_derived("ranks", by_column, lambda: rank_rows(by_column).reshape(-1))
        knots, edited = by_column.reshape(-1), self._get_edited_references(device)

        def map_chunk(chunk: Chunk, out: Array) -> None:
            values, offsets = chunk.values.astype(np.float64), chunk.columns.astype(np.int64) * n
            index = _search_segments(knots, offsets, n - 1, values)
            low, high = knots.take(index), knots.take(index + (n > 1))
            positions = index - offsets + (values - low) / (high - low)
            levels = xp.where(values == low, ranks.take(index), positions) / max(n - 1, 1)
            xp.copyto(levels, 1.0, where=values >= chunk.gather(by_column[:, -1]))
            xp.copyto(levels, 0.0, where=values <= chunk.gather(by_column[:, 0]))
            if edited is not None:
                levels = xp.interp(levels, edited[1], edited[0])
            if self.output_distribution == "normal":
                levels = import_scipy("special", levels).ndtri(levels).clip(-_MAX_Z, _MAX_Z)
            out[...] = levels

        return map_chunk

    def _make_inverse(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        xp, last = device.xp, len(self.quantiles_) - 1
        knots, edited = self._get_knots(device).reshape(-1), self._get_edited_references(device)

        def invert_chunk(chunk: Chunk, out: Array) -> None:
            levels = chunk.values.astype(np.float64)
            if self.output_distribution == "normal":
                is_end = abs(chunk.values) >= dtype.type(_MAX_Z - 1e-6)
                levels = xp.where(is_end, levels > 0, import_scipy("special", levels).ndtr(levels))
            if edited is not None:
                levels = xp.interp(levels, edited[0], edited[1])
            positions = levels.clip(0, 1) * last
            below = xp.where(xp.isnan(positions), 0, positions).astype(np.int64)
            index = below + chunk.columns.astype(np.int64) * (last + 1)
            low, high = knots.take(index), knots.take(index + (below < last))
            out[...] = lerp(low, high, positions - below)

        return invert_chunk

"""MissingIndicator."""

from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr
from gpuclust._arrays.sparse import to_csr, to_dense
from gpuclust._base import check_choice, check_flag
from gpuclust._base.state import ArraySpec, StateSpecs
from gpuclust.impute._base_transformer import _MissingValueTransformer
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.output import take_columns


class MissingIndicator(_MissingValueTransformer):
    """Transform data into a boolean mask of its missing values.

    Parameters
    ----------
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    features : {"missing-only", "all"}, default="missing-only"
        Whether the mask has only the columns that had missing values in `fit`.
    sparse : bool or "auto", default="auto"
        Whether the result is sparse. "auto" follows the input.
    error_on_new : bool, default=True
        Whether `transform` raises for a missing value in a column that is not in `features_`.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    features_ : ndarray of int
        Indices of the columns in the mask.

    Examples
    --------
    >>> from gpuclust.impute import MissingIndicator
    >>> MissingIndicator().fit_transform([[1, None], [2, 3]]).tolist()
    [[True], [False]]
    """

    _takes_sparse = True

    _state_specs: ClassVar[StateSpecs] = {"features_": ArraySpec((None,), index_of="n_features")}

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        features: str = "missing-only",
        sparse: bool | str = "auto",
        error_on_new: bool = True,
        device: str | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.features = features
        self.sparse = sparse
        self.error_on_new = error_on_new
        self.device = device

    def _transform(self, X: Any, table: EncodedTable, *, whole_sample: bool) -> Any:
        if self.error_on_new and not whole_sample:
            new = np.setdiff1d(np.flatnonzero(table.n_missing), self.features_)
            if len(new):
                names = self._column_names
                raise ValueError(
                    f"The features {new if names is None else np.take(names, new)} "
                    "have missing values in transform but have no missing values in fit."
                )
        return self._to_output(self._compute_mask(table), X, self.features_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns in `features_`, prefixed with "missingindicator_"."""
        names = self._get_input_names(input_features)[self.features_]
        return np.array([f"missingindicator_{name}" for name in names], object)

    def _fit(self, X: Any, table: EncodedTable) -> None:
        is_all = check_choice("features", self.features, ("missing-only", "all")) == "all"
        check_flag("error_on_new", self.error_on_new)
        if not (isinstance(self.sparse, str) and self.sparse == "auto"):
            check_flag("sparse", self.sparse)
        self.features_ = np.arange(table.shape[1]) if is_all else np.flatnonzero(table.n_missing)

    def _compute_mask(self, table: EncodedTable) -> Array | Csr:
        mask = take_columns(table.mask, self.features_)
        if self.sparse in ("auto", isinstance(mask, Csr)):
            return mask
        return to_dense(mask) if isinstance(mask, Csr) else to_csr(mask)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

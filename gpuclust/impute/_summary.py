"""Missing-value counts and patterns, and Little's test of missing completely at random."""

import dataclasses
import textwrap
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from gpuclust._arrays import (
    Array,
    Cost,
    get_device,
    get_namespace,
    resolve_device,
    to_host,
    use_device,
)
from gpuclust._base import check_flag
from gpuclust._base.text_formatting import format_table
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._public_module import pickle_by_public_name
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.output import take_columns
from gpuclust.impute._encoding.validation import read_encoded_table
from gpuclust.impute._gaussian.model import (
    IncompleteRows,
    compute_mahalanobis,
    estimate_normal,
    fit_scaling,
    scale_values,
)
from gpuclust_kernels.common.grouped_sum import sum_groups
from gpuclust_kernels.runtime.kernel import get_target

_MAX_COLUMNS_SHOWN, _MAX_PATTERNS_SHOWN = 30, 12
_MAX_ITER, _TOLERANCE = 5000, 1e-6


@pickle_by_public_name
class McarTest(NamedTuple):
    """Little's test. A small `pvalue` means that values are not missing completely at random."""

    statistic: float
    df: int
    pvalue: float


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MissingSummary:
    """The result of `summarize_missing`. It prints as a table, and its arrays are on the host.

    Attributes
    ----------
    names : list of str
        The columns' names.
    n_missing : ndarray of shape (n_features,)
        The number of missing values in each column.
    patterns : ndarray of shape (n_patterns, n_features)
        The distinct missingness masks, most frequent first.
    counts : ndarray of shape (n_patterns,)
        The number of rows with each pattern.
    row_patterns : ndarray of shape (n_samples,)
        Each row's index in `patterns`.
    mcar : named tuple (statistic, df, pvalue), or None
        Little's test, if it was requested and there are patterns to compare.
    """

    names: list[str]
    n_missing: np.ndarray
    patterns: np.ndarray
    counts: np.ndarray
    row_patterns: np.ndarray
    mcar: McarTest | None

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.row_patterns)

    def _format_count(self, n_rows: int) -> list[str]:
        return [f"{n_rows:,}", f"{n_rows / self.n_rows:.1%}"]

    def _format_columns(self) -> str:
        incomplete = np.argsort(-self.n_missing, kind="stable")[: np.count_nonzero(self.n_missing)]
        shown = incomplete[:_MAX_COLUMNS_SHOWN]
        rows = [[self.names[i], *self._format_count(self.n_missing[i])] for i in shown]
        text = format_table([["column", "missing", "share"], *rows])
        n_omitted = len(incomplete) - len(shown)
        return f"{text}\n{n_omitted:,} more" if n_omitted else text

    def _format_patterns(self) -> str:
        rows = [["rows", "share", "missing"]]
        for n_rows, pattern in zip(self.counts[:_MAX_PATTERNS_SHOWN], self.patterns, strict=False):
            names = ", ".join(self.names[column] for column in np.flatnonzero(pattern))
            short = textwrap.shorten(names, 80, placeholder=f" ... ({pattern.sum()} columns)")
            rows.append([*self._format_count(n_rows), short if pattern.any() else "(nothing)"])
        if len(rest := self.counts[_MAX_PATTERNS_SHOWN:]):
            rows.append([*self._format_count(rest.sum()), f"({len(rest):,} other patterns)"])
        return format_table(rows, left_columns=(2,))

    def __repr__(self) -> str:
        size, total = f"{self.n_rows:,} rows, {len(self.names):,} columns", self.n_missing.sum()
        if not total:
            return f"{size}: no missing values"
        fraction = total / (self.n_rows * len(self.names))
        header = f"{size}: {total:,} missing ({fraction:.1%})"
        parts = [header, self._format_columns(), self._format_patterns()]
        if self.mcar is not None:
            statistic, df, pvalue = self.mcar
            conclusion = "evidence" if pvalue < 0.05 else "no evidence"
            parts.append(
                f"Little's test: chi-square {statistic:,.2f}, df {df:,}, p = {pvalue:.3g}\n"
                f"At the 5% level, {conclusion} against missing completely at random."
            )
        return "\n\n".join(parts)


def _find_patterns(mask: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct rows of a mask, their counts, and the inverse indices."""
    packed = np.ascontiguousarray(np.packbits(to_host(mask), axis=1))
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))
    keys = words.view(">u8" if words.shape[1] == 8 else f"V{words.shape[1]}").ravel()
    _, first, inverse, counts = np.unique(keys, True, True, True)
    order = np.argsort(-counts, kind="stable")
    patterns = np.unpackbits(packed[first[order]], axis=1, count=mask.shape[1]).astype(bool)
    return patterns, counts[order], np.argsort(order)[inverse]


def _test_mcar(
    table: EncodedTable, patterns: np.ndarray, counts: np.ndarray, row_patterns: np.ndarray
) -> McarTest | None:
    xp, put = get_namespace(table.values), get_device(table.values).put
    values = table.values.astype(np.float64, copy=False)
    center, scale = fit_scaling(values)
    columns = np.setdiff1d(np.flatnonzero(scale), list(table.categories))
    df = int((~patterns[:, columns]).sum()) - len(columns)
    if df <= 0:
        return None
    rows = take_columns(scale_values(values, center, scale), columns)
    sums = xp.empty((len(counts), len(columns)))
    n_tiles = -(-len(columns) // get_target(rows).LANES)
    order, offsets = group_by_label(xp, put(row_patterns), len(counts))
    sum_groups(len(counts) * n_tiles, rows, order, offsets, sums, cost=10 + 3 * counts.mean())
    normal = estimate_normal(IncompleteRows(rows), _MAX_ITER, _TOLERANCE).normal
    statistic = float(to_host(compute_mahalanobis(sums / put(counts)[:, None], normal)) @ counts)
    return McarTest(statistic, df, float(chdtrc(df, statistic)))


def summarize_missing(
    X: Any, *, missing_values: Any = np.nan, test: bool = True, device: str | None = None
) -> MissingSummary:
    """Count missing values by column and by pattern, and test if they are completely at random.

    Patterns are counted on the host.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    test : bool, default=True
        Whether to run Little's test, which compares the patterns' means of the numeric columns
        with those that EM estimates.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    MissingSummary

    Examples
    --------
    >>> from gpuclust.impute import summarize_missing
    >>> summarize_missing([[1, None], [2, 3], [4, 6]], test=False).counts.tolist()
    [2, 1]
    """
    check_flag("test", test)
    with use_device(resolve_device(device, X, Cost.LINEAR)) as selected:
        table = read_encoded_table(X, selected, missing_values, codes=test)
        patterns = _find_patterns(table.missing)
        names = list(map(str, table.names or (f"x{i}" for i in range(table.shape[1]))))
        mcar = _test_mcar(table, *patterns) if test else None
        return MissingSummary(names, table.n_missing, *patterns, mcar)

"""The result of `choose_k`, and the rule by which each criterion selects k."""

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array
from gpuclust._base.text_formatting import format_table
from gpuclust._public_module import pickle_by_public_name

# Among ten values of k, noise often leads by one standard error, but rarely by this many.
_MIN_STANDARD_ERRORS = 3
# A uniform square that is rotated within its bounding box has a gap of at most log 2 at k = 1.
_MAX_UNIFORM_GAP = 1
_OVERRIDING_CRITERIA = ("silhouette", "calinski_harabasz", "davies_bouldin", "bic")


class Criterion(NamedTuple):
    """A criterion's column title, number format and selection rule."""

    title: str
    number_format: str
    best: str


CRITERIA = {
    "elbow": Criterion("Elbow (inertia)", ".5g", "bend"),
    "silhouette": Criterion("Silhouette", ".3f", "highest"),
    "calinski_harabasz": Criterion("Calinski-Harabasz", ",.1f", "highest"),
    "davies_bouldin": Criterion("Davies-Bouldin", ".3f", "lowest"),
    "bic": Criterion("BIC", ",.0f", "lowest"),
    "gap": Criterion("Gap", ".3f", "first high peak"),
}


def _find_elbow(ks: np.ndarray, inertias: np.ndarray) -> int | None:
    """Return the k farthest below the chord of log inertia. The log damps the first decreases."""
    if inertias[-1] == 0:
        return int(ks[inertias.argmin()])
    log_inertias = np.log(inertias)
    depths = np.interp(ks, ks[[0, -1]], log_inertias[[0, -1]]) - log_inertias
    return int(ks[depths.argmax()]) if depths.max() > 0 else None


def _find_gap_peak(ks: np.ndarray, gaps: np.ndarray, errors: np.ndarray) -> int:
    """Return the first peak, as in the paper, but skip the low peaks of a grid of clusters."""
    best = gaps.argmax()
    if ks[0] == 1 and gaps[best] - gaps[0] <= _MIN_STANDARD_ERRORS * max(errors[0], errors[best]):
        return 1
    peaks = np.append(gaps[:-1] >= gaps[1:] - errors[1:], True)
    return int(ks[(peaks & (gaps >= (gaps[0] + gaps[best]) / 2)).argmax()])


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class KChoice:
    """The result of `choose_k`. It prints as a table; `pandas.DataFrame(scores, ks)` converts it.

    Attributes
    ----------
    ks : ndarray
        The numbers of clusters that were tried, in ascending order.
    scores : dict of str to ndarray
        Each criterion's value for each of `ks`, or NaN where it is undefined.
    gap_errors : ndarray or None
        The standard errors of `scores["gap"]`.
    labels : dict of int to array
        The cluster label of every row, for each k that was fitted.
    n_samples, sample_size : int
        The number of rows, and the number used for the silhouette, BIC and gap statistic.
    """

    ks: np.ndarray
    scores: dict[str, np.ndarray]
    gap_errors: np.ndarray | None
    labels: dict[int, Array]
    n_samples: int
    sample_size: int

    def _select_k(self, name: str) -> int | None:
        is_defined = ~np.isnan(self.scores[name])
        ks, values = self.ks[is_defined], self.scores[name][is_defined]
        if not len(ks):
            return None
        if name == "elbow":
            return _find_elbow(ks, values)
        if name == "gap":
            assert self.gap_errors is not None
            return _find_gap_peak(ks, values, self.gap_errors[is_defined])
        return int(ks[values.argmin() if CRITERIA[name].best == "lowest" else values.argmax()])

    @property
    def picks(self) -> dict[str, int]:
        """The k that each criterion selects. Criteria that cannot select one are omitted."""
        return {name: k for name in self.scores if (k := self._select_k(name)) is not None}

    @property
    def disagree(self) -> bool:
        """Whether the criteria pick more than one k."""
        return len(set(self.picks.values())) > 1

    def _has_no_clusters(self) -> bool:
        """Accept a gap pick of 1, unless a small, distant cluster has inflated the bounding box."""
        picks = self.picks
        if picks.get("gap") != 1:
            return False
        others = {picks.get(name) for name in _OVERRIDING_CRITERIA}
        unanimous = len(others) == 1 and None not in others
        return not (unanimous and self.scores["gap"][0] > _MAX_UNIFORM_GAP)

    @property
    def k(self) -> int | None:
        """The most frequent pick, the smallest among ties; or 1 if the data has no clusters."""
        if self._has_no_clusters():
            return 1
        votes = Counter(self.picks.values())
        return min(votes, key=lambda k: (-votes[k], k), default=None)

    def _format_notes(self) -> list[str]:
        picks, k = self.picks, self.k
        if k is None:
            notes = ["No criterion can choose among these values of k."]
        elif not self.disagree:
            notes = [f"Every criterion picks k = {k}."]
        elif self._has_no_clusters():
            notes = ["The criteria disagree. By the gap statistic, no k tried is better than 1."]
        else:
            votes = list(picks.values()).count(k)
            notes = [f"The criteria disagree: {votes} of {len(picks)} pick k = {k}."]
        if k == self.ks[-1]:
            notes.append("That is the largest k tried; a larger one may be better.")
        sampled = [name for name in ("silhouette", "bic", "gap") if name in self.scores]
        if sampled and self.sample_size < self.n_samples:
            titles = ", ".join(CRITERIA[name].title for name in sampled)
            notes.append(f"On {self.sample_size:,} of {self.n_samples:,} rows: {titles}.")
        return notes

    def __repr__(self) -> str:
        picks, columns = self.picks, [["k", *map(str, self.ks), "pick"]]
        for name, values in self.scores.items():
            title, number_format, _ = CRITERIA[name]
            entries = ["-" if np.isnan(value) else format(value, number_format) for value in values]
            marks = ["*" if k == picks.get(name) else " " for k in self.ks]
            entries = list(map(str.__add__, entries, marks))
            columns.append([f"{title} ", *entries, f"{picks.get(name, '-')} "])
        return "\n".join(
            [format_table(list(zip(*columns, strict=True))), "", *self._format_notes()]
        )

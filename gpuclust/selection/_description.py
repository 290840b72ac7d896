"""The result of `describe_clusters`."""

import dataclasses
import datetime as dt
import itertools
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuclust._base.columns import is_number, is_temporal, to_exact_number
from gpuclust._base.text_formatting import format_count, format_table
from gpuclust._public_module import pickle_by_public_name

_MAX_CLUSTERS_SHOWN = 20
_MAX_COLUMNS_NAMED = 3
_MAX_NAME_LENGTH = 32
MAX_TEXT_LENGTH = 60


def _truncate_text(value: Any, max_length: int = _MAX_NAME_LENGTH) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _format_means(*means: Any) -> list[str]:
    """Return the shortest texts that distinguish two numbers, dates or durations."""
    if not is_temporal(means[0]):
        for precision in range(3, 21):
            texts = [
                f"{m:,.0f}" if 100 <= abs(m) < 1e15 and precision == 3 else f"{m:.{precision}g}"
                for m in means
            ]
            if texts[0] != texts[1]:
                return texts
        return list(map(str, means))
    seconds = [float(to_exact_number(mean)) for mean in means]
    if isinstance(means[0], dt.timedelta | np.timedelta64):
        unit, length = ("days", 86_400) if max(map(abs, seconds)) >= 86_400 else ("s", 1)
        return [f"{text} {unit}" for text in _format_means(*(s / length for s in seconds))]
    difference = abs(seconds[0] - seconds[1])
    end = 10 if difference >= 2 * 86_400 else 19 if difference >= 2 else None
    return [str(mean)[:end] for mean in means]


def _format_column(name: Any) -> str:
    return f"column {name}" if is_number(name) else _truncate_text(name)


@pickle_by_public_name
@dataclasses.dataclass(frozen=True)
class ColumnEffect:
    """How one column differs between a cluster and all other rows. `str` gives a summary.

    Attributes
    ----------
    column : str or int
        The column's name, or its index in an array.
    kind : {"mean", "category", "missing"}
        What is compared: means, the fractions of rows with `category`, or with a missing value.
    category : object
        The category, or None for the other kinds.
    value, other_value : float, date or duration
        The mean or fraction in the cluster, and in the other rows.
    effect_size : float
        Cohen's d for means, and Cohen's h for fractions. 0.2 is small, and 0.8 is large.
    """

    column: Any
    kind: str
    category: Any
    value: Any
    other_value: Any
    effect_size: float

    def __str__(self) -> str:
        name = _format_column(self.column)
        if self.kind == "mean":
            value, other_value = _format_means(self.value, self.other_value)
            return f"{name}: {value} vs {other_value} (d {self.effect_size:+.1f})"
        subject = "is missing" if self.kind == "missing" else f"= {_truncate_text(self.category)}"
        fractions = f"{self.value:.0%} vs {self.other_value:.0%}"
        return f"{name} {subject}: {fractions} (h {self.effect_size:+.1f})"


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ClusterDescription:
    """What each cluster contains. It prints as a table, and each dict has the labels as keys.

    Attributes
    ----------
    sizes : dict of label to int
        The row count of each cluster, in the order of the labels.
    n_noise : int
        The number of rows with a negative or missing label.
    exemplars : dict of label to list of int
        The positions of the rows nearest to the cluster's mean, the nearest first.
    exemplar_texts, keywords : dict of label to list of str
        The exemplars' texts, and the cluster's keywords. Both are empty without `texts`.
    effects : dict of label to list of ColumnEffect
        The columns that distinguish the cluster, the largest effect first.
    explaining_columns : dict of str or int to float
        The columns that alone explain the partition, each with a score from 0.95 to 1.
    """

    sizes: dict[Any, int]
    n_noise: int
    exemplars: dict[Any, list[int]]
    exemplar_texts: dict[Any, list[str]]
    keywords: dict[Any, list[str]]
    effects: dict[Any, list[ColumnEffect]]
    explaining_columns: dict[Any, float]

    @property
    def names(self) -> dict[Any, str]:
        """Each cluster's first three keywords, or else its first column, for `plot.scatter`."""
        names = {}
        for label, effects in self.effects.items():
            if self.keywords:
                names[label] = ", ".join(self.keywords[label][:3])
            elif effects:
                name, effect = _format_column(effects[0].column), effects[0]
                if effect.kind == "category":
                    names[label] = f"{name} = {_truncate_text(effect.category)}"
                elif effect.kind == "missing":
                    names[label] = f"missing {name}"
                else:
                    is_date = isinstance(effect.value, dt.date | np.datetime64)
                    adjectives = ("early", "late") if is_date else ("low", "high")
                    names[label] = f"{adjectives[effect.effect_size > 0]} {name}"
        return names

    def to_frame(self, backend: str = "pandas") -> Any:
        """Return a data frame with a row for each cluster.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the result, which must be installed.

        Returns
        -------
        data frame
            With the columns "cluster", "size", "exemplars" and "effects" (as text), the first
            effect's "effect_size", and, given texts, "keywords" and "exemplar_texts".
        """
        all_effects = self.effects.values()
        columns: dict[str, Any] = {
            "cluster": list(self.sizes),
            "size": list(self.sizes.values()),
            "exemplars": list(self.exemplars.values()),
            "effects": [list(map(str, effects)) for effects in all_effects],
            "effect_size": [e[0].effect_size if e else np.nan for e in all_effects],
        }
        if self.keywords:
            columns["keywords"] = list(self.keywords.values())
            columns["exemplar_texts"] = list(self.exemplar_texts.values())
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    def _format_clusters(self, labels: list[Any]) -> str:
        # The numbered columns of text embeddings mean nothing to a reader.
        has_named_columns = any(not is_number(e.column) for k in labels for e in self.effects[k])
        show_effects = has_named_columns or not self.keywords
        header = ["Cluster", "Rows", *["Keywords"] * bool(self.keywords)]
        rows = [[*header, *["Cluster vs other rows"] * show_effects, "Exemplar rows"]]
        for label in labels:
            cells = [[_truncate_text(label)], [f"{self.sizes[label]:,}"]]
            exemplars = [", ".join(map(str, self.exemplars[label]))]
            if self.keywords:
                words = itertools.batched(map(_truncate_text, self.keywords[label]), 3)
                cells.append([", ".join(line) for line in words])
                pairs = zip(self.exemplars[label], self.exemplar_texts[label], strict=True)
                exemplars = [_truncate_text(f"{i}: {text}", MAX_TEXT_LENGTH) for i, text in pairs]
            if show_effects:
                cells.append(list(map(str, self.effects[label])) or ["-"])
            rows += map(list, itertools.zip_longest(*cells, exemplars, fillvalue=""))
        return format_table(rows, left_columns=(0, 2, 3, 4))

    def _format_explanation(self) -> str:
        names = list(self.explaining_columns)
        texts = (name if is_number(name) else _truncate_text(name) for name in names)
        listed = ", ".join(map(repr, itertools.islice(texts, _MAX_COLUMNS_NAMED)))
        listed += " and others" * (len(names) > _MAX_COLUMNS_NAMED)
        subject = f"Column {listed}" if len(names) == 1 else f"Each of the columns {listed}"
        return (
            f"{subject} alone explains the partition.\nIf that is unintended, as for an identifier "
            "or a date, drop or scale it and cluster again."
        )

    def __repr__(self) -> str:
        n_rows = format_count(sum(self.sizes.values()) + self.n_noise, "row")
        heading = f"{format_count(len(self.sizes), 'cluster')} in {n_rows}"
        if self.n_noise:
            heading += f", with {self.n_noise:,} as noise"
        labels = list(self.sizes)
        if len(labels) > _MAX_CLUSTERS_SHOWN:
            labels = sorted(labels, key=lambda label: -self.sizes[label])[:_MAX_CLUSTERS_SHOWN]
            heading += f". These are the {_MAX_CLUSTERS_SHOWN} largest; to_frame() has all."
        parts = [heading]
        if labels:
            parts.append(self._format_clusters(labels))
        if self.explaining_columns:
            parts.append(self._format_explanation())
        return "\n\n".join(parts)

"""Draws the embedding, colored by one cluster layer."""

from typing import BinaryIO

from matplotlib.figure import Figure

from gpuclust import plot
from gpuclust._base.text_formatting import format_count
from gpuclust.workflow._analysis import Analysis

_FIGURE_SIZE, _DPI = (13, 10), 130
_KEYWORDS_PER_NAME = 2
# This layer's resolution is the nearest to 1, which gives tens of clusters on most data.
_LAYER = 1


def write_figure(
    file: BinaryIO,
    file_format: str,
    analysis: Analysis,
    keywords: list[dict[int, list[str]]] | None,
    input_name: str,
    prefix: str,
) -> None:
    """Write a scatter plot to `file`. Clusters are annotated with `keywords`, if given."""
    labels, names = analysis.clusters[_LAYER], None
    if keywords is not None:
        names = {
            label: ", ".join(words[:_KEYWORDS_PER_NAME])
            for label, words in keywords[_LAYER].items()
            if words
        }
    title = (
        f"{input_name}: {format_count(len(labels), 'row')}, "
        f"{format_count(int(labels.max()) + 1, 'cluster')} in {prefix}cluster_{_LAYER}"
    )
    figure = Figure(figsize=_FIGURE_SIZE, layout="constrained")
    ax = figure.subplots()
    plot.scatter(analysis.embedding, labels, ax=ax, title=title, names=names, legend=not names)
    figure.savefig(file, format=file_format, dpi=_DPI, bbox_inches="tight")

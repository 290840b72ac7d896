"""A grid of plots, one for each parameter setting of an estimator."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuclust._arrays import to_host
from gpuclust._base import draw_seed
from gpuclust._base.progress import track_progress
from gpuclust._base.text_formatting import format_count
from gpuclust.plot._canvas import LITERAL, get_axes, shorten_name
from gpuclust.plot._scatter import PointColors, check_embedding, scatter
from gpuclust.selection._refitting import (
    ResidentData,
    check_estimator,
    clone_with_seed,
    compute_fit_result,
    format_setting,
    use_estimator_device,
)

_MAX_PANELS = 36
_LINE_POINTS = 9


def _build_grid(parameters: Any) -> tuple[list[dict[str, Any]], int]:
    """Return the settings, row by row, and the number of columns."""
    if not (isinstance(parameters, Mapping) and len(parameters) in (1, 2)):
        raise ValueError("parameters must be a dict with lists of values for one or two names.")
    for name, values in parameters.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):  # type: ignore[arg-type]
            raise ValueError(f"parameters[{name!r}] must list at least one value; got {values!r}.")
    combinations = itertools.product(*parameters.values())
    settings = [dict(zip(parameters, values, strict=True)) for values in combinations]
    if len(settings) > _MAX_PANELS:
        raise ValueError(
            f"parameters may give at most {_MAX_PANELS} settings; got {len(settings)}."
        )
    last = len(list(parameters.values())[-1])
    return settings, last if len(parameters) == 2 or last <= 3 else math.ceil(math.sqrt(last))


def _summarize_labels(labels: np.ndarray) -> str:
    summary = format_count(len(np.unique(labels[labels >= 0])), "cluster")
    noise = (labels < 0).mean()
    return f"{summary}, {f'{noise:.0%}' if noise >= 0.01 else '<1%'} noise" if noise else summary


def sweep(
    estimator: Any,
    X: Any,
    parameters: Mapping[str, Sequence[Any]],
    *,
    ax: Axes | None = None,
    labels: Any = None,
    embedding: Any = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Axes:
    """Fit an estimator with each setting, and plot the results in a grid inside `ax`.

    Parameters
    ----------
    estimator : estimator or pipeline
        A clusterer, with `fit_predict`, or else an embedder, with `fit_transform`. It is cloned.
    X : array, data frame or sparse matrix
        The estimator's input.
    parameters : dict of str to list
        Values for one parameter, or for two: the first then changes down the grid, and the second
        across it. At most 36 settings.
    ax : Axes, optional
        Where to draw; by default, on a new figure. The panels are its `child_axes`.
    labels : array of shape (n_samples,), optional
        For embedders: the values to color by, as in `scatter`.
    embedding : array of shape (n_samples, 2), optional
        For clusterers: the coordinates of the rows. By default `X`, if it has two columns.
    random_state : int, RandomState, Generator or None, default=0
        One seed for every fit, if the estimator has none of its own.
    verbose : bool, default=False
        Show a progress bar.
    """
    method = check_estimator("estimator", estimator, "fit_predict", "fit_transform")
    (settings, n_columns), seed = _build_grid(parameters), draw_seed(random_state)
    models = [clone_with_seed(estimator, seed).set_params(**setting) for setting in settings]
    is_embedder = method == "fit_transform"
    if (embedding if is_embedder else labels) is not None:
        raise ValueError("labels applies only to embedders, and embedding only to clusterers.")
    with use_estimator_device(estimator, X, None, None) as device:
        data = ResidentData(X, models, device)
        if is_embedder:
            point_colors = PointColors(labels, data.n_samples)
        else:
            embedding = X if embedding is None else embedding
            embedding = check_embedding(embedding, "embedding (by default X)")
            if len(embedding) != data.n_samples:
                raise ValueError(
                    f"embedding has {len(embedding)} rows, but X has {data.n_samples}."
                )
        steps = track_progress(models, "Sweep", verbose)
        results = [to_host(compute_fit_result(model, data.X, method)) for model in steps]
    if is_embedder:
        results = [check_embedding(result, "Each embedding") for result in results]
    ax, n_rows = get_axes(ax), -(-len(settings) // n_columns)
    ax.set_axis_off()
    points = _LINE_POINTS * (len(parameters) + (not is_embedder) + 1)
    caption = min(points / 72 * ax.figure.dpi / ax.bbox.height, 0.5 / n_rows)
    for index, (setting, result) in enumerate(zip(settings, results, strict=True)):
        row, column = divmod(index, n_columns)
        corner = (column + 0.03) / n_columns, 1 - (row + 1) / n_rows
        panel = ax.inset_axes((*corner, 0.94 / n_columns, 1 / n_rows - caption))
        lines = [shorten_name(format_setting({name: value})) for name, value in setting.items()]
        if is_embedder:
            point_colors.draw_points(panel, result)
        else:
            scatter(embedding, result, ax=panel, legend=False)
            lines.append(_summarize_labels(result))
        panel.set_title("\n".join(lines), fontsize="x-small", pad=3, **LITERAL)
        panel.set(xticks=[], yticks=[], adjustable="datalim")
    if is_embedder:
        point_colors.add_legend(ax)
    return ax

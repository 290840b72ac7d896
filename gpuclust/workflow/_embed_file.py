"""`embed_file`: validates its arguments, then reads, analyzes and writes."""

import importlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._arrays import Cost, resolve_device, use_device
from gpuclust._base import check_flag, check_real, draw_seed
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.core.unique_rows import find_unique_rows
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust.workflow._analysis import analyze_vectors
from gpuclust.workflow._inputs import ParquetInput, open_input
from gpuclust.workflow._output_files import check_output_path, open_atomically
from gpuclust.workflow._parquet_output import build_output_schema, write_parquet
from gpuclust.workflow._result import EmbedResult

_PARQUET_SUFFIXES = ".parquet", ".parq", ".pq"
_PLOT_SUFFIXES = ".png", ".jpg", ".jpeg", ".pdf", ".svg"
_ANGULAR_DUPLICATE_THRESHOLD = 0.01
_KEYWORDS_PER_CLUSTER = 5


def _resolve_distance(metric: str, threshold: float | None) -> tuple[MetricSpec, float]:
    """Return the metric's spec and the duplicate threshold."""
    spec = resolve_metric(metric)
    if spec.metric is None:
        raise ValueError("metric='precomputed' is not supported: the input must hold vectors.")
    if threshold is None:
        # Other distances depend on the scale of the data, so no positive default suits them.
        threshold = _ANGULAR_DUPLICATE_THRESHOLD if spec.metric.angular else 0
    return spec, check_real("duplicate_threshold", threshold)


def _get_file_versions(paths: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]


def _find_layer_keywords(
    source: ParquetInput, text_column: str, clusters: np.ndarray, verbose: bool
) -> list[dict[int, list[str]]]:
    # Imported lazily to keep the import time low without `text_column`.
    from gpuclust.selection._keywords import MAX_TEXT_LENGTH, count_terms, find_keywords

    layers = track_progress(clusters, "Keywords", verbose)
    term_counts = count_terms(source.read_texts(text_column, MAX_TEXT_LENGTH))
    return [find_keywords(term_counts, labels, _KEYWORDS_PER_CLUSTER) for labels in layers]


def embed_file(
    input_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    *,
    column: str | None = None,
    text_column: str | None = None,
    plot_path: str | os.PathLike[str] | None = None,
    metric: str = "cosine",
    duplicate_threshold: float | None = None,
    prefix: str = "",
    overwrite: bool = False,
    random_state: Any = 0,
    device: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> EmbedResult:
    """Embed and cluster a file of vectors, and write the result as Parquet: `gpuclust embed`.

    The output has the input's rows in order, and all its columns except the vectors. It adds UMAP
    coordinates `x` and `y`, Leiden clusters `cluster_0` (coarse) to `cluster_3` (fine), and
    `duplicate_group` (-1 for none), all derived from one neighbor graph.

    Parameters
    ----------
    input_path : str or Path
        A `.npy` matrix, or a Parquet file or directory with a column of equal-length lists of
        numbers. The vectors are read as float32.
    output_path : str or Path
        The Parquet file to write. It appears atomically.
    column : str, optional
        The column of vectors. Required only if several qualify.
    text_column : str, optional
        A column of strings. Adds each cluster's keywords as `keywords_0` to `keywords_3`.
    plot_path : str or Path, optional
        A PNG, JPEG, PDF or SVG file for a scatter plot of the clusters. Needs the `plot` extra.
    metric : str, default="cosine"
        A metric name, as for `NearestNeighbors`, except "precomputed".
    duplicate_threshold : float, optional
        Neighbors in the graph within this distance are duplicates; equal rows always are. By
        default 0.01 for "cosine" and "correlation", and 0 for other metrics.
    prefix : str, default=""
        Prepended to the names of the new columns.
    overwrite : bool, default=False
        Whether to replace existing output files. The input is never replaced.
    random_state : int, RandomState, Generator or None, default=0
        Makes the result bitwise reproducible on one kind of machine.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    n_jobs : int, optional
        CPU threads. By default, all that the process may use.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    result : EmbedResult
        The new columns as arrays. It prints as a summary.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust.workflow import embed_file
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.save(f"{directory}/iris.npy", load_iris().data)
    ...     paths = f"{directory}/iris.npy", f"{directory}/iris.parquet"
    ...     result = embed_file(*paths, metric="euclidean")
    >>> result.clusters.shape, np.flatnonzero(result.duplicate_groups >= 0).tolist()
    ((4, 150), [101, 142])
    """
    start_time, seed = time.perf_counter(), draw_seed(random_state)
    spec, threshold = _resolve_distance(metric, duplicate_threshold)
    overwrite, source_path = check_flag("overwrite", overwrite), Path(input_path).expanduser()
    source = open_input(source_path, column, text_column)
    input_versions = _get_file_versions(source.paths)
    schema = build_output_schema(source.schema, prefix, text_column is not None)
    output_paths = [Path(output_path).expanduser()]
    check_output_path(output_paths[0], _PARQUET_SUFFIXES, source.paths, overwrite)
    if plot_path is not None:
        output_paths.append(Path(plot_path).expanduser())
        check_output_path(output_paths[1], _PLOT_SUFFIXES, source.paths, overwrite)
        importlib.import_module("gpuclust.plot")  # raises an ImportError that names the extra
    # For a graph, "auto" depends only on the row count, so device errors precede the reading.
    resolved = resolve_device(device, np.empty((source.row_count, 1), bool), Cost.GRAPH)

    with use_device(resolved, n_jobs) as active_device:
        vectors = source.read_vectors(verbose)
        n_features = vectors.shape[1]
        n_zero_vectors = len(vectors) - np.count_nonzero(vectors.any(axis=1))
        first_indices, inverse = find_unique_rows(vectors)
        if len(first_indices) < len(vectors):
            vectors = vectors[first_indices]
        analysis = analyze_vectors(vectors, inverse, spec, threshold, seed, active_device, verbose)
    del vectors

    if _get_file_versions(source.paths) != input_versions:
        raise RuntimeError(f"{source_path} changed while it was in use. Nothing was written.")
    keywords = None
    if text_column is not None and isinstance(source, ParquetInput):
        keywords = _find_layer_keywords(source, text_column, analysis.clusters, verbose)
    with open_atomically(output_paths[0], overwrite) as file:
        write_parquet(file, source, schema, analysis, keywords)
    if plot_path is not None:
        from gpuclust.workflow._figure import write_figure

        file_format = output_paths[1].suffix[1:].lower()
        with open_atomically(output_paths[1], overwrite) as file:
            write_figure(file, file_format, analysis, keywords, source_path.resolve().name, prefix)
    return EmbedResult(
        **analysis._asdict(),
        keywords=keywords,
        duplicate_threshold=threshold,
        n_features=n_features,
        n_zero_vectors=int(n_zero_vectors),
        metric=metric,
        device=active_device.name,
        seconds=time.perf_counter() - start_time,
        output_paths=output_paths,
    )

"""From a file of vectors to a file of coordinates, clusters, keywords and duplicate groups."""

import importlib.util

if importlib.util.find_spec("pyarrow") is None:
    raise ImportError("gpuclust.workflow needs pyarrow: install gpuclust with its parquet extra.")

from gpuclust.workflow._embed_file import embed_file
from gpuclust.workflow._result import EmbedResult

__all__ = ["EmbedResult", "embed_file"]

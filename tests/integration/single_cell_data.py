"""Generated single-cell data, and the standard preprocessing."""

import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse


def make_counts(n_cells, fold_change=4.0, n_types=5, n_genes=200):
    """Return Poisson counts in which each cell type overexpresses 20 genes."""
    types = np.arange(n_cells) % n_types
    rates = np.where(np.arange(n_genes) // 20 == types[:, None], fold_change, 1.0)
    counts = np.random.default_rng(0).poisson(rates)
    adata = sc.AnnData(scipy.sparse.csr_matrix(counts, dtype=np.float32))
    adata.obs["cell_type"] = pd.Categorical([f"type {index}" for index in types])
    return adata


def normalize_counts(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata

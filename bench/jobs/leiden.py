"""Leiden on UMAP's graph. Building each library's graph object is not timed."""

import functools

import numpy as np
import scipy.sparse

from bench.jobs import Job


def run_gpuclust(graph, _peer):
    from gpuclust.cluster import leiden

    return leiden(graph.adjacency, random_state=0)


class Graph:
    """An adjacency matrix, with its form for one library."""

    def __init__(self, X, library):
        from gpuclust import UMAP

        self.adjacency = UMAP(transform_mode="graph", random_state=0).fit(X).graph_
        # Reading the property builds it, before the timing starts.
        getattr(self, library, None)

    @functools.cached_property
    def edges(self):
        upper = scipy.sparse.triu(self.adjacency, format="coo")
        return upper.data.astype(float), (upper.row.astype("u8"), upper.col.astype("u8"))

    @functools.cached_property
    def networkit(self):
        import networkit

        return networkit.GraphFromCoo(self.edges, n=self.adjacency.shape[0], weighted=True)

    @functools.cached_property
    def igraph(self):
        import igraph

        return igraph.Graph(self.adjacency.shape[0], np.column_stack(self.edges[1]))


def run_networkit(graph):
    from networkit.community import ParallelLeiden

    return ParallelLeiden(graph.networkit).run().getPartition().getVector()


def run_igraph(graph):
    return graph.igraph.community_leiden("modularity", weights=graph.edges[0]).membership


def compute_modularity(graph, _labels, communities):
    A, communities = graph.adjacency.tocoo().astype(float), np.asarray(communities)
    internal = A.data[communities[A.row] == communities[A.col]].sum() / A.sum()
    fractions = np.bincount(communities[A.row], A.data) / A.sum()
    return {"modularity": float(internal - fractions @ fractions)}


PEERS = {"networkit": run_networkit, "igraph": run_igraph}
JOBS = [
    Job(
        f"leiden-{images}{suffix}",
        images + suffix,
        run_gpuclust,
        PEERS,
        compute_modularity,
        3,
        headline=f"Leiden, {n_vertices} vertices",
        prepare=Graph,
    )
    for suffix, n_vertices in (("50", "70,000"), ("-shifted50", "1,050,000"))
    for images in ("fashion", "mnist")
]

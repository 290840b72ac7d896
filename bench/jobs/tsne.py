"""t-SNE, for 750 iterations."""

from functools import partial

from bench.data import IMAGE_SETS
from bench.jobs import Job
from bench.quality import score_embedding

ITERATIONS = 750


def run_gpuclust(X, _peer, n_components):
    from gpuclust.manifold import TSNE

    return TSNE(n_components, max_iter=ITERATIONS, random_state=0).fit_transform(X)


def run_h2pack(X):
    from tsne_h2pack import TSNE

    return TSNE(max_iter=ITERATIONS, n_jobs=-1).fit_transform(X)


def run_sklearn(X):
    from sklearn.manifold import TSNE

    return TSNE(3, max_iter=ITERATIONS, n_jobs=-1).fit_transform(X)


def run_torchdr(X):
    from torchdr import TSNE

    return TSNE(max_iter=ITERATIONS, device="cuda").fit_transform(X)


def make_job(name, data, target, n_components=2, **options):
    peers = {"tsne-h2pack": run_h2pack} if n_components == 2 else {"scikit-learn": run_sklearn}
    run = partial(run_gpuclust, n_components=n_components)
    return Job(f"tsne-{name}", data, run, peers, score_embedding, target, **options)


JOBS = [
    *(
        job
        for images in IMAGE_SETS
        for job in (
            make_job(
                f"{images}5000",
                f"{images}50",
                2,
                rows=5000,
                gpu_peers={"torchdr": run_torchdr},
                headline="t-SNE, 5,000 × 50",
            ),
            make_job(
                f"{images}50",
                f"{images}50",
                5,
                repeats=1,
                warm_up_rows=9000,
                headline="t-SNE, 70,000 × 50",
            ),
            make_job(
                f"{images}-shifted50",
                f"{images}-shifted50",
                5,
                repeats=1,
                headline="t-SNE, 1,050,000 × 50",
            ),
        )
    ),
    make_job("3d", "fashion50", 5, n_components=3, rows=5000, repeats=1, warm_up_rows=1500),
]

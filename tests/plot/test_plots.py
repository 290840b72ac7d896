"""The plots: the artists in the Axes, and the colors of pixels."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons

from gpuclust import plot
from gpuclust.cluster import (
    DBSCAN,
    HDBSCAN,
    OPTICS,
    AgglomerativeClustering,
    KMeans,
    k_distance_curve,
)
from gpuclust.decomposition import PCA
from gpuclust.metrics import distance_contrast, silhouette_samples
from gpuclust.plot._groups import GRAY, LARGE_PALETTE, SMALL_PALETTE
from gpuclust.selection import choose_k, stability
from tests.support.datasets import make_clusters, make_read_only
from tests.support.subprocesses import run_python

X3, LABELS = make_read_only(make_clusters(90, 4)[0]), make_clusters(90, 4)[1]
CORNERS = make_read_only([[0, 0], [1, 0], [0, 1], [1, 1]])
MARKUP_TEXTS = [r"$\nonsense{$", "_private", "50% & $5 to $6"]


def create_axes():
    return FigureCanvasAgg(Figure(figsize=(5, 4))).figure.subplots()


@pytest.fixture
def ax():
    return create_axes()


def get_pixel(ax, point):
    ax.figure.canvas.draw()
    image, (x, y) = np.asarray(ax.figure.canvas.buffer_rgba()), ax.transData.transform(point)
    return to_hex(image[len(image) - 1 - int(y), int(x)] / 255).upper()


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_tick_texts(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


@pytest.mark.parametrize("copies", [1, 20_000], ids=["markers", "image"])
def test_points_have_legend_colors_and_noise_is_drawn_first(ax, copies):
    embedding = np.tile([[0, 0], [4, 1], [1, 3], [0, 0]], (copies, 1))
    labels = np.tile([7, 2, -1, -1], copies)
    assert plot.scatter(embedding, labels, ax=ax, size=8) is ax
    assert len(ax.images) == (copies > 1)
    assert get_legend_texts(ax) == ["2", "7", "noise"]
    listed = [handle.get_color() for handle in ax.get_legend().legend_handles]
    assert listed == [SMALL_PALETTE[0], SMALL_PALETTE[1], GRAY]
    shade = 3 if copies == 1 else 20
    for point, color in zip([(4, 1), (0, 0), (1, 3)], listed, strict=True):
        np.testing.assert_allclose(to_rgb(get_pixel(ax, point)), to_rgb(color), atol=shade / 255)
    assert get_pixel(ax, (2, 2)) == "#FFFFFF"
    assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1


def test_image_follows_the_view_and_keeps_a_lone_point(ax):
    embedding = np.repeat([[0, 0], [1e-4, 1e-4], [1, 1]], [30_000, 30_000, 1], axis=0) + 1e6
    plot.scatter(embedding, np.repeat([0, 1, 2], [30_000, 30_000, 1]), ax=ax, crop=False)
    ax.figure.canvas.draw()
    assert np.count_nonzero(ax.images[0].get_array()[..., 3]) == 2
    ax.set(xlim=(1e6 + 2e-4, 1e6 - 1e-4), ylim=(1e6 - 1e-4, 1e6 + 2e-4))
    ax.images[0]._diameter = 8
    assert [get_pixel(ax, embedding[index]) for index in (0, 30_000)] == list(SMALL_PALETTE[:2])
    for kind in ("svg", "pdf"):
        ax.figure.savefig(file := io.BytesIO(), format=kind)
        assert len(file.getvalue()) < 50_000


def test_no_group_hides_another(ax):
    embedding = np.random.default_rng(0).random((400_000, 2))
    plot.scatter(embedding, np.arange(len(embedding)) // 200_000, ax=ax, size=3)
    ax.figure.canvas.draw()
    pixels = ax.images[0].get_array()
    assert (pixels[..., 0][pixels[..., 3] > 0] == 0).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["t10", "t2", None, np.nan], ["t2", "t10", "missing"]),
        (np.array([b"b", b"a", b"a", b"b"]), ["a", "b"]),
        ([1.0, np.nan, -1.0, 3.0], ["1", "3", "noise or missing"]),
        ([True, False, True, True], ["False", "True"]),
        ([2, "a", 2, 1], ["1", "2", "a"]),
        ([-1] * 4, ["noise"]),
        (np.ma.masked_equal([4, 5, 6, 6], 6), ["4", "5", "missing"]),
        (pd.array([1, None, 2, 2], "Int64"), ["1", "2", "missing"]),
        (pd.Series(["x", None, "y", "y"], dtype="string"), ["x", "y", "missing"]),
        (pd.Categorical(["lo", "hi", None, "lo"], ["lo", "hi"]), ["lo", "hi", "missing"]),
        (pd.Series([0.5, 0.1, 0.5, 0.1], dtype="category"), ["0.1", "0.5"]),
        (np.array(["2020-01-02", "NaT"] * 2, "M8[D]"), ["2020-01-02", "missing"]),
    ],
)
def test_kinds_of_label(ax, labels, names):
    assert get_legend_texts(plot.scatter(CORNERS, labels, ax=ax)) == names


def test_polars(ax):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"u": [0, 1, 2], "v": [0, 5, 1], "kind": ["b", None, "a"]})
    for kinds in (frame["kind"], frame["kind"].cast(polars.Categorical)):
        assert get_legend_texts(plot.scatter(frame["u", "v"], kinds, ax=ax)) == [
            "a",
            "b",
            "missing",
        ]
    assert (ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("u", "kind")


def test_continuous_labels_get_a_color_bar(ax):
    plot.scatter(CORNERS, [0.5, 2.5, np.nan, 1], ax=ax, legend="depth")
    assert [get_pixel(ax, point) for point in CORNERS[:3]] == ["#440154", "#FDE724", GRAY]
    bar = ax.figure.axes[1]
    assert (bar.get_ylim(), bar.get_ylabel(), ax.get_legend()) == ((0.5, 2.5), "depth", None)


def test_many_groups_are_marked_and_counted(ax):
    labels = np.repeat(np.arange(200), np.arange(200) + 1)
    plot.scatter(np.column_stack([labels, labels % 50]), labels, ax=ax)
    assert get_legend_texts(ax) == [*map(str, range(170, 200)), "170 more"]
    assert [(int(tag.get_text()), tag.xy[0]) for tag in ax.texts] == [
        (k, k) for k in range(170, 200)
    ]
    with_missing = pd.Series([*range(89), None], dtype="Int64")
    assert get_legend_texts(plot.scatter(X3[:, :2], with_missing, ax=create_axes()))[-2:] == [
        "59 more",
        "missing",
    ]
    named = plot.scatter(X3[:12, :2], [f"group {k}" for k in range(12)], ax=create_axes())
    assert (get_legend_texts(named)[-1], named.texts[-1].get_text()) == ("group 11", "group 11")


def test_scores_in_the_title(ax):
    plot.scatter(CORNERS, ax=ax, title="Map", scores={"ARI": np.float32(0.5), "rows": 1200})
    assert ax.get_title() == "Map\nARI 0.500, rows 1,200"


@pytest.mark.parametrize("palette", [SMALL_PALETTE, LARGE_PALETTE])
def test_colors_differ_for_dichromats(palette):
    linear = np.array([to_rgb(color) for color in (*palette, GRAY)]) ** 2.2
    # Dichromats see red and green as one mixture (Viénot, Brettel and Mollon, 1999).
    for red in (0.11, 0.29):
        yellow = linear[:, :2] @ [red, 1 - red]
        seen = np.column_stack([yellow, yellow, linear[:, 2]]) ** (1 / 2.2)
        apart = np.linalg.norm(seen[:, None] - seen, axis=2)
        assert apart[np.triu_indices(len(seen), 1)].min() > 0.1


def _make_markup_plots():
    names, frame = np.array(MARKUP_TEXTS)[LABELS], pd.DataFrame(X3[:, :3], columns=MARKUP_TEXTS)
    others = dict.fromkeys(MARKUP_TEXTS, KMeans(2))
    many = [f"{MARKUP_TEXTS[k % 3]}{k // 3 or ''}" for k in range(12)]
    return {
        "scatter": lambda ax: plot.scatter(X3[:, :2], names, ax=ax),
        "tags": lambda ax: plot.scatter(X3[:12, :2], many, ax=ax),
        "headings": lambda ax: plot.scatter(
            frame.iloc[:, 1:],
            frame.iloc[:, 0],
            ax=ax,
            title=MARKUP_TEXTS[0],
            scores={MARKUP_TEXTS[2]: 1},
        ),
        "dendrogram": lambda ax: plot.dendrogram(hierarchy.ward(X3[:3]), names=MARKUP_TEXTS, ax=ax),
        "silhouette": lambda ax: plot.silhouette(np.zeros(90), names, ax=ax),
        "missing": lambda ax: plot.missing_values(frame, ax=ax),
        "stability": lambda ax: plot.stability(
            stability(KMeans(3), X3, n_runs=1, others=others), ax=ax
        ),
        "distances": lambda ax: plot.distance_concentration(dict.fromkeys(MARKUP_TEXTS, X3), ax=ax),
        "sweep": lambda ax: plot.sweep(PCA(2), X3, {"whiten": [True]}, labels=names, ax=ax),
    }


@pytest.mark.parametrize("plot_name", _make_markup_plots())
def test_user_text_is_literal(plot_name):
    draw = _make_markup_plots()[plot_name]
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw(create_axes()).figure.savefig(file := io.StringIO(), format="svg")
    assert all(name.replace("&", "&amp;") in file.getvalue() for name in MARKUP_TEXTS)
    with mpl.rc_context({"text.usetex": True}):
        # A layout engine, so that nothing is measured, which would need TeX itself.
        texts = draw(Figure(layout="constrained").subplots()).figure.findobj(Text)
    user_texts = [text for text in texts if any(name in text.get_text() for name in MARKUP_TEXTS)]
    assert len(user_texts) >= 3
    assert not any(text.get_usetex() for text in user_texts)


def test_dendrogram_has_scipys_links_and_the_models_clusters(ax):
    model = AgglomerativeClustering(3).fit(X3[:20])
    assert plot.dendrogram(model, ax=ax) is ax
    expected = hierarchy.dendrogram(hierarchy.ward(X3[:20]), no_plot=True)
    links = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(
        np.sort(links[:, 1, 1]), np.sort(np.array(expected["dcoord"])[:, 1]), 1e-5
    )
    leaves = list(map(int, get_tick_texts(ax.xaxis)))
    leaf_colors = [to_hex(color).upper() for color in ax.collections[1].get_facecolor()]
    assert leaf_colors == [SMALL_PALETTE[label] for label in model.labels_[leaves]]
    assert sum(to_hex(c).upper() not in SMALL_PALETTE for c in ax.collections[0].get_color()) == 2


def test_deep_dendrogram_is_truncated(ax):
    plot.dendrogram(hierarchy.single(np.arange(3000.0)[:, None] ** 2), ax=ax, max_leaves=4)
    assert sorted(get_tick_texts(ax.xaxis)) == ["(2,997)", "2997", "2998", "2999"]


def test_dendrogram_skips_rows_that_hdbscan_left_out(ax):
    X = np.vstack([np.full((1, 4), np.nan), X3[:24]])
    plot.dendrogram(HDBSCAN().fit(X), ax=ax)
    assert sorted(map(int, get_tick_texts(ax.xaxis))) == list(range(1, 25))


def test_k_distance(ax):
    assert plot.k_distance(k_distance_curve([[0], [1], [2], [4], [30]], 2), ax=ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [1, 1, 1, 2, 26]
    assert ax.lines[-1].get_xydata().tolist() == [[3, 2]]


def test_reachability_keeps_every_peak(ax):
    model = OPTICS(cluster_method="dbscan", eps=4).fit(X3)
    assert plot.reachability(model, ax=ax) is ax
    heights = np.nanmax([patch.get_data().values for patch in ax.patches], axis=0)
    np.testing.assert_array_equal(heights[1:], model.reachability_[model.ordering_][1:])
    model.ordering_, model.labels_ = np.arange(100_001), np.zeros(100_001, int)
    model.reachability_ = np.where(model.ordering_ == 7777, 9.0, 1)
    bars = plot.reachability(model, ax=create_axes()).patches[0].get_data().values
    assert (len(bars) <= 2000, bars.max()) == (True, 9)


def test_silhouette(ax):
    values = silhouette_samples(X3, LABELS)
    assert plot.silhouette(values, LABELS, ax=ax) is ax
    assert get_tick_texts(ax.yaxis) == ["0 (30)", "1 (30)", "2 (30)"]
    np.testing.assert_array_equal(ax.patches[1].get_data().values, -np.sort(-values[LABELS == 1]))
    assert ax.get_title() == f"Mean silhouette {values.mean():.3f}"


def test_scree(ax):
    X = np.vstack([np.diag(np.sqrt([6, 3, 1])), -np.diag(np.sqrt([6, 3, 1]))])
    assert plot.scree(PCA().fit(X), ax=ax, threshold=0.9) is ax
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.6, 0.3, 0.1])
    assert ax.lines[0].get_ydata() == pytest.approx([0.6, 0.9, 1])
    assert get_legend_texts(ax)[-1] == "90%: 2 needed"


@pytest.mark.parametrize("X", [X3, np.tile(X3[:3], (9, 1))], ids=["groups", "duplicates"])
def test_k_scores(ax, X):
    choice = choose_k(X, range(1, 6), n_references=2, random_state=0)
    assert plot.k_scores(choice, ax=ax) is ax
    rings = np.concatenate([line.get_xydata() for line in ax.lines[1::2]])
    assert (rings[:, 0].tolist(), np.round(rings[:, 1]).tolist()) == (
        [3] * 6,
        [0, -1, -2, -3, -4, -5],
    )
    alone = plot.k_scores(choice, "gap", ax=create_axes())
    np.testing.assert_array_equal(alone.lines[0].get_ydata(), choice.scores["gap"])
    assert alone.get_title() == "Gap picks k = 3"


def test_stability(ax):
    result = stability(KMeans(5), X3, n_runs=3, random_state=0)
    assert plot.stability(result, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == [s.mean() for s in result.scores.values()]
    bars = plot.stability(result, by_cluster=True, ax=create_axes()).patches
    assert [bar.get_width() for bar in bars[:5]] == result.cluster_scores["resamples"].tolist()


def test_missing_values(ax):
    frame = pd.DataFrame({"a": [1, None, None, 4, 5, 6], "b": ["x", "y", "x", None, "x", "y"]})
    assert plot.missing_values(frame, ax=ax) is ax
    assert ax.collections[0].get_array().tolist() == [[0, 1, 0], [0, 0, 1]]
    assert (get_tick_texts(ax.xaxis), get_tick_texts(ax.yaxis)) == (
        ["3", "2", "1"],
        ["a (2)", "b (1)"],
    )
    assert ax.get_title() == "Missing values in 3 of 6 rows"
    wide = np.where(np.random.default_rng(0).random((100, 80)) < 0.2, np.nan, 0)
    assert plot.missing_values(wide, ax=create_axes()).collections[0].get_array().shape == (30, 15)


def test_distances_concentrate(ax):
    data = {
        n_features: np.random.default_rng(0).random((100, n_features)) for n_features in (2, 1000)
    }
    assert plot.distance_concentration(data, ax=ax) is ax
    assert get_legend_texts(ax) == [
        f"{d}\ncontrast {distance_contrast(X):.3g}" for d, X in data.items()
    ]
    broad, narrow = (np.ptp(line.get_xdata()) for line in ax.lines)
    assert broad > 10 * narrow


def test_sweep(ax):
    X = make_moons(300, noise=0.05, random_state=0)[0]
    assert plot.sweep(DBSCAN(), X, {"min_samples": [5, 400], "eps": [0.2, 1]}, ax=ax) is ax
    assert [panel.get_title() for panel in ax.child_axes[:3]] == [
        "min_samples=5\neps=0.2\n2 clusters",
        "min_samples=5\neps=1\n1 cluster",
        "min_samples=400\neps=0.2\n0 clusters, 100% noise",
    ]
    ax.figure.canvas.draw()
    first, across, down, _ = (panel.bbox for panel in ax.child_axes)
    assert (first.x1 < across.x0, first.y0 > down.y1) == (True, True)


def test_sweep_draws_clusters_at_the_embedding(ax):
    plot.sweep(DBSCAN(), X3, {"eps": [1]}, embedding=X3[:, 2:], ax=ax)
    actual = ax.child_axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(actual, axis=0), np.sort(X3[:, 2:], axis=0))
    assert plot.scatter(embedding=CORNERS, ax=create_axes()).has_data()


def test_device_arrays_give_the_same_plots(cuda):
    def render_plots(X, labels):
        for draw in (
            lambda ax: plot.scatter(X[:, :2], labels, ax=ax),
            lambda ax: plot.scatter(X[:, :2], X[:, 2], ax=ax),
            lambda ax: plot.silhouette(silhouette_samples(X, labels), labels, ax=ax),
            lambda ax: plot.scree(PCA().fit(X), ax=ax),
            lambda ax: plot.k_distance(k_distance_curve(X), ax=ax),
            lambda ax: plot.reachability(OPTICS().fit(X), ax=ax),
            lambda ax: plot.dendrogram(AgglomerativeClustering(3).fit(X), ax=ax),
            lambda ax: plot.distance_concentration(X, ax=ax),
            lambda ax: plot.missing_values(X, ax=ax),
            lambda ax: plot.sweep(PCA(2), X, {"whiten": [True]}, labels=labels, ax=ax),
        ):
            yield draw(create_axes()).figure.canvas.print_to_buffer()[0]

    inputs = X3[:30], LABELS[:30]
    assert list(render_plots(*inputs)) == list(render_plots(*map(cuda.xp.asarray, inputs)))


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda ax: plot.scatter(X3, ax=ax), "2 columns"),
        (lambda ax: plot.scatter([[0, np.nan]], ax=ax), "NaN"),
        (lambda ax: plot.scatter(np.empty((0, 2)), ax=ax), "0 sample"),
        (lambda ax: plot.scatter(CORNERS, [1, 2], ax=ax), "4 rows"),
        (lambda ax: plot.scatter(CORNERS, list("abcd"), continuous=True, ax=ax), "numbers"),
        (lambda ax: plot.scatter(CORNERS, ax=[ax]), "one matplotlib Axes"),
        (lambda ax: plot.dendrogram(KMeans(), ax=ax), "fitted hierarchy"),
        (lambda ax: plot.dendrogram(CORNERS, ax=ax), "4 columns"),
        (lambda ax: plot.k_distance(X3, ax=ax), "k_distance_curve"),
        (lambda ax: plot.reachability(OPTICS(), ax=ax), "fitted OPTICS"),
        (lambda ax: plot.silhouette(X3, LABELS, ax=ax), "silhouette_samples"),
        (lambda ax: plot.scree(PCA(), ax=ax), "fitted PCA"),
        (lambda ax: plot.k_scores({}, ax=ax), "choose_k"),
        (lambda ax: plot.sweep(DBSCAN(), X3, {"eps": [1]}, ax=ax), "embedding"),
        (lambda ax: plot.sweep(DBSCAN(), CORNERS, {"eps": 1}, ax=ax), "at least one value"),
        (lambda ax: plot.sweep(DBSCAN(), CORNERS, {"eps": range(1, 99)}, ax=ax), "at most 36"),
    ],
)
def test_bad_input_is_named_and_draws_nothing(ax, draw, words):
    with pytest.raises((ValueError, TypeError), match=words):
        draw(ax)
    assert not ax.has_data()


def test_matplotlib_is_optional():
    program = """
        import sys
        sys.modules["matplotlib"] = None
        import gpuclust.selection
        try:
            import gpuclust.plot
        except ImportError as error:
            print(error)
    """
    assert "its plot extra" in run_python(program)


@pytest.mark.parametrize("copies", [1, 20_000], ids=["markers", "image"])
def test_rows_with_nan_are_not_drawn(ax, copies):
    embedding = np.tile([[0, 0], [np.nan, np.nan], [4, 3], [1, 3]], (copies, 1))
    plot.scatter(embedding, np.tile([0, 1, 2, 3], copies), ax=ax, size=8)
    assert [get_pixel(ax, point) for point in embedding[[0, 2, 3]]] == [
        SMALL_PALETTE[0],
        SMALL_PALETTE[2],
        SMALL_PALETTE[3],
    ]


def test_a_group_of_nan_rows_gets_no_tag(ax):
    embedding = np.where(np.arange(12)[:, None] == 5, np.nan, X3[:12, :2])
    plot.scatter(embedding, np.arange(12), ax=ax)
    assert [text.get_text() for text in ax.texts] == [str(n) for n in range(12) if n != 5]
    with pytest.raises(ValueError, match="embedding contains NaN in 12 of 12 rows"):
        plot.scatter(embedding * np.nan, ax=ax)

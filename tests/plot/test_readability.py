"""Framing, tags, legends and color scales of `scatter`, measured after rendering."""

import io
import itertools
import xml.etree.ElementTree as ET

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from gpuclust import plot
from gpuclust.plot._frame import OutsideMarkers
from tests.plot.test_plots import create_axes, get_legend_texts, get_pixel, get_tick_texts

POINTS = np.random.default_rng(0).random((2000, 2))
GRID_LABELS = (POINTS * 6).astype(int) @ [1, 6]
NAMES = {label: f"keyword{label}, second, third" for label in range(36)}


def get_tag_boxes(ax):
    ax.figure.canvas.draw()
    return [Text.get_window_extent(tag) for tag in ax.texts if tag.get_visible()]


@pytest.mark.parametrize("copies", [1, 30], ids=["markers", "image"])
def test_distant_points_are_marked_on_the_border_and_counted(copies):
    points = np.vstack([np.tile(POINTS, (copies, 1)), [[90, 0.5], [91, 0.5], [0.5, -40]]])
    labels = np.repeat([0, 1, 2], [len(points) - 3, 2, 1])
    ax = plot.scatter(points, labels, ax=create_axes())
    np.testing.assert_allclose([ax.get_xlim(), ax.get_ylim()], [[-0.05, 1.05]] * 2, atol=0.01)
    assert [get_pixel(ax, point) for point in [(1.03, 0.5), (0.5, -0.03)]] == ["#E69F00", "#009E73"]
    (outside,) = (artist for artist in ax.artists if isinstance(artist, OutsideMarkers))
    assert outside.note.get_text() == "3 points outside the frame"
    ax.set(xlim=(-5, 95), ylim=(-5, 95))
    ax.figure.canvas.draw()
    assert outside.note.get_text() == "1 point outside the frame"
    assert plot.scatter(points, ax=create_axes(), crop=False).get_xlim()[1] > 91


@pytest.mark.parametrize(
    "points",
    [
        POINTS,
        np.vstack([POINTS, POINTS[:100] + 50]),
        np.vstack([POINTS[:20], [[50, 50]]]),
        POINTS * [1, 0],
        0 * POINTS,
    ],
    ids=["uniform", "distant cluster", "few rows", "line", "one position"],
)
def test_frame_contains_all_points_without_outliers(points):
    ax = plot.scatter(points, ax=create_axes())
    assert ax.viewLim.count_contains(points) == len(points)
    assert not ax.artists


def test_tags_stay_inside_and_do_not_overlap_at_any_zoom():
    ax = FigureCanvasAgg(Figure(figsize=(10, 7), layout="constrained")).figure.subplots()
    plot.scatter(POINTS, GRID_LABELS, names=NAMES, ax=ax)
    for limits, min_count in [((0, 1), 25), ((-4, 5), 3), ((0, 0.5), 4)]:
        ax.set(xlim=limits, ylim=limits)
        boxes = get_tag_boxes(ax)
        assert len(boxes) >= min_count
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        assert all(ax.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_names_annotate_their_groups_without_covering_them():
    labels = np.repeat([3, 7, -1], 100)
    points = POINTS[:300] * 0.3 + labels[:, None]
    ax = plot.scatter(points, labels, names={3: "tea", 7: "", -1: "unused"}, ax=create_axes())
    assert get_legend_texts(ax) == ["3: tea", "7", "noise"]
    assert [(tag.get_text(), int(tag.xy[0])) for tag in ax.texts] == [("tea", 3), ("7", 7)]
    assert get_tag_boxes(ax)[0].count_contains(ax.transData.transform(points)) < 20
    ax = plot.scatter(points, labels, names={3: "tea"}, legend=False, ax=create_axes())
    assert (ax.get_legend(), len(ax.texts)) == (None, 2)


def test_new_figure_grows_with_the_number_of_tags():
    figures = [plot.scatter(POINTS, GRID_LABELS % count, names=NAMES).figure for count in (3, 36)]
    plt.close("all")
    assert (figures[0].get_size_inches() < figures[1].get_size_inches() - 3).all()


def test_adjacent_groups_have_different_colors():
    # Labels that differ by 10 are adjacent, so a cyclic palette would merge them.
    labels = np.arange(30).reshape(3, 10).T.ravel()
    ax = plot.scatter(np.column_stack([np.arange(30), np.zeros(30)]), labels, ax=create_axes())
    colors = np.array([handle.get_color() for handle in ax.get_legend().legend_handles])[labels]
    assert (colors[1:] != colors[:-1]).all()


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("figsize", [(4, 3), (12, 3), (5, 8)])
@pytest.mark.parametrize("names", [None, dict.fromkeys(NAMES, "wide " * 20)], ids=["short", "long"])
def test_legend_is_inside_the_figure(layout, figsize, names):
    ax = FigureCanvasAgg(Figure(figsize=figsize, layout=layout)).figure.subplots()
    plot.scatter(POINTS, GRID_LABELS - 1, names=names, legend="Cluster", ax=ax)
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert ax.figure.bbox.count_contains(box.corners()) == 4
    assert box.x0 >= ax.bbox.x1
    *entries, remainder, noise = get_legend_texts(ax)
    assert (remainder, noise) == (f"{35 - len(entries)} more", "noise")


@pytest.mark.parametrize(
    ("values", "label"),
    [
        (POINTS[:, 0], "v"),
        (np.random.default_rng(0).normal(size=2000), "v"),
        (10 ** (12 * POINTS[:, 0]), "v (log scale)"),
        (np.tan(np.pi * (POINTS[:, 0] - 0.5)), "v (percentile scale)"),
        (np.maximum(1 / POINTS[:, 0] - 2, 0), "v (percentile scale)"),
    ],
    ids=["uniform", "normal", "log-uniform", "heavy tails", "many zeros"],
)
def test_color_scale_uses_the_colors_and_keeps_their_order(values, label):
    ax = plot.scatter(
        np.column_stack([np.arange(2000), POINTS[:, 1]]), values, legend="v", ax=create_axes()
    )
    ax.figure.canvas.draw()
    bar, markers = ax.figure.axes[1], ax.collections[0]
    assert bar.get_ylabel() == label
    np.testing.assert_allclose(bar.get_ylim(), [values.min(), values.max()])
    # Green increases along viridis, from 0 to 0.9.
    green = markers.get_facecolor()[np.argsort(markers.get_offsets()[:, 0]), 1]
    assert (np.diff(green[np.argsort(values)]) >= 0).all()
    assert np.ptp(np.quantile(green, [0.1, 0.9])) > 0.25


def test_color_scale_can_be_chosen():
    values = 2000 + np.linspace(0, 1, 2000) ** 9
    for color_scale, label in [
        ("linear", ""),
        ("log", "(log scale)"),
        ("percentile", "(percentile scale)"),
    ]:
        bar = plot.scatter(POINTS, values, color_scale=color_scale, ax=create_axes()).figure.axes[1]
        assert bar.get_ylabel() == label
    assert len(set(get_tick_texts(bar.yaxis))) == 6
    constant = plot.scatter(POINTS, np.full(2000, 0.5), color_scale="percentile", ax=create_axes())
    assert len(np.unique(constant.collections[0].get_facecolor(), axis=0)) == 1


def test_names_with_markup_and_control_characters_give_valid_svg():
    names = {0: r"$\nonsense{$", 1: "<b>\x00\x1b</b>\nx"}
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax = plot.scatter(POINTS[:2], [0, 1], names=names, ax=create_axes())
        ax.figure.savefig(file := io.StringIO(), format="svg")
    texts = set(ET.fromstring(file.getvalue()).itertext())
    assert {names[0], f"0: {names[0]}", r"1: <b>\x00\x1b</b> x"} <= texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": GRID_LABELS, "names": ["a"]}, "names must be a dict"),
        ({"names": NAMES}, "names needs labels"),
        ({"labels": POINTS[:, 0] - 1, "color_scale": "log"}, "needs positive labels"),
        ({"color_scale": "sqrt"}, "'color_scale' parameter"),
        ({"crop": "yes"}, "'crop' parameter"),
    ],
)
def test_invalid_options_raise_before_drawing(options, message):
    ax = create_axes()
    with pytest.raises((TypeError, ValueError), match=message):
        plot.scatter(POINTS, ax=ax, **options)
    assert not ax.has_data()

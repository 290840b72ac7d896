"""The state and the messages that the notebook widget sends to the browser."""

import importlib.util
import json
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

from gpuclust import plot
from gpuclust.plot._groups import GRAY, SMALL_PALETTE

POINTS = np.array([[np.nan, np.nan], [0, 0], [2, 1], [4, 2], [1, 2]])
# jupyter-scatter 1.0.1 passes this keyword when it is imported.
pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword:DeprecationWarning")
requires_jscatter = pytest.mark.skipif(
    importlib.util.find_spec("jscatter") is None, reason="jupyter-scatter is not installed"
)


def request_tooltip(scatter, point_index):
    messages = []
    scatter.widget.send = messages.append
    scatter.show_tooltip(point_index)
    return json.loads(json.dumps(messages[0], allow_nan=False))


def get_point_colors(scatter):
    widget = scatter.widget
    return [to_hex(widget.color[int(code)]).upper() for code in widget.points[:, 2]]


@requires_jscatter
def test_selection_has_input_positions_despite_nan_rows():
    scatter = plot.explore(pd.DataFrame(POINTS, index=list("abcde")))
    scatter.widget.selection = np.array([0, 3], np.uint32)  # as the browser sets it
    assert scatter.selection().tolist() == [1, 4]
    assert scatter.selection([2]).widget.selection.tolist() == [1]


@requires_jscatter
def test_tooltip_has_the_text_label_and_columns_of_its_row():
    hover = pd.DataFrame({"size": [1, 2, np.nan, 4, 5], "row": list("abcde")})
    texts = ["", None, "<b>x</b>\x1b", "d", "e"]
    labels = pd.Series([9, 5, 7, -1, 5], name="color")
    scatter = plot.explore(POINTS, labels, texts, hover=hover, names={7: "tea"})
    tooltip = request_tooltip(scatter, 1)
    assert tooltip["preview"] == r"<b>x</b>\x1b"
    expected = {"row": "2", "color (2)": "7: tea", "size (2)": "missing", "row (2)": "c"}
    assert tooltip["properties"] == expected
    assert get_point_colors(scatter) == [SMALL_PALETTE[0], SMALL_PALETTE[1], GRAY, SMALL_PALETTE[0]]


@requires_jscatter
def test_continuous_labels_are_binned_and_missing_ones_are_gray():
    scatter = plot.explore(POINTS, [1.5, 0.5, np.nan, 2.5, 0.5])
    assert get_point_colors(scatter) == ["#440154", GRAY, "#FDE725", "#440154"]
    assert request_tooltip(scatter, 2)["properties"]["label"] == "2.5"
    assert len(set(get_point_colors(plot.explore(POINTS, [0.5] * 5)))) == 1


@requires_jscatter
def test_first_view_frames_the_bulk_with_equal_scales():
    points = np.vstack([np.random.default_rng(0).random((500, 2)) * [1, 2], [[500, 500]]])
    coordinates = plot.explore(points).widget.points[:, :2]
    np.testing.assert_allclose(np.ptp(coordinates[:-1], axis=0), [0.91, 1.82], atol=0.02)
    assert coordinates[-1].min() > 400


@requires_jscatter
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": ["a"]}, "texts has 1 entries"),
        ({"hover": np.zeros((4, 2))}, "hover must have 5 rows"),
        ({"hover": np.zeros((5, 384))}, "at most 20 columns"),
        ({"height": 0}, "'height' parameter"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        plot.explore(POINTS, **options)


def test_missing_dependency_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jscatter", None)
    with pytest.raises(ImportError, match="its explore extra"):
        plot.explore(POINTS)

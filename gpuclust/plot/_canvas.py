"""Helpers for all plots: Axes, literal text and legends."""

import re
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend

#: Disables mathtext and TeX for text from user data, regardless of the style.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
FOREGROUND = "#333333"
_MAX_NAME_LENGTH = 48
# Control characters, bidirectional overrides, surrogates and noncharacters. XML forbids most.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Font sizes and name lengths to try in turn, until a legend takes at most this part of the width.
_LEGEND_STYLES = (("small", None), *(("x-small", length) for length in (None, 40, 32, 24, 16, 10)))
_MAX_LEGEND_WIDTH = 0.45
_LEGEND_LINE_HEIGHT = 1.55


def get_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the Axes of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot as plt

        return plt.subplots(figsize=figsize, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def label_axes(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    """Return Axes with a title and axis labels, and without the top and right spines."""
    ax = get_axes(ax)
    ax.set_title(title, **LITERAL)
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_controls(text: str) -> str:
    """Return `text` with spaces for whitespace, and escape sequences for control characters."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], re.sub(r"\s", " ", text))


def shorten_name(name: object, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return `name` as one line, shortened in the middle, since either end may distinguish it."""
    text, half = escape_controls(str(name)), max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"


def require_attribute(value: Any, attribute: str, expected: str) -> Any:
    """Return `value`'s `attribute`, or raise a `TypeError` that describes the `expected` value."""
    if not hasattr(value, attribute):
        raise TypeError(f"Expected {expected}; this {type(value).__name__} has no {attribute}.")
    return getattr(value, attribute)


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> Legend:
    """Add a legend of literal names, which matplotlib would hide if they began with "_"."""
    options.setdefault("fontsize", "small")
    legend = ax.legend(handles, ["-"] * len(names), frameon=False, **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    legend.get_title().set(**LITERAL)
    return legend


def count_legend_rows(ax: Axes, title: str | None, fontsize: str = "x-small") -> int:
    """Return the number of entries that fit in one column of a legend beside `ax`."""
    height = ax.get_position(original=True).height * ax.figure.bbox.height * 72 / ax.figure.dpi
    line_height = _LEGEND_LINE_HEIGHT * FontProperties(size=fontsize).get_size_in_points()
    return max(int(height / line_height) - bool(title), 1)


def add_side_legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str | None = None
) -> None:
    """Add a legend that fits on the right, and shrink the Axes to make space for it."""
    options = {"handlelength": 1.2, "handletextpad": 0.5, "columnspacing": 0.6, "labelspacing": 0.4}
    position = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    width = ax.get_position(original=True).width * ax.figure.bbox.width
    min_columns = -(-len(names) // count_legend_rows(ax, title))
    for fontsize, max_length in _LEGEND_STYLES:
        if (n_columns := -(-len(names) // count_legend_rows(ax, title, fontsize))) > min_columns:
            continue
        texts = [shorten_name(name, max_length) if max_length else name for name in names]
        heading = shorten_name(title, max_length) if title and max_length else title
        style = {"fontsize": fontsize, "title_fontsize": fontsize, "title": heading}
        legend = add_legend(ax, handles, texts, ncols=n_columns, **style, **position, **options)
        if (legend_width := legend.get_window_extent().width) <= _MAX_LEGEND_WIDTH * width:
            break
    # A layout engine reserves only the legend's overhang, which centered Axes with a fixed aspect
    # ratio would understate.
    ax.set_anchor("E")
    root = ax.figure.figure
    if root.get_layout_engine() is None and ax.get_subplotspec() is not None:
        box = ax.get_position(original=True)
        legend_width /= ax.figure.bbox.width
        ax.set_position((box.x0, box.y0, max(box.width - legend_width, box.width / 3), box.height))
        ax.set_in_layout(True)  # a later tight_layout() still applies

"""Lays out the finished picture: images with their titles, axes, key and scale bar."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pointcarlo.io.atomic import replacing
from pointcarlo.pictures.colours import Colouring
from pointcarlo.terminal import printable

# A panel's longest side always has this many inches, so text keeps its proportion at any size.
_INCHES = 9
_GAP, _LINE = 0.15, 0.17
_LONGEST_TEXT = 70
# These apply on top of the defaults and not the user's settings, so no name is read as a formula.
_STYLE = {
    "text.parse_math": False,
    "font.size": 11,
    "legend.frameon": False,
    "legend.handleheight": 1.1,
    "axes.edgecolor": "0.6",
}


class Ruler(NamedTuple):
    """The coordinates along an edge of an image, from left to right or from bottom to top."""

    label: str
    first: float
    last: float
    further_lines: Callable[[float], Sequence[str]] = lambda value: ()
    """This gives the lines of text to write under a tick's value."""


class Panel(NamedTuple):
    """An image, of which a pixel is `pixel_length` wide in the named `unit`."""

    image: np.ndarray
    colouring: Colouring
    pixel_length: float
    unit: str
    horizontal: Ruler | None = None
    vertical: Ruler | None = None


def write_picture(path: Path, panels: Sequence[Panel], caption: str) -> None:
    """Writes a PNG of images of one size, side by side, with the key of the last one."""
    dpi = max(panels[0].image.shape) / _INCHES
    height, width = (pixels / dpi for pixels in panels[0].image.shape[:2])
    with (
        style.context(["default", _STYLE]),
        warnings.catch_warnings(),
        replacing(path) as temporary,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Names may be in any script.
        # Positions are in inches, and the page grows around whatever is drawn.
        figure = Figure(figsize=(1, 1), dpi=dpi)
        for number, panel in enumerate(panels):
            axes = figure.add_axes((number * (width + _GAP), 0, width, height))
            axes.imshow(panel.image, interpolation="none", extent=(0, width, 0, height))
            axes.set_title(_plain(panel.colouring.title), loc="left", x=0.1 / width, size=14)
            axes.set_frame_on(bool(panel.horizontal or panel.vertical))
            _draw_ruler(axes.xaxis, panel.horizontal, width, width)
            _draw_ruler(axes.yaxis, panel.vertical, 2 * height, height)
        _draw_key(figure, panels[-1].colouring, len(panels) * (width + _GAP), height)
        bottom = -0.2
        if ruler := panels[0].horizontal:
            bottom -= 0.5 + _LINE * len(ruler.further_lines(ruler.first))
        _draw_scale_bar(figure.axes[0], bottom, panels[0].pixel_length * dpi, panels[0].unit)
        figure.text(0.1, bottom - 0.4, _plain(caption, 200), color="0.4", size=10)
        figure.savefig(temporary, format="png", bbox_inches="tight", pad_inches=0.2)


def _draw_ruler(axis: Axis, ruler: Ruler | None, most_ticks: float, inches: float) -> None:
    if ruler is None:
        axis.set_ticks([])
        return
    low, high = sorted([ruler.first, ruler.last])
    locator = MaxNLocator(max(math.ceil(most_ticks), 2), steps=[1, 2, 5, 10])
    values = np.array([value for value in locator.tick_values(low, high) if low <= value <= high])
    places = (values - ruler.first) / ((ruler.last - ruler.first) or 1) * inches
    labels = ["\n".join([f"{value + 0:.12g}", *ruler.further_lines(value)]) for value in values]
    axis.set_ticks(places, labels, size=10)
    axis.set_label_text(_plain(ruler.label), size=10, color="0.4")


def _draw_key(figure: Figure, colouring: Colouring, left: float, top: float) -> None:
    if colouring.bar is not None:
        length = min(max(top - 0.3, 1.5), 4)
        top -= length + 0.15
        bar = figure.colorbar(colouring.bar, figure.add_axes((left, top, 0.2, length)))
        bar.outline.set_visible(False)
        bar.ax.ticklabel_format(useOffset=False, scilimits=(-5, 10))
    if colouring.legend:
        patches = [Patch(color=colour) for _, colour in colouring.legend]
        texts = [_plain(text) for text, _ in colouring.legend]
        corner = (left - 0.15, top)
        figure.legend(patches, texts, loc="upper left", bbox_to_anchor=corner, handlelength=1)


def _draw_scale_bar(axes: Axes, y: float, length_per_inch: float, unit: str) -> None:
    longest = 2 * length_per_inch
    power = 10.0 ** math.floor(math.log10(longest))
    length = next(step * power for step in (5, 2, 1) if step * power <= longest or step == 1)
    end = 0.1 + length / length_per_inch
    bar = Line2D([0.1, end], [y, y], lw=3, color="0.15", solid_capstyle="butt", clip_on=False)
    axes.add_line(bar)
    axes.text(end + 0.1, y, f"{length:g} {unit}", va="center")


def _plain(text: str, longest: int = _LONGEST_TEXT) -> str:
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"
